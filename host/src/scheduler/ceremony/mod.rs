//! The backend for ceremonies, which runs the pending ceremonies and stores their key records.

mod commits;
mod job;
mod refresh;
mod state;
#[cfg(test)]
mod tests;

use std::{sync::Arc, time::Instant};

use jiff::Timestamp;
use manyseal_identity::{Party, ProposalId};
use manyseal_threshold::{KeyRecord, committee::Progress};
use tokio::task::spawn_local;

use super::{
    clock::ClockReading,
    completion,
    context::{BackendCell, Context},
    driver::Backend,
    error::SchedulerError,
    outcome::{JobOutcome, build_expiry},
    progress,
};
use crate::{
    store::{self, CeremonyCompletion, CeremonyRecord, StoredKey, TerminalState},
    tasks::Heartbeat,
};
use job::SignedRecord;
pub(super) use state::CeremonyState;
use state::{Step, get_lease_subject};

#[derive(Clone)]
pub(super) struct CeremonyBackend {
    context: Arc<Context>,
}

impl Backend for CeremonyBackend {
    type State = CeremonyState;

    fn cell(&self) -> &BackendCell<CeremonyState> {
        &self.context.ceremonies
    }

    async fn poll_jobs(&self, _: &Heartbeat) -> Result<(), SchedulerError> {
        let Context { store, charters, .. } = &*self.context;
        if self.cell().lock().try_start_refresh_check(Instant::now()) {
            // The other queries report a database outage.
            refresh::propose_due_refreshes(store, &charters.latest(), Timestamp::now()).await.ok();
        }
        let ceremonies_result = self.poll_ceremonies().await;
        let commits_result = self.send_pending_commits().await;
        ceremonies_result?;
        Ok(commits_result?)
    }
}

impl CeremonyBackend {
    pub(super) fn new(context: Arc<Context>) -> Self {
        Self { context }
    }

    /// A host keeps a ceremony's lease only while a run is in progress, so that the ceremony goes
    /// to a host that has all of its participants.
    async fn poll_ceremonies(&self) -> Result<(), SchedulerError> {
        let store = &self.context.store;
        let known_ids = self.cell().lock().list_job_ids();
        for id in store.list_finished_jobs(&known_ids).await? {
            completion::close_ceremony(&self.context, id.to_proposal_id());
        }
        for ceremony in store.list_pending_ceremonies().await? {
            self.cell().lock().register_import_owner(&ceremony);
            if self.acquire_lease(&ceremony).await? {
                self.context.cluster.synchronize().await?;
                self.advance_ceremony(&ceremony).await?;
            }
        }
        Ok(self.release_idle_leases().await?)
    }

    async fn acquire_lease(&self, ceremony: &CeremonyRecord) -> store::Result<bool> {
        self.cell().lock().may_hold_leases = true;
        let subject = get_lease_subject(ceremony.id, &ceremony.proposal);
        let is_acquired = self.context.store.acquire_ceremony_lease(ceremony.id, subject).await?;
        if !is_acquired {
            self.cell().lock().abort_run(ceremony.id);
        }
        Ok(is_acquired)
    }

    async fn release_idle_leases(&self) -> store::Result<()> {
        if self.cell().lock().may_hold_leases {
            let retained_subjects = self.cell().lock().list_lease_subjects();
            self.context.store.release_ceremony_leases(&retained_subjects).await?;
            self.cell().lock().may_hold_leases = !retained_subjects.is_empty();
        }
        Ok(())
    }

    async fn advance_ceremony(&self, ceremony: &CeremonyRecord) -> store::Result<()> {
        let Context { store, relay, charters, .. } = &*self.context;
        if ceremony.expires_at <= Timestamp::now() {
            let current = progress::get_ceremony_progress(&self.context, ceremony).await?;
            let state = build_expiry(current.and_then(|current| current.progress.waiting_for));
            return self.terminate_ceremony(ceremony.id, &state).await;
        }
        let key = match ceremony.proposal.get_key_id() {
            Some(key_id) => store.get_key(key_id).await?,
            None => None,
        };
        let step = {
            let charter_hash = charters.latest().hash();
            let mut connections = relay.lock();
            let mut state = self.cell().lock();
            state.advance_ceremony(ceremony, key, charter_hash, &mut connections, Instant::now())
        };
        match step {
            Step::Wait => {}
            Step::RunStarted => relay.notify_change(),
            Step::RetireKey(key) => self.retire_key(ceremony, &key).await?,
            Step::Terminate(state) => self.terminate_ceremony(ceremony.id, &state).await?,
        }
        Ok(())
    }

    /// Retires `key`, and rejects its open sessions.
    async fn retire_key(&self, ceremony: &CeremonyRecord, key: &StoredKey) -> store::Result<()> {
        let store = &self.context.store;
        store.retire_key(ceremony.id, &key.record, ceremony.proposal.epoch).await?;
        tracing::info!(key = %key.id, "retired a key");
        let state = TerminalState::Rejected("the session's key has been retired".into());
        for session_id in store.list_open_session_ids(key.id).await? {
            completion::terminate_session(&self.context, session_id, &state).await?;
        }
        completion::close_key_ceremony(&self.context, key.id, ceremony.id).await
    }

    /// Handles a participant's report on ceremony `id`.
    pub(super) fn handle_progress(&self, id: ProposalId, sender: Party, progress: Progress) {
        let charter = self.context.charters.latest();
        let now = ClockReading::from_system_clocks();
        let effects = self.cell().lock().handle_progress(id, sender, progress, &charter, now);
        if effects.has_status_changed {
            self.context.relay.notify_change();
        }
        if effects.needs_poll {
            self.cell().wake();
        }
        if let Some(outcome) = effects.outcome {
            spawn_local(self.clone().store_outcome(id, outcome));
        }
    }

    async fn store_outcome(self, id: ProposalId, outcome: JobOutcome<SignedRecord>) {
        let result = match outcome {
            JobOutcome::Completed(signed) => self.complete_ceremony(id, &signed).await,
            JobOutcome::Terminated(state) => self.terminate_ceremony(id, &state).await,
        };
        if let Err(error) = result {
            // The ceremony stays pending. In its next run, the members that have stored a share
            // confirm that share again.
            tracing::error!(ceremony = %id, %error, "cannot store an outcome");
            self.cell().lock().remove_job(id);
        }
    }

    /// Stores the record in `signed` if it is valid, and otherwise fails the ceremony.
    async fn complete_ceremony(&self, id: ProposalId, signed: &SignedRecord) -> store::Result<()> {
        let record = match self.verify_record(id, signed) {
            Ok(record) => record,
            Err(state) => return self.terminate_ceremony(id, &state).await,
        };
        let ceremony = CeremonyCompletion {
            record: &record,
            certificate: &signed.certificate,
            endorsed_by: signed.endorsed_by,
            missing_proposals: &[],
        };
        self.context.store.complete_ceremony(ceremony).await?;
        tracing::info!(key = %record.compute_key_id(), epoch = record.epoch, "stored a key record");
        completion::close_key_ceremony(&self.context, record.compute_key_id(), id).await
    }

    /// Checks that the record fulfils proposal `id`, and that every member has signed the record.
    fn verify_record(
        &self,
        id: ProposalId,
        signed: &SignedRecord,
    ) -> Result<KeyRecord, TerminalState> {
        let proposal = self.cell().lock().get_proposal(id).cloned();
        let record = KeyRecord::from_bytes(&signed.encoded_record)
            .ok()
            .filter(|record| {
                proposal.is_some_and(|proposal| record.satisfies_proposal(&proposal, id))
            })
            .ok_or_else(|| {
                TerminalState::Failed("the members' record is not the one proposed".into())
            })?;
        let charter = self.context.charters.latest();
        signed.certificate.verify_signatures(&record, &charter).map_err(|member| {
            let name = charter.get_daemon_name(member);
            TerminalState::Failed(format!("{name} did not sign the key record"))
        })?;
        Ok(record)
    }

    async fn terminate_ceremony(&self, id: ProposalId, state: &TerminalState) -> store::Result<()> {
        self.context.store.terminate_ceremony(id, state).await?;
        completion::close_ceremony(&self.context, id);
        Ok(())
    }
}
