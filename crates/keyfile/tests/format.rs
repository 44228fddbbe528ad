//! Stored key files must open in every later release. Never regenerate the files in `format-1`.

use manyseal_identity::{SigningKey, VerifyingKey};
use manyseal_keyfile::EncryptedKey;
use manyseal_pkix::Bundle;

const PASSPHRASE_KEY: &[u8] = include_bytes!("format-1/passphrase.key");
const KEYRING_KEY: &[u8] = include_bytes!("format-1/keyring.key");

fn decode_pem(pem: &[u8]) -> Vec<u8> {
    Bundle::from_bytes(pem).unwrap().get_private_key().unwrap().der.to_vec()
}

#[test]
fn opens_key_files_of_format_1() {
    let expected = VerifyingKey::from_pem(include_bytes!("format-1/public.pub")).unwrap();
    for (pem, account) in
        [(PASSPHRASE_KEY, None), (KEYRING_KEY, Some("identity-000102030405060708090a0b0c0d0e0f"))]
    {
        let key = EncryptedKey::from_der(&decode_pem(pem)).unwrap();
        assert_eq!(key.get_keyring_account().as_deref(), account);
        let pkcs8 = key.decrypt_pkcs8("correct horse battery").unwrap();
        assert_eq!(SigningKey::from_pkcs8(&pkcs8).unwrap().fingerprint(), expected.fingerprint());
    }
}

#[test]
fn refuses_scrypt_parameters_that_are_invalid_or_too_costly() {
    // N = 16384, r = 8 and p = 8.
    let original = [2, 2, 0x40, 0, 2, 1, 8, 2, 1, 8];
    let mut der = decode_pem(PASSPHRASE_KEY);
    let offset = der.windows(original.len()).position(|bytes| bytes == original).unwrap();
    for parameters in [
        [2, 2, 0x40, 0, 2, 1, 127, 2, 1, 127],
        [2, 2, 0x40, 1, 2, 1, 8, 2, 1, 8],
        [2, 2, 0x40, 0, 2, 1, 0, 2, 1, 8],
    ] {
        der[offset..][..parameters.len()].copy_from_slice(&parameters);
        assert!(EncryptedKey::from_der(&der).err().unwrap().to_string().contains("out of range"));
    }
}
