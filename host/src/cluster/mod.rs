//! Coordination between the hosts that share a database: leases, notifications and the placement of sessions.
//!
//! Each host has its own enclave, and its own connection to every daemon. Hosts communicate only through
//! PostgreSQL. This layer reports to the layers above it through [`ClusterListener`].

mod barrier;
mod host_state;
mod listener;
mod membership;
mod notifications;
mod placement;
mod publisher;

use std::{
    sync::{Arc, Mutex, RwLock},
    time::Instant,
};

use manyseal_identity::JobId;

use self::{barrier::BarrierTracker, placement::TransferCandidates, publisher::PublishQueue};
pub(crate) use self::{
    host_state::{Capability, HostState, JobStatus, Peer, Presence},
    listener::{ClusterEvent, ClusterListener, MembershipEvent},
    membership::Membership,
};
use crate::{
    store::{LEASE_DURATION, Store, StoreError, Subscription},
    sync::lock_shared,
};

#[derive(Debug, thiserror::Error)]
pub(crate) enum ClusterError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("this host did not receive its own barrier notification within {LEASE_DURATION:?}")]
    SyncTimeout,
}

/// This host's view of its peers, and its means of notifying them.
pub(crate) struct Cluster {
    store: Arc<Store>,
    /// The peers as of the last lease renewal.
    peers: RwLock<Arc<Vec<Peer>>>,
    /// When the current lease connection began to receive notifications. `None` while it is reconnecting.
    listening_since: Mutex<Option<Instant>>,
    transfer_candidates: Mutex<TransferCandidates>,
    publish_queue: PublishQueue,
    barriers: BarrierTracker,
}

impl Cluster {
    /// The cluster has no peers until [`Membership::join`] has returned.
    pub(crate) fn new(store: Arc<Store>) -> Self {
        Self {
            store,
            peers: RwLock::default(),
            listening_since: Mutex::default(),
            transfer_candidates: Mutex::default(),
            publish_queue: PublishQueue::default(),
            barriers: BarrierTracker::default(),
        }
    }

    /// Returns the other hosts that hold a lease, in order of number.
    pub(crate) fn peers(&self) -> Arc<Vec<Peer>> {
        lock_shared(&self.peers).clone()
    }

    pub(crate) fn has_peers(&self) -> bool {
        !lock_shared(&self.peers).is_empty()
    }

    /// Returns the status that a peer has published for the session or ceremony `job_id`.
    pub(crate) fn find_job_status(&self, job_id: JobId) -> Option<JobStatus> {
        self.peers().iter().find_map(|peer| peer.state.jobs.get(&job_id).cloned())
    }

    /// Returns `subscriptions` and then those of the peers, without duplicates. Any host may append the audit log
    /// entry that another host's webhook subscribes to.
    pub(crate) fn merge_subscriptions(
        &self,
        mut subscriptions: Vec<Subscription>,
    ) -> Vec<Subscription> {
        for subscription in self.peers().iter().flat_map(|peer| &peer.state.subscriptions) {
            if !subscriptions.contains(subscription) {
                subscriptions.push(subscription.clone());
            }
        }
        subscriptions
    }
}
