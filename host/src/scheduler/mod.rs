//! Scheduling of jobs, which are signing sessions and ceremonies.
//!
//! The database is the queue. The scheduler only tracks what each party has been sent, so a host
//! that restarts loses no job.
//!
//! Each backend ([`p1`], [`committee`] and [`ceremony`]) has two parts. Its state machine does no
//! I/O and takes the time as an argument. Its backend type runs the queries that the state machine
//! needs, and stores the outcomes that the state machine returns. [`JobDriver`] polls the backends
//! and passes them the relay's events. [`Scheduler`] is the handle for the services.

mod ceremony;
mod clock;
mod committee;
mod completion;
mod context;
mod driver;
mod error;
mod maintenance;
mod outcome;
mod p1;
mod progress;
mod queue_limits;
mod requirements;
mod retry_timer;
#[cfg(test)]
mod test_support;
mod waiters;

use std::{collections::BTreeMap, num::NonZeroUsize, sync::Arc, time::Instant};

use jiff::Timestamp;
use manyseal_charter::SignedRequest;
use manyseal_identity::{JobId, KeyId, ProposalId, RequestId};

use crate::{
    cluster::{Cluster, JobStatus},
    relay::Relay,
    store::{self, CharterChain, SessionRecord, Store, StoredKey, TerminalState},
};
use ceremony::CeremonyBackend;
use committee::CommitteeBackend;
use context::Context;
pub(crate) use driver::{JobDriver, PolicyEvaluator};
use p1::P1Backend;
pub(crate) use progress::{CeremonyProgress, SessionProgress};
use queue_limits::QueueLimits;
pub(crate) use queue_limits::{QueueFull, QueuePermit};
use requirements::{SigningBackend, select_backend};
pub(crate) use waiters::Waiter;

/// The handle through which the services submit jobs and read their progress.
pub(crate) struct Scheduler {
    context: Arc<Context>,
    p1: P1Backend,
    committees: CommitteeBackend,
    ceremonies: CeremonyBackend,
}

impl Scheduler {
    /// `queue_limit` is the number of ready sessions that each key may have.
    pub(crate) async fn open(
        store: Arc<Store>,
        cluster: Arc<Cluster>,
        relay: Arc<Relay>,
        charters: Arc<CharterChain>,
        queue_limit: NonZeroUsize,
    ) -> store::Result<Self> {
        let context = Arc::new(Context {
            store,
            cluster,
            relay,
            charters,
            p1: Default::default(),
            committees: Default::default(),
            ceremonies: Default::default(),
            waiters: Default::default(),
            queue_limits: QueueLimits::new(queue_limit),
        });
        let committees = CommitteeBackend::new(context.clone());
        committees.load_pools().await?;
        let p1 = P1Backend::new(context.clone());
        let ceremonies = CeremonyBackend::new(context.clone());
        Ok(Self { context, p1, committees, ceremonies })
    }

    /// Reserves capacity in the queue of `key_id` for a request that is not stored yet.
    pub(crate) fn reserve_queue_slot(&self, key_id: KeyId) -> Result<QueuePermit<'_>, QueueFull> {
        self.context.queue_limits.reserve_slot(key_id)
    }

    /// Subscribes to the outcome of a job. Call this before reading the job from the database, so
    /// that the job cannot end unnoticed in between.
    pub(crate) fn watch_job(&self, id: impl Into<JobId>) -> Waiter<'_> {
        self.context.waiters.watch_job(id.into())
    }

    /// Starts a `session` that has just been stored, unless its key's rules make it wait.
    pub(crate) async fn submit_session(
        &self,
        session: &SessionRecord,
        key: &Arc<StoredKey>,
        request: SignedRequest,
    ) -> store::Result<()> {
        let context = &self.context;
        completion::notify_subscribers(context, session);
        if !session.requires_approval() {
            context.queue_limits.increment_stored_count(key.id);
        }
        // The next poll transfers the session to a host that can sign it.
        if context.cluster.has_peers() && !self.can_sign_with_key(key) {
            self.wake_sessions();
        }
        match select_backend(key) {
            SigningBackend::P1 if session.requires_approval() => {}
            SigningBackend::P1 => self.p1.start_session(session.id, key, request),
            // The committee can fill a pool while the approvers decide.
            SigningBackend::Committee(committee) if session.requires_approval() => {
                self.committees.prepare_pool(key, committee);
            }
            SigningBackend::Committee(_) => {
                self.committees.dispatch_session(session, key, Some(request)).await?;
            }
        }
        Ok(())
    }

    /// Retries one of this host's sessions at once, after its approvals have changed. Does nothing
    /// if `session` is final.
    pub(crate) async fn resume_session(&self, session: &SessionRecord, key: &Arc<StoredKey>) {
        if session.is_final() {
            return;
        }
        match select_backend(key) {
            SigningBackend::P1 => self.p1.retry_session(session.id),
            SigningBackend::Committee(_) => {
                // The change is stored, so the next poll makes up for a failure here.
                self.committees.dispatch_session(session, key, None).await.ok();
            }
        }
    }

    /// Propagates a change to `session` that this host has just stored.
    pub(crate) fn publish_session(&self, session: &SessionRecord) {
        if session.is_final() {
            completion::close_session(&self.context, session.id, Some(session.clone()));
        } else {
            completion::notify_subscribers(&self.context, session);
        }
    }

    /// Stores `state` as the outcome of session `id`, unless the session is already final.
    pub(crate) async fn end_session(
        &self,
        id: RequestId,
        state: &TerminalState,
    ) -> store::Result<()> {
        completion::terminate_session(&self.context, id, state).await
    }

    /// Handles a new record of `key_id` that this host has stored for the ceremony `ceremony_id`.
    pub(crate) async fn handle_key_stored(
        &self,
        key_id: KeyId,
        ceremony_id: ProposalId,
    ) -> store::Result<()> {
        completion::close_key_ceremony(&self.context, key_id, ceremony_id).await
    }

    /// Returns the number of signatures that the pool of `key` covers, or `None` if the key's
    /// backend has no pools.
    pub(crate) fn count_ready_signatures(&self, key: &StoredKey) -> Option<usize> {
        match select_backend(key) {
            SigningBackend::P1 => None,
            SigningBackend::Committee(_) => {
                Some(self.context.committees.lock().pools.count_ready_signatures(key.id))
            }
        }
    }

    /// Returns a warning for each committee that has recently raised an alarm.
    pub(crate) fn list_alarms(&self) -> Vec<String> {
        let charter = self.context.charters.latest();
        self.context.committees.lock().alarms.describe_recent_alarms(&charter, Timestamp::now())
    }

    /// Returns true if a signature is in progress that can complete without further input.
    pub(crate) fn is_signing(&self) -> bool {
        let has_enclave = self.context.relay.lock().has_enclave();
        let has_p1_jobs = self.context.p1.lock().has_claims();
        (has_enclave && has_p1_jobs) || self.context.committees.lock().is_signing()
    }

    /// Makes every current and future [`Waiter`] return at once.
    pub(crate) fn close_waiters(&self) {
        self.context.waiters.close();
    }
}

/// Wake-ups, and the events that other hosts cause.
impl Scheduler {
    /// Polls at once for sessions to transfer, expire, evaluate again, or start with P1.
    pub(crate) fn wake_sessions(&self) {
        self.context.p1.wake();
    }

    /// Polls at once for sessions of every profile.
    pub(crate) fn wake_signing_backends(&self) {
        self.context.p1.wake();
        self.context.committees.wake();
    }

    /// Polls at once for pending ceremonies.
    pub(crate) fn wake_ceremonies(&self) {
        self.context.ceremonies.wake();
    }

    /// Returns the statuses of the long-running jobs, which this host publishes to the cluster.
    pub(crate) fn list_job_statuses(&self) -> BTreeMap<JobId, JobStatus> {
        let mut statuses = BTreeMap::new();
        statuses.extend(self.context.ceremonies.lock().list_statuses());
        statuses.extend(self.context.committees.lock().list_statuses());
        statuses.extend(self.context.p1.lock().list_statuses());
        statuses
    }

    /// Handles another host's change to session `id`.
    pub(crate) fn handle_session_changed(&self, id: RequestId) {
        self.context.relay.notify_change();
        self.context.relay.notify_session_changed(id);
        self.p1.retry_session(id);
        self.context.committees.wake();
    }

    /// Handles the final state that another host has stored for job `id`.
    pub(crate) fn handle_job_ended(&self, id: JobId) {
        completion::close_session(&self.context, id.to_request_id(), None);
    }

    /// Handles the final state that another host has stored for ceremony `id`.
    pub(crate) fn handle_ceremony_ended(&self, id: ProposalId) {
        completion::close_ceremony(&self.context, id);
    }

    /// Reads key `id` again, after another host has changed it.
    pub(crate) async fn reload_key(&self, id: KeyId) -> store::Result<()> {
        let context = &self.context;
        context.store.invalidate_cached_key(id);
        let key = context.store.get_key(id).await?;
        completion::replace_key(context, id, key.as_ref());
        context.relay.notify_change();
        match key {
            Some(key) => self.ceremonies.send_commit_to_enclave(&key).await,
            None => Ok(()),
        }
    }

    /// Closes the awaited or stalled jobs that have ended without a notification to this host.
    pub(crate) async fn poll_ended_jobs(&self) -> store::Result<()> {
        let mut ids = self.context.waiters.list_watched_jobs();
        ids.extend(self.context.p1.lock().iter_stalled_sessions().map(JobId::from));
        for id in self.context.store.list_finished_jobs(&ids).await? {
            self.handle_job_ended(id);
        }
        Ok(())
    }

    /// Retries all jobs, because a daemon has accepted the enclave or adopted a charter.
    fn retry_all_jobs(&self) {
        self.context.p1.lock().expire_backoffs(Instant::now());
        self.wake_signing_backends();
        self.wake_ceremonies();
    }
}
