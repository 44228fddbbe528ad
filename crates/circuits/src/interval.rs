//! Tests whether a secret is within a bound, given the public sum of the secret and a secret mask.
//!
//! With d = x + m public, |x| < bound if and only if m lies in an interval around d. The mask is
//! decomposed into digits during precomputation, which leaves three layers of AND gates for the
//! online phase.

use std::sync::LazyLock;

use manyseal_mldsa::field;

use crate::{
    Circuit, Q_BITS,
    builder::{Bit, CircuitBuilder, ZERO},
};

const DIGIT_BITS: usize = 3;
/// The bit width of each result of [`compute_endpoints`].
pub const ENDPOINT_BITS: usize = Q_BITS + 1;

/// Takes a mask, and outputs the one-hot encoding of each of its digits.
pub static DIGITS_CIRCUIT: LazyLock<Circuit> = LazyLock::new(|| {
    let mut builder = CircuitBuilder::default();
    let mask = builder.add_secret_input(Q_BITS);
    let digits =
        Vec::from_iter(mask.chunks(DIGIT_BITS).flat_map(|digit| builder.encode_one_hot(digit)));
    builder.into_circuit(&digits)
});

/// Takes the output of [`DIGITS_CIRCUIT`] and the two public results of [`compute_endpoints`].
/// Outputs whether the secret is within the bound.
pub static CIRCUIT: LazyLock<Circuit> = LazyLock::new(|| {
    let mut builder = CircuitBuilder::default();
    let widths = (0..Q_BITS).step_by(DIGIT_BITS).map(|low| DIGIT_BITS.min(Q_BITS - low));
    let digits = Vec::from_iter(widths.map(|width| builder.add_secret_input(1 << width)));
    let [start, stop] = [(); 2].map(|()| builder.add_public_input(ENDPOINT_BITS)).map(|endpoint| {
        let pairs = digits.iter().zip(endpoint[..Q_BITS].chunks(DIGIT_BITS));
        let comparisons =
            Vec::from_iter(pairs.map(|(mask, endpoint)| builder.compare_digit(mask, endpoint)));
        let is_below = builder.merge_comparisons(&comparisons).less;
        builder.emit_xor(is_below, endpoint[Q_BITS])
    });
    let is_inside = builder.emit_xor(start, stop);
    builder.into_circuit(&[is_inside])
});

/// Returns, for each d in `masked`, the inclusive start and the exclusive end mod q of the masks
/// with |d − mask| < `bound`. The top bit of the end is set if the interval wraps around q.
pub fn compute_endpoints(masked: &[i32], bound: i32) -> [Vec<i32>; 2] {
    let shifted =
        |offset: i32| Vec::from_iter(masked.iter().map(|d| field::reduce_canonical(d + offset)));
    let start = shifted(1 - bound);
    let mut stop = shifted(bound);
    for (start, stop) in start.iter().zip(&mut stop) {
        *stop |= i32::from(*stop < *start) << Q_BITS;
    }
    [start, stop]
}

#[derive(Clone, Copy)]
struct Comparison {
    less: Bit,
    equal: Bit,
}

impl CircuitBuilder {
    fn compare_digit(&mut self, mask: &[Bit], endpoint: &[Bit]) -> Comparison {
        let mut comparison = Comparison { less: ZERO, equal: ZERO };
        let mut is_endpoint_above = ZERO;
        for (&mask_bit, endpoint_bit) in mask.iter().zip(self.encode_one_hot(endpoint)).rev() {
            let less = self.emit_and(mask_bit, is_endpoint_above);
            let equal = self.emit_and(mask_bit, endpoint_bit);
            comparison = Comparison {
                less: self.emit_xor(comparison.less, less),
                equal: self.emit_xor(comparison.equal, equal),
            };
            is_endpoint_above = self.emit_xor(is_endpoint_above, endpoint_bit);
        }
        comparison
    }

    fn merge_comparisons(&mut self, digits: &[Comparison]) -> Comparison {
        if let [only] = digits {
            return *only;
        }
        let (low, high) = digits.split_at(digits.len() / 2);
        let low = self.merge_comparisons(low);
        let high = self.merge_comparisons(high);
        let is_less_by_low_digits = self.emit_and(high.equal, low.less);
        Comparison {
            less: self.emit_xor(high.less, is_less_by_low_digits),
            equal: self.emit_and(high.equal, low.equal),
        }
    }
}
