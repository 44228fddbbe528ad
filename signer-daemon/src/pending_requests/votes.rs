//! The votes and no-veto statements that are stored for one request.

use jiff::Timestamp;
use manyseal_charter::{Approval, MAX_APPROVALS, NoVeto, Refusal, VoteChoice};
use manyseal_policy::{ApprovalStatus, PolicyDecision, PolicySet, RequestReview};
use manyseal_wire::ReceivedApproval;
use serde::{Deserialize, Serialize};

use super::{RequestEntry, StoredRequest, VoteError};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct StoredVote {
    pub approval: Approval,
    #[serde(rename = "at")]
    received_at: Timestamp,
    /// True if a host has confirmed that it holds the vote.
    #[serde(rename = "host_has_it")]
    pub is_delivered: bool,
}

impl StoredVote {
    pub(super) fn from_host(approval: Approval, received_at: Timestamp) -> Self {
        Self { approval, received_at, is_delivered: true }
    }

    pub(super) fn from_owner(approval: Approval, received_at: Timestamp) -> Self {
        Self { approval, received_at, is_delivered: false }
    }
}

impl RequestEntry {
    /// Returns true if all `approvals` are stored as delivered and all `no_vetoes` are stored.
    pub(super) fn contains_all(
        &self,
        approvals: &[ReceivedApproval],
        no_vetoes: &[NoVeto],
    ) -> bool {
        let is_stored = |approval: &Approval| {
            self.votes.iter().any(|vote| vote.is_delivered && vote.approval == *approval)
        };
        approvals.iter().map(|received| &received.approval).all(is_stored)
            && no_vetoes.iter().all(|statement| self.no_vetoes.contains(statement))
    }

    pub(crate) fn iter_undelivered_votes(&self) -> impl Iterator<Item = &Approval> {
        self.votes.iter().filter(|vote| !vote.is_delivered).map(|vote| &vote.approval)
    }

    pub(crate) fn iter_rejections(&self) -> impl Iterator<Item = &Approval> {
        let votes = self.votes.iter().map(|vote| &vote.approval);
        votes.filter(|approval| approval.vote == VoteChoice::Reject)
    }

    /// Validates a vote cast on this machine. Fails if `approval` is invalid, or approves a request
    /// that the rules deny.
    pub(super) fn validate_vote(
        &self,
        charter: &PolicySet,
        stored_request: &StoredRequest,
        approval: &Approval,
        now: Timestamp,
    ) -> Result<(), VoteError> {
        let mut review = self.build_review(charter, stored_request, now)?;
        review.count_vote(approval, now)?;
        match (approval.vote, review.compute_status().decision) {
            // This check keeps a host from collecting approvals beyond the rules' window.
            (VoteChoice::Approve, PolicyDecision::Denied(reason)) => Err(VoteError::Denied(reason)),
            _ => Ok(()),
        }
    }

    /// Adds the valid `votes` and `no_vetoes`, and updates the approval status.
    pub(super) fn merge_votes(
        &mut self,
        charter: &PolicySet,
        stored_request: &StoredRequest,
        votes: impl IntoIterator<Item = StoredVote>,
        no_vetoes: Vec<NoVeto>,
        now: Timestamp,
    ) {
        let votes = Vec::from_iter(votes.into_iter().take(MAX_APPROVALS));
        // Marking votes as delivered needs no review, so it also works after the window closes.
        for stored in &mut self.votes {
            stored.is_delivered |=
                votes.iter().any(|vote| vote.is_delivered && vote.approval == stored.approval);
        }
        let mut review = match self.build_review(charter, stored_request, now) {
            Ok(review) => review,
            Err(Refusal::Expired { .. }) => return,
            Err(refusal) => {
                let decision = PolicyDecision::Denied(refusal.to_string());
                self.summary.approval_status = Some(ApprovalStatus::without_voters(decision));
                return;
            }
        };
        for vote in votes {
            let approver = &vote.approval.approver;
            let earlier =
                self.votes.iter_mut().find(|stored| stored.approval.approver == *approver);
            match (review.count_vote(&vote.approval, vote.received_at), earlier) {
                (Ok(true), Some(earlier)) => *earlier = vote,
                (Ok(true), None) => self.votes.push(vote),
                (Ok(false), Some(earlier)) if earlier.approval.vote == vote.approval.vote => {
                    earlier.is_delivered |= vote.is_delivered;
                }
                _ => {}
            }
        }
        for statement in no_vetoes.into_iter().take(MAX_APPROVALS) {
            if review.count_no_veto(&statement) {
                self.no_vetoes.retain(|earlier| earlier.approver != statement.approver);
                self.no_vetoes.push(statement);
            }
        }
        self.summary.approval_status = Some(review.compute_status());
    }

    /// Evaluates the request from this daemon's `first_seen`, or from the host's `created_at` if
    /// that is unsatisfiable. The request may have arrived here too late for the waiting time to
    /// elapse but in time at other daemons, and an earlier start can only lengthen the window.
    fn build_review<'a>(
        &self,
        charter: &'a PolicySet,
        StoredRequest { request, signature }: &StoredRequest,
        now: Timestamp,
    ) -> Result<RequestReview<'a>, Refusal> {
        let start_review = |first_seen| {
            let key = self.summary.key;
            let policy = &self.summary.policy;
            let mut review =
                charter.start_review(request, signature, key, policy, first_seen, now)?;
            review.count_votes(self.votes.iter().map(|vote| (&vote.approval, vote.received_at)));
            review.count_no_vetoes(&self.no_vetoes);
            Ok(review)
        };
        let local_review = start_review(self.first_seen)?;
        if local_review.is_unsatisfiable() {
            start_review(self.summary.created_at)
        } else {
            Ok(local_review)
        }
    }
}
