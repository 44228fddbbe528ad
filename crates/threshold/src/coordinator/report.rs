//! The coordinator's inputs from the host and its reports to the host. These messages are not
//! secret.

use std::collections::BTreeMap;

use bytes::Bytes;
use manyseal_charter::{Refusal, SignedRequest};
use manyseal_identity::{CharterHash, Fingerprint, RecordHash, RequestId};
use serde::{Deserialize, Serialize};

use crate::{InvalidRecord, ToMember, committee::OperationFailure};

/// A request to sign. `record` and `charter` are unverified input from the host: a signer joins a
/// set only if both match the signer's own copies.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SigningJob {
    pub request: SignedRequest,
    pub record: Bytes,
    pub charter: CharterHash,
    /// The members that were identified as faulty for this key, and must not be selected.
    pub excluded: Vec<Fingerprint>,
}

/// The reason why a member is excluded from a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum ExclusionReason {
    /// The member is offline or did not respond, which the host may have caused.
    #[error("the daemon is offline or does not respond")]
    Unavailable,
    #[error(transparent)]
    Refused(Refusal),
    #[error("the member sent an invalid signature share")]
    Faulty,
    #[error("the member's input share does not match its enrolled share")]
    InvalidInput,
}

pub(crate) type Exclusions = BTreeMap<Fingerprint, ExclusionReason>;

/// The reason why the coordinator cannot sign a request with any set of members.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, thiserror::Error)]
pub enum SigningJobError {
    #[error(transparent)]
    InvalidRecord(#[from] InvalidRecord),
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Failed(#[from] OperationFailure),
}

/// The coordinator's report to the host.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum CoordinatorReport {
    Signed {
        request_id: RequestId,
        /// For a batch, the concatenated signatures of all items.
        signature: Bytes,
        signers: Vec<Fingerprint>,
    },
    /// Too few members are available. The coordinator has dropped the request, and the host may
    /// resubmit it.
    Stalled {
        request_id: RequestId,
        exclusions: BTreeMap<Fingerprint, ExclusionReason>,
    },
    Failed {
        request_id: RequestId,
        reason: SigningJobError,
    },
    /// These members sent signature shares that are inconsistent with their key shares.
    FaultReport {
        record: RecordHash,
        faulty_signers: Vec<Fingerprint>,
    },
}

#[derive(Debug, Default)]
pub struct CoordinatorOutput {
    pub messages: Vec<(Fingerprint, ToMember)>,
    pub reports: Vec<CoordinatorReport>,
}

impl CoordinatorOutput {
    pub(super) fn report_failure(&mut self, request_id: RequestId, reason: SigningJobError) {
        self.reports.push(CoordinatorReport::Failed { request_id, reason });
    }

    pub(super) fn report_stall(&mut self, request_id: RequestId, exclusions: Exclusions) {
        self.reports.push(CoordinatorReport::Stalled { request_id, exclusions });
    }

    pub(super) fn broadcast_message(
        &mut self,
        participants: &[manyseal_charter::Participant],
        message: &ToMember,
    ) {
        self.messages
            .extend(participants.iter().map(|participant| (participant.key, message.clone())));
    }
}
