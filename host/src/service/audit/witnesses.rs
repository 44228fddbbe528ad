//! The host's side of witnessing: sending daemons the log's checkpoints, and storing their responses.

use std::sync::atomic::Ordering;

use futures_util::future::BoxFuture;
use manyseal_charter::Cosignature;
use manyseal_identity::Fingerprint;
use manyseal_wire::CheckpointUpdate;

use super::AuditService;
use crate::{relay::AuditLogListener, store, sync::lock};

impl AuditService {
    /// Wakes the requests that wait for a receipt.
    pub(crate) fn notify_cosignature_stored(&self) {
        self.cosignature_stored.send_replace(());
    }

    /// Returns a warning for each daemon that has raised an alarm.
    pub(crate) fn list_warnings(&self) -> Vec<String> {
        let charter = self.charters.latest();
        let format_warning = |&daemon| {
            let name = charter.get_daemon_name(daemon);
            format!("{name} reports that the audit log has forked or been rolled back")
        };
        lock(&self.alarmed_daemons).iter().map(format_warning).collect()
    }

    /// Returns the current checkpoint with a consistency proof from size `since`, or `None` if the log is empty.
    /// It reads the size from the database, because a daemon would report a stale cached size as a rollback.
    async fn build_checkpoint_update(&self, since: u64) -> store::Result<Option<CheckpointUpdate>> {
        let size = self.store.get_log_size().await?;
        let (checkpoint, proof) = (self.store)
            .query_merkle_tree(|nodes| {
                (nodes.compute_checkpoint(size), nodes.prove_consistency(since, size))
            })
            .await?;
        let checkpoint = checkpoint.filter(|_| size > 0);
        Ok(checkpoint.map(|log| CheckpointUpdate {
            previous_size: since,
            log,
            proof: proof.unwrap_or_default(),
        }))
    }

    /// Stores `cosignature` if it verifies and names this log's root and a known charter. Any other would invalidate
    /// every receipt and export that included it.
    async fn save_valid_cosignature(&self, cosignature: &Cosignature) -> store::Result<()> {
        let size = cosignature.size.min(self.store.get_log_size().await?);
        let expected_checkpoint =
            self.store.query_merkle_tree(|nodes| nodes.compute_checkpoint(size)).await?;
        let signed_charter =
            self.charters.find(|charter| Some(charter.into()) == cosignature.charter);
        if size > 0
            && expected_checkpoint == Some(cosignature.to_checkpoint())
            && signed_charter.is_some()
            && cosignature.verify_signature(&self.charters.latest())
        {
            self.store.save_cosignature(cosignature).await?;
            self.notify_cosignature_stored();
        }
        Ok(())
    }
}

impl AuditLogListener for AuditService {
    fn cached_log_size(&self) -> u64 {
        self.cached_log_size.load(Ordering::Relaxed)
    }

    fn get_checkpoint_update(
        &self,
        since: u64,
    ) -> BoxFuture<'_, store::Result<Option<CheckpointUpdate>>> {
        Box::pin(self.build_checkpoint_update(since))
    }

    fn handle_cosignature<'a>(
        &'a self,
        cosignature: &'a Cosignature,
    ) -> BoxFuture<'a, store::Result<()>> {
        Box::pin(self.save_valid_cosignature(cosignature))
    }

    fn has_alarm(&self, daemon: Fingerprint) -> bool {
        lock(&self.alarmed_daemons).contains(&daemon)
    }

    fn raise_alarm(&self, daemon: Fingerprint) {
        if lock(&self.alarmed_daemons).insert(daemon) {
            self.site.increment_revision();
        }
    }

    fn clear_alarm(&self, daemon: Fingerprint) {
        if lock(&self.alarmed_daemons).remove(&daemon) {
            self.site.increment_revision();
        }
    }
}
