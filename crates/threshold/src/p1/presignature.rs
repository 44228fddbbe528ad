//! The enclave's presignature for one slot.

use std::sync::Arc;

use manyseal_mldsa::{
    AttemptOutcome, Challenge, ChallengeInput, Commitment, FullPublicKey, NttVector, UniformSum,
    Vector, expand_mask, shake256,
};
use zeroize::Zeroizing;

use super::{SlotGenerator, mask::Mask};
use crate::{Seed, SigningSetId};

#[cfg(test)]
thread_local! {
    /// Overrides FIPS 204's ρ″, so that slot n uses the nonce of the standard's attempt n.
    pub(crate) static INJECTED_NONCE_SEED: std::cell::Cell<Option<[u8; 64]>> = Default::default();
}

/// The commitment (w1, w0), and NTT(y) minus the masks that the signers share with the enclave. The
/// nonce y is not stored.
pub(crate) struct Presignature {
    commitment: Commitment,
    nonce_offset: NttVector,
}

/// A presignature that is permanently bound to one message.
pub(crate) struct SigningAttempt {
    presignature: Presignature,
    pub(crate) challenge: Challenge,
}

impl Presignature {
    /// Derives the challenge for `input`. The blame phase divides by the challenge, so a
    /// non-invertible challenge (one in 30,000) gives `None`, and its slot is consumed without
    /// being sent.
    pub(crate) fn bind_to_message<'a>(
        self,
        input: impl Into<ChallengeInput<'a>>,
    ) -> Option<SigningAttempt> {
        let challenge = self.commitment.derive_challenge(input);
        challenge.is_invertible().then_some(SigningAttempt { presignature: self, challenge })
    }
}

impl SigningAttempt {
    /// Combines one signature share from each signer. Also returns the challenge, for the blame
    /// phase.
    pub(crate) fn combine_shares<'a>(
        self,
        key: &FullPublicKey,
        signature_shares: impl IntoIterator<Item = &'a NttVector>,
    ) -> (AttemptOutcome, Challenge) {
        let Presignature { commitment, nonce_offset: mut z } = self.presignature;
        signature_shares.into_iter().for_each(|share| z += share);
        (key.finish_attempt(commitment, &self.challenge, z), self.challenge)
    }
}

pub(crate) struct PresignatureGenerator {
    key: Arc<FullPublicKey>,
    nonce_seed: Seed,
    masks: Vec<Mask>,
}

impl PresignatureGenerator {
    /// The nonces are unpredictable if the enclave's seed or any one signer's is.
    pub(crate) fn new(
        set: SigningSetId,
        key: Arc<FullPublicKey>,
        enclave_seed: &Seed,
        signer_seeds: &[Seed],
    ) -> Self {
        let nonce_seed =
            Seed::derive_seed("nonces", set.to_digest(), signer_seeds.iter().chain([enclave_seed]));
        let masks = signer_seeds.iter().map(|seed| Mask::from_mask_seed(set, seed)).collect();
        Self { key, nonce_seed, masks }
    }

    fn derive_nonce(&self, slot: u64) -> Vector {
        let level = self.key.level();
        #[cfg(test)]
        if let Some(seed) = INJECTED_NONCE_SEED.get() {
            return expand_mask(level, &seed, (slot as usize * level.l()) as u16);
        }
        let mut seed = Zeroizing::new([0; 64]);
        shake256(&[b"manyseal nonce", &*self.nonce_seed.0, &slot.to_be_bytes()], &mut *seed);
        expand_mask(level, &seed, 0)
    }
}

impl SlotGenerator for PresignatureGenerator {
    type Material = Presignature;

    fn compute_material(&self, slot: u64) -> Presignature {
        let nonce = self.derive_nonce(slot).ntt();
        let commitment = self.key.commit_to_nonce(&nonce);
        let mut nonce_offset = UniformSum::new(nonce);
        self.masks.iter().for_each(|mask| mask.subtract_from_sum(&mut nonce_offset, slot));
        Presignature { commitment, nonce_offset: nonce_offset.into_vector() }
    }
}
