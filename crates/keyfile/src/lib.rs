//! Private key files, and the keyring or passphrase that protects them and a signer's directory.

mod encryption;
pub mod keyring;
pub mod passphrase;
mod reader;

pub use encryption::EncryptedKey;
use manyseal_identity::to_pem;
use manyseal_pkix::ObjectKind;
pub use reader::KeyReader;
use zeroize::Zeroizing;

/// The source of the passphrase that encrypts a new secret.
pub enum Protection {
    /// The system's keyring stores a random passphrase.
    Keyring,
    Passphrase(Zeroizing<String>),
}

/// Returns the PEM of the key `pkcs8`, which is unencrypted if `protection` is `None`.
pub fn encode_private_key(
    pkcs8: &[u8],
    protection: Option<&Protection>,
) -> anyhow::Result<Zeroizing<String>> {
    Ok(Zeroizing::new(match protection {
        Some(protection) => to_pem(
            ObjectKind::EncryptedPrivateKey.get_pem_label(),
            &encryption::encrypt_pkcs8(pkcs8, protection)?,
        ),
        None => to_pem(ObjectKind::PrivateKey.get_pem_label(), pkcs8),
    }))
}
