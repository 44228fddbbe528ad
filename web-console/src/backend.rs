//! The interface that the host or a daemon implements to serve the console.
#![expect(async_fn_in_trait, reason = "actix's handlers need not be `Send`")]

use std::sync::Arc;

use jiff::Timestamp;
use manyseal_api::{
    ApplianceStatus, Ceremony, InputShareStatus, InvitationRequest, Key, KeyPage, LogHead,
    OneTimeLink, Round, SessionState, WaitReason,
};
use manyseal_attestation::Appraisal;
use manyseal_audit::AuditEntry;
use manyseal_charter::{Approval, Confirmation, Document, Invitation, Name, Request};
use manyseal_identity::{Digest, KeyId, Passkey, ProposalId, RequestId};
use manyseal_policy::{ApprovalStatus, PolicySet};

use crate::{ConsoleError, ConsoleSite};

/// The maximum number of requests on one page of a list.
pub const PAGE_LEN: usize = 50;

/// The data source of the approval pages, which both the host and a daemon implement.
pub trait ApprovalBackend: 'static {
    fn get_site(&self) -> &ConsoleSite;

    fn get_charter(&self) -> Arc<PolicySet>;

    /// Returns true for a daemon that has no connection to a host, whose pages may be outdated.
    fn is_disconnected(&self) -> bool;

    /// Returns the open requests for `viewer`, omitting the first `skip` requests of each list.
    async fn load_inbox(&self, viewer: &Name, skip: usize) -> Result<Inbox, ConsoleError>;

    async fn load_request(&self, id: RequestId) -> Result<Option<RequestDetails>, ConsoleError>;

    async fn submit_vote(&self, id: RequestId, approval: Approval) -> Result<(), ConsoleError>;

    /// Looks up the unused invitation with `token` and, if `passkey` is given, accepts it.
    async fn resolve_invitation(
        &self,
        token: Digest,
        passkey: Option<Passkey>,
    ) -> Result<Invitation, ConsoleError>;
}

/// The data source of the pages that only the host serves.
pub trait AdminBackend: ApprovalBackend {
    /// Returns the requests that match `filter`, newest first. An extra request beyond `PAGE_LEN`
    /// indicates a further page.
    async fn list_requests(
        &self,
        filter: &RequestFilter,
    ) -> Result<Vec<RequestSummary>, ConsoleError>;

    async fn list_keys(&self, after: Option<KeyId>) -> Result<KeyPage, ConsoleError>;

    async fn load_key(&self, id: KeyId) -> Result<Key, ConsoleError>;

    async fn list_ceremonies(&self, key: KeyId) -> Result<Vec<Ceremony>, ConsoleError>;

    /// Returns the hash and the acknowledgements of the latest completed ceremony of `key`, if that
    /// ceremony erased shares.
    async fn count_key_acknowledgements(
        &self,
        key: KeyId,
    ) -> Result<Option<(ProposalId, Confirmation)>, ConsoleError>;

    async fn count_charter_acknowledgements(&self) -> Result<Confirmation, ConsoleError>;

    /// Returns the audit log's head, and a page of the entries below index `before`, newest first.
    async fn load_log_page(&self, before: u64) -> Result<(LogHead, Vec<AuditEntry>), ConsoleError>;

    /// Returns the rounds of private sums after the first `skip`, newest first. An extra round
    /// beyond `PAGE_LEN` indicates a further page.
    async fn list_rounds(&self, skip: usize) -> Result<Vec<Round>, ConsoleError>;

    /// Returns the alarms of the daemons that have detected a fork or rollback of the audit log.
    fn list_log_alarms(&self) -> Vec<String>;

    fn get_status(&self) -> ApplianceStatus;

    /// Returns the appraisal of the most recent quote, and its time.
    fn get_last_appraisal(&self) -> Option<(Appraisal, Timestamp)>;

    async fn list_amendments(&self) -> Result<Vec<Document>, ConsoleError>;

    async fn create_invitation(
        &self,
        invite: InvitationRequest,
    ) -> Result<OneTimeLink, ConsoleError>;
}

/// The open requests, most urgent first. An extra request beyond `PAGE_LEN` in either list
/// indicates a further page.
pub struct Inbox {
    pub awaiting_viewer: Vec<RequestSummary>,
    pub others: Vec<RequestSummary>,
}

/// The fields of a request that lists display.
#[derive(Clone)]
pub struct RequestSummary {
    pub id: RequestId,
    pub state: SessionState,
    pub requester: String,
    pub request_id: String,
    pub key: KeyId,
    pub policy: Name,
    pub created_at: Timestamp,
    pub expires_at: Timestamp,
    pub reason: Option<String>,
    /// `synopsis` and `approval_status` are present if the key's rules made the request wait.
    pub synopsis: Option<String>,

    pub approval_status: Option<ApprovalStatus>,
}

pub struct RequestDetails {
    pub summary: RequestSummary,
    pub request: Request,
    pub signers: Vec<String>,
    pub waiting_for: Option<WaitReason>,
    pub input_shares: Option<InputShareStatus>,
    /// Warnings about the parts of the page that are unverified or unconfirmed.
    pub caveats: Vec<String>,
    pub outcome_source: OutcomeSource,
    /// The acknowledgements of a cancellation or a veto.
    pub confirmation: Option<Confirmation>,
}

/// The evidence for a final `state`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutcomeSource {
    /// The host has reported the state.
    Host,
    /// A daemon has verified the signature of the first payload.
    VerifiedSignature,
    /// The window has closed, and no host has told the daemon whether the request was signed.
    Unknown,
}

#[derive(Default)]
pub struct RequestFilter {
    pub state: Option<SessionState>,
    pub requester: Option<Name>,
    pub key: Option<KeyId>,
    /// A session id, or the request id that the requester chose.
    pub id: Option<String>,
    pub from: Option<Timestamp>,
    pub until: Option<Timestamp>,
    /// The creation time and id of the last request on the previous page.
    pub before: Option<(Timestamp, RequestId)>,
}
