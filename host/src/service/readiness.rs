//! The readiness probe.

use std::{sync::Arc, time::Instant};

use jiff::Timestamp;
use manyseal_identity::KeyId;

use super::{Result, ServiceError};
use crate::{
    scheduler::Scheduler,
    shutdown::Shutdown,
    store::{CharterChain, Store},
    tasks::TaskMonitor,
};

pub(crate) struct ReadinessService {
    pub store: Arc<Store>,
    pub charters: Arc<CharterChain>,
    pub scheduler: Arc<Scheduler>,
    pub tasks: Arc<TaskMonitor>,
    pub shutdown: Arc<Shutdown>,
}

impl ReadinessService {
    /// Succeeds if this host can sign now with the key `key_id`, or with any key if that is `None`.
    pub(crate) async fn check_readiness(&self, key_id: Option<KeyId>) -> Result<()> {
        if self.shutdown.is_draining() {
            return Err(ServiceError::Unavailable("this host is stopping".into()));
        }
        if Timestamp::now() >= self.charters.latest().expires_at {
            return Err(ServiceError::Unavailable("the charter has expired".into()));
        }
        if let Some(message) = self.tasks.describe_stalled_tasks(Instant::now()) {
            return Err(ServiceError::Unavailable(message));
        }
        let candidate_ids = self.store.sample_key_ids(key_id).await?;
        if key_id.is_some() && candidate_ids.is_empty() {
            return Err(ServiceError::new_unknown_id("key", "key in use"));
        }
        for id in candidate_ids {
            if self
                .store
                .get_key(id)
                .await?
                .is_some_and(|key| self.scheduler.can_sign_with_key(&key))
            {
                return Ok(());
            }
        }
        let message = "too few daemons are online, or the enclave is offline; see /v1/status";
        Err(ServiceError::Unavailable(message.into()))
    }
}
