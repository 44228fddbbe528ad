//! Tests that a waiting time ends only with a no-veto statement from each vetoer's daemon.

use jiff::SignedDuration;
use manyseal_charter::{
    NoVeto, Refusal,
    VoteChoice::{Approve, Reject},
    fixture::{Fixture, assign_daemons, parse_name},
};
use manyseal_identity::RequestId;
use manyseal_policy::check_rules;

use crate::{
    TestRequest, accept_best_effort_vetoes, add_to_group, format_permit_rule, generate_preset_rules,
};

/// Returns a request that `approver-1` has approved and that has waited for ten minutes.
/// `approver-2` may only veto.
fn create_request_after_wait() -> TestRequest {
    let rules = generate_preset_rules("1 of approver-1", &["approver-2"], Some("10m"));
    let mut request = TestRequest::with_terms(&rules, assign_daemons);
    request.add_vote(1, Approve).waited = SignedDuration::from_mins(10);
    request
}

#[test]
fn refuses_a_request_until_each_vetoers_daemon_has_signed() {
    let mut request = create_request_after_wait();
    for (number, missing) in [(1, "approver-1, approver-2"), (2, "approver-2")] {
        assert_eq!(request.authorize_request(), Err(Refusal::NoVetoMissing));
        assert_eq!(
            request.describe_unmet_rules(),
            format!("a no-veto statement from the daemon of {missing}")
        );
        assert_eq!(request.compute_status().compute_ready_time(request.fixture.now), None);
        request.no_vetoes.push(request.fixture.sign_no_veto(number, request.compute_hash(), 600));
    }
    assert_eq!(request.authorize_request(), Ok(()));
}

#[test]
fn refuses_early_altered_or_mismatched_no_veto_statement() {
    let mut request = create_request_after_wait();
    let fixture = request.fixture.clone();
    let request_hash = request.compute_hash();
    let early = fixture.sign_no_veto(2, request_hash, 599);
    for invalid in [
        NoVeto { waited_seconds: 600, ..early.clone() },
        early,
        fixture.sign_no_veto(2, RequestId([9; 32]), 600),
        NoVeto::sign_statement(&fixture.members[0], request_hash, parse_name("approver-2"), 600),
    ] {
        request.no_vetoes = vec![fixture.sign_no_veto(1, request_hash, 600), invalid];
        assert_eq!(request.authorize_request(), Err(Refusal::NoVetoMissing));
    }
}

#[test]
fn refuses_request_before_local_wait_elapses_despite_statements() {
    let mut request = create_request_after_wait();
    request.no_vetoes =
        [1, 2].map(|n| request.fixture.sign_no_veto(n, request.compute_hash(), 6000)).into();
    request.waited = SignedDuration::from_mins(9);
    assert_eq!(
        request.authorize_request(),
        Err(Refusal::WaitingTimeNotElapsed { first_seen: request.fixture.now })
    );
}

#[test]
fn requires_no_statement_for_rule_without_waiting_time() {
    let rules = generate_preset_rules("1 of approver-1", &["approver-2"], Some("10m"))
        + &format_permit_rule("context.local_approvals.everyone >= 2");
    let mut request = TestRequest::with_terms(&rules, assign_daemons);
    assert_eq!(request.add_vote(1, Approve).add_vote(3, Approve).authorize_request(), Ok(()));
}

#[test]
fn requires_no_statement_from_vetoer_whose_rejection_is_counted() {
    let rules = format_permit_rule(
        r#"context.waited >= duration("10m") && context.rejections["approver-1, approver-2"] < 2"#,
    );
    let mut request = TestRequest::with_terms(&rules, assign_daemons);
    request.add_vote(1, Reject).waited = SignedDuration::from_mins(10);
    assert_eq!(request.authorize_request(), Err(Refusal::NoVetoMissing));
    request.no_vetoes.push(request.fixture.sign_no_veto(2, request.compute_hash(), 600));
    assert_eq!(request.authorize_request(), Ok(()));
}

#[test]
fn refuses_request_and_reports_remedies_when_vetoer_has_no_daemon() {
    let mut request = TestRequest::new(&generate_preset_rules("1 of approver-1", &[], Some("10m")));
    request.add_vote(1, Approve).waited = SignedDuration::from_mins(10);
    let reason = request.get_denial_reason();
    assert!(
        reason.contains("no daemon: approver-1") && reason.contains("--best-effort-veto"),
        "{reason}"
    );
}

#[test]
fn refuses_an_amendment_that_adds_a_vetoer_without_a_daemon() {
    let rules = generate_preset_rules("1 of approver-1", &["everyone"], Some("10m"));
    let before =
        Fixture::without_enclave(2).with_rules(&rules, assign_daemons).charter.create_next_terms();
    assert!(check_rules(&before, None).unwrap_err().to_string().contains("no daemon: approver-3."));
    assert!(check_rules(&before, Some(&before)).is_ok());

    let mut after = before.clone();
    add_to_group(&mut after, "newcomer", "everyone");
    assert!(
        check_rules(&after, Some(&before))
            .unwrap_err()
            .to_string()
            .contains("no daemon: newcomer.")
    );
    accept_best_effort_vetoes(&mut after);
    assert!(check_rules(&after, Some(&before)).is_ok());
}
