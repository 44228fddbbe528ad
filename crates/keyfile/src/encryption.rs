//! Encrypted PKCS#8 (RFC 5958, section 3) under PBES2 (RFC 8018), compatible with OpenSSL.

use anyhow::{Context, anyhow, bail, ensure};
use der::{Decode, Encode, Sequence, asn1::OctetString};
use pkcs5::{
    EncryptionScheme,
    pbes2::{Kdf, Parameters, Pbkdf2Prf},
    scrypt,
};
use pkcs8::PrivateKeyInfoRef;
use zeroize::Zeroizing;

use crate::{
    Protection, keyring,
    passphrase::{check_passphrase, normalise_passphrase},
};

/// N = 2^14 and r = 8 take 16 MiB, the most that OpenSSL's default limit of 32 MiB admits.
const SCRYPT_LOG_N: u8 = 14;
const SCRYPT_R: u32 = 8;
/// Gives the same total work as N = 2^17 with p = 1.
const SCRYPT_P: u32 = 8;

/// Limits on a file's KDF parameters, so that a corrupt file cannot exhaust memory or CPU time.
/// N · r · p = 2^23 takes at most 1 GiB.
const MAX_SCRYPT_WORK: u128 = 1 << 23;
const MAX_PBKDF2_ITERATIONS: u32 = 10_000_000;

/// A salt with this prefix marks a key whose passphrase is in the keyring, and the rest of the salt
/// names the account. Unlike a PEM comment, the salt survives every conversion of the file.
const KEYRING_SALT_PREFIX: &[u8] = b"manyseal-keyring";

const CONVERSION_HINT: &str = "convert it with `openssl pkcs8 -topk8 -v2 aes-256-cbc`";

#[derive(Sequence)]
struct EncryptedPrivateKeyInfo {
    scheme: EncryptionScheme,
    ciphertext: OctetString,
}

/// An encrypted key whose algorithms are supported and whose cost is within the limits.
pub struct EncryptedKey {
    parameters: Parameters,
    ciphertext: OctetString,
}

impl EncryptedKey {
    pub fn from_der(der: &[u8]) -> anyhow::Result<Self> {
        let create_unsupported_error = || {
            anyhow!(
                "the encrypted key is malformed, or uses a legacy algorithm such as 3DES or SHA-1 \
                 rather than PBES2 with AES; {CONVERSION_HINT}"
            )
        };
        let info =
            EncryptedPrivateKeyInfo::from_der(der).map_err(|_| create_unsupported_error())?;
        let parameters = info.scheme.pbes2().ok_or_else(create_unsupported_error)?.clone();
        match &parameters.kdf {
            Kdf::Pbkdf2(kdf) if kdf.prf != Pbkdf2Prf::HmacWithSha1 => ensure!(
                kdf.iteration_count <= MAX_PBKDF2_ITERATIONS,
                "the key's PBKDF2 iteration count, {}, exceeds {MAX_PBKDF2_ITERATIONS}",
                kdf.iteration_count
            ),
            Kdf::Scrypt(kdf) => {
                let n = kdf.cost_parameter;
                let r = kdf.block_size;
                let p = kdf.parallelization;
                let work = u128::from(n) * u128::from(r) * u128::from(p);
                ensure!(
                    n.is_power_of_two() && (2..=MAX_SCRYPT_WORK).contains(&work),
                    "the key's scrypt parameters N={n}, r={r}, p={p} are out of range"
                );
            }
            _ => bail!(create_unsupported_error()),
        }
        Ok(Self { parameters, ciphertext: info.ciphertext })
    }

    /// Returns the keyring account that stores the passphrase, or `None` if the user supplies the
    /// passphrase.
    pub fn get_keyring_account(&self) -> Option<String> {
        let salt = self.parameters.kdf.scrypt()?.salt.as_bytes();
        salt.strip_prefix(KEYRING_SALT_PREFIX).map(format_keyring_account)
    }

    /// Returns the PKCS#8 key, or `None` if `passphrase` is wrong or the ciphertext is corrupt.
    pub fn decrypt_pkcs8(&self, passphrase: &str) -> Option<Zeroizing<Vec<u8>>> {
        let normalised = normalise_passphrase(passphrase);
        let mut candidates = vec![normalised.as_str(), passphrase];
        // Other tools encrypt under the passphrase exactly as it was typed.
        candidates.dedup();
        candidates.into_iter().find_map(|candidate| {
            let mut buffer = Zeroizing::new(self.ciphertext.as_bytes().to_vec());
            let length = self.parameters.decrypt_in_place(candidate, &mut buffer).ok()?.len();
            buffer.truncate(length);
            PrivateKeyInfoRef::from_der(&buffer).ok()?;
            Some(buffer)
        })
    }
}

/// Returns the DER of `pkcs8` in encrypted form, after verifying that it decrypts to the same key.
pub(crate) fn encrypt_pkcs8(pkcs8: &[u8], protection: &Protection) -> anyhow::Result<Vec<u8>> {
    let random_salt: [u8; 16] = rand::random();
    let (salt, passphrase) = match protection {
        Protection::Passphrase(passphrase) => {
            (random_salt.to_vec(), normalise_passphrase(passphrase))
        }
        // The account is always new, because copies of the file may still use an earlier account.
        Protection::Keyring => (
            [KEYRING_SALT_PREFIX, &random_salt].concat(),
            keyring::create_passphrase(&format_keyring_account(&random_salt))?,
        ),
    };
    check_passphrase(&passphrase)?;
    let cost = scrypt::Params::new(SCRYPT_LOG_N, SCRYPT_R, SCRYPT_P).expect("constants are valid");
    let parameters = Parameters::generate_scrypt_aes256cbc(cost, &salt, rand::random())
        .expect("the salt has at most 32 bytes");
    let ciphertext = parameters.encrypt(passphrase.as_bytes(), pkcs8);
    let ciphertext = ciphertext.map_err(|error| anyhow!("cannot encrypt the key: {error}"))?;
    let ciphertext = OctetString::new(ciphertext)?;
    let der = EncryptedPrivateKeyInfo { scheme: parameters.into(), ciphertext }.to_der()?;

    let decrypted = EncryptedKey::from_der(&der)?.decrypt_pkcs8(&passphrase);
    decrypted
        .filter(|plaintext| **plaintext == pkcs8)
        .context("the key does not decrypt to valid PKCS#8")?;
    Ok(der)
}

fn format_keyring_account(id: &[u8]) -> String {
    format!("identity-{}", hex::encode(id))
}
