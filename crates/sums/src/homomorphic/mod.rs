//! The `homomorphic` protocol, based on DHSA: the host adds masked vectors, and only contributors
//! can unmask the sum.

mod batch;
mod bfv;
mod lwr;

use std::collections::{BTreeSet, VecDeque};

use manyseal_identity::Digest;
use manyseal_random::{Randomness, Seed, StreamPrf};
use manyseal_secret::SecretBuffer;
use serde::{Deserialize, Serialize};

use crate::{
    Cohort, Error, ProtocolError, RoundResult, SignedHeader, Step, TotalVerification,
    VerifiedTotal,
    commitment::MaskKey,
    kem::ENCRYPTION_OVERHEAD,
    protocol_error::ensure,
    ramp::field::{self, P},
    transport::{RoundContext, VerifiedMessage},
    words,
};
use batch::{BATCH_ROUND_COUNT, SeedBatch};

pub(crate) const SHARE_PAYLOAD_LEN: usize = 32 + ENCRYPTION_OVERHEAD;
pub(crate) const CIPHERTEXT_LEN: usize =
    BATCH_ROUND_COUNT * lwr::DIMENSION / bfv::DEGREE * bfv::PAIR_LEN;
/// The memory limit for precomputed masks.
const MAX_PRECOMPUTED_BYTES: usize = 256 << 20;

#[derive(Serialize, Deserialize)]
struct OfferMetadata {
    batch: Option<BatchPosition>,
    last_round: Option<LastRound>,
}

/// The metadata of a `vector` message.
#[derive(Serialize, Deserialize)]
struct VectorMetadata {
    tag: u64,
    key_commitment: Digest,
}

/// The metadata of a `reveal` message.
#[derive(Serialize, Deserialize)]
struct RevealMetadata {
    /// The hash of everything that determines the total, as the sender received it.
    transcript_hash: Digest,
    mask_key: [u8; 32],
}

/// The last round that a contributor sent a vector to.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct LastRound {
    number: u32,
    /// `None` if the contributor did not receive the total.
    transcript_hash: Option<Digest>,
}

/// A contributor's current batch, as stated in an offer.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct BatchPosition {
    batch_id: Digest,
    /// The number of the batch's rounds that have been used.
    used_count: usize,
}

pub(crate) fn read_batch_position(offer: &SignedHeader) -> Option<BatchPosition> {
    offer.decode_metadata::<OfferMetadata>().ok()?.batch
}

pub(crate) struct VectorMasker {
    /// The number of rounds whose masks are computed in one pass.
    precompute_round_count: usize,
    /// The current batch, and the number of its rounds that have been used.
    batch: Option<(SeedBatch, usize)>,
    /// Two masks for each round: this contributor's mask, and then the mask of the sum.
    precomputed_masks: VecDeque<SecretBuffer<u32>>,
    last_round: Option<LastRound>,
}

/// The masks and secrets that a batch provides for one round.
struct RoundMasks {
    batch_id: Digest,
    shared_secret: Seed,
    own_mask: SecretBuffer<u32>,
    sum_mask: SecretBuffer<u32>,
}

impl VectorMasker {
    pub(crate) fn new(round_count: usize) -> Self {
        Self {
            precompute_round_count: round_count,
            batch: None,
            precomputed_masks: VecDeque::new(),
            last_round: None,
        }
    }

    pub(crate) fn contribute_vector(
        &mut self,
        round_context: &mut RoundContext,
        values: &[i64],
        rng: &mut Randomness,
    ) -> Result<VerifiedTotal, Error> {
        let cohort = round_context.cohort;
        let RoundMasks { batch_id, shared_secret, mut own_mask, mut sum_mask } =
            self.take_round_masks(round_context, rng)?;
        let guard_bits = cohort.compute_guard_bits();
        let dither_mask = (1 << cohort.compute_dither_bits()) - 1;
        let dither = SecretBuffer::<u8>::from_stream(
            values.len(),
            StreamPrf::from_key(&Seed::random(rng)).create_keystream(0),
        );
        for ((word, &value), &dither) in own_mask.iter_mut().zip(values).zip(dither.iter()) {
            *word =
                word.wrapping_add((value as u32) << guard_bits | u32::from(dither & dither_mask));
        }
        // Every contributor knows `sum_mask`, so without `mask_key` a colluder could read the total
        // before it is fixed.
        let mask_key = MaskKey::generate(round_context.round, round_context.contributor_index, rng);
        mask_key.apply_mask(&mut own_mask, u32::wrapping_add);
        let mac = AdditiveMac::new(round_context, &shared_secret);
        let tag = mac.compute_tag(
            own_mask.iter().map(|&word| word.into()),
            [round_context.contributor_index],
        );
        self.last_round =
            Some(LastRound { number: round_context.round.number, transcript_hash: None });
        let metadata = VectorMetadata { tag, key_commitment: mask_key.to_commitment() };
        round_context.sign_and_send_message(
            Step::Vector,
            &metadata,
            bytemuck::cast_slice(&own_mask).to_vec(),
        )?;

        let RoundResult { total: masked_total, messages } =
            round_context.transport.fetch_masked_total()?;
        let vectors = cohort.verify_messages(round_context.round, Step::Vector, messages, None)?;
        mac.verify_total(cohort, &masked_total, &vectors)?;
        // These values determine the plaintext total. A hash of the plaintext itself would let the
        // host confirm guesses.
        let vectors_hash =
            round_context.round.hash_digests(vectors.iter().map(|vector| vector.digest));
        let transcript_hash = round_context
            .round
            .hash_with_round("sum total", &[&batch_id.0, &vectors_hash.0, &masked_total]);
        let mask_keys = exchange_mask_keys(round_context, &mask_key, transcript_hash, &vectors)?;

        for key in &mask_keys {
            key.apply_mask(&mut sum_mask, u32::wrapping_add);
        }
        // The sum of the masks is below `sum_mask` by less than 1 for each contributor.
        let rounding_offset = cohort.contributors.len() as u32 - 1;
        let unmask = |(sum, &mask): (u64, &u32)| {
            i64::from(
                (sum as u32).wrapping_sub(mask).wrapping_add(rounding_offset) as i32 >> guard_bits,
            )
        };
        let units =
            Vec::from_iter(words::read_words(&masked_total).zip(sum_mask.iter()).map(unmask));
        cohort.check_total_range(&units)?;
        self.last_round = Some(LastRound {
            number: round_context.round.number,
            transcript_hash: Some(transcript_hash),
        });
        Ok(VerifiedTotal {
            total: cohort.build_total(units),
            contributors: cohort.contributors.keys().cloned().collect(),
            verification: TotalVerification::Unanimous,
            summary: None,
        })
    }

    /// Returns the masks for the current round, after agreeing on a new batch if necessary. The
    /// masks are never reused, even if the round fails.
    fn take_round_masks(
        &mut self,
        round_context: &mut RoundContext,
        rng: &mut Randomness,
    ) -> Result<RoundMasks, Error> {
        let current_batch =
            self.batch.take().filter(|(_, used_count)| *used_count < BATCH_ROUND_COUNT);
        let own_offer = OfferMetadata {
            batch: current_batch.as_ref().map(|(batch, used_count)| BatchPosition {
                batch_id: batch.id,
                used_count: *used_count,
            }),
            last_round: self.last_round,
        };
        round_context.sign_and_send_message(Step::Offer, &own_offer, Vec::new())?;
        let offers = round_context
            .receive_messages(Step::Offer)?
            .into_iter()
            .map(|verified| verified.message.header.decode_metadata());
        let offers = offers.collect::<Result<Vec<OfferMetadata>, _>>()?;
        // The host can withhold a total from one contributor, whose next vector could then be
        // distinguishable in the sum.
        let totals = BTreeSet::from_iter(offers.iter().filter_map(|offer| offer.last_round));
        ensure!(
            totals.iter().is_sorted_by(|a, b| a.number < b.number),
            ProtocolError::Disagreement
        );
        let (batch, used_count) = match current_batch {
            Some(current_batch) if offers.iter().all(|offer| offer.batch == own_offer.batch) => {
                current_batch
            }
            _ => {
                self.precomputed_masks.clear();
                (SeedBatch::run_agreement(round_context, rng)?, 0)
            }
        };
        if self.precomputed_masks.is_empty() {
            self.precomputed_masks =
                self.precompute_masks(round_context.cohort, &batch, used_count).into();
        }
        let masks = self.precomputed_masks.pop_front().zip(self.precomputed_masks.pop_front());
        let (own_mask, sum_mask) =
            masks.expect("`precomputed_masks` holds two masks for each round");
        let round_masks = RoundMasks {
            batch_id: batch.id,
            shared_secret: batch.shared_secret.clone(),
            own_mask,
            sum_mask,
        };
        self.batch = Some((batch, used_count + 1));
        Ok(round_masks)
    }

    fn precompute_masks(
        &self,
        cohort: &Cohort,
        batch: &SeedBatch,
        used_count: usize,
    ) -> Vec<SecretBuffer<u32>> {
        let round_count = self
            .precompute_round_count
            .min(MAX_PRECOMPUTED_BYTES / (8 * cohort.length))
            .clamp(1, BATCH_ROUND_COUNT - used_count);
        let seeds = (used_count..used_count + round_count).flat_map(|round| {
            [&batch.own_seeds, &batch.seed_sums]
                .map(move |batch_seeds| &batch_seeds[round * lwr::DIMENSION..][..lwr::DIMENSION])
        });
        lwr::expand_masks(cohort.hash(), &Vec::from_iter(seeds), cohort.length)
    }
}

/// Reveals `own_key`, and returns every contributor's key if all of them have signed `transcript_hash`.
///
/// No party can unmask the total until the last honest contributor has revealed its key. That
/// contributor signs its `transcript_hash` in the same message, so the only acceptable total is
/// fixed before any party can read it.
fn exchange_mask_keys(
    round_context: &mut RoundContext,
    own_key: &MaskKey,
    transcript_hash: Digest,
    vectors: &[VerifiedMessage],
) -> Result<Vec<MaskKey>, Error> {
    let metadata = RevealMetadata { transcript_hash, mask_key: *own_key.as_bytes() };
    round_context.sign_and_send_message(Step::Reveal, &metadata, Vec::new())?;
    let mut keys = Vec::new();
    // The cohort's `minimum` is all contributors, so both lists have every contributor, in order.
    for (reveal, vector) in round_context.receive_messages(Step::Reveal)?.iter().zip(vectors) {
        let metadata: RevealMetadata = reveal.message.header.decode_metadata()?;
        ensure!(metadata.transcript_hash == transcript_hash, ProtocolError::Disagreement);
        let VectorMetadata { key_commitment, .. } = vector.message.header.decode_metadata()?;
        keys.push(MaskKey::from_opening(
            round_context.round,
            reveal.contributor_index,
            &metadata.mask_key,
            key_commitment,
        )?);
    }
    Ok(keys)
}

/// An additively homomorphic one-time MAC over the masked vectors. The host does not know the key.
struct AdditiveMac(StreamPrf);

impl AdditiveMac {
    fn new(round_context: &RoundContext, shared_secret: &Seed) -> Self {
        Self(StreamPrf::from_key(&Seed::derive_seed(
            "sum check",
            round_context.round.hash_with_round("sum keys", &[]),
            [shared_secret],
        )))
    }

    /// Returns the inner product of `words` and the key, plus the pads of `contributor_indices`.
    fn compute_tag(
        &self,
        mut words: impl ExactSizeIterator<Item = u64>,
        contributor_indices: impl IntoIterator<Item = usize>,
    ) -> u64 {
        let mut key = SecretBuffer::<u64>::zero(1024);
        let mut stream = self.0.create_keystream(0);
        let mut sum = 0;
        while words.len() > 0 {
            stream(bytemuck::cast_slice_mut(&mut key));
            let products = key.iter().zip(&mut words);
            sum += products.map(|(key, word)| u128::from(key & P) * u128::from(word)).sum::<u128>();
        }
        let pad = |contributor_index| {
            SecretBuffer::<u64>::from_stream(
                1,
                self.0.create_keystream(1 + contributor_index as u64),
            )[0] & P
        };
        field::reduce_wide(
            sum + contributor_indices.into_iter().map(pad).map(u128::from).sum::<u128>(),
        )
    }

    fn verify_total(
        &self,
        cohort: &Cohort,
        total: &[u8],
        vectors: &[VerifiedMessage],
    ) -> Result<(), ProtocolError> {
        let contributor_count = cohort.contributors.len();
        let read_tag = |vector: &VerifiedMessage| {
            Ok(u128::from(vector.message.header.decode_metadata::<VectorMetadata>()?.tag))
        };
        let tags = vectors.iter().map(read_tag);
        let tags = field::reduce_wide(tags.sum::<Result<_, ProtocolError>>()?);
        // Without the range check, the host could add multiples of `P` undetected.
        let is_in_range = words::read_words(total).all(|sum| sum >> 32 < contributor_count as u64);
        ensure!(
            is_in_range
                && total.len() == 8 * cohort.length
                && self.compute_tag(words::read_words(total), 0..contributor_count) == tags,
            ProtocolError::WrongTotal
        );
        Ok(())
    }
}
