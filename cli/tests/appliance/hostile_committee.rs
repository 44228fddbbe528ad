//! A signer with a corrupt share, and a party that sends the host false reports or lost its files.

use std::{fs, time::Duration};

use manyseal_api::SessionState;
use manyseal_identity::Statement;
use manyseal_testbed::wait_until;
use manyseal_threshold::committee::{Abort, HostCommand, PartyEvent, Progress, ProtocolStep};
use manyseal_wire::{DaemonToHost, HostToDaemon, RELAY_PATH};
use tokio_tungstenite::tungstenite::{self, Message};

use crate::{
    LONG_TIMEOUT, corrupt_shares, create_payload, open_store, start_demo_with_profile,
    submit_request, wait_for_signature,
};

#[test]
fn discards_invalid_input_share_reports_signer_and_completes_signature() {
    let mut demo = start_demo_with_profile("p3", 0);
    corrupt_shares(&mut demo, 2);
    let signer_3_arguments = demo.kill_process(demo.summary.pids.signers[2]);
    let params = demo.build_request_params(create_payload("despite the wrong share"));
    let session = submit_request(&demo, &params);
    wait_until("the input share of signer-2 is discarded", || {
        let waiting =
            demo.client.fetch_session(session.id, Duration::ZERO).ok()?.waiting_for?.to_string();
        waiting.contains("signer-2 (the member's input share does not match").then_some(())
    });
    demo.spawn_process(&signer_3_arguments);
    assert_eq!(wait_for_signature(&demo, &session, &params), ["signer-1", "signer-3"]);
    let output = demo.run_command_expecting_success(&["key", "show"]);
    assert!(
        output.contains("signer-2: online, SUSPECTED") && !output.contains("FAULTY"),
        "{output}"
    );
}

#[test]
fn reports_party_with_missing_key_state() {
    let mut demo = start_demo_with_profile("p3", 0);
    let arguments = demo.kill_process(demo.summary.pids.parties[1]);
    fs::remove_dir_all(demo.resolve_path("signers/party-2/offices")).unwrap();
    demo.spawn_process(&arguments);
    let session = demo
        .client
        .fetch_session(
            submit_request(&demo, &demo.build_request_params(create_payload("a message"))).id,
            LONG_TIMEOUT,
        )
        .unwrap();
    assert_eq!(session.state, SessionState::Rejected);
    assert!(session.reason.unwrap().starts_with("party-2: this party has no record of the key"));
}

#[test]
fn refuses_invalid_signature_from_party_and_reports_its_alarm() {
    let mut demo = start_demo_with_profile("p2", 0);
    let signer_2_arguments = demo.kill_process(demo.summary.pids.signers[1]);
    let identity = open_store(&demo, "signer-2").identity().clone();
    let committee =
        demo.client.fetch_key(demo.summary.key).unwrap().record.scheme.committee().unwrap();
    let params = demo.build_request_params(create_payload("a message"));
    let session = submit_request(&demo, &params);

    let (mut socket, _) =
        tungstenite::connect(demo.summary.url.replace("http", "ws") + RELAY_PATH).unwrap();
    let mut has_sent_forgery = false;
    while !has_sent_forgery {
        let replies = match manyseal_wire::decode_frame(&socket.read().unwrap().into_data())
            .unwrap()
        {
            HostToDaemon::Challenge { nonce, .. } => {
                let signature = identity.sign_statement(Statement::Login(nonce)).into();
                let charter = DaemonToHost::Charter(demo.client.fetch_status().unwrap().charter);
                vec![DaemonToHost::Login { member: identity.fingerprint(), signature }, charter]
            }
            HostToDaemon::Command(HostCommand::Sign(_)) => {
                has_sent_forgery = true;
                let forged =
                    Progress::Signed { item: 0, signature: vec![0; 3309].into(), signers: vec![] };
                let events = [
                    PartyEvent::Progress { job_id: session.id.into(), progress: forged },
                    PartyEvent::Alarm { committee, reason: Abort(ProtocolStep::Bucket) },
                ];
                events.map(DaemonToHost::Event).into()
            }
            _ => vec![DaemonToHost::Heartbeat],
        };
        for reply in replies.iter() {
            socket.send(Message::binary(manyseal_wire::encode_frame(reply))).unwrap();
        }
    }
    wait_until("the alarm is shown", || {
        demo.run_command_expecting_success(&["status"])
            .contains("WARNING: the committee of signer-1, signer-2, signer-3")
            .then_some(())
    });
    assert!(!crate::get_session_state(&demo, session.id).is_final());
    demo.spawn_process(&signer_2_arguments);
    wait_for_signature(&demo, &session, &params);
}
