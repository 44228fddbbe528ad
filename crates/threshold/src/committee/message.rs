//! The messages between a committee's parties and a key's members, inside their end-to-end
//! channels.
//!
//! An [`InstanceId`] covers all the parameters that the contributors must agree on, so contributions
//! with different parameters are never combined.

use bytes::Bytes;
use manyseal_charter::Committee;
use manyseal_engine as engine;
use manyseal_identity::{CharterHash, Digest, KeyId, ProposalId, RecordHash, RequestId};
use manyseal_mldsa::NttVector;
use serde::{Deserialize, Serialize};

use crate::{
    InstanceId, MpcSessionId, Seed,
    p3::{MacTag, ReplicatedShare},
};

pub(crate) fn derive_request_instance_id(
    request: RequestId,
    record: RecordHash,
    charter: CharterHash,
) -> InstanceId {
    Digest::compute_tagged_digest("request ticket", &[&request.0, &record.0, &charter.0]).into()
}

/// `run_id` is the id of the run or, for a key that the committee has just generated, the key's id.
pub(crate) fn derive_enrolment_instance_id(proposal: ProposalId, run_id: Digest) -> InstanceId {
    Digest::compute_tagged_digest("enrolment ticket", &[&proposal.0, &run_id.0]).into()
}

/// The id is bound to `committee`. Otherwise another daemon could open a second session with the
/// same id, which would receive this session's messages.
pub(super) fn derive_session_id(nonce: Digest, committee: Committee) -> MpcSessionId {
    let daemons = Vec::from_iter(committee.iter_daemons().flat_map(|daemon| daemon.0));
    Digest::compute_tagged_digest("sitting", &[&nonce.0, &daemons]).into()
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum PeerMessage {
    /// A member's input share for one party.
    InputShare(InputShare),
    /// The leader's request to open a session. The committee's previous session is closed.
    OpenSession { nonce: Digest, committee: Committee },
    /// A message between the parties of a session.
    Session { session_id: MpcSessionId, message: SessionMessage },
    /// A message to a member in a ceremony.
    Ceremony { proposal_id: ProposalId, message: DkgMessage },
    /// A message from a member to the enclave in a P1 ceremony.
    Enrolment { run_id: Digest, message: EnrolmentMessage },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum EnrolmentMessage {
    /// The member's contribution to the seed of a new key.
    Randomness(Seed),
    Share(NttVector),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct InputShare {
    pub(crate) instance_id: InstanceId,
    pub(crate) replicated_share: ReplicatedShare,
    /// In an enrolment, the hash of the member's share, which goes into the key record.
    pub(crate) share_hash: Option<Digest>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum DkgMessage {
    /// A Shamir share of the additive share of s1 that only the sender holds.
    Share { run_id: Digest, share: NttVector },
    /// Shamir shares of the sending party's two additive shares of a new key.
    Dealing { key_id: KeyId, shares: [NttVector; 2] },
    /// The encoded record of the shares that were enrolled under `instance_id`.
    Record { instance_id: InstanceId, record: Bytes },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum SessionMessage {
    /// The sender's contribution to the seed that the sender shares with the receiver.
    SeedShare(Seed),
    /// The operation that the leader proposes.
    Operation(Operation),
    Round {
        lane: ExecutionLane,
        message: engine::RoundMessage,
    },
    /// The receipt for the input share at `member_index`.
    Receipt {
        instance_id: InstanceId,
        member_index: usize,
        receipt: InputReceipt,
    },
    Close,
}

/// A priority class that runs one operation at a time. `Background` is suspended while `Signing`
/// has an operation in progress.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ExecutionLane {
    Signing,
    Background,
}

/// An operation that the leader proposes. Each party executes the operation only after validating
/// it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Operation {
    /// Signs the payload at index `item` with the input shares at the member indices `signers`,
    /// using at most `attempt_count` presignatures.
    Sign {
        instance_id: InstanceId,
        item: usize,
        signers: Vec<usize>,
        attempt_count: usize,
    },
    /// Discards `count` presignatures from the pool of `record`.
    Trim {
        record: RecordHash,
        count: usize,
    },
    Refill(RecordHash),
    /// Generates and deals the key for the proposal with this hash.
    Deal(ProposalId),
    Enrol(InstanceId),
}

impl Operation {
    /// Returns the operation's name in the log.
    pub(super) fn get_name(&self) -> &'static str {
        match self {
            Self::Sign { .. } => "sign",
            Self::Trim { .. } => "trim",
            Self::Refill(_) => "refill",
            Self::Deal(_) => "deal",
            Self::Enrol(_) => "enrol",
        }
    }

    /// Returns the id of the operation's instance, key record or proposal.
    pub(super) fn get_subject_id(&self) -> Digest {
        match *self {
            Self::Sign { instance_id, .. } | Self::Enrol(instance_id) => instance_id.to_digest(),
            Self::Trim { record, .. } | Self::Refill(record) => record.to_digest(),
            Self::Deal(proposal) => proposal.to_digest(),
        }
    }

    pub(super) fn get_instance_id(&self) -> Option<InstanceId> {
        match *self {
            Self::Sign { instance_id, .. } | Self::Enrol(instance_id) => Some(instance_id),
            Self::Trim { .. } | Self::Refill(_) | Self::Deal(_) => None,
        }
    }

    pub(super) fn get_lane(&self) -> ExecutionLane {
        match self {
            Self::Sign { .. } | Self::Trim { .. } => ExecutionLane::Signing,
            Self::Refill(_) | Self::Deal(_) | Self::Enrol(_) => ExecutionLane::Background,
        }
    }
}

/// A party's statement of what it has received of one member's input share.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct InputReceipt {
    /// The hash of the additive share that both the sender and the receiver must hold.
    pub(crate) share_hash: Digest,
    /// True if the hashes from both of the sender's neighbours match the sender's additive shares.
    pub(crate) is_matched: bool,
    /// The sender's share of the MAC difference. Only one MAC key holder sends this value to the
    /// other, once `is_matched` is true.
    pub(crate) mac_difference: Option<MacTag>,
}
