//! Quotes for auditors.

use std::{
    sync::{Arc, Mutex},
    time::Instant,
};

use jiff::Timestamp;
use manyseal_attestation::Appraisal;
use manyseal_identity::Digest;
use manyseal_wire::Attestation;

use super::{Result, ServiceError};
use crate::{rate_limit::RateLimiter, relay::Attestor, sync::lock};

/// The enclave generates one quote at a time, so auditors must not starve the daemons' requests.
const MAX_QUOTES_PER_SECOND: usize = 10;

pub(crate) struct AttestationService {
    attestor: Arc<Attestor>,
    rate_limiter: Mutex<RateLimiter<MAX_QUOTES_PER_SECOND>>,
}

impl AttestationService {
    pub(crate) fn new(attestor: Arc<Attestor>) -> Self {
        Self { attestor, rate_limiter: Mutex::default() }
    }

    /// Returns a new quote that binds `nonce`, with its collateral.
    pub(crate) async fn attest_enclave(&self, nonce: Digest) -> Result<Attestation> {
        if !lock(&self.rate_limiter).try_acquire(1, Instant::now()) {
            return Err(ServiceError::LimitExceeded {
                field: None,
                message: format!("the limit is {MAX_QUOTES_PER_SECOND} quotes a second"),
                limit: MAX_QUOTES_PER_SECOND,
            });
        }
        let attestation = self.attestor.attest_enclave(nonce).await;
        attestation.map_err(|error| ServiceError::Unavailable(error.to_string()))
    }

    /// Returns the appraisal of the most recent quote, and the time of that appraisal.
    pub(crate) fn get_last_appraisal(&self) -> Option<(Appraisal, Timestamp)> {
        self.attestor.get_health().last_appraisal
    }
}
