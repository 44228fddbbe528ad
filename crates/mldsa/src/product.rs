//! Pointwise products in the NTT domain.

use crate::{
    field::{self, Q},
    simd::vectorised,
    vector::Poly,
};

/// The Montgomery factor 2³² mod q. One operand of every product is scaled by `R`, and the
/// reduction removes the factor.
pub(crate) const R: i32 = ((1_i64 << 32) % Q as i64) as i32;
/// −q⁻¹ mod 2³².
const MINUS_Q_INVERSE: u64 = (1 << 32) - 58_728_449;
const LOW_32_MASK: u64 = u32::MAX as u64;

/// Adds Σ aᵢ·bᵢ·2⁻³² to `sum`. All values are in [0, q), and `a` and `b` each have 1 or l
/// polynomials.
///
/// Two adjacent values are read as one 64-bit word, and each half is multiplied separately. That
/// matches the SIMD multiply instructions, so no shuffle is needed.
pub(crate) fn add_inner_product(sum: &mut Poly, a: &[Poly], b: &[Poly]) {
    assert_eq!(a.len(), b.len(), "`a` and `b` must have the same number of polynomials");
    // With a fixed number of terms, their sums stay in registers.
    vectorised!({
        match a.len() {
            1 => add_terms::<1>(sum, a, b),
            4 => add_terms::<4>(sum, a, b),
            5 => add_terms::<5>(sum, a, b),
            7 => add_terms::<7>(sum, a, b),
            term_count => unreachable!("no level has vectors of {term_count} polynomials"),
        }
    });
}

#[inline(always)]
fn add_terms<const TERMS: usize>(sum: &mut Poly, a: &[Poly], b: &[Poly]) {
    let a = &a[..TERMS];
    let b = &b[..TERMS];
    let read_word = |poly: &Poly, i: usize| bytemuck::cast::<_, u64>(poly.as_chunks::<2>().0[i]);
    for (i, sum) in sum.as_chunks_mut::<2>().0.iter_mut().enumerate() {
        let mut low = 0;
        let mut high = 0;
        for term in 0..TERMS {
            let a = read_word(&a[term], i);
            let b = read_word(&b[term], i);
            low += (a & LOW_32_MASK) * (b & LOW_32_MASK);
            high += (a >> 32) * (b >> 32);
        }
        let products = cancel_low_half(low) >> 32 | cancel_low_half(high);
        *sum = bytemuck::cast(bytemuck::cast::<_, u64>(*sum) + products);
    }
    for value in sum {
        *value = field::reduce_canonical(*value - Q);
    }
}

/// Adds the multiple of q that clears the low 32 bits of `a` (Montgomery reduction). The high 32
/// bits of the result are below 2q.
#[inline(always)]
fn cancel_low_half(a: u64) -> u64 {
    a + (((a & LOW_32_MASK) * MINUS_Q_INVERSE) & LOW_32_MASK) * Q as u64
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;
    use crate::N;

    #[test]
    fn matches_reference_inner_product_at_maximum_values() {
        let mut rng = StdRng::seed_from_u64(6);
        let mut sample_poly = || -> Poly {
            std::array::from_fn(|i| if i < 3 { Q - 1 } else { rng.random_range(0..Q) })
        };
        for term_count in [1, 4, 5, 7] {
            let start = sample_poly();
            let factors = Vec::from_iter((0..2 * term_count).map(|_| sample_poly()));
            let (a, b) = factors.split_at(term_count);
            let mut sum = start;
            add_inner_product(&mut sum, a, b);
            for i in 0..N {
                let expected = a.iter().zip(b).map(|(a, b)| field::mul(a[i], b[i])).sum();
                assert_eq!(sum[i], (start[i] + field::mul(expected, field::invert(R))) % Q);
            }
        }
    }
}
