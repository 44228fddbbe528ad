//! Delivering the audit log's entries to the operator's targets, by the Standard Webhooks specification.

mod delivery;
mod retry;
mod webhook;

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use jiff::Timestamp;
use manyseal_ca::PrivateCa;
use manyseal_charter::Name;
use tokio::sync::watch;

pub(crate) use self::webhook::Webhook;
use crate::{
    settings::WebhookTarget,
    store::{
        self, DeliveryQuery, DeliveryRecord, DeliveryState, ReplayFilter, Store, Subscription,
    },
};

pub(crate) struct WebhookService {
    store: Arc<Store>,
    /// In order of name.
    webhooks: Vec<Arc<Webhook>>,
    /// Signalled when a delivery may have become due.
    deliveries_enqueued: watch::Sender<()>,
}

/// A webhook's settings, without its secret and its URL's path, and the state of its queue.
pub(crate) struct WebhookStatus {
    pub name: String,
    pub origin: String,
    pub events: Vec<String>,
    pub requester: Option<String>,
    pub pending_count: u64,
    pub failed_count: u64,
    pub disabled_at: Option<Timestamp>,
    pub paused_until: Option<Timestamp>,
}

impl WebhookService {
    pub(crate) fn new(
        store: Arc<Store>,
        targets: BTreeMap<Name, WebhookTarget>,
        private_ca: Option<&PrivateCa>,
    ) -> reqwest::Result<Self> {
        let webhooks = (targets.into_iter())
            .map(|(name, target)| Webhook::new(&name, target, private_ca).map(Arc::new))
            .collect::<reqwest::Result<_>>()?;
        Ok(Self { store, webhooks, deliveries_enqueued: watch::Sender::new(()) })
    }

    pub(crate) fn webhooks(&self) -> &[Arc<Webhook>] {
        &self.webhooks
    }

    pub(crate) fn find_webhook(&self, name: &str) -> Option<&Webhook> {
        self.webhooks.iter().find(|webhook| webhook.name() == name).map(Arc::as_ref)
    }

    pub(crate) fn list_subscriptions(&self) -> Vec<Subscription> {
        self.webhooks.iter().map(|webhook| webhook.subscription.clone()).collect()
    }

    /// Returns a warning for each webhook that is disabled. It makes no query.
    pub(crate) fn list_warnings(&self) -> Vec<String> {
        let disabled = self.webhooks.iter().filter(|webhook| webhook.is_disabled());
        let format_warning = |name| {
            format!(
                "webhook {name} is disabled, because its target answered 410 Gone; \
                 run `manyseal webhook resume {name}`, or remove it from the host's settings"
            )
        };
        disabled.map(|webhook| format_warning(webhook.name())).collect()
    }

    /// Makes each delivery task query its queue now.
    pub(crate) fn wake_delivery_tasks(&self) {
        self.deliveries_enqueued.send_replace(());
    }

    pub(crate) async fn list_statuses(&self) -> store::Result<Vec<WebhookStatus>> {
        let mut statuses = Vec::new();
        for webhook in &self.webhooks {
            statuses.push(self.get_status(webhook).await?);
        }
        Ok(statuses)
    }

    /// Ends the suspension of `webhook`, if it has one.
    pub(crate) async fn resume_webhook(&self, webhook: &Webhook) -> store::Result<WebhookStatus> {
        self.store.resume_webhook(webhook.name()).await?;
        webhook.mark_enabled();
        self.wake_delivery_tasks();
        self.get_status(webhook).await
    }

    pub(crate) async fn list_deliveries(
        &self,
        webhook: &Webhook,
        query: DeliveryQuery,
    ) -> store::Result<Vec<DeliveryRecord>> {
        self.store.list_deliveries(webhook.name(), query).await
    }

    /// Enqueues the entries in `indexes` that match the subscription of `webhook` and `filter`. Returns their number.
    pub(crate) async fn replay_entries(
        &self,
        webhook: &Webhook,
        indexes: Range<u64>,
        filter: ReplayFilter,
    ) -> store::Result<u64> {
        let enqueued_count =
            self.store.replay_entries(&webhook.subscription, indexes, filter).await?;
        self.wake_delivery_tasks();
        Ok(enqueued_count)
    }

    async fn get_status(&self, webhook: &Webhook) -> store::Result<WebhookStatus> {
        let name = webhook.name();
        let suspension = self.store.get_webhook_suspension(name).await?;
        Ok(WebhookStatus {
            name: name.into(),
            origin: webhook.target.url.0.origin().ascii_serialization(),
            events: webhook.target.events.iter().map(|pattern| pattern.0.clone()).collect(),
            requester: webhook.subscription.requester.clone(),
            pending_count: self.store.count_deliveries(name, DeliveryState::Pending).await?,
            failed_count: self.store.count_deliveries(name, DeliveryState::Failed).await?,
            disabled_at: suspension.disabled_at,
            paused_until: suspension.paused_until,
        })
    }
}
