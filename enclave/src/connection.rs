//! The enclave's single TCP connection. One thread does all the work except quoting, with batched
//! reads and writes, because an enclave has few threads and enclave exits are slow.

use std::{
    convert::Infallible,
    io::{self, ErrorKind, Read, Write},
    net::{Shutdown, TcpStream},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use anyhow::{bail, ensure};
use bytes::BytesMut;
use jiff::Timestamp;
use manyseal_wire::{
    EnclaveToHost, HEARTBEAT_INTERVAL, HEARTBEAT_TIMEOUT, HostToEnclave, VERSION, read_delimited,
    write_delimited,
};

use crate::{Clock, Enclave, quoting::QuoteWorker};

/// The number of presignatures computed between reads, which bounds the latency added to a request.
const PRECOMPUTE_BATCH_SIZE: usize = 16;

/// The connection to the host. The main thread reads from the socket, and both threads write to it.
pub(crate) struct HostSocket {
    stream: TcpStream,
    write_lock: Mutex<()>,
}

impl HostSocket {
    fn connect(host: &str) -> io::Result<Self> {
        let stream = TcpStream::connect(host)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(HEARTBEAT_INTERVAL / 2))?;
        stream.set_write_timeout(Some(HEARTBEAT_TIMEOUT))?;
        Ok(Self { stream, write_lock: Mutex::new(()) })
    }

    /// Writes whole frames. A failure shuts the connection down, because part of a frame may have been sent.
    pub(crate) fn write_frames(&self, frames: &[u8]) -> io::Result<()> {
        let _guard = self.write_lock.lock().expect("no thread panics while holding `write_lock`");
        (&self.stream).write_all(frames).inspect_err(|_| _ = self.stream.shutdown(Shutdown::Both))
    }
}

/// Connects to `host` and processes its frames. Returns only when the connection has failed.
pub(crate) fn serve_connection(
    enclave: &mut Enclave,
    quote_worker: &QuoteWorker,
    host: &str,
    token: &str,
) -> anyhow::Result<Infallible> {
    let socket = Arc::new(HostSocket::connect(host)?);

    let started_at = Instant::now();
    let mut last_tick_at = started_at;
    let mut last_received_at = None;
    let mut is_serving = false;
    let mut chunk = vec![0; 256 << 10];
    let mut incoming = BytesMut::new();
    let mut outgoing = Vec::new();
    write_delimited(&EnclaveToHost::Login { version: VERSION, token: token.into() }, &mut outgoing);
    let mut clock = Clock { uptime: Duration::ZERO, wall: Timestamp::now() };
    loop {
        for frame in enclave.take_frames(clock) {
            write_delimited(&frame, &mut outgoing);
        }
        socket.write_frames(&outgoing)?;
        outgoing.clear();
        for _ in 0..PRECOMPUTE_BATCH_SIZE {
            if !enclave.precompute_presignature() {
                break;
            }
        }

        let read_result = (&socket.stream).read(&mut chunk);
        let now = Instant::now();
        match read_result {
            Ok(0) if last_received_at.is_none() => {
                bail!("the host closed the connection before sending a frame; check the token")
            }
            Ok(0) => bail!("the host closed the connection"),
            Ok(len) => {
                incoming.extend_from_slice(&chunk[..len]);
                last_received_at = Some(now);
            }
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
            {
                ensure!(
                    now - last_received_at.unwrap_or(started_at) < HEARTBEAT_TIMEOUT,
                    "the host sent no frame for {HEARTBEAT_TIMEOUT:?}"
                );
            }
            Err(error) => return Err(error.into()),
        }

        clock = Clock { uptime: now - started_at, wall: Timestamp::now() };
        while let Some(frame) = read_delimited(&mut incoming)? {
            ensure!(
                !matches!(frame, HostToEnclave::StandBy),
                "another enclave is serving, so this one stands by"
            );
            if !is_serving {
                is_serving = true;
                tracing::info!(host, "connected to the host");
            }
            enclave.handle_frame(frame, clock);
        }
        for binding in enclave.take_quote_requests() {
            quote_worker.submit_request(binding, &socket);
        }
        if now - last_tick_at >= HEARTBEAT_INTERVAL {
            last_tick_at = now;
            enclave.advance_timers(clock);
        }
    }
}
