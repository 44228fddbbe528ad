//! A charter with its parsed rules, and the complete authorization of a request.

use std::{collections::BTreeMap, ops::Deref, sync::OnceLock};

use jiff::Timestamp;
use manyseal_charter::{AdmittedRequest, Approval, Charter, Name, NoVeto, Refusal, Request};
use manyseal_identity::{KeyId, RequestId};

use crate::{
    ApprovalStatus, Evaluation, InvalidApproval, InvalidRules, PolicyDecision, Rules, Vote,
};

pub struct PolicySet {
    charter: Charter,
    /// Parsed on first use. Rules that do not parse allow nothing.
    rules: BTreeMap<Name, OnceLock<Result<Rules, InvalidRules>>>,
}

/// A request that the charter admits, and the votes counted for it so far.
pub struct RequestReview<'a> {
    admitted: AdmittedRequest,
    /// `None` if the policy has no rules.
    evaluation: Option<Evaluation<'a>>,
    now: Timestamp,
}

/// Proof that the charter and the key's rules allow a request, until its window closes.
#[derive(Debug)]
pub struct AuthorizedRequest(AdmittedRequest);

/// Proof that a member may send a committee its input share for the request with this hash.
#[derive(Debug)]
pub struct InputShareAuthorization(RequestId);

impl InputShareAuthorization {
    pub fn request_hash(&self) -> RequestId {
        self.0
    }
}

/// The state that a member stores for a request that had to wait. The host cannot erase it.
#[derive(Clone, Debug, Default)]
pub struct LocalRequestState {
    pub first_seen: Option<Timestamp>,
    pub rejections: Vec<Approval>,
    pub has_ended: bool,
}

impl LocalRequestState {
    /// Checks that an authorization made with `rejection_count` rejections is still valid.
    pub fn check_state_unchanged(&self, rejection_count: usize) -> Result<(), Refusal> {
        if self.has_ended {
            Err(Refusal::RequestEnded)
        } else if self.rejections.len() != rejection_count {
            Err(Refusal::RejectedAfterAuthorization)
        } else {
            Ok(())
        }
    }
}

impl PolicySet {
    pub fn new(charter: Charter) -> Self {
        let rules = charter.policies.keys().map(|name| (name.clone(), OnceLock::new()));
        Self { rules: rules.collect(), charter }
    }

    /// Checks that the charter admits `request` for `key` under `policy`, and starts its review.
    pub fn start_review(
        &self,
        request: &Request,
        signature: &[u8],
        key: KeyId,
        policy: &Name,
        first_seen: Timestamp,
        now: Timestamp,
    ) -> Result<RequestReview<'_>, Refusal> {
        let admitted = self.charter.admit_request(request, signature, key, policy, now)?;
        let evaluation = self.start_evaluation(policy, request, first_seen)?;
        Ok(RequestReview { admitted, evaluation, now })
    }

    /// Returns the status that the unsigned `request` would have if it were signed at `now`.
    pub fn dry_run(
        &self,
        request: &Request,
        policy: &Name,
        now: Timestamp,
    ) -> Result<ApprovalStatus, Refusal> {
        self.check_unsigned(request, policy, now)?;
        Ok(compute_status(self.start_evaluation(policy, request, now)?.as_ref(), now))
    }

    /// Returns `None` if `policy` has no rules.
    fn start_evaluation(
        &self,
        policy: &Name,
        request: &Request,
        first_seen: Timestamp,
    ) -> Result<Option<Evaluation<'_>>, Refusal> {
        let rules = self.get_rules(policy)?;
        Ok(rules
            .map(|rules| Evaluation::new(self, &self.policies[policy], rules, request, first_seen)))
    }

    /// Returns true if, under `policy`, a member sends its input share once its owner approves.
    pub fn allows_early_input_shares(&self, policy: &Name) -> bool {
        self.get_rules(policy)
            .is_ok_and(|rules| rules.is_some_and(Rules::allows_early_input_shares))
    }

    fn get_rules(&self, policy: &Name) -> Result<Option<&Rules>, Refusal> {
        let text = &self.charter.policies.get(policy).ok_or(Refusal::UnknownPolicy)?.rules;
        let parsed =
            text.as_ref().map(|text| self.rules[policy].get_or_init(|| Rules::parse(text)));
        parsed.map(|rules| rules.as_ref().map_err(|_| Refusal::Denied)).transpose()
    }
}

impl Deref for PolicySet {
    type Target = Charter;

    fn deref(&self) -> &Charter {
        &self.charter
    }
}

fn compute_status(evaluation: Option<&Evaluation>, now: Timestamp) -> ApprovalStatus {
    evaluation.map_or_else(
        || ApprovalStatus::without_voters(PolicyDecision::Allowed(None)),
        |evaluation| evaluation.compute_status(now),
    )
}

impl RequestReview<'_> {
    /// Verifies and counts `approval`. Returns `false` if it adds nothing to an earlier vote.
    pub fn count_vote(
        &mut self,
        approval: &Approval,
        received_at: Timestamp,
    ) -> Result<bool, InvalidApproval> {
        let evaluation = self.evaluation.as_mut();
        let evaluation =
            evaluation.ok_or_else(|| InvalidApproval::NoVoteRight(approval.approver.clone()))?;
        evaluation.count_vote(self.admitted.hash(), approval, received_at)
    }

    /// Counts each of `approvals`. Invalid ones are skipped, so that they cannot block the others.
    pub fn count_votes<'a>(
        &mut self,
        approvals: impl IntoIterator<Item = (&'a Approval, Timestamp)>,
    ) {
        for (approval, received_at) in approvals {
            self.count_vote(approval, received_at).ok();
        }
    }

    /// Verifies and counts a no-veto statement. Returns false if it is invalid, is not needed, or
    /// adds nothing to an earlier one.
    pub fn count_no_veto(&mut self, statement: &NoVeto) -> bool {
        let request = self.admitted.hash();
        self.evaluation
            .as_mut()
            .is_some_and(|evaluation| evaluation.count_no_veto(request, statement))
    }

    /// Counts each of `statements`, skipping those that are invalid or redundant.
    pub fn count_no_vetoes<'a>(&mut self, statements: impl IntoIterator<Item = &'a NoVeto>) {
        for statement in statements {
            self.count_no_veto(statement);
        }
    }

    /// Stops requiring no-veto statements. This is for verifying a receipt, which does not prove a
    /// waiting time. A signer must never call it.
    pub fn assume_no_veto(&mut self) {
        for voter in self.evaluation.iter_mut().flat_map(|evaluation| &mut evaluation.voters) {
            voter.no_veto_seconds = None;
        }
    }

    pub fn compute_status(&self) -> ApprovalStatus {
        compute_status(self.evaluation.as_ref(), self.now)
    }

    /// Returns the approvers whose approval has been counted.
    pub fn list_approvers(&self) -> Vec<Name> {
        let records = self.evaluation.iter().flat_map(|evaluation| &evaluation.vote_records);
        records
            .filter(|record| record.vote != Vote::Rejected)
            .map(|record| record.approver.clone())
            .collect()
    }

    pub fn is_unsatisfiable(&self) -> bool {
        matches!(self.compute_status().decision, PolicyDecision::Denied(_))
    }

    pub fn authorize_request(self) -> Result<AuthorizedRequest, Refusal> {
        self.evaluation.map_or(Ok(()), |evaluation| evaluation.check_request_allowed(self.now))?;
        Ok(AuthorizedRequest(self.admitted))
    }

    /// Authorizes a member whose workstation belongs to `owners` to send its input share to a
    /// committee. An owner's approval is usually enough, because the committee signs nothing until
    /// the rules are satisfied.
    pub fn authorize_input_share<'a>(
        self,
        mut owners: impl Iterator<Item = &'a Name>,
    ) -> Result<InputShareAuthorization, Refusal> {
        let status = self.compute_status();
        let has_approved =
            |owner| status.get_vote(owner).is_some_and(|vote| vote != Vote::Rejected);
        let may_be_early = self
            .evaluation
            .as_ref()
            .is_some_and(|evaluation| evaluation.rules.allows_early_input_shares());
        if may_be_early
            && matches!(status.decision, PolicyDecision::Waiting(_))
            && owners.any(has_approved)
        {
            return Ok(InputShareAuthorization(self.admitted.hash()));
        }
        self.authorize_request().map(|authorized| InputShareAuthorization(authorized.hash()))
    }
}

impl Deref for AuthorizedRequest {
    type Target = AdmittedRequest;

    fn deref(&self) -> &AdmittedRequest {
        &self.0
    }
}
