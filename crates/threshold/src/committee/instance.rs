//! The state of a request or an enrolment for which a party collects input shares.

use std::{collections::BTreeMap, rc::Rc, sync::Arc};

use jiff::Timestamp;
use manyseal_charter::{Committee, Participant, Proposal};
use manyseal_identity::{Fingerprint, JobId};
use manyseal_mldsa::{FullPublicKey, Mu};

use super::{Progress, input_shares::InputShareSet};
use crate::{key::ExpandedKey, p3::MacState};

/// A key whose committee includes this party.
pub(crate) struct KeyContext {
    pub key: ExpandedKey,
    pub committee: Committee,
    pub mac_state: Option<MacState>,
}

/// Returns true if this party permits signing a request at the given time.
pub(crate) type SigningPredicate = Rc<dyn Fn(Timestamp) -> bool>;

pub(super) struct ProtocolInstance {
    pub job_id: JobId,
    pub committee: Committee,
    pub kind: InstanceKind,
    pub input_shares: InputShareSet,
    pub expires_at: Timestamp,
    /// The order of admission, which the scheduler follows.
    pub sequence_number: u64,
    /// The member indices of the input shares that were last reported to the host.
    pub reported_indices: Vec<usize>,
    /// The signatures, keyed by item index. They are kept until the host has stored them, because
    /// the signers may never reconnect.
    pub signed: BTreeMap<usize, Progress>,
}

pub(super) enum InstanceKind {
    /// `used_attempt_count` is the number of attempts that the current item has used.
    Sign {
        key_context: Rc<KeyContext>,
        mus: Vec<Mu>,
        is_permitted: SigningPredicate,
        used_attempt_count: usize,
    },
    Enrol {
        proposal: Rc<Proposal>,
        key: Arc<FullPublicKey>,
    },
}

impl ProtocolInstance {
    pub(super) fn get_members(&self) -> &[Participant] {
        match &self.kind {
            InstanceKind::Sign { key_context, .. } => &key_context.key.record.members,
            InstanceKind::Enrol { proposal, .. } => &proposal.members,
        }
    }

    pub(super) fn find_member_index(&self, member: Fingerprint) -> Option<usize> {
        self.get_members().iter().position(|participant| participant.key == member)
    }

    pub(super) fn get_member_keys(&self, member_indices: &[usize]) -> Vec<Fingerprint> {
        member_indices.iter().map(|&member_index| self.get_members()[member_index].key).collect()
    }

    /// Returns true if, according to this party's local state, the instance waits only for the
    /// committee.
    pub(super) fn is_runnable(&self, now: Timestamp) -> bool {
        match &self.kind {
            InstanceKind::Sign { key_context, is_permitted, .. } => {
                self.input_shares.count_received_shares() >= key_context.key.record.threshold
                    && is_permitted(now)
            }
            InstanceKind::Enrol { .. } => true,
        }
    }

    /// Stores the [`Progress::Signed`] of `item`, and erases the input shares after the last item.
    pub(super) fn store_signature(&mut self, item: usize, signed: Progress) {
        self.signed.insert(item, signed);
        if let InstanceKind::Sign { used_attempt_count, .. } = &mut self.kind {
            *used_attempt_count = 0;
        }
        if self.is_signed() {
            self.input_shares.clear();
            self.reported_indices.clear();
        }
    }

    pub(super) fn count_items(&self) -> usize {
        if let InstanceKind::Sign { mus, .. } = &self.kind { mus.len() } else { 1 }
    }

    pub(super) fn is_signed(&self) -> bool {
        self.signed.len() == self.count_items()
    }

    pub(super) fn get_key_context(&self) -> Option<&Rc<KeyContext>> {
        if let InstanceKind::Sign { key_context, .. } = &self.kind {
            Some(key_context)
        } else {
            None
        }
    }
}
