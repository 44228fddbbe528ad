//! Waiting until this host has applied the changes that its peers have committed.
//!
//! PostgreSQL delivers notifications in commit order. A host therefore sends itself a numbered barrier, and has
//! handled every earlier notification once it handles that barrier.

use std::sync::atomic::{AtomicU64, Ordering};

use manyseal_identity::Digest;
use tokio::{sync::watch, time::timeout};

use super::{Cluster, ClusterError};
use crate::store::{LEASE_DURATION, Notification, Topic};

#[derive(Default)]
pub(super) struct BarrierTracker {
    last_issued: AtomicU64,
    last_reached: watch::Sender<Barrier>,
}

/// A barrier's sequence number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Barrier(u64);

impl Barrier {
    /// The id is the sequence number in big-endian order, padded with zeros.
    fn to_notification(self) -> Notification {
        let mut id = [0; 32];
        id[..8].copy_from_slice(&self.0.to_be_bytes());
        Notification { topic: Topic::Barrier, id: Digest(id) }
    }

    pub(super) fn from_notification_id(id: Digest) -> Self {
        Self(id.0.first_chunk().map_or(0, |&bytes| u64::from_be_bytes(bytes)))
    }
}

impl BarrierTracker {
    fn issue_barrier(&self) -> Barrier {
        Barrier(self.last_issued.fetch_add(1, Ordering::Relaxed) + 1)
    }

    pub(super) fn last_issued(&self) -> Barrier {
        Barrier(self.last_issued.load(Ordering::Relaxed))
    }

    /// Wakes the callers that wait for `barrier` or an earlier one.
    pub(super) fn mark_barrier_reached(&self, barrier: Barrier) {
        self.last_reached.send_modify(|reached| *reached = barrier.max(*reached));
    }

    async fn wait_until_reached(&self, barrier: Barrier) {
        self.last_reached.subscribe().wait_for(|&reached| reached >= barrier).await.ok();
    }
}

impl Cluster {
    /// Returns once this host has loaded every charter and key that a peer had committed before the call. Without
    /// peers it returns immediately.
    pub(crate) async fn synchronize(&self) -> Result<(), ClusterError> {
        if !self.has_peers() {
            return Ok(());
        }
        let barrier = self.barriers.issue_barrier();
        self.store.publish_notifications(&[barrier.to_notification()]).await?;
        timeout(LEASE_DURATION, self.barriers.wait_until_reached(barrier))
            .await
            .map_err(|_| ClusterError::SyncTimeout)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn releases_only_earlier_barriers() {
        let tracker = BarrierTracker::default();
        let [first, second, third] = [(); 3].map(|()| tracker.issue_barrier());
        let is_reached = |barrier| tracker.wait_until_reached(barrier).now_or_never().is_some();
        assert!(!is_reached(first));

        tracker.mark_barrier_reached(Barrier::from_notification_id(second.to_notification().id));
        tracker.mark_barrier_reached(first);
        assert_eq!([first, second, third].map(is_reached), [true, true, false]);
    }
}
