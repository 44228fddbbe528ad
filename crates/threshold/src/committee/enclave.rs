//! The enclave's role as a committee party. In a P1 ceremony the enclave replaces the committee.

use std::rc::Rc;

use jiff::Timestamp;
use manyseal_charter::{Proposal, Refusal, Request, Scheme};
use manyseal_identity::{JobId, Party, RequestId};

use super::{
    DeclineReason, DeclinedInput, HostCommand, MpcParty, PartyOutput, PeerMessage, Progress,
};
use crate::{
    KeyRecord, Randomness, SigningJob,
    ceremony::{CeremonyRun, EnclaveDealer},
};

/// The enclave has no charter, disk or trusted clock, so the other two parties enforce the validity
/// window and the policy. At least one of those two is honest, and every operation needs all three.
pub struct EnclaveParty {
    pub(crate) party: MpcParty,
    dealer: EnclaveDealer,
}

impl EnclaveParty {
    pub fn new(rng: Randomness) -> Self {
        Self { party: MpcParty::new(Party::Enclave, rng, 1), dealer: EnclaveDealer::default() }
    }

    /// Executes a command from the host. The enclave does not verify that a request or an epoch has
    /// ended, because the only effect of such a command is to delete state.
    pub fn handle_command(&mut self, command: HostCommand) {
        match command {
            HostCommand::PreparePool(record) => {
                if let Err(refusal) = self.party.activate_key(&record, |_| Ok(None)) {
                    self.record_dropped_command("PreparePool", DeclineReason::Refused(refusal));
                }
            }
            HostCommand::SendInputShare(_) => {
                self.record_dropped_command("SendInputShare", DeclineReason::UnexpectedMessage)
            }
            HostCommand::Sign(job) => {
                let request_id = RequestId::from_body(&job.request.body);
                if let Err(refusal) = self.admit_request(job) {
                    self.refuse_job("Sign", request_id.into(), refusal);
                }
            }
            HostCommand::Ceremony(run) => {
                if let Err(refusal) = self.start_ceremony(&run) {
                    self.refuse_job("Ceremony", run.document.proposal_id().into(), refusal);
                }
            }
            HostCommand::RemoveJob(job_id) => {
                self.dealer.remove_ceremony(job_id.to_proposal_id());
                self.party.remove_ended(|id| id == job_id);
            }
            HostCommand::Commit { record, .. } => match KeyRecord::from_bytes(&record) {
                Ok(record) => {
                    self.party.remove_earlier_epochs(record.compute_key_id(), record.epoch)
                }
                Err(_) => self
                    .record_dropped_command("Commit", DeclineReason::Refused(Refusal::Malformed)),
            },
            HostCommand::Retire(document) => {
                match Proposal::from_document(&document)
                    .ok()
                    .and_then(|proposal| proposal.get_key_id())
                {
                    Some(key) => self.party.remove_earlier_epochs(key, u32::MAX),
                    None => self.record_dropped_command(
                        "Retire",
                        DeclineReason::Refused(Refusal::Malformed),
                    ),
                }
            }
        }
    }

    fn refuse_job(&mut self, command_name: &'static str, job_id: JobId, refusal: Refusal) {
        self.party.output.report_progress(job_id, Progress::Refused(refusal));
        self.record_dropped_command(command_name, DeclineReason::Refused(refusal));
    }

    fn record_dropped_command(&mut self, name: &'static str, reason: DeclineReason) {
        self.party.record_decline(DeclinedInput::Command { name }, reason);
    }

    fn start_ceremony(&mut self, run: &CeremonyRun) -> Result<(), Refusal> {
        let params = run.parse_params()?;
        match params.proposal.scheme {
            Scheme::P1 => self.dealer.start_ceremony(params),
            Scheme::P3(_) | Scheme::P2(_) => self.party.admit_proposal(&params),
        }
    }

    fn admit_request(&mut self, job: SigningJob) -> Result<(), Refusal> {
        let request = Request::parse(job.request.body).map_err(|_| Refusal::Malformed)?;
        let key_context = self.party.activate_key(&job.record, |_| Ok(None))?;
        self.party.admit_request(&request, key_context, job.charter, Rc::new(|_| true))
    }

    pub fn handle_message(&mut self, from: Party, peer_message: PeerMessage) {
        match (peer_message, from) {
            (PeerMessage::Enrolment { run_id, message }, Party::Daemon(member)) => {
                let MpcParty { rng, output, .. } = &mut self.party;
                if let Err(reason) =
                    self.dealer.handle_enrolment(member, run_id, message, rng, output)
                {
                    self.party.record_decline(DeclinedInput::Message { sender: from }, reason);
                }
            }
            (peer_message, _) => self.party.handle_message(from, peer_message),
        }
    }

    pub fn handle_peer_disconnect(&mut self, peer: Party) {
        self.party.handle_peer_disconnect(peer);
    }

    pub fn handle_host_disconnect(&mut self, now: Timestamp) {
        self.party.handle_host_disconnect(now);
        self.dealer = EnclaveDealer::default();
    }

    pub fn advance_timers(&mut self, now: Timestamp) {
        self.party.advance_timers(now);
        self.dealer.advance_timers();
    }

    /// Processes all inputs since the previous call, and returns the messages and events to send.
    pub fn process_pending_inputs(&mut self, now: Timestamp) -> PartyOutput {
        self.party.process_pending_inputs(now, |_, _| Ok(()))
    }
}
