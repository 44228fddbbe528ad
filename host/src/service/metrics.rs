//! Collecting the gauges of a Prometheus scrape. No label contains text that a caller controls.

use std::{sync::Arc, time::Instant};

use prometheus_client::{
    encoding::text,
    metrics::{
        family::Family,
        gauge::{ConstGauge, Gauge},
    },
    registry::Registry,
};

use super::{audit::AuditService, status::StatusReport, webhooks::WebhookService};
use crate::{
    metrics::{Labels, Metrics},
    store::{self, CharterChain, DeliveryState, Store},
    tasks::TaskMonitor,
};

pub(crate) struct MetricsDependencies {
    pub metrics: Arc<Metrics>,
    pub store: Arc<Store>,
    pub charters: Arc<CharterChain>,
    pub audit: Arc<AuditService>,
    pub webhooks: Arc<WebhookService>,
    pub tasks: Arc<TaskMonitor>,
}

pub(crate) struct MetricsService {
    metrics: Arc<Metrics>,
    store: Arc<Store>,
    charters: Arc<CharterChain>,
    audit: Arc<AuditService>,
    webhooks: Arc<WebhookService>,
    tasks: Arc<TaskMonitor>,
}

/// The registry of one scrape.
struct ScrapeRegistry(Registry);

/// A registered gauge that has one series for each value of `label`.
struct LabelledGauge {
    family: Family<Labels, Gauge>,
    label: &'static str,
}

impl MetricsService {
    pub(crate) fn new(dependencies: MetricsDependencies) -> Self {
        let MetricsDependencies { metrics, store, charters, audit, webhooks, tasks } = dependencies;
        Self { metrics, store, charters, audit, webhooks, tasks }
    }

    /// Returns all metrics in the OpenMetrics text format. Those that need a query are omitted while the database
    /// is unavailable.
    pub(crate) async fn encode_metrics(&self, status: &StatusReport) -> String {
        let mut scrape = ScrapeRegistry(Registry::with_prefix("manyseal"));
        self.metrics.register_families(&mut scrape.0);
        add_daemon_gauges(&mut scrape, status);
        self.add_task_gauges(&mut scrape);
        let is_database_up = self.add_database_gauges(&mut scrape).await.is_ok();
        scrape.add_gauge(
            "database_up",
            "Whether the database responds to queries",
            is_database_up.into(),
        );
        add_status_gauges(&mut scrape, status);

        let mut encoded = String::new();
        text::encode(&mut encoded, &scrape.0).expect("writing to a `String` cannot fail");
        encoded
    }

    fn add_task_gauges(&self, scrape: &mut ScrapeRegistry) {
        let task_up = scrape.add_labelled_gauge(
            "task_up",
            "Whether the background task makes progress",
            "task",
        );
        for (name, is_healthy) in self.tasks.get_health(Instant::now()) {
            task_up.set_value(name, is_healthy.into());
        }
        let help = "Whether the webhook is disabled after a 410 response";
        let webhook_disabled = scrape.add_labelled_gauge("webhook_disabled", help, "webhook");
        for webhook in self.webhooks.webhooks() {
            webhook_disabled.set_value(webhook.name(), webhook.is_disabled().into());
        }
    }

    async fn add_database_gauges(&self, scrape: &mut ScrapeRegistry) -> store::Result<()> {
        let session_count = self.store.count_open_sessions().await?;
        scrape.add_gauge(
            "open_sessions",
            "Sessions that are not in a final state",
            session_count as i64,
        );

        let head = self.audit.get_log_head().await?;
        let charter = self.charters.latest();
        scrape.add_gauge("log_entries", "Entries in the audit log", head.size as i64);
        let help = "Audit log entries that the daemon has co-signed";
        let cosigned = scrape.add_labelled_gauge("log_entries_cosigned", help, "daemon");
        for cosignature in &head.cosignatures {
            cosigned
                .set_value(&charter.get_daemon_name(cosignature.daemon), cosignature.size as i64);
        }

        for state in [DeliveryState::Pending, DeliveryState::Failed] {
            let mut counts = Vec::new();
            for webhook in self.webhooks.webhooks() {
                counts.push((
                    webhook.name(),
                    self.store.count_deliveries(webhook.name(), state).await?,
                ));
            }
            let help = format!("The webhook's {state} deliveries");
            let deliveries =
                scrape.add_labelled_gauge(&format!("deliveries_{state}"), &help, "webhook");
            for (name, count) in counts {
                deliveries.set_value(name, count as i64);
            }
        }
        Ok(())
    }
}

fn add_daemon_gauges(scrape: &mut ScrapeRegistry, status: &StatusReport) {
    let online = scrape.add_labelled_gauge(
        "daemon_online",
        "Whether the daemon has accepted the enclave",
        "daemon",
    );
    let connected =
        scrape.add_labelled_gauge("daemon_connected", "Whether the daemon is connected", "daemon");
    for daemon in status.members.iter().chain(&status.parties) {
        online.set_value(daemon.name.as_str(), daemon.is_online.into());
        connected.set_value(daemon.name.as_str(), daemon.is_connected.into());
    }
}

fn add_status_gauges(scrape: &mut ScrapeRegistry, status: &StatusReport) {
    scrape.add_gauge(
        "enclave_online",
        "Whether the enclave is connected",
        status.is_enclave_connected.into(),
    );
    let host_count = status.peers.len() as i64 + 1;
    scrape.add_gauge(
        "hosts",
        "Hosts that hold a lease on this database, including this host",
        host_count,
    );
    scrape.add_gauge("warnings", "Warnings in /v1/status", status.warnings.len() as i64);
    let charter_expiry = status.charter.expires_at.as_second();
    scrape.add_gauge(
        "charter_expiry_seconds",
        "Unix time at which the charter expires",
        charter_expiry,
    );
    if let Some(report) = &status.enclave_report {
        let help = "Unix time at which the enclave's collateral expires";
        scrape.add_gauge("collateral_expiry_seconds", help, report.valid_until.as_second());
    }
}

impl ScrapeRegistry {
    fn add_gauge(&mut self, name: &str, help: &str, value: i64) {
        self.0.register(name, help, ConstGauge::new(value));
    }

    fn add_labelled_gauge(&mut self, name: &str, help: &str, label: &'static str) -> LabelledGauge {
        let family = Family::<Labels, Gauge>::default();
        self.0.register(name, help, family.clone());
        LabelledGauge { family, label }
    }
}

impl LabelledGauge {
    fn set_value(&self, label_value: &str, value: i64) {
        self.family.get_or_create(&vec![(self.label, label_value.into())]).set(value);
    }
}
