//! A non-persistent key store, for the machine that imports a key and for tests.

use std::{collections::BTreeMap, io};

use jiff::Timestamp;
use manyseal_charter::{CeremonySummary, Charter};
use manyseal_identity::{KeyId, ProposalId, RecordHash};

use super::{
    CommitteeKeyState, JournalEntry, KeyShare, KeyStore, KeyStoreEntry, ShareProvenance, StoredFile,
};
use crate::Certificate;

#[derive(Clone, Default)]
pub struct MemoryKeyStore {
    pub shares: BTreeMap<ProposalId, KeyShare>,
    pub provenances: BTreeMap<ProposalId, ShareProvenance>,
    pub certificates: BTreeMap<ProposalId, Certificate>,
    pub dealings: BTreeMap<KeyId, Vec<CeremonySummary>>,
    pub retired_records: Vec<RecordHash>,
    pub committee_states: BTreeMap<RecordHash, CommitteeKeyState>,
    /// The storage time that every entry reports.
    pub stored_at: Timestamp,
    pub amendments: Vec<Charter>,
    /// Makes the journal fail for [`JournalEntry::Release`].
    #[cfg(test)]
    pub(crate) fails_release_writes: bool,
    /// The number of writes that succeed before the daemon crashes. A negative value means that the
    /// daemon has crashed, and all later writes fail.
    #[cfg(test)]
    pub(crate) remaining_write_count: Option<i32>,
}

#[cfg(test)]
impl MemoryKeyStore {
    pub(crate) fn has_crashed(&self) -> bool {
        self.remaining_write_count.is_some_and(i32::is_negative)
    }

    fn begin_write(&mut self) -> io::Result<()> {
        if let Some(count) = &mut self.remaining_write_count {
            *count -= 1;
        }
        if self.has_crashed() { Err(io::ErrorKind::Interrupted.into()) } else { Ok(()) }
    }
}

impl KeyStore for MemoryKeyStore {
    fn load_share(&self, proposal: ProposalId) -> io::Result<Option<KeyShare>> {
        Ok(self.shares.get(&proposal).cloned())
    }

    fn create_share(&mut self, key_share: &KeyShare) -> io::Result<()> {
        #[cfg(test)]
        self.begin_write()?;
        if self.shares.contains_key(&key_share.record.proposal) {
            return Err(io::ErrorKind::AlreadyExists.into());
        }
        self.shares.insert(key_share.record.proposal, key_share.clone());
        Ok(())
    }

    fn load_provenance(&self, proposal: ProposalId) -> io::Result<Option<ShareProvenance>> {
        Ok(self.provenances.get(&proposal).cloned())
    }

    fn store_provenance(
        &mut self,
        proposal: ProposalId,
        provenance: &ShareProvenance,
    ) -> io::Result<()> {
        #[cfg(test)]
        self.begin_write()?;
        self.provenances.insert(proposal, provenance.clone());
        Ok(())
    }

    fn store_certificate(
        &mut self,
        proposal: ProposalId,
        certificate: &Certificate,
    ) -> io::Result<()> {
        #[cfg(test)]
        self.begin_write()?;
        self.certificates.insert(proposal, certificate.clone());
        Ok(())
    }

    fn is_certified(&self, proposal: ProposalId) -> io::Result<bool> {
        Ok(self.certificates.contains_key(&proposal))
    }

    fn load_dealings(&self, key: KeyId) -> io::Result<Vec<CeremonySummary>> {
        Ok(self.dealings.get(&key).cloned().unwrap_or_default())
    }

    fn store_dealings(&mut self, key: KeyId, dealings: &[CeremonySummary]) -> io::Result<()> {
        #[cfg(test)]
        self.begin_write()?;
        self.dealings.insert(key, dealings.to_vec());
        Ok(())
    }

    fn mark_retired(&mut self, record: RecordHash) -> io::Result<()> {
        #[cfg(test)]
        self.begin_write()?;
        self.retired_records.push(record);
        Ok(())
    }

    fn is_retired(&self, record: RecordHash) -> io::Result<bool> {
        Ok(self.retired_records.contains(&record))
    }

    fn list_entries(&self, key: KeyId) -> io::Result<Vec<KeyStoreEntry>> {
        let shares =
            self.shares.iter().map(|(&hash, stored)| (StoredFile::Share(hash), &stored.record));
        let committee_states = self
            .committee_states
            .iter()
            .map(|(&hash, stored)| (StoredFile::CommitteeState(hash), &stored.record));
        let all =
            shares.chain(committee_states).filter(|(_, record)| record.compute_key_id() == key);
        Ok(all.map(|(file, record)| KeyStoreEntry::new(file, record, self.stored_at)).collect())
    }

    fn erase_entry(&mut self, _: KeyId, entry: &KeyStoreEntry) -> io::Result<()> {
        #[cfg(test)]
        self.begin_write()?;
        match entry.file {
            StoredFile::Share(proposal) => _ = self.shares.remove(&proposal),
            StoredFile::CommitteeState(record) => _ = self.committee_states.remove(&record),
        }
        Ok(())
    }

    fn load_committee_state(&self, record: RecordHash) -> io::Result<Option<CommitteeKeyState>> {
        Ok(self.committee_states.get(&record).cloned())
    }

    fn store_committee_state(&mut self, committee_state: &CommitteeKeyState) -> io::Result<()> {
        #[cfg(test)]
        self.begin_write()?;
        self.committee_states
            .insert(committee_state.record.compute_hash(), committee_state.clone());
        Ok(())
    }

    fn store_charter(&mut self, charter: &Charter) -> io::Result<()> {
        #[cfg(test)]
        self.begin_write()?;
        self.amendments.push(charter.clone());
        Ok(())
    }

    fn append_to_journal(&mut self, _journal_entry: JournalEntry) -> io::Result<()> {
        #[cfg(test)]
        self.begin_write()?;
        #[cfg(test)]
        if self.fails_release_writes && matches!(_journal_entry, JournalEntry::Release(..)) {
            return Err(io::ErrorKind::StorageFull.into());
        }
        Ok(())
    }
}
