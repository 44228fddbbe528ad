//! Proposals: the ceremony parameters that administrators endorse.

use std::collections::BTreeSet;

use jiff::Timestamp;
use manyseal_identity::{
    CharterHash, Digest, Fingerprint, KeyId, RecordHash, VerifyingKey, base64::Base64,
};
use manyseal_mldsa::{Level, NttVector, PublicKey};
use serde::{Deserialize, Serialize};

use crate::{
    CeremonySummary, Document, DocumentKind, InvalidDocument, Name, Scheme,
    proposal_json::ProposalJson,
};

pub const MAX_MEMBERS: usize = 64;
const MAX_ABANDONED: usize = 64;

#[derive(Clone, Debug, Serialize)]
#[serde(into = "ProposalJson")]
pub struct Proposal {
    pub ceremony: Ceremony,
    /// A random value, so that two proposals for the same members generate different keys.
    pub id: Digest,
    pub charter: CharterHash,
    pub expires_at: Timestamp,
    /// The epoch of the resulting key record. A member signs only one record per epoch, so the
    /// proposal after an interrupted ceremony needs a higher epoch.
    pub epoch: u32,
    pub level: Level,
    pub scheme: Scheme,
    pub policy: Name,
    pub threshold: usize,
    pub members: Vec<Participant>,
    /// Whether the key record must carry a proof of possession. This is false only in proposals
    /// that predate those proofs.
    pub require_proof: bool,
    /// The ceremonies after the record that a reshare or a retirement names. A daemon that took part in such
    /// a ceremony refuses the proposal unless it is listed here.
    pub abandoned: Vec<CeremonySummary>,
}

#[derive(Clone, Debug, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase", deny_unknown_fields)]
#[strum(serialize_all = "lowercase")]
pub enum Ceremony {
    Generate,
    /// The key's owner deals the shares, from a machine with the identity `owner`.
    Import {
        rho: Digest,
        /// NTT(t), encoded as in a key record.
        t: Base64,
        owner: VerifyingKey,
    },
    /// T members of `record` deal new shares of `key`. A reshare to the same members is a refresh.
    Reshare {
        key: KeyId,
        record: RecordHash,
    },
    /// The members and the committee erase all their state for `key`.
    Retire {
        key: KeyId,
        record: RecordHash,
    },
}

/// A member, and the point `index` at which the sharing polynomial is evaluated for its share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Participant {
    pub index: u8,
    pub key: Fingerprint,
}

/// Returns the id of `key`, which is the SHA-256 of its SubjectPublicKeyInfo.
pub fn compute_key_id(key: &PublicKey) -> KeyId {
    KeyId::from_der(&key.to_der())
}

impl Proposal {
    /// Parses and validates the proposal. [`crate::Charter::approve_proposal`] checks its
    /// authorization.
    pub fn from_document(document: &Document) -> Result<Self, InvalidDocument> {
        let proposal =
            Self::try_from(document.parse_body::<ProposalJson>(DocumentKind::Proposal)?)?;
        proposal.validate_fields()?;
        Ok(proposal)
    }

    pub fn to_document(&self) -> Result<Document, InvalidDocument> {
        self.validate_fields()?;
        Ok(Document::new(DocumentKind::Proposal, self))
    }

    /// Returns the id of the proposal's key, or `None` for a `Generate` ceremony or an import with
    /// a malformed `t`.
    pub fn get_key_id(&self) -> Option<KeyId> {
        match &self.ceremony {
            Ceremony::Generate => None,
            Ceremony::Reshare { key, .. } | Ceremony::Retire { key, .. } => Some(*key),
            Ceremony::Import { rho, t, .. } => {
                let t = NttVector::from_bytes(&t.0)
                    .ok()
                    .filter(|t| t.poly_count() == self.level.k())?;
                Some(compute_key_id(&PublicKey::from_t(self.level, &rho.0, &t)))
            }
        }
    }

    /// Returns true if the proposal does not bind its record to one key: the proposal names no key,
    /// and requires no proof of possession.
    pub fn accepts_any_key(&self) -> bool {
        matches!(self.ceremony, Ceremony::Generate) && !self.require_proof
    }

    fn validate_fields(&self) -> Result<(), InvalidDocument> {
        let is_generate = matches!(self.ceremony, Ceremony::Generate);
        if self.epoch == 0
            || (is_generate && self.epoch > 1)
            || is_generate != self.get_key_id().is_none()
        {
            return Err(InvalidDocument(
                "the proposal's `epoch` or key does not match its `ceremony`".into(),
            ));
        }
        validate_participants(self.threshold, &self.members)?;
        self.scheme.validate_members(self.threshold, &self.members)?;
        self.validate_abandoned_ceremonies()
    }

    fn validate_abandoned_ceremonies(&self) -> Result<(), InvalidDocument> {
        let abandoned_count = self.abandoned.len();
        let has_base_record =
            matches!(self.ceremony, Ceremony::Reshare { .. } | Ceremony::Retire { .. });
        let problem = if abandoned_count > 0 && !has_base_record {
            format!("`abandoned` must be empty when `ceremony` is `{}`", self.ceremony)
        } else if abandoned_count > MAX_ABANDONED {
            format!("`abandoned` has {abandoned_count} entries, and the limit is {MAX_ABANDONED}")
        } else if self.abandoned.iter().any(|summary| summary.epoch >= self.epoch) {
            format!("each epoch in `abandoned` must be below the proposal's `epoch` {}", self.epoch)
        } else {
            let mut summaries = self.abandoned.iter();
            return summaries.try_for_each(|summary| {
                validate_participants(summary.threshold, &summary.members)
            });
        };
        Err(InvalidDocument(problem))
    }
}

/// Checks the range of `threshold`, and that indices and keys are distinct. The share at index 0
/// would be the key itself, and a member with two indices would count twice.
pub fn validate_participants(
    threshold: usize,
    participants: &[Participant],
) -> Result<(), InvalidDocument> {
    let member_count = participants.len();
    let indices: BTreeSet<_> = participants.iter().map(|participant| participant.index).collect();
    let keys: BTreeSet<_> = participants.iter().map(|participant| participant.key).collect();
    let problem = if !(2..=member_count).contains(&threshold) || member_count > MAX_MEMBERS {
        format!("{threshold} of {member_count} is outside 2 ≤ threshold ≤ members ≤ {MAX_MEMBERS}")
    } else if indices.len() < member_count || indices.contains(&0) {
        "the members' indices must be distinct and not 0".into()
    } else if keys.len() < member_count {
        "a member is listed twice".into()
    } else {
        return Ok(());
    };
    Err(InvalidDocument(problem))
}
