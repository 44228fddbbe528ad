//! The input shares of one protocol instance. Each share is verified on arrival, while its sender
//! may still be online.
//!
//! The verification does not use the engine, so an invalid input share is only excluded, and the
//! presignature pools are kept.

use manyseal_charter::CommitteePosition;
use manyseal_engine::{Neighbour, SharedVector};
use manyseal_identity::Digest;
use manyseal_mldsa::Level;

use super::{
    DeclineReason,
    message::{InputReceipt, InputShare},
};
use crate::{
    InstanceId,
    p3::{MacState, MacTag, find_other_mac_key_holder},
};

pub(super) struct InputShareSet {
    instance_id: InstanceId,
    level: Level,
    position: CommitteePosition,
    mac_state: Option<MacState>,
    /// One slot for each member, in the record's order.
    slots: Vec<InputSlot>,
    /// The indices of the input shares that all three parties can use, oldest first. A member that
    /// replaces its share moves to the end of the list, so that member cannot block the others.
    complete_indices: Vec<usize>,
}

#[derive(Default)]
struct InputSlot {
    received: Option<ReceivedInput>,
    /// The latest receipt from each neighbour.
    receipts: [Option<InputReceipt>; 2],
}

struct ReceivedInput {
    input_share: InputShare,
    hashes: [Digest; 2],
    mac_difference: Option<MacTag>,
    /// The value of `is_matched` that was last sent to the neighbours.
    last_sent_is_matched: Option<bool>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum InputStatus {
    /// The input share is missing, or the parties hold different additive shares. This status does
    /// not identify a faulty party.
    Unmatched,
    /// The other MAC key holder has not sent its share of the MAC difference yet.
    Matched,
    InvalidMac,
    Verified,
}

impl InputShareSet {
    pub(super) fn new(
        instance_id: InstanceId,
        level: Level,
        position: CommitteePosition,
        member_count: usize,
        mac_state: Option<MacState>,
    ) -> Self {
        let slots = (0..member_count).map(|_| InputSlot::default()).collect();
        Self { instance_id, level, position, mac_state, slots, complete_indices: Vec::new() }
    }

    pub(super) fn complete_indices(&self) -> &[usize] {
        &self.complete_indices
    }

    pub(super) fn count_received_shares(&self) -> usize {
        self.slots.iter().filter(|slot| slot.received.is_some()).count()
    }

    /// Stores `input_share` for `member_index`. A malformed share is refused and the previous share
    /// is kept, because the neighbours may depend on the previous share.
    pub(super) fn insert(
        &mut self,
        member_index: usize,
        input_share: InputShare,
    ) -> Result<(), DeclineReason> {
        let InputShare { instance_id, replicated_share, share_hash } = &input_share;
        if !replicated_share.is_well_formed(self.position, self.level) {
            return Err(DeclineReason::MalformedInputShare);
        }
        let share_hash = share_hash.as_ref().map_or(&[][..], |hash| &hash.0);
        let hashes = replicated_share.compute_hashes(Digest::compute_tagged_digest(
            "answer",
            &[&instance_id.0, &[member_index as u8], share_hash],
        ));
        let mac_difference = (self.mac_state.as_ref()).map(|mac_state| {
            mac_state.compute_difference(
                self.position,
                member_index,
                &replicated_share.to_shared_vector(*instance_id, self.level),
            )
        });
        self.slots[member_index].received =
            Some(ReceivedInput { input_share, hashes, mac_difference, last_sent_is_matched: None });
        Ok(())
    }

    pub(super) fn clear(&mut self) {
        self.complete_indices.clear();
        self.slots.fill_with(InputSlot::default);
    }

    pub(super) fn store_receipt(
        &mut self,
        member_index: usize,
        from: Neighbour,
        receipt: InputReceipt,
    ) {
        self.slots[member_index].receipts[from as usize] = Some(receipt);
    }

    /// Clears the receipts, because a neighbour may have lost its input shares since the last
    /// session.
    pub(super) fn clear_receipts(&mut self) {
        self.complete_indices.clear();
        for slot in &mut self.slots {
            slot.receipts = [None; 2];
            if let Some(received) = &mut slot.received {
                received.last_sent_is_matched = None;
            }
        }
    }

    pub(super) fn get_status(&self, member_index: usize) -> InputStatus {
        let Some(InputSlot { received: Some(received), receipts: [Some(previous), Some(next)] }) =
            self.slots.get(member_index)
        else {
            return InputStatus::Unmatched;
        };
        let other_holder_receipt = if self.position.is_leader() { next } else { previous };
        match (received.mac_difference, other_holder_receipt.mac_difference) {
            _ if received.hashes != [previous.share_hash, next.share_hash] => {
                InputStatus::Unmatched
            }
            (Some(_), None) => InputStatus::Matched,
            (Some(local), Some(remote)) if !MacState::is_zero_sum(local, remote) => {
                InputStatus::InvalidMac
            }
            _ => InputStatus::Verified,
        }
    }

    /// Recomputes the status of the input share at `member_index`, and returns a receipt for each
    /// neighbour if the last receipts are out of date.
    pub(super) fn update_status(&mut self, member_index: usize) -> Option<[InputReceipt; 2]> {
        let status = self.get_status(member_index);
        let slot = &mut self.slots[member_index];
        let is_complete = status == InputStatus::Verified
            && slot.receipts.iter().flatten().all(|receipt| receipt.is_matched);
        self.complete_indices.retain(|&index| index != member_index || is_complete);
        if is_complete && !self.complete_indices.contains(&member_index) {
            self.complete_indices.push(member_index);
        }

        let received = slot.received.as_mut()?;
        let is_matched = status != InputStatus::Unmatched;
        if received.last_sent_is_matched.replace(is_matched) == Some(is_matched) {
            return None;
        }
        let other_holder = find_other_mac_key_holder(self.position);
        Some(Neighbour::BOTH.map(|neighbour| InputReceipt {
            share_hash: received.hashes[neighbour as usize],
            is_matched,
            mac_difference:
                received.mac_difference.filter(|_| is_matched && Some(neighbour) == other_holder),
        }))
    }

    /// Returns the input shares at `member_indices`, and for each neighbour a hash of the additive
    /// shares that the neighbour must also hold. Fails unless all the shares are verified.
    pub(super) fn get_verified_shares(
        &self,
        member_indices: &[usize],
    ) -> Result<(Vec<SharedVector>, [Digest; 2]), DeclineReason> {
        let mut received = Vec::with_capacity(member_indices.len());
        for &member_index in member_indices {
            if self.get_status(member_index) == InputStatus::Verified
                && let Some(input) = &self.slots[member_index].received
            {
                received.push(input);
            } else {
                return Err(DeclineReason::UnverifiedInputShare(member_index));
            }
        }
        let hashes = [0, 1].map(|n| {
            Digest::compute_tagged_digest(
                "answers",
                &Vec::from_iter(received.iter().map(|received| &received.hashes[n].0[..])),
            )
        });
        let shares = received.iter().map(|received| {
            received.input_share.replicated_share.to_shared_vector(self.instance_id, self.level)
        });
        Ok((shares.collect(), hashes))
    }

    pub(super) fn collect_share_hashes(&self) -> Option<Vec<Digest>> {
        self.slots.iter().map(|slot| slot.received.as_ref()?.input_share.share_hash).collect()
    }
}
