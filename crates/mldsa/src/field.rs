//! Integers mod q.
//!
//! The inlined functions are branch-free, so that loops over them vectorise and take constant time.

pub const Q: i32 = 8_380_417;

/// Returns a·b mod q. Both operands must be public.
pub const fn mul(a: i32, b: i32) -> i32 {
    (a as i64 * b as i64).rem_euclid(Q as i64) as i32
}

pub(crate) const fn pow(mut base: i32, mut exponent: u32) -> i32 {
    let mut power = 1;
    while exponent > 0 {
        if exponent & 1 == 1 {
            power = mul(power, base);
        }
        base = mul(base, base);
        exponent >>= 1;
    }
    power
}

/// Returns a⁻¹ mod q. `a` must be public and nonzero.
pub const fn invert(a: i32) -> i32 {
    pow(a, Q as u32 - 2)
}

/// Returns ⌊a / q⌋ for `a` in [0, 2²⁹).
#[inline(always)]
pub fn divide_by_q(a: i32) -> i32 {
    const RECIPROCAL: u64 = (1_u64 << 52).div_ceil(Q as u64);
    ((u64::from(a as u32) * RECIPROCAL) >> 52) as i32
}

/// Reduces `a` from (−q, q) to [0, q).
#[inline(always)]
pub fn add_q_if_negative(a: i32) -> i32 {
    a + ((a >> 31) & Q)
}

/// Reduces `a` from (−q, 2q) to [0, q).
#[inline(always)]
pub fn reduce_canonical(a: i32) -> i32 {
    add_q_if_negative(add_q_if_negative(a) - Q)
}

/// Reduces `a` from (−3q/2, 3q/2) to (−q/2, q/2).
#[inline(always)]
pub(crate) fn reduce_centred(a: i32) -> i32 {
    a - (((Q / 2 - a) >> 31) & Q) + (((a + Q / 2) >> 31) & Q)
}

/// Reduces any `a` with |a| < 2³⁰ to [0, q).
#[inline(always)]
pub(crate) fn reduce_wide(a: i32) -> i32 {
    add_q_if_negative(a - ((a + (1 << 22)) >> 23) * Q)
}

/// A public factor with its precomputed quotient by q (Shoup's multiplication).
#[derive(Clone, Copy)]
pub(crate) struct ShoupFactor {
    pub(crate) value: i32,
    pub(crate) quotient: i32,
}

impl ShoupFactor {
    pub(crate) const fn new(value: i32) -> Self {
        let value = (value.rem_euclid(Q) + Q / 2) % Q - Q / 2;
        let quotient = (((value as i64) << 32) / Q as i64) as i32;
        Self { value, quotient }
    }

    /// Returns a value in (−q/2, 3q/2) that is congruent to `a`·`self.value` mod q, for any `a`.
    #[inline(always)]
    pub(crate) fn multiply(self, a: i32) -> i32 {
        let estimate = ((i64::from(a) * i64::from(self.quotient)) >> 32) as i32;
        a.wrapping_mul(self.value).wrapping_sub(estimate.wrapping_mul(Q))
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    #[test]
    fn reduces_like_rem_euclid_over_whole_input_range() {
        for a in -Q + 1..2 * Q {
            assert_eq!(reduce_canonical(a), a.rem_euclid(Q));
        }
        for a in -Q - Q / 2..=Q + Q / 2 {
            assert_eq!(reduce_centred(a), (a + Q / 2).rem_euclid(Q) - Q / 2);
        }
        for a in (-(1 << 30) + 1..1 << 30).step_by(1021) {
            assert_eq!(reduce_wide(a), a.rem_euclid(Q));
        }
    }

    #[test]
    fn matches_reference_multiplication_with_shoup_factor() {
        let mut rng = StdRng::seed_from_u64(1);
        let edge_values = [i32::MIN, -Q, -1, 0, 1, Q / 2, Q / 2 + 1, Q - 1, i32::MAX];
        let values: Vec<i32> =
            edge_values.into_iter().chain((0..300).map(|_| rng.random())).collect();
        for &a in &values {
            for &b in &values {
                let product = ShoupFactor::new(b).multiply(a);
                assert!((-Q / 2..=Q + Q / 2).contains(&product));
                assert_eq!(reduce_canonical(product), mul(a, b));
            }
        }
    }
}
