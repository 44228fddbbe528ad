//! The audit log: appending its entries, collecting the daemons' co-signatures, and building receipts.

mod appender;
mod receipt;
mod witnesses;

use std::{
    collections::BTreeSet,
    ops::Range,
    sync::{Arc, Mutex, atomic::AtomicU64},
};

use manyseal_charter::Cosignature;
use manyseal_console::ConsoleSite;
use manyseal_identity::Fingerprint;
use tokio::sync::watch;

use super::webhooks::WebhookService;
use crate::{
    cluster::Cluster,
    metrics::Metrics,
    shutdown::Shutdown,
    store::{self, CharterChain, Store},
};

pub(crate) struct AuditDependencies {
    pub store: Arc<Store>,
    pub charters: Arc<CharterChain>,
    pub cluster: Arc<Cluster>,
    pub webhooks: Arc<WebhookService>,
    pub metrics: Arc<Metrics>,
    pub site: Arc<ConsoleSite>,
    pub shutdown: Arc<Shutdown>,
}

pub(crate) struct AuditService {
    store: Arc<Store>,
    charters: Arc<CharterChain>,
    cluster: Arc<Cluster>,
    webhooks: Arc<WebhookService>,
    metrics: Arc<Metrics>,
    site: Arc<ConsoleSite>,
    shutdown: Arc<Shutdown>,
    /// The log's size at the appender's last iteration.
    cached_log_size: AtomicU64,
    /// Signalled when any host has stored a co-signature.
    cosignature_stored: watch::Sender<()>,
    /// The daemons that report that the log has forked or been rolled back.
    alarmed_daemons: Mutex<BTreeSet<Fingerprint>>,
}

pub(crate) struct LogHead {
    pub size: u64,
    /// The latest co-signature of each daemon that the current charter lists.
    pub cosignatures: Vec<Cosignature>,
}

impl AuditService {
    pub(crate) fn new(dependencies: AuditDependencies) -> Self {
        let AuditDependencies { store, charters, cluster, webhooks, metrics, site, shutdown } =
            dependencies;
        Self {
            store,
            charters,
            cluster,
            webhooks,
            metrics,
            site,
            shutdown,
            cached_log_size: AtomicU64::default(),
            cosignature_stored: watch::Sender::default(),
            alarmed_daemons: Mutex::default(),
        }
    }

    pub(crate) async fn get_log_head(&self) -> store::Result<LogHead> {
        let charter = self.charters.latest();
        let mut cosignatures = self.store.list_latest_cosignatures().await?;
        cosignatures.retain(|cosignature| charter.find_daemon(cosignature.daemon).is_some());
        Ok(LogHead { size: self.store.get_log_size().await?, cosignatures })
    }

    /// Returns the JSON line of each entry whose index is in `indexes`.
    pub(crate) async fn list_entries(&self, indexes: Range<u64>) -> store::Result<Vec<String>> {
        self.store.list_log_entries(indexes).await
    }
}
