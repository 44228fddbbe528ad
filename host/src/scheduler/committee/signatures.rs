//! Collecting a committee's signatures for one request. Any party may report an invalid signature.

use std::collections::BTreeMap;

use bytes::Bytes;
use manyseal_identity::Fingerprint;
use manyseal_mldsa::{Mu, PublicKey};

use crate::scheduler::outcome::SessionSignature;

pub(super) struct SignatureCollector {
    /// The message representative of each item.
    mus: Vec<Mu>,
    /// The verified signatures, by item index.
    signatures: BTreeMap<usize, Bytes>,
    signers: Vec<Fingerprint>,
}

impl SignatureCollector {
    pub(super) fn new(mus: Vec<Mu>) -> Self {
        Self { mus, signatures: BTreeMap::new(), signers: Vec::new() }
    }

    /// Keeps the first valid signature of each item. Returns false if item `index` has no signature
    /// yet and `signature` is invalid.
    pub(super) fn add_signature(
        &mut self,
        key: &PublicKey,
        index: usize,
        signature: Bytes,
        signers: Vec<Fingerprint>,
    ) -> bool {
        if self.signatures.contains_key(&index) {
            return true;
        }
        if !self.verify_signature(key, index, &signature) {
            return false;
        }
        self.signatures.insert(index, signature);
        for signer in signers {
            if !self.signers.contains(&signer) {
                self.signers.push(signer);
            }
        }
        true
    }

    pub(super) fn verify_signature(&self, key: &PublicKey, index: usize, signature: &[u8]) -> bool {
        self.mus.get(index).is_some_and(|mu| key.verify_signature(mu, signature))
    }

    pub(super) fn contains(&self, index: usize, signature: &Bytes) -> bool {
        self.signatures.get(&index) == Some(signature)
    }

    pub(super) fn is_batch(&self) -> bool {
        self.mus.len() > 1
    }

    /// Returns the concatenated signatures once every item has one.
    pub(super) fn to_session_signature(&self) -> Option<SessionSignature> {
        if self.signatures.len() != self.mus.len() {
            return None;
        }
        let signatures = Vec::from_iter(self.signatures.values().map(|signature| &signature[..]));
        Some(SessionSignature { bytes: signatures.concat().into(), signers: self.signers.clone() })
    }
}
