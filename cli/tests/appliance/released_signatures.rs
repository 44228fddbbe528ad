//! Signatures that reach the host although their session does not end as signed.

use std::{collections::BTreeSet, fs};

use manyseal_api::SessionState;
use manyseal_charter::Payloads;
use manyseal_identity::RequestId;
use manyseal_testbed::{Demo, send_signal, wait_until};
use nix::sys::signal::Signal::{SIGCONT, SIGSTOP};

use crate::{
    audit::wait_for_cosignatures, create_payload, daemon::read_journal, get_session_state,
    run_expecting_failure, sign_sample_message, split_arguments, start_demo_with_profile,
    submit_request,
};

fn create_batch(item_count: usize) -> Payloads {
    Payloads::Batch((0..item_count).map(|index| create_payload(&format!("item {index}"))).collect())
}

/// Returns the SHA-256 of each signature that the daemon has journaled as released.
fn list_journaled_signatures(demo: &Demo, daemon: &str) -> BTreeSet<String> {
    let lines = read_journal(demo, daemon).into_iter().filter(|line| line["event"] == "released");
    lines.map(|line| line["signature_sha256"].as_str().unwrap().into()).collect()
}

fn list_logged_signatures(demo: &Demo) -> BTreeSet<String> {
    let hashes = demo.execute_sql(
        "SELECT entry::json->'data'->>'signature_sha256' FROM log WHERE kind = 'signature.released'",
    );
    hashes.lines().map(String::from).collect()
}

fn save_journal(demo: &Demo, daemon: &str) {
    let lines = demo.run_command_expecting_success(&split_arguments(&format!(
        "signer journal --all --json --dir signers/{daemon}"
    )));
    fs::write(demo.resolve_path(&format!("{daemon}.jsonl")), lines).unwrap();
}

/// Cancels a batch of 200 items once the committee has released three signatures, and waits until
/// the committee has signed a later request. Returns the batch's session id.
fn cancel_batch_midway(demo: &Demo) -> RequestId {
    let session = submit_request(demo, &demo.build_request_params(create_batch(200))).id;
    wait_until("three items are released", || {
        (list_journaled_signatures(demo, "party-1").len() >= 3).then_some(())
    });
    assert_eq!(demo.client.cancel_session(session).unwrap().state, SessionState::Cancelled);
    sign_sample_message(demo);
    wait_for_cosignatures(demo);
    session
}

#[test]
fn records_released_signatures_of_cancelled_batch_in_log_and_journals() {
    let demo = start_demo_with_profile("p3", 0);
    let session = cancel_batch_midway(&demo);
    let released = list_journaled_signatures(&demo, "party-1");
    assert_eq!(list_journaled_signatures(&demo, "party-2"), released);
    assert_eq!(list_logged_signatures(&demo), released);

    for daemon in ["party-1", "party-2", "signer-1"] {
        save_journal(&demo, daemon);
    }
    let output = demo.run_command_expecting_success(&split_arguments(
        "audit verify --journal party-1.jsonl --journal party-2.jsonl",
    ));
    let released_count = released.len();
    assert!(
        output.contains(&format!("{session} is not signed, and the log holds {released_count} ")),
        "{output}"
    );
    // A member's journal does not record the item at which the committee stopped.
    let error = run_expecting_failure(
        &demo,
        &split_arguments("audit verify --journal party-1.jsonl --journal signer-1.jsonl"),
    );
    assert!(error.contains(&format!("{session} ({released_count} are logged")), "{error}");

    // The log has this signature under another item.
    let lines = fs::read_to_string(demo.resolve_path("party-1.jsonl")).unwrap();
    fs::write(demo.resolve_path("moved.jsonl"), lines.replace(r#""item":2"#, r#""item":0"#))
        .unwrap();
    assert!(
        run_expecting_failure(&demo, &split_arguments("audit verify --journal moved.jsonl"))
            .contains("for `item` 0 of")
    );

    // Simulates the journal of a party that never received the outcome of an item.
    let key = demo.summary.key;
    let opening = format!(
        r#"{{"format":1,"at":"2030-01-31T09:30:00Z","event":"opening","session":"{session}","key":"{key}","item":199}}"#
    );
    fs::write(demo.resolve_path("interrupted.jsonl"), opening).unwrap();
    assert!(
        run_expecting_failure(&demo, &split_arguments("audit verify --journal interrupted.jsonl"))
            .contains("NO SIGNATURE")
    );
}

#[test]
fn detects_unlogged_released_signatures_from_journal() {
    let demo = start_demo_with_profile("p3", 0);
    demo.execute_sql("ALTER TABLE released_signatures DISABLE TRIGGER USER");
    let session = cancel_batch_midway(&demo);
    save_journal(&demo, "party-2");
    let verify = format!("audit verify --journal party-2.jsonl --excuse {session}");
    let error = run_expecting_failure(&demo, &split_arguments(&verify));
    let released = list_journaled_signatures(&demo, "party-2");
    assert!(error.contains(&format!("OMITS {} signatures", released.len())), "{error}");
    let exemption_options =
        String::from_iter(released.iter().map(|hash| format!(" --excuse {hash}")));
    demo.run_command_expecting_success(&split_arguments(&(verify + &exemption_options)));
}

#[test]
fn logs_signatures_that_arrive_after_cancellation() {
    let demo = start_demo_with_profile("p1", 0);
    sign_sample_message(&demo);
    send_signal(demo.summary.pids.enclave, SIGSTOP);
    let sessions = [create_payload("single").into(), create_batch(3)].map(|payloads: Payloads| {
        let session = submit_request(&demo, &demo.build_request_params(payloads)).id;
        // Simulates a cancellation by another host, of which this host has not been notified.
        demo.execute_sql(&format!(
            "UPDATE sessions SET state = 'cancelled' WHERE id = '\\x{session}'"
        ));
        session
    });
    send_signal(demo.summary.pids.enclave, SIGCONT);
    wait_until("four signatures are logged", || {
        (list_logged_signatures(&demo).len() == 4).then_some(())
    });
    assert_eq!(
        sessions.map(|session| get_session_state(&demo, session)),
        [SessionState::Cancelled; 2]
    );
    wait_for_cosignatures(&demo);
    for daemon in ["signer-1", "signer-2"] {
        save_journal(&demo, daemon);
    }
    let output = demo.run_command_expecting_success(&split_arguments(
        "audit verify --journal signer-1.jsonl --journal signer-2.jsonl",
    ));
    assert!(
        output.contains(&format!("{} is not signed, and the log holds 3 ", sessions[1])),
        "{output}"
    );
}
