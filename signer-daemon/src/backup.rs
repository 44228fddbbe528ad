//! A daemon's identity, charters and shares in one file, encrypted with age.

use std::{
    collections::BTreeMap,
    io::{self, Write},
    path::Path,
    time::SystemTime,
};

use age::{DecryptError, Decryptor, Encryptor, pq, scrypt};
use anyhow::{Context, anyhow, bail, ensure};
use jiff::Timestamp;
use manyseal_charter::Charter;
use manyseal_files::{self as files, FileAccess};
use manyseal_identity::{CharterHash, KeyId, SigningKey};
use manyseal_threshold::{KeyRecord, KeyShare};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::{
    Protection, Store,
    restoration::{RESTORATION_FILE, Restoration},
    sealing::{check_passphrase, normalise_passphrase},
    store::{CHARTER_FILE, decode_key_share, resolve_latest_charter},
    witness,
};

const MAGIC: &str = "manyseal backup";
const FORMAT: u32 = 1;
/// The scrypt work factor for 256 MiB. By default age picks one from the speed of this machine, and
/// a slower machine may later refuse to decrypt the file.
const SCRYPT_WORK_FACTOR: u8 = 18;

type SecretBytes = Zeroizing<Vec<u8>>;

#[derive(Serialize, Deserialize)]
struct BackupContents {
    identity: SecretBytes,
    /// The plaintext of each file, by its name in the store.
    files: BTreeMap<String, SecretBytes>,
}

/// A backup whose identity, charter chain, file names and key shares have been validated.
pub struct Backup {
    pub identity: SigningKey,
    pub charter: Charter,
    pub shares: Vec<KeyShare>,
    contents: BackupContents,
}

pub enum BackupEncryption {
    Passphrase(Zeroizing<String>),
    /// The age identity of any one of these recipients can decrypt the backup.
    Recipients(Vec<pq::Recipient>),
}

impl Backup {
    /// Builds a backup of `store`. A damaged file, which a repair leaves behind, is passed to
    /// `report_damage` and skipped, so that the other keys are still saved.
    pub fn from_store(
        store: &Store,
        mut report_damage: impl FnMut(io::Error),
    ) -> anyhow::Result<Self> {
        let mut files = BTreeMap::new();
        for name in store.list_backup_files()? {
            match store.read_file(&name) {
                Err(error) if error.kind() == io::ErrorKind::InvalidData => report_damage(error),
                result => {
                    let plaintext = result?.with_context(|| {
                        format!("{name} was removed from the store during the backup; try again")
                    })?;
                    files.insert(name, plaintext);
                }
            }
        }
        Self::from_contents(BackupContents {
            identity: store.identity().as_pkcs8().to_vec().into(),
            files,
        })
    }

    /// Encrypts the backup and writes it to `path`. Fails if `path` exists.
    pub fn write_file(&self, path: &Path, encryption: &BackupEncryption) -> anyhow::Result<()> {
        let encryptor = match encryption {
            BackupEncryption::Recipients(recipients) => {
                Encryptor::with_recipients(recipients.iter().map(|recipient| recipient as _))
            }
            BackupEncryption::Passphrase(passphrase) => {
                check_passphrase(passphrase)?;
                let mut recipient =
                    scrypt::Recipient::new(normalise_passphrase(passphrase).as_str().into());
                recipient.set_work_factor(SCRYPT_WORK_FACTOR);
                Encryptor::with_recipients([&recipient as _].into_iter())
            }
        };
        let mut writer = encryptor?.wrap_output(Vec::new())?;
        // The buffer has the exact size, so no reallocation leaves a copy that is not zeroized.
        let backup = (MAGIC, FORMAT, &self.contents);
        let mut plaintext = Zeroizing::new(vec![0; postcard::serialized_size(&backup)?]);
        writer.write_all(postcard::to_slice(&backup, &mut plaintext)?)?;
        writer.flush()?;
        Ok(files::create_file(path, &writer.finish()?, FileAccess::Owner)?)
    }

    /// Reads, decrypts and validates the backup at `path`. Calls `read_passphrase` only if the
    /// backup is encrypted with a passphrase.
    pub fn read_file(
        path: &Path,
        identities: &[pq::Identity],
        read_passphrase: impl FnOnce() -> anyhow::Result<Zeroizing<String>>,
    ) -> anyhow::Result<Self> {
        let ciphertext = fs_err::read(path)?;
        decrypt_backup(&ciphertext, identities, read_passphrase)
            .and_then(|bytes| Self::from_plaintext(&bytes))
            .context(path.display().to_string())
    }

    fn from_plaintext(bytes: &[u8]) -> anyhow::Result<Self> {
        let header = postcard::take_from_bytes::<(&str, u32)>(bytes)
            .ok()
            .filter(|((magic, _), _)| *magic == MAGIC);
        let ((_, format), rest) = header.context("the file is not a Manyseal backup")?;
        ensure!(
            format == FORMAT,
            "the backup has format {format}, and this release reads format {FORMAT}"
        );
        Self::from_contents(postcard::from_bytes(rest)?)
    }

    fn from_contents(contents: BackupContents) -> anyhow::Result<Self> {
        let identity = SigningKey::from_pkcs8(&contents.identity)?;
        let charter = resolve_latest_charter(|name| Ok(contents.files.get(name).cloned()))?;
        let mut shares = Vec::new();
        for (name, bytes) in &contents.files {
            // Anyone can encrypt to a recipient, so `name` is checked for path traversal.
            let file =
                ["shares/", "offices/"].iter().find_map(|directory| name.strip_prefix(directory));
            let file = file
                .or((name.starts_with(CHARTER_FILE) || name == witness::CHECKPOINT_FILE)
                    .then_some(name));
            ensure!(
                file.is_some_and(|file| !file.contains(['/', '\\'])),
                "the backup holds an unknown file, {name:?}"
            );
            if name.ends_with(".share") {
                let share = decode_key_share(bytes)
                    .ok()
                    .filter(|share| share.belongs_to(identity.fingerprint()));
                shares.push(
                    share.with_context(|| {
                        format!("{name} is not the share that its record lists")
                    })?,
                );
            }
        }
        Ok(Self {
            identity,
            charter: charter.context("this signer has no charter yet")?,
            shares,
            contents,
        })
    }

    /// Removes every share and committee record of `key`. Fails if the backup has none.
    pub fn exclude_key(&mut self, key: KeyId) -> anyhow::Result<()> {
        let mut prefixes = vec![format!("shares/{key}.")];
        for (name, bytes) in &self.contents.files {
            if let Some(stem) = name.strip_suffix(".share").or(name.strip_suffix(".office")) {
                let (record, _) = postcard::take_from_bytes::<&[u8]>(bytes)?;
                if KeyRecord::from_bytes(record)?.compute_key_id() == key {
                    prefixes.push(format!("{stem}."));
                }
            }
        }
        ensure!(prefixes.len() > 1, "the backup holds nothing of key {key}");
        self.contents
            .files
            .retain(|name, _| !prefixes.iter().any(|prefix| name.starts_with(prefix)));
        self.shares.retain(|share| share.record.compute_key_id() != key);
        Ok(())
    }

    /// Creates a store in `directory`, which must hold no signer. The restored daemon stays idle
    /// until it holds the charter version whose hash is `expected_charter`.
    pub fn restore_store(
        &self,
        directory: &Path,
        protection: &Protection,
        expected_charter: CharterHash,
    ) -> anyhow::Result<Store> {
        let restoration =
            serde_json::to_vec(&Restoration::new(expected_charter, Timestamp::now()))?;
        let contents = self.contents.files.iter().map(|(name, bytes)| (name.as_str(), &bytes[..]));
        let contents = Vec::from_iter(contents.chain([(RESTORATION_FILE, &restoration[..])]));
        let store =
            Store::create_with_identity(self.identity.clone(), directory, protection, &contents)?;
        // The refresh schedule takes a share's age from the file's modification time, and a
        // restored share must not postpone a refresh.
        for name in self.contents.files.keys().filter(|name| name.ends_with(".share")) {
            let file = fs_err::OpenOptions::new().write(true).open(directory.join(name))?;
            file.file().set_modified(SystemTime::UNIX_EPOCH)?;
        }
        Ok(store)
    }
}

fn decrypt_backup(
    ciphertext: &[u8],
    identities: &[pq::Identity],
    read_passphrase: impl FnOnce() -> anyhow::Result<Zeroizing<String>>,
) -> anyhow::Result<SecretBytes> {
    let decryptor = Decryptor::new_buffered(ciphertext)
        .map_err(|_| anyhow!("the backup is not an age file, or it is damaged"))?;
    let has_passphrase = decryptor.is_scrypt();
    let reader = if has_passphrase {
        let mut identity =
            scrypt::Identity::new(normalise_passphrase(&read_passphrase()?).as_str().into());
        identity.set_max_work_factor(SCRYPT_WORK_FACTOR + 4);
        decryptor.decrypt([&identity as _].into_iter())
    } else {
        decryptor.decrypt(identities.iter().map(|identity| identity as _))
    };
    let mut reader = match reader {
        Ok(reader) => reader,
        Err(DecryptError::DecryptionFailed) if has_passphrase => {
            bail!("the passphrase does not decrypt the backup")
        }
        Err(DecryptError::NoMatchingKeys) => {
            bail!("the backup is encrypted to a recipient; give that recipient's --age-identity")
        }
        Err(error) => bail!("the backup is damaged: {error}"),
    };
    let mut bytes = Zeroizing::new(Vec::with_capacity(ciphertext.len()));
    std::io::copy(&mut reader, &mut *bytes)
        .map_err(|_| anyhow!("the backup is truncated or altered"))?;
    Ok(bytes)
}
