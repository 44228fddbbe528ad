//! A party's private identity key, which is never a threshold key.

use std::{fmt, sync::Arc};

use aws_lc_rs::{
    encoding::{AsDer, PublicKeyX509Der},
    error::Unspecified,
    rand::SystemRandom,
    signature::{self as aws, EcdsaKeyPair, Ed25519KeyPair, KeyPair, PqdsaKeyPair},
};
use der::Decode;
use zeroize::Zeroizing;

use crate::{
    Algorithm, Fingerprint, InvalidKey, Statement, VerifyingKey,
    key_file::{decode_pem, to_pem},
};

#[derive(Clone)]
pub struct SigningKey {
    key_pair: Arc<AnyKeyPair>,
    pkcs8: Zeroizing<Vec<u8>>,
    verifying_key: VerifyingKey,
}

enum AnyKeyPair {
    MlDsa(PqdsaKeyPair),
    Ed25519(Ed25519KeyPair),
    P256(EcdsaKeyPair),
}

impl SigningKey {
    pub fn new_random(algorithm: Algorithm) -> Self {
        let generate_pkcs8 = || match (algorithm.get_ml_dsa_algorithm(), algorithm) {
            (Some(ml_dsa), _) => PqdsaKeyPair::generate(ml_dsa)?.to_pkcs8v1(),
            (None, Algorithm::Ed25519) => Ed25519KeyPair::generate()?.to_pkcs8v1(),
            (None, _) => EcdsaKeyPair::generate(&aws::ECDSA_P256_SHA256_ASN1_SIGNING)?.to_pkcs8v1(),
        };
        let pkcs8 = generate_pkcs8().expect("the system's random number generator is available");
        Self::from_pkcs8(pkcs8.as_ref()).expect("a new key is valid")
    }

    /// Derives the ML-DSA-65 key from `seed`.
    pub fn from_seed(seed: &[u8; 32]) -> Self {
        let pkcs8 = PqdsaKeyPair::from_seed(&aws::ML_DSA_65_SIGNING, seed)
            .map(|key_pair| key_pair.to_pkcs8v1());
        Self::from_pkcs8(
            pkcs8
                .expect("every 32-byte seed is valid")
                .expect("a key derived from a seed can be encoded as PKCS#8")
                .as_ref(),
        )
        .expect("a new key is valid")
    }

    pub fn from_pkcs8(der: &[u8]) -> Result<Self, InvalidKey> {
        let info = pkcs8::PrivateKeyInfoRef::from_der(der).map_err(|_| InvalidKey::Malformed)?;
        let algorithm = Algorithm::from_identifier(&info.algorithm)?;
        let (key_pair, public_key_der) =
            AnyKeyPair::parse_pkcs8(algorithm, der).map_err(|_| InvalidKey::Malformed)?;
        Ok(Self {
            key_pair: key_pair.into(),
            pkcs8: der.to_vec().into(),
            verifying_key: VerifyingKey::from_der(&public_key_der)?,
        })
    }

    pub fn from_pem(text: &[u8]) -> Result<Self, InvalidKey> {
        Self::from_pkcs8(&decode_pem("PRIVATE KEY", text)?)
    }

    pub fn as_pkcs8(&self) -> &[u8] {
        &self.pkcs8
    }

    pub fn to_pem(&self) -> Zeroizing<String> {
        to_pem("PRIVATE KEY", &self.pkcs8).into()
    }

    pub fn verifying_key(&self) -> &VerifyingKey {
        &self.verifying_key
    }

    pub fn fingerprint(&self) -> Fingerprint {
        self.verifying_key.fingerprint()
    }

    /// Signs `message` without a domain-separation prefix, as a requester signs a request.
    pub fn sign_message(&self, message: &[u8]) -> Vec<u8> {
        let signature = match &*self.key_pair {
            AnyKeyPair::MlDsa(key_pair) => {
                let mut signature = vec![0; key_pair.algorithm().signature_len()];
                key_pair.sign(message, &mut signature).map(|_| signature)
            }
            AnyKeyPair::Ed25519(key_pair) => {
                key_pair.try_sign(message).map(|signature| signature.as_ref().to_vec())
            }
            AnyKeyPair::P256(key_pair) => key_pair
                .sign(&SystemRandom::new(), message)
                .map(|signature| signature.as_ref().into()),
        };
        signature.expect("a parsed key can sign")
    }

    pub fn sign_statement(&self, statement: Statement<'_>) -> Vec<u8> {
        self.sign_message(&statement.to_bytes())
    }
}

impl AnyKeyPair {
    /// Parses the PKCS#8 key `der`, and returns the key pair and its SubjectPublicKeyInfo.
    fn parse_pkcs8(algorithm: Algorithm, der: &[u8]) -> Result<(Self, Vec<u8>), Unspecified> {
        fn encode_spki(
            key: &impl AsDer<PublicKeyX509Der<'static>>,
        ) -> Result<Vec<u8>, Unspecified> {
            Ok(key.as_der()?.as_ref().to_vec())
        }
        Ok(match (algorithm.get_ml_dsa_algorithm(), algorithm) {
            (Some(ml_dsa), _) => {
                let key_pair = PqdsaKeyPair::from_pkcs8(ml_dsa, der)?;
                let public_key_der = encode_spki(key_pair.public_key())?;
                (Self::MlDsa(key_pair), public_key_der)
            }
            (None, Algorithm::Ed25519) => {
                let key_pair = Ed25519KeyPair::from_pkcs8(der)?;
                let public_key_der = encode_spki(key_pair.public_key())?;
                (Self::Ed25519(key_pair), public_key_der)
            }
            (None, _) => {
                let key_pair = EcdsaKeyPair::from_pkcs8(&aws::ECDSA_P256_SHA256_ASN1_SIGNING, der)?;
                let public_key_der = encode_spki(key_pair.public_key())?;
                (Self::P256(key_pair), public_key_der)
            }
        })
    }
}

impl fmt::Debug for SigningKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<private key of {:?}, redacted>", self.verifying_key)
    }
}
