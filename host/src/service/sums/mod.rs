//! Private sums.
//!
//! An open round is owned by the host that opened it, which keeps its running sum in memory. The round's messages
//! are stored in the database.

mod active_round;
mod downloads;
mod driver;
mod node_client;
mod node_selection;
mod proof_audit;
mod rounds;
mod uploads;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use manyseal_console::ConsoleSite;
use manyseal_identity::{CohortId, Party};
use manyseal_sums::{Cohort, RoundId};
use manyseal_wire::SumResponse;
use tokio::sync::Semaphore;

use self::{active_round::ActiveRound, node_client::NodeClient};
pub(crate) use self::{downloads::StepQuery, proof_audit::AuditReport, rounds::RoundOptions};
use super::{Result, ServiceError};
use crate::{
    relay::{Attestor, Relay, SumListener},
    store::{CharterChain, CohortRecord, Store},
    sync::lock,
};

pub(crate) struct SumDependencies {
    pub store: Arc<Store>,
    pub charters: Arc<CharterChain>,
    pub relay: Arc<Relay>,
    pub attestor: Arc<Attestor>,
    pub site: Arc<ConsoleSite>,
}

pub(crate) struct SumService {
    store: Arc<Store>,
    attestor: Arc<Attestor>,
    site: Arc<ConsoleSite>,
    nodes: NodeClient,
    active_rounds: Mutex<HashMap<RoundId, Arc<ActiveRound>>>,
    /// Held while a round is being opened.
    open_lock: tokio::sync::Mutex<()>,
    /// Held while a proof is being sent to a key's members.
    audit_lock: tokio::sync::Mutex<()>,
    /// One permit for each mebibyte of the messages that are being received.
    upload_budget: Semaphore,
}

impl SumService {
    pub(crate) fn new(dependencies: SumDependencies) -> Self {
        let SumDependencies { store, charters, relay, attestor, site } = dependencies;
        Self {
            store,
            attestor,
            site,
            nodes: NodeClient::new(relay, charters),
            active_rounds: Mutex::default(),
            open_lock: Default::default(),
            audit_lock: Default::default(),
            upload_budget: Semaphore::new(uploads::UPLOAD_BUDGET_MIB),
        }
    }

    /// Registering the same cohort again changes nothing.
    pub(crate) async fn create_cohort(&self, cohort: &Cohort) -> Result<CohortRecord> {
        Ok(self.store.save_cohort(cohort).await?)
    }

    pub(crate) async fn get_cohort(&self, id: CohortId) -> Result<Cohort> {
        self.store
            .get_cohort(id)
            .await?
            .ok_or_else(|| ServiceError::new_unknown_id("cohort", "cohort"))
    }

    /// Returns the newest `limit` cohorts, newest first.
    pub(crate) async fn list_cohorts(&self, limit: usize) -> Result<Vec<CohortRecord>> {
        Ok(self.store.list_cohorts(limit).await?)
    }

    fn find_active_round(&self, id: RoundId) -> Option<Arc<ActiveRound>> {
        lock(&self.active_rounds).get(&id).cloned()
    }
}

impl SumListener for SumService {
    fn handle_sum_reply(&self, node: Party, reply: SumResponse) {
        self.nodes.handle_reply(node, reply);
    }
}
