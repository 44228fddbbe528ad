//! The AND of the bits of many coefficients. This operation combines lanes, whereas a
//! [`crate::Circuit`] evaluates each lane independently.

use manyseal_secret::SecretBuffer;

use crate::{LANES, Multiplier};

/// Splits `bits` into `group_count` equal groups. Returns one word for each group: 1 if all bits of
/// the group are set, and 0 otherwise.
pub async fn evaluate_groups<M: Multiplier>(
    multiplier: &mut M,
    bits: &[M::Word],
    group_count: usize,
) -> Result<SecretBuffer<M::Word>, M::Error> {
    let mut bits = SecretBuffer::concat([bits]);
    for (len, half_len) in list_halving_steps(bits.len() / group_count) {
        let [x, y] = [0, len - half_len].map(|start| {
            SecretBuffer::concat(bits.chunks_exact(len).map(|group| &group[start..][..half_len]))
        });
        bits = multiplier.multiply_words(&x, &y).await?;
    }
    for (_, half_len) in list_halving_steps(LANES) {
        let shifted =
            SecretBuffer::from_exact_iter(bits.iter().map(|&word| word >> half_len as u32));
        bits = multiplier.multiply_words(&bits, &shifted).await?;
    }
    // Clear the other lanes, which would reveal the position of a zero bit in the group.
    Ok(SecretBuffer::from_exact_iter(bits.iter().map(|&word| word & 1.into())))
}

/// Returns the number of word-wide AND gates for one group of `word_count` words.
pub fn count_and_words(word_count: usize) -> usize {
    list_halving_steps(word_count).map(|(_, half_len)| half_len).sum::<usize>()
        + list_halving_steps(LANES).count()
}

/// Returns the length before and after each halving step. The halves of an odd length overlap.
fn list_halving_steps(len: usize) -> impl Iterator<Item = (usize, usize)> {
    let lens = std::iter::successors(Some(len), |len| Some(len.div_ceil(2)));
    lens.take_while(|&len| len > 1).map(|len| (len, len.div_ceil(2)))
}
