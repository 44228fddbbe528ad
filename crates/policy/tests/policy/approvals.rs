//! Tests of which votes are counted.

use jiff::SignedDuration;
use manyseal_charter::{
    Approval, Refusal,
    VoteChoice::{Approve, Reject},
    fixture::{Authenticator, parse_name},
};
use manyseal_identity::RequestId;
use manyseal_policy::{InvalidApproval::*, PolicyPreset};

use crate::{
    TestRequest, accept_best_effort_vetoes, add_to_group, format_permit_rule, generate_preset_rules,
};

fn create_two_of_three_request() -> TestRequest {
    TestRequest::new(&generate_preset_rules("2 of everyone", &[], None))
}

#[test]
fn allows_request_once_quorum_approves() {
    let mut request = create_two_of_three_request();
    assert_eq!(request.add_vote(1, Approve).authorize_request(), Err(Refusal::NotApproved));
    assert_eq!(request.add_vote(3, Approve).authorize_request(), Ok(()));
}

#[test]
fn refuses_a_repeated_approval() {
    let mut request = create_two_of_three_request();
    assert_eq!(
        request.add_vote(1, Approve).add_vote(1, Approve).authorize_request(),
        Err(Refusal::NotApproved)
    );
    assert_eq!(request.count_vote(&request.approvals[0]), Ok(false));
}

#[test]
fn refuses_an_approval_for_another_request() {
    let request = create_two_of_three_request();
    let approval = request.fixture.sign_vote(1, RequestId([9; 32]), Approve);
    assert_eq!(request.count_vote(&approval), Err(BadProof(parse_name("approver-1"))));
}

#[test]
fn refuses_vote_with_altered_approver_verdict_or_reason() {
    let request = create_two_of_three_request();
    let rejection = request.fixture.sign_vote(1, request.compute_hash(), Reject);
    for forged in [
        Approval { vote: Approve, ..rejection.clone() },
        Approval { approver: parse_name("approver-2"), ..rejection.clone() },
        Approval { reason: "altered".into(), ..rejection },
    ] {
        assert!(matches!(request.count_vote(&forged), Err(BadProof(_))));
    }
}

#[test]
fn refuses_an_approval_from_a_removed_approver() {
    let mut request =
        TestRequest::with_terms(&generate_preset_rules("2 of everyone", &[], None), |terms| {
            drop(terms.approvers.remove("approver-1"))
        });
    assert_eq!(
        request.add_vote(1, Approve).add_vote(2, Approve).authorize_request(),
        Err(Refusal::NotApproved)
    );
    assert_eq!(
        request.count_vote(&request.approvals[0]),
        Err(UnknownApprover(parse_name("approver-1")))
    );
}

#[test]
fn refuses_approved_request_after_expiry() {
    let mut request = create_two_of_three_request();
    request.add_vote(1, Approve).add_vote(2, Approve).waited = SignedDuration::from_hours(1);
    assert!(matches!(request.authorize_request(), Err(Refusal::Expired { .. })));
}

#[test]
fn refuses_approval_by_requester() {
    let rules = generate_preset_rules("1 of everyone", &[], None);
    let by_name = TestRequest::with_terms(&rules, |terms| {
        let approver = terms.approvers.remove("approver-1").unwrap();
        terms.approvers.insert(parse_name("Requester-1"), approver);
    });
    let approval = Approval {
        approver: parse_name("Requester-1"),
        ..by_name.fixture.sign_vote(1, by_name.compute_hash(), Approve)
    };
    assert_eq!(by_name.count_vote(&approval), Err(OwnRequest(parse_name("Requester-1"))));

    let mut by_key = TestRequest::with_terms(&rules, |terms| {
        terms.approvers.get_mut("approver-1").unwrap().key =
            Some(terms.requesters["requester-1"].clone());
    });
    by_key.fixture.approvers[0] = by_key.fixture.requesters[0].clone();
    assert_eq!(by_key.add_vote(1, Approve).authorize_request(), Err(Refusal::NotApproved));
    assert_eq!(by_key.describe_unmet_rules(), "approval by 1 of approver-2, approver-3");
}

#[test]
fn refuses_approval_by_approver_without_approval_right() {
    let mut request =
        TestRequest::new(&generate_preset_rules("1 of approver-1", &["approver-2"], None));
    assert_eq!(
        request.add_vote(2, Approve).add_vote(3, Approve).authorize_request(),
        Err(Refusal::NotApproved)
    );
    assert_eq!(
        request.count_vote(&request.approvals[0]),
        Err(RejectOnly(parse_name("approver-2")))
    );
    assert_eq!(
        request.count_vote(&request.approvals[1]),
        Err(NoVoteRight(parse_name("approver-3")))
    );
}

#[test]
fn refuses_vetoed_request_regardless_of_approvals_and_order() {
    let mut request = create_two_of_three_request();
    request.add_vote(1, Approve).add_vote(2, Approve).add_vote(3, Approve).add_vote(3, Reject);
    for _ in 0..2 {
        assert_eq!(request.authorize_request(), Err(Refusal::Denied));
        assert_eq!(request.get_denial_reason(), "rule \"veto\" forbids it");
        request.approvals.reverse();
    }
    assert_eq!(
        request.count_vote(&request.approvals[2]),
        Err(AlreadyRejected(parse_name("approver-3")))
    );
}

#[test]
fn treats_rejection_as_missing_approval_without_veto_rule() {
    let mut request = TestRequest::new(&format_permit_rule("context.approvals.everyone >= 2"));
    assert_eq!(
        request.add_vote(1, Reject).describe_unmet_rules(),
        "approval by all of approver-2, approver-3"
    );
    assert!(
        request.add_vote(2, Reject).get_denial_reason().contains("context.approvals.everyone >= 2")
    );
}

#[test]
fn refuses_to_count_one_approver_in_two_quorums() {
    let mut request = TestRequest::with_terms(
        &generate_preset_rules("1 of treasury and 1 of legal", &[], None),
        |terms| {
            [("approver-1", "treasury"), ("approver-1", "legal"), ("approver-2", "legal")]
                .iter()
                .for_each(|(approver, group)| add_to_group(terms, approver, group));
        },
    );
    assert_eq!(request.add_vote(1, Approve).authorize_request(), Err(Refusal::NotApproved));
    assert_eq!(request.add_vote(2, Approve).authorize_request(), Ok(()));
}

/// Returns whether `rules` allow the request after each of three single passkey approvals: by
/// `approver-1`, who has a daemon, at the host and at the daemon, and by `approver-2` at the host.
fn evaluate_passkey_approvals(rules: &str) -> [bool; 3] {
    let devices = [
        ("https://seal.example.com", false),
        ("http://localhost:8472", true),
        ("https://seal.example.com", false),
    ];
    let devices =
        devices.map(|(origin, at_daemon)| Authenticator::register_passkey(origin, at_daemon));
    let owners = ["approver-1", "approver-1", "approver-2"];
    let mut request = TestRequest::with_terms(rules, |terms| {
        terms.approvers.get_mut("approver-1").unwrap().daemon = Some(parse_name("member-1"));
        for (owner, (_, passkey)) in owners.iter().zip(&devices) {
            terms.approvers.get_mut(*owner).unwrap().passkeys.push(passkey.clone());
        }
    });
    [0, 1, 2].map(|n| {
        request.approvals =
            vec![devices[n].0.sign_vote(owners[n], request.compute_hash(), Approve)];
        request.authorize_request().is_ok()
    })
}

#[test]
fn refuses_host_approval_when_rules_require_local_approval() {
    assert_eq!(
        evaluate_passkey_approvals(&format_permit_rule("context.approvals.everyone >= 1")),
        [false, true, true]
    );
    assert_eq!(
        evaluate_passkey_approvals(&format_permit_rule("context.local_approvals.everyone >= 1")),
        [false, true, false]
    );
    assert_eq!(
        evaluate_passkey_approvals(&format_permit_rule("context.any_approvals.everyone >= 1")),
        [true, true, true]
    );
}

#[test]
fn counts_host_approvals_only_when_preset_enables_them() {
    assert_eq!(
        evaluate_passkey_approvals(&generate_preset_rules("1 of everyone", &[], None)),
        [false, true, false]
    );
    let approvals = "1 of everyone".parse().unwrap();
    let preset = PolicyPreset {
        approvals: Some(&approvals),
        count_host_approvals: true,
        ..PolicyPreset::default()
    };
    assert_eq!(
        evaluate_passkey_approvals(&preset.to_cedar().unwrap().unwrap()),
        [false, true, true]
    );
}

#[test]
fn refuses_request_until_waiting_time_elapses() {
    let mut request = TestRequest::with_terms(
        &generate_preset_rules("1 of everyone", &[], Some("10m")),
        accept_best_effort_vetoes,
    );
    let first_seen = request.fixture.now;
    let wait = SignedDuration::from_mins(10);
    request.add_vote(1, Approve).waited = wait - SignedDuration::from_millis(1);
    assert_eq!(request.authorize_request(), Err(Refusal::WaitingTimeNotElapsed { first_seen }));
    assert_eq!(request.compute_status().compute_ready_time(first_seen), Some(first_seen + wait));
    request.waited = wait;
    assert_eq!(request.authorize_request(), Ok(()));
}

#[test]
fn refuses_window_exceeding_limit_plus_clock_skew_tolerance() {
    let mut request =
        TestRequest::new(&generate_preset_rules("1 of everyone within 5m", &[], None));
    request.params.expires_at = request.fixture.now + SignedDuration::from_secs(305);
    assert_eq!(request.add_vote(1, Approve).authorize_request(), Ok(()));
    request.params.expires_at += SignedDuration::from_secs(1);
    assert!(
        request
            .add_vote(1, Approve)
            .get_denial_reason()
            .contains(r#"context.window <= duration("5m")"#)
    );
}

#[test]
fn refuses_long_window_when_host_delays_delivery() {
    let mut request =
        TestRequest::new(&generate_preset_rules("1 of everyone within 5m", &[], None));
    request.params.issued_at = Some(request.fixture.now - SignedDuration::from_hours(1));
    request.params.expires_at = request.fixture.now + SignedDuration::from_mins(4);
    assert!(request.add_vote(1, Approve).get_denial_reason().contains("context.window"));
}

#[test]
fn refuses_an_oversized_approval() {
    let request = create_two_of_three_request();
    let oversized = Approval::from_key_file(
        parse_name("approver-1"),
        &request.fixture.approvers[0],
        request.compute_hash(),
        Approve,
        "x".repeat(1001),
    );
    assert_eq!(request.count_vote(&oversized), Err(TooLong));
}
