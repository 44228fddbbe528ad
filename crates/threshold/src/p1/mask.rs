//! Masks: keystreams of the PRF, sampled uniformly mod q.

use manyseal_mldsa::UniformSum;
use manyseal_random::{Seed, StreamPrf};

use crate::SigningSetId;

/// A keyed PRF that yields one uniform vector for each slot of a set.
pub(super) struct Mask(StreamPrf);

impl Mask {
    /// Derives the mask that a signer shares with the enclave.
    pub(super) fn from_mask_seed(set: SigningSetId, seed: &Seed) -> Self {
        Self(StreamPrf::from_key(&Seed::derive_seed("own mask", set.to_digest(), [seed])))
    }

    /// Derives the mask that two signers share.
    pub(super) fn from_pair_seed(set: SigningSetId, seed: &Seed) -> Self {
        Self(StreamPrf::from_key(&Seed::derive_seed("pair mask", set.to_digest(), [seed])))
    }

    pub(super) fn add_to(&self, sum: &mut UniformSum, slot: u64) {
        sum.add_mask(self.0.create_keystream(slot));
    }

    pub(super) fn subtract_from_sum(&self, sum: &mut UniformSum, slot: u64) {
        sum.subtract_mask(self.0.create_keystream(slot));
    }
}
