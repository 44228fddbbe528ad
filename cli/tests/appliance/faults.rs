//! Components that are killed, suspended and restarted.

use std::{process::Command, sync::atomic::Ordering::Relaxed, time::Duration};

use jiff::Timestamp;
use manyseal_api::{Session, SessionState};
use manyseal_testbed::{Demo, is_running, send_signal, wait_until};
use nix::sys::signal::Signal::{SIGCONT, SIGKILL, SIGSTOP};

use crate::{
    LONG_TIMEOUT, create_payload, sign_sample_message, start_demo, submit_request,
    wait_for_signature,
};

fn get_missing_components(session: &Session) -> (bool, usize, Vec<&str>) {
    assert_eq!(session.state, SessionState::Pending);
    let waiting = session.waiting_for.as_ref().unwrap();
    (
        waiting.enclave,
        waiting.needed_count,
        waiting.signers.iter().map(|signer| &*signer.name).collect(),
    )
}

#[test]
fn signs_at_threshold_and_waits_below_threshold() {
    let mut demo = start_demo(3, 5);
    let signer_1_arguments = demo.kill_process(demo.summary.pids.signers[0]);
    demo.kill_process(demo.summary.pids.signers[2]);
    assert_eq!(sign_sample_message(&demo), ["signer-2", "signer-4", "signer-5"]);

    demo.kill_process(demo.summary.pids.signers[4]);
    demo.wait_for_online_signers(&[2, 4]);
    let long_expiry_params = demo.build_request_params(create_payload("long window"));
    let mut short_expiry_params = demo.build_request_params(create_payload("short window"));
    short_expiry_params.expires_at = Timestamp::now() + Duration::from_secs(2);
    let waiting = submit_request(&demo, &long_expiry_params);
    let expiring = submit_request(&demo, &short_expiry_params);
    assert_eq!(
        get_missing_components(&waiting),
        (false, 1, vec!["signer-1", "signer-3", "signer-5"])
    );
    let expired = demo.client.fetch_session(expiring.id, LONG_TIMEOUT).unwrap();
    assert_eq!(expired.state, SessionState::Expired);
    assert!(expired.reason.unwrap().contains("signer-3 (offline)"));

    demo.spawn_process(&signer_1_arguments);
    assert_eq!(
        wait_for_signature(&demo, &waiting, &long_expiry_params),
        ["signer-1", "signer-2", "signer-4"]
    );
    assert_eq!(
        demo.client.fetch_session(expiring.id, LONG_TIMEOUT).unwrap().state,
        SessionState::Expired
    );
}

#[test]
fn preserves_acknowledged_sessions_across_host_and_enclave_restart() {
    let mut demo = start_demo(2, 3);
    let enclave_arguments = demo.kill_process(demo.summary.pids.enclave);
    demo.wait_for_online_signers(&[]);
    // 200 requests exceed the number that the enclave processes concurrently.
    let requests =
        Vec::from_iter((0..200).map(|n| demo.build_request_params(create_payload(&n.to_string()))));
    let sessions = Vec::from_iter(requests.iter().map(|params| submit_request(&demo, params)));
    assert_eq!(get_missing_components(&sessions[0]), (true, 0, vec![]));

    let host_arguments = demo.kill_process(demo.summary.pids.host);
    assert_eq!(
        demo.execute_sql(
            "SELECT count(*) FROM sessions WHERE state = 'pending' AND standing IS NULL"
        ),
        "200"
    );
    demo.spawn_process(&enclave_arguments);
    demo.spawn_process(&host_arguments);
    demo.wait_for_online_signers(&[1, 2, 3]);
    for (session, params) in sessions.iter().zip(&requests) {
        wait_for_signature(&demo, session, params);
    }
}

#[test]
fn completes_in_progress_request_after_enclave_restart() {
    let mut demo = start_demo(2, 2);
    send_signal(demo.summary.pids.enclave, SIGSTOP);
    let params = demo.build_request_params(create_payload("interrupted"));
    let session = submit_request(&demo, &params);
    assert_eq!(session.state, SessionState::Signing);
    let enclave_arguments = demo.kill_process(demo.summary.pids.enclave);
    demo.spawn_process(&enclave_arguments);
    wait_for_signature(&demo, &session, &params);
}

#[test]
fn skips_suspended_signer_and_reconnects_it_after_resume() {
    let demo = start_demo(2, 3);
    let suspended_pid = demo.summary.pids.signers[0];
    send_signal(suspended_pid, SIGSTOP);
    assert_eq!(sign_sample_message(&demo), ["signer-2", "signer-3"]);
    demo.wait_for_online_signers(&[2, 3]);
    send_signal(suspended_pid, SIGCONT);
    demo.wait_for_online_signers(&[1, 2, 3]);
    demo.kill_process(demo.summary.pids.signers[1]);
    assert_eq!(sign_sample_message(&demo), ["signer-1", "signer-3"]);
    assert_eq!(demo.execute_sql("SELECT count(*) FROM cheaters"), "0");
}

#[test]
fn replaces_connection_with_cloned_daemon_without_repeating_signatures() {
    let mut demo = start_demo(2, 2);
    let original = demo.summary.pids.signers[0];
    let mut arguments = Demo::read_process_arguments(original);
    let second = demo.run_command(&Vec::from_iter(arguments.iter().map(String::as_str)));
    assert!(
        String::from_utf8_lossy(&second.stderr).contains("another process is using this directory")
    );

    let directory_index = arguments.iter().position(|argument| argument == "--dir").unwrap() + 1;
    assert!(
        Command::new("cp")
            .args(["-a", &arguments[directory_index]])
            .arg(demo.resolve_path("copy"))
            .status()
            .unwrap()
            .success()
    );
    arguments[directory_index] = demo.resolve_path("copy").display().to_string();
    let sign_same_message = |demo: &Demo| {
        let params = demo.build_request_params(create_payload("the same"));
        demo.client
            .submit_request(&params.sign_request(&demo.requester), LONG_TIMEOUT)
            .unwrap()
            .signature
            .unwrap()
            .0
    };
    let mut signatures = Vec::from_iter((0..20).map(|_| sign_same_message(&demo)));
    // The host still holds the first daemon's connection.
    send_signal(original, SIGSTOP);
    demo.spawn_process(&arguments);
    signatures.extend((0..20).map(|_| sign_same_message(&demo)));
    let challenges = std::collections::BTreeSet::from_iter(signatures.iter().map(|s| &s[..48]));
    assert_eq!(challenges.len(), 40);
}

#[test]
fn preserves_returned_signature_across_postgresql_crash() {
    let demo = start_demo(2, 2);
    // The host must enforce synchronous commits even if the server's default is asynchronous.
    demo.execute_sql("ALTER SYSTEM SET synchronous_commit = off");
    demo.execute_sql("ALTER SYSTEM SET wal_writer_delay = '10s'");
    demo.execute_sql("SELECT pg_reload_conf()");
    let params = demo.build_request_params(create_payload("durable"));
    let request = params.sign_request(&demo.requester);
    let signed = demo.client.submit_request(&request, LONG_TIMEOUT).unwrap();

    // When any PostgreSQL process is killed, the server discards shared memory and replays its WAL.
    let checkpointer_pid =
        demo.execute_sql("SELECT pid FROM pg_stat_activity WHERE backend_type = 'checkpointer'");
    send_signal(checkpointer_pid.parse().unwrap(), SIGKILL);
    wait_until("the checkpointer has exited", || {
        (!is_running(checkpointer_pid.parse().unwrap())).then_some(())
    });
    std::thread::sleep(Duration::from_millis(500));
    let recovered = wait_until("the host has reconnected to the database", || {
        match demo.client.fetch_session(signed.id, LONG_TIMEOUT) {
            Err(manyseal_client::Error::Refused(problem)) if problem.status == 503 => None,
            other => Some(other.unwrap()),
        }
    });
    assert_eq!((recovered.state, recovered.signature), (SessionState::Signed, signed.signature));
}

#[test]
fn signs_large_request_without_starvation_by_small_requests() {
    let demo = start_demo(18, 18);
    let is_done = std::sync::atomic::AtomicBool::new(false);
    let large = demo
        .build_request_params(create_payload(&"x".repeat(1 << 20)))
        .sign_request(&demo.requester);
    let session = std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                while !is_done.load(Relaxed) {
                    sign_sample_message(&demo);
                }
            });
        }
        std::thread::sleep(Duration::from_secs(1));
        let session = demo.client.submit_request(&large, LONG_TIMEOUT);
        is_done.store(true, Relaxed);
        session
    });
    assert_eq!(session.unwrap().state, SessionState::Signed);
}

#[test]
fn preserves_acknowledged_sessions_when_components_are_killed_under_load() {
    let mut demo = Demo::start(
        crate::MANYSEAL,
        &crate::split_arguments("--hosts 2 --threshold 2 --signers 2"),
    );
    assert!(manyseal_testbed::inject_faults(&mut demo, 8, 1).session_count > 8);
}

#[test]
fn refuses_requests_only_for_key_with_full_queue_until_drained() {
    let mut demo = start_demo(2, 2);
    crate::reconfigure_host(&mut demo, "queue_limit = 3");
    demo.wait_for_online_signers(&[1, 2]);
    let enclave_arguments = demo.kill_process(demo.summary.pids.enclave);
    for _ in 0..3 {
        submit_request(&demo, &demo.build_request_params(create_payload("queued")));
    }
    let refused = wait_until("the key's queue is full", || {
        let request =
            demo.build_request_params(create_payload("one too many")).sign_request(&demo.requester);
        demo.client.submit_request(&request, Duration::ZERO).err()
    });
    assert!(
        matches!(refused, manyseal_client::Error::Refused(problem) if (problem.status, problem.limit) == (429, Some(3)))
    );
    let payment =
        create_payload(&std::fs::read_to_string(demo.resolve_path("payment.json")).unwrap());
    submit_request(
        &demo,
        &manyseal_charter::RequestParams {
            key: demo.summary.second_key,
            ..demo.build_request_params(payment)
        },
    );
    let mut sign_process = demo.build_command(&["sign", "sample.txt"]).spawn().unwrap();
    demo.spawn_process(&enclave_arguments);
    assert!(sign_process.wait().unwrap().success());
}
