//! Pairing of a new daemon with an administrator, through a host that neither trusts.
//!
//! The token contains the charter's hash, and the daemon encrypts its public key under the token,
//! so a host that never sees the token can replace neither. Both sides compare a fingerprint, which
//! detects an attacker who has seen or replaced the token.

use std::{fmt, str::FromStr};

use anyhow::{Context, anyhow, bail, ensure};
use manyseal_api::HostUrl;
use manyseal_charter::{Charter, Name};
use manyseal_identity::{CharterHash, Digest, VerifyingKey, base64};
use manyseal_wire::{DaemonToHost, HostToDaemon};
use serde::{Deserialize, Serialize};

use crate::{
    HostList, HostRoute,
    daemon::check_version,
    sealing::{Argon2idParams, SealingKey},
    socket::{self, HostSocket},
};

const TOKEN_PREFIX: &str = "manyseal1.";
const CHECKSUM_LEN: usize = 4;

/// The role that the administrator offers to the new daemon.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DaemonRole {
    Member,
    ComputationParty,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct PairingToken {
    pub hosts: Vec<HostUrl>,
    charter_hash: CharterHash,
    pub name: Name,
    pub role: DaemonRole,
    secret: [u8; 16],
}

#[derive(Serialize, Deserialize)]
pub struct PairingRequest {
    pub key: VerifyingKey,
    /// Chosen after the token, so that an attacker who forges both the token and the request must
    /// match a fingerprint that the attacker cannot influence.
    nonce: [u8; 16],
}

impl PairingToken {
    pub fn new(hosts: &HostList, charter: &Charter, name: Name, role: DaemonRole) -> Self {
        Self {
            hosts: hosts.as_urls().into(),
            charter_hash: charter.hash(),
            name,
            role,
            secret: rand::random(),
        }
    }

    /// Derives the pairing id, which is all that the host learns of the token.
    pub fn derive_id(&self) -> Digest {
        self.derive_digest("pairing id", &[])
    }

    /// Submits `key` to the first of `routes` that responds. Returns the charter, and the
    /// fingerprint to compare with the administrator's.
    pub fn submit_key(
        &self,
        key: &VerifyingKey,
        routes: &[HostRoute],
    ) -> anyhow::Result<(Charter, String)> {
        let request = PairingRequest { key: key.clone(), nonce: rand::random() };
        let sealed =
            self.derive_sealing_key()?.seal_data("application", &postcard::to_vec(&request)?);
        let frame = DaemonToHost::Apply {
            pairing: self.derive_id(),
            application: sealed.into(),
            charter: self.charter_hash,
        };
        let exchange = async |route: &HostRoute| {
            let mut socket = HostSocket::open(route).await?;
            let HostToDaemon::Challenge { version, .. } = socket.wait_for_frame().await? else {
                bail!("the server sent no login challenge, so it is not a Manyseal host")
            };
            check_version(version)?;
            socket.send_frames([frame.clone()]).await?;
            socket.wait_for_frame().await
        };
        let runtime = socket::build_runtime()?;
        let mut reply = Err(anyhow!("no host is configured"));
        for route in routes {
            reply = runtime
                .block_on(exchange(route))
                .with_context(|| format!("cannot pair through {}", route.host));
            if reply.is_ok() {
                break;
            }
        }
        let HostToDaemon::Paired(Some(document)) = reply? else {
            bail!("this token has been used or has expired; ask the administrator for another")
        };
        ensure!(
            document.charter_hash() == self.charter_hash,
            "the host sent ANOTHER CHARTER than the token names; tell the administrator"
        );
        Ok((Charter::from_document(&document)?, self.compute_fingerprint(&request)?))
    }

    pub fn decrypt_request(&self, sealed: &[u8]) -> anyhow::Result<PairingRequest> {
        let plaintext = self.derive_sealing_key()?.unseal_data("application", sealed);
        Ok(postcard::from_bytes(
            &plaintext.context("the host passed on a key that is NOT from the token's holder")?,
        )?)
    }

    /// Computes the fingerprint that both sides compare. Its 64 bits are short enough to read
    /// aloud, and Argon2id makes a brute-force search too expensive.
    pub fn compute_fingerprint(
        &self,
        PairingRequest { key, nonce }: &PairingRequest,
    ) -> anyhow::Result<String> {
        let transcript_hash = self.derive_digest("pairing fingerprint", &key.fingerprint().0);
        let hash = Argon2idParams::with_salt(*nonce).hash_secret(&transcript_hash.0)?;
        Ok(Vec::from_iter(hash[..8].chunks(2).map(hex::encode_upper)).join(" "))
    }

    fn derive_sealing_key(&self) -> anyhow::Result<SealingKey> {
        SealingKey::new(&self.derive_digest("pairing key", &[]).0)
    }

    fn derive_digest(&self, purpose: &str, extra_input: &[u8]) -> Digest {
        Digest::compute_tagged_digest(purpose, &[&self.to_bytes(), extra_input])
    }

    fn to_bytes(&self) -> Vec<u8> {
        postcard::to_vec(self).expect("a token has only plain fields")
    }
}

impl fmt::Display for PairingToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bytes = self.to_bytes();
        write!(
            f,
            "{TOKEN_PREFIX}{}",
            base64::encode_url_safe(&[&bytes, &Digest::compute(&bytes).0[..CHECKSUM_LEN]].concat())
        )
    }
}

impl FromStr for PairingToken {
    type Err = anyhow::Error;

    /// Ignores whitespace, because mail programs wrap long lines.
    fn from_str(text: &str) -> anyhow::Result<Self> {
        let text = String::from_iter(text.split_whitespace());
        let text = text
            .strip_prefix(TOKEN_PREFIX)
            .with_context(|| format!("a pairing token begins with {TOKEN_PREFIX}"))?;
        let token = base64::decode_text(text).ok().and_then(|bytes| {
            let (bytes, checksum) = bytes.split_last_chunk::<CHECKSUM_LEN>()?;
            if Digest::compute(bytes).0.starts_with(checksum) {
                postcard::from_bytes(bytes).ok()
            } else {
                None
            }
        });
        token.context("the pairing token is incomplete or mistyped; copy all of it again")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT_1: &str = "manyseal1.ARZodHRwOi8vbG9jYWxob3N0OjM3MDI5KY5FGdPwWgG7wCfAPeYJ1dQIRAxdsmo-sIHw6BNI5UcIbmV3Y29tZXIA6B8LZoYbn0FQRJvsGgrxQrzmixQ";

    #[test]
    fn round_trips_format_1_token() {
        let token: PairingToken = FORMAT_1.parse().unwrap();
        assert_eq!((token.name.as_str(), token.role), ("newcomer", DaemonRole::Member));
        assert_eq!(token.to_string(), FORMAT_1);
        assert_eq!(postcard::to_vec(&DaemonRole::ComputationParty).unwrap(), [1]);
    }
}
