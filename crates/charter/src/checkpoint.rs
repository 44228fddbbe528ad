//! A daemon's signed statement that the audit log has only been appended to.

use std::{fmt, str::FromStr};

use jiff::Timestamp;
use manyseal_identity::{CharterHash, Digest, Fingerprint, SigningKey, Statement, base64::Base64};
use serde::{Deserialize, Serialize};

use crate::{Charter, CharterTerms};

/// The root of the Merkle tree over the log's first `size` entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub size: u64,
    pub root: Digest,
}

/// Identifies one version of the charter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CharterVersion {
    pub version: u32,
    pub hash: CharterHash,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cosignature {
    pub daemon: Fingerprint,
    pub size: u64,
    pub root: Digest,
    /// The signing time by the daemon's clock. Only whole seconds are signed.
    pub at: Timestamp,
    /// The daemon's charter version when it co-signed. `None` in format 1, which daemons do not
    /// produce.
    #[serde(default)]
    pub charter: Option<CharterVersion>,
    pub signature: Base64,
}

impl From<&Charter> for CharterVersion {
    fn from(charter: &Charter) -> Self {
        Self { version: charter.version, hash: charter.hash() }
    }
}

impl Checkpoint {
    pub fn create_cosignature(
        self,
        daemon: &SigningKey,
        charter: CharterVersion,
        now: Timestamp,
    ) -> Cosignature {
        let at = Timestamp::from_second(now.as_second()).unwrap_or(now);
        let charter = Some(charter);
        let signature = Base64(daemon.sign_statement(self.to_statement(at, charter)));
        Cosignature {
            daemon: daemon.fingerprint(),
            size: self.size,
            root: self.root,
            at,
            charter,
            signature,
        }
    }

    fn to_statement(self, at: Timestamp, charter: Option<CharterVersion>) -> Statement<'static> {
        Statement::Checkpoint {
            size: self.size,
            root: self.root,
            unix_time: at.as_second(),
            charter: charter.map(|charter| (charter.version, charter.hash)),
        }
    }
}

impl Cosignature {
    pub fn to_checkpoint(&self) -> Checkpoint {
        Checkpoint { size: self.size, root: self.root }
    }

    /// Returns 0, which precedes every version, for a co-signature of format 1.
    pub fn get_charter_version(&self) -> u32 {
        self.charter.map_or(0, |charter| charter.version)
    }

    /// Verifies the signature under the daemon's key in `charter`. The caller checks `self.charter`.
    #[must_use]
    pub fn verify_signature(&self, charter: &CharterTerms) -> bool {
        let statement = self.to_checkpoint().to_statement(self.at, self.charter);
        charter
            .find_daemon(self.daemon)
            .is_some_and(|(_, key)| key.verify_statement(statement, &self.signature.0))
    }
}

impl fmt::Display for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.size, self.root)
    }
}

impl FromStr for Checkpoint {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts = text
            .trim()
            .split_once(':')
            .and_then(|(size, root)| size.parse().ok().zip(root.parse().ok()));
        parts
            .map(|(size, root)| Self { size, root })
            .ok_or("expected SIZE:ROOT, as `manyseal signer status` prints it")
    }
}
