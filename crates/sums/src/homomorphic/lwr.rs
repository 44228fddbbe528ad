//! DHSA's seed-homomorphic generator, in its setting D: G(s) = ⌊A·s / 2¹⁶⌋, with s in ℤ¹⁰²⁴ mod 2⁴⁸.

use manyseal_identity::CohortId;
use manyseal_mldsa::vectorised;
use manyseal_random::{Seed, StreamPrf};
use manyseal_secret::SecretBuffer;

pub(super) const DIMENSION: usize = 1024;
pub(super) const SEED_BITS: u32 = 48;
/// The number of matrix rows that are multiplied for each load of a seed.
const ROW_BLOCK_LEN: usize = 3;

/// A vector mod 2⁴⁸, split into limbs that SIMD instructions can multiply.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(64))]
struct LimbVector {
    /// The low 32 bits of each value, packed two to a word.
    low: [u64; DIMENSION / 2],
    high: [u16; DIMENSION],
    lowest: [u16; DIMENSION],
}

impl LimbVector {
    #[inline(always)]
    fn derive_lowest_limbs(&mut self) {
        let low: &[u32; DIMENSION] = bytemuck::cast_ref(&self.low);
        self.lowest.iter_mut().zip(low).for_each(|(lowest, &low)| *lowest = low as u16);
    }
}

/// Returns the mask of each seed. Generating A costs more than multiplying by A, so callers should
/// pass several seeds at once.
pub(super) fn expand_masks(
    cohort: CohortId,
    seeds: &[&[u64]],
    length: usize,
) -> Vec<SecretBuffer<u32>> {
    let mut seed_limbs = SecretBuffer::<LimbVector>::zero(seeds.len());
    for (limbs, seed) in seed_limbs.iter_mut().zip(seeds) {
        let low: &mut [u32; DIMENSION] = bytemuck::cast_mut(&mut limbs.low);
        for ((low, high), &value) in low.iter_mut().zip(&mut limbs.high).zip(*seed) {
            *low = value as u32;
            *high = (value >> 32) as u16;
        }
        limbs.derive_lowest_limbs();
    }
    let matrix = StreamPrf::from_key(&Seed::derive_seed("sum matrix", cohort.to_digest(), []));
    let mut stream = matrix.create_keystream(0);
    let mut rows = [bytemuck::Zeroable::zeroed(); ROW_BLOCK_LEN];
    let mut masks = Vec::from_iter(
        seeds.iter().map(|_| SecretBuffer::zero(length.next_multiple_of(ROW_BLOCK_LEN))),
    );
    for first_row in (0..length).step_by(ROW_BLOCK_LEN) {
        rows.iter_mut().for_each(|row| {
            stream(&mut bytemuck::bytes_of_mut::<LimbVector>(row)[..6 * DIMENSION])
        });
        vectorised!({
            rows.iter_mut().for_each(LimbVector::derive_lowest_limbs);
            for (mask, seed) in masks.iter_mut().zip(seed_limbs.iter()) {
                mask[first_row..first_row + ROW_BLOCK_LEN]
                    .copy_from_slice(&multiply_rows(&rows, seed));
            }
        });
    }
    masks.iter_mut().for_each(|mask| mask.truncate(length));
    masks
}

#[inline(always)]
fn multiply_rows(rows: &[LimbVector; ROW_BLOCK_LEN], seed: &LimbVector) -> [u32; ROW_BLOCK_LEN] {
    const LOW_32_MASK: u64 = u32::MAX as u64;
    let mut low_products = [0_u64; ROW_BLOCK_LEN];
    let mut cross_products = [0_u16; ROW_BLOCK_LEN];
    for i in 0..DIMENSION / 2 {
        for (sum, row) in low_products.iter_mut().zip(rows) {
            let a = row.low[i];
            let s = seed.low[i];
            *sum = sum
                .wrapping_add((a & LOW_32_MASK) * (s & LOW_32_MASK))
                .wrapping_add((a >> 32) * (s >> 32));
        }
    }
    for i in 0..DIMENSION {
        for (sum, row) in cross_products.iter_mut().zip(rows) {
            *sum = sum.wrapping_add(row.high[i].wrapping_mul(seed.lowest[i]));
            *sum = sum.wrapping_add(row.lowest[i].wrapping_mul(seed.high[i]));
        }
    }
    std::array::from_fn(|n| {
        (low_products[n].wrapping_add(u64::from(cross_products[n]) << 32) >> 16) as u32
    })
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    #[test]
    fn matches_rounded_product_with_cohort_matrix() {
        let cohort = CohortId([1; 32]);
        let mut rng = StdRng::seed_from_u64(1);
        let seed = Vec::from_iter((0..DIMENSION).map(|_| rng.random::<u64>() >> 16));
        let matrix = StreamPrf::from_key(&Seed::derive_seed("sum matrix", cohort.to_digest(), []));
        let mut stream = matrix.create_keystream(0);
        let mut row = [0; 6 * DIMENSION];
        let expected = (0..5).map(|_| {
            stream(&mut row);
            let (low, high) = row.split_at(4 * DIMENSION);
            let entries = low.as_chunks().0.iter().zip(high.as_chunks().0).map(|(low, high)| {
                u128::from(u32::from_le_bytes(*low)) | u128::from(u16::from_le_bytes(*high)) << 32
            });
            (entries.zip(&seed).map(|(a, &s)| a * u128::from(s)).sum::<u128>() >> 16) as u32
        });
        assert_eq!(*expand_masks(cohort, &[&seed], 5)[0], Vec::from_iter(expected));
    }
}
