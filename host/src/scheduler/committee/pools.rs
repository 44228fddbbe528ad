//! The keys for which committees keep pools of presignatures.

use std::{collections::VecDeque, sync::Arc};

use manyseal_charter::Committee;
use manyseal_identity::{CharterHash, KeyId, Party, RecordHash};
use manyseal_threshold::committee::{ATTEMPTS_PER_SIGNATURE, HostCommand, MAX_KEYS};

use super::parties::{CommitteeGeneration, is_leader};
use crate::{relay::Connections, store::StoredKey};

/// The pools of the [`MAX_KEYS`] most recently used keys, the most recent first.
#[derive(Default)]
pub(in crate::scheduler) struct PoolTable(VecDeque<Pool>);

struct Pool {
    key: Arc<StoredKey>,
    record_hash: RecordHash,
    committee: Committee,
    /// The committee's generation when it was last asked for this pool.
    requested_from: Option<CommitteeGeneration>,
    presignature_count: usize,
}

impl PoolTable {
    /// Makes `key` the most recently used key. Replaces any pool for another record of the key.
    pub(super) fn mark_used(&mut self, key: &Arc<StoredKey>, committee: Committee) {
        let index = self.0.iter().position(|pool| pool.key.id == key.id);
        let existing = index.and_then(|index| self.0.remove(index));
        let current = existing.filter(|pool| pool.key.encoded_record == key.encoded_record);
        self.0.push_front(current.unwrap_or_else(|| Pool {
            key: key.clone(),
            record_hash: key.record.compute_hash(),
            committee,
            requested_from: None,
            presignature_count: 0,
        }));
        self.0.truncate(MAX_KEYS);
    }

    pub(super) fn remove_pool(&mut self, key_id: KeyId) {
        self.0.retain(|pool| pool.key.id != key_id);
    }

    /// Asks each available committee for the pools that its current generation has not been asked
    /// for, the most recently used last.
    pub(super) fn request_pools(&mut self, connections: &mut Connections, charter: CharterHash) {
        for pool in self.0.iter_mut().rev() {
            let generation =
                CommitteeGeneration::from_connections(connections, pool.committee, charter);
            if generation.is_none() {
                pool.requested_from = None;
                pool.presignature_count = 0;
            } else if generation != pool.requested_from {
                let record = &pool.key.encoded_record;
                let command = HostCommand::PreparePool(record.clone());
                let is_sent = connections.send_to_committee(pool.committee, &command, record.len());
                pool.requested_from = generation.filter(|_| is_sent);
            }
        }
    }

    /// Records the size of the pool for `record_hash`, if `sender` leads that pool's committee.
    pub(super) fn set_size(&mut self, sender: Party, record_hash: RecordHash, size: usize) {
        if let Some(pool) = self.0.iter_mut().find(|pool| pool.record_hash == record_hash)
            && is_leader(pool.committee, sender)
        {
            pool.presignature_count = size;
        }
    }

    pub(in crate::scheduler) fn count_ready_signatures(&self, key_id: KeyId) -> usize {
        let pool = self.0.iter().find(|pool| pool.key.id == key_id);
        pool.map_or(0, |pool| pool.presignature_count / ATTEMPTS_PER_SIGNATURE)
    }

    pub(super) fn has_committee(&self, committee: Committee) -> bool {
        self.0.iter().any(|pool| pool.committee == committee)
    }
}
