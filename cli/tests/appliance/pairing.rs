//! Joining with a pairing token.

use std::{
    fs,
    io::{self, BufRead, BufReader, PipeReader},
    net::TcpListener,
    process::{Child, Stdio},
};

use manyseal_identity::Digest;
use manyseal_testbed::Demo;
use manyseal_wire::{HostToDaemon, VERSION};
use tokio_tungstenite::tungstenite;

use crate::{
    READY_MESSAGE, amend_charter, run_expecting_failure, sign_sample_message, split_arguments,
    start_demo, wait_for_status,
};

/// A running `manyseal pair` process that waits for a daemon to join.
struct PairProcess {
    process: Child,
    output: BufReader<PipeReader>,
    token: String,
}

impl PairProcess {
    fn spawn_process(demo: &Demo, arguments: &str) -> Self {
        let (reader, writer) = io::pipe().unwrap();
        let process = demo
            .build_command(&split_arguments(&format!("pair {arguments} --yes")))
            .stdout(writer.try_clone().unwrap())
            .stderr(writer)
            .spawn();
        let mut output = BufReader::new(reader);
        let command = (&mut output)
            .lines()
            .map(Result::unwrap)
            .find(|line| line.starts_with("manyseal signer join"));
        Self {
            process: process.unwrap(),
            output,
            token: split_arguments(&command.unwrap())[3].into(),
        }
    }

    fn wait_for_exit(mut self) -> (bool, String) {
        (self.process.wait().unwrap().success(), io::read_to_string(self.output).unwrap())
    }
}

fn format_join_command(token: &str, directory: &str) -> String {
    format!("signer join {token} --yes --dir {directory} --passphrase-file token")
}

fn extract_fingerprint(output: &str) -> &str {
    output.lines().find(|line| line.starts_with("    ") && line.len() == 23).unwrap()
}

#[test]
fn joins_new_member_and_signs_after_reshare() {
    let mut demo = start_demo(2, 2);
    assert!(
        run_expecting_failure(&demo, &split_arguments("pair signer-1 --yes"))
            .contains("give --replace")
    );
    let pair_process = PairProcess::spawn_process(&demo, "carol");
    let token = pair_process.token.clone();
    for (corrupt_token, problem) in
        [(&token[..token.len() - 3], "incomplete or mistyped"), (&token[1..], "begins with")]
    {
        assert!(
            run_expecting_failure(
                &demo,
                &split_arguments(&format_join_command(corrupt_token, "carol"))
            )
            .contains(problem)
        );
    }
    assert!(
        run_expecting_failure(
            &demo,
            &split_arguments(&format_join_command(&token, "carol").replace(" --yes", ""))
        )
        .contains("no terminal")
    );
    assert!(!demo.resolve_path("carol").exists());

    // The token is split in two, as a mail client's line wrapping would do.
    let join_output = demo.run_command_expecting_success(&split_arguments(&format_join_command(
        &format!("{} {}", &token[..70], &token[70..]),
        "carol",
    )));
    let (is_success, output) = pair_process.wait_for_exit();
    assert!(
        is_success && extract_fingerprint(&output) == extract_fingerprint(&join_output),
        "{output}"
    );
    assert!(
        run_expecting_failure(&demo, &split_arguments(&format_join_command(&token, "thief")))
            .contains("has been used")
    );

    demo.spawn_managed_process(
        demo.build_command(&split_arguments("signer run --dir carol --passphrase-file token"))
            .stderr(Stdio::null()),
    );
    assert!(wait_for_status(&demo, "carol", READY_MESSAGE).contains("the daemon is carol of demo"));
    demo.run_command_expecting_success(&[
        "key",
        "reshare",
        &demo.summary.key.to_string(),
        "--add",
        "carol",
        "--remove",
        "signer-1",
        "--yes",
    ]);
    assert_eq!(sign_sample_message(&demo), ["signer-2", "carol"]);
    let pair_process = PairProcess::spawn_process(&demo, "carol --replace");
    assert!(
        run_expecting_failure(
            &demo,
            &split_arguments(&format_join_command(&pair_process.token, "carol"))
        )
        .contains("has joined charter")
    );
    demo.run_command_expecting_success(&split_arguments(&format_join_command(
        &pair_process.token,
        "carols-next",
    )));
    assert!(pair_process.wait_for_exit().0);
    wait_for_status(&demo, "carol", "whether the daemon has been removed");
}

#[test]
fn allows_pairing_again_while_daemon_awaits_endorsement() {
    let mut demo = start_demo(2, 2);
    let mut fingerprints = Vec::new();
    for file in ["lost.pub", "dave.pub"] {
        let pair_process = PairProcess::spawn_process(&demo, &format!("dave --party --out {file}"));
        fingerprints.push(
            extract_fingerprint(&demo.run_command_expecting_success(&split_arguments(
                &format_join_command(&pair_process.token, "dave"),
            )))
            .to_owned(),
        );
        assert!(pair_process.wait_for_exit().0);
        amend_charter(&demo, &split_arguments("charter amend --valid-for-days 400"));
    }
    assert_ne!(fingerprints[0], fingerprints[1]);
    demo.spawn_managed_process(
        demo.build_command(&split_arguments("signer run --dir dave --passphrase-file token"))
            .stderr(Stdio::null()),
    );
    wait_for_status(&demo, "dave", "Wait until the administrators have endorsed the daemon");
    amend_charter(&demo, &split_arguments("charter amend --add-party dave=dave.pub"));
    assert!(wait_for_status(&demo, "dave", READY_MESSAGE).contains("version 4, with hash"));
}

#[test]
fn refuses_a_member_that_the_host_substitutes() {
    let demo = start_demo(2, 2);
    let other = PairProcess::spawn_process(&demo, "mallory --out mallory.pub");
    demo.run_command_expecting_success(&split_arguments(&format_join_command(
        &other.token,
        "mallory",
    )));
    assert!(other.wait_for_exit().0);
    let pair_process = PairProcess::spawn_process(&demo, "carol");
    demo.execute_sql("UPDATE pairings SET application = (SELECT application FROM pairings WHERE application IS NOT NULL)",
    );
    let (is_success, output) = pair_process.wait_for_exit();
    assert!(!is_success && output.contains("NOT from the token's holder"), "{output}");
    assert_eq!(demo.client.fetch_status().unwrap().charter_version, 1);
}

#[test]
fn shows_different_fingerprints_when_host_with_token_substitutes_member() {
    let demo = start_demo(2, 2);
    let pair_process = PairProcess::spawn_process(&demo, "carol --out carol.pub");
    let token = pair_process.token.clone();
    demo.run_command_expecting_success(&split_arguments(&format_join_command(&token, "mallory")));
    let (_, output) = pair_process.wait_for_exit();
    demo.execute_sql("UPDATE pairings SET application = NULL");
    assert_ne!(
        extract_fingerprint(&demo.run_command_expecting_success(&split_arguments(
            &format_join_command(&token, "carol")
        ))),
        extract_fingerprint(&output)
    );
}

#[test]
fn refuses_a_charter_that_the_host_substitutes() {
    let demo = start_demo(2, 2);
    let mut pair_process = PairProcess::spawn_process(&demo, "carol");
    amend_charter(&demo, &split_arguments("charter amend --valid-for-days 400"));
    let other =
        serde_json::from_value(demo.send_http_request("GET", "/v1/charters/2", &[], &[]).body)
            .unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let join = format!(
        "{} --host http://{}",
        format_join_command(&pair_process.token, "carol"),
        listener.local_addr().unwrap()
    );
    std::thread::spawn(move || {
        let mut socket = tungstenite::accept(listener.accept().unwrap().0).unwrap();
        for frame in [
            HostToDaemon::Challenge { version: VERSION, nonce: Digest([0; 32]) },
            HostToDaemon::Paired(Some(other)),
        ] {
            socket.send(manyseal_wire::encode_frame(&frame).into()).unwrap();
            socket.read().ok();
        }
    });
    assert!(run_expecting_failure(&demo, &split_arguments(&join)).contains("ANOTHER CHARTER"));
    assert!(!fs::exists(demo.resolve_path("carol/charter")).unwrap());
    pair_process.process.kill().unwrap();
    pair_process.wait_for_exit();
}
