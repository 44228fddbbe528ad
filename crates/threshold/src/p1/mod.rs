//! The arithmetic of profile P1, in which the enclave coordinates.
//!
//! For slot n, signer i's nonce share is PRF(eᵢ, n) + Σ_{j>i} PRF(kᵢⱼ, n) − Σ_{j<i} PRF(kⱼᵢ, n),
//! and its signature share is the nonce share plus c·λᵢ·sᵢ. The pair masks cancel in the sum of all
//! signature shares. The enclave, which knows every eᵢ, replaces the remaining masks with a nonce
//! sampled exactly as in FIPS 204.

mod blame;
mod mask;
mod nonce_share;
mod pool;
mod presignature;
mod signing_set;

pub(crate) use blame::BlameEvidence;
pub(crate) use nonce_share::NonceShareGenerator;
pub(crate) use pool::{SlotGenerator, SlotPool};
#[cfg(test)]
pub(crate) use presignature::INJECTED_NONCE_SEED;
pub(crate) use presignature::{PresignatureGenerator, SigningAttempt};
pub(crate) use signing_set::SigningSet;
