//! The endorsements that an amendment has and lacks.

use crate::{CharterTerms, Document, Name};

/// The endorsements of a document under the administrators of one charter.
#[derive(Debug, PartialEq)]
pub struct QuorumStatus {
    pub required_count: usize,
    pub endorsed: Vec<Name>,
    pub missing: Vec<Name>,
}

impl QuorumStatus {
    /// Returns the status under `current`, followed by the status under `next` if that differs. The
    /// amendment needs both quorums.
    pub fn for_amendment(
        current: &CharterTerms,
        next: &CharterTerms,
        document: &Document,
    ) -> Vec<Self> {
        let mut quorums = Vec::from([current, next].map(|terms| {
            let endorsers = terms.list_endorsers(document);
            let administrators = terms.administrators.keys().cloned();
            let (endorsed, missing) = administrators.partition(|name| endorsers.contains(&name));
            Self { required_count: terms.quorum, endorsed, missing }
        }));
        quorums.dedup();
        quorums
    }

    pub fn is_met(&self) -> bool {
        self.endorsed.len() >= self.required_count
    }
}
