//! Policies that do not trust the host: presets, and waiting times that fail closed.

use std::{fs, time::Duration};

use manyseal_api::SessionState;
use manyseal_identity::RequestId;
use manyseal_testbed::{Demo, wait_until};

use crate::{
    amend_charter, create_payload, run_expecting_failure, split_arguments, start_demo_with_profile,
    submit_request, wait_for_signature,
};

/// Starts a 2-of-3 demo whose key waits 2 s for a veto by `approver-2`, who owns `signer-3`.
fn start_demo_with_vetoer(profile: &str) -> Demo {
    let demo = start_demo_with_profile(profile, 0);
    let mut draft: toml::Table =
        fs::read_to_string(demo.resolve_path("charter.toml")).unwrap().parse().unwrap();
    draft["approvers"]["approver-2"]
        .as_table_mut()
        .unwrap()
        .insert("daemon".into(), "signer-3".into());
    let policy = draft["policies"]["demo"].as_table_mut().unwrap();
    policy.extend("veto = ['approver-2']\nwait = '2s'".parse::<toml::Table>().unwrap());
    fs::write(demo.resolve_path("veto.toml"), draft.to_string()).unwrap();
    amend_charter(&demo, &split_arguments("charter amend veto.toml"));
    demo
}

/// Marks `session` as ready in the database, and waits until a signer refuses the session.
fn mark_ready_and_expect_refusal(demo: &Demo, session: RequestId) {
    let logs = [1, 2].map(|signer| demo.resolve_path(&format!("logs/signer-{signer}.log")));
    wait_until("a signer refuses for lack of a no-veto statement", || {
        demo.execute_sql(&format!(
            "UPDATE sessions SET ready_at = 'epoch', standing = NULL WHERE id = '\\x{session}'"
        ));
        assert_eq!(
            demo.client.fetch_session(session, Duration::from_secs(1)).unwrap().signature,
            None
        );
        let is_refusal =
            |line: &str| line.contains(&session.to_string()) && line.contains("no-veto statement");
        logs.iter()
            .any(|log| fs::read_to_string(log).unwrap().lines().any(is_refusal))
            .then_some(())
    });
}

fn wait_for_stored_request(demo: &Demo, signer: usize, session: RequestId) {
    let file = demo.resolve_path(&format!("signers/signer-{signer}/requests/{session}.json"));
    wait_until("the daemon has stored the request", || file.exists().then_some(()));
}

#[test]
fn requires_no_veto_statement_to_end_waiting_time() {
    for profile in ["p1", "p3"] {
        let mut demo = start_demo_with_vetoer(profile);
        let vetoer_daemon_arguments = demo.kill_process(demo.summary.pids.signers[2]);
        let params = demo.build_request_params(create_payload("delayed"));
        let session = submit_request(&demo, &params);
        let waiting = session.waiting_for.clone().unwrap().to_string();
        assert!(waiting.contains("a no-veto statement from the daemon of approver-2"), "{waiting}");
        for signer in 1..=2 {
            wait_for_stored_request(&demo, signer, session.id);
        }
        mark_ready_and_expect_refusal(&demo, session.id);

        demo.spawn_process(&vetoer_daemon_arguments);
        wait_for_signature(&demo, &session, &params);
        demo.run_command_expecting_success(&split_arguments(&format!(
            "receipt {} --out receipt.json",
            session.id
        )));
    }
}

#[test]
fn refuses_request_whose_veto_host_withholds() {
    let demo = start_demo_with_vetoer("p1");
    // The required approval keeps the request open until the veto is stored, on any machine.
    let mut arguments = split_arguments("policy set demo --veto approver-2 --wait 2s --approvals");
    arguments.push("1 of approver-2");
    amend_charter(&demo, &arguments);
    let session = submit_request(&demo, &demo.build_request_params(create_payload("fraud"))).id;
    for signer in 1..=3 {
        wait_for_stored_request(&demo, signer, session);
    }

    // After this statement, the database refuses to store any rejection.
    demo.execute_sql("ALTER TABLE approvals ADD CHECK (approval NOT LIKE '%\"reject\"%')");
    let command = format!(
        "approve {session} --identity approver-2.key --reject --reason fraud --yes --signer-dir signers/signer-3"
    );
    assert!(
        run_expecting_failure(&demo, &split_arguments(&command))
            .contains("The daemon on this machine has stored the rejection")
    );
    let approval = crate::sign_vote(&demo, 2, session, manyseal_charter::VoteChoice::Approve);
    assert_eq!(demo.client.submit_vote(session, &approval).unwrap().state, SessionState::Pending);
    mark_ready_and_expect_refusal(&demo, session);
    assert_eq!(demo.execute_sql("SELECT count(*) FROM no_vetoes"), "0");
}

#[test]
fn requires_explicit_flag_to_trust_host_and_shows_it_in_diff() {
    let demo = start_demo_with_profile("p1", 0);
    let mut draft: toml::Table =
        fs::read_to_string(demo.resolve_path("charter.toml")).unwrap().parse().unwrap();
    draft["approvers"]["approver-2"].as_table_mut().unwrap().remove("key");
    fs::write(demo.resolve_path("passkeys.toml"), draft.to_string()).unwrap();
    amend_charter(&demo, &split_arguments("charter amend passkeys.toml"));

    let build_set_arguments = |flags: &[&'static str]| {
        [&split_arguments("policy set demo --approvals")[..], flags].concat()
    };
    let get_set_error = |flags| {
        run_expecting_failure(
            &demo,
            &[&build_set_arguments(flags)[..], &["--out", "refused.json"]].concat(),
        )
    };
    let error = get_set_error(&["2 of approvers"]);
    assert!(error.contains("--count-host-approvals") && error.contains("--daemon"), "{error}");
    let error = get_set_error(&["1 of approvers", "--wait", "1m"]);
    assert!(error.contains("--best-effort-veto") && error.contains("no daemon"), "{error}");

    let diff = amend_charter(&demo, &build_set_arguments(&["1 of approvers"]));
    assert!(diff.contains("context.local_approvals") && !diff.contains("HOST'S PAGES"), "{diff}");
    let diff = amend_charter(
        &demo,
        &build_set_arguments(&[
            "2 of approvers",
            "--count-host-approvals",
            "--wait",
            "1m",
            "--best-effort-veto",
        ]),
    );
    assert!(diff.contains("HOST'S PAGES") && diff.contains("BEST-EFFORT VETOES"), "{diff}");
}
