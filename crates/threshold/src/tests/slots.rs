//! Asserts that no member of a P1 set uses a nonce share twice.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use crate::{
    HostIndex, SigningSetId, ToEnclave, ToMember,
    message::{SetReply, SetRequest},
    simulator::{Message, Monitor, Packet},
};

#[derive(Default)]
pub struct SlotMonitor {
    /// The latest mask seed of each host, member index and set id.
    seeds: BTreeMap<(HostIndex, usize, SigningSetId), [u8; 32]>,
    /// The slots of the last delivered round.
    requested_slots: Vec<u64>,
    used_slots: BTreeSet<([u8; 32], u64)>,
}

impl Monitor<Message> for SlotMonitor {
    fn record_delivery(&mut self, packet: &Packet<Message>) {
        if let Message::Request(ToMember::Set { request: SetRequest::Sign(round), .. }) =
            &packet.message
        {
            self.requested_slots = round.challenges.iter().map(|(slot, _)| *slot).collect();
        }
    }

    fn record_output(&mut self, packet: &Packet<Message>, _: Timestamp) {
        let Message::Reply(ToEnclave::Set { set_id, reply }) = &packet.message else { return };
        let signer = (packet.host, packet.from, *set_id);
        match reply {
            SetReply::Joined(Ok(seed)) => _ = self.seeds.insert(signer, *seed.0),
            SetReply::SignatureShares { signature_shares: Ok(_), .. } => {
                for &slot in &self.requested_slots {
                    assert!(
                        self.used_slots.insert((self.seeds[&signer], slot)),
                        "slot {slot} was used twice"
                    );
                }
            }
            _ => {}
        }
    }
}

impl SlotMonitor {
    pub fn count_used_slots(&self) -> usize {
        self.used_slots.len()
    }
}
