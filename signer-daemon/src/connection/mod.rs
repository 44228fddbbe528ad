//! The daemon's outbound connection to each host, with automatic reconnection.

#[cfg(test)]
mod tests;

use std::{cell::RefCell, convert::Infallible, path::PathBuf, rc::Rc, sync::Arc, time::Duration};

use anyhow::{Context, bail, ensure};
use bytes::BytesMut;
use futures_util::FutureExt;
use jiff::Timestamp;
use manyseal_backoff::{Backoff, BackoffPolicy};
use manyseal_charter::CharterVersion;
use manyseal_threshold::HostIndex;
use manyseal_wire::{
    DaemonToHost, DisconnectReason, HEARTBEAT_INTERVAL, HEARTBEAT_TIMEOUT, HostToDaemon,
};
use tokio::{
    sync::mpsc,
    task::{self, JoinSet, LocalSet},
    time::{self, Instant, MissedTickBehavior},
};

use tracing::Instrument;

use crate::{
    Daemon, HostEndpoint, Store,
    cancellation::PendingAcknowledgement,
    host_handle::{HostHandle, LinkState},
    pause,
    restoration::RestoredCharterGuard,
    shared_state::SharedState,
    socket::{self, HostSocket, reassemble_message},
    witness::WitnessTask,
};

const RECONNECT_BACKOFF: BackoffPolicy =
    BackoffPolicy { initial_delay: Duration::from_millis(100), max_delay: Duration::from_secs(1) };
/// The reconnect delay after the host has sent a disconnect reason. It keeps two copies of one
/// daemon from displacing each other in a tight loop.
const DELAY_AFTER_DISCONNECT: Duration = Duration::from_secs(5);
/// The longest time spent reading frames before the replies are sent and other connections run.
const READ_TIME_SLICE: Duration = Duration::from_millis(3);
/// The number of nonce shares to precompute between two reads.
const PRECOMPUTE_BATCH_SIZE: usize = 16;

pub(crate) struct HostConnection {
    /// The index of the host in the settings.
    pub host: HostIndex,
    pub daemon: Rc<RefCell<Daemon<Store>>>,
    pub shared_state: Arc<SharedState>,
    pub outgoing_frames: mpsc::Receiver<DaemonToHost>,
    pub checkpoint_updates: std::sync::mpsc::SyncSender<WitnessTask>,
    pub cancellations: std::sync::mpsc::SyncSender<PendingAcknowledgement>,
    pub directory: PathBuf,
    pub restoration_gate: Arc<RestoredCharterGuard>,
}

/// Runs `connections` until one panics. They share one thread, so that no other host's frame is
/// handled between a check of the store and the action that depends on the check.
pub(crate) fn run_connections(connections: Vec<HostConnection>) -> anyhow::Result<Infallible> {
    LocalSet::new().block_on(&socket::build_runtime()?, async {
        let mut tasks = JoinSet::new();
        for connection in connections {
            let span = tracing::info_span!("host", url = %connection.get_host_handle().route.host);
            tasks.spawn_local(connection.maintain_connection().instrument(span));
        }
        let Err(panic) = tasks.join_next().await.context("no host is configured")?;
        Err(panic.into())
    })
}

impl HostConnection {
    /// Calls `action` with the daemon's endpoint for this connection's host.
    fn with_endpoint<T>(&self, action: impl FnOnce(&mut HostEndpoint<'_, Store>) -> T) -> T {
        action(&mut self.daemon.borrow_mut().get_endpoint(self.host, Timestamp::now()))
    }

    fn get_host_handle(&self) -> &HostHandle {
        &self.shared_state.hosts[self.host.0]
    }

    async fn maintain_connection(mut self) -> Infallible {
        let mut backoff = Backoff::new(RECONNECT_BACKOFF);
        let mut last_error = String::new();
        loop {
            self.wait_while_paused().await;
            let started_at = Instant::now();
            let Err(error) = self.serve_connection().await;
            self.with_endpoint(|endpoint| endpoint.handle_host_disconnect(Timestamp::now()));
            let was_connected = self.get_host_handle().is_connected();
            self.get_host_handle().lock_status().record_disconnect(&error);
            if was_connected {
                self.shared_state.refresh_console();
            }
            if started_at.elapsed() > HEARTBEAT_INTERVAL {
                backoff.reset_delay();
                last_error.clear();
            }
            let message = format!("{error:#}");
            if message != last_error {
                last_error = message;
                tracing::warn!(error = last_error, "not connected to the host");
            }
            let base_delay = if error.is::<DisconnectReason>() {
                DELAY_AFTER_DISCONNECT
            } else {
                backoff.delay()
            };
            time::sleep(base_delay.mul_f64(rand::random_range(0.5..1.0))).await;
            backoff.double_delay();
        }
    }

    async fn wait_while_paused(&mut self) {
        while pause::is_paused(&self.directory) {
            self.get_host_handle().lock_status().link = LinkState::Paused;
            self.with_endpoint(|endpoint| endpoint.handle_host_disconnect(Timestamp::now()));
            time::sleep(HEARTBEAT_INTERVAL / 4).await;
            // Checked under the lock, so that no health check reports a pause that has ended.
            let mut status = self.get_host_handle().lock_status();
            if !pause::is_paused(&self.directory) {
                status.link = LinkState::Connecting;
                return;
            }
        }
    }

    async fn serve_connection(&mut self) -> anyhow::Result<Infallible> {
        let mut socket = HostSocket::open(&self.get_host_handle().route).await?;
        let mut request_buffer = BytesMut::new();
        let mut heartbeat =
            time::interval_at(Instant::now() + HEARTBEAT_INTERVAL, HEARTBEAT_INTERVAL);
        heartbeat.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut last_received_at = Instant::now();
        let was_gate_open = self.restoration_gate.is_open();
        loop {
            // The host sends waiting requests and commits once for each connection.
            ensure!(
                self.restoration_gate.is_open() == was_gate_open,
                "the daemon holds the expected charter, and reconnects to receive the frames that it dropped"
            );
            let mut outgoing_frame = None;
            let is_logged_in = self.with_endpoint(|endpoint| endpoint.is_logged_in());
            tokio::select! {
                // The tick has priority, so that a host cannot delay erasure by sending frames
                // continuously.
                biased;
                _ = heartbeat.tick() => {
                    ensure!(!pause::is_paused(&self.directory), "the daemon's owner has paused it");
                    self.handle_tick(Timestamp::now());
                }
                next = self.outgoing_frames.recv(), if is_logged_in => outgoing_frame = next,
                frame = socket.receive_frame() => {
                    let started_at = Instant::now();
                    let mut can_read_more = self.handle_frame(frame?, &mut request_buffer, Timestamp::now())?;
                    // Frames that are already buffered are handled in the same batch.
                    while can_read_more && started_at.elapsed() < READ_TIME_SLICE {
                        let Some(frame) = socket.receive_frame().now_or_never() else { break };
                        can_read_more = self.handle_frame(frame?, &mut request_buffer, Timestamp::now())?;
                    }
                    last_received_at = Instant::now();
                }
                () = time::sleep_until(last_received_at + HEARTBEAT_TIMEOUT) => bail!("the host sent no frame within the heartbeat timeout"),
            }
            let frames = self.with_endpoint(|endpoint| endpoint.take_frames(Timestamp::now()))?;
            socket.send_frames(frames.into_iter().chain(outgoing_frame)).await?;
            for _ in 0..PRECOMPUTE_BATCH_SIZE {
                if !self.with_endpoint(|endpoint| endpoint.precompute_nonce_share()) {
                    break;
                }
            }
            // A host that sends continuously must not starve the other connections.
            task::yield_now().await;
        }
    }

    fn handle_tick(&self, now: Timestamp) {
        self.with_endpoint(|endpoint| endpoint.handle_tick(now));
        self.shared_state.handle_tick(self.get_host_handle(), now);
        self.update_connection_status();
    }

    /// Handles one frame. Returns true if that was cheap, so that the caller may read the next
    /// frame at once. `request_buffer` holds the received parts of an incomplete pending request.
    fn handle_frame(
        &mut self,
        frame: Option<HostToDaemon>,
        request_buffer: &mut BytesMut,
        now: Timestamp,
    ) -> anyhow::Result<bool> {
        let frame = frame.filter(|frame| self.restoration_gate.is_frame_allowed(frame));
        let Some(frame) = frame else { return Ok(true) };
        match frame {
            HostToDaemon::PendingRequests(part) => {
                if let Some(request) = reassemble_message(request_buffer, &part)? {
                    if let Some(pending) = self.shared_state.handle_request_update(request, now) {
                        self.cancellations.try_send(pending).ok();
                    }
                    return Ok(false);
                }
            }
            HostToDaemon::Invitation { token, result: response } => {
                self.get_host_handle().handle_invitation_response(token, response)
            }
            HostToDaemon::CheckpointUpdate(update) => {
                let charter = CharterVersion::from(&***self.daemon.borrow().charter());
                self.checkpoint_updates.try_send(WitnessTask { update, charter }).ok();
            }
            HostToDaemon::KeyInventory(inventory) => {
                self.get_host_handle().handle_key_inventory(inventory)
            }
            HostToDaemon::Heartbeat(host_time) => {
                self.get_host_handle().lock_status().compare_clocks(now, host_time)
            }
            HostToDaemon::Packet { .. } | HostToDaemon::Command(_) | HostToDaemon::Sum(_) => {
                self.with_endpoint(|endpoint| endpoint.handle_frame(frame, now))?
            }
            frame => {
                if matches!(frame, HostToDaemon::LoginAccepted) {
                    // Discard the frames queued while disconnected, to make room for the witness
                    // state. Those that are still needed are sent again.
                    while self.outgoing_frames.try_recv().is_ok() {}
                    self.get_host_handle().send_frame(DaemonToHost::WitnessResponse(
                        self.shared_state.witness.build_initial_response(),
                    ));
                }
                self.with_endpoint(|endpoint| endpoint.handle_frame(frame, now))?;
                self.shared_state.apply_charter(self.daemon.borrow().charter(), now);
                self.restoration_gate.handle_charter_stored(self.daemon.borrow().charter().hash());
                self.update_connection_status();
            }
        }
        Ok(true)
    }

    fn update_connection_status(&self) {
        if self.with_endpoint(|endpoint| endpoint.is_logged_in()) {
            let was_connected = self.get_host_handle().is_connected();
            self.get_host_handle().lock_status().link =
                LinkState::Connected(self.with_endpoint(|endpoint| endpoint.get_enclave_status()));
            if !was_connected {
                self.shared_state.refresh_console();
            }
        }
    }
}
