//! Tests of the explanation of what a request still needs.

use jiff::SignedDuration;
use manyseal_charter::{VoteChoice::Approve, fixture::parse_name};
use manyseal_policy::{Evaluation, PolicyDecision, Rules, Vote, VoteRecord};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

use crate::{TestRequest, accept_best_effort_vetoes, add_to_group, generate_preset_rules};

const TIERED_RULES: &str = r#"
@id("small") permit (principal, action, resource) when { resource.fields.amount <= 100 };
@id("large") permit (principal, action, resource)
when { resource.fields.amount <= 5000 }
when { context.approvals.everyone >= 2 };
@id("slow") permit (principal == Requester::"requester-1", action, resource)
when { resource.fields.amount <= 5000 }
when { context.approvals["approver-1"] >= 1 && context.waited >= duration("30m") };
@id("other") permit (principal == Requester::"requester-2", action, resource);
"#;

fn create_payment_request(amount: u32) -> TestRequest {
    TestRequest::new(TIERED_RULES).with_message(&format!(r#"{{"amount": {amount}}}"#))
}

#[test]
fn reports_rule_that_allows_request() {
    assert_eq!(
        create_payment_request(100).compute_status().decision,
        PolicyDecision::Allowed(Some("small".into()))
    );
}

#[test]
fn lists_unmet_rules_and_updates_them_after_each_approval() {
    let mut request = create_payment_request(101);
    let wait = "the waiting time to end at 2030-03-17T18:16:40Z";
    assert_eq!(
        request.describe_unmet_rules(),
        format!(
            "approval by 2 of approver-1, approver-2, approver-3; or approval by approver-1 and {wait}"
        )
    );
    assert_eq!(request.compute_status().compute_ready_time(request.fixture.now), None);
    assert_eq!(
        request.add_vote(1, Approve).describe_unmet_rules(),
        format!("approval by 1 of approver-2, approver-3; or {wait}")
    );
    request.waited = SignedDuration::from_mins(30);
    assert_eq!(request.compute_status().decision, PolicyDecision::Allowed(Some("slow".into())));
}

#[test]
fn reports_failing_clause_of_each_rule_for_unsatisfiable_request() {
    assert_eq!(
        create_payment_request(5001).get_denial_reason(),
        "rule \"small\" permits only `when { resource.fields.amount <= 100 }`; \
         rule \"large\" permits only `when { resource.fields.amount <= 5000 }`; \
         rule \"slow\" permits only `when { resource.fields.amount <= 5000 }`; \
         rule \"other\" is not for this requester"
    );
}

#[test]
fn refuses_request_with_unreachable_quorum_or_wait_beyond_window() {
    assert!(
        TestRequest::new(&generate_preset_rules("4 of everyone", &[], None))
            .get_denial_reason()
            .contains(">= 4")
    );
    assert!(
        TestRequest::with_terms(
            &generate_preset_rules("1 of everyone", &[], Some("1h")),
            accept_best_effort_vetoes
        )
        .get_denial_reason()
        .contains("context.waited")
    );
}

/// Casting the reported approvals always gets the request allowed, and never with fewer of them.
#[test]
fn reports_exact_requirements_for_disjoint_quorums() {
    let mut rng = StdRng::seed_from_u64(4);
    for _ in 0..25 {
        let sizes = [(); 3].map(|()| rng.random_range(1..=5));
        let counts = sizes.map(|size| rng.random_range(1..=size));
        let quorums =
            Vec::from_iter((0..3).map(|group| format!("{} of group-{group}", counts[group])));
        let cedar = generate_preset_rules(&quorums.join(" and "), &[], None);
        let request = TestRequest::with_terms(&cedar, |terms| {
            for (group, size) in sizes.iter().enumerate() {
                (0..*size).for_each(|n| {
                    add_to_group(terms, &format!("person-{n}-{group}"), &format!("group-{group}"))
                });
            }
            terms
                .approvers
                .values_mut()
                .for_each(|approver| approver.daemon = Some("member-1".parse().unwrap()));
        });
        let rules = Rules::parse(&cedar).unwrap();
        let now = request.fixture.now;
        let mut evaluation = Evaluation::new(
            &request.fixture.charter,
            &Default::default(),
            &rules,
            &request.params,
            now,
        );
        for remaining_count in (1..=counts.iter().sum::<usize>()).rev() {
            let status = evaluation.compute_status(now);
            let requirements = &status.get_unmet_rules()[0].requirements;
            assert_eq!(status.get_unmet_rules()[0].count_missing_approvals(), remaining_count);
            let approver =
                requirements.choose(&mut rng).unwrap().candidates.choose(&mut rng).unwrap();
            let record = VoteRecord {
                approver: parse_name(approver.as_str()),
                vote: Vote::ApprovedLocally,
                reason: String::new(),
                received_at: now,
            };
            assert_eq!(evaluation.count_unverified_vote(record), Ok(true));
        }
        assert!(matches!(evaluation.compute_status(now).decision, PolicyDecision::Allowed(_)));
    }
}
