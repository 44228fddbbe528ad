//! The number-theoretic transform (FIPS 204, Algorithms 41 and 42), in FIPS 204's order.
//!
//! The layers use Pease's constant-geometry form: each layer pairs index i with i + 128 and
//! interleaves the results. All eight layers therefore run the same loop, which vectorises at any
//! SIMD width.

use manyseal_secret::zeroize_slice;

use crate::{
    N,
    field::{self, Q, ShoupFactor},
    vector::Poly,
};

const HALF: usize = N / 2;
const ZETA: i32 = 1753;

static FORWARD_LAYERS: [ButterflyLayer; 8] = build_layers(ZETA);
static INVERSE_LAYERS: [ButterflyLayer; 8] = build_layers(field::invert(ZETA));

#[derive(Clone, Copy)]
#[repr(align(64))]
struct ButterflyLayer {
    values: [i32; HALF],
    quotients: [i32; HALF],
}

const fn build_layers(root: i32) -> [ButterflyLayer; 8] {
    let mut layers = [ButterflyLayer { values: [0; HALF], quotients: [0; HALF] }; 8];
    let mut n = 0;
    while n < 8 * HALF {
        let depth = n / HALF;
        let i = n % HALF;
        let block = (1 << depth) + i % (1 << depth);
        let twiddle = ShoupFactor::new(field::pow(root, (block as u8).reverse_bits() as u32));
        layers[depth].values[i] = twiddle.value;
        layers[depth].quotients[i] = twiddle.quotient;
        n += 1;
    }
    layers
}

impl ButterflyLayer {
    #[inline(always)]
    fn get_twiddle(&self, i: usize) -> ShoupFactor {
        ShoupFactor { value: self.values[i], quotient: self.quotients[i] }
    }

    #[inline(always)]
    fn apply_forward(&self, input: &Poly, output: &mut Poly) {
        for i in 0..HALF {
            let product = self.get_twiddle(i).multiply(input[i + HALF]);
            output[2 * i] = input[i] + product;
            output[2 * i + 1] = input[i] - product;
        }
    }

    #[inline(always)]
    fn apply_inverse(&self, input: &Poly, output: &mut Poly) {
        for i in 0..HALF {
            output[i] = input[2 * i] + input[2 * i + 1];
            output[i + HALF] = self.get_twiddle(i).multiply(input[2 * i] - input[2 * i + 1]);
        }
    }
}

/// Computes NTT in place (FIPS 204, Algorithm 41). Inputs are in (−q, q), and outputs in [0, q).
pub(crate) fn transform_forward(polys: &mut [Poly]) {
    crate::simd::vectorised!({
        let mut scratch = [0; N];
        for poly in polys {
            for [first, second] in FORWARD_LAYERS.as_chunks().0 {
                first.apply_forward(poly, &mut scratch);
                second.apply_forward(&scratch, poly);
            }
            for value in poly {
                *value = field::reduce_wide(*value);
            }
        }
        zeroize_slice(&mut scratch);
    });
}

/// Computes NTT⁻¹ in place (FIPS 204, Algorithm 42). Inputs are in [0, q), and outputs are centred.
pub(crate) fn transform_inverse(polys: &mut [Poly]) {
    // Sums double in each layer and are never reduced.
    const _: () = assert!((Q as i64) << 8 <= i32::MAX as i64);
    const SCALE: ShoupFactor = ShoupFactor::new(field::invert(N as i32));
    crate::simd::vectorised!({
        let mut scratch = [0; N];
        for poly in polys {
            for [first, second] in INVERSE_LAYERS.as_chunks().0.iter().rev() {
                second.apply_inverse(poly, &mut scratch);
                first.apply_inverse(&scratch, poly);
            }
            for value in poly {
                *value = field::reduce_centred(SCALE.multiply(*value));
            }
        }
        zeroize_slice(&mut scratch);
    });
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    fn build_sample_polys() -> Vec<Poly> {
        let mut rng = StdRng::seed_from_u64(2);
        let mut polys = vec![[Q - 1; N], std::array::from_fn(|i| (i as i32 % 2) * (Q - 1))];
        polys.extend((0..8).map(|_| std::array::from_fn(|_| rng.random_range(0..Q))));
        polys
    }

    #[test]
    fn evaluates_at_the_odd_powers_of_zeta_in_bit_reversed_order() {
        let mut transformed = build_sample_polys();
        transform_forward(&mut transformed);
        for (poly, values) in build_sample_polys().iter().zip(transformed) {
            for (i, value) in values.into_iter().enumerate() {
                let x = field::pow(ZETA, 2 * u32::from((i as u8).reverse_bits()) + 1);
                assert_eq!(value, poly.iter().rfold(0, |sum, c| (field::mul(sum, x) + c) % Q));
            }
        }
    }

    #[test]
    fn round_trips_through_inverse_transform_at_maximum_values() {
        let mut polys = build_sample_polys();
        transform_inverse(&mut polys);
        assert!(polys.as_flattened().iter().all(|c| c.abs() <= Q / 2));
        transform_forward(&mut polys);
        assert_eq!(polys, build_sample_polys());
    }
}
