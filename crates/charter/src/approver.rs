//! Approvers, their keys, and the invitations that add them to a charter.

use std::collections::BTreeSet;

use manyseal_identity::{Fingerprint, Passkey, Proof, Statement, VerifyingKey};
use serde::{Deserialize, Serialize};

use crate::{CharterTerms, Name};

const MAX_PASSKEYS: usize = 8;
const MAX_ORIGIN_LEN: usize = 300;
/// The limit that the WebAuthn specification sets.
const MAX_CREDENTIAL_ID_LEN: usize = 1023;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Approver {
    pub groups: BTreeSet<Name>,
    /// The public key of the key file that `manyseal approve` signs with.
    pub key: Option<VerifyingKey>,
    pub passkeys: Vec<Passkey>,
    /// The member whose daemon runs on this person's workstation.
    pub daemon: Option<Name>,
}

/// The component that displayed a request to its approver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ApprovalOrigin {
    /// The host's console, which is untrusted.
    Hosted,
    /// The approver's own daemon or command line.
    Local,
}

/// The groups and daemon that a new or existing approver is assigned together with a new passkey.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Invitation {
    pub name: Name,
    pub groups: BTreeSet<Name>,
    /// The member whose console registers the passkey, or `None` for the host's console.
    pub daemon: Option<Name>,
}

impl Approver {
    /// Returns the fingerprint and origin of the approver's key that made `proof` over `statement`,
    /// or `None` if `proof` verifies under none of the keys.
    pub fn verify_proof(
        &self,
        statement: Statement<'_>,
        proof: &Proof,
    ) -> Option<(Fingerprint, ApprovalOrigin)> {
        if let Some(key) =
            self.key.as_ref().filter(|key| proof.verify_key_file_signature(key, statement))
        {
            return Some((key.fingerprint(), ApprovalOrigin::Local));
        }
        let passkey =
            self.passkeys.iter().find(|passkey| passkey.verify_proof(statement, proof))?;
        let origin = if passkey.at_daemon { ApprovalOrigin::Local } else { ApprovalOrigin::Hosted };
        Some((passkey.key.fingerprint(), origin))
    }

    /// Returns true if the approver can vote without the host's console: with a key file or at a
    /// daemon.
    pub fn can_approve_locally(&self) -> bool {
        self.key.is_some() || self.daemon.is_some()
    }

    pub fn iter_fingerprints(&self) -> impl Iterator<Item = Fingerprint> {
        let passkeys = self.passkeys.iter().map(|passkey| passkey.key.fingerprint());
        self.key.iter().map(VerifyingKey::fingerprint).chain(passkeys)
    }

    pub(crate) fn validate_entry(&self, terms: &CharterTerms) -> Result<(), String> {
        if let Some(group) = self.groups.iter().find(|group| terms.approvers.contains_key(*group)) {
            return Err(format!("is in a group with the name of an approver, `{group}`"));
        }
        if let Some(daemon) = self.daemon.as_ref().filter(|d| !terms.members.contains_key(*d)) {
            return Err(format!("has the daemon `{daemon}`, which is not in `members`"));
        }
        if self.passkeys.len() > MAX_PASSKEYS {
            return Err(format!("has more than {MAX_PASSKEYS} passkeys"));
        }
        self.passkeys.iter().try_for_each(|passkey| {
            let is_allowed_byte =
                |byte: u8| byte.is_ascii_alphanumeric() || b".-:/".contains(&byte);
            let is_local = passkey.get_host_name() == "localhost";
            let problem = if passkey.id.0.len() > MAX_CREDENTIAL_ID_LEN {
                "has a passkey whose id is too long"
            } else if passkey.origin.len() > MAX_ORIGIN_LEN
                || !passkey.origin.bytes().all(is_allowed_byte)
                || !(is_local || passkey.origin.starts_with("https://"))
            {
                "has a passkey whose origin is neither https nor localhost"
            } else if passkey.at_daemon && !(is_local && self.daemon.is_some()) {
                "has a daemon's passkey, but no daemon on localhost"
            } else if passkey.in_browser && !terms.enclave.is_simulated() {
                "has a key in a browser's storage, which only the demo allows"
            } else {
                return Ok(());
            };
            Err(problem.into())
        })
    }
}

impl Invitation {
    pub fn apply_to_terms(&self, passkey: Option<Passkey>, terms: &mut CharterTerms) {
        let approver = terms.approvers.entry(self.name.clone()).or_default();
        approver.groups.extend(self.groups.iter().cloned());
        approver.daemon = self.daemon.clone().or(approver.daemon.take());
        approver.passkeys.extend(passkey);
    }
}
