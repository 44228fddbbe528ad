//! Private sums: contributors learn the total of their vectors, and no party learns another's
//! vector. `docs/sum-protocols.md` describes the three protocols.
//!
//! This crate performs no I/O. A [`Contributor`] communicates through a [`RoundTransport`], the
//! host sums contributions with an [`Aggregator`], and the enclave and the daemons handle the
//! host's requests with a [`Helper`].
#![cfg_attr(not(feature = "contributor"), allow(dead_code))]

#[cfg(feature = "contributor")]
mod aggregator;
mod amounts;
pub mod assisted;
mod cohort;
#[cfg(feature = "contributor")]
mod commitment;
#[cfg(feature = "contributor")]
mod contributor;
#[cfg(feature = "contributor")]
pub mod files;
mod gaussian;
#[cfg(feature = "contributor")]
mod homomorphic;
mod kem;
mod message;
mod privacy;
mod protocol_error;
#[cfg(feature = "contributor")]
mod ramp;
#[cfg(feature = "contributor")]
mod round_result;
#[cfg(feature = "contributor")]
mod transport;
#[cfg(feature = "contributor")]
mod verification;
mod words;

#[cfg(feature = "contributor")]
pub use aggregator::{Admission, Aggregator, VerifiedContribution};
pub use amounts::{Amount, EncodedVector, InvalidVector, Total};
pub use assisted::{Helper, NodeRole};
pub use cohort::{
    AssistedParams, Clip, Cohort, CohortParams, InvalidCohort, MAX_COHORT_LEN, MAX_DECIMALS,
    MAX_LENGTH, Protocol,
};
#[cfg(feature = "contributor")]
pub use contributor::Contributor;
pub use message::{Message, PayloadShape, Payloads, RoundId, SignedHeader, Step, write_frame};
pub use privacy::{NoiseMode, PrivacyParams};
pub use protocol_error::ProtocolError;
#[cfg(feature = "contributor")]
pub use round_result::{RoundResult, VerifiedTotal};
pub use rust_decimal::Decimal;
#[cfg(feature = "contributor")]
pub use transport::{Error, RoundLedger, RoundTransport};
#[cfg(feature = "contributor")]
pub use verification::TotalVerification;
