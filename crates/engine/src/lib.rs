//! Computation by three parties, of which one may be malicious (Furukawa, Lindell, Nof and Weinstein,
//! Eurocrypt 2017, with conversions as in ABY3).
//!
//! A secret is x₀ + x₁ + x₂, over bits or mod q, and party i holds the shares xᵢ and xᵢ₊₁. A party
//! therefore has its first share in common with the previous party, and its second share with the
//! next party. Every pair in this crate is in that order.
//!
//! The protocols are `async` only so that they can be written as sequential code. They do no I/O
//! and need no runtime: the caller transfers messages through a [`Link`], and polls the futures.
//! After an [`Abort`], the engine and all values derived from its keys must be dropped.

mod bits;
mod conversion;
mod link;
mod opening;
mod prf;
#[cfg(test)]
mod tests;
mod triples;
mod vector;

pub use bits::SharedWord;
pub use link::{Abort, Link, Neighbour, ProtocolStep, RoundMessage};
use manyseal_secret::SecretBuffer;
pub use prf::Prf;
pub use triples::Triples;
use triples::{Triple, TripleBuffer};
pub use vector::SharedVector;

/// One party's state in one computation.
pub struct Engine {
    position: usize,
    link: Link,
    /// Both holders of a share sample it from the same PRF stream, in the same order.
    streams: [Prf; 2],
    triple_buffer: TripleBuffer,
    /// A reusable buffer for generating triples.
    unverified_triples: SecretBuffer<Triple>,
}

impl Engine {
    /// `keys` are the PRF keys shared with the previous and the next party, and must never be
    /// reused.
    pub fn new(position: usize, link: Link, keys: [&[u8; 32]; 2]) -> Self {
        Self {
            position,
            link,
            streams: keys.map(Prf::new),
            triple_buffer: TripleBuffer::default(),
            unverified_triples: SecretBuffer::default(),
        }
    }

    /// Returns this party's position, from 0 to 2.
    pub fn position(&self) -> usize {
        self.position
    }

    /// Returns the PRF stream that this party shares with each neighbour. The other neighbour
    /// cannot compute that stream.
    pub fn streams(&mut self) -> &mut [Prf; 2] {
        &mut self.streams
    }
}
