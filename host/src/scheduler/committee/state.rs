//! The state machine of the committee backend: the admission of jobs, and their shared limits.

use std::{collections::HashMap, mem, sync::Arc, time::Instant};

use manyseal_charter::{Charter, Committee};
use manyseal_identity::{CharterHash, Fingerprint, JobId, KeyId, Party, RequestId};
use manyseal_policy::{PolicySet, Vote};
use manyseal_threshold::{
    SigningJob,
    committee::{HostCommand, MAX_LOAD, Progress},
};

use super::{
    alarms::AlarmTable,
    job::{AvailableMember, CommitteeJob, JobEffect, JobVersion, Recipients},
    parties::CommitteeGeneration,
    pools::PoolTable,
    releases::{ReleaseEffect, ReleaseTracker, ReportedSignature},
};
use crate::{
    cluster::JobStatus,
    rate_limit::RateLimiter,
    relay::Connections,
    scheduler::{
        clock::ClockReading,
        requirements::{RequiredParties, SigningBackend, select_backend},
    },
    store::{SessionRecord, StoredKey},
};

/// Sessions that cannot be signed at once leave a quarter of the capacity to those that can.
const MAX_WAITING_LOAD: usize = MAX_LOAD / 4 * 3;
/// A backlog is read only when the ready jobs have at most this load.
const REFILL_THRESHOLD: usize = MAX_LOAD / 8;

#[derive(Default)]
pub(in crate::scheduler) struct CommitteeState {
    jobs: HashMap<RequestId, CommitteeJob>,
    pub pools: PoolTable,
    pub alarms: AlarmTable,
    pub(super) releases: ReleaseTracker,
    /// True if the database has a session for which there was no capacity.
    pub(super) has_backlog: bool,
    /// Publishing a change costs a query for every daemon. Changes beyond this limit are published
    /// by the next poll.
    publication_limiter: RateLimiter<20>,
}

/// The reason why a session is not sent to its committee now.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum DeferralReason {
    #[error("a party of the committee is offline or has another charter")]
    CommitteeUnavailable,
    #[error("the committee is at capacity")]
    AtCapacity,
    #[error("the session's signature is being stored")]
    AlreadySigned,
}

/// A session whose input shares have changed.
#[derive(Debug, PartialEq)]
pub(super) struct ChangedSession {
    pub id: RequestId,
    /// True if daemons show the session to their owners.
    pub has_votes: bool,
}

/// The work that a party's report requires of the backend.
#[derive(Default)]
pub(super) struct ReportEffects {
    pub release: Option<ReleaseEffect>,
    pub changed_sessions: Vec<ChangedSession>,
    /// The effect on the job, and the key that the job had when the report arrived.
    pub job: Option<(JobEffect, Arc<StoredKey>)>,
}

impl CommitteeState {
    /// Admits `session` if it is new, and returns the parties that must be sent it now.
    pub(super) fn select_recipients(
        &mut self,
        session: &SessionRecord,
        key: &Arc<StoredKey>,
        committee: Committee,
        connections: &Connections,
        charter: &PolicySet,
        now: Instant,
    ) -> Result<Recipients, DeferralReason> {
        let generation =
            CommitteeGeneration::from_connections(connections, committee, charter.hash());
        let Some(generation) = generation else {
            if let Some(job) = self.jobs.get_mut(&session.id) {
                job.clear_input_shares();
            }
            return Err(DeferralReason::CommitteeUnavailable);
        };
        let members = list_available_members(session, key, connections, charter);
        if !self.jobs.contains_key(&session.id) {
            let is_signable = session.is_ready() && members.len() >= key.record.threshold;
            let max_load = if is_signable { MAX_LOAD } else { MAX_WAITING_LOAD };
            let item_count = session.batch_size.unwrap_or(1);
            let job = CommitteeJob::new(session.id, key.clone(), committee, item_count, now);
            self.admit_job(session.id, job, max_load)?;
        }
        let job = self.jobs.get_mut(&session.id).filter(|job| !job.is_signed);
        let job = job.ok_or(DeferralReason::AlreadySigned)?;
        let version = JobVersion {
            generation,
            is_ready: session.is_ready(),
            vote_count: session.votes().len(),
            last_vote_at: session.votes().iter().map(|vote| vote.received_at).max(),
        };
        Ok(job.select_recipients(version, members, now))
    }

    /// The jobs of the same key count twice, so that one key leaves capacity for the others.
    fn admit_job(
        &mut self,
        id: RequestId,
        job: CommitteeJob,
        max_load: usize,
    ) -> Result<(), DeferralReason> {
        let key_load = self.sum_load(|other| other.key.id == job.key.id);
        if self.sum_load(|_| true) + key_load + job.load > max_load {
            self.has_backlog = true;
            return Err(DeferralReason::AtCapacity);
        }
        self.pools.mark_used(&job.key, job.committee);
        self.jobs.insert(id, job);
        Ok(())
    }

    fn sum_load(&self, predicate: impl Fn(&CommitteeJob) -> bool) -> usize {
        self.jobs.values().filter(|job| predicate(job)).map(|job| job.load).sum()
    }

    /// Sends `message` to the `recipients` that [`Self::select_recipients`] returned. If the key's
    /// record has changed in between, removes the job instead, and a later poll admits it again.
    pub(super) fn send_job(
        &mut self,
        id: RequestId,
        key: &Arc<StoredKey>,
        message: SigningJob,
        recipients: &Recipients,
        connections: &mut Connections,
    ) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        if key.is_outdated() || job.key.encoded_record != key.encoded_record {
            return self.remove_job(id);
        }
        job.key = key.clone();
        job.send_job(message, recipients, connections);
    }

    /// Applies a report on session `id`. Returns `progress` as the error if this backend has no
    /// such job, unless the report is a signature.
    pub(super) fn handle_progress(
        &mut self,
        id: RequestId,
        sender: Party,
        progress: Progress,
        charter: &Charter,
        now: ClockReading,
    ) -> Result<ReportEffects, Progress> {
        let report = ReportedSignature::from_progress(id, &progress);
        let mut job = self.jobs.get_mut(&id);
        let mut effects = ReportEffects::default();
        match &mut job {
            Some(job) => {
                let effect = job.handle_progress(sender, progress, charter, now.timestamp);
                effects.job = effect.map(|effect| (effect, job.key.clone()));
            }
            None if report.is_none() => return Err(progress),
            None => {}
        }
        let has_unpublished_change = job.as_ref().is_some_and(|job| job.has_unpublished_change);
        if let Some(report) = report {
            effects.release = self.releases.track_report(sender, report, job, now.instant);
        }
        if has_unpublished_change && self.publication_limiter.try_acquire(1, now.instant) {
            effects.changed_sessions = self.take_changed_sessions();
        }
        Ok(effects)
    }

    /// Returns the sessions with unpublished changes, and marks those changes as published.
    pub(super) fn take_changed_sessions(&mut self) -> Vec<ChangedSession> {
        let mut changed = Vec::new();
        for (&id, job) in &mut self.jobs {
            if mem::take(&mut job.has_unpublished_change) {
                changed.push(ChangedSession { id, has_votes: job.has_votes() });
            }
        }
        changed
    }

    /// Removes job `id` without notifying its committee, which keeps its input shares or signature.
    pub(super) fn remove_job(&mut self, id: RequestId) {
        self.jobs.remove(&id);
    }

    /// Removes job `id`, and makes its committee erase the input shares. Returns false if there is
    /// no such job.
    pub(in crate::scheduler) fn cancel_job(
        &mut self,
        id: RequestId,
        connections: &mut Connections,
    ) -> bool {
        let Some(job) = self.jobs.remove(&id) else { return false };
        for party in job.committee.to_parties() {
            connections.send_command(party, HostCommand::RemoveJob(id.into()), 0);
        }
        true
    }

    /// Cancels the unsigned jobs of key `id` and removes its pool. Requests a new pool if a
    /// committee signs with `key`, which is the key's current state.
    pub(in crate::scheduler) fn replace_key(
        &mut self,
        id: KeyId,
        key: Option<&Arc<StoredKey>>,
        connections: &mut Connections,
        charter: CharterHash,
    ) {
        self.pools.remove_pool(id);
        let stale = self.jobs.iter().filter(|(_, job)| job.key.id == id && !job.is_signed);
        for session_id in Vec::from_iter(stale.map(|(&session_id, _)| session_id)) {
            self.cancel_job(session_id, connections);
        }
        if let Some(key) = key.filter(|key| !key.is_retired())
            && let SigningBackend::Committee(committee) = select_backend(key)
        {
            self.pools.mark_used(key, committee);
            self.pools.request_pools(connections, charter);
        }
    }

    /// Returns true if there is a backlog, and the ready load is at most [`REFILL_THRESHOLD`].
    pub(in crate::scheduler) fn needs_refill(&self) -> bool {
        self.has_backlog && self.sum_load(CommitteeJob::is_ready) <= REFILL_THRESHOLD
    }

    pub(in crate::scheduler) fn is_signing(&self) -> bool {
        self.jobs.values().any(CommitteeJob::is_signing)
    }

    /// Returns true if `committee` has a pool or a job.
    pub(super) fn has_committee(&self, committee: Committee) -> bool {
        self.pools.has_committee(committee)
            || self.jobs.values().any(|job| job.committee == committee)
    }

    pub(super) fn list_job_ids(&self) -> Vec<RequestId> {
        self.jobs.keys().copied().collect()
    }

    pub(in crate::scheduler) fn get_status(&self, id: RequestId) -> Option<JobStatus> {
        self.jobs.get(&id).map(CommitteeJob::to_status)
    }

    pub(in crate::scheduler) fn list_statuses(&self) -> impl Iterator<Item = (JobId, JobStatus)> {
        self.jobs.iter().map(|(&id, job)| (id.into(), job.to_status()))
    }
}

/// Returns the members that can send an input share now. While the rules are unmet, a member can do
/// so only if the policy allows early input shares and an owner of the member has approved.
fn list_available_members(
    session: &SessionRecord,
    key: &StoredKey,
    connections: &Connections,
    charter: &PolicySet,
) -> Vec<AvailableMember> {
    let requirements = RequiredParties::for_signing(key);
    let allows_early_shares = charter.allows_early_input_shares(&key.record.policy);
    let has_owner_approved = |member: Fingerprint| {
        charter.find_daemon_owners(member).any(|owner| {
            let mut votes = session.votes().iter();
            votes.any(|record| record.vote != Vote::Rejected && record.approver == *owner)
        })
    };
    requirements
        .iter_members()
        .filter(|&member| session.is_ready() || (allows_early_shares && has_owner_approved(member)))
        .filter_map(|fingerprint| {
            let party = Party::Daemon(fingerprint);
            let generation =
                connections.get_generation(party, charter.hash(), requirements.enclave)?;
            Some(AvailableMember { fingerprint, generation })
        })
        .collect()
}
