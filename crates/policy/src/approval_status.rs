//! The status of a request under its rules, in a form that can be stored and displayed. The host
//! and the daemons both store these types as JSON, so their serialized names must not change.

use std::{collections::BTreeMap, fmt};

use jiff::Timestamp;
use manyseal_charter::Name;
use manyseal_content::format_list;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ApprovalStatus {
    #[serde(rename = "outlook")]
    pub decision: PolicyDecision,
    /// The counted votes, oldest first.
    #[serde(rename = "casts")]
    pub votes: Vec<VoteRecord>,
    /// Each approver who may vote, with the extent of that right.
    pub rights: BTreeMap<Name, VoteRight>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PolicyDecision {
    /// The named rule allows the request. `None` if the policy has no rules.
    Allowed(Option<String>),
    /// Satisfying any one of these rules allows the request.
    Waiting(Vec<UnmetRule>),
    /// The request can never be allowed, for the given reason.
    Denied(String),
}

/// The approvals, waiting time and no-veto statements that one rule still needs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UnmetRule {
    pub rule: String,
    #[serde(rename = "needs")]
    pub requirements: Vec<ApprovalRequirement>,
    pub not_before: Option<Timestamp>,
    /// The no-veto statements that are missing, if the rule has a waiting time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub no_veto: Option<MissingNoVetoes>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MissingNoVetoes {
    pub approvers: Vec<Name>,
    /// The minimum `waited_seconds` of each statement.
    pub wait_seconds: u32,
}

/// Requires `count` more approvals from among `candidates`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ApprovalRequirement {
    pub count: usize,
    #[serde(rename = "of")]
    pub candidates: Vec<Name>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VoteRecord {
    pub approver: Name,
    pub vote: Vote,
    pub reason: String,
    /// The time at which the vote was received. No signature covers it.
    #[serde(rename = "at")]
    pub received_at: Timestamp,
}

/// A later variant replaces an earlier one, so nobody can withdraw a rejection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Vote {
    ApprovedAtHost,
    ApprovedLocally,
    Rejected,
}

/// The votes that an approver may cast. Each variant includes the right to reject.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum VoteRight {
    Reject,
    ApproveLocally,
    Approve,
}

impl ApprovalStatus {
    pub fn without_voters(decision: PolicyDecision) -> Self {
        Self { decision, votes: Vec::new(), rights: BTreeMap::new() }
    }

    pub fn get_unmet_rules(&self) -> &[UnmetRule] {
        if let PolicyDecision::Waiting(rules) = &self.decision { rules } else { &[] }
    }

    /// Returns the earliest time at which the request can be signed without any further vote.
    pub fn compute_ready_time(&self, now: Timestamp) -> Option<Timestamp> {
        let approved = self
            .get_unmet_rules()
            .iter()
            .filter(|rule| rule.requirements.is_empty() && rule.no_veto.is_none());
        let waited = approved.filter_map(|rule| rule.not_before).min();
        waited.or(matches!(self.decision, PolicyDecision::Allowed(_)).then_some(now))
    }

    pub fn is_ready(&self, now: Timestamp) -> bool {
        self.compute_ready_time(now).is_some_and(|ready_at| ready_at <= now)
    }

    pub fn get_vote(&self, approver: &Name) -> Option<Vote> {
        self.votes.iter().find(|record| record.approver == *approver).map(|record| record.vote)
    }

    pub fn needs_approval_from(&self, approver: &Name) -> bool {
        self.get_unmet_rules()
            .iter()
            .flat_map(|rule| &rule.requirements)
            .any(|requirement| requirement.candidates.contains(approver))
    }

    /// Returns the approvers whose approval a rule needs, and those who may still veto.
    pub fn iter_awaited_approvers(&self) -> impl Iterator<Item = &Name> {
        let is_delayed = self
            .get_unmet_rules()
            .iter()
            .any(|rule| rule.not_before.is_some() || rule.no_veto.is_some());
        self.rights.iter().filter_map(move |(name, right)| {
            let may_veto =
                (is_delayed || *right == VoteRight::Reject) && self.get_vote(name).is_none();
            (self.needs_approval_from(name) || may_veto).then_some(name)
        })
    }

    /// Describes the unmet rules in one line. Returns `None` unless the request is waiting.
    pub fn describe_unmet_rules(&self) -> Option<String> {
        let rules = Vec::from_iter(self.get_unmet_rules().iter().map(UnmetRule::to_string));
        (!rules.is_empty()).then(|| rules.join("; or "))
    }
}

impl UnmetRule {
    pub fn count_missing_approvals(&self) -> usize {
        self.requirements.iter().map(|requirement| requirement.count).sum()
    }
}

impl fmt::Display for UnmetRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = self.not_before.map(|time| format!("the waiting time to end at {time:.0}"));
        let no_veto = self.no_veto.as_ref().map(|missing| {
            format!("a no-veto statement from the daemon of {}", format_list(&missing.approvers))
        });
        let parts =
            self.requirements.iter().map(ApprovalRequirement::to_string).chain(time).chain(no_veto);
        f.write_str(&Vec::from_iter(parts).join(" and "))
    }
}

impl fmt::Display for ApprovalRequirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = Vec::from_iter(self.candidates.iter().map(Name::as_str)).join(", ");
        match (self.count, self.candidates.len()) {
            (1, 1) => write!(f, "approval by {names}"),
            (count, candidate_count) if count == candidate_count => {
                write!(f, "approval by all of {names}")
            }
            (count, _) => write!(f, "approval by {count} of {names}"),
        }
    }
}
