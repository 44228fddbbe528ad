//! Profiles P3+ and P2.

use std::{fs, time::Duration};

use manyseal_api::SessionState;
use manyseal_charter::{Profile, VoteChoice::Approve};
use manyseal_identity::RequestId;
use manyseal_testbed::{Demo, wait_until};

use crate::{
    MANYSEAL, amend_charter, create_payload, run_expecting_failure, sign_sample_message, sign_vote,
    split_arguments, start_demo_with_profile, submit_request, wait_for_signature,
};

/// Starts a 3-of-5 demo whose key needs three approvers, each of whom owns a signer, and then stops
/// all five signers. Returns the demo and each signer's command-line arguments.
fn start_demo_with_offline_signers() -> (Demo, Vec<Vec<String>>) {
    let demo = Demo::start(MANYSEAL, &["--approvals", "3"]);
    let draft =
        (1..=3).fold(fs::read_to_string(demo.resolve_path("charter.toml")).unwrap(), |draft, n| {
            let table = format!("[approvers.approver-{n}]");
            draft.replace(&table, &format!("{table}\ndaemon = 'signer-{n}'"))
        });
    fs::write(demo.resolve_path("owned.toml"), draft).unwrap();
    amend_charter(&demo, &split_arguments("charter amend owned.toml"));
    let signers = demo.summary.pids.signers.iter().map(|&pid| demo.kill_process(pid)).collect();
    demo.wait_for_online_signers(&[]);
    (demo, signers)
}

/// Runs the daemon with `signer_arguments` until the committee holds `share_count` input shares for
/// `session`, and then kills the daemon.
#[track_caller]
fn run_signer_until_share_count(
    demo: &mut Demo,
    signer_arguments: &[String],
    session: RequestId,
    share_count: usize,
) {
    let pid = demo.spawn_process(signer_arguments);
    demo.wait_for_input_shares(session, share_count);
    demo.kill_process(pid);
    demo.wait_for_online_signers(&[]);
}

fn wait_for_pending_reason(demo: &Demo, session: RequestId, text: &str) {
    wait_until(&format!("the session is {text}"), || {
        let waiting = demo.client.fetch_session(session, Duration::ZERO).ok()?.waiting_for?;
        waiting.to_string().contains(text).then_some(())
    });
}

#[test]
fn signs_with_signers_online_one_at_a_time_across_host_restart() {
    let (mut demo, signers) = start_demo_with_offline_signers();
    assert_eq!(
        demo.client.fetch_key(demo.summary.key).unwrap().record.scheme.profile(),
        Profile::P3
    );
    let params = demo.build_request_params(create_payload("in their own time"));
    let session = submit_request(&demo, &params);
    for n in 1..=2 {
        demo.client.submit_vote(session.id, &sign_vote(&demo, n, session.id, Approve)).unwrap();
        run_signer_until_share_count(&mut demo, &signers[n - 1], session.id, n);
    }
    let host_arguments = demo.kill_process(demo.summary.pids.host);
    demo.spawn_process(&host_arguments);
    assert_eq!(demo.wait_for_input_shares(session.id, 2), ["signer-1", "signer-2"]);

    // The owner of `signer-3` has not approved, and the rules are not satisfied.
    demo.spawn_process(&signers[2]);
    demo.wait_for_online_signers(&[3]);
    let input_shares = demo
        .client
        .fetch_session(session.id, Duration::from_secs(1))
        .unwrap()
        .input_shares
        .unwrap();
    assert_eq!(
        (input_shares.received.len(), &input_shares.missing[0].reason[..]),
        (2, "the member sends its input share once approver-3 approves")
    );
    demo.client.submit_vote(session.id, &sign_vote(&demo, 3, session.id, Approve)).unwrap();
    assert_eq!(wait_for_signature(&demo, &session, &params).len(), 3);
}

#[test]
fn refills_pool_and_resends_shares_without_reapproval_after_party_restart() {
    let (mut demo, signers) = start_demo_with_offline_signers();
    let params = demo.build_request_params(create_payload("through restarts"));
    let session = submit_request(&demo, &params);
    demo.client.submit_vote(session.id, &sign_vote(&demo, 1, session.id, Approve)).unwrap();
    for party in [demo.summary.pids.parties.clone(), vec![demo.summary.pids.enclave]].concat() {
        run_signer_until_share_count(&mut demo, &signers[0], session.id, 1);
        let arguments = demo.kill_process(party);
        wait_until("the key's presignature pool is empty", || {
            (demo.client.fetch_key(params.key).ok()?.description.signatures_ready == Some(0))
                .then_some(())
        });
        demo.spawn_process(&arguments);
        demo.wait_for_pool(params.key, 4);
        demo.wait_for_input_shares(session.id, 0);
    }
    for n in 2..=3 {
        demo.client.submit_vote(session.id, &sign_vote(&demo, n, session.id, Approve)).unwrap();
    }
    wait_for_pending_reason(&demo, session.id, "waiting for 3 of: signer-1 (offline)");
    // Once the rules are satisfied, a daemon without an owner also sends its input share.
    run_signer_until_share_count(&mut demo, &signers[0], session.id, 1);
    run_signer_until_share_count(&mut demo, &signers[4], session.id, 2);
    demo.spawn_process(&signers[3]);
    assert_eq!(wait_for_signature(&demo, &session, &params), ["signer-1", "signer-5", "signer-4"]);
    assert_eq!(demo.client.fetch_status().unwrap().warnings, [""; 0]);
}

#[test]
fn requires_all_three_daemons_and_no_enclave_in_p2() {
    let mut demo = Demo::start(MANYSEAL, &["--profile", "p2"]);
    demo.kill_process(demo.summary.pids.enclave);
    assert_eq!(sign_sample_message(&demo).len(), 2);
    let signer_3_arguments = demo.kill_process(demo.summary.pids.signers[2]);
    let params = demo.build_request_params(create_payload("all three"));
    let session = submit_request(&demo, &params);
    wait_for_pending_reason(&demo, session.id, "waiting for the committee: signer-3 (offline)");
    demo.spawn_process(&signer_3_arguments);
    wait_for_signature(&demo, &session, &params);

    demo.run_command_expecting_success(&split_arguments(
        "key propose --threshold 2 --profile p2 --level 44 --policy demo --out new.json",
    ));
    demo.run_command_expecting_success(&split_arguments(
        "endorse new.json --identity admin.key --yes",
    ));
    let key = demo.run_command_expecting_success(&split_arguments("key create new.json"));
    demo.run_command_expecting_success(&["sign", "sample.txt", "--key", key.trim()]);
    assert!(
        run_expecting_failure(&demo, &split_arguments("demo --dir other --profile p2 --signers 5"))
            .contains("p2 is 2 of 3")
    );
}

#[test]
fn adds_three_party_committee_to_running_appliance() {
    let mut demo = start_demo_with_profile("p1", 0);
    let propose = |extra_options: &str| {
        format!("key propose --threshold 2 --policy payments --out new.json{extra_options}")
    };
    assert!(
        run_expecting_failure(&demo, &split_arguments(&propose("")))
            .contains("needs two computation parties")
    );

    let format_directory_options = |name: &str| format!("--dir {name} --passphrase-file token");
    let mut amend = String::from("charter amend");
    for name in ["a", "b", "c"] {
        demo.run_command_expecting_success(&split_arguments(&format!(
            "signer init {}",
            format_directory_options(name)
        )));
        amend += &format!(" --add-party {name}={name}/identity.pub");
    }
    assert!(
        amend_charter(&demo, &split_arguments(&amend))
            .contains("+ Computation party b has the ML-DSA-65 key")
    );
    fs::write(
        demo.resolve_path("v2.json"),
        demo.run_command_expecting_success(&split_arguments("charter export")),
    )
    .unwrap();
    let hash = demo.client.fetch_status().unwrap().charter;
    for name in ["a", "b", "c"] {
        demo.run_command_expecting_success(&split_arguments(&format!(
            "signer join {} v2.json --expect {hash}",
            format_directory_options(name)
        )));
        let run =
            format!("signer run --host {} {}", demo.summary.url, format_directory_options(name));
        demo.spawn_managed_process(
            demo.build_command(&split_arguments(&run)).stderr(std::process::Stdio::null()),
        );
    }

    for (extra_options, problem) in [
        ("", "name two computation parties"),
        (" --parties a,a", "lists a party twice"),
        (" --parties a,signer-1", "has no party `signer-1`"),
        (" --parties a,b --profile p1", "only for --profile p3"),
        (" --profile p2 --members signer-1,signer-2", "has three members"),
    ] {
        assert!(
            run_expecting_failure(&demo, &split_arguments(&propose(extra_options)))
                .contains(problem),
            "{extra_options}"
        );
    }
    demo.kill_process(demo.summary.pids.enclave);
    demo.run_command_expecting_success(&split_arguments(&propose(" --parties c,a,b")));
    let output = demo.run_command_expecting_success(&split_arguments(
        "endorse new.json --identity admin.key --yes",
    ));
    assert!(
        output.contains("profile P3+") && output.contains("any two of them together"),
        "{output}"
    );
    let key = demo.run_command_expecting_success(&split_arguments("key create new.json"));
    let output = demo.run_command_expecting_success(&["key", "show", key.trim()]);
    assert!(output.contains("  c: online\n  a: online\n  b: online"), "{output}");
    assert!(
        demo.run_command_expecting_success(&split_arguments(&format!(
            "signer keys {}",
            format_directory_options("a")
        )))
        .contains("on its committee")
    );

    let params = manyseal_charter::RequestParams {
        key: key.trim().parse().unwrap(),
        ..demo.build_request_params(create_payload("pay"))
    };
    let session = submit_request(&demo, &params);
    demo.client.submit_vote(session.id, &sign_vote(&demo, 1, session.id, Approve)).unwrap();
    wait_for_signature(&demo, &session, &params);
}

#[test]
fn signs_more_requests_than_pool_size_across_leader_restart() {
    let mut demo = start_demo_with_profile("p3", 0);
    let requests =
        Vec::from_iter((0..40).map(|n| {
            demo.build_request_params(create_payload(&"large ".repeat(n % 8 / 7 * 150_000)))
        }));
    let sessions = Vec::from_iter(requests.iter().map(|params| submit_request(&demo, params)));
    let leader_arguments = demo.kill_process(demo.summary.pids.parties[0]);
    assert!(
        sessions
            .iter()
            .any(|session| crate::get_session_state(&demo, session.id) != SessionState::Signed)
    );
    demo.spawn_process(&leader_arguments);
    for (session, params) in sessions.iter().zip(&requests) {
        wait_for_signature(&demo, session, params);
    }
    assert_eq!(demo.execute_sql("SELECT count(*) FROM cheaters"), "0");
    assert_eq!(demo.client.fetch_status().unwrap().warnings, [""; 0]);
}
