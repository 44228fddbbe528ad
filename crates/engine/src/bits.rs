//! Secret-shared bits, packed 64 to a word.

use std::{
    array,
    ops::{BitAnd, BitXor, Not, Shr},
};

use manyseal_circuits::{Multiplier, Wires, Word};
use manyseal_secret::SecretBuffer;

use crate::{Abort, Engine, ProtocolStep};

/// A party's two XOR shares of a word.
#[derive(Clone, Copy, Default, bytemuck::Zeroable)]
#[repr(align(16))]
pub struct SharedWord(pub [u64; 2]);

impl SharedWord {
    /// Returns the plaintext word, given the share that this party lacks.
    #[inline(always)]
    pub(crate) fn reconstruct_word(self, missing_share: [u8; 8]) -> u64 {
        self.0[0] ^ self.0[1] ^ decode_word(missing_share)
    }

    /// Combines the wires of the first shares and the wires of the second shares.
    pub fn from_share_wires([first, second]: [&Wires<u64>; 2]) -> Wires<Self> {
        let pairs = first.as_words().iter().zip(second.as_words());
        Wires::new(
            first.word_count(),
            SecretBuffer::from_exact_iter(pairs.map(|(a, b)| Self([*a, *b]))),
        )
    }
}

impl Word for SharedWord {}

/// All three shares of a public word equal the word, so that no gate depends on a party's position.
impl From<u64> for SharedWord {
    fn from(word: u64) -> Self {
        Self([word; 2])
    }
}

impl Not for SharedWord {
    type Output = Self;

    fn not(self) -> Self {
        Self(self.0.map(Not::not))
    }
}

impl BitXor for SharedWord {
    type Output = Self;

    #[inline]
    fn bitxor(self, other: Self) -> Self {
        Self(array::from_fn(|n| self.0[n] ^ other.0[n]))
    }
}

impl BitAnd for SharedWord {
    type Output = Self;

    #[inline]
    fn bitand(self, public: Self) -> Self {
        Self(array::from_fn(|n| self.0[n] & public.0[n]))
    }
}

impl Shr<u32> for SharedWord {
    type Output = Self;

    fn shr(self, lanes: u32) -> Self {
        Self(self.0.map(|share| share >> lanes))
    }
}

impl Engine {
    /// Returns shared uniform bits that no party knows.
    pub fn sample_random_wires(&mut self, width: usize, word_count: usize) -> Wires<SharedWord> {
        let [first, second] =
            self.streams.each_mut().map(|stream| stream.sample_words(width * word_count));
        let pairs = first.iter().zip(second.iter());
        Wires::new(
            word_count,
            SecretBuffer::from_exact_iter(
                pairs.map(|(a, b)| SharedWord([decode_word(*a), decode_word(*b)])),
            ),
        )
    }

    /// Returns 32 public random bytes that no party can predict or bias.
    pub async fn toss_coin(&mut self) -> Result<[u8; 32], Abort> {
        let coin = self.sample_random_wires(1, 4);
        let coin = self.open_words(ProtocolStep::Coin, coin.as_words()).await?;
        Ok(array::from_fn(|n| coin[n / 8].to_le_bytes()[n % 8]))
    }

    pub async fn open_words(
        &mut self,
        step: ProtocolStep,
        words: &[SharedWord],
    ) -> Result<SecretBuffer<u64>, Abort> {
        self.open_words_except(step, words, None).await
    }

    /// Opens `words`. The party at `excluded_position` receives nothing and returns no words.
    pub(crate) async fn open_words_except(
        &mut self,
        step: ProtocolStep,
        words: &[SharedWord],
        excluded_position: Option<usize>,
    ) -> Result<SecretBuffer<u64>, Abort> {
        let mut shares = ShareBuffers::new(words.len());
        shares.extend(words.iter().map(|word| [*word]));
        let missing_share =
            self.receive_missing_share(step, shares.into_buffers(), excluded_position).await?;
        let all = words.iter().zip(missing_share.as_chunks().0);
        Ok(SecretBuffer::from_exact_iter(
            all.map(|(word, missing_share)| word.reconstruct_word(*missing_share)),
        ))
    }
}

#[inline(always)]
pub(crate) fn decode_word(bytes: [u8; 8]) -> u64 {
    u64::from_le_bytes(bytes)
}

/// Two byte buffers, for the first shares and the second shares of a sequence of words.
pub(crate) struct ShareBuffers {
    buffers: [SecretBuffer<u8>; 2],
    word_count: usize,
}

impl ShareBuffers {
    pub(crate) fn new(word_count: usize) -> Self {
        Self { buffers: [(); 2].map(|()| SecretBuffer::zero(8 * word_count)), word_count: 0 }
    }

    #[inline(always)]
    pub(crate) fn extend<const N: usize>(
        &mut self,
        groups: impl ExactSizeIterator<Item = [SharedWord; N]>,
    ) {
        let words = self.word_count..self.word_count + N * groups.len();
        self.word_count = words.end;
        let [first, second] = self
            .buffers
            .each_mut()
            .map(|share| share.as_chunks_mut::<8>().0[words.clone()].as_chunks_mut::<N>().0);
        for ((first, second), group) in first.iter_mut().zip(second).zip(groups) {
            for n in 0..N {
                [first[n], second[n]] = group[n].0.map(u64::to_le_bytes);
            }
        }
    }

    pub(crate) fn into_buffers(self) -> [SecretBuffer<u8>; 2] {
        self.buffers
    }
}

/// Beaver multiplication. A gate sends only openings, so tampering is detected before the gate's
/// result is used.
impl Multiplier for Engine {
    type Word = SharedWord;
    type Error = Abort;

    async fn multiply_words(
        &mut self,
        x: &[SharedWord],
        y: &[SharedWord],
    ) -> Result<SecretBuffer<SharedWord>, Abort> {
        self.ensure_triples(x.len()).await?;
        let mut masked = ShareBuffers::new(2 * x.len());
        for (gates, triples) in self.triple_buffer.peek_triples(x.len()) {
            let operands = x[gates.clone()].iter().zip(&y[gates]);
            masked.extend(
                triples.iter().zip(operands).map(|(triple, (x, y))| triple.mask_operands(*x, *y)),
            );
        }
        let missing_share =
            self.receive_missing_share(ProtocolStep::And, masked.into_buffers(), None).await?;
        let missing_share = missing_share.as_chunks().0.as_chunks().0;
        let mut products = SecretBuffer::concat([x]);
        for (gates, triples) in self.triple_buffer.peek_triples(x.len()) {
            let others =
                triples.iter().zip(y[gates.clone()].iter().zip(&missing_share[gates.clone()]));
            for (x, (triple, (y, missing_share))) in products[gates].iter_mut().zip(others) {
                *x = triple.compute_product(*x, *y, *missing_share);
            }
        }
        self.triple_buffer.consume_triples(x.len());
        Ok(products)
    }
}
