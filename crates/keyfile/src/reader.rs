//! Opens private key files, encrypted or not.

use std::{
    collections::HashMap,
    fmt::Display,
    io,
    path::{Path, PathBuf},
    sync::Mutex,
};

use anyhow::Context;
use manyseal_identity::SigningKey;
use manyseal_pkix::{Bundle, ObjectKind};
use zeroize::Zeroizing;

use crate::{EncryptedKey, keyring, passphrase::read_passphrase};

type Pkcs8 = Zeroizing<Vec<u8>>;

/// Reads private keys, and prompts at most once for each.
#[derive(Default)]
pub struct KeyReader {
    passphrase_files: Vec<PathBuf>,
    /// Indexed by the encrypted DER, so that a file that is replaced is decrypted again.
    decrypted_keys: Mutex<HashMap<Vec<u8>, Pkcs8>>,
}

impl KeyReader {
    /// For a key that is encrypted under a passphrase, the reader tries each of `passphrase_files`,
    /// and then prompts on the terminal.
    pub fn new(passphrase_files: impl IntoIterator<Item = PathBuf>) -> Self {
        Self { passphrase_files: passphrase_files.into_iter().collect(), ..Self::default() }
    }

    pub fn read_signing_key(&self, path: &Path) -> io::Result<SigningKey> {
        self.read_private_key(path, SigningKey::from_pkcs8)
    }

    /// Passes the only private key in the file at `path` to `parse`, as unencrypted PKCS#8.
    pub fn read_private_key<T, E: Display>(
        &self,
        path: &Path,
        parse: impl FnOnce(&[u8]) -> Result<T, E>,
    ) -> io::Result<T> {
        manyseal_pkix::read_file(path, |bundle| {
            manyseal_pkix::parse_private_key(&self.extract_private_key(bundle, path)?, parse)
        })
    }

    /// Returns the only private key in `bundle` as unencrypted PKCS#8. A prompt shows `path`.
    pub fn extract_private_key(&self, bundle: &Bundle, path: &Path) -> anyhow::Result<Pkcs8> {
        let object = bundle.get_private_key()?;
        if object.kind == ObjectKind::PrivateKey {
            return Ok(object.der.clone());
        }
        // The lock also keeps two threads from prompting at once.
        let mut decrypted_keys = self.decrypted_keys.lock().expect("decryption does not panic");
        if let Some(pkcs8) = decrypted_keys.get(object.der.as_slice()) {
            return Ok(pkcs8.clone());
        }
        let pkcs8 = self.decrypt_key(&EncryptedKey::from_der(&object.der)?, path)?;
        decrypted_keys.insert(object.der.to_vec(), pkcs8.clone());
        Ok(pkcs8)
    }

    fn decrypt_key(&self, key: &EncryptedKey, path: &Path) -> anyhow::Result<Pkcs8> {
        if let Some(account) = key.get_keyring_account() {
            let passphrase = keyring::read_passphrase(&account).context(
                "the key is encrypted under the keyring of the user and machine that protected it",
            )?;
            return key
                .decrypt_pkcs8(&passphrase)
                .context("the keyring's passphrase does not decrypt the key");
        }
        for file in &self.passphrase_files {
            if let Some(pkcs8) = key.decrypt_pkcs8(&manyseal_files::read_secret(file)?) {
                return Ok(pkcs8);
            }
        }
        let prompt = format!("Passphrase for {}: ", path.display());
        let options =
            "--key-passphrase-file, or set `key_passphrase_file` in the client's settings";
        let passphrase = read_passphrase(None, &prompt, options).with_context(|| {
            let files =
                Vec::from_iter(self.passphrase_files.iter().map(|file| file.to_string_lossy()));
            match files[..] {
                [] => "the key is encrypted".to_owned(),
                _ => format!("the passphrase in {} does not decrypt the key", files.join(" or ")),
            }
        })?;
        key.decrypt_pkcs8(&passphrase).context("the passphrase does not decrypt the key")
    }
}
