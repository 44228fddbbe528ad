//! Pedersen commitments to the parts of a vector, in ristretto255.
//!
//! Several values are packed into one scalar. The commitment binds each value as long as the total
//! fits in the cohort's `bits`.

use curve25519_dalek::{
    RistrettoPoint, Scalar,
    traits::{MultiscalarMul, VartimeMultiscalarMul},
};
use manyseal_mldsa::shake256;
use zeroize::Zeroizing;

use crate::Cohort;

/// The group's order is above 2²⁵².
const SCALAR_BITS: u32 = 252;
/// The number of points in one multiscalar multiplication. Their tables fit in the CPU cache.
const MSM_CHUNK_LEN: usize = 128;

/// The generators for the values, which all parts share. No discrete-log relation between any two
/// generators is known.
pub(super) struct Generators {
    points: Vec<RistrettoPoint>,
    bits: u32,
}

fn derive_generator(purpose: &[u8], index: usize) -> RistrettoPoint {
    let mut uniform = [0; 64];
    shake256(&[purpose, &(index as u32).to_be_bytes()], &mut uniform);
    RistrettoPoint::from_uniform_bytes(&uniform)
}

/// Returns `blinder` times the blinding generator of `part`. With a shared generator, a colluder
/// could copy one part's commitments into a later part, whose blinders a corrupt node commits to
/// after the earlier blinders have been revealed.
pub(super) fn compute_blinding_term(part: usize, blinder: Scalar) -> RistrettoPoint {
    blinder * derive_generator(b"manyseal sum blinder", part)
}

impl Generators {
    pub(super) fn new(cohort: &Cohort) -> Self {
        let generator_count =
            cohort.get_part_range(0).len().div_ceil((SCALAR_BITS / cohort.bits) as usize);
        let points = (0..generator_count).map(|n| derive_generator(b"manyseal sum generator", n));
        Self { points: points.collect(), bits: cohort.bits }
    }

    pub(super) fn len(&self) -> usize {
        self.points.len()
    }

    /// Packs `values` into one scalar for each generator. Every value must fit in `self.bits` bits.
    pub(super) fn pack_scalars(&self, values: &[i64]) -> Zeroizing<Vec<Scalar>> {
        let values_per_scalar = (SCALAR_BITS / self.bits) as usize;
        let bias = 1_u64 << (self.bits - 1);
        // Adding `bias` makes each value a non-negative digit in base 2^`bits`.
        let pack_biased = |values: &[i64]| {
            let mut limbs = [0_u64; 5];
            for n in 0..values_per_scalar {
                let digit = bias.wrapping_add_signed(values.get(n).copied().unwrap_or(0));
                let bit_offset = n * self.bits as usize;
                let shifted = u128::from(digit) << (bit_offset % 64);
                limbs[bit_offset / 64] |= shifted as u64;
                limbs[bit_offset / 64 + 1] |= (shifted >> 64) as u64;
            }
            let [limbs @ .., _] = limbs;
            Scalar::from_bytes_mod_order(bytemuck::cast(limbs))
        };
        let packed_bias = pack_biased(&[]);
        Vec::from_iter(
            values.chunks(values_per_scalar).map(|values| pack_biased(values) - packed_bias),
        )
        .into()
    }

    /// Returns the compressed Pedersen commitment to `values`. Runs in constant time.
    pub(super) fn commit_to_part(&self, part: usize, blinder: Scalar, values: &[i64]) -> [u8; 32] {
        let scalars = self.pack_scalars(values);
        let terms = scalars.chunks(MSM_CHUNK_LEN).zip(self.points.chunks(MSM_CHUNK_LEN));
        let sums = terms.map(|(scalars, points)| {
            RistrettoPoint::multiscalar_mul(scalars, &points[..scalars.len()])
        });
        (compute_blinding_term(part, blinder) + sums.sum::<RistrettoPoint>()).compress().0
    }

    pub(super) fn multiply_vartime(&self, scalars: &[Scalar]) -> RistrettoPoint {
        RistrettoPoint::vartime_multiscalar_mul(scalars, &self.points)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn binds_commitment_to_part_index() {
        let generators = Generators { points: vec![derive_generator(b"test", 0)], bits: 32 };
        let [first, second] = [0, 1].map(|part| generators.commit_to_part(part, Scalar::ONE, &[7]));
        assert_ne!(first, second);
    }
}
