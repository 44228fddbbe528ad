//! The state machine of the ceremony backend: which pending ceremonies run, and when.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use manyseal_charter::{Ceremony, Charter, Committee, Proposal};
use manyseal_identity::{CharterHash, Digest, Fingerprint, JobId, Party, ProposalId, VerifyingKey};
use manyseal_threshold::committee::{HostCommand, MAX_PROPOSALS, Progress};

use super::{
    commits::SentCommits,
    job::{CeremonyJob, ReportEffects, RunStatus},
};
use crate::{
    cluster::JobStatus,
    relay::Connections,
    scheduler::clock::ClockReading,
    store::{CeremonyRecord, StoredKey, TerminalState},
};

const MAX_RUNNING_JOBS: usize = MAX_PROPOSALS / 2;
const REFRESH_CHECK_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(in crate::scheduler) struct CeremonyState {
    jobs: HashMap<ProposalId, CeremonyJob>,
    /// The owner of each pending import, which may connect in order to deal its key.
    import_owners: HashMap<ProposalId, VerifyingKey>,
    pub(super) sent_commits: SentCommits,
    /// False only if this host holds no ceremony lease, in which case a poll skips their release.
    pub(super) may_hold_leases: bool,
    refreshes_checked_at: Option<Instant>,
}

/// The result of advancing a pending ceremony.
pub(super) enum Step {
    /// The ceremony is running, or cannot start yet.
    Wait,
    RunStarted,
    /// The ceremony retires this key, which takes only a write to the database.
    RetireKey(Arc<StoredKey>),
    Terminate(TerminalState),
}

/// Returns the subject of a ceremony's lease. Only one host at a time runs a subject's ceremonies.
pub(super) fn get_lease_subject(id: ProposalId, proposal: &Proposal) -> Digest {
    proposal.get_key_id().map_or(id.to_digest(), |key_id| key_id.to_digest())
}

impl CeremonyState {
    /// Advances a pending `ceremony` whose lease this host holds. `key` is the stored key that its
    /// proposal names, and `charter` is the hash of the latest charter.
    pub(super) fn advance_ceremony(
        &mut self,
        ceremony: &CeremonyRecord,
        key: Option<Arc<StoredKey>>,
        charter: CharterHash,
        connections: &mut Connections,
        now: Instant,
    ) -> Step {
        let proposal = &ceremony.proposal;
        let reject = |reason: &str| {
            Step::Terminate(TerminalState::Rejected(format!("{reason}; make a new proposal")))
        };
        if proposal.charter != charter {
            return reject("the charter has been amended since");
        }
        match (&proposal.ceremony, key) {
            (_, Some(key)) if key.record.epoch >= proposal.epoch => {
                reject("the key has reached that epoch already")
            }
            (Ceremony::Import { .. } | Ceremony::Generate, _) => {
                self.advance_run(ceremony, None, connections, now)
            }
            (Ceremony::Reshare { record, .. }, Some(key))
                if key.record.compute_hash() == *record && !key.is_retired() =>
            {
                self.advance_run(ceremony, Some(&key), connections, now)
            }
            (Ceremony::Retire { .. }, _) if self.has_conflicting_run(ceremony) => Step::Wait,
            (Ceremony::Retire { record, .. }, Some(key))
                if key.record.compute_hash() == *record =>
            {
                Step::RetireKey(key)
            }
            (Ceremony::Reshare { .. } | Ceremony::Retire { .. }, _) => {
                reject("the proposal does not name a key's current record")
            }
        }
    }

    fn advance_run(
        &mut self,
        ceremony: &CeremonyRecord,
        previous: Option<&StoredKey>,
        connections: &mut Connections,
        now: Instant,
    ) -> Step {
        let CeremonyRecord { id, proposal, document, .. } = ceremony;
        let other_run_count =
            self.iter_running_jobs().filter(|(other_id, _)| other_id != id).count();
        let can_start = other_run_count < MAX_RUNNING_JOBS
            && !self.has_conflicting_run(ceremony)
            && !previous.is_some_and(StoredKey::is_outdated);
        let job =
            self.jobs.entry(*id).or_insert_with(|| CeremonyJob::new(*id, proposal, document, now));
        match job.check_run(connections, now) {
            RunStatus::Failed(state) => Step::Terminate(state),
            RunStatus::Idle if can_start && job.start_run(document, previous, connections, now) => {
                Step::RunStarted
            }
            RunStatus::Idle | RunStatus::InProgress => Step::Wait,
        }
    }

    /// Returns true if another ceremony for the same key is running. If two ran concurrently, the
    /// ceremony with the higher epoch would undo the other.
    fn has_conflicting_run(&self, ceremony: &CeremonyRecord) -> bool {
        let Some(key_id) = ceremony.proposal.get_key_id() else { return false };
        self.iter_running_jobs()
            .any(|(id, job)| id != ceremony.id && job.proposal.get_key_id() == Some(key_id))
    }

    fn iter_running_jobs(&self) -> impl Iterator<Item = (ProposalId, &CeremonyJob)> {
        self.jobs.iter().filter(|(_, job)| job.is_running()).map(|(&id, job)| (id, job))
    }

    /// Applies a report on ceremony `id`.
    pub(super) fn handle_progress(
        &mut self,
        id: ProposalId,
        sender: Party,
        progress: Progress,
        charter: &Charter,
        now: ClockReading,
    ) -> ReportEffects {
        match self.jobs.get_mut(&id) {
            Some(job) => job.handle_progress(sender, progress, charter, now),
            None => ReportEffects::default(),
        }
    }

    /// Allows the owner of `ceremony` to log in, if the ceremony is an import.
    pub(super) fn register_import_owner(&mut self, ceremony: &CeremonyRecord) {
        if let Ceremony::Import { owner, .. } = &ceremony.proposal.ceremony {
            self.import_owners.insert(ceremony.id, owner.clone());
        }
    }

    pub(in crate::scheduler) fn find_import_owner(
        &self,
        fingerprint: Fingerprint,
    ) -> Option<VerifyingKey> {
        self.import_owners.values().find(|owner| owner.fingerprint() == fingerprint).cloned()
    }

    /// Aborts any run of ceremony `id`, whose lease another host holds.
    pub(super) fn abort_run(&mut self, id: ProposalId) {
        if let Some(job) = self.jobs.get_mut(&id) {
            job.abort_run();
        }
    }

    /// Removes job `id` without notifying its participants.
    pub(super) fn remove_job(&mut self, id: ProposalId) {
        self.jobs.remove(&id);
    }

    /// Removes all state of ceremony `id`, and makes its enrollers do the same.
    pub(in crate::scheduler) fn cancel_job(
        &mut self,
        id: ProposalId,
        connections: &mut Connections,
    ) {
        self.import_owners.remove(&id);
        let Some(job) = self.jobs.remove(&id) else { return };
        for party in job.list_enrollers() {
            connections.send_command(party, HostCommand::RemoveJob(id.into()), 0);
        }
    }

    /// Returns true at most once in each [`REFRESH_CHECK_INTERVAL`], and not on the first call.
    pub(super) fn try_start_refresh_check(&mut self, now: Instant) -> bool {
        let checked_at = self.refreshes_checked_at.get_or_insert(now);
        let is_due = now - *checked_at > REFRESH_CHECK_INTERVAL;
        if is_due {
            *checked_at = now;
        }
        is_due
    }

    pub(super) fn get_proposal(&self, id: ProposalId) -> Option<&Proposal> {
        self.jobs.get(&id).map(|job| &job.proposal)
    }

    /// Returns the ids of all ceremonies for which there is state.
    pub(super) fn list_job_ids(&self) -> Vec<JobId> {
        self.jobs.keys().chain(self.import_owners.keys()).map(|&id| id.into()).collect()
    }

    /// Returns the lease subjects of the running ceremonies.
    pub(super) fn list_lease_subjects(&self) -> Vec<Digest> {
        self.iter_running_jobs().map(|(id, job)| get_lease_subject(id, &job.proposal)).collect()
    }

    pub(in crate::scheduler) fn has_committee(&self, committee: Committee) -> bool {
        self.jobs.values().any(|job| job.to_requirements().committee == Some(committee))
    }

    pub(in crate::scheduler) fn get_status(&self, id: ProposalId) -> Option<JobStatus> {
        self.jobs.get(&id).map(CeremonyJob::to_status)
    }

    /// Returns the statuses of the running ceremonies.
    pub(in crate::scheduler) fn list_statuses(&self) -> impl Iterator<Item = (JobId, JobStatus)> {
        self.iter_running_jobs().map(|(id, job)| (id.into(), job.to_status()))
    }
}
