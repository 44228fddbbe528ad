//! Signing sessions and their states.

use jiff::Timestamp;
use manyseal_charter::{Approval, NoVeto, VoteChoice};
use manyseal_identity::{KeyId, RequestId, base64::Base64};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The state of a signing request on the host.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Session {
    /// The SHA-256 of the request's bytes.
    #[schema(value_type = String)]
    pub id: RequestId,
    pub state: SessionState,
    pub requester: String,
    /// The `id` that the requester gave.
    pub request_id: String,
    #[schema(value_type = String)]
    pub key: KeyId,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    #[schema(value_type = String, format = DateTime)]
    pub expires_at: Timestamp,
    /// The FIPS 204 signature in base64, once `signed`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub signature: Option<Base64>,
    /// The number of items in the request's `batch`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batch_size: Option<usize>,
    /// Replaces `signature` for a batch: one signature for each item, in item order. Omitted from
    /// listings.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schema(value_type = Vec<String>)]
    pub signatures: Vec<Base64>,
    /// The members that signed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub signers: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waiting_for: Option<WaitReason>,
    /// The reason why the session is `rejected`, `cancelled`, `expired` or `failed`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The votes that were counted. Present if the key's rules made the request wait.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approvals: Option<Vec<VoteSummary>>,
    /// Present while a session under a P3+ or P2 key is open.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[serde(rename = "answers")]
    pub input_shares: Option<InputShareStatus>,
}

impl Session {
    /// Returns true if a user has cancelled or vetoed the session, which daemons then acknowledge.
    pub fn is_cancelled_or_vetoed(&self) -> bool {
        let has_rejection =
            self.approvals.iter().flatten().any(|approval| approval.vote == VoteChoice::Reject);
        self.state == SessionState::Cancelled
            || (self.state == SessionState::Rejected && has_rejection)
    }

    /// Returns one signature for each payload, or an empty list if the session is not signed.
    pub fn collect_signatures(&self) -> Vec<Base64> {
        self.signature.iter().chain(&self.signatures).cloned().collect()
    }
}

/// The members whose input shares a key's committee holds. A member that has sent its input share
/// may be offline.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[schema(as = Answers)]
pub struct InputShareStatus {
    /// The number of input shares that a signature requires.
    pub threshold: usize,
    #[serde(rename = "given")]
    pub received: Vec<String>,
    /// The members whose input shares the committee has not received.
    #[serde(rename = "awaited")]
    pub missing: Vec<UnavailableDaemon>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Decision)]
pub struct VoteSummary {
    pub approver: String,
    #[schema(value_type = String, pattern = "^(approve|reject)$")]
    #[serde(rename = "verdict")]
    pub vote: VoteChoice,
    pub reason: String,
    /// The time at which the host received the vote.
    #[schema(value_type = String, format = DateTime)]
    pub at: Timestamp,
}

/// A signed request with its votes: the inputs to a signer's decision, which an approver can verify
/// independently.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Dossier)]
pub struct SignedRequestBody {
    /// The request's exact bytes, in base64.
    #[schema(value_type = String)]
    pub request: Base64,
    /// The requester's signature over `request`, in base64.
    #[schema(value_type = String)]
    pub signature: Base64,
    #[schema(value_type = Vec<Object>)]
    pub approvals: Vec<Approval>,
    /// Daemons' statements that their owners have not vetoed the request during its waiting time.
    #[schema(value_type = Vec<Object>)]
    pub no_vetoes: Vec<NoVeto>,
}

/// One page of sessions, newest first.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Sessions)]
pub struct SessionPage {
    pub sessions: Vec<Session>,
    /// If present, pass this value as `cursor`, with the same filters, to get the next page.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<String>,
}

/// The predicted outcome of a request. For a request that would be refused, the response is that
/// refusal instead.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = DryRun)]
pub struct DryRunResult {
    /// The session id that the request's bytes would have.
    #[schema(value_type = String)]
    pub id: RequestId,
    /// Absent if the request would be signed immediately.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waiting_for: Option<WaitReason>,
}

/// The sessions that wait for approval, most urgent first.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Inbox {
    pub sessions: Vec<Session>,
}

/// Every state except `pending` and `signing` is final.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    ToSchema,
    strum::Display,
    strum::EnumString,
    strum::VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[schema(as = State)]
pub enum SessionState {
    Pending,
    Signing,
    Signed,
    Rejected,
    Cancelled,
    Expired,
    Failed,
}

impl SessionState {
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Pending | Self::Signing)
    }
}

/// The conditions that block a `pending` session.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[schema(as = WaitingFor)]
pub struct WaitReason {
    /// A description of the unmet requirements of the key's rules. If present, the other fields are
    /// empty.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(example = "approval by 2 of alice, bob, carol")]
    pub rules: Option<String>,
    /// Whether the enclave is offline.
    pub enclave: bool,
    /// The unavailable daemons of the key's committee. Signing requires every committee party.
    pub parties: Vec<UnavailableDaemon>,
    /// The number of `signers` that must become available.
    #[serde(rename = "needed")]
    pub needed_count: usize,
    pub signers: Vec<UnavailableDaemon>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[schema(as = Unavailable)]
pub struct UnavailableDaemon {
    pub name: String,
    pub reason: String,
}

impl std::fmt::Display for WaitReason {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if let Some(requirement) = &self.rules {
            return write!(f, "waiting for {requirement}");
        }
        if self.enclave {
            return f.write_str("waiting for the enclave");
        }
        let format_daemons = |daemons: &[UnavailableDaemon]| {
            Vec::from_iter(
                daemons.iter().map(|daemon| format!("{} ({})", daemon.name, daemon.reason)),
            )
            .join(", ")
        };
        match &self.parties[..] {
            [] => {
                write!(f, "waiting for {} of: {}", self.needed_count, format_daemons(&self.signers))
            }
            parties => write!(f, "waiting for the committee: {}", format_daemons(parties)),
        }
    }
}
