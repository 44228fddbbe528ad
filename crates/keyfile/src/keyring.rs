//! The system's keyring: the Secret Service, the macOS keychain, or Windows' Credential Manager.

use anyhow::Context;
#[cfg(target_os = "macos")]
use apple_native_keyring_store::keychain::Store;
use keyring_core::{Entry, api::CredentialStoreApi};
#[cfg(windows)]
use windows_native_keyring_store::Store;
#[cfg(all(unix, not(target_os = "macos")))]
use zbus_secret_service_keyring_store::Store;
use zeroize::Zeroizing;

/// Keeps the entry local. By default, Windows copies it to each machine of the user's domain.
const MODIFIERS: Option<(&str, &str)> =
    if cfg!(windows) { Some(("persistence", "Local")) } else { None };

fn open_entry(account: &str) -> keyring_core::Result<Entry> {
    Store::new()?.build("manyseal", account, MODIFIERS.map(|modifier| [modifier].into()).as_ref())
}

/// Returns the passphrase that is stored under `account`.
pub fn read_passphrase(account: &str) -> anyhow::Result<Zeroizing<String>> {
    let passphrase = open_entry(account).and_then(|entry| entry.get_password());
    let passphrase = passphrase.with_context(|| {
        format!("cannot read the passphrase of account {account} from the system's keyring")
    })?;
    Ok(passphrase.into())
}

/// Stores a random passphrase under `account`, and returns it once it has been read back.
pub fn create_passphrase(account: &str) -> anyhow::Result<Zeroizing<String>> {
    let passphrase = Zeroizing::new(hex::encode(Zeroizing::new(rand::random::<[u8; 32]>())));
    let written = open_entry(account).and_then(|entry| entry.set_password(&passphrase));
    written.context("cannot use the system's keyring; unlock it, or choose --passphrase")?;
    let stored = read_passphrase(account)?;
    anyhow::ensure!(
        stored == passphrase,
        "the system's keyring returned a different passphrase than was stored; choose --passphrase"
    );
    Ok(stored)
}
