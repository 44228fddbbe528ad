//! Tracks which members are online, and selects the signers of a set.

use std::collections::{BTreeMap, BTreeSet};

use manyseal_charter::Participant;
use manyseal_identity::{Fingerprint, RecordHash};

use super::{ExclusionReason, disputes::DisputeGraph, report::Exclusions};
use crate::{KeyRecord, key::ExpandedKey};

/// Bounds the fault history, because a host can create any number of members. Clearing the history
/// only allows earlier failures to recur.
const MAX_FAULT_ENTRIES: usize = 16 << 10;

#[derive(Default)]
pub(super) struct SignerSelector {
    pub(super) online: BTreeSet<Fingerprint>,
    /// The number of failures that each member was involved in, not necessarily through its own
    /// fault.
    failure_counts: BTreeMap<Fingerprint, u64>,
    disputes: DisputeGraph,
    /// Pairs of a record hash and a member that was identified as faulty for that record.
    faulty_signers: BTreeSet<(RecordHash, Fingerprint)>,
}

impl SignerSelector {
    pub(super) fn record_failures<'a>(
        &mut self,
        members: impl IntoIterator<Item = &'a Fingerprint>,
    ) {
        if self.failure_counts.len() + self.disputes.0.len() + self.faulty_signers.len()
            > MAX_FAULT_ENTRIES
        {
            *self = Self { online: std::mem::take(&mut self.online), ..Self::default() };
        }
        for member in members {
            *self.failure_counts.entry(*member).or_default() += 1;
        }
    }

    pub(super) fn record_disputes(&mut self, pairs: &[(Fingerprint, Fingerprint)]) {
        self.record_failures(pairs.iter().flat_map(|(a, b)| [a, b]));
        self.disputes.0.extend(pairs);
    }

    pub(super) fn sum_failure_counts(&self, participants: &[Participant]) -> u64 {
        participants
            .iter()
            .filter_map(|participant| self.failure_counts.get(&participant.key))
            .sum()
    }

    pub(super) fn mark_faulty(&mut self, record: RecordHash, faulty_signers: &[Fingerprint]) {
        self.faulty_signers.extend(faulty_signers.iter().map(|&signer| (record, signer)));
    }

    fn list_offline_participants(&self, participants: &[Participant]) -> Exclusions {
        let offline =
            participants.iter().filter(|participant| !self.online.contains(&participant.key));
        offline.map(|participant| (participant.key, ExclusionReason::Unavailable)).collect()
    }

    /// Returns the members of `key` that cannot be selected now, including the task's
    /// `known_exclusions`.
    pub(super) fn list_exclusions(
        &self,
        key: &ExpandedKey,
        known_exclusions: &Exclusions,
    ) -> Exclusions {
        let mut exclusions = self.list_offline_participants(&key.record.members);
        exclusions.extend(known_exclusions);
        for participant in &key.record.members {
            if self.faulty_signers.contains(&(key.hash, participant.key)) {
                exclusions.insert(participant.key, ExclusionReason::Faulty);
            }
        }
        exclusions
    }

    /// Selects T members that are not in `exclusions`, preferring those with the fewest failures,
    /// and returns them in the record's order.
    pub(super) fn select_signers(
        &mut self,
        record: &KeyRecord,
        exclusions: &Exclusions,
    ) -> Option<Vec<Participant>> {
        let mut participants = record.members.clone();
        participants.retain(|participant| !exclusions.contains_key(&participant.key));
        participants.sort_by_key(|participant| self.failure_counts.get(&participant.key));
        let selected = self.disputes.select_undisputed_signers(&participants, record.threshold);
        // The host may have caused the disputes, so the next request tries these members again.
        if selected.is_none() && participants.len() >= record.threshold {
            let is_member = |key: &Fingerprint| record.find_participant(*key).is_some();
            self.disputes.0.retain(|(a, b)| !(is_member(a) && is_member(b)));
        }
        selected.map(|selected| {
            record
                .members
                .iter()
                .filter(|participant| selected.contains(participant))
                .copied()
                .collect()
        })
    }
}
