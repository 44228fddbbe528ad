//! A daemon's data directory. Each item is one sealed file that is written atomically, so a crash
//! cannot damage another item. `docs/formats.md` gives the layout.

mod charters;
mod header;
mod index;
mod keys;
#[cfg(test)]
mod snapshot_tests;

use std::{
    io,
    path::{Path, PathBuf},
    str::FromStr,
    sync::{Arc, Mutex},
};

use anyhow::ensure;
pub(crate) use charters::{CHARTER_FILE, resolve_latest_charter};
use header::{HEADER_FILE, StoreHeader};
pub use header::{LockedStore, Protection};
use index::KeyIndex;
pub(crate) use keys::decode_key_share;
use manyseal_files::{self as files, FileAccess};
use manyseal_identity::{Algorithm, SigningKey};
use serde::{Serialize, de::DeserializeOwned};
use zeroize::Zeroizing;

use crate::{
    journal::{Journal, JournalEvent},
    lock_mutex,
    sealing::SealingKey,
};

#[derive(Clone)]
pub struct Store {
    directory: PathBuf,
    key: Arc<SealingKey>,
    identity: SigningKey,
    /// `None` until the index is first used.
    index: Arc<Mutex<Option<KeyIndex>>>,
    journal: Arc<Mutex<Journal>>,
}

impl Store {
    /// Creates a store with a new identity. Fails if `directory` already holds a store.
    pub fn create(directory: &Path, protection: &Protection) -> anyhow::Result<Self> {
        Self::create_with_identity(
            SigningKey::new_random(Algorithm::MlDsa65),
            directory,
            protection,
            &[],
        )
    }

    /// Creates a store with `identity` and the files in `contents`. The header is written last, so
    /// a directory that has a header is complete.
    pub(crate) fn create_with_identity(
        identity: SigningKey,
        directory: &Path,
        protection: &Protection,
        contents: &[(&str, &[u8])],
    ) -> anyhow::Result<Self> {
        Self::require_no_store(directory)?;
        let store_key = Zeroizing::new(rand::random::<[u8; 32]>());
        let header = StoreHeader::new(&*store_key, &identity, protection)?;
        let store = Self::new(directory, &*store_key, identity)?;
        files::create_private_directory(directory)?;
        let _directory_lock = files::lock_directory(directory)?;
        store.create_key_directories()?;

        let mut written = Vec::new();
        let mut write_files = || {
            for (name, plaintext) in contents {
                store.create_file(name, plaintext)?;
                written.push(name);
            }
            files::create_file(&directory.join(HEADER_FILE), &header.to_json(), FileAccess::Owner)
        };
        if let Err(error) = write_files() {
            if !LockedStore::exists(directory) {
                for name in written {
                    store.remove_file(name).ok();
                }
            }
            return Err(error.into());
        }
        Ok(store)
    }

    pub fn require_no_store(directory: &Path) -> anyhow::Result<()> {
        ensure!(!LockedStore::exists(directory), "{} holds a signer already", directory.display());
        ensure!(
            !directory.join(CHARTER_FILE).exists(),
            "{} holds a signer's files without their {HEADER_FILE}; use another directory",
            directory.display()
        );
        Ok(())
    }

    pub fn open(directory: &Path, passphrase: &str) -> anyhow::Result<Self> {
        let (store_key, identity) =
            LockedStore::from_directory(directory)?.decrypt_keys(passphrase)?;
        let store = Self::new(directory, &store_key, identity)?;
        // A store from an earlier release, or a copy that omitted empty directories, lacks some.
        store.create_key_directories()?;
        Ok(store)
    }

    fn create_key_directories(&self) -> io::Result<()> {
        keys::KEY_DIRECTORIES.into_iter().try_for_each(|name| self.create_subdirectory(name))
    }

    /// Creates the subdirectory `name`, unless it exists.
    pub(crate) fn create_subdirectory(&self, name: &str) -> io::Result<()> {
        let path = self.directory.join(name);
        if path.exists() { Ok(()) } else { files::create_private_directory(&path) }
    }

    fn new(directory: &Path, store_key: &[u8], identity: SigningKey) -> anyhow::Result<Self> {
        let key = SealingKey::new(store_key)?.into();
        let journal = Mutex::new(Journal::new(directory)).into();
        Ok(Self { directory: directory.into(), key, identity, index: Arc::default(), journal })
    }

    pub fn identity(&self) -> &SigningKey {
        &self.identity
    }

    /// Returns the names of all files that hold charters, key material or the co-signed checkpoint.
    pub(crate) fn list_backup_files(&self) -> anyhow::Result<Vec<String>> {
        let names = self.list_charter_files()?.into_iter().chain(self.list_key_files()?);
        let names = names.chain([crate::witness::CHECKPOINT_FILE.to_owned()]);
        Ok(names.filter(|name| self.directory.join(name).exists()).collect())
    }

    /// Returns the sorted hashes that name the files with `extension` in `subdirectory`.
    pub(crate) fn list_file_hashes<Id: FromStr + Ord>(
        &self,
        subdirectory: &str,
        extension: &str,
    ) -> io::Result<Vec<Id>> {
        let mut hashes = Vec::new();
        for entry in fs_err::read_dir(self.directory.join(subdirectory))? {
            let name = entry?.file_name();
            let stem =
                name.to_str().and_then(|name| name.strip_suffix(extension)?.strip_suffix('.'));
            hashes.extend(stem.and_then(|stem| stem.parse::<Id>().ok()));
        }
        hashes.sort();
        Ok(hashes)
    }

    pub(crate) fn read_file(&self, name: &str) -> io::Result<Option<Zeroizing<Vec<u8>>>> {
        let unseal = |sealed: &[u8]| {
            self.key.unseal_data(name, sealed).ok_or("damaged, or from another store")
        };
        match files::parse_file(&self.directory.join(name), unseal) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            result => result.map(Some),
        }
    }

    pub(crate) fn read_value<T: DeserializeOwned>(&self, name: &str) -> io::Result<Option<T>> {
        self.read_file(name)?
            .map(|bytes| postcard::from_bytes(&bytes).map_err(io::Error::other))
            .transpose()
    }

    /// Writes `value` to the file `name`. Its encoding is not zeroized, so it must hold no secret.
    pub(crate) fn write_value(&self, name: &str, value: &impl Serialize) -> io::Result<()> {
        self.replace_file(name, &postcard::to_vec(value).map_err(io::Error::other)?)
    }

    pub(crate) fn record_event(&self, event: JournalEvent) {
        lock_mutex(&self.journal).record_event(event);
    }

    fn create_file(&self, name: &str, plaintext: &[u8]) -> io::Result<()> {
        files::create_file(
            &self.directory.join(name),
            &self.key.seal_data(name, plaintext),
            FileAccess::Owner,
        )
    }

    pub(crate) fn replace_file(&self, name: &str, plaintext: &[u8]) -> io::Result<()> {
        files::replace_file(
            &self.directory.join(name),
            &self.key.seal_data(name, plaintext),
            FileAccess::Owner,
        )
    }

    pub(crate) fn remove_file(&self, name: &str) -> io::Result<()> {
        fs_err::remove_file(self.directory.join(name))
    }
}
