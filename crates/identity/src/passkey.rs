//! Passkeys, whose WebAuthn assertions are accepted as signatures on statements.

use aws_lc_rs::signature::{ParsedPublicKey, RSA_PKCS1_2048_8192_SHA256};
use serde::{Deserialize, Serialize};

use crate::{
    Digest, Fingerprint, InvalidKey, SigningKey, Statement, VerifyingKey,
    base64::{self, Base64},
};

const USER_PRESENT_AND_VERIFIED: u8 = 0b101;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Passkey {
    /// The WebAuthn credential id.
    pub id: Base64,
    pub key: PasskeyKey,
    /// The origin of the console where the passkey was registered, such as
    /// `https://seal.example.com`. Assertions from any other origin are refused.
    pub origin: String,
    /// True if a daemon serves the console at `origin`.
    pub at_daemon: bool,
    /// True for the demo's software authenticator: a key in browser storage, which performs no user
    /// verification.
    pub in_browser: bool,
}

/// A passkey's SubjectPublicKeyInfo. Unlike other keys it may be RSA, because some Windows
/// authenticators support no other algorithm.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "Base64", into = "Base64")]
pub enum PasskeyKey {
    Standard(VerifyingKey),
    Rsa(ParsedPublicKey),
}

/// A signature on a statement, by a key file or a passkey.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Proof {
    pub signature: Base64,
    #[serde(default)]
    pub webauthn: Option<Assertion>,
}

/// The data that an authenticator signs. The challenge is the SHA-256 of the statement.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Assertion {
    pub authenticator_data: Base64,
    pub client_data: Base64,
}

/// WebAuthn's `CollectedClientData`. Unknown fields are allowed, because browsers may add some.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ClientData {
    r#type: String,
    challenge: String,
    origin: String,
    #[serde(default)]
    cross_origin: bool,
}

impl Passkey {
    /// Returns true if `proof` is this passkey's signature on `statement` (WebAuthn Level 3,
    /// section 7.2). The signature counter is ignored: synced passkeys keep it at zero, and a
    /// replayed assertion only repeats the same statement.
    #[must_use]
    pub fn verify_proof(&self, statement: Statement<'_>, proof: &Proof) -> bool {
        let statement = statement.to_bytes();
        match (&proof.webauthn, self.in_browser) {
            (Some(Assertion { authenticator_data, client_data }), false) => {
                let signed_data =
                    [&authenticator_data.0[..], &Digest::compute(&client_data.0).0].concat();
                self.is_valid_client_data(&client_data.0, Digest::compute(&statement))
                    && self.is_valid_authenticator_data(&authenticator_data.0)
                    && self.key.verify_signature(&signed_data, &proof.signature.0)
            }
            (None, true) => self.key.verify_signature(&statement, &proof.signature.0),
            _ => false,
        }
    }

    fn is_valid_client_data(&self, client_data: &[u8], challenge: Digest) -> bool {
        serde_json::from_slice(client_data).is_ok_and(|data: ClientData| {
            data.r#type == "webauthn.get"
                && base64::decode_text(&data.challenge).is_ok_and(|bytes| bytes == challenge.0)
                && data.origin == self.origin
                && !data.cross_origin
        })
    }

    fn is_valid_authenticator_data(&self, authenticator_data: &[u8]) -> bool {
        let relying_party_hash = Digest::compute(self.get_host_name().as_bytes());
        matches!(
            authenticator_data.strip_prefix(&relying_party_hash.0),
            Some([flags, _, _, _, _, ..]) if flags & USER_PRESENT_AND_VERIFIED == USER_PRESENT_AND_VERIFIED
        )
    }

    /// Returns the host name of `origin`, which is the relying party id.
    pub fn get_host_name(&self) -> &str {
        self.origin.split([':', '/']).nth(3).unwrap_or_default()
    }
}

impl PasskeyKey {
    pub fn fingerprint(&self) -> Fingerprint {
        Fingerprint::from_der(self.as_der())
    }

    fn as_der(&self) -> &[u8] {
        match self {
            Self::Standard(key) => key.as_der(),
            Self::Rsa(key) => key.as_ref(),
        }
    }

    fn verify_signature(&self, message: &[u8], signature: &[u8]) -> bool {
        match self {
            Self::Standard(key) => key.verify_signature(message, signature),
            Self::Rsa(key) => key.verify_sig(message, signature).is_ok(),
        }
    }
}

impl TryFrom<Base64> for PasskeyKey {
    type Error = InvalidKey;

    fn try_from(Base64(der): Base64) -> Result<Self, InvalidKey> {
        match VerifyingKey::from_der(&der) {
            Err(unsupported @ InvalidKey::Unsupported(_)) => {
                let rsa = ParsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA256, &der);
                rsa.map(Self::Rsa).map_err(|_| unsupported)
            }
            key => key.map(Self::Standard),
        }
    }
}

impl From<PasskeyKey> for Base64 {
    fn from(key: PasskeyKey) -> Self {
        Self(key.as_der().into())
    }
}

impl Proof {
    pub fn from_key_file(key: &SigningKey, statement: Statement<'_>) -> Self {
        Self { signature: Base64(key.sign_statement(statement)), webauthn: None }
    }

    #[must_use]
    pub fn verify_key_file_signature(&self, key: &VerifyingKey, statement: Statement<'_>) -> bool {
        self.webauthn.is_none() && key.verify_statement(statement, &self.signature.0)
    }
}
