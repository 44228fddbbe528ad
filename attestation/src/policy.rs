//! The attestation policy, which specifies the enclaves that a charter accepts.

use manyseal_identity::{Digest, base64::Base64};
use serde::{Deserialize, Serialize};

use crate::AdvisoryId;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Policy {
    /// The accepted values of MRENCLAVE. A charter lists at least one.
    pub measurements: Vec<Digest>,
    pub statuses: Vec<TcbStatus>,
    /// Advisories that are accepted although the enclave does not mitigate them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub advisories: Vec<AdvisoryId>,
    /// The root certificate of a simulated platform, trusted instead of Intel's root. Anyone who
    /// has that platform's file can then impersonate the enclave.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub test_root: Option<Base64>,
}

/// Intel's status for a platform's firmware and configuration. `Revoked` can never be accepted.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
    strum::VariantNames,
)]
pub enum TcbStatus {
    UpToDate,
    SWHardeningNeeded,
    ConfigurationNeeded,
    ConfigurationAndSWHardeningNeeded,
    OutOfDate,
    OutOfDateConfigurationNeeded,
}

impl Policy {
    /// Returns a policy that accepts `measurements` on real, up-to-date hardware.
    pub fn new(measurements: Vec<Digest>) -> Self {
        let statuses = vec![TcbStatus::UpToDate, TcbStatus::SWHardeningNeeded];
        Self { measurements, statuses, advisories: Vec::new(), test_root: None }
    }

    pub fn is_simulated(&self) -> bool {
        self.test_root.is_some()
    }
}
