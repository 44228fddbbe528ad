//! Rejection sampling of a private key's coefficients.

use manyseal_mldsa::Level;

use crate::{Circuit, builder::CircuitBuilder, integer::compute_bit_width};

pub fn get_input_width(level: Level) -> usize {
    compute_bit_width(2 * level.eta() + 1)
}

/// Builds a circuit that takes a uniform candidate and outputs whether the candidate exceeds 2η.
/// For accepted candidates, η − candidate is uniform on [−η, η], as FIPS 204 requires.
pub fn build_circuit(level: Level) -> Circuit {
    let mut builder = CircuitBuilder::default();
    let candidate = builder.add_secret_input(get_input_width(level));
    let is_rejected = builder.compare_at_least(&candidate, 2 * level.eta() + 1);
    builder.into_circuit(&[is_rejected])
}
