//! A public key for JOSE, of the key type AKP from the IETF's "ML-DSA for JOSE and COSE".

use manyseal_identity::{Digest, base64::encode_url_safe};
use manyseal_mldsa::PublicKey;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// A JSON Web Key.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Jwk {
    #[schema(example = "AKP")]
    pub kty: String,
    #[schema(example = "ML-DSA-65")]
    pub alg: String,
    /// The key as FIPS 204 encodes it, in base64url.
    #[serde(rename = "pub")]
    pub public: String,
    /// The SHA-256 thumbprint of RFC 7638.
    pub kid: String,
}

impl From<&PublicKey> for Jwk {
    fn from(key: &PublicKey) -> Self {
        let alg = key.level().to_string();
        let public = encode_url_safe(key.as_bytes());
        let thumbprint_input = format!(r#"{{"alg":"{alg}","kty":"AKP","pub":"{public}"}}"#);
        Self {
            kty: "AKP".into(),
            alg,
            public,
            kid: encode_url_safe(&Digest::compute(thumbprint_input.as_bytes()).0),
        }
    }
}
