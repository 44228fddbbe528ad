//! The messages of P1 signing, which travel inside end-to-end channels.
//!
//! Each message carries the set's id, which is a hash over the key record, the charter and the signers.

use manyseal_charter::{Refusal, SignedRequest};
use manyseal_identity::{Digest, RequestId, base64::Base64};
use manyseal_mldsa::NttVector;
use serde::{Deserialize, Serialize};

use crate::{Seed, SigningSetId, committee::PeerMessage, p1::SigningSet};

/// Any message on a channel. `M` is the type of the P1 signing messages on that channel.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Envelope<M> {
    P1(M),
    Committee(PeerMessage),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ToMember {
    Open(SigningSet),
    Set { set_id: SigningSetId, request: SetRequest },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ToEnclave {
    Set { set_id: SigningSetId, reply: SetReply },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum SetRequest {
    Sign(SigningRound),
    /// Asks the signer to close the set and reveal its pair seeds, so that the enclave can identify
    /// the faulty signer.
    Blame,
    Close,
}

pub(crate) const MAX_SLOTS_PER_ROUND: usize = 64;

/// The challenges of several signing attempts for one request.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SigningRound {
    pub request: RequestId,
    /// Present in the request's first round in a set.
    pub signed_request: Option<SignedRequest>,
    /// Each slot number with its c̃, in ascending order of slots.
    pub challenges: Vec<(u64, Base64)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum SetReply {
    /// The signer's mask seed, or the reason why the signer refuses to join.
    Joined(Result<Seed, Refusal>),
    /// The hash of the seed that the signer shares with the signer at `peer_position`.
    Paired { peer_position: usize, seed_hash: Digest },
    /// One signature share for each challenge of the round whose first slot is `slot`.
    SignatureShares {
        request: RequestId,
        slot: u64,
        signature_shares: Result<Vec<NttVector>, Refusal>,
    },
    /// The seeds shared with the other signers, in the order of their positions.
    PairSeeds(Vec<Seed>),
    /// The signer has no state for this set.
    Closed,
}

/// One signer's contribution to a pair seed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ToPeer {
    pub(crate) set: SigningSetId,
    pub(crate) seed_share: Seed,
    /// An offer that arrives before its set has opened is dropped, so each offer gets a reply.
    pub(crate) is_reply: bool,
}
