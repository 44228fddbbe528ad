//! The error type of the service layer.

use manyseal_api::Scope;
use manyseal_charter::{InvalidRequest, Refusal};
use manyseal_policy::InvalidApproval;
use manyseal_sums::ProtocolError;

use crate::{cluster::ClusterError, scheduler::QueueFull, store::StoreError};

const RETRY_ADVICE: &str = "send the same request again, which cannot take effect twice";

pub(crate) type Result<T, E = ServiceError> = std::result::Result<T, E>;

/// The reason that a service call failed. Its `Display` text is returned to the caller, so the
/// text of a database error is available only through `Error::source`.
///
/// A `field` is the name of the body field or parameter that caused the error.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ServiceError {
    #[error("the database failed; {}", get_retry_advice(.0))]
    Store(#[from] StoreError),
    #[error("the database failed; {RETRY_ADVICE}")]
    Cluster(#[source] ClusterError),
    /// A component that the call requires is offline or is shutting down.
    #[error("{0}")]
    Unavailable(String),

    #[error(
        "send `Authorization: Bearer <token>`, with a token that is neither expired nor revoked"
    )]
    Unauthenticated,
    /// The token has none of these scopes.
    #[error("this call needs the scope {}", format_scopes(.0))]
    MissingScope(&'static [Scope]),
    #[error("the token is for another `requester`")]
    RequesterMismatch,

    #[error("{message}")]
    InvalidArgument { field: Option<&'static str>, message: String },
    #[error("{message}")]
    NotFound { field: Option<&'static str>, message: String },
    /// The charter does not permit the operation.
    #[error("{message}")]
    NotAllowed { field: Option<&'static str>, message: String },
    /// No set of approvals can satisfy the key's policy.
    #[error("{0}")]
    PolicyDenied(String),
    /// The operation conflicts with the stored state.
    #[error("{message}")]
    Conflict { field: Option<&'static str>, message: String },
    /// The result does not exist yet, and the same call may succeed later.
    #[error("{0}")]
    NotReady(String),
    /// The input exceeds `limit` bytes.
    #[error("{message}")]
    TooLarge { message: String, limit: usize },
    /// A rate or a count has reached `limit`.
    #[error("{message}")]
    LimitExceeded { field: Option<&'static str>, message: String, limit: usize },

    #[error(transparent)]
    InvalidRequest(#[from] InvalidRequest),
    #[error("{0}")]
    Refused(Refusal),
    #[error(transparent)]
    InvalidApproval(#[from] InvalidApproval),
    #[error(transparent)]
    Sum(#[from] ProtocolError),
}

impl ServiceError {
    pub(crate) fn new_invalid_argument(message: impl ToString) -> Self {
        Self::InvalidArgument { field: None, message: message.to_string() }
    }

    pub(crate) fn new_invalid_field(field: &'static str, message: impl ToString) -> Self {
        Self::InvalidArgument { field: Some(field), message: message.to_string() }
    }

    pub(crate) fn new_not_found(message: impl ToString) -> Self {
        Self::NotFound { field: None, message: message.to_string() }
    }

    /// Reports that the value of `field` identifies no resource of the type `resource_type`.
    pub(crate) fn new_unknown_id(field: &'static str, resource_type: &str) -> Self {
        let message = format!("`{field}` is not the id of any {resource_type}");
        Self::NotFound { field: Some(field), message }
    }

    pub(crate) fn new_not_allowed(message: impl ToString) -> Self {
        Self::NotAllowed { field: None, message: message.to_string() }
    }

    pub(crate) fn new_disallowed_field(field: &'static str, message: impl ToString) -> Self {
        Self::NotAllowed { field: Some(field), message: message.to_string() }
    }

    pub(crate) fn new_conflict(message: impl ToString) -> Self {
        Self::Conflict { field: None, message: message.to_string() }
    }

    pub(crate) fn new_conflicting_field(field: &'static str, message: impl ToString) -> Self {
        Self::Conflict { field: Some(field), message: message.to_string() }
    }

    /// Returns true for [`Self::Conflict`], and for a sum message that is well-formed and
    /// authentic but conflicts with the state of its round.
    pub(crate) fn is_conflict(&self) -> bool {
        use ProtocolError::{InvalidSignature, Malformed, UnknownSender};
        match self {
            Self::Conflict { .. } => true,
            Self::Sum(error) => !matches!(error, Malformed | InvalidSignature | UnknownSender),
            _ => false,
        }
    }

    /// Logs the cause of a database failure, which the `Display` text omits. Call it before
    /// returning the error to a remote caller.
    pub(crate) fn log_database_failure(&self) {
        match self {
            Self::Store(error) => tracing::error!(%error, "a query failed"),
            Self::Cluster(error) => tracing::error!(%error, "a query failed"),
            _ => {}
        }
    }
}

impl From<ClusterError> for ServiceError {
    fn from(error: ClusterError) -> Self {
        match error {
            ClusterError::Store(error) => Self::Store(error),
            error => Self::Cluster(error),
        }
    }
}

impl From<QueueFull> for ServiceError {
    fn from(error: QueueFull) -> Self {
        Self::LimitExceeded { field: Some("key"), message: error.to_string(), limit: error.limit }
    }
}

impl From<Refusal> for ServiceError {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

/// Formats `scopes` as alternatives, such as "`sign` or `audit`".
pub(crate) fn format_scopes(scopes: &[Scope]) -> String {
    Vec::from_iter(scopes.iter().map(|scope| format!("`{scope}`"))).join(" or ")
}

fn get_retry_advice(error: &StoreError) -> &'static str {
    if error.is_retryable() {
        RETRY_ADVICE
    } else {
        "the error is not transient, and the host's log has its cause"
    }
}
