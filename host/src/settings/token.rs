//! The `token` and `enclave_token` settings.

use manyseal_identity::Digest;
use serde::Deserialize;

const MIN_TOKEN_LEN: usize = 16;

/// The hash of a bearer token. Comparing hashes needs no constant-time code.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Token(Digest);

impl Token {
    pub(crate) fn matches(&self, presented_secret: &[u8]) -> bool {
        Self::hash(presented_secret) == self.0
    }

    pub(crate) fn hash(secret: &[u8]) -> Digest {
        Digest::compute_tagged_digest("token", &[secret])
    }
}

impl TryFrom<String> for Token {
    type Error = String;

    fn try_from(secret: String) -> Result<Self, String> {
        if secret.len() < MIN_TOKEN_LEN || !secret.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(format!(
                "a token has at least {MIN_TOKEN_LEN} printable ASCII characters, and no spaces"
            ));
        }
        Ok(Self(Self::hash(secret.as_bytes())))
    }
}
