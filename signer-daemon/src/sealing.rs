//! Encryption at rest: AES-256-GCM, under a key that a passphrase unlocks through Argon2id.

use anyhow::{Context, anyhow};
use argon2::{Algorithm, Argon2, Params, Version};
use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use manyseal_identity::base64::Base64;
pub(crate) use manyseal_keyfile::passphrase::{check_passphrase, normalise_passphrase};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

/// The format version, which is the first byte of all sealed data.
const FORMAT: u8 = 1;

pub struct SealingKey(RandomizedNonceKey);

impl SealingKey {
    pub(crate) fn new(key: &[u8]) -> anyhow::Result<Self> {
        Ok(Self(RandomizedNonceKey::new(&AES_256_GCM, key)?))
    }

    /// Returns format ‖ nonce ‖ ciphertext. `name` is authenticated as associated data, so that one
    /// file cannot be substituted for another.
    pub fn seal_data(&self, name: &str, plaintext: &[u8]) -> Vec<u8> {
        let mut sealed = Vec::with_capacity(plaintext.len() + AES_256_GCM.tag_len());
        sealed.extend_from_slice(plaintext);
        let nonce = self.0.seal_in_place_append_tag(Aad::from(name), &mut sealed);
        [
            &[FORMAT][..],
            nonce.expect("the system's random number generator is available").as_ref(),
            &sealed,
        ]
        .concat()
    }

    pub fn unseal_data(&self, name: &str, sealed: &[u8]) -> Option<Zeroizing<Vec<u8>>> {
        let (nonce, ciphertext) =
            sealed.strip_prefix(&[FORMAT])?.split_first_chunk::<NONCE_LEN>()?;
        let mut plaintext = Zeroizing::new(ciphertext.to_vec());
        let nonce = Nonce::assume_unique_for_key(*nonce);
        let len = self.0.open_in_place(nonce, Aad::from(name), &mut plaintext).ok()?.len();
        plaintext.truncate(len);
        Some(plaintext)
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Argon2idParams {
    memory_kib: u32,
    passes: u32,
    lanes: u32,
    salt: Base64,
}

impl Argon2idParams {
    /// Uses the parameters that RFC 9106 recommends for machines with less than 2 GiB available.
    pub(crate) fn with_salt(salt: [u8; 16]) -> Self {
        Self { memory_kib: 64 << 10, passes: 3, lanes: 4, salt: Base64(salt.into()) }
    }

    pub fn derive_sealing_key(&self, passphrase: &str) -> anyhow::Result<SealingKey> {
        SealingKey::new(&*self.hash_secret(normalise_passphrase(passphrase).as_bytes())?)
    }

    pub(crate) fn hash_secret(&self, secret: &[u8]) -> anyhow::Result<Zeroizing<[u8; 32]>> {
        let parameters = Params::new(self.memory_kib, self.passes, self.lanes, None).ok();
        let parameters = parameters.filter(|_| self.memory_kib <= 4 << 20 && self.passes <= 64);
        let parameters = parameters.context("the Argon2id settings are out of range")?;
        let mut hash = Zeroizing::new([0; 32]);
        Argon2::new(Algorithm::Argon2id, Version::V0x13, parameters)
            .hash_password_into(secret, &self.salt.0, &mut *hash)
            .map_err(|error| anyhow!("Argon2id: {error}"))?;
        Ok(hash)
    }
}
