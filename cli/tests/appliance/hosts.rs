//! Several hosts on one database.

use std::{collections::BTreeSet, thread, time::Duration};

use manyseal_api::{Session, SessionState};
use manyseal_charter::{RequestParams, VoteChoice::Approve};
use manyseal_client::{Client, Config};
use manyseal_identity::{Digest, RequestId, SigningKey};
use manyseal_testbed::{Demo, send_signal, wait_until};
use nix::sys::signal::Signal::{SIGCONT, SIGSTOP};

use crate::{
    LONG_TIMEOUT, READY_MESSAGE, amend_charter, create_payload, reconfigure_host, sign_vote,
    split_arguments, submit_request, wait_for_status, webhooks,
};

/// A fault of the first host.
#[derive(Clone, Copy)]
enum HostFault {
    EnclaveCrash,
    Hang,
    Crash,
}

/// Starts a 2-of-3 demo with two hosts. Returns the demo and a client of the second host.
fn start_demo_with_two_hosts(extra_options: &str) -> (Demo, Client) {
    let demo = crate::templates::start_from_template(&format!(
        "--hosts 2 --threshold 2 --signers 3 {extra_options}"
    ));
    let second_client = demo.create_host_client(2);
    (demo, second_client)
}

#[track_caller]
fn wait_for_signed_session(client: &Client, params: &RequestParams, id: RequestId) -> Session {
    let session = client.fetch_session(id, LONG_TIMEOUT).unwrap();
    let key = client.fetch_key(params.key).unwrap().public_key;
    assert_eq!(session.state, SessionState::Signed, "{session:?}");
    assert!(key.verify_signature(
        &params.payloads[0].compute_mu(&key).unwrap(),
        &session.signature.as_ref().unwrap().0
    ));
    session
}

fn get_session_host(demo: &Demo, session: RequestId) -> String {
    demo.execute_sql(&format!("SELECT host FROM sessions WHERE id = '\\x{session}'"))
}

fn wait_for_other_hosts(client: &Client, expected: &[i32]) {
    wait_until(&format!("the other hosts are {expected:?}"), || {
        let others = client.fetch_status().ok()?.other_hosts;
        others.iter().map(|host| &host.number).eq(expected).then_some(())
    });
}

#[test]
fn fails_over_sessions_when_host_loses_enclave_hangs_or_crashes() {
    let (mut demo, second_client) = start_demo_with_two_hosts("--profile p1");
    let host = demo.summary.pids.host;
    let mut enclave = demo.summary.pids.enclave;
    for fault in [HostFault::EnclaveCrash, HostFault::Hang, HostFault::Crash] {
        demo.wait_for_online_signers(&[1, 2, 3]);
        wait_for_other_hosts(&second_client, &[1]);
        send_signal(enclave, SIGSTOP);
        let requests = Vec::from_iter(
            (0..10).map(|n| demo.build_request_params(create_payload(&n.to_string()))),
        );
        let ids = Vec::from_iter(requests.iter().map(|params| submit_request(&demo, params).id));
        assert_eq!(get_session_host(&demo, ids[0]), "1");
        let restart_arguments = match fault {
            HostFault::EnclaveCrash => Some(demo.kill_process(enclave)),
            HostFault::Hang => {
                send_signal(host, SIGSTOP);
                None
            }
            HostFault::Crash => Some(demo.kill_process(host)),
        };
        let signed = Vec::from_iter(
            requests
                .iter()
                .zip(&ids)
                .map(|(params, &id)| wait_for_signed_session(&second_client, params, id)),
        );
        assert_eq!(get_session_host(&demo, ids[0]), "2");
        match (fault, restart_arguments) {
            (HostFault::EnclaveCrash, Some(arguments)) => enclave = demo.spawn_process(&arguments),
            (HostFault::Hang, _) => {
                // Both processes resume with these sessions still in memory.
                for pid in [enclave, host] {
                    send_signal(pid, SIGCONT);
                }
                crate::sign_sample_message(&demo);
                for session in signed {
                    assert_eq!(
                        demo.client.fetch_session(session.id, LONG_TIMEOUT).unwrap().signature,
                        session.signature
                    );
                }
            }
            _ => {}
        }
    }
    wait_for_other_hosts(&second_client, &[]);
    // The command line and the daemons fail over to the remaining host.
    demo.run_command_expecting_success(&split_arguments("sign sample.txt"));
    demo.run_command_expecting_success(&["key", "refresh", &demo.summary.key.to_string(), "--yes"]);
    assert!(wait_for_status(&demo, "signers/signer-1", READY_MESSAGE).contains("connected  NO"));
    demo.run_command_expecting_success(&split_arguments("audit export --out log.jsonl"));
    demo.run_command_expecting_success(&split_arguments("audit verify log.jsonl"));
    assert_eq!(demo.execute_sql("SELECT count(signed) - count(DISTINCT signed) FROM log"), "0");
    assert_eq!(second_client.fetch_status().unwrap().warnings, [""; 0]);
}

#[test]
fn propagates_changes_between_hosts_immediately() {
    let (mut demo, second_client) = start_demo_with_two_hosts("--profile p1");
    let key = demo.summary.key;
    let create_clients = |demo: &Demo| [demo.create_host_client(1), demo.create_host_client(2)];
    let request =
        demo.build_request_params(create_payload("sent to both")).sign_request(&demo.requester);
    let [first_signature, second_signature] = thread::scope(|scope| {
        let request = &request;
        let calls = create_clients(&demo).map(|client| {
            scope.spawn(move || client.submit_request(request, LONG_TIMEOUT).unwrap())
        });
        calls.map(|call| call.join().unwrap().signature.unwrap())
    });
    assert_eq!(first_signature, second_signature);

    // Each receipt has the quote of the enclave that took part.
    let quotes = create_clients(&demo).map(|client| {
        let id = client
            .submit_request(
                &demo.build_request_params(create_payload("x")).sign_request(&demo.requester),
                LONG_TIMEOUT,
            )
            .unwrap()
            .id;
        let quoted =
            second_client.fetch_receipt(id, LONG_TIMEOUT).unwrap().enclave.unwrap().attestation;
        assert_eq!(
            quoted.channel_key,
            client.fetch_attestation(Digest([1; 32])).unwrap().channel_key
        );
        quoted.channel_key
    });
    assert_eq!(BTreeSet::from(quotes).len(), 2);

    demo.run_command_expecting_success(&split_arguments("identity newcomer --unencrypted"));
    let new_requester_key =
        SigningKey::from_pem(&std::fs::read(demo.resolve_path("newcomer.key")).unwrap()).unwrap();
    let draft = std::fs::read_to_string(demo.resolve_path("charter.toml")).unwrap();
    std::fs::write(demo.resolve_path("next.toml"), draft.replace("demo.pub", "newcomer.pub"))
        .unwrap();
    amend_charter(&demo, &split_arguments("charter amend next.toml"));
    demo.requester = new_requester_key;
    for epoch in 2..=4 {
        demo.run_command_expecting_success(&["key", "refresh", &key.to_string(), "--yes"]);
        assert_eq!(second_client.fetch_key(key).unwrap().record.epoch, epoch);
        let params = demo.build_request_params(create_payload("under the new record"));
        let id = second_client
            .submit_request(&params.sign_request(&demo.requester), Duration::ZERO)
            .unwrap()
            .id;
        wait_for_signed_session(&demo.client, &params, id);
    }

    // Only the first host has this webhook, and it is suspended while the second host logs.
    let (port, calls) = webhooks::start_receiver(&["200 OK"]);
    crate::audit::wait_for_cosignatures(&demo);
    reconfigure_host(&mut demo, &webhooks::format_webhook_settings(port));
    demo.wait_for_online_signers(&[1, 2, 3]);
    wait_until("the second host lists the first host as fully connected", || {
        second_client
            .fetch_status()
            .ok()?
            .other_hosts
            .first()?
            .not_connected
            .is_empty()
            .then_some(())
    });
    send_signal(demo.summary.pids.host, SIGSTOP);
    let id = second_client
        .submit_request(
            &demo.build_request_params(create_payload("hooked")).sign_request(&demo.requester),
            LONG_TIMEOUT,
        )
        .unwrap()
        .id;
    wait_until("every event is in the audit log", || {
        (demo.execute_sql("SELECT count(*) FROM events") == "0").then_some(())
    });
    send_signal(demo.summary.pids.host, SIGCONT);
    assert_eq!(calls.recv_timeout(LONG_TIMEOUT).unwrap().1["data"]["session"], id.to_string());

    demo.run_command_expecting_success(&["key", "retire", &key.to_string(), "--yes"]);
    assert!(second_client.fetch_key(key).unwrap().description.retired);
}

#[test]
fn serves_committee_session_through_any_host_and_fails_over() {
    let (mut demo, second_client) = start_demo_with_two_hosts("--profile p3 --approvals 1");
    let [first_params, second_params] =
        [(); 2].map(|()| demo.build_request_params(create_payload("a payment")));
    let signer_arguments = [1, 2].map(|n| demo.kill_process(demo.summary.pids.signers[n]));
    let ids = [&first_params, &second_params].map(|params| submit_request(&demo, params).id);
    second_client.submit_vote(ids[0], &sign_vote(&demo, 1, ids[0], Approve)).unwrap();
    wait_until("the second host reports the input share that the first host received", || {
        (second_client.fetch_session(ids[0], Duration::ZERO).unwrap().input_shares?.received
            == ["signer-1"])
        .then_some(())
    });
    assert_eq!(get_session_host(&demo, ids[0]), "1");

    demo.kill_process(demo.summary.pids.host);
    demo.spawn_process(&signer_arguments[0]);
    wait_for_signed_session(&second_client, &first_params, ids[0]);
    let client =
        Config::from_file(&demo.resolve_path("client.toml")).unwrap().create_client().unwrap();
    client.submit_vote(ids[1], &sign_vote(&demo, 2, ids[1], Approve)).unwrap();
    wait_for_signed_session(&client, &second_params, ids[1]);
}
