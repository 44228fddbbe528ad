//! The signature algorithms of identity keys.

use std::{fmt, str::FromStr};

use aws_lc_rs::signature::{self as aws, PqdsaSigningAlgorithm, VerificationAlgorithm};
use spki::AlgorithmIdentifierRef;

use crate::InvalidKey;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Algorithm {
    MlDsa44,
    MlDsa65,
    MlDsa87,
    Ed25519,
    P256,
}

impl Algorithm {
    const ALL: [Self; 5] = [Self::MlDsa44, Self::MlDsa65, Self::MlDsa87, Self::Ed25519, Self::P256];

    fn get_name(self) -> &'static str {
        match self {
            Self::MlDsa44 => "ML-DSA-44",
            Self::MlDsa65 => "ML-DSA-65",
            Self::MlDsa87 => "ML-DSA-87",
            Self::Ed25519 => "Ed25519",
            Self::P256 => "P-256",
        }
    }

    /// Returns the algorithm's OID. For an elliptic curve key, the OID is the curve's.
    fn get_oid(self) -> &'static str {
        match self {
            Self::MlDsa44 => "2.16.840.1.101.3.4.3.17",
            Self::MlDsa65 => "2.16.840.1.101.3.4.3.18",
            Self::MlDsa87 => "2.16.840.1.101.3.4.3.19",
            Self::Ed25519 => "1.3.101.112",
            Self::P256 => "1.2.840.10045.3.1.7",
        }
    }

    pub(crate) fn from_identifier(
        identifier: &AlgorithmIdentifierRef<'_>,
    ) -> Result<Self, InvalidKey> {
        let oid = identifier.parameters_oid().unwrap_or(identifier.oid).to_string();
        let found = Self::ALL.into_iter().find(|algorithm| algorithm.get_oid() == oid);
        found.ok_or(InvalidKey::Unsupported(oid))
    }

    pub(crate) fn get_ml_dsa_algorithm(self) -> Option<&'static PqdsaSigningAlgorithm> {
        match self {
            Self::MlDsa44 => Some(&aws::ML_DSA_44_SIGNING),
            Self::MlDsa65 => Some(&aws::ML_DSA_65_SIGNING),
            Self::MlDsa87 => Some(&aws::ML_DSA_87_SIGNING),
            Self::Ed25519 | Self::P256 => None,
        }
    }

    pub fn is_ml_dsa(self) -> bool {
        self.get_ml_dsa_algorithm().is_some()
    }

    /// Returns one verification algorithm for each signature encoding. P-256 signatures are DER
    /// from OpenSSL and Go, and r ‖ s from WebCrypto and JOSE.
    pub(crate) fn list_verification_algorithms(self) -> Vec<&'static dyn VerificationAlgorithm> {
        match (self.get_ml_dsa_algorithm(), self) {
            (Some(ml_dsa), _) => vec![ml_dsa.verification_algorithm()],
            (None, Self::Ed25519) => vec![&aws::ED25519],
            (None, _) => vec![&aws::ECDSA_P256_SHA256_ASN1, &aws::ECDSA_P256_SHA256_FIXED],
        }
    }
}

impl fmt::Display for Algorithm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.get_name())
    }
}

impl FromStr for Algorithm {
    type Err = InvalidKey;

    fn from_str(text: &str) -> Result<Self, InvalidKey> {
        let found =
            Self::ALL.into_iter().find(|algorithm| algorithm.get_name().eq_ignore_ascii_case(text));
        found.ok_or_else(|| InvalidKey::Unsupported(text.into()))
    }
}
