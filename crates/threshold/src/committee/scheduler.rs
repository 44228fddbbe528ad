//! Selects the next operation that the leader proposes. Safety does not depend on this module,
//! because every party validates each operation independently.

use std::collections::BTreeSet;

use jiff::Timestamp;
use manyseal_charter::Committee;
use manyseal_identity::{Digest, RecordHash};

use super::{
    instance::{InstanceKind, KeyContext, SigningPredicate},
    instance_table::InstanceTable,
    message::{ExecutionLane, Operation},
    pools::PresignaturePools,
};
use crate::{InstanceId, key::MAX_ATTEMPTS};

pub(super) struct Scheduler<'a> {
    pub instance_table: &'a InstanceTable,
    pub committee: Committee,
    pub pools: &'a PresignaturePools,
    /// The subject ids of the operations that were recently declined.
    pub declined: &'a BTreeSet<Digest>,
    pub now: Timestamp,
    /// True while the host is storing a signature, which a refill on the same machine would delay.
    pub is_delivering: bool,
}

/// A signing request that has T complete input shares.
struct ReadyInstance<'a> {
    instance_id: InstanceId,
    key_context: &'a KeyContext,
    item_index: usize,
    signers: &'a [usize],
    used_attempt_count: usize,
    is_permitted: &'a SigningPredicate,
    is_batch: bool,
    sequence_number: u64,
}

impl<'a> Scheduler<'a> {
    pub(super) fn schedule_next(&self, lane: ExecutionLane) -> Option<Operation> {
        match lane {
            ExecutionLane::Signing => self.schedule_signing().or_else(|| self.schedule_trim()),
            ExecutionLane::Background => {
                self.schedule_ceremony().or_else(|| self.schedule_refill())
            }
        }
    }

    fn schedule_signing(&self) -> Option<Operation> {
        let ready = self.find_oldest_ready(|record| self.pools.get_pool_size(record) > 0)?;
        let attempt_count = self
            .pools
            .get_pool_size(ready.key_context.key.hash)
            .min(MAX_ATTEMPTS - ready.used_attempt_count);
        Some(Operation::Sign {
            instance_id: ready.instance_id,
            item: ready.item_index,
            signers: ready.signers.into(),
            attempt_count,
        })
    }

    /// Returns the oldest permitted request with T input shares whose record hash satisfies
    /// `is_eligible`. A batch takes minutes, so single requests have priority between its items.
    fn find_oldest_ready(
        &self,
        is_eligible: impl Fn(RecordHash) -> bool,
    ) -> Option<ReadyInstance<'a>> {
        let ready = self.instance_table.instances.iter().filter_map(|(&instance_id, instance)| {
            let InstanceKind::Sign { key_context, mus, is_permitted, used_attempt_count } =
                &instance.kind
            else {
                return None;
            };
            let signers =
                instance.input_shares.complete_indices().get(..key_context.key.record.threshold)?;
            (self.is_schedulable(instance.committee, instance_id.to_digest())
                && is_eligible(key_context.key.hash))
            .then_some(ReadyInstance {
                instance_id,
                key_context,
                item_index: instance.signed.len(),
                signers,
                used_attempt_count: *used_attempt_count,
                is_permitted,
                is_batch: mus.len() > 1,
                sequence_number: instance.sequence_number,
            })
        });
        let mut ready = Vec::from_iter(ready);
        ready.sort_unstable_by_key(|ready| (ready.is_batch, ready.sequence_number));
        ready.into_iter().find(|ready| (ready.is_permitted)(self.now))
    }

    fn schedule_ceremony(&self) -> Option<Operation> {
        let enrolment = self.instance_table.instances.iter().find(|&(&instance_id, instance)| {
            matches!(instance.kind, InstanceKind::Enrol { .. })
                && instance.input_shares.complete_indices().len() == instance.get_members().len()
                && self.is_schedulable(instance.committee, instance_id.to_digest())
        });
        let mut proposals = self.instance_table.proposals.iter();
        enrolment.map(|(&instance_id, _)| Operation::Enrol(instance_id)).or_else(|| {
            let (&hash, _) = proposals.find(|&(&hash, pending)| {
                self.is_schedulable(pending.committee, hash.to_digest())
            })?;
            Some(Operation::Deal(hash))
        })
    }

    /// Selects a key with an empty pool and a waiting request, or else the key with the smallest
    /// pool.
    fn schedule_refill(&self) -> Option<Operation> {
        let is_starved = |record| {
            self.pools.get_pool_size(record) == 0 && !self.declined.contains(&Digest::from(record))
        };
        let starved = self.find_oldest_ready(is_starved).map(|ready| ready.key_context.key.hash);
        let max_size = PresignaturePools::compute_max_pool_size(self.iter_active_records().count());
        let low = self
            .iter_active_records()
            .filter(|&record| self.pools.is_below_refill_threshold(record, max_size));
        let low = low
            .filter(|record| !self.is_delivering && !self.declined.contains(&record.to_digest()));
        let record =
            starved.or_else(|| low.min_by_key(|&record| self.pools.get_pool_size(record)))?;
        self.pools.has_capacity().then_some(Operation::Refill(record))
    }

    fn schedule_trim(&self) -> Option<Operation> {
        let max_size = PresignaturePools::compute_max_pool_size(self.iter_active_records().count());
        let surplus = |(record, len): (RecordHash, usize)| {
            let allowed = if self.iter_active_records().any(|active_record| active_record == record)
            {
                max_size
            } else {
                0
            };
            (len.saturating_sub(allowed), record)
        };
        let (surplus, record) = self.pools.list_pool_sizes().into_iter().map(surplus).max()?;
        (surplus > 0 && !self.pools.has_capacity() && !self.declined.contains(&record.to_digest()))
            .then_some(Operation::Trim { record, count: surplus })
    }

    fn iter_active_records(&self) -> impl Iterator<Item = RecordHash> {
        let committee_keys = self
            .instance_table
            .active_keys
            .iter()
            .filter(|key_context| key_context.committee == self.committee);
        committee_keys.map(|key_context| key_context.key.hash)
    }

    fn is_schedulable(&self, committee: Committee, subject_id: Digest) -> bool {
        committee == self.committee && !self.declined.contains(&subject_id)
    }
}
