//! Identifies the signers that tampered with a slot.

use manyseal_mldsa::{Challenge, NttVector, field};

use super::{NonceShareGenerator, SigningSet, SlotGenerator};
use crate::{KeyRecord, Seed};

/// A slot whose signature shares did not sum to a valid response.
pub(crate) struct BlameEvidence {
    pub(crate) slot: u64,
    pub(crate) challenge: Challenge,
    /// The signature shares, indexed by position.
    pub(crate) signature_shares: Vec<NttVector>,
}

impl BlameEvidence {
    /// Returns true if the signer at `position` used the key share whose hash is in `record`. The
    /// caller must have verified `pair_seeds` against the hashes that both holders of each seed
    /// sent when the set opened.
    pub(crate) fn verify_signature_share(
        &self,
        set: &SigningSet,
        record: &KeyRecord,
        position: usize,
        mask_seed: &Seed,
        pair_seeds: &[Seed],
    ) -> bool {
        let nonce_shares = NonceShareGenerator::new(
            set.compute_id(),
            record.level,
            position,
            mask_seed,
            pair_seeds,
        );
        let mut product = self.signature_shares[position].clone();
        product -= &nonce_shares.compute_material(self.slot).0;
        let mut share = self.challenge.divide_vector(&product);
        share.multiply_by_scalar(field::invert(set.compute_lagrange_coefficient(position)));
        record.has_share(set.signers[position], &share)
    }
}
