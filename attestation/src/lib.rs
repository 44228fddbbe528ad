//! SGX DCAP quotes, which bind an enclave's channel key to its code.
//!
//! The `verify` feature adds the verifier and `simulate` the simulated platform. An enclave that is
//! built for real hardware needs neither.

mod advisory;
#[cfg(feature = "verify")]
mod checklist;
#[cfg(feature = "verify")]
pub mod collateral;
mod gramine;
mod policy;
#[cfg(feature = "verify")]
mod sigstruct;
#[cfg(feature = "simulate")]
pub mod simulated;
#[cfg(feature = "verify")]
mod verify;

use std::io;

pub use advisory::AdvisoryId;
#[cfg(feature = "verify")]
pub use checklist::{CheckOutcome, CheckResult, CheckSubject, Checklist};
pub use gramine::Gramine;
use jiff::Timestamp;
use manyseal_identity::{Digest, Fingerprint, base64::Base64};
pub use policy::{Policy, TcbStatus};
use serde::{Deserialize, Serialize};
#[cfg(feature = "verify")]
pub use sigstruct::{InvalidSigstruct, SignerIdentity, Sigstruct};
#[cfg(feature = "verify")]
pub use verify::{Appraisal, AttestedEnclave, ExpectedClaims, Report};

/// MRSIGNER on the simulated platform. The value only labels a quote as simulated; the check of the
/// root certificate is what refuses such a quote.
#[cfg(feature = "verify")]
const SIMULATED_SIGNER: [u8; 32] = *b"simulated: not signed by anybody";

/// Returns the default MRENCLAVE of the simulated platform, which no real enclave has.
pub fn compute_simulated_measurement() -> Digest {
    Digest::compute_tagged_digest("simulated enclave", &[])
}

/// A quote, and Intel's collateral for it as JSON.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Evidence {
    pub quote: Base64,
    pub collateral: String,
}

/// The values that a quote binds to an enclave: its channel key, and the verifier's fresh nonce.
#[derive(Clone, Copy, Debug)]
pub struct Binding {
    pub channel_key: Fingerprint,
    pub nonce: Digest,
}

impl Binding {
    pub fn to_report_data(&self) -> [u8; 64] {
        let mut data = [0; 64];
        data[..32].copy_from_slice(
            &Digest::compute_tagged_digest("channel key", &[&self.channel_key.0]).0,
        );
        data[32..].copy_from_slice(&self.nonce.0);
        data
    }
}

/// The platform that an enclave runs on.
pub trait Platform {
    fn create_quote(&self, binding: &Binding) -> io::Result<Vec<u8>>;

    /// Returns a simulated platform's collateral. Real platforms return `None`, because the host
    /// fetches their collateral from Intel.
    fn get_collateral(&self, _now: Timestamp) -> io::Result<Option<String>> {
        Ok(None)
    }
}
