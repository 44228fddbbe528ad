//! An approver's signed vote on a request.

use manyseal_identity::{Proof, RequestId, SigningKey, Statement};
use serde::{Deserialize, Serialize};

use crate::Name;

/// The maximum number of votes on one request, which is sent with all its approvals in one frame.
pub const MAX_APPROVALS: usize = 100;
pub const MAX_REASON_LEN: usize = 1000;
/// The maximum JSON size of an approval, enough for the longest reason and the longest signature.
pub const MAX_APPROVAL_LEN: usize = 16 << 10;
const MAX_PROOF_LEN: usize = 5000;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Approval {
    pub approver: Name,
    #[serde(rename = "verdict")]
    pub vote: VoteChoice,
    #[serde(default)]
    pub reason: String,
    pub proof: Proof,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum VoteChoice {
    Approve,
    Reject,
}

impl VoteChoice {
    pub fn to_statement(self, request: RequestId, reason: &str) -> Statement<'_> {
        match self {
            Self::Approve => Statement::Approval { request, reason },
            Self::Reject => Statement::Rejection { request, reason },
        }
    }
}

impl Approval {
    pub fn from_key_file(
        approver: Name,
        key: &SigningKey,
        request: RequestId,
        vote: VoteChoice,
        reason: String,
    ) -> Self {
        let proof = Proof::from_key_file(key, vote.to_statement(request, &reason));
        Self { approver, vote, reason, proof }
    }

    pub fn is_within_limits(&self) -> bool {
        self.reason.len() <= MAX_REASON_LEN && self.proof_len() <= MAX_PROOF_LEN
    }

    pub(crate) fn proof_len(&self) -> usize {
        let assertion = self.proof.webauthn.as_ref();
        let assertion_len = assertion.map_or(0, |assertion| {
            assertion.authenticator_data.0.len() + assertion.client_data.0.len()
        });
        self.proof.signature.0.len() + assertion_len
    }
}
