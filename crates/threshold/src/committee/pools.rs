//! A committee's precomputed presignatures for each key.

use std::{
    cell::RefCell,
    collections::{BTreeMap, VecDeque},
    rc::Rc,
};

use manyseal_identity::{Digest, RecordHash};

use crate::p3::{PARALLEL_ATTEMPT_COUNT, Presignature};

/// Slightly above the mean number of attempts at ML-DSA-65, including those that run in parallel
/// with the accepted attempt. The other levels need fewer attempts.
pub const ATTEMPTS_PER_SIGNATURE: usize = 8;
/// The number of presignatures that are computed together, in the same rounds.
pub(super) const REFILL_BATCH_SIZE: usize = if cfg!(test) { 8 } else { 32 };
/// The size limit of one key's pool. A refill starts below 128 presignatures, which is about 16
/// signatures.
const MAX_POOL_SIZE: usize = if cfg!(test) { REFILL_BATCH_SIZE } else { 5 * REFILL_BATCH_SIZE };
/// The maximum number of keys that have a pool.
pub const MAX_KEYS: usize = 10;
/// The size limit of all pools together: 46 MB at ML-DSA-65, and 63 MB at ML-DSA-87.
const TOTAL_CAPACITY: usize = (MAX_KEYS + 1) * REFILL_BATCH_SIZE;

/// The pools, keyed by record hash. The signing lane removes from the front and the background lane
/// appends to the back, so the three parties' pools stay synchronized.
#[derive(Clone, Default)]
pub(super) struct PresignaturePools(Rc<RefCell<PresignatureStore>>);

#[derive(Default)]
struct PresignatureStore {
    /// Each presignature is stored with its sequence number in the session.
    pools: BTreeMap<RecordHash, VecDeque<(u64, Presignature)>>,
    next_sequence_number: u64,
}

impl PresignaturePools {
    pub(super) fn get_pool_size(&self, record: RecordHash) -> usize {
        self.0.borrow().pools.get(&record).map_or(0, VecDeque::len)
    }

    pub(super) fn list_pool_sizes(&self) -> Vec<(RecordHash, usize)> {
        self.0.borrow().pools.iter().map(|(record, pool)| (*record, pool.len())).collect()
    }

    /// Returns the id of the next presignature for `record`. The parties compare this id before
    /// they consume any presignature, because a faulty party can make one honest party discard
    /// presignatures that the other keeps.
    pub(super) fn get_next_presignature_id(&self, record: RecordHash) -> Option<Digest> {
        let (sequence_number, _) = *self.0.borrow().pools.get(&record)?.front()?;
        Some(Digest::compute_tagged_digest("attempt", &[&record.0, &sequence_number.to_be_bytes()]))
    }

    pub(super) fn has_capacity(&self) -> bool {
        self.0.borrow().pools.values().map(VecDeque::len).sum::<usize>() + REFILL_BATCH_SIZE
            <= TOTAL_CAPACITY
    }

    pub(super) fn add_presignatures(&self, record: RecordHash, presignatures: Vec<Presignature>) {
        let PresignatureStore { pools, next_sequence_number } = &mut *self.0.borrow_mut();
        let first = std::mem::replace(
            next_sequence_number,
            *next_sequence_number + presignatures.len() as u64,
        );
        pools.entry(record).or_default().extend((first..).zip(presignatures));
    }

    pub(super) fn take_presignatures(&self, record: RecordHash, count: usize) -> Vec<Presignature> {
        let pools = &mut self.0.borrow_mut().pools;
        let pool = pools.entry(record).or_default();
        let taken =
            pool.drain(..count.min(pool.len())).map(|(_, presignature)| presignature).collect();
        pools.retain(|_, pool| !pool.is_empty());
        taken
    }

    /// Returns the size limit of each pool when `key_count` keys are active. The limit always
    /// leaves capacity for one refill.
    pub(super) fn compute_max_pool_size(key_count: usize) -> usize {
        MAX_POOL_SIZE.min((TOTAL_CAPACITY - REFILL_BATCH_SIZE) / key_count.max(1))
    }

    pub(super) fn is_below_refill_threshold(&self, record: RecordHash, max_size: usize) -> bool {
        self.get_pool_size(record) + REFILL_BATCH_SIZE < max_size
            || self.get_pool_size(record) < PARALLEL_ATTEMPT_COUNT
    }
}

#[cfg(test)]
impl super::MpcParty {
    pub(crate) fn discard_one_presignature(&self, record: RecordHash) {
        self.sessions
            .values()
            .for_each(|session| drop(session.pools.take_presignatures(record, 1)));
    }

    /// Returns [`Presignature::clone_shares`] for each presignature in the pool of `record`.
    pub(crate) fn get_presignature_shares(
        &self,
        record: RecordHash,
    ) -> Vec<[[manyseal_mldsa::NttVector; 2]; 3]> {
        let pools = Vec::from_iter(self.sessions.values().map(|session| session.pools.0.borrow()));
        let presignatures = pools.iter().filter_map(|store| store.pools.get(&record)).flatten();
        presignatures.map(|(_, presignature)| presignature.clone_shares()).collect()
    }
}
