//! Bit-sliced vectors of integers.

use std::ops::Range;

use bytemuck::Zeroable;
use manyseal_secret::{SecretBuffer, zeroize_slice};

/// The number of integers that one word holds a bit of.
pub const LANES: usize = 64;

/// Wires of equal length, least significant bit first.
#[derive(Clone, Debug)]
pub struct Wires<W: Copy + Zeroable> {
    word_count: usize,
    data: SecretBuffer<W>,
}

impl<W: Copy + Zeroable> Wires<W> {
    /// Interprets `data` as consecutive wires of `word_count` words each.
    pub fn new(word_count: usize, data: SecretBuffer<W>) -> Self {
        assert!(
            data.len().is_multiple_of(word_count),
            "`data.len()` must be a multiple of `word_count` ({word_count})"
        );
        Self { word_count, data }
    }

    /// Returns the number of words in each wire.
    pub fn word_count(&self) -> usize {
        self.word_count
    }

    /// Returns the number of wires.
    pub fn width(&self) -> usize {
        self.data.len() / self.word_count
    }

    pub fn as_words(&self) -> &[W] {
        &self.data
    }

    pub fn iter(&self) -> impl Iterator<Item = &[W]> + Clone {
        self.data.chunks_exact(self.word_count)
    }

    pub fn map<V: Copy + Zeroable>(&self, f: impl Fn(W) -> V) -> Wires<V> {
        Wires::new(
            self.word_count,
            SecretBuffer::from_exact_iter(self.data.iter().map(|&word| f(word))),
        )
    }

    /// Returns the words in `range` of each wire.
    pub fn select_words(&self, range: Range<usize>) -> Self {
        Self::new(range.len(), SecretBuffer::concat(self.iter().map(|wire| &wire[range.clone()])))
    }

    /// Splits each wire into `piece_count` equal ranges. [`Self::concat`] is the inverse.
    pub fn split_evenly(&self, piece_count: usize) -> impl Iterator<Item = Self> {
        let word_count = self.word_count / piece_count;
        (0..piece_count).map(move |n| self.select_words(n * word_count..(n + 1) * word_count))
    }

    /// Concatenates the integers of `pieces`, which must all have the same width.
    pub fn concat(pieces: &[&Self]) -> Self {
        let row = |n| {
            pieces.iter().map(move |piece| &piece.data[n * piece.word_count..][..piece.word_count])
        };
        let word_count = pieces.iter().map(|piece| piece.word_count).sum();
        Self::new(word_count, SecretBuffer::concat((0..pieces[0].width()).flat_map(row)))
    }

    /// Returns the same integers, zero-extended to `width` bits.
    pub fn zero_extend(&self, width: usize) -> Self {
        let mut data = SecretBuffer::zero(width * self.word_count);
        data[..self.data.len()].copy_from_slice(&self.data);
        Self::new(self.word_count, data)
    }
}

impl Wires<u64> {
    /// Bit-slices the low `width` bits of each value. `values.len()` must be a multiple of
    /// [`LANES`].
    pub fn from_values(values: &[i32], width: usize) -> Self {
        let (blocks, rest) = values.as_chunks::<LANES>();
        assert!(rest.is_empty(), "`values.len()` must be a multiple of {LANES}");
        let word_count = blocks.len();
        let mut block = [0; 32];
        let mut data = SecretBuffer::zero(width * word_count);
        for (word, values) in blocks.iter().enumerate() {
            for (i, row) in block.iter_mut().enumerate() {
                *row = u64::from(values[i] as u32) | u64::from(values[32 + i] as u32) << 32;
            }
            transpose_bits(&mut block);
            for (wire, bits) in data.chunks_exact_mut(word_count).zip(&block) {
                wire[word] = *bits;
            }
        }
        zeroize_slice(&mut block);
        Self::new(word_count, data)
    }

    pub fn to_values(&self) -> SecretBuffer<i32> {
        let mut data = SecretBuffer::zero(self.word_count * LANES);
        let mut block = [0; 32];
        for (word, values) in data.as_chunks_mut::<LANES>().0.iter_mut().enumerate() {
            for (bits, wire) in block.iter_mut().zip(self.iter()) {
                *bits = wire[word];
            }
            transpose_bits(&mut block);
            for (i, row) in block.iter().enumerate() {
                values[i] = *row as i32;
                values[32 + i] = (row >> 32) as i32;
            }
            zeroize_slice(&mut block);
        }
        data
    }
}

/// Transposes the two 32 × 32 bit matrices in the low and high halves of `rows`, by swapping
/// off-diagonal blocks of decreasing size.
fn transpose_bits(rows: &mut [u64; 32]) {
    swap_off_diagonal_blocks::<16>(rows);
    swap_off_diagonal_blocks::<8>(rows);
    swap_off_diagonal_blocks::<4>(rows);
    swap_off_diagonal_blocks::<2>(rows);
    swap_off_diagonal_blocks::<1>(rows);
}

#[inline(always)]
fn swap_off_diagonal_blocks<const SIZE: usize>(rows: &mut [u64; 32]) {
    let low_columns = u64::MAX / ((1 << SIZE) + 1);
    for square in rows.chunks_exact_mut(2 * SIZE) {
        let (upper, lower) = square.split_at_mut(SIZE);
        for (upper, lower) in upper.iter_mut().zip(lower) {
            let difference = (*upper >> SIZE ^ *lower) & low_columns;
            *upper ^= difference << SIZE;
            *lower ^= difference;
        }
    }
}
