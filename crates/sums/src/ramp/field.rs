//! Arithmetic mod P = 2⁶¹ − 1. A value may equal `P`, which represents zero.

pub(crate) const P: u64 = (1 << 61) - 1;

/// Returns `wide` mod `P`, in [0, P).
#[inline]
pub(crate) fn reduce_wide(wide: u128) -> u64 {
    let first_fold = (wide as u64 & P) + ((wide >> 61) as u64 & P) + (wide >> 122) as u64;
    let second_fold = (first_fold & P) + (first_fold >> 61);
    (second_fold + ((second_fold + 1) >> 61)) & P
}

pub(crate) fn mul(a: u64, b: u64) -> u64 {
    reduce_wide(u128::from(a) * u128::from(b))
}

#[inline]
pub(crate) fn compute_dot_product(a: &[u64], b: &[u64]) -> u64 {
    // 63 products and a carry stay below 2¹²⁸.
    a.chunks(63).zip(b.chunks(63)).fold(0, |carry, (a, b)| {
        let products = a.iter().zip(b).map(|(&a, &b)| u128::from(a) * u128::from(b));
        reduce_wide(products.fold(carry.into(), u128::wrapping_add))
    })
}

pub(crate) fn invert(a: u64) -> u64 {
    let square_and_multiply = |power, bit: u32| {
        let square = mul(power, power);
        if (P - 2) >> bit & 1 == 1 { mul(square, a) } else { square }
    };
    (0..61).rev().fold(1, square_and_multiply)
}

pub(crate) fn from_signed(value: i64) -> u64 {
    (value as u64).wrapping_add((value >> 63) as u64 & P)
}

pub(crate) fn to_signed(value: u64) -> i64 {
    value as i64 - if value > P / 2 { P as i64 } else { 0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_reference_arithmetic_at_edge_values() {
        let p = u128::from(P);
        for wide in [0, 1, p - 1, p, p + 1, 2 * p, p * p, p * p - 1, (1 << 122) - 1, u128::MAX] {
            assert_eq!(u128::from(reduce_wide(wide)), wide % p);
        }
        assert_eq!(compute_dot_product(&[P - 1; 200], &[P - 1; 200]), 200);
        assert_eq!(mul(invert(12345), 12345), 1);
        for value in [0, 1, -1, (1 << 60) - 1, 1 - (1 << 60)] {
            assert_eq!(to_signed(from_signed(value)), value);
        }
    }
}
