//! A party's unfinished requests and ceremonies. The table outlives a session, so input shares
//! survive an alarm or a closed channel.

use std::{
    collections::{BTreeMap, VecDeque},
    rc::Rc,
};

use jiff::Timestamp;
use manyseal_charter::{Committee, Proposal};
use manyseal_identity::{JobId, ProposalId, RecordHash};

use super::{
    instance::{KeyContext, ProtocolInstance},
    pools::MAX_KEYS,
};
use crate::InstanceId;

/// The limit on the sum of [`compute_load`] over a party's instances, equivalent to at most 58 MB.
pub const MAX_LOAD: usize = 8192;
pub const MAX_PROPOSALS: usize = 16;
/// The maximum number of committees in which a party has a session at one time.
const MAX_COMMITTEES: usize = 4;
/// The memory cost of an instance's expanded key, in input shares.
const KEY_LOAD: usize = 7;

/// Returns the memory cost of an open instance: one input share for each member, the key, and the
/// signatures of a batch.
pub fn compute_load(member_count: usize, item_count: usize) -> usize {
    member_count + KEY_LOAD + item_count
}

/// A proposal that this party has admitted, with the committee of its scheme.
pub(super) struct PendingProposal {
    pub committee: Committee,
    pub proposal: Rc<Proposal>,
}

#[derive(Default)]
pub(super) struct InstanceTable {
    /// The keys that have a presignature pool, most recently used first.
    pub active_keys: VecDeque<Rc<KeyContext>>,
    /// The open instances, keyed by instance id.
    pub instances: BTreeMap<InstanceId, ProtocolInstance>,
    /// The proposals whose key has not been dealt yet, keyed by proposal hash.
    pub proposals: BTreeMap<ProposalId, PendingProposal>,
    last_sequence_number: u64,
}

impl InstanceTable {
    pub(super) fn find_key_context(&self, record: RecordHash) -> Option<&Rc<KeyContext>> {
        let mut key_contexts = self
            .active_keys
            .iter()
            .chain(self.instances.values().filter_map(ProtocolInstance::get_key_context));
        key_contexts.find(|key_context| key_context.key.hash == record)
    }

    pub(super) fn mark_key_used(&mut self, key_context: Rc<KeyContext>) {
        self.active_keys.retain(|other| other.key.hash != key_context.key.hash);
        self.active_keys.push_front(key_context);
        self.active_keys.truncate(MAX_KEYS);
    }

    pub(super) fn has_capacity(&self, member_count: usize, item_count: usize) -> bool {
        let current_loads = self
            .instances
            .values()
            .map(|instance| compute_load(instance.get_members().len(), instance.count_items()));
        current_loads.sum::<usize>() + compute_load(member_count, item_count) <= MAX_LOAD
    }

    pub(super) fn has_capacity_for_proposal(&self) -> bool {
        self.proposals.len() < MAX_PROPOSALS
    }

    pub(super) fn allocate_sequence_number(&mut self) -> u64 {
        self.last_sequence_number += 1;
        self.last_sequence_number
    }

    pub(super) fn remove_ended(&mut self, has_ended: impl Fn(JobId) -> bool) {
        self.instances.retain(|_, instance| !has_ended(instance.job_id));
        self.proposals.retain(|hash, _| !has_ended((*hash).into()));
    }

    pub(super) fn remove_expired(&mut self, now: Timestamp) {
        self.instances.retain(|_, instance| now < instance.expires_at);
        self.proposals.retain(|_, pending| now < pending.proposal.expires_at);
    }

    /// Returns the committees that need a session, in order of priority: those with runnable work,
    /// those that wait for input shares or approvals, and those that only maintain pools.
    pub(super) fn list_required_committees(&self, now: Timestamp) -> Vec<Committee> {
        let proposed = self.proposals.values().map(|pending| pending.committee);
        let runnable = self.instances.values().filter(|instance| instance.is_runnable(now));
        let busy = proposed
            .chain(runnable.chain(self.instances.values()).map(|instance| instance.committee));
        let mut committees = Vec::new();
        for committee in
            busy.chain(self.active_keys.iter().map(|key_context| key_context.committee))
        {
            if committees.len() < MAX_COMMITTEES && !committees.contains(&committee) {
                committees.push(committee);
            }
        }
        committees
    }
}
