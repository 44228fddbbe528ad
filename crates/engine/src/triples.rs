//! AND triples, verified by cut-and-choose.
//!
//! Each triple is a 64-bit word. A faulty party passes only if the shuffle fills whole buckets with
//! exactly its wrong words, which has a probability below 1/[`BUCKET_COUNT`]³.

use std::{array, collections::VecDeque, ops::Range};

use manyseal_secret::SecretBuffer;

use crate::{
    Abort, Engine, Prf, ProtocolStep, SharedWord,
    bits::{ShareBuffers, decode_word},
    link::check_abort_condition,
    opening::hash_message,
};

const BUCKET_COUNT: usize = 1 << 13;
const BUCKET_LEN: usize = 4;
const SACRIFICED_PER_BUCKET: usize = BUCKET_LEN - 1;
const OPENED_COUNT: usize = 4;
const UNVERIFIED_COUNT: usize = BUCKET_COUNT * BUCKET_LEN + OPENED_COUNT;
/// The number of triples whose randomness is sampled together, small enough to fit in the L1 cache.
const SAMPLE_CHUNK_LEN: usize = 256;

/// A multiplication triple: uniform a and b, and c = a ∧ b.
#[derive(Clone, Copy, Default, bytemuck::Zeroable)]
pub(crate) struct Triple {
    a: SharedWord,
    b: SharedWord,
    c: SharedWord,
}

impl Triple {
    #[inline(always)]
    pub(crate) fn mask_operands(&self, x: SharedWord, y: SharedWord) -> [SharedWord; 2] {
        [x ^ self.a, y ^ self.b]
    }

    /// Returns x ∧ y, given the shares of the result of [`Self::mask_operands`] that this party
    /// lacked.
    #[inline(always)]
    pub(crate) fn compute_product(
        &self,
        x: SharedWord,
        y: SharedWord,
        missing_shares: [[u8; 8]; 2],
    ) -> SharedWord {
        let d = (x ^ self.a).reconstruct_word(missing_shares[0]);
        let e = (y ^ self.b).reconstruct_word(missing_shares[1]);
        self.c ^ (self.b & d.into()) ^ (self.a & e.into()) ^ (d & e).into()
    }
}

/// Verified triples. This type cannot be cloned, so each triple is used for one gate.
pub struct Triples {
    entries: SecretBuffer<Triple>,
    consumed_count: usize,
}

/// The triples that the next gates will use, in order of use.
#[derive(Default)]
pub(crate) struct TripleBuffer(VecDeque<Triples>);

impl TripleBuffer {
    /// Returns the first `count` triples as slices, each with its range of gate indices.
    pub(crate) fn peek_triples(
        &self,
        count: usize,
    ) -> impl Iterator<Item = (Range<usize>, &[Triple])> + Clone {
        self.0.iter().scan(0, move |start, triples| {
            let remaining = &triples.entries[triples.consumed_count..];
            let gates = *start..count.min(*start + remaining.len());
            *start = gates.end;
            (!gates.is_empty()).then(|| (gates.clone(), &remaining[..gates.len()]))
        })
    }

    pub(crate) fn consume_triples(&mut self, mut count: usize) {
        self.0.retain_mut(|triples| {
            let consumed_count = count.min(triples.entries.len() - triples.consumed_count);
            triples.consumed_count += consumed_count;
            count -= consumed_count;
            triples.consumed_count < triples.entries.len()
        });
    }
}

impl Engine {
    /// Removes `count` words of triples from the buffer, and returns them for a later computation.
    pub async fn take_triples(&mut self, count: usize) -> Result<Triples, Abort> {
        self.ensure_triples(count).await?;
        let entries = SecretBuffer::concat(
            self.triple_buffer.peek_triples(count).map(|(_, triples)| triples),
        );
        self.triple_buffer.consume_triples(count);
        Ok(Triples { entries, consumed_count: 0 })
    }

    /// Appends precomputed `triples` to the buffer, so that the next gates need not generate any.
    pub fn add_triples(&mut self, triples: Triples) {
        self.triple_buffer.0.push_back(triples);
    }

    pub(crate) async fn ensure_triples(&mut self, count: usize) -> Result<(), Abort> {
        while self.triple_buffer.peek_triples(count).map(|(gates, _)| gates.len()).sum::<usize>()
            < count
        {
            self.multiply_unverified().await?;
            self.verify_triples().await?;
        }
        Ok(())
    }

    /// Fills `unverified_triples`. A faulty party can add any error to a product here, but learns
    /// nothing.
    async fn multiply_unverified(&mut self) -> Result<(), Abort> {
        if self.unverified_triples.is_empty() {
            self.unverified_triples = SecretBuffer::zero(UNVERIFIED_COUNT);
        }
        let mut product_shares = SecretBuffer::zero(8 * UNVERIFIED_COUNT);
        let mut random_words =
            [(); 2].map(|()| SecretBuffer::<[[u8; 8]; 3]>::zero(SAMPLE_CHUNK_LEN));
        for (triples, product_shares) in self
            .unverified_triples
            .chunks_mut(SAMPLE_CHUNK_LEN)
            .zip(product_shares.as_chunks_mut().0.chunks_mut(SAMPLE_CHUNK_LEN))
        {
            for (stream, random_words) in self.streams.iter_mut().zip(&mut random_words) {
                stream.fill_bytes(random_words.as_flattened_mut().as_flattened_mut());
            }
            let shares = random_words[0].iter().zip(random_words[1].iter());
            for ((triple, product_shares), (first, second)) in
                triples.iter_mut().zip(product_shares).zip(shares)
            {
                let [a0, b0, pad0] = first.map(decode_word);
                let [a1, b1, pad1] = second.map(decode_word);
                let c0 = (a0 & b0) ^ (a0 & b1) ^ (a1 & b0) ^ pad0 ^ pad1;
                *triple = Triple {
                    a: SharedWord([a0, a1]),
                    b: SharedWord([b0, b1]),
                    c: SharedWord([c0, 0]),
                };
                *product_shares = c0.to_le_bytes();
            }
        }
        let outgoing = [product_shares, SecretBuffer::default()];
        let [_, next] = self
            .link
            .exchange_messages(ProtocolStep::Product, outgoing, [0, 8 * UNVERIFIED_COUNT])
            .await?;
        for (triple, share) in self.unverified_triples.iter_mut().zip(next.as_chunks().0) {
            triple.c.0[1] = decode_word(*share);
        }
        Ok(())
    }

    /// Shuffles `unverified_triples`, opens the first `OPENED_COUNT`, and adds one triple from each
    /// bucket of the rest to the buffer.
    async fn verify_triples(&mut self) -> Result<(), Abort> {
        // A party that learned the coin before sending its products could choose the positions of
        // its errors.
        self.wait_at_barrier().await?;
        let coin = self.toss_coin().await?;
        // Declassified: all three parties know the coin.
        Prf::new(&coin).shuffle_slice(&mut self.unverified_triples);

        let (opened, buckets) = self.unverified_triples.split_at(OPENED_COUNT);
        let mut to_open =
            ShareBuffers::new(3 * OPENED_COUNT + 2 * SACRIFICED_PER_BUCKET * BUCKET_COUNT);
        to_open.extend(opened.iter().map(|triple| [triple.a, triple.b, triple.c]));
        to_open.extend(buckets.as_chunks::<BUCKET_LEN>().0.iter().map(
            |[kept, first, second, third]| {
                let [[a, b], [c, d], [e, f]] =
                    [first, second, third].map(|other| other.mask_operands(kept.a, kept.b));
                [a, b, c, d, e, f]
            },
        ));
        let missing_shares = self
            .receive_missing_share(ProtocolStep::Sacrifice, to_open.into_buffers(), None)
            .await?;
        let (opened_shares, masked) = missing_shares.as_chunks().0.split_at(3 * OPENED_COUNT);

        let (opened, buckets) = self.unverified_triples.split_at(OPENED_COUNT);
        let is_valid = |(triple, missing_shares): (&Triple, &[[u8; 8]; 3])| {
            triple.a.reconstruct_word(missing_shares[0])
                & triple.b.reconstruct_word(missing_shares[1])
                == triple.c.reconstruct_word(missing_shares[2])
        };
        // Declassified: these triples are opened, and not used.
        check_abort_condition(
            opened.iter().zip(opened_shares.as_chunks().0).all(is_valid),
            ProtocolStep::Sacrifice,
        )?;

        // In a sharing of zero, the share that a party lacks is the sum of its two shares.
        let buckets = buckets.as_chunks::<BUCKET_LEN>().0;
        let masked = masked.as_chunks::<2>().0;
        let mut zeros = ShareBuffers::new(SACRIFICED_PER_BUCKET * BUCKET_COUNT);
        zeros.extend(buckets.iter().zip(masked.as_chunks::<SACRIFICED_PER_BUCKET>().0).map(
            |([kept, others @ ..], missing_shares)| {
                array::from_fn::<_, SACRIFICED_PER_BUCKET, _>(|n| {
                    let SharedWord([first, second]) =
                        others[n].compute_product(kept.a, kept.b, missing_shares[n]) ^ kept.c;
                    SharedWord([second, first ^ second])
                })
            },
        ));
        let verified = SecretBuffer::from_exact_iter(buckets.iter().map(|[kept, ..]| *kept));
        // Each pair compares in both directions, so that each honest party detects a failure
        // independently.
        let hashes = zeros.into_buffers().map(|bytes| hash_message(ProtocolStep::Bucket, &bytes));
        // Declassified: whether the hashes are equal.
        check_abort_condition(
            self.compare_hashes(ProtocolStep::Bucket, hashes).await?,
            ProtocolStep::Bucket,
        )?;
        self.add_triples(Triples { entries: verified, consumed_count: 0 });
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::{MessageFilter, ThreePartyHarness};

    /// Returns the results of parties 1 and 2 when party 0 adds a one-bit error to each product
    /// whose index satisfies `is_wrong`.
    fn verify_with_injected_errors(is_wrong: fn(usize) -> bool) -> [Option<Result<(), Abort>>; 2] {
        let [_, first, second] = ThreePartyHarness::new().run_protocol(async |engine| {
            engine.multiply_unverified().await?;
            // Share 0 is wrong at both of its holders, so every opening is consistent.
            if let Some(local_index) = [0, 2].iter().position(|&holder| holder == engine.position) {
                let wrong =
                    engine.unverified_triples.iter_mut().enumerate().filter(|(n, _)| is_wrong(*n));
                wrong.for_each(|(_, triple)| triple.c.0[local_index] ^= 1 << 40);
            }
            engine.verify_triples().await
        });
        [first, second]
    }

    #[test]
    fn detects_wrong_products_at_each_honest_party() {
        assert_eq!(verify_with_injected_errors(|_| false), [Some(Ok(())); 2]);
        assert_eq!(
            verify_with_injected_errors(|n| n == 12_345),
            [Some(Err(Abort(ProtocolStep::Bucket))); 2]
        );
        assert_eq!(
            verify_with_injected_errors(|n| n < BUCKET_LEN),
            [Some(Err(Abort(ProtocolStep::Bucket))); 2]
        );
        // Every bucket is consistent in this case, so only the opened triples reveal the error.
        assert_eq!(
            verify_with_injected_errors(|_| true),
            [Some(Err(Abort(ProtocolStep::Sacrifice))); 2]
        );
    }

    #[test]
    fn delays_coin_toss_until_all_products_arrive() {
        let mut harness = ThreePartyHarness::new();
        harness.dropped_messages =
            Some(MessageFilter { from: 0, to: 2, step: ProtocolStep::Product });
        harness.run_protocol(async |engine| engine.take_triples(1).await.map(drop));
        assert!(
            harness.sent.contains(&(1, ProtocolStep::Barrier))
                && !harness.sent.contains(&(1, ProtocolStep::Coin))
        );
    }

    #[test]
    fn uses_each_triple_once_and_masks_every_product() {
        let [Some(shares), ..] = ThreePartyHarness::new().run_protocol(async |engine| {
            let zeros = vec![SharedWord::default(); 5000];
            let mut seen = Vec::new();
            for _ in 0..2 {
                seen.extend(
                    manyseal_circuits::Multiplier::multiply_words(engine, &zeros, &zeros)
                        .await
                        .unwrap()
                        .iter()
                        .map(|w| w.0[0]),
                );
                seen.extend(
                    engine
                        .take_triples(5000)
                        .await
                        .unwrap()
                        .entries
                        .iter()
                        .map(|triple| triple.a.0[0]),
                );
            }
            let unmasked_product =
                |Triple { a: SharedWord([a0, a1]), b: SharedWord([b0, b1]), .. }: &Triple| {
                    (a0 & b0) ^ (a0 & b1) ^ (a1 & b0)
                };
            assert!(
                engine
                    .unverified_triples
                    .iter()
                    .all(|triple| triple.c.0[0] != unmasked_product(triple))
            );
            seen
        }) else {
            panic!()
        };
        assert_eq!(std::collections::BTreeSet::from_iter(shares).len(), 20_000);
    }
}
