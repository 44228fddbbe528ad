//! Intel's security advisories, and which of them an accepted platform may have.
//!
//! `SWHardeningNeeded` means that the platform is safe only for an enclave that mitigates each
//! listed advisory in software. The status alone is therefore not sufficient to accept a platform.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{Policy, TcbStatus};

/// Load Value Injection. Its mitigation needs a special compiler for Gramine, glibc and the
/// enclave's own code.
const LOAD_VALUE_INJECTION: &str = "INTEL-SA-00334";
/// Gramine 1.9 mitigates these advisories in `pal/src/host/linux-sgx/enclave_framework.c`.
const MITIGATED_BY_GRAMINE: [&str; 2] = ["INTEL-SA-00615", "INTEL-SA-00657"];
/// Advisories about hyper-threading, integrated graphics and undervolting. They depend on firmware
/// settings, which a policy accepts by listing a status that includes `Configuration`.
const CONFIGURATION_ADVISORIES: [&str; 3] = ["INTEL-SA-00161", "INTEL-SA-00219", "INTEL-SA-00289"];

/// The id of an advisory that a policy accepts explicitly, such as `INTEL-SA-00828`. The id of Load
/// Value Injection is not a valid value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct AdvisoryId(String);

impl Policy {
    /// Returns the `advisories` that this policy does not accept for a platform with `status`.
    pub fn find_refused_advisories(&self, status: TcbStatus, advisories: &[String]) -> Vec<String> {
        advisories.iter().filter(|id| !self.accepts_advisory(status, id)).cloned().collect()
    }

    fn accepts_advisory(&self, status: TcbStatus, id: &str) -> bool {
        let is_implied_by_status = match status {
            TcbStatus::UpToDate | TcbStatus::SWHardeningNeeded => false,
            TcbStatus::ConfigurationNeeded | TcbStatus::ConfigurationAndSWHardeningNeeded => {
                CONFIGURATION_ADVISORIES.contains(&id)
            }
            // A policy that lists one of these statuses accepts unpatched vulnerabilities.
            TcbStatus::OutOfDate | TcbStatus::OutOfDateConfigurationNeeded => true,
        };
        id != LOAD_VALUE_INJECTION
            && (is_implied_by_status
                || MITIGATED_BY_GRAMINE.contains(&id)
                || self.advisories.iter().any(|accepted| accepted.0 == id))
    }
}

impl FromStr for AdvisoryId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_number = |digits: &str| {
            (5..=8).contains(&digits.len()) && digits.bytes().all(|byte| byte.is_ascii_digit())
        };
        if !text.strip_prefix("INTEL-SA-").is_some_and(is_number) {
            Err("expected the id of an Intel advisory, such as INTEL-SA-00828".into())
        } else if text == LOAD_VALUE_INJECTION {
            Err(format!(
                "{text} (Load Value Injection) cannot be accepted, because it lets the host read the \
                 enclave's secrets; use a processor without that vulnerability"
            ))
        } else {
            Ok(Self(text.into()))
        }
    }
}

impl TryFrom<String> for AdvisoryId {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for AdvisoryId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
