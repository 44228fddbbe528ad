//! Tracks the authorized actions and the observed actions, and asserts that every observed action
//! was authorized.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use manyseal_charter::Document;
use manyseal_engine::ProtocolStep;
use manyseal_identity::{
    Digest, Fingerprint, KeyId, Party, ProposalId, RecordHash, RequestId, base64::Base64,
};
use manyseal_mldsa::{Mu, PublicKey};

use super::{Event, EventCounts};
use crate::{
    committee::{
        PartyEvent, PeerMessage, Progress,
        message::{DkgMessage, SessionMessage},
    },
    message::SetReply,
    simulator::{Message, Monitor, Packet},
    tests::slots::SlotMonitor,
    *,
};

/// A record for which at least one member has stored a share.
pub struct StoredRecord {
    pub record: KeyRecord,
    pub signatures: BTreeMap<Fingerprint, Base64>,
}

#[derive(Default)]
pub struct InvariantChecker {
    /// The expiry time of each authorized request, keyed by both its hash and its instance id.
    pub authorized_until: BTreeMap<Digest, Timestamp>,
    pub messages: BTreeMap<RequestId, (PublicKey, Mu)>,
    pub proposals: BTreeMap<ProposalId, Document>,
    pub endorsed: BTreeSet<ProposalId>,
    pub stored_records: BTreeMap<RecordHash, StoredRecord>,
    pub signed: BTreeSet<RequestId>,
    slot_monitor: SlotMonitor,
    pub(super) event_counts: EventCounts,
    /// The hash of the record that each member has signed for each key and epoch.
    signed_record_hashes: BTreeMap<(Fingerprint, KeyId, u32), RecordHash>,
    /// The hashes of the shares of w1 that parties have opened. A duplicate means that
    /// presignatures were reused.
    w1_share_hashes: BTreeSet<Digest>,
}

impl StoredRecord {
    pub fn is_complete(&self) -> bool {
        self.signatures.len() == self.record.members.len()
    }
}

impl Monitor<Message> for InvariantChecker {
    fn record_delivery(&mut self, packet: &Packet<Message>) {
        self.slot_monitor.record_delivery(packet);
    }

    fn record_output(&mut self, packet: &Packet<Message>, now: Timestamp) {
        self.slot_monitor.record_output(packet, now);
        match &packet.message {
            Message::Reply(ToEnclave::Set {
                reply: SetReply::SignatureShares { request, signature_shares: Ok(_), .. },
                ..
            }) => self.check_share_authorized(request.to_digest(), now),
            Message::Peer(message) => self.check_peer_message(message, now),
            _ => {}
        }
    }
}

impl InvariantChecker {
    pub(super) fn count_event(&mut self, event: Event) {
        *self.event_counts.entry(event).or_default() += 1;
    }

    /// Returns the records that all their members have signed, oldest first.
    pub fn list_complete_records(&self) -> Vec<&KeyRecord> {
        let complete = self.stored_records.values().filter(|stored| stored.is_complete());
        let mut records = Vec::from_iter(complete.map(|stored| &stored.record));
        records.sort_by_key(|record| record.epoch);
        records
    }

    fn check_share_authorized(&self, request_or_instance_id: Digest, now: Timestamp) {
        let expires_at = self.authorized_until.get(&request_or_instance_id);
        assert!(
            expires_at.is_some_and(|expires_at| now < *expires_at),
            "a member sent a share for an unauthorized request"
        );
    }

    pub(super) fn check_signature(&mut self, request: RequestId, signature: &[u8], event: Event) {
        assert!(
            self.authorized_until.contains_key(&request.to_digest()),
            "an unauthorized request was signed"
        );
        let (key, mu) = &self.messages[&request];
        assert!(key.verify_signature(mu, signature), "a signature does not verify");
        if self.signed.insert(request) {
            self.count_event(event);
        }
    }

    fn check_peer_message(&mut self, peer_message: &PeerMessage, now: Timestamp) {
        match peer_message {
            PeerMessage::InputShare(input_share) if input_share.share_hash.is_none() => {
                self.check_share_authorized(input_share.instance_id.into(), now)
            }
            PeerMessage::Session { message: SessionMessage::Round { message, .. }, .. }
                if message.step == ProtocolStep::W1 =>
            {
                assert!(
                    self.w1_share_hashes.insert(Digest::compute(&message.bytes)),
                    "presignatures were used twice"
                );
            }
            PeerMessage::Ceremony {
                proposal_id: proposal,
                message: DkgMessage::Share { .. } | DkgMessage::Dealing { .. },
            } => {
                assert!(
                    self.endorsed.contains(proposal),
                    "a key was dealt for an unendorsed proposal"
                );
            }
            _ => {}
        }
    }

    pub fn check_event(&mut self, from: Party, event: PartyEvent) {
        match event {
            PartyEvent::Progress {
                job_id: request,
                progress: Progress::Signed { signature, .. },
            } => {
                self.check_signature(request.to_request_id(), &signature, Event::CommitteeSignature)
            }
            PartyEvent::Progress { progress: Progress::Stored { record, signature }, .. } => {
                let Party::Daemon(from) = from else {
                    panic!("the enclave reported a stored share")
                };
                let record = KeyRecord::from_bytes(&record).unwrap();
                let hash = record.compute_hash();
                let is_reshare = record.epoch > 1;
                let signed_hash = self
                    .signed_record_hashes
                    .entry((from, record.compute_key_id(), record.epoch))
                    .or_insert(hash);
                assert_eq!(*signed_hash, hash, "a member has signed two records for one epoch");
                let stored = self
                    .stored_records
                    .entry(hash)
                    .or_insert(StoredRecord { record, signatures: BTreeMap::new() });
                if stored.signatures.insert(from, signature).is_none() && stored.is_complete() {
                    self.count_event(if is_reshare {
                        Event::Reshare
                    } else {
                        Event::KeyGeneration
                    });
                }
            }
            PartyEvent::Acknowledged { .. } => self.count_event(Event::Erasure),
            _ => {}
        }
    }

    /// Asserts that `store` still has everything that `daemon` stored for a complete record of the
    /// latest epoch.
    pub fn check_key_store(&self, daemon: Fingerprint, store: &MemoryKeyStore) {
        let complete = self.list_complete_records();
        for record in
            complete.iter().filter(|record| record.epoch == complete[complete.len() - 1].epoch)
        {
            let key_share = store
                .shares
                .get(&record.proposal)
                .filter(|key_share| key_share.record.compute_hash() == record.compute_hash());
            let has_share = key_share.is_some_and(|key_share| key_share.belongs_to(daemon));
            assert!(
                has_share || record.find_participant(daemon).is_none(),
                "a share of the latest epoch is lost"
            );
            let is_party = record
                .scheme
                .committee()
                .is_some_and(|committee| committee.iter_daemons().any(|party| party == daemon));
            assert!(
                !is_party || store.committee_states.contains_key(&record.compute_hash()),
                "a party has lost its committee key state"
            );
        }
    }
}
