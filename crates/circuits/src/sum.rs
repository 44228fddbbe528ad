//! Computes a + b + c mod q, which converts between Boolean and arithmetic shares in both
//! directions.
//!
//! Each addition also adds 2²³ − q, so that a carry occurs exactly when the sum reaches q. Without
//! a carry, the offset is removed again by adding 1 and subtracting 2¹³.

use std::sync::LazyLock;

use manyseal_mldsa::field::{self, Q};

use crate::{
    Circuit, Q_BITS,
    builder::{Bit, CircuitBuilder},
};

const CARRY_OFFSET: i32 = (1 << Q_BITS) - Q;

/// Takes three residues, each encoded by [`encode_summand`], and outputs their sum mod q.
pub static CIRCUIT: LazyLock<Circuit> = LazyLock::new(|| {
    let mut builder = CircuitBuilder::default();
    let [a, b, c] = [(); 3].map(|()| builder.add_secret_input(Q_BITS));
    let first = builder.add_integers(&a, &b, Bit::Constant(true));
    let is_below_q = builder.emit_not(first[Q_BITS]);
    // The next addition adds the 1 as its carry-in, which saves a carry chain over 13 low bits.
    let first = builder.add_constant_if(&first[..Q_BITS], -(CARRY_OFFSET + 1), is_below_q);
    let second = builder.add_integers(&first, &c, is_below_q);
    let is_below_q = builder.emit_not(second[Q_BITS]);
    let sum = builder.add_constant_if(&second[..Q_BITS], -CARRY_OFFSET, is_below_q);
    builder.into_circuit(&sum)
});

/// Adds `CARRY_OFFSET` in the clear to summands 1 and 2. Summand 1 is also decremented mod q, and
/// the circuit adds the 1 back. That summand therefore ranges from 1 to q, and 2¹³ can always be
/// subtracted.
pub fn encode_summand(summand_index: usize, residue: i32) -> i32 {
    match summand_index {
        0 => residue,
        1 => field::add_q_if_negative(residue - 1) + CARRY_OFFSET,
        _ => residue + CARRY_OFFSET,
    }
}
