//! Refreshing, resharing and retiring keys.

use std::{
    fs,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::{Duration, SystemTime},
};

use manyseal_api::SessionState;
use manyseal_identity::CharterHash;
use manyseal_testbed::{Demo, send_signal, wait_until};
use nix::sys::signal::Signal;

use crate::{
    amend_charter, corrupt_shares, create_payload, open_store, run_expecting_failure,
    sign_sample_message, split_arguments, start_demo, start_demo_with_profile, submit_request,
};

fn build_key_arguments(demo: &Demo, command: &str) -> Vec<String> {
    let mut line =
        Vec::from_iter(["key"].into_iter().chain(split_arguments(command)).map(String::from));
    line.insert(2, demo.summary.key.to_string());
    line
}

#[track_caller]
fn run_key_command(demo: &Demo, command: &str) -> String {
    let output = demo.run_command(&Vec::from_iter(
        build_key_arguments(demo, command).iter().map(String::as_str),
    ));
    assert!(output.status.success(), "{command}: {output:?}");
    String::from_utf8(output.stderr).unwrap()
}

fn get_epoch(demo: &Demo) -> u32 {
    demo.client.fetch_key(demo.summary.key).unwrap().record.epoch
}

/// Returns the epochs of the demo's first key that the daemon `signer` has stored.
fn list_stored_epochs(demo: &Demo, signer: &str) -> Vec<u32> {
    let entries =
        manyseal_threshold::KeyStore::list_entries(&open_store(demo, signer), demo.summary.key);
    entries.unwrap().into_iter().map(|entry| entry.epoch).collect()
}

#[test]
fn signs_continuously_during_refreshes_in_every_profile() {
    for profile in ["p1", "p3", "p2"] {
        let demo = start_demo_with_profile(profile, 0);
        let is_done = AtomicBool::new(false);
        let pem = demo.run_command_expecting_success(&["key", "export"]);
        thread::scope(|scope| {
            scope.spawn(|| {
                while sign_sample_message(&demo).len() == 2 && !is_done.load(Ordering::Relaxed) {}
            });
            let refreshed = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
                [(); 3].map(|()| run_key_command(&demo, "refresh --yes"))
            }));
            is_done.store(true, Ordering::Relaxed);
            refreshed.unwrap();
        });
        assert_eq!(
            (get_epoch(&demo), demo.run_command_expecting_success(&["key", "export"])),
            (4, pem)
        );
        wait_until("the old shares are erased", || {
            list_stored_epochs(&demo, "signer-1").iter().all(|&e| e == 4).then_some(())
        });
        let ceremonies = demo.client.list_ceremonies(demo.summary.key).unwrap();
        assert!(
            ceremonies.len() == 4
                && ceremonies.iter().all(|ceremony| ceremony.certificate.len() == 3)
        );
    }
}

#[test]
fn erases_share_when_member_removed_while_offline_reconnects() {
    let mut demo = start_demo(3, 5);
    let signer_1_arguments = demo.kill_process(demo.summary.pids.signers[0]);
    let line = build_key_arguments(&demo, "reshare --remove signer-1,signer-2 --threshold 2");
    assert!(
        run_expecting_failure(&demo, &Vec::from_iter(line.iter().map(String::as_str)))
            .contains("give --yes")
    );
    let stderr = run_key_command(&demo, "reshare --remove signer-1,signer-2 --threshold 2 --yes");
    assert!(
        stderr.contains("Any 2 of these 3 sign")
            && stderr.contains("4 of 5 daemons have signed an acknowledgement. Missing: signer-1."),
        "{stderr}"
    );
    assert_eq!(
        (sign_sample_message(&demo).len(), list_stored_epochs(&demo, "signer-2")),
        (2, vec![])
    );
    run_key_command(&demo, "refresh --yes");
    demo.spawn_process(&signer_1_arguments);
    wait_until("signer-1 has erased its share", || {
        list_stored_epochs(&demo, "signer-1").is_empty().then_some(())
    });

    // Uses the workflow for several administrators: write, endorse and then submit the proposal.
    run_key_command(&demo, "reshare --add signer-1 --threshold 4 --out next.json");
    assert!(
        run_expecting_failure(&demo, &split_arguments("key create next.json"))
            .contains("0 of the 1 `endorsements`")
    );
    assert!(
        demo.run_command_expecting_success(&split_arguments(
            "endorse next.json --identity admin.key --yes"
        ))
        .contains("as epoch 4, and erase its old shares")
    );
    demo.run_command_expecting_success(&split_arguments("key create next.json"));
    assert_eq!(sign_sample_message(&demo), ["signer-3", "signer-4", "signer-5", "signer-1"]);
}

#[test]
fn excludes_faulty_signer_across_restarts_until_key_repair() {
    let mut demo = start_demo(2, 3);
    corrupt_shares(&mut demo, 1);
    let signer_3_arguments = demo.kill_process(demo.summary.pids.signers[2]);
    let session = submit_request(&demo, &demo.build_request_params(create_payload("a message"))).id;
    wait_until("the faulty signer is identified", || {
        demo.run_command_expecting_success(&["key", "show"]).contains("FAULTY").then_some(())
    });
    for pid in [demo.summary.pids.host, demo.summary.pids.enclave] {
        let arguments = demo.kill_process(pid);
        demo.spawn_process(&arguments);
    }
    wait_until("the faulty signer is still excluded", || {
        let waiting =
            demo.client.fetch_session(session, Duration::ZERO).ok()?.waiting_for?.to_string();
        waiting.contains("signer-1 (the member sent an invalid signature share)").then_some(())
    });
    assert_eq!(
        fs::read_to_string(demo.resolve_path("logs/host.log"))
            .unwrap()
            .matches("is proven to have sent an invalid share")
            .count(),
        1
    );

    crate::wait_for_status(
        &demo,
        "signers/signer-1",
        "the daemon sent an invalid share, and is excluded from key",
    );

    let signer_3_pid = demo.spawn_process(&signer_3_arguments);
    run_key_command(&demo, "repair --yes");
    demo.kill_process(signer_3_pid);
    assert_eq!(sign_sample_message(&demo), ["signer-1", "signer-2"]);
    assert!(!demo.run_command_expecting_success(&["key", "show"]).contains("FAULTY"));
}

#[test]
fn runs_only_one_of_two_concurrent_ceremonies_for_key() {
    let demo = start_demo(2, 3);
    let proposals = ["a.json", "b.json"].map(|file| {
        run_key_command(
            &demo,
            &format!(
                "reshare --threshold 3 --identity admin.key --yes --out {file} --window {}h",
                file.as_bytes()[0]
            ),
        );
        fs::read(demo.resolve_path(file)).unwrap()
    });
    // While the third signer is suspended, a ceremony that has started cannot complete.
    send_signal(demo.summary.pids.signers[2], Signal::SIGSTOP);
    for proposal in proposals.iter() {
        demo.send_http_request("POST", "/v1/ceremonies", &[("Prefer", "wait=1")], proposal);
    }
    let get_states = || {
        let ceremonies = demo.client.list_ceremonies(demo.summary.key).unwrap();
        [1, 0].map(|n| ceremonies[n].state)
    };
    assert_eq!(get_states(), [SessionState::Signing, SessionState::Pending]);
    send_signal(demo.summary.pids.signers[2], Signal::SIGCONT);
    wait_until("both ceremonies have ended", || {
        get_states().iter().all(|state| state.is_final()).then_some(())
    });
    assert!(
        get_states().contains(&SessionState::Signed)
            && get_states().contains(&SessionState::Rejected)
    );
    assert_eq!(sign_sample_message(&demo).len(), 3);
}

#[test]
fn refuses_injected_ceremony_that_would_exhaust_epochs() {
    let demo = start_demo(2, 2);
    let key = demo.client.fetch_key(demo.summary.key).unwrap().record;
    let now = jiff::Timestamp::now();
    let injected_proposal = key
        .build_refresh_proposal(CharterHash([1; 32]), u32::MAX - 1, now)
        .to_document()
        .unwrap()
        .to_json();
    let columns = "id, proposal, subject, epoch, state, expires_at";
    demo.execute_sql(&format!(
            "INSERT INTO ceremonies ({columns}) VALUES (sha256(''), '{injected_proposal}', '\\x{}', 9, 'failed', now())",
            key.compute_key_id()
        ),
    );
    let refresh = ["key", "refresh", &demo.summary.key.to_string(), "--yes"];
    assert!(run_expecting_failure(&demo, &refresh).contains("does not match the key's record"));
}

#[test]
fn runs_scheduled_refresh_only_after_members_verify_share_age() {
    let mut demo = start_demo(2, 2);
    assert!(
        amend_charter(&demo, &split_arguments("policy set demo --refresh-days 30"))
            .contains("refreshed every 30 days")
    );
    demo.execute_sql("UPDATE keys SET dealt_at = now() - '31 days'::interval");
    let reason = wait_until("the scheduled refresh is refused", || {
        demo.client.list_ceremonies(demo.summary.key).ok()?[0].reason.clone()
    });
    assert!(reason.contains("not a refresh that the schedule calls for"), "{reason}");

    for (n, pid) in (1..).zip(demo.summary.pids.signers.clone()) {
        let arguments = demo.kill_process(pid);
        for share in fs::read_dir(demo.resolve_path(&format!("signers/signer-{n}/shares"))).unwrap()
        {
            let file = fs::File::open(share.unwrap().path()).unwrap();
            file.set_modified(SystemTime::now() - Duration::from_hours(31 * 24)).unwrap();
        }
        demo.spawn_process(&arguments);
    }
    demo.execute_sql("UPDATE ceremonies SET created_at = now() - '2 days'::interval");
    wait_until("the key is refreshed to epoch 3", || (get_epoch(&demo) == 3).then_some(()));
    assert!(demo.run_command_expecting_success(&["key", "show"]).contains("Epoch      3"));
    sign_sample_message(&demo);

    // A member still stores the endorsed proposal from which the refreshed shares derive.
    wait_until("signer-1 has committed epoch 3", || {
        (list_stored_epochs(&demo, "signer-1") == [3]).then_some(())
    });
    let host_arguments = demo.kill_process(demo.summary.pids.host);
    demo.execute_sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public");
    demo.spawn_process(&host_arguments);
    demo.run_command_expecting_success(&split_arguments(&format!(
        "signer records {} --out records.jsonl",
        crate::format_signer_options(1)
    )));
    wait_until("the host has restarted", || demo.client.fetch_status().ok());
    demo.run_command_expecting_success(&split_arguments("key republish records.jsonl"));
    assert!(demo.run_command_expecting_success(&["key", "show"]).contains("Epoch      3"));
    sign_sample_message(&demo);
}

#[test]
fn erases_shares_and_refuses_requests_after_key_retirement() {
    let demo = start_demo_with_profile("p3", 0);
    assert!(run_key_command(&demo, "retire --yes").contains("erased PERMANENTLY"));
    for daemon in ["signer-1", "signer-3", "party-2"] {
        wait_until("the daemon has erased the key", || {
            list_stored_epochs(&demo, daemon).is_empty().then_some(())
        });
    }
    assert!(
        run_expecting_failure(&demo, &split_arguments("sign sample.txt"))
            .contains("`key` is retired")
    );
    assert_eq!(demo.run_command_expecting_success(&["key", "list"]).matches("RETIRED").count(), 1);
    assert_eq!(open_store(&demo, "signer-1").list_share_proposals().unwrap().len(), 1);
    demo.run_command_expecting_success(&[
        "key",
        "retire",
        &demo.summary.second_key.to_string(),
        "--yes",
    ]);
    assert_eq!(
        crate::get_session_state(&demo, demo.summary.waiting_session),
        SessionState::Rejected
    );
}
