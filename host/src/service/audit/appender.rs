//! The background task that moves events from the outbox to the audit log.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use super::AuditService;
use crate::{
    store::{self, MAX_EVENTS_PER_APPEND},
    tasks::TaskMonitor,
};

const POLL_INTERVAL: Duration = Duration::from_millis(200);

impl AuditService {
    pub(crate) async fn run_appender(self: Arc<Self>, tasks: Arc<TaskMonitor>) {
        let heartbeat = tasks.register("audit_log");
        loop {
            let result = self.append_batch().await;
            heartbeat.record(&result);
            let has_backlog = result.is_ok_and(|entry_count| entry_count >= MAX_EVENTS_PER_APPEND);
            if !has_backlog {
                tokio::time::sleep(POLL_INTERVAL).await;
            }
        }
    }

    /// Returns the number of entries that it appended.
    async fn append_batch(&self) -> store::Result<usize> {
        let subscriptions = self.cluster.merge_subscriptions(self.webhooks.list_subscriptions());
        let outcome = self.store.append_events(&subscriptions).await?;
        self.cached_log_size.store(outcome.log_size, Ordering::Relaxed);
        for event_type in &outcome.event_types {
            self.metrics.record_event(event_type);
        }
        if !outcome.event_types.is_empty() {
            self.webhooks.wake_delivery_tasks();
        }
        Ok(outcome.event_types.len())
    }
}
