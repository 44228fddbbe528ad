//! The parts of ML-DSA that are not linear mod q, as Boolean circuits.
//!
//! The circuits are bit-sliced: a wire is a row of words, and each bit of a word belongs to a
//! different coefficient. They are independent of the secret-sharing scheme: they run on any
//! [`Word`] for which XOR is local, and pass each layer of AND gates to a [`Multiplier`].

mod builder;
pub mod candidate;
mod circuit;
pub mod conjunction;
pub mod high_bits;
mod integer;
pub mod interval;
pub mod sum;
mod wires;

pub use circuit::{Circuit, Multiplier, Word};
pub use wires::{LANES, Wires};

/// The number of bits in a residue mod q.
pub const Q_BITS: usize = 23;
