//! The background task that turns received notifications into [`ClusterEvent`]s.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::mpsc,
    time::{sleep, timeout},
};

use super::{Cluster, ClusterEvent, ClusterListener, barrier::Barrier};
use crate::{
    store::{self, Notification, Topic},
    tasks::Heartbeat,
};

/// How often the task records a heartbeat while its queue is empty.
const IDLE_INTERVAL: Duration = Duration::from_secs(1);
const RETRY_DELAY: Duration = Duration::from_millis(300);

pub(super) enum DispatchCommand {
    Deliver(Notification),
    /// Check for jobs that have finished without a notification.
    PollJobs,
    /// Notifications may have been lost, so reload the state that they invalidate.
    Resynchronize,
}

pub(super) struct NotificationDispatcher<L> {
    pub cluster: Arc<Cluster>,
    pub listener: Arc<L>,
}

impl<L: ClusterListener> NotificationDispatcher<L> {
    /// Executes `commands` in order. After a failure it discards the queue and resynchronises, until that succeeds.
    pub(super) async fn run(
        self,
        mut commands: mpsc::UnboundedReceiver<DispatchCommand>,
        heartbeat: Heartbeat,
    ) {
        loop {
            let mut command = match timeout(IDLE_INTERVAL, commands.recv()).await {
                Ok(Some(command)) => command,
                Ok(None) => return,
                Err(_) => {
                    heartbeat.record_success();
                    continue;
                }
            };
            loop {
                let result = self.execute_command(command).await;
                heartbeat.record(&result);
                if result.is_ok() {
                    break;
                }
                sleep(RETRY_DELAY).await;
                while commands.try_recv().is_ok() {}
                command = DispatchCommand::Resynchronize;
            }
        }
    }

    async fn execute_command(&self, command: DispatchCommand) -> store::Result<()> {
        match command {
            DispatchCommand::Deliver(notification) => self.deliver_notification(notification).await,
            DispatchCommand::PollJobs => self.listener.handle_event(ClusterEvent::JobPollDue).await,
            DispatchCommand::Resynchronize => self.resynchronize_state().await,
        }
    }

    async fn deliver_notification(
        &self,
        Notification { topic, id }: Notification,
    ) -> store::Result<()> {
        let event = match topic {
            Topic::Barrier => {
                self.cluster.barriers.mark_barrier_reached(Barrier::from_notification_id(id));
                return Ok(());
            }
            Topic::FaultRecorded => {
                self.cluster.store.invalidate_cached_key(id.into());
                return Ok(());
            }
            Topic::CharterAdded => ClusterEvent::CharterAdded,
            Topic::KeyChanged => ClusterEvent::KeyChanged(id.into()),
            Topic::TokensChanged => ClusterEvent::TokensChanged,
            Topic::CosignatureStored => ClusterEvent::CosignatureStored,
            Topic::CeremonyCreated => ClusterEvent::CeremonyCreated,
            Topic::CeremonyFinished => ClusterEvent::CeremonyFinished(id.into()),
            Topic::SessionChanged => ClusterEvent::SessionChanged(id.into()),
            Topic::SessionFinished => ClusterEvent::SessionFinished(id.into()),
            Topic::SessionsTransferred => ClusterEvent::SessionsTransferred,
            Topic::ConsoleDataChanged | Topic::MembershipChanged => {
                ClusterEvent::ConsoleDataChanged
            }
        };
        self.listener.handle_event(event).await
    }

    /// Emits the events that lost notifications would have caused. That also satisfies every barrier that was
    /// issued before this call.
    async fn resynchronize_state(&self) -> store::Result<()> {
        let barrier = self.cluster.barriers.last_issued();
        self.listener.handle_event(ClusterEvent::CharterAdded).await?;
        for key_id in self.cluster.store.list_stale_cached_keys().await? {
            self.listener.handle_event(ClusterEvent::KeyChanged(key_id)).await?;
        }
        self.listener.handle_event(ClusterEvent::JobPollDue).await?;
        self.listener.handle_event(ClusterEvent::SessionsTransferred).await?;
        self.cluster.barriers.mark_barrier_reached(barrier);
        Ok(())
    }
}
