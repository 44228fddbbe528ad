//! The in-memory state of a round that is open at this host.

use std::sync::Arc;

use manyseal_identity::Party;
use manyseal_sums::{Aggregator, Cohort, RoundId, Step, assisted::NodeList};
use tokio::{
    sync::{Mutex, Notify, watch},
    time::{Instant, timeout_at},
};

use crate::store::RoundRowId;

pub(super) struct ActiveRound {
    pub id: RoundId,
    pub row_id: RoundRowId,
    pub cohort: Arc<Cohort>,
    /// Present in the `assisted` protocol.
    pub nodes: Option<AssistingNodes>,
    /// `None` once the last step has closed.
    pub aggregator: Mutex<Option<Aggregator>>,
    pub progress: watch::Sender<RoundProgress>,
    pub message_accepted: Notify,
    /// Signalled to close the first step before its deadline.
    pub close_requested: Notify,
}

pub(super) struct AssistingNodes {
    pub node_list: NodeList,
    /// In the order of the keys in `node_list`.
    pub parties: Vec<Party>,
}

#[derive(Default)]
pub(super) struct RoundProgress {
    pub closed_steps: Vec<Step>,
    /// True once the round's outcome has been stored.
    pub is_finished: bool,
}

impl ActiveRound {
    pub(super) fn node_list(&self) -> Option<&NodeList> {
        self.nodes.as_ref().map(|nodes| &nodes.node_list)
    }

    /// Returns the assisting nodes, of which the other protocols have none.
    pub(super) fn node_parties(&self) -> &[Party] {
        self.nodes.as_ref().map_or(&[], |nodes| &nodes.parties)
    }

    pub(super) fn is_in_first_step(&self) -> bool {
        self.progress.borrow().closed_steps.is_empty()
    }

    /// Returns when the round has finished, or at `deadline`.
    pub(super) async fn wait_until_finished(&self, deadline: Instant) {
        let mut progress = self.progress.subscribe();
        timeout_at(deadline, progress.wait_for(|progress| progress.is_finished)).await.ok();
    }

    /// Returns true once `step` has closed. Returns false if the round has finished, or at `deadline`.
    pub(super) async fn wait_until_step_closed(&self, step: Step, deadline: Instant) -> bool {
        let mut progress = self.progress.subscribe();
        let change = progress
            .wait_for(|progress| progress.is_finished || progress.closed_steps.contains(&step));
        matches!(timeout_at(deadline, change).await, Ok(Ok(progress)) if !progress.is_finished)
    }
}
