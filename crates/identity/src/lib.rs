//! Identifiers and identities: digests, and the signing keys of users and programs.

mod algorithm;
pub mod base64;
mod digest;
mod identifier;
mod key_file;
mod passkey;
#[cfg(feature = "sqlx")]
mod postgres;
mod signing_key;
mod statement;
mod verifying_key;

pub use algorithm::Algorithm;
pub use digest::{Digest, InvalidDigest};
pub use identifier::{
    CharterHash, CohortId, Fingerprint, JobId, KeyId, ProposalId, RecordHash, RequestId,
};
pub use key_file::{InvalidKey, to_pem};
pub use passkey::{Assertion, Passkey, PasskeyKey, Proof};
use serde::{Deserialize, Serialize};
pub use signing_key::SigningKey;
pub use statement::Statement;
pub use verifying_key::VerifyingKey;

/// An endpoint of a channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Party {
    Enclave,
    /// A member or a computation party.
    Daemon(Fingerprint),
}
