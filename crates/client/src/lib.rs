//! A client for the REST API. It does not trust the host: keys are checked against their ids and,
//! given a charter, against their members' signatures, and signatures are verified.

mod administration;
mod approvals;
mod audit;
mod charters;
mod config;
mod confirmations;
mod http;
mod keys;
mod polling;
mod sessions;
pub mod sums;

use std::time::Duration;

pub use config::Config;
pub use confirmations::{AmendmentTracker, RequiredErasure};
pub use http::MAX_RESPONSE_LEN;

pub use keys::CheckedKey;
use manyseal_api::{ApplianceStatus, Attestation, Problem, SessionState};
pub use manyseal_ca::PrivateCa;
use manyseal_identity::{Digest, JobId};
pub use manyseal_keyfile::KeyReader;

use http::{HttpTransport, append_query};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot reach the host at {url}: {cause}")]
    Unreachable { url: String, cause: ureq::Error },
    #[error("the host refused: {}", .0.detail)]
    Refused(Box<Problem>),
    #[error("the host reports that {id} is {state}: {}", reason.as_deref().unwrap_or("the host gives no reason"))]
    Ended { id: JobId, state: SessionState, reason: Option<String> },
    #[error("the host's reply cannot be trusted: {0}")]
    UntrustedResponse(String),
    #[error("{0}")]
    Invalid(String),
}

impl Error {
    /// Returns true if a retry of the same request may succeed.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Refused(problem) => problem.status >= 500 || problem.status == 429,
            other => matches!(other, Self::Unreachable { .. }),
        }
    }
}

pub type Result<T> = std::result::Result<T, Error>;

/// Wraps an error in a value that the caller supplied.
fn to_invalid_error(error: impl ToString) -> Error {
    Error::Invalid(error.to_string())
}

/// Wraps an error from the verification of the host's response.
fn to_untrusted_error(error: impl ToString) -> Error {
    Error::UntrustedResponse(error.to_string())
}

pub struct Client {
    http: HttpTransport,
}

impl Client {
    pub fn new(url: &str, token: &str) -> Result<Self> {
        Self::with_private_ca(url, token, None)
    }

    /// Like [`Self::new`], and trusts `private_ca` for every host in addition to the system's roots.
    pub fn with_private_ca(url: &str, token: &str, private_ca: Option<&PrivateCa>) -> Result<Self> {
        Ok(Self { http: HttpTransport::new(url, token, private_ca)? })
    }

    /// Adds another host of the appliance. A request fails over to `url` if the other hosts are
    /// unreachable or return 503.
    pub fn with_fallback_host(mut self, url: &str) -> Result<Self> {
        self.http.add_host(url).map(|()| self)
    }

    pub fn fetch_status(&self) -> Result<ApplianceStatus> {
        self.http.get_json("/v1/status", Duration::ZERO)
    }

    /// Fetches a quote that binds `nonce`. The response is not verified.
    pub fn fetch_attestation(&self, nonce: Digest) -> Result<Attestation> {
        self.http.get_json(&format!("/v1/attestation?nonce={nonce}"), Duration::ZERO)
    }
}
