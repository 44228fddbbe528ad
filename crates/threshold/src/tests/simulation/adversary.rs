//! Malicious hosts, which misuse the requests and endorsements of honest requesters and
//! administrators.

use std::{mem, time::Duration};

use manyseal_charter::{
    Ceremony, Participant, Payload, Profile, Proposal, RequestParams, VoteChoice::Approve,
    fixture::Fixture,
};
use manyseal_identity::{Digest, KeyId, RequestId};
use manyseal_mldsa::Level::MlDsa44;
use rand::{
    RngExt, SeedableRng,
    rngs::StdRng,
    seq::{IndexedRandom, IteratorRandom, SliceRandom},
};

use super::{Event, EventCounts, invariants::InvariantChecker};
use crate::{
    ceremony::{CeremonyRun, ReshareSource},
    committee::{HostCommand, message::derive_request_instance_id},
    simulator::{Message, PlaintextSimulator},
    tests::{create_seeded_rng, network::Packet},
    *,
};

type Deployment = PlaintextSimulator<InvariantChecker>;

const HOST_COUNT: usize = 2;
const ACTION_COUNT: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Drop,
    Delay,
    ReleaseDelayed,
    Reorder,
    Replay,
    /// Copies queued packets to the other host.
    Fork,
    Crash,
    Disconnect,
    WriteFailure,
}

/// `Replay` is listed twice, to double its probability.
const FAULTS: [Fault; 10] = [
    Fault::Drop,
    Fault::Delay,
    Fault::ReleaseDelayed,
    Fault::Reorder,
    Fault::Replay,
    Fault::Replay,
    Fault::Fork,
    Fault::Crash,
    Fault::Disconnect,
    Fault::WriteFailure,
];

/// A way in which a request is unauthorized.
#[derive(Clone, Copy, PartialEq)]
enum Forgery {
    Expired,
    WrongKey,
    UnauthorizedRequester,
    WrongRequesterSignature,
    ApprovalOfOtherRequest,
    WrongApproverName,
    MissingApproval,
}

const FORGERIES: [Forgery; 7] = [
    Forgery::Expired,
    Forgery::WrongKey,
    Forgery::UnauthorizedRequester,
    Forgery::WrongRequesterSignature,
    Forgery::ApprovalOfOtherRequest,
    Forgery::WrongApproverName,
    Forgery::MissingApproval,
];

#[derive(Clone, Copy, PartialEq)]
enum Endorsement {
    Quorum,
    BelowQuorum,
}

pub struct Adversary {
    deployment: Deployment,
    profile: Profile,
    rng: StdRng,
    /// A sample of the delivered packets, for replay.
    recorded: Vec<Packet>,
    delayed: Vec<Packet>,
}

impl Adversary {
    pub fn new(fixture: Fixture, profile: Profile, seed: u64) -> Self {
        let deployment = Deployment::from_fixture(fixture, HOST_COUNT, &create_seeded_rng(seed));
        let rng = StdRng::seed_from_u64(!seed);
        Self { deployment, profile, rng, recorded: Vec::new(), delayed: Vec::new() }
    }

    pub(super) fn run_scenario(mut self) -> EventCounts {
        // A committee sends a hundred messages where P1 sends one.
        let messages_per_action = if self.profile == Profile::P1 { 20 } else { 300 };
        let fault_probability =
            *[0.02, 0.2, 1.0, 3.0].choose(&mut self.rng).unwrap() / f64::from(messages_per_action);
        let mut first =
            self.deployment.fixture.build_proposal_with_profile(self.profile, MlDsa44, 2);
        first.members.truncate(3);
        self.start_ceremony(&first, None, Endorsement::Quorum);
        if self.rng.random_ratio(9, 10) {
            self.run_without_faults_until(|deployment| {
                !deployment.monitor.list_complete_records().is_empty()
            });
        }
        for _ in 0..ACTION_COUNT {
            // A committee opens a session only on a timer tick.
            if self.profile != Profile::P1 && self.deployment.queue.len() < 8 {
                self.advance_time(1);
            }
            for _ in 0..self.rng.random_range(0..2 * messages_per_action) {
                if self.rng.random_bool(fault_probability) {
                    self.inject_fault()
                } else {
                    self.deliver_next()
                }
            }
            match self.rng.random_range(0..12) {
                0..4 => self.submit_random_request(),
                4..6 => self.propose_reshare(),
                6..8 => self.send_commit(),
                8 => self.send_unauthorized_retirement(),
                _ => {
                    let seconds = *[1, 1, 1, 3, 100].choose(&mut self.rng).unwrap();
                    self.advance_time(seconds)
                }
            }
        }
        self.assert_signs_after_full_restart();
        self.deployment.monitor.event_counts
    }

    fn choose_host(&mut self) -> HostIndex {
        // Host 0 is chosen most often, so that its sets and pools are reused.
        HostIndex(usize::from(self.rng.random_ratio(1, 4)))
    }

    fn deliver_next(&mut self) {
        let Some(packet) = self.deployment.queue.pop_front() else { return };
        self.deployment.monitor.count_event(Event::Delivery);
        if self.recorded.len() == 64 {
            self.recorded.swap_remove(self.rng.random_range(0..64));
        }
        self.recorded.push(packet.clone());
        self.deliver_packet(packet);
    }

    fn deliver_packet(&mut self, packet: Packet) {
        let recipient = packet.to;
        let may_erase = matches!(packet.message, Message::Command(_));
        self.deployment.deliver_packet(packet);
        self.process_output();
        if may_erase && recipient != self.deployment.get_enclave_index() {
            self.check_key_store(recipient);
        }
    }

    fn advance_time(&mut self, seconds: u64) {
        self.deployment.advance_clock(Duration::from_secs(seconds));
        self.process_output();
    }

    /// Checks the new events and reports, and restarts the daemons that have crashed.
    fn process_output(&mut self) {
        let deployment = &mut self.deployment;
        for report in mem::take(&mut deployment.reports) {
            if let CoordinatorReport::Signed { request_id, signature, .. } = report {
                deployment.monitor.check_signature(request_id, &signature, Event::P1Signature);
            }
        }
        for (from, event) in mem::take(&mut deployment.events) {
            let sender = deployment.get_party(from);
            deployment.monitor.check_event(sender, event);
        }
        for node_index in 0..deployment.daemons.len() {
            if deployment.daemons[node_index].key_store().has_crashed() {
                deployment.monitor.count_event(Event::CrashDuringWrite);
                deployment.restart_daemon(node_index);
            }
        }
    }

    fn check_key_store(&self, node_index: usize) {
        let daemon = &self.deployment.daemons[node_index];
        self.deployment
            .monitor
            .check_key_store(daemon.identity().fingerprint(), daemon.key_store());
    }

    fn inject_fault(&mut self) {
        let host = self.choose_host();
        let daemon = self.rng.random_range(0..self.deployment.daemons.len());
        let deployment = &mut self.deployment;
        let rng = &mut self.rng;
        let fault = *FAULTS.choose(rng).unwrap();
        deployment.monitor.count_event(Event::Fault(fault));
        match fault {
            Fault::Drop => _ = deployment.queue.pop_front(),
            Fault::Delay => self.delayed.extend(deployment.queue.pop_front()),
            Fault::ReleaseDelayed => deployment.queue.extend(self.delayed.drain(..)),
            Fault::Reorder => deployment.queue.make_contiguous().shuffle(rng),
            Fault::Replay => {
                if let Some(packet) = self.recorded.choose(rng).cloned() {
                    self.deliver_packet(packet);
                }
            }
            Fault::Fork => {
                let copies = deployment.queue.iter().map(|packet| Packet {
                    host: HostIndex((packet.host.0 + 1) % HOST_COUNT),
                    ..packet.clone()
                });
                deployment.queue.extend(Vec::from_iter(copies.take(16)));
            }
            Fault::Crash if rng.random_ratio(1, 3) => deployment.restart_enclave(host),
            Fault::Crash => deployment.restart_daemon(daemon),
            Fault::Disconnect => deployment.reset_channels(host, daemon),
            Fault::WriteFailure => {
                deployment.daemons[daemon].key_store_mut().remaining_write_count =
                    Some(rng.random_range(0..4))
            }
        }
    }

    /// Returns the latest complete record or, one time in five, a random record.
    fn choose_record(&mut self) -> Option<KeyRecord> {
        let all = self.deployment.monitor.stored_records.values().map(|stored| &stored.record);
        let any = all.choose(&mut self.rng).filter(|_| self.rng.random_ratio(1, 5));
        any.or(self.deployment.monitor.list_complete_records().pop()).cloned()
    }

    /// Submits a request for a random record. Half of the requests are forged.
    fn submit_random_request(&mut self) {
        let Some(record) = self.choose_record() else { return };
        let forgery = FORGERIES.get(self.rng.random_range(0..2 * FORGERIES.len())).copied();
        let window = Duration::from_secs(*[2, 60, 600].choose(&mut self.rng).unwrap());
        self.submit_request(&record, window, forgery);
    }

    fn submit_request(
        &mut self,
        record: &KeyRecord,
        window: Duration,
        forgery: Option<Forgery>,
    ) -> RequestId {
        let host = self.choose_host();
        let mu = [self.rng.random(); 64];
        let now = self.deployment.get_time();
        let Deployment { fixture, monitor: checker, .. } = &mut self.deployment;
        let mut params = RequestParams {
            id: self.rng.random::<u64>().to_string(),
            expires_at: now + window,
            ..fixture.build_request_params(record.compute_key_id(), Payload::Mu(mu))
        };
        match forgery {
            Some(Forgery::Expired) => params.expires_at = now - Duration::from_secs(1),
            Some(Forgery::WrongKey) => params.key = KeyId([7; 32]),
            Some(Forgery::UnauthorizedRequester) => {
                params.requester = "requester-2".parse().unwrap()
            }
            _ => {}
        }
        let requester_index = match forgery {
            Some(Forgery::UnauthorizedRequester | Forgery::WrongRequesterSignature) => 1,
            _ => 0,
        };
        let mut request = params.sign_request(&fixture.requesters[requester_index]);
        let hash = RequestId::from_body(&request.body);
        let approved_hash = if forgery == Some(Forgery::ApprovalOfOtherRequest) {
            RequestId([0; 32])
        } else {
            hash
        };
        let mut approval = fixture.sign_vote(1, approved_hash, Approve);
        if forgery == Some(Forgery::WrongApproverName) {
            approval.approver = "approver-2".parse().unwrap();
        }
        if forgery != Some(Forgery::MissingApproval) {
            request.approvals.push(approval);
        }
        let charter = fixture.charter.hash();
        if forgery.is_none() {
            let instance_id = derive_request_instance_id(hash, record.compute_hash(), charter);
            checker.authorized_until.insert(hash.to_digest(), params.expires_at);
            checker.authorized_until.insert(instance_id.into(), params.expires_at);
            checker.messages.insert(hash, (record.to_public_key(), mu));
        }

        let job =
            SigningJob { request, record: record.to_bytes().into(), charter, excluded: Vec::new() };
        let deployment = &mut self.deployment;
        let Some(committee) = record.scheme.committee() else {
            deployment.enqueue_message(host, deployment.get_enclave_index(), job.into());
            return hash;
        };
        for party in committee.to_parties().into_iter().rev() {
            deployment.enqueue_message(
                host,
                deployment.find_node_index(party),
                HostCommand::Sign(job.clone()).into(),
            );
        }
        for participant in &record.members {
            deployment.enqueue_message(
                host,
                deployment.find_daemon_index(participant.key),
                HostCommand::SendInputShare(job.clone()).into(),
            );
        }
        hash
    }

    /// Proposes a reshare to random members and a random threshold, sometimes with a used epoch or
    /// without a quorum.
    fn propose_reshare(&mut self) {
        let Some(old) = self.choose_record() else { return };
        let fixture = &self.deployment.fixture;
        let mut proposal = old.build_refresh_proposal(
            fixture.charter.hash(),
            old.epoch + self.rng.random_range(1..3),
            self.deployment.get_time() + Duration::from_hours(1),
        );
        proposal.id = Digest(self.rng.random());
        if self.profile != Profile::P2 {
            let count = self.rng.random_range(2..=fixture.members.len());
            let keys = fixture.members.sample(&mut self.rng, count).map(|key| key.fingerprint());
            proposal.members =
                (1..).zip(keys).map(|(index, key)| Participant { index, key }).collect();
            proposal.threshold = self.rng.random_range(2..=count);
        }
        if self.rng.random() {
            let summaries = self
                .deployment
                .monitor
                .stored_records
                .values()
                .map(|stored| stored.record.to_summary());
            let epochs = old.epoch + 1..proposal.epoch;
            proposal.abandoned =
                summaries.filter(|stored| epochs.contains(&stored.epoch)).collect();
        }
        let endorsement = if self.rng.random_ratio(5, 6) {
            Endorsement::Quorum
        } else {
            Endorsement::BelowQuorum
        };
        // A second run, with other dealers, can race with the first run.
        for _ in 0..*[1, 1, 2].choose(&mut self.rng).unwrap() {
            self.start_ceremony(&proposal, Some(&old), endorsement);
        }
    }

    fn start_ceremony(
        &mut self,
        proposal: &Proposal,
        old: Option<&KeyRecord>,
        endorsement: Endorsement,
    ) {
        let mut document = self.deployment.fixture.endorse_proposal(proposal);
        if endorsement == Endorsement::Quorum {
            self.deployment.monitor.endorsed.insert(document.proposal_id());
        } else {
            document.endorsements.truncate(self.rng.random_range(0..2));
        }
        self.deployment.monitor.proposals.insert(document.proposal_id(), document.clone());
        let previous = old.map(|old| {
            let dealers =
                old.members.sample(&mut self.rng, old.threshold).map(|participant| participant.key);
            ReshareSource { record: old.to_bytes().into(), dealers: dealers.collect() }
        });
        let host = self.choose_host();
        let run = CeremonyRun { document, nonce: Digest(self.rng.random()), previous };
        for node_index in self.deployment.prepare_run(&run) {
            self.deployment.enqueue_message(
                host,
                node_index,
                HostCommand::Ceremony(run.clone()).into(),
            );
        }
    }

    /// Broadcasts the commit of a random record, even if only some members have signed the record.
    fn send_commit(&mut self) {
        let checker = &self.deployment.monitor;
        let Some(stored) = checker
            .stored_records
            .values()
            .sample(&mut self.rng, 2)
            .into_iter()
            .max_by_key(|stored| stored.record.epoch)
        else {
            return;
        };
        let signature = |participant: &Participant| {
            stored.signatures.get(&participant.key).or(stored.signatures.values().next()).cloned()
        };
        let certificate = Certificate(stored.record.members.iter().filter_map(signature).collect());
        let proposal = checker.proposals[&stored.record.proposal].clone();
        let record = stored.record.to_bytes().into();
        self.broadcast_command(HostCommand::Commit { proposal, record, certificate });
    }

    fn send_unauthorized_retirement(&mut self) {
        let Some(record) = self.choose_record() else { return };
        let ceremony =
            Ceremony::Retire { key: record.compute_key_id(), record: record.compute_hash() };
        let fixture = &self.deployment.fixture;
        let expires_at = self.deployment.get_time() + Duration::from_hours(1);
        let mut document = fixture.endorse_proposal(&Proposal {
            ceremony,
            ..record.build_refresh_proposal(fixture.charter.hash(), 99, expires_at)
        });
        document.endorsements[1] = document.endorsements[0].clone();
        self.broadcast_command(HostCommand::Retire(document));
    }

    fn broadcast_command(&mut self, command: HostCommand) {
        let host = self.choose_host();
        for node_index in 0..=self.deployment.get_enclave_index() {
            self.deployment.enqueue_message(host, node_index, command.clone().into());
        }
    }

    fn run_without_faults_until(&mut self, is_done: impl Fn(&Deployment) -> bool) {
        let started_at = self.deployment.get_time();
        while !is_done(&self.deployment) {
            assert!(
                self.deployment.get_time() < started_at + Duration::from_secs(60),
                "no progress within 60 s of simulated time, although no faults were injected"
            );
            if self.deployment.queue.is_empty() {
                self.advance_time(1)
            } else {
                self.deliver_next()
            }
        }
    }

    /// Asserts that the stored state alone is sufficient to sign.
    fn assert_signs_after_full_restart(&mut self) {
        for daemon_index in 0..self.deployment.daemons.len() {
            self.check_key_store(daemon_index);
            self.deployment.restart_daemon(daemon_index);
        }
        for host in 0..HOST_COUNT {
            self.deployment.restart_enclave(HostIndex(host));
        }
        self.deployment.queue.clear();
        let event_counts = self.deployment.monitor.event_counts.clone();
        if let Some(record) = self.deployment.monitor.list_complete_records().pop().cloned() {
            let request = self.submit_request(&record, Duration::from_hours(1), None);
            self.run_without_faults_until(|deployment| {
                deployment.monitor.signed.contains(&request)
            });
        }
        self.deployment.monitor.event_counts = event_counts;
    }
}
