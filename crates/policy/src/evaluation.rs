//! The evaluation of one request against its rules, with the votes counted so far.

use std::collections::BTreeMap;

use cedar_policy::{Context, RestrictedExpression as Expression};
use jiff::{SignedDuration, Timestamp};
use manyseal_charter::{Approval, Approver, CharterTerms, KeyPolicy, Name, NoVeto, RequestParams};
use manyseal_identity::RequestId;

use crate::{
    InvalidApproval, Rules, Vote, VoteRecord, VoteRight,
    cedar_input::{self, PayloadAttributes},
    references::{ApproverSet, DurationAttribute, VoteCounter},
    rules::PayloadDecision,
    verify_vote,
};

/// Subtracted from `context.window`, so that a request with exactly the longest allowed window is
/// not refused by a clock that is slightly behind the requester's.
const CLOCK_SKEW_TOLERANCE: SignedDuration = SignedDuration::from_secs(5);

pub struct Evaluation<'a> {
    terms: &'a CharterTerms,
    pub(crate) rules: &'a Rules,
    pub(crate) payloads: Vec<PayloadAttributes>,
    requester: Name,
    /// The approvers that the rules reference, excluding the requester.
    pub(crate) voters: Vec<ApproverState<'a>>,
    counters: Vec<ResolvedCounter<'a>>,
    pub(crate) first_seen: Timestamp,
    /// The start of `context.window`. The host can delay `first_seen`, but not the signed
    /// `issued_at`.
    opened_at: Timestamp,
    pub(crate) expires_at: Timestamp,
    pub(crate) vote_records: Vec<VoteRecord>,
}

/// A counter that the rules reference, with the indices of its approvers in `Evaluation::voters`.
struct ResolvedCounter<'a> {
    counter: VoteCounter,
    set: &'a ApproverSet,
    voter_indices: Vec<usize>,
}

pub(crate) struct ApproverState<'a> {
    pub name: &'a Name,
    pub approver: &'a Approver,
    pub right: VoteRight,
    pub vote: Option<Vote>,
    /// The highest `waited_seconds` among the no-veto statements of this approver's daemon, or 0
    /// without a statement. `None` if the waiting time does not depend on this approver.
    pub no_veto_seconds: Option<i64>,
}

impl<'a> Evaluation<'a> {
    /// Starts the evaluation of `params`. `rules` must be the parsed rules of `policy`.
    pub fn new(
        terms: &'a CharterTerms,
        policy: &KeyPolicy,
        rules: &'a Rules,
        params: &RequestParams,
        first_seen: Timestamp,
    ) -> Self {
        let referenced_counters = &rules.references.counters;
        let non_requesters = terms
            .approvers
            .iter()
            .filter(|(name, _)| !is_requester(terms, name, &params.requester));
        let voters = non_requesters.filter_map(|(name, approver)| {
            let applicable_counters = Vec::from_iter(
                referenced_counters.iter().filter(|(_, set)| set.contains_approver(name, approver)),
            );
            let is_vote_counted = |vote| {
                applicable_counters.iter().any(|(counter, _)| counter.includes_vote(vote, approver))
            };
            let right = match (
                is_vote_counted(Vote::ApprovedAtHost),
                is_vote_counted(Vote::ApprovedLocally),
            ) {
                (true, _) => VoteRight::Approve,
                (_, true) => VoteRight::ApproveLocally,
                _ => VoteRight::Reject,
            };
            let needs_no_veto =
                !policy.best_effort_veto && rules.references.awaits_veto_by(name, approver);
            let no_veto_seconds = needs_no_veto.then_some(0);
            (!applicable_counters.is_empty()).then_some(ApproverState {
                name,
                approver,
                right,
                vote: None,
                no_veto_seconds,
            })
        });
        let voters: Vec<_> = voters.collect();
        let counters = referenced_counters.iter().map(|(counter, set)| {
            let indices = (0..voters.len())
                .filter(|&n| set.contains_approver(voters[n].name, voters[n].approver));
            ResolvedCounter { counter: *counter, set, voter_indices: indices.collect() }
        });
        Self {
            terms,
            rules,
            payloads: PayloadAttributes::from_payloads(params, &rules.references),
            requester: params.requester.clone(),
            counters: counters.collect(),
            voters,
            first_seen,
            opened_at: params.issued_at.map_or(first_seen, |issued_at| issued_at.min(first_seen)),
            expires_at: params.expires_at,
            vote_records: Vec::new(),
        }
    }

    /// Verifies and counts `approval` for the request whose hash is `request`. Returns `false` if
    /// it adds nothing to an earlier vote.
    pub(crate) fn count_vote(
        &mut self,
        request: RequestId,
        approval: &Approval,
        received_at: Timestamp,
    ) -> Result<bool, InvalidApproval> {
        let vote = verify_vote(self.terms, request, approval)?;
        self.count_unverified_vote(VoteRecord {
            approver: approval.approver.clone(),
            vote,
            reason: approval.reason.clone(),
            received_at,
        })
    }

    /// Counts `record` without verifying any proof. Callers use this to simulate a vote.
    pub fn count_unverified_vote(&mut self, record: VoteRecord) -> Result<bool, InvalidApproval> {
        let name = record.approver.clone();
        let Some(voter) = self.voters.iter_mut().find(|voter| *voter.name == name) else {
            return Err(match self.terms.approvers.contains_key(&name) {
                false => InvalidApproval::UnknownApprover(name),
                true if is_requester(self.terms, &name, &self.requester) => {
                    InvalidApproval::OwnRequest(name)
                }
                true => InvalidApproval::NoVoteRight(name),
            });
        };
        match (record.vote, voter.right, voter.vote) {
            (Vote::Rejected, ..) => {}
            (_, _, Some(Vote::Rejected)) => return Err(InvalidApproval::AlreadyRejected(name)),
            (_, VoteRight::Reject, _) => return Err(InvalidApproval::RejectOnly(name)),
            (Vote::ApprovedAtHost, VoteRight::ApproveLocally, _) => {
                return Err(InvalidApproval::NotLocal(name));
            }
            _ => {}
        }
        let is_stronger = Some(record.vote) > voter.vote;
        if is_stronger {
            voter.vote = Some(record.vote);
            self.vote_records.retain(|earlier| earlier.approver != name);
            self.vote_records.push(record);
        }
        Ok(is_stronger)
    }

    /// Verifies and counts a no-veto statement on `request`. Returns false if it is invalid, is not
    /// needed, or adds nothing to an earlier one.
    pub(crate) fn count_no_veto(&mut self, request: RequestId, statement: &NoVeto) -> bool {
        let voter = self.voters.iter_mut().find(|voter| *voter.name == statement.approver);
        let Some(counted_seconds) = voter.and_then(|voter| voter.no_veto_seconds.as_mut()) else {
            return false;
        };
        let waited_seconds = i64::from(statement.waited_seconds);
        let is_counted =
            waited_seconds > *counted_seconds && statement.verify_signature(request, self.terms);
        if is_counted {
            *counted_seconds = waited_seconds;
        }
        is_counted
    }

    /// Returns the approvers whose no-veto statements bound the waiting time, each with the seconds
    /// stated so far. It omits those whose rejection is counted, because the host has no vote of
    /// theirs left to withhold.
    pub(crate) fn iter_vetoers(&self) -> impl Iterator<Item = (&ApproverState<'a>, i64)> {
        let undecided = self.voters.iter().filter(|voter| voter.vote != Some(Vote::Rejected));
        undecided.filter_map(|voter| Some((voter, voter.no_veto_seconds?)))
    }

    /// Returns `context.waited`: the minimum of the local wait and each no-veto statement's wait.
    pub(crate) fn compute_confirmed_wait_seconds(&self, now: Timestamp) -> i64 {
        self.iter_vetoers()
            .map(|(_, seconds)| seconds)
            .fold(self.compute_local_wait_seconds(now), i64::min)
    }

    /// Returns the current vote of each of `voters`, in the same order.
    pub(crate) fn collect_votes(&self) -> Vec<Option<Vote>> {
        self.voters.iter().map(|voter| voter.vote).collect()
    }

    pub(crate) fn compute_local_wait_seconds(&self, now: Timestamp) -> i64 {
        now.duration_since(self.first_seen).as_secs().max(0)
    }

    /// Lazily evaluates the rules for each of `payloads`, with `votes` and a wait of `waited` s.
    pub(crate) fn evaluate_payloads<'f>(
        &self,
        payloads: impl IntoIterator<Item = &'f PayloadAttributes>,
        votes: &[Option<Vote>],
        waited: i64,
    ) -> impl Iterator<Item = PayloadDecision<'a>> {
        let context = self.build_context(votes, waited);
        let rules = self.rules;
        payloads.into_iter().map(move |payload| {
            rules.evaluate_request(&payload.to_cedar_request(context.clone()), &payload.entities)
        })
    }

    pub(crate) fn build_context(&self, votes: &[Option<Vote>], waited: i64) -> Context {
        let window = self.expires_at.duration_since(self.opened_at) - CLOCK_SKEW_TOLERANCE;
        let durations = self.rules.references.durations.iter().map(|attribute| {
            let seconds = match attribute {
                DurationAttribute::Window => window.as_secs().max(0),
                DurationAttribute::Waited => waited,
            };
            (attribute.to_string(), Expression::new_duration(format!("{seconds}s")))
        });
        let mut records = BTreeMap::<VoteCounter, Vec<_>>::new();
        for ResolvedCounter { counter, set, voter_indices } in &self.counters {
            let is_vote_counted = |&&n: &&usize| {
                votes[n].is_some_and(|vote| counter.includes_vote(vote, self.voters[n].approver))
            };
            let vote_count =
                Expression::new_long(voter_indices.iter().filter(is_vote_counted).count() as i64);
            records.entry(*counter).or_default().push((set.text.clone(), vote_count));
        }
        let records = records.into_iter().map(|(counter, fields)| {
            (counter.to_string(), cedar_input::to_record_expression(fields))
        });
        Context::from_pairs(durations.chain(records)).expect("distinct keys and valid durations")
    }
}

/// Returns true if `approver` has the name of `requester`, ignoring case, or shares a key with it.
fn is_requester(terms: &CharterTerms, approver: &Name, requester: &Name) -> bool {
    let requester_key = terms.requesters.get(requester).map(|key| key.fingerprint());
    approver.as_str().eq_ignore_ascii_case(requester.as_str())
        || terms.approvers[approver].iter_fingerprints().any(|key| Some(key) == requester_key)
}
