//! A key record, expanded for signing.

use std::sync::Arc;

use manyseal_identity::RecordHash;
use manyseal_mldsa::FullPublicKey;

use crate::{InvalidRecord, KeyRecord};

/// An attempt succeeds with a probability of about 1/5, so 256 attempts all fail with a probability
/// below 2⁻⁸⁰.
pub(crate) const MAX_ATTEMPTS: usize = 256;

pub(crate) struct ExpandedKey {
    /// The hash of `record`.
    pub(crate) hash: RecordHash,
    pub(crate) record: KeyRecord,
    pub(crate) public: Arc<FullPublicKey>,
}

impl ExpandedKey {
    pub(crate) fn from_record_bytes(bytes: &[u8]) -> Result<Self, InvalidRecord> {
        let record = KeyRecord::from_bytes(bytes)?;
        let public = Arc::new(record.expand_public_key()?);
        Ok(Self { hash: KeyRecord::hash_encoded_record(bytes), record, public })
    }
}
