//! The in-memory index of the files that are stored for each key.

use std::{collections::HashMap, io};

use manyseal_identity::KeyId;
use manyseal_threshold::{KeyRecord, KeyStoreEntry, StoredFile};

use super::{Store, keys::format_key_file_name};
use crate::lock_mutex;

pub(super) type KeyIndex = HashMap<KeyId, Vec<KeyStoreEntry>>;

impl Store {
    /// Calls `operation` with the index, building it on first use. A damaged file is omitted, so
    /// that it does not hide the other keys, and is reported when it is loaded.
    pub(super) fn with_index<T>(
        &self,
        operation: impl FnOnce(&mut KeyIndex) -> io::Result<T>,
    ) -> io::Result<T> {
        let mut index = lock_mutex(&self.index);
        if let Some(index) = &mut *index {
            return operation(index);
        }
        let shares = self.list_share_proposals()?.into_iter().map(StoredFile::Share);
        let committee_states =
            self.list_committee_records()?.into_iter().map(StoredFile::CommitteeState);
        let mut new_index = KeyIndex::new();
        for file in shares.chain(committee_states) {
            match self.load_key_record(file) {
                Ok(Some(record)) => self.add_to_index(&mut new_index, file, &record)?,
                Ok(None) => {}
                Err(error) if error.kind() == io::ErrorKind::InvalidData => {}
                Err(error) => return Err(error),
            }
        }
        operation(index.insert(new_index))
    }

    pub(super) fn add_to_index(
        &self,
        index: &mut KeyIndex,
        file: StoredFile,
        record: &KeyRecord,
    ) -> io::Result<()> {
        let stored_at =
            fs_err::metadata(self.directory.join(format_key_file_name(file)))?.modified()?;
        let entry =
            KeyStoreEntry::new(file, record, stored_at.try_into().map_err(io::Error::other)?);
        index.entry(record.compute_key_id()).or_insert_with(|| Vec::with_capacity(1)).push(entry);
        Ok(())
    }

    /// Returns, for each key, the latest epoch of a stored share that all members have confirmed.
    pub(crate) fn list_certified_epochs(&self) -> io::Result<HashMap<KeyId, u32>> {
        let certified = self.list_certified_proposals()?;
        let is_certified = |entry: &&KeyStoreEntry| matches!(entry.file, StoredFile::Share(name) if certified.binary_search(&name).is_ok());
        self.with_index(|index| {
            let find_latest_epoch = |entries: &[KeyStoreEntry]| {
                entries.iter().filter(is_certified).map(|entry| entry.epoch).max()
            };
            Ok(index
                .iter()
                .filter_map(|(key, entries)| Some((*key, find_latest_epoch(entries)?)))
                .collect())
        })
    }

    /// Returns true if the store has keys, and each of them has a committee of three daemons.
    pub(crate) fn has_only_enclave_free_keys(&self) -> bool {
        let check_all_keys = |index: &mut KeyIndex| {
            let mut entries = index.values().flatten().peekable();
            Ok(entries.peek().is_some() && entries.all(|entry| !entry.needs_enclave))
        };
        self.with_index(check_all_keys).unwrap_or(false)
    }
}
