//! The simulator of the scripted tests, with their common steps and queries.

use std::{cell::RefCell, collections::BTreeMap, rc::Rc, time::Duration};

use manyseal_charter::{Committee, Payload, Profile, Proposal, Refusal, Request, fixture::Fixture};
use manyseal_engine::{ProtocolStep, RoundMessage};
use manyseal_mldsa::{Level, NttVector};

use super::{create_seeded_rng, slots::SlotMonitor};
use crate::{
    ceremony::CeremonyRun,
    committee::{
        HostCommand, OperationFailure, PartyEvent, PeerMessage, Progress,
        message::{DkgMessage, ExecutionLane, SessionMessage},
    },
    message::SetReply,
    simulator::{Message, PlaintextSimulator},
    *,
};

pub type Network = PlaintextSimulator<SlotMonitor>;
pub type Packet = simulator::Packet<Message>;

/// The host that every test uses, unless it tests several hosts.
pub const HOST: HostIndex = HostIndex::FIRST;

pub fn create_payload(text: &str) -> Payload {
    Payload::Message { message: text.into(), context: b"context".into() }
}

impl Packet {
    pub fn as_round_mut(&mut self) -> Option<(ExecutionLane, &mut RoundMessage)> {
        match &mut self.message {
            Message::Peer(PeerMessage::Session {
                message: SessionMessage::Round { lane, message },
                ..
            }) => Some((*lane, message)),
            _ => None,
        }
    }

    pub fn get_step(&self) -> Option<ProtocolStep> {
        match &self.message {
            Message::Peer(PeerMessage::Session {
                message: SessionMessage::Round { message, .. },
                ..
            }) => Some(message.step),
            _ => None,
        }
    }
}

/// Construction and ceremonies.
impl Network {
    pub fn from_seed(fixture: Fixture, seed: u64) -> Self {
        let mut network = Self::from_fixture(fixture, 1, &create_seeded_rng(seed));
        network.is_logging = true;
        network
    }

    pub fn from_proposal(fixture: Fixture, proposal: Proposal) -> Self {
        let mut network = Self::from_seed(fixture, 1);
        network.proposal = proposal;
        network
    }

    pub fn from_profile(
        profile: Profile,
        level: Level,
        threshold: usize,
        member_count: usize,
    ) -> Self {
        let fixture = Fixture::with_fixed_keys(member_count);
        let proposal = fixture.build_proposal_with_profile(profile, level, threshold);
        Self::from_proposal(fixture, proposal)
    }

    pub fn with_p1_key(level: Level, threshold: usize, member_count: usize) -> (Self, KeyRecord) {
        let mut network = Self::from_profile(Profile::P1, level, threshold, member_count);
        let record = network.generate_key();
        (network, record)
    }

    /// Creates a network with a 2-of-3 P3+ key and a filled presignature pool.
    pub fn with_p3_key(level: Level) -> (Self, KeyRecord) {
        let mut network = Self::from_profile(Profile::P3, level, 2, 3);
        let record = network.generate_key();
        (network, record)
    }

    /// Generates a key with the terms of `self.proposal`.
    pub fn generate_key(&mut self) -> KeyRecord {
        self.create_key(self.proposal.clone())
    }

    pub fn generate_p1_key(&mut self, level: Level, threshold: usize) -> KeyRecord {
        self.create_key(self.fixture.build_proposal(level, threshold))
    }

    /// Sends `run` to all members, and last to the enrollers, without delivering any packet.
    pub fn start_run(&mut self, run: &CeremonyRun) {
        for node_index in self.prepare_run(run) {
            self.send_command(node_index, HostCommand::Ceremony(run.clone()));
        }
    }

    /// Returns the record and its commit command, if every member has reported its share as stored.
    pub fn get_ceremony_result(&self) -> Option<(KeyRecord, HostCommand)> {
        let (record, certificate) = self.find_certified_record()?;
        let proposal = self.fixture.endorse_proposal(&self.proposal);
        let commit =
            HostCommand::Commit { proposal, record: record.to_bytes().into(), certificate };
        Some((record, commit))
    }

    /// Returns the record of each report of a stored share.
    pub fn list_stored_records(&self) -> Vec<KeyRecord> {
        let records = self.iter_progress().filter_map(|(_, progress)| match progress {
            Progress::Stored { record, .. } => Some(KeyRecord::from_bytes(record).unwrap()),
            _ => None,
        });
        records.collect()
    }

    /// Diverts all later record messages into the returned list, so that they do not reach the
    /// members.
    pub fn intercept_records(&mut self) -> Rc<RefCell<Vec<Packet>>> {
        let delayed = Rc::new(RefCell::new(Vec::new()));
        let captured = delayed.clone();
        self.set_interceptor(move |packet| {
            if let Message::Peer(PeerMessage::Ceremony {
                message: DkgMessage::Record { .. }, ..
            }) = packet.message
            {
                captured.borrow_mut().push(packet);
                return Vec::new();
            }
            vec![packet]
        });
        delayed
    }

    pub fn get_share_mut(&mut self, member: usize, record: &KeyRecord) -> &mut NttVector {
        &mut self.daemons[member].key_store_mut().shares.get_mut(&record.proposal).unwrap().share
    }

    pub fn reconstruct_s1(&mut self, record: &KeyRecord) -> NttVector {
        let shares =
            Vec::from_iter((0..record.threshold).map(|n| self.get_share_mut(n, record).clone()));
        shamir::interpolate_at_point(
            &shamir::collect_indices(&record.members)[..record.threshold],
            &shares,
            0,
        )
    }
}

/// P1 signing.
impl Network {
    pub fn coordinator_mut(&mut self) -> &mut Coordinator {
        &mut self.enclaves[HOST.0].coordinator
    }

    pub fn run_job(&mut self, job: SigningJob) -> CoordinatorReport {
        self.enqueue_job(job);
        self.collect_reports(1).remove(0)
    }

    /// Signs `payload`, verifies the signature, and returns the signature with the signers'
    /// indices.
    #[track_caller]
    pub fn sign_with_p1(&mut self, record: &KeyRecord, payload: Payload) -> (Vec<u8>, Vec<usize>) {
        let key = record.to_public_key();
        let mu = payload.compute_mu(&key).unwrap();
        let job = self.create_job(record, payload);
        match self.run_job(job) {
            CoordinatorReport::Signed { signature, signers, .. } => {
                assert!(key.verify_signature(&mu, &signature));
                (signature.into(), signers.iter().map(|&key| self.find_daemon_index(key)).collect())
            }
            other => panic!("{other:?}"),
        }
    }

    #[track_caller]
    pub fn extract_exclusions(&self, report: CoordinatorReport) -> Vec<(usize, ExclusionReason)> {
        let CoordinatorReport::Stalled { exclusions, .. } = report else { panic!("{report:?}") };
        let indexed =
            exclusions.into_iter().map(|(key, reason)| (self.find_daemon_index(key), reason));
        Vec::from_iter(BTreeMap::from_iter(indexed))
    }

    /// Lets `change` rewrite the set replies of `member`, or drop them by returning `false`.
    pub fn corrupt_replies(
        &mut self,
        member: usize,
        mut change: impl FnMut(&mut SetReply) -> bool + 'static,
    ) {
        self.set_filter(move |packet| match &mut packet.message {
            Message::Reply(ToEnclave::Set { reply, .. }) if packet.from == member => change(reply),
            _ => true,
        });
    }

    /// Closes the channel between `member` and the enclave, until [`Self::connect_member`].
    pub fn disconnect_member(&mut self, member: usize) {
        self.daemons[member].handle_peer_disconnect(HOST, manyseal_identity::Party::Enclave);
        let key = self.keys()[member];
        self.enclaves[HOST.0].coordinator.handle_disconnect(key, self.elapsed);
        self.flush_node(HOST, self.get_enclave_index());
    }

    pub fn connect_member(&mut self, member: usize) {
        let key = self.keys()[member];
        self.coordinator_mut().handle_connect(key);
    }

    /// Delivers `request` to `member`, and returns the responses instead of queueing them.
    pub fn send_to_member(&mut self, member: usize, request: ToMember) -> Vec<Message> {
        let queued_count = self.queue.len();
        let from = self.get_enclave_index();
        self.deliver_packet(Packet {
            host: HOST,
            from,
            to: member,
            message: Message::Request(request),
        });
        self.queue.drain(queued_count..).map(|packet| packet.message).collect()
    }
}

/// Committee signing.
impl Network {
    pub fn get_committee(&self) -> Committee {
        self.proposal.scheme.committee().unwrap()
    }

    /// Returns the node indices of the committee's parties, in the order of their positions.
    pub fn get_party_indices(&self) -> [usize; 3] {
        self.get_committee().to_parties().map(|party| self.find_node_index(party))
    }

    pub fn get_pool(&self, position: usize, record: &KeyRecord) -> Vec<[[NttVector; 2]; 3]> {
        let daemon = self.daemons.get(self.get_party_indices()[position]);
        daemon
            .map_or(&self.enclaves[HOST.0].party.party, |daemon| daemon.get_mpc_party(HOST))
            .get_presignature_shares(record.compute_hash())
    }

    pub fn send_to_enrollers(&mut self, command: &HostCommand) {
        for node_index in self.list_enroller_indices() {
            self.send_command(node_index, command.clone());
        }
    }

    /// Sends `job` to the committee, and has `members` send their input shares in order.
    pub fn submit_job(&mut self, job: &SigningJob, members: &[usize]) {
        self.send_to_enrollers(&HostCommand::Sign(job.clone()));
        self.deliver_all();
        self.send_input_shares(job, members);
    }

    pub fn send_input_shares(&mut self, job: &SigningJob, members: &[usize]) {
        for &member in members {
            self.send_command(member, HostCommand::SendInputShare(job.clone()));
            self.deliver_all();
        }
    }

    /// Returns the signature of `job` and its signers, if any party has reported a signature.
    /// Panics unless all reported signatures are equal and valid.
    pub fn find_signature(&self, job: &SigningJob) -> Option<(Vec<u8>, Vec<usize>)> {
        let request = Request::parse(job.request.body.clone()).unwrap();
        let key = KeyRecord::from_bytes(&job.record).unwrap().to_public_key();
        let signed = self.events.iter().filter_map(|(_, event)| match event {
            PartyEvent::Progress {
                job_id,
                progress: Progress::Signed { item, signature, signers },
            } if *job_id == request.hash().into() => {
                assert!(key.verify_signature(
                    &request.payloads[*item].compute_mu(&key).unwrap(),
                    signature
                ));
                let signers = signers.iter().map(|&key| self.find_daemon_index(key));
                Some((signature.to_vec(), signers.collect()))
            }
            _ => None,
        });
        signed.reduce(|first, next| {
            if first == next { first } else { panic!("the parties reported different signatures") }
        })
    }

    /// Signs `payload` with the first T members.
    #[track_caller]
    pub fn sign_with_committee(&mut self, record: &KeyRecord, payload: Payload) -> Vec<u8> {
        let job = self.create_job(record, payload);
        self.submit_job(&job, &Vec::from_iter(0..record.threshold));
        self.find_signature(&job).unwrap_or_else(|| panic!("{:?}", self.events)).0
    }

    pub fn list_failures(&self) -> Vec<OperationFailure> {
        let failures = self.iter_progress().filter_map(|(_, progress)| match progress {
            Progress::Failed(failure) => Some(*failure),
            _ => None,
        });
        failures.collect()
    }

    pub fn list_refusals(&self) -> Vec<(usize, Refusal)> {
        let refusals = self.iter_progress().filter_map(|(from, progress)| match progress {
            Progress::Refused(refusal) | Progress::Withheld(refusal) => Some((from, *refusal)),
            _ => None,
        });
        refusals.collect()
    }

    /// Returns the indices of the nodes that have raised an alarm.
    pub fn list_alarm_senders(&self) -> Vec<usize> {
        self.events
            .iter()
            .filter(|(_, event)| matches!(event, PartyEvent::Alarm { .. }))
            .map(|(from, _)| *from)
            .collect()
    }

    pub fn has_sent(&self, step: ProtocolStep) -> bool {
        self.log.iter().any(|packet| packet.get_step() == Some(step))
    }

    /// Restarts the node at `node_index`, which keeps only its key store.
    pub fn restart_node(&mut self, node_index: usize) {
        if node_index == self.get_enclave_index() {
            self.restart_enclave(HOST)
        } else {
            self.restart_daemon(node_index)
        }
        self.disconnect_node(node_index);
    }

    /// Closes all channels of the node at `node_index`, and drops their queued packets.
    pub fn disconnect_node(&mut self, node_index: usize) {
        self.queue.retain(|packet| packet.from != node_index && packet.to != node_index);
        self.reset_channels(HOST, node_index);
        for enroller in self.list_enroller_indices().into_iter().rev() {
            self.flush_node(HOST, enroller);
        }
        self.deliver_all();
    }

    pub fn advance_time(&mut self, seconds: usize) {
        for _ in 0..seconds {
            self.advance_clock(Duration::from_secs(1));
            self.deliver_all();
        }
    }

    /// Delivers all packets. Like a host that has stored a signature, then removes the signed
    /// request from the committee.
    pub fn deliver_all(&mut self) {
        let previous_event_count = self.events.len();
        self.run_until_idle();
        let signed =
            self.events[previous_event_count..].iter().find_map(|(_, event)| match event {
                PartyEvent::Progress { job_id, progress: Progress::Signed { .. } } => Some(*job_id),
                _ => None,
            });
        if let Some(job_id) = signed {
            self.send_to_enrollers(&HostCommand::RemoveJob(job_id));
            self.deliver_all();
        }
    }
}
