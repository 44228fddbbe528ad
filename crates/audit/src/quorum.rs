//! The number of co-signatures that a verifier requires on the audit log.
//!
//! A key tolerates T − 1 faulty members. The charter does not list keys, and the host can hide a
//! key or a record, so the verifier assumes the highest T that its charter permits. Computation
//! parties never count: a key without a committee is safe even if all of them are faulty.

use manyseal_charter::{CharterTerms, MAX_MEMBERS, Name};
use manyseal_identity::Fingerprint;

/// The members of one charter, and how many of them must co-sign.
#[derive(Clone, Copy)]
pub struct WitnessQuorum<'a> {
    charter: &'a CharterTerms,
    required_count: usize,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "{cosigned_count} members have co-signed the log, and it takes {required_count}. \
     Missing under version {charter_version} of the charter: {}",
    manyseal_content::format_list(.missing)
)]
pub struct MissingWitnesses {
    pub cosigned_count: usize,
    pub required_count: usize,
    pub charter_version: u32,
    pub missing: Vec<Name>,
}

impl<'a> WitnessQuorum<'a> {
    /// `highest_threshold` is the highest T of any key, if the verifier knows it from a source
    /// other than the host. Without it, the highest T that `charter` permits is required.
    pub fn new(charter: &'a CharterTerms, highest_threshold: Option<usize>) -> Self {
        let highest_possible = charter.members.len().min(MAX_MEMBERS);
        Self { charter, required_count: highest_threshold.unwrap_or(highest_possible).max(1) }
    }

    /// Raises `required_count` to `threshold`, which may come from the host. `threshold` is first
    /// capped at the number of members, and then raised to at least 2.
    pub fn with_minimum(self, threshold: usize) -> Self {
        let minimum = threshold.min(self.charter.members.len()).max(2);
        Self { required_count: self.required_count.max(minimum), ..self }
    }

    pub fn required_count(self) -> usize {
        self.required_count
    }

    /// Returns the members for which `has_cosigned` is false.
    pub fn list_missing_witnesses(self, has_cosigned: impl Fn(Fingerprint) -> bool) -> Vec<Name> {
        let missing =
            self.charter.members.iter().filter(|(_, key)| !has_cosigned(key.fingerprint()));
        missing.map(|(name, _)| name.clone()).collect()
    }

    pub fn check_cosignatures(
        self,
        has_cosigned: impl Fn(Fingerprint) -> bool,
    ) -> Result<(), MissingWitnesses> {
        let missing = self.list_missing_witnesses(has_cosigned);
        let cosigned_count = self.charter.members.len() - missing.len();
        if cosigned_count >= self.required_count {
            return Ok(());
        }
        Err(MissingWitnesses {
            cosigned_count,
            required_count: self.required_count,
            charter_version: self.charter.version,
            missing,
        })
    }
}
