//! The envelope in which administrators sign a charter or a proposal.

use std::collections::BTreeSet;

use manyseal_identity::{
    CharterHash, Digest, Fingerprint, ProposalId, SigningKey, Statement, base64::Base64,
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::CharterTerms;

const FORMAT: u32 = 1;
/// The maximum document size in bytes, enough for 256 members and 256 endorsements.
pub const MAX_DOCUMENT_LEN: usize = 2 << 20;

/// A charter or a proposal with its endorsements. The body is base64-encoded JSON, so that
/// reformatting the file cannot change the signed bytes.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Document {
    pub format: u32,
    #[serde(rename = "type")]
    pub kind: DocumentKind,
    pub body: Base64,
    pub endorsements: Vec<Endorsement>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum DocumentKind {
    Charter,
    Proposal,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Endorsement {
    pub key: Fingerprint,
    pub signature: Base64,
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct InvalidDocument(pub(crate) String);

impl Document {
    pub(crate) fn new(kind: DocumentKind, body: &impl Serialize) -> Self {
        let body = serde_json::to_vec(body).expect("documents have only string keys");
        Self { format: FORMAT, kind, body: Base64(body), endorsements: Vec::new() }
    }

    pub fn from_json(text: impl AsRef<[u8]>) -> Result<Self, InvalidDocument> {
        serde_json::from_slice(strip_byte_order_mark(text.as_ref()))
            .map_err(|error| InvalidDocument(format!("not a charter or a proposal: {error}")))
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("documents have only string keys") + "\n"
    }

    /// Returns the hash that identifies the document. The hash does not cover `endorsements`.
    pub fn compute_hash(&self) -> Digest {
        Digest::compute_tagged_digest(
            &self.kind.to_string(),
            &[&self.format.to_be_bytes(), &self.body.0],
        )
    }

    /// Returns [`Self::compute_hash`] as the identifier of a charter. Does not check `kind`, which the hash covers.
    pub fn charter_hash(&self) -> CharterHash {
        self.compute_hash().into()
    }

    /// Returns [`Self::compute_hash`] as the identifier of a proposal. Does not check `kind`, which the hash covers.
    pub fn proposal_id(&self) -> ProposalId {
        self.compute_hash().into()
    }

    pub fn add_endorsement(&mut self, administrator: &SigningKey) {
        let key = administrator.fingerprint();
        let signature =
            Base64(administrator.sign_statement(Statement::Endorsement(self.compute_hash())));
        self.endorsements.retain(|endorsement| endorsement.key != key);
        self.endorsements.push(Endorsement { key, signature });
    }

    /// Keeps one endorsement for each administrator of `charters` whose endorsement verifies, and
    /// removes the rest. The hash does not cover endorsements, so anyone can have added invalid
    /// entries.
    pub fn retain_valid_endorsements<'a>(
        &mut self,
        charters: impl IntoIterator<Item = &'a CharterTerms>,
    ) {
        let endorsers = charters.into_iter().flat_map(|terms| {
            terms
                .list_endorsers(self)
                .into_iter()
                .map(|name| terms.administrators[name].fingerprint())
        });
        let mut endorsers = BTreeSet::from_iter(endorsers);
        self.endorsements.retain(|endorsement| endorsers.remove(&endorsement.key));
    }

    pub(crate) fn parse_body<T: DeserializeOwned>(
        &self,
        kind: DocumentKind,
    ) -> Result<T, InvalidDocument> {
        let problem = if self.format != FORMAT {
            format!(
                "the document's format is {}, and this release reads format {FORMAT}",
                self.format
            )
        } else if self.kind != kind {
            format!("the document is a {}", self.kind)
        } else {
            match serde_json::from_slice(&self.body.0) {
                Ok(body) => return Ok(body),
                Err(error) => error.to_string(),
            }
        };
        Err(InvalidDocument(format!("not a {kind}: {problem}")))
    }
}

/// Removes a leading UTF-8 byte order mark. Windows tools write that mark, and RFC 8259 allows a
/// parser to ignore it.
pub fn strip_byte_order_mark(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}
