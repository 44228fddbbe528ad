//! The callers that wait for a job to end.

use std::{collections::HashMap, sync::Mutex, time::Duration};

use manyseal_identity::JobId;
use tokio::sync::watch;

use crate::{store::SessionRecord, sync::lock};

#[derive(Default)]
pub(super) struct Waiters {
    senders: Mutex<HashMap<JobId, watch::Sender<Option<SessionRecord>>>>,
    is_closed: watch::Sender<bool>,
}

/// A subscription to the outcome of one job.
pub(crate) struct Waiter<'a> {
    waiters: &'a Waiters,
    id: JobId,
    /// `None` only while the waiter is being dropped.
    receiver: Option<watch::Receiver<Option<SessionRecord>>>,
}

impl Waiters {
    pub(super) fn watch_job(&self, id: JobId) -> Waiter<'_> {
        let receiver = lock(&self.senders).entry(id).or_default().subscribe();
        Waiter { waiters: self, id, receiver: Some(receiver) }
    }

    pub(super) fn list_watched_jobs(&self) -> Vec<JobId> {
        lock(&self.senders).keys().copied().collect()
    }

    /// Makes every current and future waiter return at once.
    pub(super) fn close(&self) {
        self.is_closed.send_replace(true);
    }

    /// Must be called only after the outcome of job `id` is in the database. Passing the final
    /// `session` saves each waiter a query.
    pub(super) fn wake_waiters(&self, id: JobId, session: Option<SessionRecord>) {
        if let Some(sender) = lock(&self.senders).remove(&id) {
            sender.send_replace(session);
        }
    }
}

impl Waiter<'_> {
    /// Waits until the job ends, `timeout` elapses, or the host shuts down. Returns the final
    /// session if this host stored it. Otherwise the caller must read the job from the database.
    pub(crate) async fn wait_for_outcome(mut self, timeout: Duration) -> Option<SessionRecord> {
        let receiver = self.receiver.as_mut()?;
        let mut is_closed = self.waiters.is_closed.subscribe();
        tokio::select! {
            result = tokio::time::timeout(timeout, receiver.changed()) => result.ok()?.ok()?,
            _ = is_closed.wait_for(|is_closed| *is_closed) => return None,
        }
        receiver.borrow().clone()
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        let mut senders = lock(&self.waiters.senders);
        self.receiver = None;
        if senders.get(&self.id).is_some_and(watch::Sender::is_closed) {
            senders.remove(&self.id);
        }
    }
}
