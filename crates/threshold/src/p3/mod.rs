//! The arithmetic of profiles P3+ and P2, in which a committee of three computes on shared values.
//!
//! The nonce y, w = A·y, the key and every rejected z stay secret-shared. An attempt opens only w1,
//! uniformly masked values, the accept bit, and an accepted z.

mod enrolment;
mod key_generation;
mod mac;
mod presignature;
mod replicated_share;

pub(crate) use enrolment::{interpolate_shared_vectors, verify_enrolment};
pub(crate) use key_generation::{deal_shares, generate_key};
pub use mac::MacState;
pub(crate) use mac::{MacTag, find_other_mac_key_holder};
#[cfg(test)]
pub(crate) use presignature::INJECTED_NONCE_SEED;
pub(crate) use presignature::{
    PARALLEL_ATTEMPT_COUNT, Presignature, generate_presignatures, run_signing_attempts,
};
#[cfg(test)]
pub(crate) use replicated_share::AdditiveShare;
pub(crate) use replicated_share::ReplicatedShare;
