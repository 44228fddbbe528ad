//! A malicious database that falsifies approvals.

use std::{fs, time::Duration};

use manyseal_api::SessionState;
use manyseal_charter::{
    Approval,
    VoteChoice::{Approve, Reject},
};
use manyseal_identity::RequestId;
use manyseal_testbed::{Demo, wait_until};

use crate::{
    LONG_TIMEOUT, amend_charter, create_payload, get_session_state, sign_vote, split_arguments,
    start_demo_with_approvals, start_demo_with_profile, submit_request, wait_for_signature,
};

/// Replaces the approvals of session `id` with `approvals`, under arbitrary approver names, and
/// marks the session as ready for signing.
fn inject_approvals(demo: &Demo, id: RequestId, approvals: &[Approval]) {
    let rows = approvals.iter().enumerate().map(|(n, approval)| {
        format!(
            "INSERT INTO approvals VALUES ('\\x{id}', 'row-{n}', '{}');",
            serde_json::to_string(approval).unwrap()
        )
    });
    let ready = format!(
        "UPDATE sessions SET state = 'pending', ready_at = 'epoch', standing = NULL, created_at = created_at - '1 hour'::interval WHERE id = '\\x{id}'"
    );
    demo.execute_sql(&format!(
        "DELETE FROM approvals WHERE session_id = '\\x{id}';{}{ready}",
        String::from_iter(rows)
    ));
}

fn wait_for_refusals(demo: &Demo, id: RequestId, cause: &str) {
    wait_until(&format!("two signers log {cause}"), || {
        let logs = (1..=3).map(|n| {
            fs::read_to_string(demo.resolve_path(&format!("logs/signer-{n}.log"))).unwrap()
        });
        let has_refusal = |log: &String| {
            log.lines().any(|line| line.contains(&id.to_string()) && line.contains(cause))
        };
        (logs.filter(has_refusal).count() >= 2).then_some(())
    });
}

#[test]
fn refuses_forged_duplicate_misdirected_or_revoked_approvals_in_p1() {
    assert_forged_approvals_refused("p1");
}

#[test]
fn refuses_forged_duplicate_misdirected_or_revoked_approvals_in_p3() {
    assert_forged_approvals_refused("p3");
}

fn assert_forged_approvals_refused(profile: &str) {
    let demo = start_demo_with_profile(profile, 2);
    demo.run_command_expecting_success(&split_arguments("identity approver-3 --unencrypted"));
    amend_charter(
        &demo,
        &split_arguments(
            "charter amend --add-approver approver-3=approver-3.pub --groups approvers",
        ),
    );
    amend_charter(&demo, &split_arguments("charter amend --remove-approver approver-3"));
    let params = demo.build_request_params(create_payload("pay the host"));
    let session = submit_request(&demo, &params);
    let id = session.id;
    let get_approver_2 = || "approver-2".parse().unwrap();
    let genuine = sign_vote(&demo, 1, id, Approve);
    let injected_approvals = [
        genuine.clone(),
        sign_vote(&demo, 1, id, Approve),
        Approval { approver: get_approver_2(), ..genuine },
        Approval { vote: Approve, ..sign_vote(&demo, 2, id, Reject) },
        sign_vote(&demo, 2, demo.summary.waiting_session, Approve),
        sign_vote(&demo, 3, id, Approve),
    ];
    inject_approvals(&demo, id, &injected_approvals);
    wait_for_refusals(&demo, id, "the approvals that verify are not enough");
    assert_eq!(demo.client.fetch_session(id, Duration::from_secs(1)).unwrap().signature, None);

    // The injected approvals do not prevent honest approvers from approving the request.
    for n in 1..=2 {
        demo.client.submit_vote(id, &sign_vote(&demo, n, id, Approve)).unwrap();
    }
    wait_for_signature(&demo, &session, &params);
}

#[test]
fn refuses_request_after_database_erases_veto_or_cancellation_in_p1() {
    assert_reopened_requests_refused("p1");
}

#[test]
fn refuses_request_after_database_erases_veto_or_cancellation_in_p2() {
    assert_reopened_requests_refused("p2");
}

fn assert_reopened_requests_refused(profile: &str) {
    let demo = start_demo_with_profile(profile, 1);
    let [vetoed, cancelled] = ["a", "b"]
        .map(|text| submit_request(&demo, &demo.build_request_params(create_payload(text))).id);
    demo.client.submit_vote(vetoed, &sign_vote(&demo, 2, vetoed, Reject)).unwrap();
    demo.client.cancel_session(cancelled).unwrap();
    // Daemons receive requests in order, so a daemon that has `later` has both terminal states.
    let later = submit_request(&demo, &demo.build_request_params(create_payload("c"))).id;
    wait_until("every daemon has stored the later request", || {
        (1..=3)
            .all(|n| {
                demo.resolve_path(&format!("signers/signer-{n}/requests/{later}.json")).exists()
            })
            .then_some(())
    });

    for id in [vetoed, cancelled] {
        inject_approvals(&demo, id, &[sign_vote(&demo, 1, id, Approve)]);
        let session = demo.client.fetch_session(id, LONG_TIMEOUT).unwrap();
        assert_eq!((session.state, session.signature), (SessionState::Rejected, None));
        assert!(session.reason.unwrap().contains("told that the request has ended"));
    }
}

#[test]
fn refuses_waiting_time_backdated_in_database() {
    let demo = start_demo_with_approvals(0);
    amend_charter(&demo, &split_arguments("policy set demo --wait 4m"));
    let id = submit_request(&demo, &demo.build_request_params(create_payload("now"))).id;
    inject_approvals(&demo, id, &[]);
    wait_for_refusals(&demo, id, "when this member first saw the request");
    assert!(!get_session_state(&demo, id).is_final());
}

#[test]
fn refuses_approval_after_expiry_extended_in_database() {
    let demo = start_demo_with_approvals(1);
    let mut params = demo.build_request_params(create_payload("late"));
    params.expires_at = jiff::Timestamp::now() + Duration::from_secs(1);
    let id = submit_request(&demo, &params).id;
    assert_eq!(demo.client.fetch_session(id, LONG_TIMEOUT).unwrap().state, SessionState::Expired);
    demo.execute_sql(&format!(
        "UPDATE sessions SET expires_at = now() + '1 hour' WHERE id = '\\x{id}'"
    ));
    inject_approvals(&demo, id, &[sign_vote(&demo, 1, id, Approve)]);
    wait_for_refusals(&demo, id, "refused a request");
    assert_eq!(demo.client.fetch_session(id, LONG_TIMEOUT).unwrap().signature, None);
}
