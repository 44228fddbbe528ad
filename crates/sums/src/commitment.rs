//! Hash commitments, and the committed one-time masks that hide a total until it is fixed.

use manyseal_identity::Digest;
use manyseal_random::{Randomness, Seed, StreamPrf};
use manyseal_secret::SecretBuffer;

use crate::{ProtocolError, RoundId, protocol_error::ensure};

/// Returns the commitment of the contributor at `contributor_index` to the value whose SHA-256 is
/// `value_hash`.
///
/// The commitment hides only a value with high entropy. It binds `contributor_index`, so that a
/// colluder cannot copy another contributor's commitment and later its value. Stored `ramp` proofs
/// of format 1 contain these hashes.
pub(crate) fn commit_to_value(
    round: RoundId,
    contributor_index: usize,
    value_hash: Digest,
) -> Digest {
    round.hash_with_round("sum share", &[&(contributor_index as u64).to_be_bytes(), &value_hash.0])
}

/// The key of a mask that one contributor applies to one payload.
///
/// The masked payload and the commitment to the key together bind the payload without revealing it. The key is
/// revealed only after the contributors have signed everything that determines the total, so the host and its
/// colluders must make all their choices before they learn anything about the honest vectors.
pub(crate) struct MaskKey {
    round: RoundId,
    contributor_index: usize,
    seed: Seed,
}

impl MaskKey {
    pub(crate) fn generate(round: RoundId, contributor_index: usize, rng: &mut Randomness) -> Self {
        Self { round, contributor_index, seed: Seed::random(rng) }
    }

    /// Returns the revealed key of `contributor_index`, or [`ProtocolError::CommitmentMismatch`] if
    /// `bytes` do not open `commitment`.
    pub(crate) fn from_opening(
        round: RoundId,
        contributor_index: usize,
        bytes: &[u8; 32],
        commitment: Digest,
    ) -> Result<Self, ProtocolError> {
        let key = Self { round, contributor_index, seed: Seed::from_bytes(bytes) };
        ensure!(key.to_commitment() == commitment, ProtocolError::CommitmentMismatch);
        Ok(key)
    }

    pub(crate) fn as_bytes(&self) -> &[u8; 32] {
        self.seed.as_bytes()
    }

    pub(crate) fn to_commitment(&self) -> Digest {
        commit_to_value(self.round, self.contributor_index, Digest::compute(self.as_bytes()))
    }

    /// Replaces each word with `combine(word, mask_word)`.
    pub(crate) fn apply_mask<T: bytemuck::Pod>(
        &self,
        words: &mut [T],
        combine: impl Fn(T, T) -> T,
    ) {
        /// The keystream buffer stays in the L1 cache.
        const CHUNK_LEN: usize = 2048;
        let context = self
            .round
            .hash_with_round("sum mask key", &[&(self.contributor_index as u64).to_be_bytes()]);
        let cipher =
            StreamPrf::from_key(&Seed::derive_seed("sum one-time mask", context, [&self.seed]));
        let mut write_keystream = cipher.create_keystream(0);
        let mut keystream = SecretBuffer::<T>::zero(CHUNK_LEN.min(words.len()));
        for chunk in words.chunks_mut(CHUNK_LEN) {
            write_keystream(bytemuck::cast_slice_mut(&mut keystream));
            for (word, &mask_word) in chunk.iter_mut().zip(keystream.iter()) {
                *word = combine(*word, mask_word);
            }
        }
    }
}
