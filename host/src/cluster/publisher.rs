//! Publishing the notifications that no database trigger sends.
//!
//! They are best-effort: a peer that misses one detects the change by polling, within a second.

use std::{
    mem,
    sync::{Arc, Mutex},
};

use manyseal_identity::RequestId;
use tokio::sync::Notify;

use super::Cluster;
use crate::{
    store::{Notification, Topic},
    sync::lock,
};

#[derive(Default)]
pub(super) struct PublishQueue {
    notifications: Mutex<Vec<Notification>>,
    wakeup: Notify,
}

impl Cluster {
    /// Notifies the peers that the session's final state has been committed.
    pub(crate) fn publish_session_finished(&self, session_id: RequestId) {
        self.enqueue_notification(Notification {
            topic: Topic::SessionFinished,
            id: session_id.to_digest(),
        });
    }

    /// Makes the peers send the session to their daemons again.
    pub(crate) fn publish_session_changed(&self, session_id: RequestId) {
        self.enqueue_notification(Notification {
            topic: Topic::SessionChanged,
            id: session_id.to_digest(),
        });
    }

    pub(super) fn enqueue_notification(&self, notification: Notification) {
        if self.has_peers() {
            lock(&self.publish_queue.notifications).push(notification);
            self.publish_queue.wakeup.notify_one();
        }
    }

    /// The background task that publishes the queued notifications, all of them in one transaction.
    pub(crate) async fn run_publisher(self: Arc<Self>) {
        loop {
            self.publish_queue.wakeup.notified().await;
            let notifications = mem::take(&mut *lock(&self.publish_queue.notifications));
            self.store.publish_notifications(&notifications).await.ok();
        }
    }
}
