mod approvals;
mod authoring;
mod batches;
mod explanations;
mod messages;
mod no_vetoes;

use jiff::SignedDuration;
use manyseal_charter::{
    Approval, CharterTerms, NoVeto, Payload, Refusal, Request, RequestParams, SignedRequest,
    VoteChoice,
    fixture::{Fixture, parse_name},
};
use manyseal_identity::{KeyId, RequestId};
use manyseal_policy::{
    ApprovalStatus, InvalidApproval, PolicyDecision, PolicyPreset, PolicySet, RequestReview,
};

const KEY: KeyId = KeyId([7; 32]);

/// A request under a given set of rules, with a window of one hour.
struct TestRequest {
    fixture: Fixture,
    params: RequestParams,
    approvals: Vec<Approval>,
    no_vetoes: Vec<NoVeto>,
    waited: SignedDuration,
}

fn generate_preset_rules(approvals: &str, veto: &[&str], wait: Option<&str>) -> String {
    let approvals = approvals.parse().unwrap();
    let veto = Vec::from_iter(veto.iter().map(|approver| parse_name(approver)));
    let wait = wait.map(|wait| wait.parse().unwrap());
    PolicyPreset { approvals: Some(&approvals), veto: &veto, wait, ..PolicyPreset::default() }
        .to_cedar()
        .unwrap()
        .unwrap()
}

fn format_permit_rule(condition: &str) -> String {
    format!("permit (principal, action, resource) when {{ {condition} }};")
}

fn add_to_group(terms: &mut CharterTerms, approver: &str, group: &str) {
    terms.approvers.entry(parse_name(approver)).or_default().groups.insert(parse_name(group));
}

fn accept_best_effort_vetoes(terms: &mut CharterTerms) {
    terms.policies.get_mut("open").unwrap().best_effort_veto = true;
}

impl TestRequest {
    fn new(rules: &str) -> Self {
        Self::with_terms(rules, |_| ())
    }

    fn with_terms(rules: &str, modify_terms: impl FnOnce(&mut CharterTerms)) -> Self {
        let fixture = Fixture::without_enclave(2).with_rules(rules, modify_terms);
        let params = fixture.build_request_params(
            KEY,
            Payload::Message { message: b"hello".into(), context: vec![] },
        );
        Self { fixture, params, approvals: vec![], no_vetoes: vec![], waited: SignedDuration::ZERO }
    }

    fn with_message(mut self, message: &str) -> Self {
        self.params.payloads =
            Payload::Message { message: message.into(), context: b"pay".into() }.into();
        self
    }

    fn sign_request(&self) -> SignedRequest {
        self.params.sign_request(&self.fixture.requesters[0])
    }

    fn compute_hash(&self) -> RequestId {
        RequestId::from_body(&self.sign_request().body)
    }

    fn add_vote(&mut self, approver: usize, vote: VoteChoice) -> &mut Self {
        self.approvals.push(self.fixture.sign_vote(approver, self.compute_hash(), vote));
        self
    }

    fn run_review<T>(&self, callback: impl FnOnce(RequestReview<'_>) -> T) -> Result<T, Refusal> {
        let policy_set = PolicySet::new(self.fixture.charter.clone());
        let signed = self.sign_request();
        let first_seen = self.fixture.now;
        let request = Request::parse(signed.body).unwrap();
        let mut review = policy_set.start_review(
            &request,
            &signed.signature,
            KEY,
            &parse_name("open"),
            first_seen,
            first_seen + self.waited,
        )?;
        review.count_votes(self.approvals.iter().map(|approval| (approval, first_seen)));
        review.count_no_vetoes(&self.no_vetoes);
        Ok(callback(review))
    }

    fn authorize_request(&self) -> Result<(), Refusal> {
        self.run_review(|review| review.authorize_request().map(drop))?
    }

    fn compute_status(&self) -> ApprovalStatus {
        self.run_review(|review| review.compute_status()).unwrap()
    }

    fn count_vote(&self, approval: &Approval) -> Result<bool, InvalidApproval> {
        self.run_review(|mut review| review.count_vote(approval, self.fixture.now)).unwrap()
    }

    fn describe_unmet_rules(&self) -> String {
        self.compute_status().describe_unmet_rules().unwrap()
    }

    #[track_caller]
    fn get_denial_reason(&self) -> String {
        assert!(self.authorize_request().is_err());
        match self.compute_status().decision {
            PolicyDecision::Denied(reason) => reason,
            other => panic!("{other:?}"),
        }
    }
}
