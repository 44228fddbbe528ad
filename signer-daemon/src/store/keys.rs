//! Storage of a daemon's key shares, the proofs of their records, and its committee key state.

use std::io;

use manyseal_api::KeyPublication;
use manyseal_charter::{CeremonySummary, Charter};
use manyseal_files as files;
use manyseal_identity::{Digest, KeyId, ProposalId, RecordHash, base64::Base64};
use manyseal_mldsa::NttVector;
use manyseal_threshold::{
    Certificate, CommitteeKeyState, JournalEntry, KeyRecord, KeyShare, KeyStore, KeyStoreEntry,
    ShareProvenance, StoredFile,
};
use zeroize::Zeroizing;

use super::{Store, charters::format_amendment_file_name};
use crate::{journal::JournalEvent, lock_mutex};

const SHARES_DIRECTORY: &str = "shares";
const COMMITTEE_STATE_DIRECTORY: &str = "offices";
pub(super) const KEY_DIRECTORIES: [&str; 2] = [SHARES_DIRECTORY, COMMITTEE_STATE_DIRECTORY];
/// The extension of an empty marker that is named after a retired record.
const RETIRED_EXTENSION: &str = "retired";
/// The extensions of the files that accompany a share: its provenance and its certificate.
const PROOF_EXTENSIONS: [&str; 2] = ["proposals", "certificate"];
/// The extension of a key's list of dealings, which is named by the key's id.
const DEALINGS_EXTENSION: &str = "dealings";

fn format_share_file_name(id: impl Into<Digest>, extension: &str) -> String {
    format!("{SHARES_DIRECTORY}/{}.{extension}", id.into())
}

pub(super) fn format_key_file_name(stored: StoredFile) -> String {
    match stored {
        StoredFile::Share(proposal) => format_share_file_name(proposal, "share"),
        StoredFile::CommitteeState(record) => {
            format!("{COMMITTEE_STATE_DIRECTORY}/{record}.office")
        }
    }
}

pub(crate) fn decode_key_share(bytes: &[u8]) -> io::Result<KeyShare> {
    let (record, share) = postcard::take_from_bytes(bytes).map_err(io::Error::other)?;
    Ok(KeyShare {
        record: KeyRecord::from_bytes(record).map_err(io::Error::other)?,
        share: NttVector::from_bytes(share).map_err(io::Error::other)?,
    })
}

impl Store {
    /// Returns the hashes of the proposals from which this member holds a share.
    pub fn list_share_proposals(&self) -> io::Result<Vec<ProposalId>> {
        self.list_file_hashes(SHARES_DIRECTORY, "share")
    }

    /// Returns the hashes of the proposals that have a stored certificate, in ascending order.
    pub(crate) fn list_certified_proposals(&self) -> io::Result<Vec<ProposalId>> {
        self.list_file_hashes(SHARES_DIRECTORY, "certificate")
    }

    /// Returns the record hashes of the keys whose committee includes this daemon.
    pub fn list_committee_records(&self) -> io::Result<Vec<RecordHash>> {
        self.list_file_hashes(COMMITTEE_STATE_DIRECTORY, "office")
    }

    pub fn load_certificate(&self, proposal: ProposalId) -> io::Result<Option<Certificate>> {
        self.read_value(&format_share_file_name(proposal, "certificate"))
    }

    /// Returns `None` until the share, certificate and provenance of `proposal` are all stored.
    pub fn load_publication(&self, proposal: ProposalId) -> io::Result<Option<KeyPublication>> {
        let parts = self
            .load_share(proposal)?
            .zip(self.load_certificate(proposal)?)
            .zip(self.load_provenance(proposal)?);
        Ok(parts.map(
            |((key_share, Certificate(certificate)), ShareProvenance { endorsed, refresh })| {
                KeyPublication {
                    proposal: endorsed,
                    refresh,
                    record: Base64(key_share.record.to_bytes()),
                    certificate,
                }
            },
        ))
    }

    /// Returns each ceremony that this daemon took part in and holds no certificate for, with the
    /// id of its key.
    pub fn list_unconfirmed_ceremonies(&self) -> io::Result<Vec<(KeyId, CeremonySummary)>> {
        let mut ceremonies = Vec::new();
        let mut entries_by_key = self.with_index(|index| Ok(index.clone()))?;
        for key in self.list_file_hashes(SHARES_DIRECTORY, DEALINGS_EXTENSION)? {
            entries_by_key.entry(key).or_default();
        }
        for (key, entries) in entries_by_key {
            let mut summaries = self.load_dealings(key)?;
            for entry in entries {
                let record = self.load_key_record(entry.file)?;
                summaries.extend(record.as_ref().map(KeyRecord::to_summary));
            }
            for summary in summaries {
                if !self.is_certified(summary.proposal)? {
                    ceremonies.push((key, summary));
                }
            }
        }
        ceremonies.sort_by_key(|(key, summary)| (*key, summary.epoch, summary.proposal));
        ceremonies.dedup();
        Ok(ceremonies)
    }

    /// Returns the key record in `file`, or `None` if `file` does not exist.
    pub(super) fn load_key_record(&self, file: StoredFile) -> io::Result<Option<KeyRecord>> {
        Ok(match file {
            StoredFile::Share(proposal) => self.load_share(proposal)?.map(|share| share.record),
            StoredFile::CommitteeState(hash) => {
                self.load_committee_state(hash)?.map(|state| state.record)
            }
        })
    }

    pub(super) fn list_key_files(&self) -> io::Result<Vec<String>> {
        let list_share_files = |proposal| {
            ["share"]
                .iter()
                .chain(&PROOF_EXTENSIONS)
                .map(move |extension| format_share_file_name(proposal, extension))
        };
        let committee_files = self
            .list_committee_records()?
            .into_iter()
            .map(|record| format_key_file_name(StoredFile::CommitteeState(record)));
        let dealings = self
            .list_file_hashes::<KeyId>(SHARES_DIRECTORY, DEALINGS_EXTENSION)?
            .into_iter()
            .map(|key| format_share_file_name(key, DEALINGS_EXTENSION));
        Ok(self
            .list_share_proposals()?
            .into_iter()
            .flat_map(list_share_files)
            .chain(committee_files)
            .chain(dealings)
            .collect())
    }

    fn create_indexed_file(
        &self,
        file: StoredFile,
        record: &KeyRecord,
        plaintext: &[u8],
    ) -> io::Result<()> {
        self.with_index(|index| {
            self.create_file(&format_key_file_name(file), plaintext)?;
            self.add_to_index(index, file, record)
        })?;
        self.record_event(JournalEvent::Stored {
            key: record.compute_key_id(),
            epoch: record.epoch,
        });
        Ok(())
    }
}

impl KeyStore for Store {
    fn load_share(&self, proposal: ProposalId) -> io::Result<Option<KeyShare>> {
        self.read_file(&format_share_file_name(proposal, "share"))?
            .map(|bytes| decode_key_share(&bytes))
            .transpose()
    }

    fn create_share(&mut self, key_share: &KeyShare) -> io::Result<()> {
        let record = postcard::to_vec(&key_share.record.to_bytes()).map_err(io::Error::other)?;
        let plaintext = Zeroizing::new([&record[..], &key_share.share.to_bytes()].concat());
        self.create_indexed_file(
            StoredFile::Share(key_share.record.proposal),
            &key_share.record,
            &plaintext,
        )
    }

    fn load_provenance(&self, proposal: ProposalId) -> io::Result<Option<ShareProvenance>> {
        self.read_value(&format_share_file_name(proposal, "proposals"))
    }

    fn store_provenance(
        &mut self,
        proposal: ProposalId,
        provenance: &ShareProvenance,
    ) -> io::Result<()> {
        self.write_value(&format_share_file_name(proposal, "proposals"), provenance)
    }

    fn store_certificate(
        &mut self,
        proposal: ProposalId,
        certificate: &Certificate,
    ) -> io::Result<()> {
        self.write_value(&format_share_file_name(proposal, "certificate"), certificate)
    }

    fn is_certified(&self, proposal: ProposalId) -> io::Result<bool> {
        self.directory.join(format_share_file_name(proposal, "certificate")).try_exists()
    }

    fn load_dealings(&self, key: KeyId) -> io::Result<Vec<CeremonySummary>> {
        Ok(self.read_value(&format_share_file_name(key, DEALINGS_EXTENSION))?.unwrap_or_default())
    }

    fn store_dealings(&mut self, key: KeyId, dealings: &[CeremonySummary]) -> io::Result<()> {
        let name = format_share_file_name(key, DEALINGS_EXTENSION);
        if dealings.is_empty() {
            self.remove_file(&name)
        } else {
            self.write_value(&name, &dealings)
        }
    }

    fn mark_retired(&mut self, record: RecordHash) -> io::Result<()> {
        self.replace_file(&format_share_file_name(record, RETIRED_EXTENSION), &[])
    }

    fn is_retired(&self, record: RecordHash) -> io::Result<bool> {
        Ok(self.read_file(&format_share_file_name(record, RETIRED_EXTENSION))?.is_some())
    }

    fn list_entries(&self, key: KeyId) -> io::Result<Vec<KeyStoreEntry>> {
        self.with_index(|index| Ok(index.get(&key).cloned().unwrap_or_default()))
    }

    /// Removes the share last, so that an interrupted erasure is repeated.
    fn erase_entry(&mut self, key: KeyId, entry: &KeyStoreEntry) -> io::Result<()> {
        if let StoredFile::Share(proposal) = entry.file {
            for extension in PROOF_EXTENSIONS {
                let name = format_share_file_name(proposal, extension);
                if self.directory.join(&name).exists() {
                    self.remove_file(&name)?;
                }
            }
        }
        self.with_index(|index| {
            // The daemon acknowledges the erasure, so a power loss must not restore the file.
            files::remove_file_durably(&self.directory.join(format_key_file_name(entry.file)))?;
            index.entry(key).or_default().retain(|other| other.file != entry.file);
            Ok(())
        })?;
        self.record_event(JournalEvent::Erased { key, epoch: entry.epoch });
        Ok(())
    }

    fn load_committee_state(&self, record: RecordHash) -> io::Result<Option<CommitteeKeyState>> {
        let Some((record, mac_state)) = self.read_value::<(Vec<u8>, _)>(&format_key_file_name(
            StoredFile::CommitteeState(record),
        ))?
        else {
            return Ok(None);
        };
        Ok(Some(CommitteeKeyState {
            record: KeyRecord::from_bytes(&record).map_err(io::Error::other)?,
            mac_state,
        }))
    }

    fn store_committee_state(
        &mut self,
        CommitteeKeyState { record, mac_state }: &CommitteeKeyState,
    ) -> io::Result<()> {
        let bytes = postcard::to_vec(&(record.to_bytes(), mac_state)).map_err(io::Error::other)?;
        self.create_indexed_file(
            StoredFile::CommitteeState(record.compute_hash()),
            record,
            &Zeroizing::new(bytes),
        )
    }

    fn store_charter(&mut self, charter: &Charter) -> io::Result<()> {
        self.create_file(
            &format_amendment_file_name(charter.version.into()),
            charter.document().to_json().as_bytes(),
        )?;
        self.record_event(JournalEvent::Adopted {
            charter: charter.hash(),
            version: charter.version,
        });
        Ok(())
    }

    fn append_to_journal(&mut self, entry: JournalEntry) -> io::Result<()> {
        lock_mutex(&self.journal).record_entry(entry)
    }
}
