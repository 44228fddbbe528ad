//! The commands and settings with which an owner operates a daemon.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    process::{Command, Stdio},
};

use manyseal_api::SessionState;
use manyseal_charter::VoteChoice;
use manyseal_identity::{Digest, RequestId};
use manyseal_testbed::Demo;
use serde_json::{Value, json};

use crate::{
    READY_MESSAGE, create_payload, format_signer_options, get_session_state, run_expecting_failure,
    sign_sample_message, sign_vote, split_arguments, start_demo, start_demo_with_profile,
    submit_request, wait_for_signature, wait_for_status,
};

const SIGNER_1_DIRECTORY: &str = "signers/signer-1";

pub fn read_journal(demo: &Demo, daemon: &str) -> Vec<Value> {
    let lines = demo.run_command_expecting_success(&split_arguments(&format!(
        "signer journal --all --json --dir signers/{daemon}"
    )));
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn reports_each_failure_and_remedy_in_signer_status() {
    let mut demo = start_demo(2, 2);
    wait_for_status(&demo, SIGNER_1_DIRECTORY, READY_MESSAGE);
    let report: Value = serde_json::from_str(&demo.run_command_expecting_success(&[
        "signer",
        "status",
        "--json",
        "--dir",
        SIGNER_1_DIRECTORY,
    ]))
    .unwrap();
    let checks =
        report["checks"].as_array().unwrap().iter().map(|check| check["check"].as_str().unwrap());
    assert!(checks.eq([
        "running",
        "unlocked",
        "charter",
        "connected",
        "on time",
        "attested",
        "in sync",
        "log intact"
    ]));

    assert!(
        Command::new("cp")
            .args(["-a", SIGNER_1_DIRECTORY, "copy"])
            .current_dir(demo.resolve_path(""))
            .status()
            .unwrap()
            .success()
    );
    wait_for_status(&demo, "copy", "no daemon runs in copy");
    let mut copy = demo.build_command(&split_arguments(
        "signer run --dir copy --passphrase-file signers/signer-1.passphrase --host",
    ));
    let copy = demo.spawn_managed_process(copy.arg(&demo.summary.url).stderr(Stdio::null()));
    wait_for_status(
        &demo,
        SIGNER_1_DIRECTORY,
        "another daemon connected with this daemon's identity",
    );
    demo.kill_process(copy);

    let enclave_arguments = demo.kill_process(demo.summary.pids.enclave);
    wait_for_status(&demo, SIGNER_1_DIRECTORY, "attested   NO   the host has no enclave");
    let mut unlisted_platform = crate::load_platform(&demo);
    unlisted_platform.measurement = Digest([7; 32]);
    fs::write(demo.resolve_path("platform.json"), serde_json::to_vec(&unlisted_platform).unwrap())
        .unwrap();
    demo.spawn_process(&enclave_arguments);
    wait_for_status(&demo, SIGNER_1_DIRECTORY, "the daemon refused the enclave");
    demo.kill_process(demo.summary.pids.host);
    assert!(
        wait_for_status(&demo, SIGNER_1_DIRECTORY, "Connection refused").contains("signer.toml")
    );
    demo.kill_process(demo.summary.pids.signers[0]);
    wait_for_status(&demo, SIGNER_1_DIRECTORY, "manyseal signer service install");
}

#[test]
fn refuses_to_sign_while_paused_even_after_restart() {
    let mut demo = start_demo(2, 2);
    demo.run_command_expecting_success(&["signer", "pause", "--dir", SIGNER_1_DIRECTORY]);
    let params = demo.build_request_params(create_payload("while paused"));
    let session = submit_request(&demo, &params);
    let arguments = demo.kill_process(demo.summary.pids.signers[0]);
    demo.spawn_process(&arguments);
    wait_for_status(&demo, SIGNER_1_DIRECTORY, "the daemon is paused");
    demo.wait_for_online_signers(&[2]);
    assert_ne!(get_session_state(&demo, session.id), SessionState::Signed);
    demo.run_command_expecting_success(&["signer", "resume", "--dir", SIGNER_1_DIRECTORY]);
    wait_for_signature(&demo, &session, &params);
}

#[test]
fn journals_each_request_once_and_each_ceremony_in_every_profile() {
    for (profile, daemon) in
        [("p1", "signer-1"), ("p3", "signer-1"), ("p3", "party-2"), ("p2", "signer-1")]
    {
        let demo = start_demo_with_profile(profile, 1);
        let mut params = demo.build_request_params(create_payload("a message"));
        params.id = "one".into();
        params.note = Some("a\n2020-01-01T00:00:00Z  forged \u{9b}".into());
        let session = submit_request(&demo, &params);
        let mut forged = sign_vote(&demo, 2, RequestId([1; 32]), VoteChoice::Approve);
        forged.reason.clear();
        let row = format!("'\\x{}', 'approver-2', '{}'", session.id, json!(forged));
        demo.execute_sql(&format!("INSERT INTO approvals VALUES ({row})"));
        demo.client
            .submit_vote(session.id, &sign_vote(&demo, 1, session.id, VoteChoice::Approve))
            .unwrap();
        wait_for_signature(&demo, &session, &params);
        demo.run_command_expecting_success(&[
            "key",
            "refresh",
            &demo.summary.key.to_string(),
            "--yes",
        ]);

        let lines = read_journal(&demo, daemon);
        let [line] = Vec::from_iter(lines.iter().filter(|line| line["id"] == "one"))[..] else {
            panic!("{lines:?}")
        };
        let expected = json!({
            "format": 1, "at": line["at"], "event": "signed", "session": session.id, "key": params.key, "requester": "demo",
            "id": "one", "message_sha256": Digest::compute(b"a message"), "context": "", "note": params.note, "approvers": ["approver-1"],
        });
        assert_eq!(*line, expected);
        let has_event = |event: &str, epoch: u32| {
            lines.iter().any(|line| line["event"] == event && line["epoch"] == epoch)
        };
        assert!(has_event("erased", 1) && has_event("stored", 2));
        let dealers = (1..=3).filter(|n| {
            read_journal(&demo, &format!("signer-{n}")).iter().any(|line| line["event"] == "dealt")
        });
        assert_eq!(dealers.count(), 2);
        let text = demo.run_command_expecting_success(&split_arguments(&format!(
            "signer journal --dir signers/{daemon}"
        )));
        assert!(
            text.contains(r#"to sign "one" for demo, approved by approver-1"#)
                && !text.contains("\n2020"),
            "{text}"
        );
    }
}

#[test]
fn waits_for_unlock_when_started_without_passphrase() {
    let mut demo = start_demo(2, 2);
    demo.kill_process(demo.summary.pids.signers[0]);
    fs::write(demo.resolve_path("signers/signer-1/shares/.manyseal-draft-1"), "half a share")
        .unwrap();
    let mut run = demo.build_command(&[
        "signer",
        "run",
        "--dir",
        SIGNER_1_DIRECTORY,
        "--host",
        &demo.summary.url,
    ]);
    demo.spawn_managed_process(run.stdin(Stdio::null()).stderr(Stdio::null()));
    wait_for_status(&demo, SIGNER_1_DIRECTORY, "Run `manyseal signer unlock`");
    assert!(!demo.resolve_path("signers/signer-1/shares/.manyseal-draft-1").exists());

    let protect = |file: &str| {
        format!("signer protect {} --new-passphrase-file {file}", format_signer_options(1))
    };
    fs::copy(demo.resolve_path("token"), demo.resolve_path("signers/signer-1/beside")).unwrap();
    assert!(
        run_expecting_failure(&demo, &split_arguments(&protect("signers/signer-1/beside")))
            .contains("is inside the signer's directory")
    );
    fs::remove_file(demo.resolve_path("signers/signer-1/beside")).unwrap();
    demo.run_command_expecting_success(&split_arguments(&protect("token")));
    assert!(
        run_expecting_failure(
            &demo,
            &split_arguments(&format!("signer unlock {}", format_signer_options(1)))
        )
        .contains("the passphrase does not unlock")
    );
    demo.run_command_expecting_success(&[
        "signer",
        "unlock",
        "--dir",
        SIGNER_1_DIRECTORY,
        "--passphrase-file",
        "token",
    ]);
    assert_eq!(sign_sample_message(&demo).len(), 2);

    let mut exposed = Command::new("find");
    let exposed = exposed
        .arg(demo.resolve_path(SIGNER_1_DIRECTORY))
        .args(["-perm", "/077", "!", "-name", "identity.pub"])
        .output()
        .unwrap();
    assert_eq!(String::from_utf8(exposed.stdout).unwrap(), "");
    assert_eq!(
        fs::metadata(demo.resolve_path(SIGNER_1_DIRECTORY)).unwrap().permissions().mode() & 0o777,
        0o700
    );
}

#[test]
fn reports_file_line_and_fix_in_settings_errors() {
    let demo = start_demo(2, 2);
    let run = format!("signer run {}", format_signer_options(1));
    assert!(
        run_expecting_failure(&demo, &split_arguments(&run)).contains("add a line like host = ")
    );
    let [host, client] = ["host.toml", "client.toml"]
        .map(|file| fs::read_to_string(demo.resolve_path(file)).unwrap());
    let signer = "signers/signer-1/signer.toml";
    let sample =
        crate::extract_code_blocks(include_str!("../../../docs/daemon.md"), "toml").next().unwrap();
    assert!(toml::from_str::<manyseal_signer::Settings>(sample).unwrap().proxy.is_some());
    for (file, command, text, problem) in [
        (
            signer,
            &run[..],
            "\nhots = 'x'".into(),
            "line 2: unknown field `hots`, expected one of `host`",
        ),
        (
            signer,
            &run,
            "# mine\nhost = 'seal.example.com'".into(),
            "line 2: expected the host's http or https address",
        ),
        (
            signer,
            &run,
            "proxy = 'socks5://u:secret@p:1'".into(),
            "line 1: expected a proxy such as",
        ),
        (
            signer,
            &run,
            "\n\nconsole = 0".into(),
            "line 3: invalid value: integer `0`, expected a nonzero",
        ),
        (
            "host.toml",
            "host host.toml",
            format!("\nconsole_url = 'http://a.example'\n{host}"),
            "line 2: passkeys need",
        ),
        (
            "client.toml",
            "status",
            client.replace("http://", ""),
            "line 1: expected the host's http",
        ),
    ] {
        fs::write(demo.resolve_path(file), text).unwrap();
        let stderr = run_expecting_failure(&demo, &split_arguments(command));
        assert!(
            stderr.contains(&format!("{file}: {problem}")) && !stderr.contains("secret"),
            "{stderr}"
        );
    }
}

#[test]
fn prints_json_output_and_shell_completions() {
    let demo = start_demo(2, 2);
    let key = json!(demo.summary.key);
    for (command, pointer, expected) in [
        ("status".into(), "/signers/1/name", &json!("signer-2")),
        ("key list".into(), "/1/threshold", &json!(2)),
        ("key show".into(), "/id", &key),
        ("sign sample.txt".into(), "/state", &json!("signed")),
        ("verify sample.txt".into(), "/valid", &json!(true)),
        (format!("signer keys {}", format_signer_options(1)), "/1/epoch", &json!(1)),
    ] {
        let output: Value = serde_json::from_str(
            &demo.run_command_expecting_success(&split_arguments(&format!("{command} --json"))),
        )
        .unwrap();
        assert_eq!(output.pointer(pointer), Some(expected), "{command}");
    }

    fs::write(
        demo.resolve_path("completions.bash"),
        demo.run_command_expecting_success(&["completions", "bash"]),
    )
    .unwrap();
    let script = "source completions.bash; COMP_WORDS=(manyseal signer pa) COMP_CWORD=2; _manyseal manyseal pa signer; echo $COMPREPLY";
    let completed = Command::new("bash")
        .args(["-c", script])
        .current_dir(demo.resolve_path(""))
        .output()
        .unwrap();
    assert_eq!(completed.stdout, b"pause\n");
}
