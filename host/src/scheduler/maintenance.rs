//! The periodic work on the sessions of all profiles: transfers between hosts, expiry, and the
//! evaluation of rules after an amendment.

use std::sync::Arc;

use jiff::Timestamp;

use super::{
    completion,
    context::{BackendCell, Context},
    driver::{Backend, PolicyEvaluator, try_reevaluate_session},
    error::SchedulerError,
    outcome::build_expiry,
    p1::{P1Backend, P1State},
    progress,
};
use crate::{shutdown::Shutdown, store, tasks::Heartbeat};

/// Precedes each poll of the P1 backend, so that the poll starts the sessions that this host has
/// just adopted or found ready.
pub(super) struct SessionMaintenance {
    pub context: Arc<Context>,
    pub evaluator: Arc<dyn PolicyEvaluator>,
    pub shutdown: Arc<Shutdown>,
    pub p1: P1Backend,
}

impl Backend for SessionMaintenance {
    type State = P1State;

    fn cell(&self) -> &BackendCell<P1State> {
        self.p1.cell()
    }

    async fn poll_jobs(&self, heartbeat: &Heartbeat) -> Result<(), SchedulerError> {
        self.rebalance_sessions().await?;
        let now = Timestamp::now();
        self.expire_sessions(now, heartbeat).await?;
        self.reevaluate_stale_sessions(now).await?;
        self.p1.poll_jobs(heartbeat).await
    }
}

impl SessionMaintenance {
    /// Adopts the sessions of hosts without a lease, and transfers sessions to more capable hosts.
    async fn rebalance_sessions(&self) -> store::Result<()> {
        let Context { cluster, relay, .. } = &*self.context;
        if !self.shutdown.is_draining() && cluster.adopt_orphaned_sessions().await? {
            self.wake_signing_backends();
        }
        let presence = relay.lock().get_presence();
        if cluster.rebalance_sessions(&presence).await? {
            self.wake_signing_backends();
        }
        Ok(())
    }

    /// Records each expiry in `heartbeat`, because a backlog of expiries takes many commits.
    async fn expire_sessions(&self, now: Timestamp, heartbeat: &Heartbeat) -> store::Result<()> {
        for session in self.context.store.list_expired_sessions(now).await? {
            let waiting_for = progress::find_session_blockers(&self.context, &session).await?;
            let state = build_expiry(waiting_for);
            completion::terminate_session(&self.context, session.id, &state).await?;
            self.context.p1.wake();
            heartbeat.record_success();
        }
        Ok(())
    }

    /// Evaluates the sessions whose rules were last evaluated under an earlier charter.
    async fn reevaluate_stale_sessions(&self, now: Timestamp) -> store::Result<()> {
        let charter_version = self.context.charters.latest().version;
        for id in self.context.store.list_stale_evaluations(charter_version, now).await? {
            if try_reevaluate_session(&*self.evaluator, id).await {
                self.p1.retry_session(id);
            }
        }
        Ok(())
    }

    fn wake_signing_backends(&self) {
        self.context.p1.wake();
        self.context.committees.wake();
    }
}
