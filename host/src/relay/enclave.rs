//! The enclave's TCP connection.

use std::{convert::Infallible, sync::Arc, time::Instant};

use bytes::BytesMut;
use manyseal_identity::Party;
use manyseal_wire::{
    EnclaveToHost, HEARTBEAT_INTERVAL, HEARTBEAT_TIMEOUT, HostToEnclave, VERSION, read_delimited,
    write_delimited,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{OwnedReadHalf, OwnedWriteHalf},
    },
    task::spawn_local,
    time::{sleep, timeout},
};

use super::{RelayError, RelayServer, attestation::QuoteResponse, outbox::OutboxReceiver};

/// A write takes no further frames once it has this many bytes.
const WRITE_BATCH_LEN: usize = 256 << 10;
const READ_BUFFER_LEN: usize = 64 << 10;

struct FrameReader {
    socket: OwnedReadHalf,
    buffer: BytesMut,
}

impl RelayServer {
    /// Accepts connections from enclaves, and serves them on the current thread. Never returns.
    pub(crate) async fn accept_enclaves(self: Arc<Self>, listener: std::net::TcpListener) {
        let listener =
            TcpListener::from_std(listener).expect("`listener` is bound and non-blocking");
        loop {
            match listener.accept().await {
                Ok((socket, _)) => drop(spawn_local(self.clone().serve_enclave(socket))),
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection from the enclave");
                    sleep(HEARTBEAT_INTERVAL).await;
                }
            }
        }
    }

    async fn serve_enclave(self: Arc<Self>, socket: TcpStream) {
        socket.set_nodelay(true).ok();
        let (socket, mut writer) = socket.into_split();
        let mut reader = FrameReader { socket, buffer: BytesMut::new() };
        let login = timeout(HEARTBEAT_TIMEOUT, self.authenticate_enclave(&mut reader)).await;
        if let Err(error) = login.unwrap_or(Err(RelayError::LoginTimeout)) {
            return tracing::warn!(%error, "refused an enclave's connection");
        }
        let Some(mut outbox) = self.relay.lock().attach_enclave(Instant::now()) else {
            tracing::debug!("put an enclave on standby, because another enclave is attached");
            let mut frame = Vec::new();
            write_delimited(&HostToEnclave::StandBy, &mut frame);
            writer.write_all(&frame).await.ok();
            return;
        };
        tracing::info!("the enclave connected");
        self.jobs.handle_enclave_connected();
        let Err(error) = tokio::select! {
            biased;
            result = write_frames(writer, &mut outbox) => result,
            result = self.read_enclave_frames(reader) => result,
        };
        tracing::warn!(%error, "the enclave disconnected");
        let mut connections = self.relay.lock();
        if outbox.is_attached() {
            connections.detach_enclave();
        }
        self.relay.notify_change();
    }

    async fn authenticate_enclave(&self, reader: &mut FrameReader) -> Result<(), RelayError> {
        let EnclaveToHost::Login { version, token } = reader.read_frame().await? else {
            return Err(RelayError::MissingLogin);
        };
        if !self.enclave_token.matches(token.as_bytes()) {
            return Err(RelayError::WrongEnclaveToken);
        }
        if version != VERSION {
            return Err(RelayError::VersionMismatch(version));
        }
        Ok(())
    }

    async fn read_enclave_frames(&self, mut reader: FrameReader) -> Result<Infallible, RelayError> {
        loop {
            self.handle_enclave_frame(reader.read_frame().await?);
        }
    }

    fn handle_enclave_frame(&self, frame: EnclaveToHost) {
        match frame {
            EnclaveToHost::Packet { peer: daemon, packet } => {
                let mut connections = self.relay.lock();
                if connections.is_connected(daemon) {
                    connections.get_quota(daemon).add_credit(&packet);
                }
                connections.route_packet(Party::Enclave, Party::Daemon(daemon), packet);
            }
            EnclaveToHost::Quote { nonce, channel_key, quote, collateral } => {
                self.attestor.handle_quote(nonce, QuoteResponse { channel_key, quote, collateral });
            }
            EnclaveToHost::Presence { member: daemon, is_connected: true } => {
                self.relay.lock().mark_online(daemon);
                self.jobs.handle_daemon_ready();
                self.relay.notify_change();
            }
            EnclaveToHost::Presence { member: daemon, is_connected: false } => {
                self.relay.lock().mark_offline(daemon);
                self.relay.notify_change();
            }
            EnclaveToHost::Report(report) => self.jobs.handle_report(report),
            EnclaveToHost::Event(event) => self.jobs.handle_party_event(Party::Enclave, event),
            EnclaveToHost::Sum(reply) => self.sums.handle_sum_reply(Party::Enclave, reply),
            EnclaveToHost::Login { .. } | EnclaveToHost::Heartbeat => {}
        }
    }
}

/// Writes the frames of `outbox` in batches, and a heartbeat whenever the connection is idle.
async fn write_frames(
    mut socket: OwnedWriteHalf,
    outbox: &mut OutboxReceiver<HostToEnclave>,
) -> Result<Infallible, RelayError> {
    let mut batch = Vec::new();
    let mut first_frame = HostToEnclave::Heartbeat;
    loop {
        write_delimited(&first_frame, &mut batch);
        while batch.len() < WRITE_BATCH_LEN
            && let Some(frame) = outbox.try_recv()
        {
            write_delimited(&frame, &mut batch);
        }
        socket.write_all(&batch).await?;
        batch.clear();
        first_frame = match timeout(HEARTBEAT_INTERVAL, outbox.recv()).await {
            Ok(Some(frame)) => frame,
            Ok(None) => return Err(RelayError::EnclaveDetached),
            Err(_) => HostToEnclave::Heartbeat,
        };
    }
}

impl FrameReader {
    async fn read_frame(&mut self) -> Result<EnclaveToHost, RelayError> {
        loop {
            if let Some(frame) = read_delimited(&mut self.buffer)? {
                return Ok(frame);
            }
            self.buffer.reserve(READ_BUFFER_LEN);
            let read = timeout(HEARTBEAT_TIMEOUT, self.socket.read_buf(&mut self.buffer)).await;
            if read.map_err(|_| RelayError::ReadTimeout)?? == 0 {
                return Err(RelayError::ConnectionClosed);
            }
        }
    }
}
