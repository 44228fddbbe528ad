//! Tests that signers enforce the rules when the host skips its own checks.

use std::{cell::RefCell, rc::Rc, time::Duration};

use manyseal_charter::{
    Payloads, Refusal,
    VoteChoice::{Approve, Reject},
    fixture::Fixture,
};
use manyseal_identity::RequestId;
use manyseal_mldsa::Level::MlDsa44;
use manyseal_policy::LocalRequestState;

use super::network::{Network, create_payload};
use crate::{CoordinatorReport, ExclusionReason, message::SetReply};

const RULES: &str = r#"
    permit (principal, action, resource)
    when { context.approvals.everyone >= 2 && context.waited >= duration("1m") };
    forbid (principal, action, resource) when { context.rejections.everyone > 0 };"#;

/// Runs a request that `approvers` have approved, two minutes after its creation. `create_state`
/// supplies each member's local state for the request.
fn run_with_approvers(
    approvers: &[usize],
    create_state: impl Fn(&Fixture, RequestId) -> LocalRequestState,
) -> Result<(), Refusal> {
    let mut network = Network::from_seed(
        Fixture::with_fixed_keys(2).with_rules(RULES, accept_best_effort_vetoes),
        1,
    );
    let record = network.generate_p1_key(MlDsa44, 2);
    let mut job = network.create_job(&record, create_payload("pay"));
    let hash = RequestId::from_body(&job.request.body);
    job.request.approvals =
        approvers.iter().map(|&n| network.fixture.sign_vote(n, hash, Approve)).collect();
    for member in &mut network.daemons {
        let request_state = create_state(&network.fixture, hash);
        member.set_request_state_lookup(move |queried_hash| {
            (queried_hash == hash).then(|| request_state.clone())
        });
    }
    network.elapsed += Duration::from_secs(120);
    match network.run_job(job) {
        CoordinatorReport::Signed { .. } => Ok(()),
        report => {
            assert_eq!(network.monitor.count_used_slots(), 0);
            let ExclusionReason::Refused(refusal) = network.extract_exclusions(report)[0].1 else {
                panic!()
            };
            Err(refusal)
        }
    }
}

fn accept_best_effort_vetoes(terms: &mut manyseal_charter::CharterTerms) {
    terms.policies.get_mut("open").unwrap().best_effort_veto = true;
}

fn create_state_with_first_seen(fixture: &Fixture, _: RequestId) -> LocalRequestState {
    LocalRequestState { first_seen: Some(fixture.now), ..LocalRequestState::default() }
}

#[test]
fn refuses_request_without_enough_approvals() {
    assert_eq!(
        run_with_approvers(&[1, 1], create_state_with_first_seen),
        Err(Refusal::NotApproved)
    );
    assert_eq!(run_with_approvers(&[1, 2], create_state_with_first_seen), Ok(()));
}

#[test]
fn refuses_request_before_locally_observed_waiting_time() {
    assert!(matches!(
        run_with_approvers(&[1, 2], |_, _| LocalRequestState::default()),
        Err(Refusal::WaitingTimeNotElapsed { .. })
    ));
}

#[test]
fn refuses_vetoed_request_when_host_omits_veto() {
    let create_vetoed_state = |fixture: &Fixture, hash| LocalRequestState {
        rejections: vec![fixture.sign_vote(3, hash, Reject)],
        ..create_state_with_first_seen(fixture, hash)
    };
    assert_eq!(run_with_approvers(&[1, 2], create_vetoed_state), Err(Refusal::Denied));
}

#[test]
fn refuses_later_round_after_receiving_veto() {
    let rules = RULES.replace(r#" && context.waited >= duration("1m")"#, "");
    let mut network = Network::from_seed(Fixture::with_fixed_keys(2).with_rules(&rules, |_| ()), 1);
    let record = network.generate_p1_key(MlDsa44, 2);
    // The batch has more items than one round has slots.
    let mut job = network.create_job(&record, Payloads::Batch(vec![create_payload("pay"); 65]));
    let hash = RequestId::from_body(&job.request.body);
    job.request.approvals = [1, 2].map(|n| network.fixture.sign_vote(n, hash, Approve)).into();

    let request_state = Rc::new(RefCell::new(LocalRequestState::default()));
    let stored = request_state.clone();
    network.daemons[0].set_request_state_lookup(move |_| Some(stored.borrow().clone()));
    // The host delivers the veto, but does not report that the request has ended.
    let veto = network.fixture.sign_vote(3, hash, Reject);
    network.corrupt_replies(0, move |reply| {
        if let SetReply::SignatureShares { .. } = reply {
            request_state.borrow_mut().rejections = vec![veto.clone()];
        }
        true
    });
    let report = network.run_job(job);
    assert_eq!(
        network.extract_exclusions(report),
        [(0, ExclusionReason::Refused(Refusal::RejectedAfterAuthorization))]
    );
}
