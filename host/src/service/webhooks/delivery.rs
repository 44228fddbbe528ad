//! The background tasks that attempt due deliveries and delete old ones.

use std::{sync::Arc, time::Duration};

use futures_util::future::try_join_all;
use tokio::time::{sleep, timeout};

use super::{
    Webhook, WebhookService,
    retry::{RetryDecision, choose_disposition},
    webhook::REQUEST_TIMEOUT,
};
use crate::{
    store::{self, AttemptOutcome, DeliveryState, LeasedDelivery},
    tasks::{Heartbeat, STALL_TIMEOUT, TaskMonitor},
};

const MAX_CONCURRENT_REQUESTS: usize = 32;
const DELIVERY_LEASE_DURATION: Duration = REQUEST_TIMEOUT.saturating_mul(2);
const POLL_INTERVAL: Duration = Duration::from_secs(1);
const CLEANUP_INTERVAL: Duration = Duration::from_secs(60);

impl WebhookService {
    /// Spawns the cleanup task, and one delivery task for each webhook, so that a slow target delays no other.
    pub(crate) fn spawn_tasks(self: &Arc<Self>, tasks: &TaskMonitor) {
        tokio::spawn(self.clone().run_cleanup());
        for webhook in &self.webhooks {
            let heartbeat =
                tasks.register_with_timeout("webhooks", REQUEST_TIMEOUT + STALL_TIMEOUT);
            tokio::spawn(self.clone().run_deliveries(webhook.clone(), heartbeat));
        }
    }

    async fn run_deliveries(self: Arc<Self>, webhook: Arc<Webhook>, heartbeat: Heartbeat) {
        let mut deliveries_enqueued = self.deliveries_enqueued.subscribe();
        loop {
            let result = self.attempt_due_deliveries(&webhook).await;
            heartbeat.record(&result);
            if !result.is_ok_and(|attempt_count| attempt_count > 0) {
                timeout(POLL_INTERVAL, deliveries_enqueued.changed()).await.ok();
            }
        }
    }

    /// Deletes the old records of successful deliveries. It is a separate task, because it can take minutes after a
    /// long outage.
    async fn run_cleanup(self: Arc<Self>) {
        loop {
            sleep(CLEANUP_INTERVAL).await;
            for webhook in &self.webhooks {
                if let Err(error) = self.store.delete_old_deliveries(webhook.name()).await {
                    tracing::warn!(webhook = %webhook.name(), %error, "cannot delete old deliveries");
                }
            }
        }
    }

    /// Attempts up to [`MAX_CONCURRENT_REQUESTS`] due deliveries, unless `webhook` is suspended. Returns their number.
    async fn attempt_due_deliveries(&self, webhook: &Webhook) -> store::Result<usize> {
        let suspension = self.store.get_webhook_suspension(webhook.name()).await?;
        match suspension.disabled_at {
            Some(_) => webhook.mark_disabled(),
            None => webhook.mark_enabled(),
        }
        if suspension.is_active() {
            return Ok(0);
        }
        let deliveries = self
            .store
            .lease_deliveries(webhook.name(), MAX_CONCURRENT_REQUESTS, DELIVERY_LEASE_DURATION)
            .await?;
        try_join_all(deliveries.iter().map(|delivery| self.attempt_delivery(webhook, delivery)))
            .await?;
        Ok(deliveries.len())
    }

    async fn attempt_delivery(
        &self,
        webhook: &Webhook,
        delivery: &LeasedDelivery,
    ) -> store::Result<()> {
        let response = webhook.post_entry(&delivery.entry).await;
        let jitter = rand::random_range(0.9..1.1);
        let RetryDecision { state, delay, suspension } =
            choose_disposition(response.as_ref().ok(), delivery.attempt_count, jitter);
        let description = match response {
            Ok(response) => response.status.to_string(),
            Err(error) => format!("{error:#}"),
        };
        if state == DeliveryState::Failed {
            tracing::error!(
                webhook = %webhook.name(),
                index = delivery.index,
                result = description,
                "a delivery has exhausted its retries"
            );
        }
        // The suspension is stored first, so that no host finds the delivery due while the webhook is still active.
        if let Some(suspension) = suspension {
            self.store.suspend_webhook(webhook.name(), suspension).await?;
        }
        let outcome = AttemptOutcome { state, retry_delay: delay, description: &description };
        self.store.record_delivery_attempt(webhook.name(), delivery, outcome).await
    }
}
