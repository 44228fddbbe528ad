//! The state of a request that is being signed.

use std::sync::Arc;

use manyseal_charter::{Refusal, Request, Scheme, SignedRequest};
use manyseal_identity::{CharterHash, Fingerprint, RequestId};
use manyseal_mldsa::Mu;

use super::{ExclusionReason, SigningJob, SigningJobError, report::Exclusions};
use crate::{
    key::{ExpandedKey, MAX_ATTEMPTS},
    message::MAX_SLOTS_PER_ROUND,
};

/// The size of seven polynomials, as in ML-DSA-87.
const MAX_SIGNATURE_SHARE_LEN: usize = 7 << 10;

pub(super) struct SigningTask {
    pub(super) hash: RequestId,
    pub(super) request: SignedRequest,
    pub(super) key: Arc<ExpandedKey>,
    pub(super) charter: CharterHash,
    pub(super) items: Vec<BatchItemState>,
    /// The members that have signed any item. A batch can span several sets.
    pub(super) signers: Vec<Fingerprint>,
    /// The members that are excluded from this task.
    pub(super) exclusions: Exclusions,
}

pub(super) struct BatchItemState {
    /// Signers cannot see which message a challenge is bound to, so μ must be derived from exactly
    /// the request bytes that the signers verify.
    pub(super) mu: Mu,
    pub(super) remaining_attempt_count: usize,
    pub(super) signature: Option<Vec<u8>>,
}

impl SigningTask {
    pub(super) fn new(job: &SigningJob, key: Arc<ExpandedKey>) -> Result<Self, SigningJobError> {
        match key.record.scheme {
            Scheme::P1 => {}
            Scheme::P3(_) | Scheme::P2(_) => return Err(Refusal::ProfileMismatch.into()),
        }
        let request = Request::parse(job.request.body.clone()).map_err(|_| Refusal::Malformed)?;
        let mus = request
            .payloads
            .compute_mus(key.public.public_key())
            .map_err(|_| Refusal::Malformed)?;
        let item =
            |mu| BatchItemState { mu, remaining_attempt_count: MAX_ATTEMPTS, signature: None };
        Ok(Self {
            hash: request.hash(),
            request: job.request.clone(),
            charter: job.charter,
            items: mus.into_iter().map(item).collect(),
            signers: Vec::new(),
            key,
            exclusions: job
                .excluded
                .iter()
                .map(|&member| (member, ExclusionReason::Faulty))
                .collect(),
        })
    }

    /// Returns the number of rejected attempts for the first unsigned item.
    pub(super) fn count_rejections(&self) -> usize {
        let unsigned = self.items.iter().find(|item| item.signature.is_none());
        unsigned.map_or(0, |item| MAX_ATTEMPTS - item.remaining_attempt_count)
    }

    /// Returns the bytes exchanged between the enclave and one signer, excluding the few attempts
    /// that every round has.
    pub(super) fn estimate_traffic_bytes(&self) -> usize {
        self.request.estimate_size()
            + (self.items.len().min(MAX_SLOTS_PER_ROUND) - 1) * MAX_SIGNATURE_SHARE_LEN
    }

    pub(super) fn compute_load(&self) -> usize {
        let signature_bytes = (self.items.len() - 1) * self.key.record.level.signature_len();
        self.estimate_traffic_bytes() * self.key.record.threshold + signature_bytes
    }
}
