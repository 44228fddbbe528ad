//! Vectors of little-endian words of 4 or 8 bytes, with wrapping arithmetic.

use manyseal_mldsa::vectorised;

// Keystreams are read as native words, and all parties must derive the same values.
const _: () = assert!(cfg!(target_endian = "little"));

/// Adds `SIGN` times each word in `bytes` to `sum`. `bytes` holds `sum.len()` words of 4 or 8
/// bytes.
pub(crate) fn add_words<const SIGN: i64>(sum: &mut [u64], bytes: &[u8]) {
    vectorised!({
        if bytes.len() == 4 * sum.len() {
            for (sum, word) in sum.iter_mut().zip(bytes.as_chunks().0) {
                *sum = sum.wrapping_add_signed(SIGN * i64::from(u32::from_le_bytes(*word)));
            }
        } else {
            for (sum, word) in sum.iter_mut().zip(bytes.as_chunks().0) {
                *sum = sum.wrapping_add_signed(SIGN.wrapping_mul(i64::from_le_bytes(*word)));
            }
        }
    });
}

pub(crate) fn to_bytes(words: &[u64], word_size: usize) -> Vec<u8> {
    match word_size {
        4 => Vec::from_iter(words.iter().map(|&word| (word as u32).to_le_bytes())).into_flattened(),
        _ => bytemuck::cast_slice(words).to_vec(),
    }
}

pub(crate) fn read_words(bytes: &[u8]) -> impl ExactSizeIterator<Item = u64> {
    bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word))
}
