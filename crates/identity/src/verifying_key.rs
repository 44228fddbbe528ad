//! The public key of a requester, an administrator, a member or the enclave.

use std::fmt;

use aws_lc_rs::{encoding::AsDer, signature::ParsedPublicKey};
use der::Decode;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use spki::SubjectPublicKeyInfoRef;

use crate::{
    Algorithm, Fingerprint, InvalidKey, Statement,
    base64::Base64,
    key_file::{decode_pem, to_pem},
};

#[derive(Clone)]
pub struct VerifyingKey {
    algorithm: Algorithm,
    der: Vec<u8>,
    fingerprint: Fingerprint,
    verifiers: Vec<ParsedPublicKey>,
}

impl VerifyingKey {
    /// Parses the SubjectPublicKeyInfo `der`.
    pub fn from_der(der: &[u8]) -> Result<Self, InvalidKey> {
        let spki = SubjectPublicKeyInfoRef::from_der(der).map_err(|_| InvalidKey::Malformed)?;
        let algorithm = Algorithm::from_identifier(&spki.algorithm)?;
        let key = spki.subject_public_key.raw_bytes();
        let verifiers = algorithm
            .list_verification_algorithms()
            .into_iter()
            .map(|algorithm| ParsedPublicKey::new(algorithm, key));
        let verifiers: Vec<_> =
            verifiers.collect::<Result<_, _>>().map_err(|_| InvalidKey::Malformed)?;
        // The key is re-encoded, so that its fingerprint does not depend on the input encoding.
        let der = verifiers[0].as_der().map_err(|_| InvalidKey::Malformed)?.as_ref().to_vec();
        Ok(Self { algorithm, fingerprint: Fingerprint::from_der(&der), der, verifiers })
    }

    pub fn from_pem(text: &[u8]) -> Result<Self, InvalidKey> {
        Self::from_der(&decode_pem("PUBLIC KEY", text)?)
    }

    pub fn to_pem(&self) -> String {
        to_pem("PUBLIC KEY", &self.der)
    }

    pub fn as_der(&self) -> &[u8] {
        &self.der
    }

    pub fn algorithm(&self) -> Algorithm {
        self.algorithm
    }

    pub fn fingerprint(&self) -> Fingerprint {
        self.fingerprint
    }

    #[must_use]
    pub fn verify_signature(&self, message: &[u8], signature: &[u8]) -> bool {
        self.verifiers.iter().any(|key| key.verify_sig(message, signature).is_ok())
    }

    #[must_use]
    pub fn verify_statement(&self, statement: Statement<'_>, signature: &[u8]) -> bool {
        self.verify_signature(&statement.to_bytes(), signature)
    }
}

impl fmt::Debug for VerifyingKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.algorithm, self.fingerprint)
    }
}

impl Serialize for VerifyingKey {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Base64(self.der.clone()).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for VerifyingKey {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_der(&Base64::deserialize(deserializer)?.0).map_err(de::Error::custom)
    }
}
