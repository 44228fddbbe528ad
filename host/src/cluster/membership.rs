//! The background task that renews this host's lease and receives notifications.

use std::{convert::Infallible, mem, sync::Arc, time::Duration};

use tokio::{
    sync::mpsc,
    time::{Instant, sleep, timeout_at},
};

use super::{
    Cluster, ClusterListener, HostState, MembershipEvent, Peer,
    notifications::{DispatchCommand, NotificationDispatcher},
};
use crate::{
    store::{self, HostLease, Topic},
    sync::{lock, lock_exclusive},
    tasks::{Heartbeat, TaskMonitor},
};

const RENEWAL_INTERVAL: Duration = Duration::from_millis(500);
/// The delay before each attempt to rejoin. The previous connection holds the host's number until it has closed.
const REJOIN_DELAY: Duration = Duration::from_millis(250);

/// This host's lease. It expires unless [`Self::run`] is running.
pub(crate) struct Membership<L> {
    cluster: Arc<Cluster>,
    listener: Arc<L>,
    lease: HostLease,
}

impl<L: ClusterListener> Membership<L> {
    /// Acquires a host number and its lease, and loads the peers into `cluster`.
    pub(crate) async fn join(cluster: Arc<Cluster>, listener: Arc<L>) -> store::Result<Self> {
        let lease = cluster.store.acquire_host_lease().await?;
        let mut membership = Self { cluster, listener, lease };
        membership.renew_lease().await?;
        Ok(membership)
    }

    /// Renews the lease indefinitely, and rejoins after a failure. The caller must spawn it on a thread that serves
    /// no requests, so that load cannot delay a renewal.
    pub(crate) async fn run(mut self, tasks: Arc<TaskMonitor>) {
        let cluster = self.cluster.clone();
        let listener = self.listener.clone();
        // Handling a notification needs pooled connections, for which the renewal must not wait.
        let (commands, receiver) = mpsc::unbounded_channel();
        let dispatcher =
            NotificationDispatcher { cluster: cluster.clone(), listener: listener.clone() };
        tokio::spawn(dispatcher.run(receiver, tasks.register("notifications")));
        let heartbeat = tasks.register("database_listener");
        loop {
            let Err(error) = self.hold_lease(&commands, &heartbeat).await;
            *lock(&cluster.listening_since) = None;
            tracing::warn!(
                error = format!("{error:#}"),
                "lost the database connection that holds the lease"
            );
            let previous_number = cluster.store.host_number();
            self = loop {
                sleep(REJOIN_DELAY).await;
                if let Ok(membership) = Self::join(cluster.clone(), listener.clone()).await {
                    break membership;
                }
            };
            let number = cluster.store.host_number();
            if number != previous_number {
                tracing::info!(%number, %previous_number, "rejoined under another host number");
                listener.handle_membership_event(MembershipEvent::HostNumberChanged);
            }
        }
    }

    /// Alternates between forwarding notifications and renewing the lease. On failure it drops the connection.
    async fn hold_lease(
        mut self,
        commands: &mpsc::UnboundedSender<DispatchCommand>,
        heartbeat: &Heartbeat,
    ) -> anyhow::Result<Infallible> {
        commands.send(DispatchCommand::Resynchronize)?;
        *lock(&self.cluster.listening_since) = Some(Instant::now().into_std());
        loop {
            let renewal_time = Instant::now() + RENEWAL_INTERVAL;
            while Instant::now() < renewal_time
                && let Ok(received) =
                    timeout_at(renewal_time, self.lease.receive_notification()).await
            {
                let notification = received?;
                commands.send(DispatchCommand::Deliver(notification))?;
                if notification.topic == Topic::MembershipChanged {
                    break;
                }
            }
            // A host ignores the notifications of its own writes, so its caches would miss an in-doubt commit.
            if self.cluster.store.has_in_doubt_write() {
                commands.send(DispatchCommand::Resynchronize)?;
            }
            // A peer can crash between committing a final state and publishing its notification.
            if self.cluster.has_peers() {
                commands.send(DispatchCommand::PollJobs)?;
            }
            self.renew_lease().await?;
            heartbeat.record_success();
        }
    }

    /// Publishes this host's state, replaces the cluster's list of peers, and reports the differences.
    async fn renew_lease(&mut self) -> store::Result<()> {
        let encoded_state = manyseal_wire::encode_frame(&self.build_host_state());
        let records = self.lease.renew(encoded_state).await?;
        let peers = Arc::new(Vec::from_iter(records.into_iter().map(Peer::from)));
        let previous_peers = mem::replace(&mut *lock_exclusive(&self.cluster.peers), peers.clone());

        let peer_numbers = list_numbers(&peers);
        if peer_numbers != list_numbers(&previous_peers) {
            tracing::info!(peers = ?peer_numbers, "the set of hosts has changed");
            self.listener.handle_membership_event(MembershipEvent::PeersChanged);
        }
        if has_job_progressed(&previous_peers, &peers) {
            self.listener.handle_membership_event(MembershipEvent::PeerJobProgressed);
        }
        Ok(())
    }

    fn build_host_state(&self) -> HostState {
        let jobs = if self.cluster.has_peers() {
            self.listener.list_job_statuses()
        } else {
            Default::default()
        };
        HostState {
            presence: self.listener.get_presence(),
            jobs,
            subscriptions: self.listener.list_subscriptions(),
        }
    }
}

fn list_numbers(peers: &[Peer]) -> Vec<i32> {
    peers.iter().map(|peer| peer.number.0).collect()
}

/// Returns true if the members that have responded to any job in `peers` differ from those in `previous_peers`.
fn has_job_progressed(previous_peers: &[Peer], peers: &[Peer]) -> bool {
    peers.iter().flat_map(|peer| &peer.state.jobs).any(|(job_id, status)| {
        let previous = previous_peers.iter().find_map(|peer| peer.state.jobs.get(job_id));
        previous.map_or(&[][..], |previous| &previous.responded) != status.responded
    })
}
