//! ML-DSA (FIPS 204), split into the operations that a threshold signer needs.
//!
//! This crate has no single-party signing function. [`FullPublicKey`] commits to a nonce and checks
//! a response; [`NttVector`] represents shares and masks; [`PublicKey`] verifies signatures, with
//! an implementation that shares no arithmetic with the rest of this crate.
//!
//! No branch or address depends on a secret, except to discard a rejected sample.

mod attempt;
mod bit_pack;
pub mod field;
mod full_public_key;
mod level;
mod ntt;
mod ntt_vector;
mod possession;
mod private_key;
mod product;
mod public_key;
mod rounding;
mod sample;
mod simd;
mod uniform_sum;
mod vector;
mod xof;

pub use attempt::{AttemptOutcome, Challenge, Commitment};
pub use full_public_key::FullPublicKey;
pub use level::Level;
pub use ntt_vector::{MalformedVector, NttVector};
pub use possession::{ChallengeInput, PossessionStatement};
pub use private_key::InvalidPrivateKey;
pub use public_key::{ContextTooLong, InvalidPublicKey, MAX_CONTEXT_LEN, Mu, MuHasher, PublicKey};
pub use sample::expand_mask;
pub use simd::detect_instruction_set;
pub use uniform_sum::UniformSum;
pub use vector::Vector;
pub use xof::shake256;

/// The number of coefficients in a polynomial.
pub const N: usize = 256;
