//! Threshold ML-DSA, as state machines that consume and produce messages. `docs/protocol.md`
//! describes the protocols.
//!
//! A [`Coordinator`] and a [`committee::EnclaveParty`] run in the enclave, and a [`Member`] in each
//! daemon. None does any I/O: their callers carry messages over authenticated, private channels, and
//! supply time, randomness and storage.
#![cfg_attr(not(feature = "member"), allow(dead_code, unused_imports))]

pub mod ceremony;
pub mod committee;
mod confirmation;
mod coordinator;
mod identifier;
mod key;
#[cfg(feature = "member")]
mod member;
mod message;
mod p1;
mod p3;
mod record;
mod replies;
mod shamir;
#[cfg(feature = "simulator")]
pub mod simulator;
#[cfg(test)]
mod tests;

pub use confirmation::{ErasureQuorumError, ExpectedErasure};
pub use coordinator::{
    Coordinator, CoordinatorOutput, CoordinatorReport, ExclusionReason, MAX_JOBS, SigningJob,
    SigningJobError, has_capacity,
};
pub use identifier::{InstanceId, MpcSessionId, SigningSetId};
pub use manyseal_random::{Randomness, Seed, create_system_rng};
#[cfg(feature = "member")]
pub use member::{
    CommitteeKeyState, HostIndex, JournalEntry, KeyShare, KeyStore, KeyStoreEntry, Member,
    MemoryKeyStore, OutgoingMessage, ShareProvenance, StoredFile, VerifiedTotals,
    has_current_record,
};
pub use message::{Envelope, ToEnclave, ToMember, ToPeer};
pub use p3::MacState;
pub use record::{Certificate, InvalidRecord, KeyRecord, ProvenanceError};
