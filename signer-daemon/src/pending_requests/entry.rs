//! The state that a daemon stores for one request.

use std::{collections::BTreeMap, io};

use jiff::{SignedDuration, Timestamp};
use manyseal_api::{InputShareStatus, SessionState};
use manyseal_charter::{Name, NoVeto, Request, VoteChoice};
use manyseal_identity::{KeyId, RequestId};
use manyseal_policy::{ApprovalStatus, LocalRequestState};
use serde::{Deserialize, Serialize};

use super::{format_file_name, outcome::OutcomeEvidence, votes::StoredVote};
use crate::Store;

pub(super) const EXTENSION: &str = "json";
/// The retention after the window closes. It keeps a request from being treated as new if the clock
/// is set back slightly.
const FINAL_RETENTION: SignedDuration = SignedDuration::from_hours(1);
/// The retention after the window closes, for a request whose outcome no host has reported.
const UNKNOWN_OUTCOME_RETENTION: SignedDuration = SignedDuration::from_hours(30 * 24);
const MAX_REASON_CHARACTERS: usize = 2000;

/// The identifying fields of a request, and its state under the key's rules.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct StoredSummary {
    pub id: RequestId,
    pub state: SessionState,
    pub requester: String,
    /// The id that the requester chose.
    pub request_id: String,
    pub key: KeyId,
    pub policy: Name,
    /// The host reports this time, and no signature depends on it.
    pub created_at: Timestamp,
    pub expires_at: Timestamp,
    /// The reason that the host reported with a final `state`.
    pub reason: Option<String>,
    pub synopsis: Option<String>,
    #[serde(rename = "standing")]
    pub approval_status: Option<ApprovalStatus>,
}

/// The policy of a request's key, by its source.
pub(super) enum KeyPolicySource {
    /// This daemon holds a share of the key or is on its committee.
    Stored(Name),
    ReportedByHost(Name),
}

/// The contents of the file `requests/<id>.json`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct RequestEntry {
    #[serde(rename = "item")]
    pub summary: StoredSummary,
    #[serde(rename = "len")]
    pub body_len: usize,
    pub first_seen: Timestamp,
    /// If false, `summary.policy` is only reported by the host.
    pub holds_share: bool,
    #[serde(rename = "verdicts")]
    pub(super) votes: Vec<StoredVote>,
    /// The verified no-veto statements that the host has sent, at most one for each approver.
    #[serde(default)]
    pub no_vetoes: Vec<NoVeto>,
    /// For each owner of this daemon, the time from which that owner could reject the request here.
    #[serde(default)]
    pub vetoable_since: BTreeMap<Name, Timestamp>,
    /// If true, the daemon was restored from a backup after the request may have opened. It may
    /// have lost a veto or a contribution, so it signs no statement about the request.
    #[serde(default)]
    pub predates_restoration: bool,
    /// The time at which a host reported the final state.
    #[serde(default)]
    ended_at: Option<Timestamp>,
    #[serde(default)]
    pub evidence: OutcomeEvidence,
    /// The time at which this daemon last queried a host for the outcome.
    #[serde(skip)]
    pub outcome_requested_at: Option<Timestamp>,
    /// The members whose input shares the host reports. This is unverified and only displayed.
    #[serde(skip)]
    pub input_shares: Option<InputShareStatus>,
}

impl KeyPolicySource {
    pub(super) fn name(&self) -> &Name {
        let (Self::Stored(name) | Self::ReportedByHost(name)) = self;
        name
    }
}

impl RequestEntry {
    pub(super) fn new(
        request: &Request,
        policy: &KeyPolicySource,
        created_at: Timestamp,
        now: Timestamp,
    ) -> Self {
        let summary = StoredSummary {
            id: request.hash(),
            state: SessionState::Pending,
            requester: request.requester.to_string(),
            request_id: request.id.clone(),
            key: request.key,
            policy: policy.name().clone(),
            created_at: created_at.min(now),
            expires_at: request.expires_at,
            reason: None,
            synopsis: Some(manyseal_policy::summarize_payloads(request)),
            approval_status: None,
        };
        Self {
            summary,
            body_len: request.bytes().len(),
            first_seen: now,
            holds_share: matches!(policy, KeyPolicySource::Stored(_)),
            votes: Vec::new(),
            no_vetoes: Vec::new(),
            vetoable_since: BTreeMap::new(),
            predates_restoration: false,
            ended_at: None,
            evidence: OutcomeEvidence::default(),
            outcome_requested_at: None,
            input_shares: None,
        }
    }

    pub(super) fn read_file(store: &Store, id: RequestId) -> io::Result<Option<Self>> {
        Ok(store
            .read_file(&format_file_name(id, EXTENSION))?
            .map(|json| serde_json::from_slice(&json))
            .transpose()?)
    }

    pub(super) fn write_file(&self, store: &Store) -> io::Result<()> {
        store
            .replace_file(&format_file_name(self.summary.id, EXTENSION), &serde_json::to_vec(self)?)
    }

    pub(super) fn remove_file(store: &Store, id: RequestId) -> io::Result<()> {
        store.remove_file(&format_file_name(id, EXTENSION))
    }

    pub(crate) fn is_open(&self, now: Timestamp) -> bool {
        !self.summary.state.is_final() && now < self.summary.expires_at
    }

    /// Returns true if the window has closed and no host has reported a final state.
    pub(crate) fn is_outcome_unknown(&self, now: Timestamp) -> bool {
        !self.summary.state.is_final() && now >= self.summary.expires_at
    }

    /// Returns true if the entry can be deleted. An outcome that arrives late is also retained for
    /// `FINAL_RETENTION`, so that the owner can read it.
    pub(super) fn is_past_retention(&self, now: Timestamp) -> bool {
        let retention =
            if self.summary.state.is_final() { FINAL_RETENTION } else { UNKNOWN_OUTCOME_RETENTION };
        let last_event = self.summary.expires_at.max(self.ended_at.unwrap_or_default());
        now.duration_since(last_event) > retention
    }

    /// Returns true if the request has expired, or was signed without any rejection. In the second
    /// case the request can only be signed again, so evicting the entry loses nothing.
    pub(super) fn is_evictable(&self, now: Timestamp) -> bool {
        now >= self.summary.expires_at
            || (self.summary.state == SessionState::Signed
                && self.iter_rejections().next().is_none())
    }

    /// Returns the state that a member checks before signing. Without a share, the policy is only
    /// reported by the host and the owner may not have been notified, so `first_seen` is `None`.
    pub(super) fn to_local_state(&self) -> LocalRequestState {
        let first_seen = self.holds_share.then_some(self.first_seen);
        LocalRequestState {
            first_seen,
            rejections: self.iter_rejections().cloned().collect(),
            has_ended: self.summary.state.is_final(),
        }
    }

    /// Records the final `state`, and drops the delivered approvals and the no-veto statements,
    /// which only signing needs. Undelivered votes are kept, so that the console can show them.
    pub(super) fn set_final_state(
        &mut self,
        state: SessionState,
        reason: Option<&str>,
        now: Timestamp,
    ) {
        self.summary.state = state;
        self.summary.reason =
            reason.map(|reason| reason.chars().take(MAX_REASON_CHARACTERS).collect());
        self.ended_at = Some(now);
        self.votes.retain(|vote| vote.approval.vote == VoteChoice::Reject || !vote.is_delivered);
        self.no_vetoes.clear();
    }
}
