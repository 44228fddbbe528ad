//! A daemon's WebSocket connection.

mod login;
mod removed;
mod requests;
mod session_feed;
mod socket;
mod witness;

use std::{convert::Infallible, sync::Arc};

use jiff::Timestamp;
use manyseal_identity::{CharterHash, Fingerprint, Party};
use manyseal_wire::{DaemonToHost, HEARTBEAT_INTERVAL, HEARTBEAT_TIMEOUT, HostToDaemon};
use tokio::{
    task::spawn_local,
    time::{self, Instant, MissedTickBehavior},
};

use super::{Connections, RelayError, RelayServer, outbox::OutboxReceiver};
use session_feed::{FeedHandle, SessionFeed};
use socket::DaemonSocket;
use witness::Witness;

/// The connection of a daemon that has logged in.
struct DaemonConnection<'a> {
    server: &'a Arc<RelayServer>,
    daemon: Fingerprint,
    socket: &'a mut DaemonSocket,
    outbox: OutboxReceiver<HostToDaemon>,
    feed: &'a FeedHandle,
    witness: Witness,
}

impl RelayServer {
    /// Serves a daemon's upgraded WebSocket until the connection ends.
    pub(crate) async fn serve_daemon(
        self: Arc<Self>,
        sink: actix_ws::Session,
        stream: actix_ws::MessageStream,
    ) {
        let mut socket = DaemonSocket::new(sink, stream);
        let login =
            time::timeout(HEARTBEAT_TIMEOUT, login::authenticate_daemon(&self, &mut socket)).await;
        match login.unwrap_or(Err(RelayError::LoginTimeout)) {
            Ok(Some(daemon)) => self.serve_authenticated_daemon(daemon, &mut socket).await,
            Ok(None) => {}
            // Anyone can open a connection and stay idle, so a warning could flood the log.
            Err(error @ RelayError::LoginTimeout) => {
                tracing::debug!(%error, "closed an idle connection")
            }
            Err(error) => tracing::warn!(%error, "refused a daemon's connection"),
        }
        socket.close().await;
    }

    async fn serve_authenticated_daemon(
        self: &Arc<Self>,
        daemon: Fingerprint,
        socket: &mut DaemonSocket,
    ) {
        let name = self.charters.latest().get_daemon_name(daemon);
        tracing::info!(signer = name, "connected");
        let outbox = self.relay.lock().attach_daemon(daemon);
        self.relay.notify_change();
        let (feed_handle, outcome_queries) = FeedHandle::new();
        let feed = SessionFeed::new(self, daemon, socket.clone_sink(), &feed_handle);
        let witness = Witness::new(self.clone(), daemon);
        let mut connection =
            DaemonConnection { server: self, daemon, socket, outbox, feed: &feed_handle, witness };
        let Err(error) = tokio::select! {
            // The `LoginAccepted` frame in the outbox must precede the feed's frames.
            biased;
            result = connection.exchange_frames() => result,
            result = feed.send_updates(outcome_queries) => result,
        };
        tracing::info!(signer = name, %error, "disconnected");
        let mut connections = self.relay.lock();
        if connection.outbox.is_attached() {
            connections.detach_daemon(daemon);
        }
        self.relay.notify_change();
    }
}

impl DaemonConnection<'_> {
    /// Sends the outbox's frames and the heartbeats, and handles the frames that arrive.
    async fn exchange_frames(&mut self) -> Result<Infallible, RelayError> {
        let mut heartbeat = time::interval(HEARTBEAT_INTERVAL);
        heartbeat.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut last_received_at = Instant::now();
        loop {
            if let Some(amendment) = self.witness.take_due_amendment() {
                self.socket.send_frame(&amendment).await?;
            }
            tokio::select! {
                frame = self.outbox.recv() => {
                    let frame = frame.ok_or(RelayError::DaemonDetached)?;
                    if let Some(frame) = self.witness.defer_amendment(frame) {
                        self.socket.send_frame(&frame).await?;
                    }
                }
                frame = self.socket.receive_frame() => {
                    let frame = frame?;
                    if matches!(frame, DaemonToHost::Charter(_)) {
                        self.throttle_charter_report().await;
                    }
                    last_received_at = Instant::now();
                    self.handle_frame(frame, last_received_at.into_std());
                }
                scheduled_at = heartbeat.tick() => {
                    // If the host itself was delayed, the daemon's heartbeats may still be unread.
                    let is_on_time = scheduled_at.elapsed() < HEARTBEAT_INTERVAL;
                    if is_on_time && last_received_at.elapsed() >= HEARTBEAT_TIMEOUT {
                        return Err(RelayError::ReadTimeout);
                    }
                    self.witness.handle_heartbeat();
                    self.socket.send_frame(&HostToDaemon::Heartbeat(Timestamp::now())).await?;
                }
            }
        }
    }

    /// Delays a charter report that exceeds its rate limit. The report is not dropped, because a
    /// daemon that adopts a series of amendments reports each charter only once.
    async fn throttle_charter_report(&self) {
        let now = Instant::now().into_std();
        if !self.server.relay.lock().get_quota(self.daemon).charter_reports.try_acquire(1, now) {
            time::sleep(HEARTBEAT_INTERVAL).await;
        }
    }

    fn handle_frame(&mut self, frame: DaemonToHost, now: std::time::Instant) {
        let server = self.server;
        let daemon = self.daemon;
        let sender = Party::Daemon(daemon);
        let mut connections = server.relay.lock();
        if !self.outbox.is_attached() {
            return;
        }
        if !admit_frame(&mut connections, daemon, &frame, now) {
            return tracing::debug!(%daemon, "dropped a frame that exceeds the daemon's quota");
        }
        match frame {
            DaemonToHost::Packet { peer: recipient, packet } => {
                connections.route_packet(sender, recipient, packet);
            }
            DaemonToHost::Charter(hash) => {
                self.record_charter(&mut connections, hash);
                drop(connections);
                server.jobs.handle_daemon_ready();
            }
            DaemonToHost::Event(event) => {
                drop(connections);
                server.jobs.handle_party_event(sender, event);
            }
            DaemonToHost::Sum(reply) => {
                drop(connections);
                server.sums.handle_sum_reply(sender, reply);
            }
            DaemonToHost::WitnessResponse(response) => {
                drop(connections);
                self.witness.handle_response(response);
            }
            DaemonToHost::FetchOutcome(id) => self.feed.query_outcome(id),
            DaemonToHost::Attest(nonce) => {
                spawn_local(requests::send_evidence(server.clone(), daemon, nonce));
            }
            DaemonToHost::KeyInventory => {
                spawn_local(requests::send_key_inventory(server.clone(), daemon));
            }
            DaemonToHost::Approval { request: id, approval } => {
                spawn_local(requests::submit_approval(server.clone(), id, approval));
            }
            DaemonToHost::NoVeto { request: id, statement } => {
                spawn_local(requests::submit_no_veto(server.clone(), id, statement));
            }
            DaemonToHost::Invitation { token, passkey } => {
                spawn_local(requests::resolve_invitation(server.clone(), daemon, token, passkey));
            }
            DaemonToHost::Acknowledgement(acknowledgement) => {
                if self
                    .feed
                    .take_expected_acknowledgement(acknowledgement.change.get_subject_hash())
                {
                    let server = server.clone();
                    spawn_local(requests::submit_acknowledgement(server, daemon, acknowledgement));
                } else {
                    tracing::debug!(%daemon, "dropped an acknowledgement that was not requested");
                }
            }
            DaemonToHost::Login { .. } | DaemonToHost::Apply { .. } | DaemonToHost::Heartbeat => {}
        }
    }

    /// Records that the daemon has the charter with `hash`, and sends it the next amendment.
    fn record_charter(&self, connections: &mut Connections, hash: CharterHash) {
        if connections.set_charter_hash(self.daemon, hash) {
            self.server.relay.notify_change();
        }
        connections.send_next_amendment(self.daemon, &self.server.charters);
        if self.server.charters.find_by_hash(hash).is_some() {
            self.feed.expect_acknowledgement(hash.to_digest());
        }
    }
}

/// Charges `frame` to the quota of `daemon`. Returns false if the frame must be dropped.
fn admit_frame(
    connections: &mut Connections,
    daemon: Fingerprint,
    frame: &DaemonToHost,
    now: std::time::Instant,
) -> bool {
    // Such a packet is never forwarded, and must not create quota state for an arbitrary peer.
    if let DaemonToHost::Packet { peer: Party::Daemon(peer), .. } = frame
        && !connections.is_connected(*peer)
    {
        return true;
    }
    let quota = connections.get_quota(daemon);
    match frame {
        DaemonToHost::Packet { peer: recipient, packet } => {
            quota.admit_packet(*recipient, packet, now)
        }
        DaemonToHost::Attest(_) => quota.quotes.try_acquire(1, now),
        DaemonToHost::KeyInventory => quota.key_inventories.try_acquire(1, now),
        DaemonToHost::Approval { .. } | DaemonToHost::Invitation { .. } => {
            quota.console_requests.try_acquire(1, now)
        }
        DaemonToHost::NoVeto { .. } | DaemonToHost::FetchOutcome(_) => {
            quota.session_queries.try_acquire(1, now)
        }
        DaemonToHost::Charter(_)
        | DaemonToHost::Event(_)
        | DaemonToHost::Sum(_)
        | DaemonToHost::WitnessResponse(_)
        | DaemonToHost::Acknowledgement(_)
        | DaemonToHost::Login { .. }
        | DaemonToHost::Apply { .. }
        | DaemonToHost::Heartbeat => true,
    }
}
