//! The sources of random bytes that signing and private sums share: a generator, the secret seeds that it yields,
//! and the PRF that expands a seed.

mod generator;
mod prf;
mod seed;

pub use generator::{Randomness, create_system_rng};
pub use prf::StreamPrf;
pub use seed::Seed;
