//! A daemon's signed statement that it has durably stored a change. Only these statements show that
//! a change has reached the daemons: the host can claim anything.

use std::fmt;

use manyseal_identity::{
    CharterHash, Digest, Fingerprint, RecordHash, RequestId, SigningKey, Statement, base64::Base64,
};
use serde::{Deserialize, Serialize};

use crate::CharterTerms;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase", deny_unknown_fields)]
pub enum StoredChange {
    /// The daemon enforces the charter with this hash, and will never revert to an earlier version.
    Charter(CharterHash),
    /// The daemon holds nothing from an epoch before the key record with this hash.
    Erasure(RecordHash),
    /// The daemon holds nothing of the key whose record has this hash.
    Retirement(RecordHash),
    /// The daemon has never contributed to `request`, and never will. It holds `record`, which is a
    /// record of that request's key, so the verifier knows whose acknowledgements to count.
    Cancellation { request: RequestId, record: RecordHash },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Acknowledgement {
    pub change: StoredChange,
    pub daemon: Fingerprint,
    pub signature: Base64,
}

impl StoredChange {
    /// Returns the hash of the charter, key record or request, under which the host lists the
    /// acknowledgements.
    pub fn get_subject_hash(self) -> Digest {
        match self {
            Self::Charter(charter) => charter.to_digest(),
            Self::Erasure(record) | Self::Retirement(record) => record.to_digest(),
            Self::Cancellation { request, .. } => request.to_digest(),
        }
    }

    /// Signs an acknowledgement with `identity`. The caller must have stored the change durably.
    pub fn sign_acknowledgement(self, identity: &SigningKey) -> Acknowledgement {
        let signature =
            identity.sign_statement(Statement::Acknowledgement { description: &self.to_string() });
        Acknowledgement {
            change: self,
            daemon: identity.fingerprint(),
            signature: Base64(signature),
        }
    }
}

/// The signed description, which `docs/acknowledgements.md` specifies.
impl fmt::Display for StoredChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Charter(charter) => write!(f, "charter {charter}"),
            Self::Erasure(record) => write!(f, "erasure {record}"),
            Self::Retirement(record) => write!(f, "retirement {record}"),
            Self::Cancellation { request, record } => write!(f, "cancellation {request} {record}"),
        }
    }
}

impl Acknowledgement {
    /// Returns true if `charter` lists the daemon and the signature is valid under its key.
    #[must_use]
    pub fn verify_signature(&self, charter: &CharterTerms) -> bool {
        let statement = Statement::Acknowledgement { description: &self.change.to_string() };
        charter
            .find_daemon(self.daemon)
            .is_some_and(|(_, key)| key.verify_statement(statement, &self.signature.0))
    }
}
