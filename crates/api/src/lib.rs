//! The bodies of the REST API. Their comments become the OpenAPI document.

mod access;
mod acknowledgements;
mod address;
mod audit;
mod ceremonies;
mod enrollment;
mod jwk;
mod keys;
mod prefer;
mod sessions;
mod status;
mod sums;
mod webhooks;

pub use access::*;
pub use acknowledgements::*;
pub use address::{HostUrl, is_loopback};
pub use audit::*;
pub use ceremonies::*;
pub use enrollment::*;
pub use jwk::Jwk;
pub use keys::*;
pub use prefer::parse_wait_preference;
use serde::{Deserialize, Serialize};
pub use sessions::*;
pub use status::*;
pub use sums::*;
use utoipa::ToSchema;
pub use webhooks::*;

/// The header that carries the requester's signature over the body.
pub const SIGNATURE_HEADER: &str = "Manyseal-Signature";
/// The maximum time for which `Prefer: wait` delays a response.
pub const MAX_WAIT_SECONDS: u64 = 300;

/// The name of a variant, in kebab case, is the stable suffix of a problem's `type`.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum ProblemType {
    InvalidRequest,
    InvalidWindow,
    Unauthenticated,
    OutOfScope,
    BadSignature,
    NotAllowed,
    Denied,
    NotFound,
    MethodNotAllowed,
    Timeout,
    Conflict,
    NotYet,
    TooLarge,
    TooManyRequests,
    Unavailable,
}

impl ProblemType {
    /// Returns the value of a problem's `type`.
    pub fn to_urn(self) -> String {
        format!("urn:manyseal:problem:{self}")
    }
}

/// An error response in the format of RFC 9457.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Problem {
    /// A stable, machine-readable identifier of the error type.
    #[serde(rename = "type")]
    #[schema(example = "urn:manyseal:problem:invalid-request")]
    pub kind: String,
    pub title: String,
    pub status: u16,
    pub detail: String,
    /// The invalid field, header or parameter.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub field: Option<String>,
    /// With status 413, the limit in bytes or items. With status 429, the limit in requests per
    /// second, or in sessions if `field` is `key`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<usize>,
}

impl Problem {
    pub fn has_type(&self, problem_type: ProblemType) -> bool {
        self.kind == problem_type.to_urn()
    }
}
