//! Unsigned integer arithmetic in a circuit, least significant bit first.
//!
//! The adders are ripple-carry, which minimises the gate count. Their depth is acceptable because
//! these circuits run during precomputation.

use crate::builder::{Bit, CircuitBuilder, ZERO};

/// Returns the number of bits needed for the values `0..value_count`.
pub(crate) const fn compute_bit_width(value_count: i32) -> usize {
    (value_count - 1).ilog2() as usize + 1
}

pub(crate) fn encode_constant(value: i32, width: usize) -> Vec<Bit> {
    (0..width).map(|n| Bit::Constant(value >> n & 1 == 1)).collect()
}

impl CircuitBuilder {
    /// A full adder. Returns the sum bit and the carry bit.
    fn add_bits(&mut self, a: Bit, b: Bit, c: Bit) -> (Bit, Bit) {
        let a_differs = self.emit_xor(a, c);
        let b_differs = self.emit_xor(b, c);
        let both_differ = self.emit_and(a_differs, b_differs);
        (self.emit_xor(a_differs, b), self.emit_xor(both_differ, c))
    }

    /// Returns a + b + carry, one bit wider than the wider operand.
    pub(crate) fn add_integers(&mut self, a: &[Bit], b: &[Bit], mut carry: Bit) -> Vec<Bit> {
        let mut sum = Vec::new();
        for n in 0..a.len().max(b.len()) {
            let [a, b] = [a, b].map(|bits| bits.get(n).copied().unwrap_or(ZERO));
            let (bit, next_carry) = self.add_bits(a, b, carry);
            sum.push(bit);
            carry = next_carry;
        }
        [sum, vec![carry]].concat()
    }

    /// Returns a + b + c. All three operands must have the same width.
    pub(crate) fn add_three_integers(&mut self, [a, b, c]: [&[Bit]; 3]) -> Vec<Bit> {
        let (sums, carries): (Vec<_>, Vec<_>) =
            (0..a.len()).map(|n| self.add_bits(a[n], b[n], c[n])).unzip();
        self.add_integers(&sums, &[vec![ZERO], carries].concat(), ZERO)
    }

    /// Returns a bit that is set if x ≥ `bound`, for a positive `bound`. Trailing zero bits of
    /// `bound` need no gates.
    pub(crate) fn compare_at_least(&mut self, x: &[Bit], bound: i32) -> Bit {
        self.add_integers(x, &encode_constant(-bound, x.len()), ZERO)[x.len()]
    }

    /// Returns x + `value` if `condition` is set and x otherwise, truncated to the width of `x`.
    pub(crate) fn add_constant_if(&mut self, x: &[Bit], value: i32, condition: Bit) -> Vec<Bit> {
        let addend =
            encode_constant(value, x.len()).into_iter().map(|bit| self.emit_and(bit, condition));
        let addend = Vec::from_iter(addend);
        self.add_integers(x, &addend, ZERO)[..x.len()].into()
    }

    /// Returns x mod `modulus`, for x < 2·`modulus`.
    pub(crate) fn reduce_once(&mut self, x: &[Bit], modulus: i32) -> Vec<Bit> {
        let needs_reduction = self.compare_at_least(x, modulus);
        self.add_constant_if(&x[..compute_bit_width(modulus)], -modulus, needs_reduction)
    }

    /// Returns one bit for each possible value of `x`. Only the bit at index `x` is set.
    pub(crate) fn encode_one_hot(&mut self, x: &[Bit]) -> Vec<Bit> {
        x.iter().fold(vec![Bit::Constant(true)], |lower, &bit| {
            // Exactly one bit of `lower` is set, so the product for `lower[0]` is the XOR of `bit`
            // and the other products, and needs no AND gate.
            let mut with_bit =
                Vec::from_iter(lower[1..].iter().map(|&low| self.emit_and(low, bit)));
            with_bit.insert(
                0,
                with_bit.iter().fold(bit, |rest, &product| self.emit_xor(rest, product)),
            );
            let without_bit =
                lower.iter().zip(&with_bit).map(|(&low, &with_bit)| self.emit_xor(low, with_bit));
            [without_bit.collect(), with_bit].concat()
        })
    }
}
