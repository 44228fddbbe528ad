//! Authorization: charters, proposals and requests, and the checks that authorize them.
//!
//! Each check returns a token that the next step requires: a [`Charter`], an [`ApprovedProposal`]
//! or an [`AdmittedRequest`]. The host runs the same checks to fail early, but only a member's own
//! checks provide security.

mod acknowledgement;
mod approval;
mod approver;
mod authorize;
mod charter;
mod checkpoint;
mod committee;
mod confirmation;
mod document;
#[cfg(feature = "fixture")]
pub mod fixture;
mod name;
mod no_veto;
mod proposal;
mod proposal_json;
mod quorum;
mod refusal;
mod request;
mod scheme;
mod summary;

pub use acknowledgement::{Acknowledgement, StoredChange};
pub use approval::{Approval, MAX_APPROVAL_LEN, MAX_APPROVALS, MAX_REASON_LEN, VoteChoice};
pub use approver::{ApprovalOrigin, Approver, Invitation};
pub use authorize::{AdmittedRequest, ApprovedProposal};
pub use charter::{Charter, CharterTerms, KeyPolicy};
pub use checkpoint::{CharterVersion, Checkpoint, Cosignature};
pub use committee::{Committee, CommitteePosition};
pub use confirmation::{AcknowledgementQuorum, Confirmation};
pub use document::{
    Document, DocumentKind, Endorsement, InvalidDocument, MAX_DOCUMENT_LEN, strip_byte_order_mark,
};
pub use name::Name;
pub use no_veto::NoVeto;
pub use proposal::{
    Ceremony, MAX_MEMBERS, Participant, Proposal, compute_key_id, validate_participants,
};
pub use quorum::QuorumStatus;
pub use refusal::Refusal;
pub use request::{
    InvalidRequest, MAX_BATCH_LEN, MAX_CLOCK_SKEW, MAX_MESSAGE_LEN, MAX_REQUEST_LEN, MAX_WINDOW,
    Payload, Payloads, Request, RequestParams, SignedRequest, TOTAL_CONTEXT,
};
pub use scheme::{Profile, Scheme};
pub use summary::CeremonySummary;
