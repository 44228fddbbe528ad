//! A signer's nonce share for one slot.

use manyseal_mldsa::{Challenge, Level, NttVector, UniformSum};

use super::{SlotGenerator, mask::Mask};
use crate::{Seed, SigningSetId};

/// Two signature shares from one nonce share reveal the key share, so this type cannot be cloned or
/// serialised.
pub(crate) struct NonceShare(pub(super) NttVector);

impl NonceShare {
    /// Returns the nonce share plus c·λ·s.
    pub(crate) fn into_signature_share(
        mut self,
        challenge: &Challenge,
        weighted_share: &NttVector,
    ) -> NttVector {
        challenge.add_product(&mut self.0, weighted_share);
        self.0
    }
}

pub(crate) struct NonceShareGenerator {
    level: Level,
    position: usize,
    enclave_mask: Mask,
    pair_masks: Vec<Mask>,
}

impl NonceShareGenerator {
    /// `pair_seeds` are the seeds shared with the other signers, in the order of their positions.
    pub(crate) fn new(
        set: SigningSetId,
        level: Level,
        position: usize,
        mask_seed: &Seed,
        pair_seeds: &[Seed],
    ) -> Self {
        let pair_masks = pair_seeds.iter().map(|seed| Mask::from_pair_seed(set, seed)).collect();
        Self { level, position, enclave_mask: Mask::from_mask_seed(set, mask_seed), pair_masks }
    }
}

impl SlotGenerator for NonceShareGenerator {
    type Material = NonceShare;

    fn compute_material(&self, slot: u64) -> NonceShare {
        let mut sum = UniformSum::new(NttVector::zero(self.level.l()));
        let (earlier, later) = self.pair_masks.split_at(self.position);
        self.enclave_mask.add_to(&mut sum, slot);
        later.iter().for_each(|mask| mask.add_to(&mut sum, slot));
        earlier.iter().for_each(|mask| mask.subtract_from_sum(&mut sum, slot));
        NonceShare(sum.into_vector())
    }
}
