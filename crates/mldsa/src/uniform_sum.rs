//! Sums masks. Each signing attempt needs T² masks, so this is the hottest loop in signing.

use manyseal_secret::zeroize_slice;

use crate::{
    N, NttVector,
    field::{self, Q},
    ntt_vector::{EncodedPoly, decode_poly},
    simd::vectorised,
    vector::{self, Poly},
};

const LOW_23_MASK: i32 = (1 << 23) - 1;
/// Terms are added without reduction. The sum of this many terms stays below 2³⁰.
const MAX_TERM_COUNT: usize = 120;

/// An accumulator that adds or subtracts masks that are uniform mod q. Each mask is sampled from a
/// stream of uniform bytes.
pub struct UniformSum {
    sum: NttVector,
    term_count: usize,
    scratch: ScratchBuffers,
}

struct ScratchBuffers {
    bytes: Box<[EncodedPoly]>,
    sampled: Poly,
}

impl UniformSum {
    pub fn new(sum: NttVector) -> Self {
        let bytes = vec![[[0; 4]; _]; sum.poly_count()].into();
        Self { sum, term_count: 0, scratch: ScratchBuffers { bytes, sampled: [0; N] } }
    }

    pub fn add_mask(&mut self, stream: impl FnMut(&mut [u8])) {
        self.accumulate_mask::<1>(stream);
    }

    pub fn subtract_mask(&mut self, stream: impl FnMut(&mut [u8])) {
        self.accumulate_mask::<-1>(stream);
    }

    /// Decodes `stream` as a vector of 23-bit values, and adds `SIGN` times that vector to the sum.
    fn accumulate_mask<const SIGN: i32>(&mut self, mut stream: impl FnMut(&mut [u8])) {
        self.term_count += 1;
        assert!(
            self.term_count <= MAX_TERM_COUNT,
            "`term_count` exceeds {MAX_TERM_COUNT}, the limit on the masks of a signing set"
        );
        let sum = self.sum.0.iter_mut();
        let ScratchBuffers { bytes, sampled } = &mut self.scratch;
        stream(bytes.as_flattened_mut().as_flattened_mut());
        vectorised!({
            for (poly, encoded) in sum.zip(bytes.iter()) {
                let max_value = decode_poly(encoded, sampled, LOW_23_MASK);
                // Declassified: whether any value is discarded.
                if max_value >= Q {
                    // Declassified: which values are discarded.
                    resample_rejected_coefficients(sampled, &mut stream);
                }
                add_signed_term::<SIGN>(poly, sampled);
            }
        });
    }

    pub fn into_vector(mut self) -> NttVector {
        vector::map_polys(&mut self.sum.0, field::reduce_wide);
        self.sum
    }
}

#[inline(always)]
fn add_signed_term<const SIGN: i32>(sum: &mut Poly, term: &Poly) {
    for (a, b) in sum.iter_mut().zip(term) {
        *a += SIGN * b;
    }
}

/// Resamples each value that is not below q (about 1 in 1,000) from three more bytes of `stream`.
/// Branches depend only on discarded values.
#[inline(always)]
fn resample_rejected_coefficients(sampled: &mut Poly, stream: &mut impl FnMut(&mut [u8])) {
    for chunk in sampled.as_chunks_mut::<32>().0 {
        loop {
            let mut rejected_bits = 0_u32;
            for (i, value) in chunk.iter().enumerate() {
                rejected_bits |= u32::from(*value >= Q) << i;
            }
            let Some(value) = chunk.get_mut(rejected_bits.trailing_zeros() as usize) else { break };
            let mut word = [0; 4];
            stream(&mut word[..3]);
            *value = i32::from_le_bytes(word) & LOW_23_MASK;
        }
    }
}

impl Drop for ScratchBuffers {
    fn drop(&mut self) {
        zeroize_slice(self.bytes.as_flattened_mut().as_flattened_mut());
        zeroize_slice(&mut self.sampled);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sums_maximum_term_count_without_overflow() {
        let mut max_vector = NttVector::zero(1);
        max_vector.0[0] = [Q - 1; N];
        let stream = |bytes: &mut [u8]| bytes.copy_from_slice(&max_vector.to_bytes());
        let mut sum = UniformSum::new(max_vector.clone());
        let mut difference = UniformSum::new(NttVector::zero(1));
        for _ in 0..MAX_TERM_COUNT {
            sum.add_mask(stream);
            difference.subtract_mask(stream);
        }
        assert_eq!(sum.into_vector().0[0], [Q - 1 - MAX_TERM_COUNT as i32; N]);
        assert_eq!(difference.into_vector().0[0], [MAX_TERM_COUNT as i32; N]);
    }
}
