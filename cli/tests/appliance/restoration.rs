//! Restoring a daemon while a malicious host withholds the charter versions after the backup.

use std::{
    fs,
    io::{Read, Write},
    net::TcpStream,
    time::Duration,
};

use manyseal_api::SessionState;
use manyseal_charter::{Charter, Document};
use manyseal_identity::CharterHash;
use manyseal_testbed::{Demo, wait_until};
use manyseal_threshold::KeyStore;

use crate::{
    READY_MESSAGE, create_payload, format_signer_options, open_store, run_expecting_failure,
    split_arguments, start_demo, start_demo_with_profile, submit_request, wait_for_signature,
    wait_for_status,
};

const DIRECTORY: &str = "signers/signer-1";

fn create_backup(demo: &Demo) {
    demo.run_command_expecting_success(&split_arguments(&format!(
        "signer backup {} --backup-passphrase-file token --out backup.age",
        format_signer_options(1)
    )));
}

/// Stops `signer-1` and deletes its directory. Returns the arguments that start it.
fn destroy_signer(demo: &Demo) -> Vec<String> {
    let arguments = demo.kill_process(demo.summary.pids.signers[0]);
    fs::remove_dir_all(demo.resolve_path(DIRECTORY)).unwrap();
    arguments
}

fn format_restore_command(expected_charter: CharterHash) -> String {
    format!(
        "signer restore backup.age --expect {expected_charter} {} --backup-passphrase-file token",
        format_signer_options(1)
    )
}

/// Returns an endorsed amendment that the host has not been given.
fn endorse_amendment(demo: &Demo) -> Document {
    demo.run_command_expecting_success(&split_arguments(
        "charter amend --valid-for-days 30 --out next.json",
    ));
    demo.run_command_expecting_success(&split_arguments(
        "endorse next.json --identity admin.key --yes",
    ));
    Document::from_json(fs::read(demo.resolve_path("next.json")).unwrap()).unwrap()
}

fn get_console_response(port: &str) -> String {
    let mut stream = TcpStream::connect(format!("127.0.0.1:{port}")).unwrap();
    write!(stream, "GET / HTTP/1.1\r\nHost: localhost:{port}\r\nConnection: close\r\n\r\n")
        .unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    response
}

#[test]
fn blocks_restored_daemon_until_it_receives_expected_charter() {
    // Both keys need signer-1: as a signer of 2 of 2 in P1, and as a committee party in P2.
    for mut demo in [start_demo(2, 2), start_demo_with_profile("p2", 0)] {
        create_backup(&demo);
        let amendment = endorse_amendment(&demo);
        let mut arguments = destroy_signer(&demo);
        let output = demo.run_command_expecting_success(&split_arguments(&format_restore_command(
            amendment.charter_hash(),
        )));
        assert!(output.contains("does no work until the host has sent it"), "{output}");
        let checkpoint_path = demo.resolve_path(&format!("{DIRECTORY}/checkpoint"));
        let restored_checkpoint = fs::read(&checkpoint_path).ok();

        let free_address =
            std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let port = &free_address.port().to_string();
        arguments.extend(["--console".into(), port.clone()]);
        let params = demo.build_request_params(create_payload("under the outdated charter"));
        let session = submit_request(&demo, &params);
        for _restart in 0..2 {
            let pid = demo.spawn_process(&arguments);
            let status = wait_for_status(&demo, DIRECTORY, "connected  yes");
            let expected =
                format!("does no work until it holds charter {}", amendment.compute_hash());
            assert!(status.contains(&expected) && !status.contains(READY_MESSAGE), "{status}");
            assert!(get_console_response(port).starts_with("HTTP/1.1 503"));
            let state =
                demo.client.fetch_session(session.id, Duration::from_secs(3)).unwrap().state;
            assert_ne!(state, SessionState::Signed);
            demo.kill_process(pid);
        }
        let checkpoint = fs::read(&checkpoint_path).ok();
        assert_eq!(
            checkpoint, restored_checkpoint,
            "the daemon co-signed the audit log before it received the expected charter"
        );

        demo.spawn_process(&arguments);
        wait_for_status(&demo, DIRECTORY, "connected  yes");
        demo.client.amend_charter(&amendment).unwrap();
        let status = wait_for_status(&demo, DIRECTORY, READY_MESSAGE);
        assert!(status.contains(&format!(
            "the daemon holds version 2, with hash {}",
            amendment.compute_hash()
        )));
        assert!(!status.contains("current"), "{status}");
        assert!(!get_console_response(port).starts_with("HTTP/1.1 503"));
        wait_for_signature(&demo, &session, &params);
    }
}

#[test]
fn requires_charter_hash_keeps_checkpoint_and_excludes_key_on_restore() {
    let demo = start_demo_with_profile("p2", 0);
    let checkpoint = demo.resolve_path(&format!("{DIRECTORY}/checkpoint"));
    wait_until("signer-1 has co-signed the audit log", || checkpoint.exists().then_some(()));
    create_backup(&demo);
    destroy_signer(&demo);
    let charter =
        Charter::from_json(fs::read(demo.resolve_path("charter.json")).unwrap()).unwrap().hash();
    let command = format_restore_command(charter);

    let output =
        demo.run_command(&split_arguments(&command.replace(&format!("--expect {charter} "), "")));
    assert!(String::from_utf8(output.stderr).unwrap().contains("--expect <CHARTER_HASH>"));
    let error = run_expecting_failure(
        &demo,
        &split_arguments(&format!("{command} --exclude-key {charter}")),
    );
    assert!(error.contains("the backup holds nothing of key"), "{error}");
    assert!(!demo.resolve_path(DIRECTORY).exists());

    demo.run_command_expecting_success(&split_arguments(&format!(
        "{command} --exclude-key {}",
        demo.summary.key
    )));
    let restored = open_store(&demo, "signer-1");
    assert!(restored.list_entries(demo.summary.key).unwrap().is_empty());
    assert!(!restored.list_entries(demo.summary.second_key).unwrap().is_empty());
    assert!(checkpoint.exists());
}
