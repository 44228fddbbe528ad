//! Reading a new passkey's public key from its attestation object.
//!
//! Password managers replace the browser's WebAuthn objects. With some of them, `getPublicKey()`
//! and `getAuthenticatorData()` are missing, throw or return nothing, while `attestationObject` is
//! always present. The attestation statement is ignored, because trust in a passkey comes from the
//! administrators' endorsement and not from its manufacturer.

use aws_lc_rs::{
    encoding::AsDer,
    rsa::PublicKeyComponents,
    signature::{ECDSA_P256_SHA256_ASN1, ED25519, ParsedPublicKey, VerificationAlgorithm},
};
use cbor4ii::core::{Value, dec::Decode, utils::SliceReader};
use manyseal_identity::{PasskeyKey, base64::Base64};

// WebAuthn, "Authenticator Data" and "Attested Credential Data".
const FLAGS_OFFSET: usize = 32;
const ATTESTED_CREDENTIAL_FLAG: u8 = 1 << 6;
/// The length field follows the relying party's hash, the flags, the counter and the AAGUID.
const CREDENTIAL_ID_LEN_OFFSET: usize = 32 + 1 + 4 + 16;

// COSE key labels and values, from RFC 9052, RFC 9053 and RFC 8230.
const ALGORITHM: i128 = 3;
const CURVE: i128 = -1;
const X: i128 = -2;
const Y: i128 = -3;
const MODULUS: i128 = -1;
const EXPONENT: i128 = -2;
const ES256: i128 = -7;
const EDDSA: i128 = -8;
const RS256: i128 = -257;
const CURVE_P256: i128 = 1;
const CURVE_ED25519: i128 = 6;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum InvalidAttestationObject {
    #[error("the passkey's attestation object has no valid {0}")]
    Malformed(&'static str),
    #[error(
        "the passkey has COSE algorithm {0}, and must be ES256 on P-256, EdDSA on Ed25519, or RS256"
    )]
    Unsupported(i128),
}

use InvalidAttestationObject::{Malformed, Unsupported};

struct CborMap(Vec<(Value, Value)>);

/// Returns the credential public key in the object's authenticator data.
pub fn parse_credential_key(
    attestation_object: &[u8],
) -> Result<PasskeyKey, InvalidAttestationObject> {
    let object = CborMap::from_bytes(attestation_object).ok_or(Malformed("CBOR map"))?;
    let authenticator_data =
        object.get_bytes(Value::Text("authData".into())).ok_or(Malformed("`authData`"))?;
    let cose_key = find_cose_key(authenticator_data).and_then(CborMap::from_bytes);
    let cose_key = cose_key.ok_or(Malformed("attested credential data"))?;
    let algorithm = cose_key.get_integer(ALGORITHM).ok_or(Malformed("COSE algorithm"))?;
    let der = match (algorithm, cose_key.get_integer(CURVE)) {
        (ES256, Some(CURVE_P256)) => encode_p256_key(&cose_key),
        (EDDSA, Some(CURVE_ED25519)) => {
            cose_key.get_coordinate(X).and_then(|x| encode_point(&ED25519, x))
        }
        (RS256, _) => encode_rsa_key(&cose_key),
        _ => return Err(Unsupported(algorithm)),
    };
    der.and_then(|der| PasskeyKey::try_from(Base64(der)).ok()).ok_or(Malformed("public key"))
}

/// Returns the suffix of `authenticator_data` that starts at the COSE key. Extensions may follow
/// the key.
fn find_cose_key(authenticator_data: &[u8]) -> Option<&[u8]> {
    if authenticator_data.get(FLAGS_OFFSET)? & ATTESTED_CREDENTIAL_FLAG == 0 {
        return None;
    }
    let (id_len, rest) = authenticator_data.get(CREDENTIAL_ID_LEN_OFFSET..)?.split_first_chunk()?;
    rest.get(usize::from(u16::from_be_bytes(*id_len))..)
}

fn encode_p256_key(cose_key: &CborMap) -> Option<Vec<u8>> {
    let uncompressed_point =
        [&[4], cose_key.get_coordinate(X)?, cose_key.get_coordinate(Y)?].concat();
    encode_point(&ECDSA_P256_SHA256_ASN1, &uncompressed_point)
}

/// Returns the SubjectPublicKeyInfo.
fn encode_point(algorithm: &'static dyn VerificationAlgorithm, point: &[u8]) -> Option<Vec<u8>> {
    Some(ParsedPublicKey::new(algorithm, point).ok()?.as_der().ok()?.as_ref().to_vec())
}

fn encode_rsa_key(cose_key: &CborMap) -> Option<Vec<u8>> {
    let n = cose_key.get_bytes(Value::Integer(MODULUS))?;
    let e = cose_key.get_bytes(Value::Integer(EXPONENT))?;
    Some(PublicKeyComponents { n, e }.as_der().ok()?.as_ref().to_vec())
}

impl CborMap {
    /// Decodes the first item in `bytes`.
    fn from_bytes(bytes: &[u8]) -> Option<Self> {
        match Value::decode(&mut SliceReader::new(bytes)).ok()? {
            Value::Map(pairs) => Some(Self(pairs)),
            _ => None,
        }
    }

    fn get_value(&self, label: Value) -> Option<&Value> {
        self.0.iter().find(|(key, _)| *key == label).map(|(_, value)| value)
    }

    fn get_integer(&self, label: i128) -> Option<i128> {
        if let Value::Integer(integer) = self.get_value(Value::Integer(label))? {
            Some(*integer)
        } else {
            None
        }
    }

    fn get_bytes(&self, label: Value) -> Option<&[u8]> {
        if let Value::Bytes(bytes) = self.get_value(label)? { Some(bytes) } else { None }
    }

    fn get_coordinate(&self, label: i128) -> Option<&[u8]> {
        self.get_bytes(Value::Integer(label)).filter(|bytes| bytes.len() == 32)
    }
}

#[cfg(test)]
mod tests {
    use manyseal_identity::{Algorithm, SigningKey};

    use super::*;

    /// Encodes an attestation object with a two-byte credential id, and the extension `credProtect`
    /// after `cose_key`.
    fn encode_object(flags: u8, cose_key: &[u8]) -> Vec<u8> {
        let data =
            [&[0; 32][..], &[flags], &[0; 20], &[0, 2, 9, 9], cose_key, b"\xa1\x6bcredProtect\x02"]
                .concat();
        [&b"\xa3\x63fmt\x64none\x67attStmt\xa0\x68authData\x58"[..], &[data.len() as u8], &data]
            .concat()
    }

    fn encode_cose_key(key: &SigningKey) -> Vec<u8> {
        let (x, y) = key.verifying_key().as_der().last_chunk::<64>().unwrap().split_at(32);
        [b"\xa5\x01\x02\x03\x26\x20\x01\x21\x58\x20", x, b"\x22\x58\x20", y].concat()
    }

    #[test]
    fn reads_a_key_that_is_followed_by_extensions() {
        let key = SigningKey::new_random(Algorithm::P256);
        let parsed = parse_credential_key(&encode_object(0xc5, &encode_cose_key(&key))).unwrap();
        assert_eq!(parsed.fingerprint(), key.fingerprint());
    }

    #[test]
    fn refuses_damaged_objects_and_other_algorithms() {
        let cose_key = encode_cose_key(&SigningKey::new_random(Algorithm::P256));
        let parse_error = |object: &[u8]| parse_credential_key(object).unwrap_err();
        let object = encode_object(0xc5, &cose_key);
        for len in 0..object.len() {
            assert_eq!(parse_error(&object[..len]), Malformed("CBOR map"));
        }
        assert_eq!(parse_error(&[0x81; 10_000]), Malformed("CBOR map"));
        assert_eq!(
            parse_error(&encode_object(0x85, &cose_key)),
            Malformed("attested credential data")
        );
        let mut off_curve = cose_key.clone();
        off_curve[20] ^= 1;
        assert_eq!(parse_error(&encode_object(0xc5, &off_curve)), Malformed("public key"));
        assert_eq!(parse_error(&encode_object(0xc5, b"\xa2\x03\x27\x20\x07")), Unsupported(EDDSA));
    }
}
