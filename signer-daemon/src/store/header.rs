//! `store.json`, which holds the encrypted store key and the parameters that unlock it.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use manyseal_files::{self as files, FileAccess};
use manyseal_identity::{SigningKey, base64::Base64};
pub use manyseal_keyfile::Protection;
use manyseal_keyfile::keyring;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::sealing::{Argon2idParams, SealingKey, check_passphrase};

const FORMAT: u32 = 1;
pub(super) const HEADER_FILE: &str = "store.json";

pub(super) type StoreKey = Zeroizing<Vec<u8>>;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct StoreHeader {
    format: u32,
    /// The account under which the system's keyring stores the passphrase.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[serde(rename = "keyring")]
    keyring_account: Option<String>,
    argon2id: Argon2idParams,
    /// The sealed key that encrypts all other data, so that a passphrase change rewrites no share.
    store_key: Base64,
    identity: Base64,
}

/// A store of which only the header has been read, which needs no passphrase.
pub struct LockedStore {
    path: PathBuf,
    header: StoreHeader,
}

impl StoreHeader {
    pub(super) fn new(
        store_key: &[u8],
        identity: &SigningKey,
        protection: &Protection,
    ) -> anyhow::Result<Self> {
        let (keyring_account, passphrase) = match protection {
            Protection::Passphrase(passphrase) => (None, passphrase.clone()),
            // The account is always new, because a copy of the directory may need the previous one.
            Protection::Keyring => {
                let account = format!("signer-{:016x}", rand::random::<u64>());
                (Some(account.clone()), keyring::create_passphrase(&account)?)
            }
        };
        check_passphrase(&passphrase)?;
        let argon2id = Argon2idParams::with_salt(rand::random());
        Ok(Self {
            format: FORMAT,
            keyring_account,
            store_key: Base64(
                argon2id.derive_sealing_key(&passphrase)?.seal_data("store key", store_key),
            ),
            identity: Base64(
                SealingKey::new(store_key)?.seal_data("identity", identity.as_pkcs8()),
            ),
            argon2id,
        })
    }

    pub(super) fn to_json(&self) -> Vec<u8> {
        serde_json::to_vec_pretty(self).expect("a header has only string keys")
    }
}

impl LockedStore {
    pub fn exists(directory: &Path) -> bool {
        directory.join(HEADER_FILE).exists()
    }

    pub fn from_directory(directory: &Path) -> anyhow::Result<Self> {
        ensure!(
            Self::exists(directory),
            "{} holds no signer; see `manyseal signer join`",
            directory.display()
        );
        let path = directory.join(HEADER_FILE);
        let header = files::parse_text_file(&path, |text| {
            #[derive(Deserialize)]
            struct FormatVersion {
                format: u32,
            }
            let describe_damage = |error| {
                format!(
                    "the store header is damaged ({error}); restore the directory from a backup"
                )
            };
            match serde_json::from_str(text).map_err(describe_damage)? {
                FormatVersion { format: FORMAT } => {
                    serde_json::from_str(text).map_err(describe_damage)
                }
                FormatVersion { format } => Err(format!(
                    "the store header has format {format}, and this release reads format {FORMAT}"
                )),
            }
        })?;
        Ok(Self { path, header })
    }

    pub fn has_keyring_account(&self) -> bool {
        self.header.keyring_account.is_some()
    }

    /// Reads the passphrase from the system's keyring. Returns `None` if the store uses no keyring.
    pub fn read_keyring_passphrase(&self) -> Option<anyhow::Result<Zeroizing<String>>> {
        self.header.keyring_account.as_deref().map(keyring::read_passphrase)
    }

    pub(super) fn decrypt_keys(&self, passphrase: &str) -> anyhow::Result<(StoreKey, SigningKey)> {
        let StoreHeader { argon2id, store_key, identity, .. } = &self.header;
        let path = self.path.display();
        let store_key =
            argon2id.derive_sealing_key(passphrase)?.unseal_data("store key", &store_key.0);
        let store_key =
            store_key.with_context(|| format!("the passphrase does not unlock {path}"))?;
        let identity = SealingKey::new(&store_key)?.unseal_data("identity", &identity.0);
        Ok((
            store_key,
            SigningKey::from_pkcs8(&identity.with_context(|| format!("{path} is damaged"))?)?,
        ))
    }

    /// Re-encrypts the header under the protection that `get_new_protection` returns, which is
    /// called only after `passphrase` has been verified.
    pub fn change_protection(
        &self,
        passphrase: &str,
        get_new_protection: impl FnOnce() -> anyhow::Result<Protection>,
    ) -> anyhow::Result<()> {
        let (store_key, identity) = self.decrypt_keys(passphrase)?;
        Ok(files::replace_file(
            &self.path,
            &StoreHeader::new(&store_key, &identity, &get_new_protection()?)?.to_json(),
            FileAccess::Owner,
        )?)
    }
}
