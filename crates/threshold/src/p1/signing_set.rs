//! The T signers that sign a series of requests together.

use manyseal_charter::Participant;
use manyseal_identity::{CharterHash, Digest, Fingerprint, ProposalId, RecordHash};
use serde::{Deserialize, Serialize};

use crate::{KeyRecord, Seed, SigningSetId, shamir};

/// The parameters of a signing set. A signer's *position* is its index in `signers`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SigningSet {
    /// A random value that distinguishes this set from an earlier set of the same signers.
    pub(crate) nonce: [u8; 32],
    /// The proposal hash under which a member stores its share.
    pub(crate) proposal: ProposalId,
    pub(crate) record: RecordHash,
    pub(crate) charter: CharterHash,
    pub(crate) signers: Vec<Participant>,
}

impl SigningSet {
    /// Returns the set id. Every message, seed and mask of the set is bound to this id, and
    /// therefore to the key, its epoch, the charter and the signers.
    pub(crate) fn compute_id(&self) -> SigningSetId {
        let encoded = postcard::to_vec(self).expect("`SigningSet` serialization is infallible");
        Digest::compute_tagged_digest("signing set", &[&encoded]).into()
    }

    /// Returns true if `signers` are exactly T members of `record`, in the record's order.
    pub(crate) fn matches_record(&self, record: &KeyRecord) -> bool {
        let mut members = record.members.iter();
        self.signers.len() == record.threshold
            && self.signers.iter().all(|signer| members.any(|member| member == signer))
    }

    pub(crate) fn find_position(&self, member: Fingerprint) -> Option<usize> {
        self.signers.iter().position(|participant| participant.key == member)
    }

    /// Returns the positions other than `position`.
    pub(crate) fn iter_peers(&self, position: usize) -> impl Iterator<Item = usize> + use<> {
        (0..self.signers.len()).filter(move |&peer| peer != position)
    }

    /// Returns the Lagrange coefficient λ of the signer at `position`.
    pub(crate) fn compute_lagrange_coefficient(&self, position: usize) -> i32 {
        let indices: Vec<u8> = self.signers.iter().map(|participant| participant.index).collect();
        shamir::compute_lagrange_coefficient(indices[position], &indices, 0)
    }

    /// Returns the commitment to `seed` that both holders of the pair seed send to the enclave.
    pub(crate) fn hash_pair_seed(id: SigningSetId, seed: &Seed) -> Digest {
        Digest::compute_tagged_digest("pair hash", &[&id.0, &*seed.0])
    }
}
