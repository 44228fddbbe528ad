//! The state that the connection to one host shares with the console and the control socket.

use std::{
    collections::HashMap,
    sync::{Mutex, MutexGuard, mpsc::SyncSender},
    time::Instant,
};

use jiff::{SignedDuration, Timestamp};

use manyseal_charter::Invitation;
use manyseal_identity::Digest;
use manyseal_wire::{DaemonToHost, DisconnectReason, HEARTBEAT_INTERVAL, KeyInventory};
use tokio::sync::{mpsc, oneshot};

use crate::{HostRoute, daemon::EnclaveStatus, lock_mutex};

/// A tenth of the default request window of `manyseal sign`.
const CLOCK_TOLERANCE: SignedDuration = SignedDuration::from_secs(30);
const FRAME_QUEUE_CAPACITY: usize = 64;
const INVENTORY_QUERY_ATTEMPTS: usize = 3;

pub(crate) type InvitationResponse = Result<Invitation, String>;

pub(crate) struct HostHandle {
    pub route: HostRoute,
    frame_sender: mpsc::Sender<DaemonToHost>,
    /// For each invitation token, the caller that waits for the host's response.
    invitation_waiters: Mutex<HashMap<Digest, oneshot::Sender<InvitationResponse>>>,
    inventory_waiters: Mutex<Vec<SyncSender<KeyInventory>>>,
    status: Mutex<ConnectionStatus>,
}

impl HostHandle {
    /// Returns the handle and the receiver of the frames that it queues for the host.
    pub(crate) fn new(route: HostRoute) -> (Self, mpsc::Receiver<DaemonToHost>) {
        let (frame_sender, frame_receiver) = mpsc::channel(FRAME_QUEUE_CAPACITY);
        let handle = Self {
            route,
            frame_sender,
            invitation_waiters: Mutex::default(),
            inventory_waiters: Mutex::default(),
            status: Mutex::default(),
        };
        (handle, frame_receiver)
    }

    pub(crate) fn lock_status(&self) -> MutexGuard<'_, ConnectionStatus> {
        lock_mutex(&self.status)
    }

    pub(crate) fn is_connected(&self) -> bool {
        matches!(self.lock_status().link, LinkState::Connected(_))
    }

    /// Queues `frame` for the host. Returns false, and drops `frame`, if the queue is full.
    pub(crate) fn send_frame(&self, frame: DaemonToHost) -> bool {
        self.frame_sender.try_send(frame).is_ok()
    }

    /// Queues `frame`, blocking while the queue is full. Must not run on the connection's thread.
    pub(crate) fn send_frame_blocking(&self, frame: DaemonToHost) {
        self.frame_sender.blocking_send(frame).ok();
    }

    pub(crate) fn query_invitation(
        &self,
        token: Digest,
        frame: DaemonToHost,
    ) -> oneshot::Receiver<InvitationResponse> {
        let (waiter, response) = oneshot::channel();
        let mut invitation_waiters = lock_mutex(&self.invitation_waiters);
        if self.send_frame(frame) {
            invitation_waiters.retain(|_, waiter| !waiter.is_closed());
            invitation_waiters.insert(token, waiter);
        }
        response
    }

    pub(crate) fn handle_invitation_response(&self, token: Digest, response: InvitationResponse) {
        if let Some(waiter) = lock_mutex(&self.invitation_waiters).remove(&token) {
            waiter.send(response).ok();
        }
    }

    /// Queries the host's key inventory, with up to three attempts, because the host responds to
    /// only four queries a second. Returns `None` if all attempts time out.
    pub(crate) fn query_key_inventory(&self) -> Option<KeyInventory> {
        let (waiter, response) = std::sync::mpsc::sync_channel(1);
        lock_mutex(&self.inventory_waiters).push(waiter);
        for _ in 0..INVENTORY_QUERY_ATTEMPTS {
            self.send_frame(DaemonToHost::KeyInventory);
            if let Ok(inventory) = response.recv_timeout(HEARTBEAT_INTERVAL) {
                return Some(inventory);
            }
        }
        None
    }

    pub(crate) fn handle_key_inventory(&self, inventory: KeyInventory) {
        for waiter in lock_mutex(&self.inventory_waiters).drain(..) {
            waiter.try_send(inventory.clone()).ok();
        }
    }
}

/// The most recently observed status of the connection to one host.
#[derive(Clone, Default)]
pub(crate) struct ConnectionStatus {
    pub link: LinkState,
    pub clock_sample: Option<ClockSample>,
    pub displaced_at: Option<Instant>,
}

/// The local time and the host's time when a heartbeat arrived.
#[derive(Clone, Copy)]
pub(crate) struct ClockSample {
    pub local_time: Timestamp,
    pub host_time: Timestamp,
}

#[derive(Clone, Default)]
pub(crate) enum LinkState {
    #[default]
    Connecting,
    Paused,
    Disconnected(String),
    ClosedByHost(DisconnectReason),
    Connected(EnclaveStatus),
}

impl ConnectionStatus {
    pub(crate) fn record_disconnect(&mut self, error: &anyhow::Error) {
        let reason = error.downcast_ref().copied();
        self.link = reason
            .map_or_else(|| LinkState::Disconnected(format!("{error:#}")), LinkState::ClosedByHost);
        if matches!(reason, Some(DisconnectReason::Replaced)) {
            self.displaced_at = Some(Instant::now());
        }
    }

    pub(crate) fn compare_clocks(&mut self, local_time: Timestamp, host_time: Timestamp) {
        let sample = ClockSample { local_time, host_time };
        let was_within_tolerance =
            self.clock_sample.replace(sample).is_none_or(ClockSample::is_within_tolerance);
        if was_within_tolerance && !sample.is_within_tolerance() {
            tracing::warn!(%local_time, %host_time, "the local clock and the host's clock disagree");
        }
    }
}

impl ClockSample {
    pub(crate) fn is_within_tolerance(self) -> bool {
        self.local_time.duration_since(self.host_time).abs() <= CLOCK_TOLERANCE
    }
}
