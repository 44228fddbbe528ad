//! Simulates an SGX platform and Intel's services. It generates well-formed DCAP v3 quotes under
//! its own root certificate.
//!
//! The simulator provides no measurement and no isolation: it reports its configured `measurement`.

mod collateral;
mod pki;
mod quote;

use std::{error::Error, io, path::PathBuf, thread, time::Duration};

use jiff::{SignedDuration, Timestamp};
use manyseal_identity::{Digest, base64::Base64};
use serde::{Deserialize, Serialize};

use crate::{Binding, Evidence, Platform, Policy, TcbStatus};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

/// Equal to the lifetime of Intel's collateral.
const COLLATERAL_LIFETIME: SignedDuration = SignedDuration::from_hours(30 * 24);

/// A simulated platform. Its serialised form is the platform file, which contains the root's
/// private key.
#[derive(Clone, Serialize, Deserialize)]
pub struct SimulatedPlatform {
    pub measurement: Digest,
    pki: pki::Pki,
    #[serde(skip)]
    pub fault: Option<Fault>,
    /// Quoting blocks while this file exists, as it does on real hardware while the PCCS is down.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outage_file: Option<PathBuf>,
}

/// An injected platform fault that verifiers must refuse.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    DebugEnclave,
    OtherQuotingEnclave,
    OutOfDateTcb,
    RevokedTcb,
    RevokedCertificate,
    /// The TCB info gives the platform this status, with these advisory ids.
    Advisories(TcbStatus, &'static [&'static str]),
}

impl SimulatedPlatform {
    pub fn new_random() -> io::Result<Self> {
        let pki = pki::Pki::new_random().map_err(io::Error::other)?;
        Ok(Self {
            measurement: crate::compute_simulated_measurement(),
            pki,
            fault: None,
            outage_file: None,
        })
    }

    /// Returns a policy that accepts only this platform.
    pub fn create_policy(&self) -> Policy {
        Policy {
            test_root: Some(self.pki.root.certificate.clone()),
            ..Policy::new(vec![self.measurement])
        }
    }

    /// Returns collateral as JSON, in Intel's format, that is valid from a day before `now` until
    /// `next_update`.
    pub fn create_collateral(&self, now: Timestamp, next_update: Timestamp) -> io::Result<String> {
        let collateral =
            collateral::generate_collateral(self, now, next_update).map_err(io::Error::other)?;
        Ok(serde_json::to_string(&collateral)?)
    }

    pub fn create_evidence(&self, binding: &Binding, now: Timestamp) -> io::Result<Evidence> {
        Ok(Evidence {
            quote: Base64(self.create_quote(binding)?),
            collateral: self.create_collateral(now, now + COLLATERAL_LIFETIME)?,
        })
    }
}

impl Platform for SimulatedPlatform {
    fn create_quote(&self, binding: &Binding) -> io::Result<Vec<u8>> {
        while self.outage_file.as_ref().is_some_and(|path| path.exists()) {
            thread::sleep(Duration::from_millis(20));
        }
        quote::generate_quote(self, binding.to_report_data()).map_err(io::Error::other)
    }

    fn get_collateral(&self, now: Timestamp) -> io::Result<Option<String>> {
        self.create_collateral(now, now + COLLATERAL_LIFETIME).map(Some)
    }
}
