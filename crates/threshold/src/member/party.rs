//! A daemon's handling of host commands, and its role as a committee party.

use std::rc::Rc;

use jiff::Timestamp;
use manyseal_charter::{Refusal, Request};
use manyseal_identity::{JobId, Party, RequestId};
use manyseal_policy::LocalRequestState;

use super::{
    CommitteeKeyState, CommonState, HostIndex, HostSession, JournalEntry, KeyStore, Member,
    log_storage_error, review::review_request,
};
use crate::{
    SigningJob,
    committee::{HostCommand, KeyContext, PartyOutput, PeerMessage, Progress, SigningPredicate},
};

impl<V: KeyStore> Member<V> {
    /// Executes a command from `host`, and reports any refusal.
    pub fn handle_command(&mut self, host: HostIndex, command: HostCommand, now: Timestamp) {
        let Self { common, sessions } = self;
        let session = &mut sessions[host.0];
        let is_input_share_command = matches!(command, HostCommand::SendInputShare(_));
        let (job_id, result) = match command {
            HostCommand::PreparePool(record) => return drop(common.activate_key(session, &record)),
            HostCommand::RemoveJob(job_id) => {
                return session.mpc_party.remove_ended(|id| id == job_id);
            }
            HostCommand::Sign(job) => common.dispatch_request(&job, |common, request| {
                common.admit_request(session, &job, request, now)
            }),
            HostCommand::SendInputShare(job) => common.dispatch_request(&job, |common, request| {
                common.send_input_share(session, &job, request, now)
            }),
            HostCommand::Ceremony(run) => (
                run.document.proposal_id().into(),
                common.start_ceremony(sessions, host, &run, now),
            ),
            HostCommand::Retire(proposal) => {
                (proposal.proposal_id().into(), common.retire_key(sessions, host, &proposal, now))
            }
            HostCommand::Commit { proposal, record, certificate } => (
                proposal.proposal_id().into(),
                common.commit_record(sessions, host, &proposal, &record, &certificate),
            ),
        };
        if let Err(refusal) = result {
            // A party receives every request before the rules are met, so those refusals are not
            // logged.
            if is_input_share_command || !refusal.is_pending_on_rules() {
                tracing::warn!(%job_id, %refusal, "refused a host command");
            }
            let progress =
                if is_input_share_command { Progress::Withheld } else { Progress::Refused };
            sessions[host.0].mpc_party.output.report_progress(job_id, progress(refusal));
        }
    }

    /// Handles a message from the channel through `host` to the enclave or to another daemon.
    pub fn handle_message(&mut self, host: HostIndex, from: Party, peer_message: PeerMessage) {
        let session = &mut self.sessions[host.0];
        match peer_message {
            PeerMessage::Ceremony { proposal_id: proposal, message: dkg_message } => {
                self.common.handle_dkg_message(session, from, proposal, dkg_message)
            }
            peer_message => session.mpc_party.handle_message(from, peer_message),
        }
    }

    /// Processes all inputs from `host` since the previous call, and returns the messages and
    /// events to send through `host`.
    pub fn process_pending_inputs(&mut self, host: HostIndex, now: Timestamp) -> PartyOutput {
        let own_id = self.common.get_own_id();
        let mut output = PartyOutput::default();
        loop {
            let PartyOutput { messages, events, declines } =
                self.common.drive_party(&mut self.sessions[host.0], now);
            let (local_messages, remote_messages): (Vec<_>, Vec<_>) =
                messages.into_iter().partition(|(to, _)| *to == own_id);
            output.messages.extend(remote_messages);
            output.events.extend(events);
            output.declines.extend(declines);
            if local_messages.is_empty() {
                return output;
            }
            for (_, peer_message) in local_messages {
                self.handle_message(host, own_id, peer_message);
            }
        }
    }
}

impl<V: KeyStore> CommonState<V> {
    /// Advances the committee party of `session`, and performs the writes that must precede its
    /// output.
    fn drive_party(&mut self, session: &mut HostSession, now: Timestamp) -> PartyOutput {
        let mut output = session.mpc_party.process_pending_inputs(now, |record, mac_state| {
            let committee_state =
                CommitteeKeyState { record: record.clone(), mac_state: mac_state.cloned() };
            let ceremony = self.party_ceremonies.entry(record.proposal).or_default();
            if let Some(transition) = &ceremony.transition {
                transition.check_ceremony(&self.key_store)?;
            }
            ceremony.stored_record_count += 1;
            self.key_store.store_committee_state(&committee_state).map_err(log_storage_error)
        });
        session.mpc_party.write_releases_to_journal(&mut output, |batch_item, step| {
            self.key_store
                .append_to_journal(JournalEntry::Release(batch_item, step))
                .map_err(log_storage_error)
        });
        output
    }

    /// Parses the request of `job` and checks its charter, then calls `handler`.
    fn dispatch_request(
        &mut self,
        job: &SigningJob,
        handler: impl FnOnce(&mut Self, &Request) -> Result<(), Refusal>,
    ) -> (JobId, Result<(), Refusal>) {
        match Request::parse(job.request.body.clone()) {
            Ok(request) if job.charter != self.charter.hash() => {
                (request.hash().into(), Err(Refusal::CharterMismatch))
            }
            Ok(request) => (request.hash().into(), handler(self, &request)),
            Err(_) => (RequestId::from_body(&job.request.body).into(), Err(Refusal::Malformed)),
        }
    }

    /// Activates `record` only if this party took part in creating it, because a wrong t would turn
    /// the accept bit into an oracle on s2.
    fn activate_key(
        &self,
        session: &mut HostSession,
        record: &[u8],
    ) -> Result<Rc<KeyContext>, Refusal> {
        session.mpc_party.activate_key(record, |key| {
            let committee_state =
                self.key_store.load_committee_state(key.hash).map_err(log_storage_error)?;
            let CommitteeKeyState { record, mac_state } =
                committee_state.ok_or(Refusal::UnknownRecord)?;
            record.scheme.committee().ok_or(Refusal::ProfileMismatch)?;
            self.charter.check_committee(record.scheme)?;
            Ok(mac_state)
        })
    }

    /// Accepts input shares while the rules can still be met, and permits signing only once the
    /// rules are met.
    fn admit_request(
        &mut self,
        session: &mut HostSession,
        job: &SigningJob,
        request: &Request,
        now: Timestamp,
    ) -> Result<(), Refusal> {
        let key_context = self.activate_key(session, &job.record)?;
        let hash = request.hash();
        let request_state = self.get_request_state(hash);
        let key = manyseal_charter::compute_key_id(key_context.key.public.public_key());
        let policy = &key_context.key.record.policy;
        let authorization =
            review_request(&self.charter, request, &job.request, key, policy, &request_state, now)
                .and_then(|review| {
                    let approvers = review.list_approvers();
                    let authorized = review.authorize_request()?;
                    self.key_store
                        .append_to_journal(JournalEntry::Sign(request, approvers))
                        .map_err(log_storage_error)?;
                    Ok(authorized)
                });
        let refusal = authorization.as_ref().err().copied();
        let is_permitted: SigningPredicate = match authorization {
            Ok(authorized) => {
                let lookup_request_state = self.lookup_request_state.clone();
                let rejection_count = request_state.rejections.len();
                let is_unchanged = move |latest: LocalRequestState| {
                    latest.check_state_unchanged(rejection_count).is_ok()
                };
                Rc::new(move |now| {
                    authorized.check_window(now).is_ok()
                        && lookup_request_state(hash).is_none_or(is_unchanged)
                })
            }
            Err(refusal) if refusal.is_pending_on_rules() => Rc::new(|_| false),
            Err(refusal) => {
                session.mpc_party.remove_ended(|id| id == hash.into());
                return Err(refusal);
            }
        };
        session.mpc_party.admit_request(request, key_context, self.charter.hash(), is_permitted)?;
        refusal.map_or(Ok(()), Err)
    }
}
