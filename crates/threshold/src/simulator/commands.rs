//! The commands and jobs that an honest host sends. All of them go through the first host.

use manyseal_charter::{Payloads, Proposal, RequestParams};
use manyseal_identity::Digest;

use super::{Monitor, Node, Packet, Simulator};
use crate::{
    Certificate, HostIndex, KeyRecord, SigningJob,
    ceremony::{CeremonyRun, list_enrollers},
    committee::{HostCommand, PartyEvent, Progress},
};

impl<D: Node, E: Node<Message = D::Message>, O: Monitor<D::Message>> Simulator<D, E, O> {
    /// Returns the node indices of the committee of `self.proposal`, or of the enclave for P1. The
    /// leader is last, so that the other parties have a command before the leader acts on it.
    pub fn list_enroller_indices(&self) -> Vec<usize> {
        let enrollers = list_enrollers(&self.proposal).into_iter().rev();
        enrollers.map(|party| self.find_node_index(party)).collect()
    }

    pub fn enqueue_command(&mut self, node_index: usize, command: HostCommand) {
        self.enqueue_message(HostIndex::FIRST, node_index, command.into());
    }

    pub fn enqueue_for_enrollers(&mut self, command: &HostCommand) {
        for node_index in self.list_enroller_indices() {
            self.enqueue_command(node_index, command.clone());
        }
    }

    /// Delivers `command` immediately, ahead of all queued packets.
    pub fn send_command(&mut self, node_index: usize, command: HostCommand) {
        self.flush_node(HostIndex::FIRST, node_index);
        self.deliver_packet(Packet::from_host(HostIndex::FIRST, node_index, command.into()));
    }

    /// Queues a P1 `job` for the enclave.
    pub fn enqueue_job(&mut self, job: SigningJob) {
        self.enqueue_message(HostIndex::FIRST, self.get_enclave_index(), job.into());
    }

    /// Sets `self.proposal` to the proposal of `run`, and returns the node indices that must
    /// receive `run`: the fixture's members, and last the enrollers.
    pub fn prepare_run(&mut self, run: &CeremonyRun) -> Vec<usize> {
        self.proposal = Proposal::from_document(&run.document).unwrap();
        let enrollers = self.list_enroller_indices();
        let members = (0..self.fixture.members.len()).filter(|index| !enrollers.contains(index));
        members.chain(enrollers.iter().copied()).collect()
    }

    /// Queues a ceremony that generates a new key with the terms of `self.proposal`.
    pub fn propose_key(&mut self) {
        self.sequence_number += 1;
        self.proposal.id = Digest::compute(&self.sequence_number.to_be_bytes());
        let run = CeremonyRun::from_document(self.fixture.endorse_proposal(&self.proposal));
        for node_index in self.prepare_run(&run) {
            self.enqueue_command(node_index, HostCommand::Ceremony(run.clone()));
        }
    }

    /// Generates a key with the terms of `proposal`, fills its committee's pool, and clears the logs.
    pub fn create_key(&mut self, proposal: Proposal) -> KeyRecord {
        self.proposal = proposal;
        self.clear_logs();
        self.propose_key();
        self.run_until_idle();
        let Some((record, _)) = self.find_certified_record() else {
            panic!("the ceremony failed: {:?}", self.events)
        };
        if self.proposal.scheme.committee().is_some() {
            self.enqueue_for_enrollers(&HostCommand::PreparePool(record.to_bytes().into()));
            self.run_until_idle();
        }
        self.clear_logs();
        record
    }

    /// Returns the record of `self.proposal` and its verified certificate, if every member has
    /// reported its share as stored.
    pub fn find_certified_record(&self) -> Option<(KeyRecord, Certificate)> {
        let mut signatures = Vec::new();
        let mut encoded_record = None;
        for participant in &self.proposal.members {
            let node_index = self.find_daemon_index(participant.key);
            let (record, signature) =
                self.iter_progress().find_map(|(from, progress)| match progress {
                    Progress::Stored { record, signature } if from == node_index => {
                        Some((record, signature))
                    }
                    _ => None,
                })?;
            encoded_record = Some(record);
            signatures.push(signature.clone());
        }
        let record = KeyRecord::from_bytes(encoded_record?).unwrap();
        let certificate = Certificate(signatures);
        certificate.verify_signatures(&record, &self.fixture.charter).unwrap();
        Some((record, certificate))
    }

    /// Returns each progress event, with the node index of its sender.
    pub fn iter_progress(&self) -> impl Iterator<Item = (usize, &Progress)> {
        self.events.iter().filter_map(|(from, event)| match event {
            PartyEvent::Progress { progress, .. } => Some((*from, progress)),
            _ => None,
        })
    }

    /// Returns a job with a unique request id, signed by the fixture's first requester.
    pub fn create_job(&mut self, record: &KeyRecord, payloads: impl Into<Payloads>) -> SigningJob {
        self.sequence_number += 1;
        let params = RequestParams {
            id: self.sequence_number.to_string(),
            ..self.fixture.build_request_params(record.compute_key_id(), payloads)
        };
        SigningJob {
            request: params.sign_request(&self.fixture.requesters[0]),
            record: record.to_bytes().into(),
            charter: self.fixture.charter.hash(),
            excluded: Vec::new(),
        }
    }
}
