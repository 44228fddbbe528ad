//! The state and the handles that the backends share.

use std::{
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use tokio::{sync::Notify, time::timeout};

use super::{
    ceremony::CeremonyState, committee::CommitteeState, p1::P1State, queue_limits::QueueLimits,
    waiters::Waiters,
};
use crate::{
    cluster::Cluster,
    relay::Relay,
    store::{CharterChain, Store},
    sync::lock,
};

/// The backends share their state machines, because the end of a job in one backend affects the
/// others: a ceremony, for example, invalidates a committee's input shares.
pub(super) struct Context {
    pub store: Arc<Store>,
    pub cluster: Arc<Cluster>,
    pub relay: Arc<Relay>,
    pub charters: Arc<CharterChain>,
    pub p1: BackendCell<P1State>,
    pub committees: BackendCell<CommitteeState>,
    pub ceremonies: BackendCell<CeremonyState>,
    pub waiters: Waiters,
    pub queue_limits: QueueLimits,
}

/// A backend's state machine, with the signal that wakes the backend's polling task.
#[derive(Default)]
pub(super) struct BackendCell<S> {
    state: Mutex<S>,
    wakeup: Notify,
}

impl<S> BackendCell<S> {
    /// A caller that also locks the relay must lock the relay first.
    pub(super) fn lock(&self) -> MutexGuard<'_, S> {
        lock(&self.state)
    }

    /// Schedules a poll. If a poll is in progress, another follows it immediately.
    pub(super) fn wake(&self) {
        self.wakeup.notify_one();
    }

    /// Returns after a call of [`Self::wake`], or after `max_wait`.
    pub(super) async fn wait_for_wakeup(&self, max_wait: Duration) {
        timeout(max_wait, self.wakeup.notified()).await.ok();
    }
}
