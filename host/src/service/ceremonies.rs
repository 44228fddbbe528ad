//! Creating and reading key ceremonies. The scheduler runs them.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use manyseal_charter::{Document, Proposal};
use manyseal_identity::{KeyId, ProposalId};

use super::{Result, ServiceError};
use crate::{
    scheduler::{CeremonyProgress, Scheduler},
    store::{CeremonyRecord, CharterChain, Store},
};

pub(crate) struct CeremonyService {
    pub store: Arc<Store>,
    pub charters: Arc<CharterChain>,
    pub scheduler: Arc<Scheduler>,
}

/// A ceremony's record, with the scheduler's in-memory state while the ceremony is open.
pub(crate) struct CeremonyReport {
    pub ceremony: CeremonyRecord,
    pub progress: Option<CeremonyProgress>,
}

impl CeremonyService {
    /// Creates the ceremony that `document` proposes unless it exists, and returns its id.
    pub(crate) async fn create_ceremony(&self, document: &Document) -> Result<ProposalId> {
        Proposal::from_document(document)
            .map_err(|error| ServiceError::new_invalid_field("body", error))?;
        let id = document.proposal_id();
        if self.store.get_ceremony(id).await?.is_none() {
            let charter = self.charters.latest();
            let proposal = charter.approve_proposal(document, Timestamp::now())?;
            // Only the refreshes that the scheduler proposes may lack endorsements.
            charter.require_quorum(document)?;
            self.store.create_ceremony(&proposal, document).await?;
            self.scheduler.wake_ceremonies();
        }
        Ok(id)
    }

    /// Returns the ceremony `id` once it is final, or in its current state after `timeout`.
    pub(crate) async fn wait_for_ceremony(
        &self,
        id: ProposalId,
        timeout: Duration,
    ) -> Result<CeremonyReport> {
        let waiter = self.scheduler.watch_job(id);
        if !self.get_ceremony(id).await?.state.is_final() {
            waiter.wait_for_outcome(timeout).await;
        }
        self.build_report(self.get_ceremony(id).await?).await
    }

    /// Returns the recent ceremonies of `key_id` and its first ceremony, highest epoch first.
    pub(crate) async fn list_ceremonies(&self, key_id: KeyId) -> Result<Vec<CeremonyReport>> {
        let mut reports = Vec::new();
        for ceremony in self.store.list_key_ceremonies(key_id).await? {
            reports.push(self.build_report(ceremony).await?);
        }
        Ok(reports)
    }

    async fn get_ceremony(&self, id: ProposalId) -> Result<CeremonyRecord> {
        self.store
            .get_ceremony(id)
            .await?
            .ok_or_else(|| ServiceError::new_unknown_id("id", "ceremony"))
    }

    async fn build_report(&self, ceremony: CeremonyRecord) -> Result<CeremonyReport> {
        let progress = self.scheduler.get_ceremony_progress(&ceremony).await?;
        Ok(CeremonyReport { ceremony, progress })
    }
}
