//! The backend for P3+ and P2 keys, which sends sessions to a key's committee and asks the key's
//! members for their input shares.

mod alarms;
mod job;
mod parties;
mod pools;
mod releases;
mod signatures;
mod state;
#[cfg(test)]
mod tests;

use std::{collections::HashSet, sync::Arc, time::Instant};

use jiff::Timestamp;
use manyseal_charter::{Committee, Request, SignedRequest};
use manyseal_identity::{Party, RecordHash, RequestId};
use manyseal_threshold::committee::{Abort, MAX_KEYS, MAX_LOAD, Progress, compute_load};
use tokio::task::spawn_local;

use super::{
    clock::ClockReading,
    completion,
    context::{BackendCell, Context},
    driver::{Backend, PolicyEvaluator, try_reevaluate_session},
    error::SchedulerError,
    outcome::{JobOutcome, SessionSignature},
    requirements::{SigningBackend, build_signing_job, select_backend},
};
use crate::{
    store::{self, FaultEvidence, ReleasedItems, RequestBytes, SessionRecord, StoredKey},
    tasks::Heartbeat,
};
use job::{JobEffect, Recipients};
use releases::{ReleaseEffect, ReportedSignature};
use state::ChangedSession;
pub(super) use state::CommitteeState;

#[derive(Clone)]
pub(super) struct CommitteeBackend {
    context: Arc<Context>,
}

impl Backend for CommitteeBackend {
    type State = CommitteeState;

    fn cell(&self) -> &BackendCell<CommitteeState> {
        &self.context.committees
    }

    async fn poll_jobs(&self, _: &Heartbeat) -> Result<(), SchedulerError> {
        self.request_pools();
        let changed_sessions = self.cell().lock().take_changed_sessions();
        self.publish_changes(changed_sessions);

        // No more sessions than this fit, even if each has the smallest possible load.
        let limit = MAX_LOAD / compute_load(2, 1);
        let known_ids = self.cell().lock().list_job_ids();
        let sessions = self.context.store.list_committee_sessions(limit, Timestamp::now()).await?;
        if sessions.len() < limit {
            let pending_ids: HashSet<_> = sessions.iter().map(|session| session.id).collect();
            for id in known_ids.into_iter().filter(|id| !pending_ids.contains(id)) {
                completion::remove_committee_job(&self.context, id);
            }
        }
        self.cell().lock().has_backlog = false;
        for session in sessions {
            if let Some(key) = self.context.store.get_key(session.key_id).await? {
                self.dispatch_session(&session, &key, None).await?;
            }
        }
        Ok(())
    }
}

/// Sending work to committees.
impl CommitteeBackend {
    pub(super) fn new(context: Arc<Context>) -> Self {
        Self { context }
    }

    /// Registers a pool for each of the newest keys.
    pub(super) async fn load_pools(&self) -> store::Result<()> {
        let store = &self.context.store;
        for key_id in store.list_committee_key_ids(MAX_KEYS).await?.into_iter().rev() {
            if let Some(key) = store.get_key(key_id).await?
                && let SigningBackend::Committee(committee) = select_backend(&key)
            {
                self.cell().lock().pools.mark_used(&key, committee);
            }
        }
        Ok(())
    }

    /// Asks `committee` to fill a pool for `key`, which is about to be used.
    pub(super) fn prepare_pool(&self, key: &Arc<StoredKey>, committee: Committee) {
        self.cell().lock().pools.mark_used(key, committee);
        self.request_pools();
    }

    fn request_pools(&self) {
        let charter_hash = self.context.charters.latest().hash();
        let mut connections = self.context.relay.lock();
        self.cell().lock().pools.request_pools(&mut connections, charter_hash);
    }

    /// Sends the pending `session` to each party and member that needs it. Passing `request` saves
    /// a query.
    pub(super) async fn dispatch_session(
        &self,
        session: &SessionRecord,
        key: &Arc<StoredKey>,
        mut request: Option<SignedRequest>,
    ) -> store::Result<()> {
        let Some(recipients) = self.select_recipients(session, key) else { return Ok(()) };
        let id = session.id;
        if request.is_none() {
            request = self.context.store.get_pending_requests(&[id]).await?.remove(&id);
        }
        let Some(request) = request else {
            completion::remove_committee_job(&self.context, id);
            return Ok(());
        };
        let message = build_signing_job(key, request, self.context.charters.latest().hash());
        let mut connections = self.context.relay.lock();
        self.cell().lock().send_job(id, key, message, &recipients, &mut connections);
        Ok(())
    }

    /// Returns `None` if no party or member must be sent `session` now.
    fn select_recipients(
        &self,
        session: &SessionRecord,
        key: &Arc<StoredKey>,
    ) -> Option<Recipients> {
        // A reshare may have changed the key's profile since the session was read.
        let SigningBackend::Committee(committee) = select_backend(key) else { return None };
        let charter = self.context.charters.latest();
        let connections = self.context.relay.lock();
        let mut state = self.cell().lock();
        let now = Instant::now();
        match state.select_recipients(session, key, committee, &connections, &charter, now) {
            Ok(recipients) => Some(recipients).filter(|recipients| !recipients.is_empty()),
            Err(reason) => {
                tracing::debug!(session = %session.id, %reason, "deferred a session");
                None
            }
        }
    }
}

/// Handling the events from committees.
impl CommitteeBackend {
    pub(super) fn handle_pool_size(&self, sender: Party, record_hash: RecordHash, size: usize) {
        self.cell().lock().pools.set_size(sender, record_hash, size);
    }

    /// Records an alarm, provided that `committee` is in use and `sender` is one of its parties.
    pub(super) fn handle_alarm(&self, sender: Party, committee: Committee, reason: Abort) {
        if !parties::is_party(committee, sender) {
            return;
        }
        let is_in_ceremony = self.context.ceremonies.lock().has_committee(committee);
        let mut state = self.cell().lock();
        if (is_in_ceremony || state.has_committee(committee))
            && state.alarms.record_alarm(committee, reason, Timestamp::now())
        {
            let sender = self.context.charters.latest().get_party_name(sender);
            tracing::error!(sender, %reason, "a committee raised an alarm");
            self.context.relay.notify_change();
        }
    }

    /// Handles a report on job `id`. Returns `progress` if it does not concern this backend.
    pub(super) fn handle_progress(
        &self,
        id: RequestId,
        sender: Party,
        progress: Progress,
        evaluator: &Arc<dyn PolicyEvaluator>,
    ) -> Option<Progress> {
        let charter = self.context.charters.latest();
        let now = ClockReading::from_system_clocks();
        let effects = match self.cell().lock().handle_progress(id, sender, progress, &charter, now)
        {
            Ok(effects) => effects,
            Err(progress) => return Some(progress),
        };
        match effects.release {
            Some(ReleaseEffect::Log(report)) => self.log_release(report),
            Some(ReleaseEffect::VerifyAndLog(report)) => {
                spawn_local(self.clone().verify_and_log_release(report));
            }
            None => {}
        }
        self.publish_changes(effects.changed_sessions);
        if let Some((effect, key)) = effects.job {
            spawn_local(self.clone().apply_effect(id, key, effect, evaluator.clone()));
        }
        None
    }

    fn publish_changes(&self, sessions: Vec<ChangedSession>) {
        for session in sessions {
            self.context.relay.notify_change();
            if session.has_votes {
                self.context.relay.notify_session_changed(session.id);
            }
        }
    }

    async fn apply_effect(
        self,
        id: RequestId,
        key: Arc<StoredKey>,
        effect: JobEffect,
        evaluator: Arc<dyn PolicyEvaluator>,
    ) {
        match effect {
            JobEffect::StoreOutcome(outcome) => {
                if let Err(error) = self.store_outcome(id, &key, outcome).await {
                    // The session stays pending. A later poll sends it to the committee again,
                    // which has kept its input shares or its signature.
                    tracing::error!(session = %id, %error, "cannot store an outcome");
                    self.cell().lock().remove_job(id);
                }
            }
            JobEffect::RecordSuspect { record_hash, member } => {
                let evidence = FaultEvidence::Suspected;
                completion::record_fault(&self.context, record_hash, member, evidence).await;
                self.context.relay.notify_change();
            }
            JobEffect::ReevaluateRules => {
                try_reevaluate_session(&*evaluator, id).await;
            }
        }
    }

    /// Discards a termination if `key` has a newer record, which would explain the refusals.
    async fn store_outcome(
        &self,
        id: RequestId,
        key: &StoredKey,
        outcome: JobOutcome<SessionSignature>,
    ) -> Result<(), SchedulerError> {
        if matches!(outcome, JobOutcome::Terminated(_)) {
            self.context.cluster.synchronize().await?;
            if key.is_outdated() {
                return Ok(());
            }
        }
        Ok(completion::store_session_outcome(&self.context, id, outcome).await?)
    }

    fn log_release(&self, report: ReportedSignature) {
        let ReportedSignature { session_id, item_index, signature } = report;
        let items = ReleasedItems::One(item_index);
        completion::log_released_signatures(&self.context, session_id, items, signature);
    }

    async fn verify_and_log_release(self, report: ReportedSignature) {
        let session = report.session_id;
        match self.verify_against_stored_request(&report).await {
            Ok(true) => {
                self.cell().lock().releases.mark_verified(report.compute_hash());
                self.log_release(report);
            }
            Ok(false) => tracing::warn!(%session, "refused a late signature that does not verify"),
            Err(error) => tracing::error!(%session, %error, "cannot verify a late signature"),
        }
    }

    async fn verify_against_stored_request(
        &self,
        report: &ReportedSignature,
    ) -> store::Result<bool> {
        let store = &self.context.store;
        let details = store.get_session_details(report.session_id, RequestBytes::Include).await?;
        let Some(details) = details else { return Ok(false) };
        let Some(key) = store.get_key(details.session.key_id).await? else { return Ok(false) };
        let Ok(request) = Request::parse(details.body) else { return Ok(false) };
        let Some(payload) = request.payloads.get(report.item_index) else { return Ok(false) };
        let public_key = key.public_key();
        Ok(payload
            .compute_mu(public_key)
            .is_ok_and(|mu| public_key.verify_signature(&mu, &report.signature)))
    }
}
