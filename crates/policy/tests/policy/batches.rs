//! Tests that the rules are evaluated for each item of a batch.

use manyseal_charter::{Payload, Payloads, Refusal, VoteChoice::Approve};

use crate::TestRequest;

const RULES: &str = r#"
@id("small") permit (principal, action, resource) when { resource.fields.amount <= 10 };
@id("medium") permit (principal, action, resource)
when { resource.fields.amount > 10 && resource.fields.amount <= 100 && context.approvals["approver-1"] >= 1 };
@id("large") permit (principal, action, resource)
when { resource.fields.amount > 100 && context.approvals["approver-2"] >= 1 };
@id("cap") forbid (principal, action, resource) when { resource.fields.amount > 1000 };
"#;

fn create_payment(amount: u32) -> Payload {
    Payload::Message { message: format!(r#"{{"amount": {amount}}}"#).into(), context: vec![] }
}

fn create_batch_request(amounts: &[u32]) -> TestRequest {
    let mut request = TestRequest::new(RULES);
    request.params.payloads =
        Payloads::Batch(amounts.iter().copied().map(create_payment).collect());
    request
}

#[test]
fn refuses_batch_with_forbidden_item_at_any_index() {
    assert_eq!(create_batch_request(&[1, 2, 2, 10]).authorize_request(), Ok(()));
    for index in 0..4 {
        let mut amounts = [1; 4];
        amounts[index] = 5000;
        let mut request = create_batch_request(&amounts);
        request.add_vote(1, Approve).add_vote(2, Approve);
        assert_eq!(
            request.get_denial_reason(),
            format!("for item {} of the batch, rule \"cap\" forbids it", index + 1)
        );
    }
}

#[test]
fn requires_approvals_for_every_batch_item() {
    let mut request = create_batch_request(&[1, 50, 500]);
    let requirements = request.describe_unmet_rules();
    assert!(requirements.contains("all of approver-1, approver-2"), "{requirements}");
    assert_eq!(request.add_vote(1, Approve).authorize_request(), Err(Refusal::NotApproved));
    assert!(!request.describe_unmet_rules().contains("approver-1"));
    assert_eq!(request.add_vote(2, Approve).authorize_request(), Ok(()));
}

#[test]
fn refuses_batch_containing_mu_when_mu_is_not_allowed() {
    let mut request = TestRequest::with_terms("permit (principal, action, resource);", |terms| {
        terms.policies.values_mut().for_each(|policy| policy.allow_mu = false)
    });
    request.params.payloads = Payloads::Batch(vec![create_payment(1), Payload::Mu([0; 64])]);
    assert_eq!(request.authorize_request(), Err(Refusal::MuNotAllowed));
}
