//! The loop that polls the backends, and the routing of the relay's events to them.

use std::{sync::Arc, time::Duration};

use futures_util::future::LocalBoxFuture;
use manyseal_identity::{Fingerprint, Party, RequestId, VerifyingKey};
use manyseal_threshold::{CoordinatorReport, committee::PartyEvent};
use tokio::task::spawn_local;

use super::{
    Scheduler,
    context::BackendCell,
    error::SchedulerError,
    maintenance::SessionMaintenance,
    progress,
    requirements::{SigningBackend, select_backend},
};
use crate::{
    relay::JobListener,
    shutdown::Shutdown,
    store::{PendingAcknowledgement, StoredKey},
    tasks::{Heartbeat, TaskMonitor},
};

const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// Evaluates a key's rules on behalf of the scheduler.
pub(crate) trait PolicyEvaluator: Send + Sync {
    /// Evaluates session `id` under the latest charter, and stores the result. The scheduler calls
    /// this after an amendment, and when a daemon disputes that the rules are met.
    fn reevaluate_session(&self, id: RequestId) -> LocalBoxFuture<'_, anyhow::Result<()>>;
}

/// A source of jobs that [`JobDriver`] polls.
pub(super) trait Backend {
    type State;

    /// Returns the cell whose wake-ups trigger a poll.
    fn cell(&self) -> &BackendCell<Self::State>;

    /// Reconciles the state machine with the pending jobs in the database.
    async fn poll_jobs(&self, heartbeat: &Heartbeat) -> Result<(), SchedulerError>;
}

/// Drives all jobs to a final state.
pub(crate) struct JobDriver {
    scheduler: Arc<Scheduler>,
    evaluator: Arc<dyn PolicyEvaluator>,
    shutdown: Arc<Shutdown>,
}

impl JobDriver {
    pub(crate) fn new(
        scheduler: Arc<Scheduler>,
        evaluator: Arc<dyn PolicyEvaluator>,
        shutdown: Arc<Shutdown>,
    ) -> Self {
        Self { scheduler, evaluator, shutdown }
    }

    /// Spawns one polling task for each backend on the current thread, so that a slow query in one
    /// backend does not delay the others.
    pub(crate) fn spawn_tasks(&self, tasks: &TaskMonitor) {
        let Scheduler { context, p1, committees, ceremonies } = &*self.scheduler;
        let sessions = SessionMaintenance {
            context: context.clone(),
            evaluator: self.evaluator.clone(),
            shutdown: self.shutdown.clone(),
            p1: p1.clone(),
        };
        spawn_local(drive_backend(sessions, tasks.register("sessions")));
        // The runtime's own queue keeps these two from waiting behind every HTTP connection.
        tokio::spawn(drive_backend(ceremonies.clone(), tasks.register("ceremonies")));
        tokio::spawn(drive_backend(committees.clone(), tasks.register("committees")));
    }
}

async fn drive_backend(backend: impl Backend, heartbeat: Heartbeat) {
    loop {
        heartbeat.record(&backend.poll_jobs(&heartbeat).await);
        backend.cell().wait_for_wakeup(POLL_INTERVAL).await;
    }
}

/// Has `evaluator` evaluate session `id` again. Logs any error, and returns true on success.
pub(super) async fn try_reevaluate_session(evaluator: &dyn PolicyEvaluator, id: RequestId) -> bool {
    let result = evaluator.reevaluate_session(id).await;
    if let Err(error) = &result {
        tracing::error!(session = %id, %error, "cannot evaluate a session's rules");
    }
    result.is_ok()
}

impl JobListener for JobDriver {
    fn handle_enclave_connected(&self) {
        self.scheduler.context.p1.lock().clear_claims();
    }

    fn handle_daemon_ready(&self) {
        self.scheduler.retry_all_jobs();
    }

    fn handle_report(&self, report: CoordinatorReport) {
        let p1 = self.scheduler.p1.clone();
        let evaluator = self.evaluator.clone();
        spawn_local(async move { p1.handle_report(report, &*evaluator).await });
    }

    fn handle_party_event(&self, sender: Party, event: PartyEvent) {
        let Scheduler { committees, ceremonies, .. } = &*self.scheduler;
        match event {
            PartyEvent::Progress { job_id: id, progress } => {
                // The event does not say whether `id` is a session or a ceremony.
                let unclaimed = committees.handle_progress(
                    id.to_request_id(),
                    sender,
                    progress,
                    &self.evaluator,
                );
                if let Some(progress) = unclaimed {
                    ceremonies.handle_progress(id.to_proposal_id(), sender, progress);
                }
            }
            PartyEvent::PoolSize { record_hash, presignature_count } => {
                committees.handle_pool_size(sender, record_hash, presignature_count);
            }
            PartyEvent::Alarm { committee, reason } => {
                committees.handle_alarm(sender, committee, reason);
            }
            PartyEvent::Acknowledged { key_id, epoch, acknowledgement } => {
                if let Party::Daemon(daemon) = sender {
                    let pending = PendingAcknowledgement { daemon, key_id, epoch };
                    ceremonies.handle_acknowledgement(pending, acknowledgement);
                }
            }
        }
    }

    fn find_import_owner(&self, fingerprint: Fingerprint) -> Option<VerifyingKey> {
        self.scheduler.context.ceremonies.lock().find_import_owner(fingerprint)
    }

    fn list_input_share_senders(&self, id: RequestId, key: &StoredKey) -> Option<Vec<Fingerprint>> {
        match select_backend(key) {
            SigningBackend::P1 => None,
            SigningBackend::Committee(_) => {
                Some(progress::get_session_status(&self.scheduler.context, id).responded)
            }
        }
    }
}
