//! Storage of the charter under which a daemon joined, and of each later version.

use std::{io, path::Path};

use anyhow::{Context, ensure};
use manyseal_charter::{Charter, Document};
use zeroize::Zeroizing;

use super::Store;

pub(crate) const CHARTER_FILE: &str = "charter";
const NOT_JOINED_MESSAGE: &str = "this signer has no charter yet; see `manyseal signer join`";

pub(super) fn format_amendment_file_name(version: u64) -> String {
    format!("{CHARTER_FILE}.{version}")
}

impl Store {
    pub fn require_charter(directory: &Path) -> anyhow::Result<()> {
        ensure!(directory.join(CHARTER_FILE).exists(), NOT_JOINED_MESSAGE);
        Ok(())
    }

    /// Returns the latest adopted version, or `None` if the daemon has not joined a charter.
    pub fn load_latest_charter(&self) -> anyhow::Result<Option<Charter>> {
        resolve_latest_charter(|name| self.read_file(name))
    }

    pub fn load_required_charter(&self) -> anyhow::Result<Charter> {
        self.load_latest_charter()?.context(NOT_JOINED_MESSAGE)
    }

    /// Returns the document of each stored version, oldest first.
    pub fn load_charter_versions(&self) -> anyhow::Result<Vec<Document>> {
        let files = self
            .list_charter_files()?
            .into_iter()
            .filter_map(|name| self.read_file(&name).transpose());
        files.map(|json| Ok(Document::from_json(json?)?)).collect()
    }

    /// Fails if a stored charter lists this daemon or has been amended. Until then the daemon can
    /// pair again, because it cannot hold a share.
    pub fn require_daemon_not_in_charter(&self) -> anyhow::Result<()> {
        let Some(charter) = self.load_latest_charter()? else { return Ok(()) };
        let is_unlisted = charter.find_daemon(self.identity.fingerprint()).is_none()
            && self.load_charter_versions()?.len() == 1;
        ensure!(
            is_unlisted,
            "this signer has joined charter {}; use another --dir",
            charter.hash()
        );
        Ok(())
    }

    /// Stores `charter` as the trust anchor. Does nothing if it is already the latest version.
    pub fn pin_charter(&self, charter: &Charter) -> anyhow::Result<()> {
        if self.load_latest_charter()?.is_none_or(|pinned| pinned.hash() != charter.hash()) {
            self.require_daemon_not_in_charter()?;
            self.replace_file(CHARTER_FILE, charter.document().to_json().as_bytes())?;
        }
        Ok(())
    }

    /// Returns the file name of each version. Those that predate the pinned charter do not exist.
    pub(super) fn list_charter_files(&self) -> anyhow::Result<Vec<String>> {
        let versions = 2..=self.load_latest_charter()?.map_or(0, |charter| charter.version.into());
        Ok([CHARTER_FILE.into()]
            .into_iter()
            .chain(versions.map(format_amendment_file_name))
            .collect())
    }
}

/// Returns the latest charter, by verifying the chain of amendments from the pinned charter.
pub(crate) fn resolve_latest_charter(
    read_file: impl Fn(&str) -> io::Result<Option<Zeroizing<Vec<u8>>>>,
) -> anyhow::Result<Option<Charter>> {
    let Some(pinned) = read_file(CHARTER_FILE)? else { return Ok(None) };
    let mut charter = Charter::from_json(&pinned)?;
    while let Some(next) = read_file(&format_amendment_file_name(u64::from(charter.version) + 1))? {
        charter = charter.apply_amendment(&Document::from_json(&next)?)?;
    }
    Ok(Some(charter))
}
