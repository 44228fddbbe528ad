//! The host's use cases. Each service holds only the handles that it uses, returns records, and
//! fails with a [`ServiceError`]. Services also implement the listener traits of the lower layers.

pub(crate) mod acknowledgements;
pub(crate) mod approvals;
pub(crate) mod attestation;
pub(crate) mod audit;
pub(crate) mod ceremonies;
pub(crate) mod charters;
pub(crate) mod cluster_events;
mod error;
pub(crate) mod invitations;
pub(crate) mod keys;
pub(crate) mod metrics;
pub(crate) mod pairings;
pub(crate) mod readiness;
pub(crate) mod sessions;
pub(crate) mod status;
pub(crate) mod sums;
pub(crate) mod tokens;
pub(crate) mod webhooks;

use std::sync::Arc;

pub(crate) use error::{Result, ServiceError, format_scopes};

/// A handle to each service, for the HTTP layer. No service holds this struct.
#[derive(Clone)]
pub(crate) struct Services {
    pub acknowledgements: Arc<acknowledgements::AcknowledgementService>,
    pub approvals: Arc<approvals::ApprovalService>,
    pub attestation: Arc<attestation::AttestationService>,
    pub audit: Arc<audit::AuditService>,
    pub ceremonies: Arc<ceremonies::CeremonyService>,
    pub charters: Arc<charters::CharterService>,
    pub invitations: Arc<invitations::InvitationService>,
    pub keys: Arc<keys::KeyService>,
    pub metrics: Arc<metrics::MetricsService>,
    pub pairings: Arc<pairings::PairingService>,
    pub readiness: Arc<readiness::ReadinessService>,
    pub sessions: Arc<sessions::SessionService>,
    pub status: Arc<status::StatusService>,
    pub sums: Arc<sums::SumService>,
    pub tokens: Arc<tokens::TokenService>,
    pub webhooks: Arc<webhooks::WebhookService>,
}
