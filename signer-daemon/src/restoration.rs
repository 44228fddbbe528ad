//! Keeps a restored daemon idle until it holds the charter version that its owner expects.
//!
//! A backup contains the charter that was current when it was made. A host that withholds the later
//! versions could otherwise make the daemon work for requesters, approvers, administrators and
//! enclaves that have since been removed.

use std::sync::Mutex;

use anyhow::{Context, ensure};
use jiff::Timestamp;
use manyseal_identity::CharterHash;
use manyseal_wire::HostToDaemon;
use serde::{Deserialize, Serialize};

use crate::{Store, lock_mutex};

pub(crate) const RESTORATION_FILE: &str = "restoration";
const FORMAT: u32 = 1;

/// The immutable record that `manyseal signer restore` stores in the new directory.
#[derive(Serialize, Deserialize)]
pub struct Restoration {
    format: u32,
    pub expected_charter: CharterHash,
    /// The daemon has no record of the votes and cancellations that it received before this time.
    pub restored_at: Timestamp,
}

impl Restoration {
    pub(crate) fn new(expected_charter: CharterHash, restored_at: Timestamp) -> Self {
        Self { format: FORMAT, expected_charter, restored_at }
    }

    fn from_json(json: &[u8]) -> anyhow::Result<Self> {
        let restoration: Self = serde_json::from_slice(json)?;
        let format = restoration.format;
        ensure!(
            format == FORMAT,
            "the restoration record has format {format}, and this release reads format {FORMAT}"
        );
        Ok(restoration)
    }
}

impl Store {
    /// Returns `None` unless the directory was restored from a backup.
    pub fn load_restoration(&self) -> anyhow::Result<Option<Restoration>> {
        let json = self.read_file(RESTORATION_FILE)?;
        let restoration = json.map(|json| Restoration::from_json(&json)).transpose();
        restoration.with_context(|| format!("cannot read the file `{RESTORATION_FILE}`"))
    }

    /// Returns the hash given as `--expect`, unless it is the hash of a stored charter version.
    pub fn find_awaited_charter(&self) -> anyhow::Result<Option<CharterHash>> {
        let Some(Restoration { expected_charter, .. }) = self.load_restoration()? else {
            return Ok(None);
        };
        let is_stored = self
            .load_charter_versions()?
            .iter()
            .any(|charter| charter.charter_hash() == expected_charter);
        Ok((!is_stored).then_some(expected_charter))
    }
}

/// The awaited charter's hash, shared by the connections and the console. The gate opens when that
/// charter is stored, and never closes again.
pub(crate) struct RestoredCharterGuard(Mutex<Option<CharterHash>>);

impl RestoredCharterGuard {
    pub(crate) fn from_store(store: &Store) -> anyhow::Result<Self> {
        let awaited_charter = store.find_awaited_charter()?;
        if let Some(hash) = awaited_charter {
            tracing::warn!(%hash, "restored from a backup; idle until this charter is stored");
        }
        Ok(Self(awaited_charter.into()))
    }

    pub(crate) fn is_open(&self) -> bool {
        lock_mutex(&self.0).is_none()
    }

    /// Opens the gate if `hash` is the awaited one. Must be called for each stored charter version.
    pub(crate) fn handle_charter_stored(&self, hash: CharterHash) {
        lock_mutex(&self.0).take_if(|awaited| *awaited == hash);
    }

    /// Returns true if `frame` may be processed. A closed gate allows only the frames for login,
    /// keep-alive, status and amendments. It drops quotes and packets, so the daemon has no channel
    /// to any other party.
    pub(crate) fn is_frame_allowed(&self, frame: &HostToDaemon) -> bool {
        self.is_open()
            || matches!(
                frame,
                HostToDaemon::Challenge { .. }
                    | HostToDaemon::LoginAccepted
                    | HostToDaemon::Disconnect(_)
                    | HostToDaemon::Heartbeat(_)
                    | HostToDaemon::KeyInventory(_)
                    | HostToDaemon::Amendment(_)
            )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A restoration record of format 1, which every later release must parse.
    const FORMAT_1: &str = r#"{"format":1,"expected_charter":"0101010101010101010101010101010101010101010101010101010101010101","restored_at":"2030-01-31T09:30:00Z"}"#;

    #[test]
    fn opens_format_1_and_refuses_a_later_format() {
        let restoration = Restoration::from_json(FORMAT_1.as_bytes()).unwrap();
        assert_eq!(restoration.expected_charter, CharterHash([1; 32]));
        assert_eq!(serde_json::to_string(&restoration).unwrap(), FORMAT_1);
        assert!(Restoration::from_json(FORMAT_1.replace(":1,", ":2,").as_bytes()).is_err());
    }

    #[test]
    fn reads_restoration_of_format_1_store() {
        let snapshot = crate::test_support::RestoredSnapshot::open();
        let restoration = snapshot.store.load_restoration().unwrap().unwrap();
        let stored = snapshot.store.read_file(RESTORATION_FILE).unwrap().unwrap();
        assert_eq!(serde_json::to_vec(&restoration).unwrap(), *stored);
        assert_eq!(snapshot.store.find_awaited_charter().unwrap(), None);
    }
}
