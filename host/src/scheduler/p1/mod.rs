//! The backend for P1 keys, which sends sessions to the enclave and stores what it reports.

mod state;
#[cfg(test)]
mod tests;

use std::{collections::HashMap, sync::Arc, time::Instant};

use jiff::Timestamp;
use manyseal_charter::SignedRequest;
use manyseal_identity::{KeyId, RequestId};
use manyseal_threshold::{CoordinatorReport, ExclusionReason};

use super::{
    completion,
    context::{BackendCell, Context},
    driver::{Backend, PolicyEvaluator, try_reevaluate_session},
    error::SchedulerError,
    outcome::{Exclusions, JobOutcome, SessionSignature, find_rejection, log_refusal},
    requirements::{SigningBackend, build_signing_job, select_backend},
};
use crate::{
    store::{self, FaultEvidence, ReadySession, ReadySessionQuery, StoredKey, TerminalState},
    tasks::Heartbeat,
};
pub(super) use state::P1State;
use state::{ClaimError, MAX_CLAIMS, has_enough_members};

#[derive(Clone)]
pub(super) struct P1Backend {
    context: Arc<Context>,
}

/// The progress of one poll through the ready sessions.
struct ClaimBatch {
    /// The sessions that are claimed, and whose requests have not been read yet.
    claimed: Vec<(RequestId, Arc<StoredKey>)>,
    has_backlog: bool,
}

impl Backend for P1Backend {
    type State = P1State;

    fn cell(&self) -> &BackendCell<P1State> {
        &self.context.p1
    }

    async fn poll_jobs(&self, _: &Heartbeat) -> Result<(), SchedulerError> {
        let now = Timestamp::now();
        let excluded_ids = self.cell().lock().list_excluded_sessions(Instant::now());
        let key_ids = self.list_signable_keys(now).await?;
        if key_ids.is_empty() {
            self.cell().lock().has_backlog = false;
            return Ok(());
        }
        // One session more than can be claimed reveals a backlog.
        let limit = MAX_CLAIMS + 1;
        let query =
            ReadySessionQuery { key_ids: &key_ids, excluded_ids: &excluded_ids, limit, now };
        let ready = self.context.store.list_ready_sessions(query).await?;

        let mut batch = ClaimBatch { claimed: Vec::new(), has_backlog: ready.len() > MAX_CLAIMS };
        let mut requests = self.claim_and_read_requests(&ready, &mut batch).await;
        self.cell().lock().has_backlog = batch.has_backlog;
        for (id, key) in batch.claimed {
            match requests.as_mut().ok().and_then(|requests| requests.remove(&id)) {
                Some(request) => {
                    let job =
                        build_signing_job(&key, request, self.context.charters.latest().hash());
                    let mut connections = self.context.relay.lock();
                    self.cell().lock().enqueue_job(id, job, &mut connections);
                }
                None => self.release_claim(id),
            }
        }
        Ok(requests.map(drop)?)
    }
}

impl P1Backend {
    pub(super) fn new(context: Arc<Context>) -> Self {
        Self { context }
    }

    /// Starts a session that has just been stored, unless older sessions wait for capacity. A later
    /// poll starts any session that this call does not.
    pub(super) fn start_session(
        &self,
        id: RequestId,
        key: &Arc<StoredKey>,
        request: SignedRequest,
    ) {
        let charter_hash = self.context.charters.latest().hash();
        let mut connections = self.context.relay.lock();
        let mut state = self.cell().lock();
        if state.has_backlog {
            if state.needs_refill() {
                self.cell().wake();
            }
            return;
        }
        match state.claim_session(id, key, request.estimate_size(), &connections) {
            Ok(()) => {
                let job = build_signing_job(key, request, charter_hash);
                state.enqueue_job(id, job, &mut connections);
            }
            Err(reason) => tracing::debug!(session = %id, %reason, "deferred a session"),
        }
    }

    /// Retries session `id` at once, because a change may have removed the cause of its stall.
    pub(super) fn retry_session(&self, id: RequestId) {
        self.cell().lock().clear_stall(id);
        self.cell().wake();
    }

    /// Stores the enclave's `report`. If that fails, the session stays pending, and a later poll
    /// starts it again.
    pub(super) async fn handle_report(
        &self,
        report: CoordinatorReport,
        evaluator: &dyn PolicyEvaluator,
    ) {
        let (id, result) = match report {
            CoordinatorReport::Signed { request_id: id, signature, signers } => {
                let outcome = JobOutcome::Completed(SessionSignature { bytes: signature, signers });
                (id, self.store_outcome(id, outcome).await)
            }
            CoordinatorReport::Failed { request_id: id, reason } => {
                let outcome = JobOutcome::Terminated(TerminalState::Failed(reason.to_string()));
                (id, self.store_outcome(id, outcome).await)
            }
            CoordinatorReport::Stalled { request_id: id, exclusions } => {
                (id, self.handle_stall(id, exclusions, evaluator).await)
            }
            CoordinatorReport::FaultReport { record, faulty_signers: faulty_members } => {
                for member in faulty_members {
                    completion::record_fault(&self.context, record, member, FaultEvidence::Proven)
                        .await;
                }
                return;
            }
        };
        if let Err(error) = result {
            tracing::error!(session = %id, %error, "cannot store an outcome");
            self.cell().lock().record_stall(id, Exclusions::new(), Instant::now());
        }
        self.release_claim(id);
    }

    async fn store_outcome(
        &self,
        id: RequestId,
        outcome: JobOutcome<SessionSignature>,
    ) -> Result<(), SchedulerError> {
        Ok(completion::store_session_outcome(&self.context, id, outcome).await?)
    }

    /// Rejects session `id`, or schedules its retry. Absent members may return, so only refusals
    /// can end a session.
    async fn handle_stall(
        &self,
        id: RequestId,
        exclusions: Exclusions,
        evaluator: &dyn PolicyEvaluator,
    ) -> Result<(), SchedulerError> {
        let Some(key) = self.cell().lock().get_claimed_key(id) else { return Ok(()) };
        // Members erase the shares of a record once the key's next record is complete.
        self.context.cluster.synchronize().await?;
        if key.is_outdated() {
            self.retry_session(id);
            return Ok(());
        }
        let charter = self.context.charters.latest();
        let mut is_disputed = false;
        for (&member, exclusion) in &exclusions {
            if let ExclusionReason::Refused(refusal) = exclusion {
                log_refusal(id.into(), member, refusal, &charter);
                is_disputed |= refusal.is_pending_on_rules();
            }
        }
        let rejection = find_rejection(
            &exclusions,
            key.record.count_spare_members(),
            &charter,
            Timestamp::now(),
        );
        if let Some(state) = rejection {
            return self.store_outcome(id, JobOutcome::Terminated(state)).await;
        }
        self.cell().lock().record_stall(id, exclusions, Instant::now());
        if is_disputed {
            try_reevaluate_session(evaluator, id).await;
        } else {
            self.context.cluster.transfer_stalled_session(&key, id).await?;
        }
        Ok(())
    }

    fn release_claim(&self, id: RequestId) {
        let mut connections = self.context.relay.lock();
        let mut state = self.cell().lock();
        state.release_claim(id, &mut connections);
        if state.needs_refill() {
            self.cell().wake();
        }
    }

    /// Returns the P1 keys that have ready sessions and enough members online. The same query
    /// corrects the queue lengths of all keys.
    async fn list_signable_keys(&self, now: Timestamp) -> store::Result<Vec<KeyId>> {
        let counts = self.context.store.count_ready_sessions(now).await?;
        self.context.queue_limits.set_stored_counts(&counts);
        let mut key_ids = Vec::new();
        for (key_id, _) in counts {
            if let Some(key) = self.context.store.get_key(key_id).await?
                && matches!(select_backend(&key), SigningBackend::P1)
                && has_enough_members(&key, &self.context.relay.lock())
            {
                key_ids.push(key_id);
            }
        }
        Ok(key_ids)
    }

    /// Claims as many of `ready` as fit, and returns the requests of those that are still pending.
    /// `batch` lists the claims even after an error, so that the caller can release them.
    async fn claim_and_read_requests(
        &self,
        ready: &[ReadySession],
        batch: &mut ClaimBatch,
    ) -> store::Result<HashMap<RequestId, SignedRequest>> {
        for &ReadySession { id, key_id, request_size } in ready {
            let Some(key) = self.context.store.get_key(key_id).await? else { continue };
            let connections = self.context.relay.lock();
            match self.cell().lock().claim_session(id, &key, request_size, &connections) {
                Ok(()) => batch.claimed.push((id, key)),
                Err(ClaimError::TooFewMembers | ClaimError::AlreadyClaimed) => {}
                // If smaller requests were claimed instead, a large request could starve.
                Err(ClaimError::AtCapacity) => {
                    batch.has_backlog = true;
                    break;
                }
            }
        }
        // The read follows the claims, so that a session that was just signed is not signed again.
        let ids = Vec::from_iter(batch.claimed.iter().map(|(id, _)| *id));
        self.context.store.get_pending_requests(&ids).await
    }
}
