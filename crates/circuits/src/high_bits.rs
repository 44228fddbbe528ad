//! HighBits (FIPS 204, Algorithm 37) of a sum of three additive shares, computed as ⌊(δ·w + (q −
//! 1)/2) / q⌋ mod δ.
//!
//! The holder of each share divides δ·share by q in the clear. The circuit only adds the quotients
//! and ⌊sum of the remainders / q⌋.

use std::sync::LazyLock;

use manyseal_mldsa::{
    Level,
    field::{self, Q},
};

use crate::{Circuit, Q_BITS, builder::CircuitBuilder, integer::compute_bit_width};

/// Returns the circuit for `level`. Its inputs are the results of [`divide_share`] for the three
/// shares, each in [`get_input_width`] bits.
pub fn get_circuit(level: Level) -> &'static Circuit {
    static CIRCUITS: LazyLock<[Circuit; 3]> = LazyLock::new(|| Level::ALL.map(build_circuit));
    &CIRCUITS[level as usize]
}

pub fn get_input_width(level: Level) -> usize {
    Q_BITS + compute_bit_width(level.delta())
}

/// Divides δ·`share` by q. Returns the remainder in the low [`Q_BITS`] bits, and the quotient mod δ
/// in the bits above. Share 0 also adds the rounding offset minus 1; the circuit's bounds
/// compensate for that 1.
pub fn divide_share(level: Level, share_index: usize, share: i32) -> i32 {
    let scaled = level.delta() * share + i32::from(share_index == 0) * (Q / 2 - 1);
    let quotient = field::divide_by_q(scaled);
    (scaled - quotient * Q) | (quotient & ((quotient - level.delta()) >> 31)) << Q_BITS
}

fn build_circuit(level: Level) -> Circuit {
    let mut builder = CircuitBuilder::default();
    let shares = [(); 3].map(|()| builder.add_secret_input(get_input_width(level)));
    let remainders = builder.add_three_integers(shares.each_ref().map(|share| &share[..Q_BITS]));
    let mut high = shares[0][Q_BITS..].to_vec();
    // q − 1 has 13 trailing zero bits, so a comparison with q − 1 needs fewer gates than with q.
    for (share, bound) in shares[1..].iter().zip([Q - 1, 2 * Q - 1]) {
        let carry = builder.compare_at_least(&remainders, bound);
        let sum = builder.add_integers(&high, &share[Q_BITS..], carry);
        high = builder.reduce_once(&sum, level.delta());
    }
    builder.into_circuit(&high)
}
