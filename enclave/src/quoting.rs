//! Generating quotes on a second thread.
//!
//! A quote needs AESM, which blocks for a minute or more while the PCCS is down. Signing must continue meanwhile.
//! Gramine holds its directory cache lock for that whole time, so the main thread must not open any path.

use std::{
    io,
    sync::{
        Arc, Weak,
        mpsc::{self, TrySendError},
    },
    thread,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use manyseal_attestation::{Binding, Platform};
use manyseal_wire::{EnclaveToHost, HEARTBEAT_INTERVAL, HEARTBEAT_TIMEOUT, write_delimited};

use crate::connection::HostSocket;

/// Fits one request from each of a charter's 256 daemons, and the same number from auditors.
const MAX_QUEUED_REQUESTS: usize = 512;
/// An older request is skipped, because the host would time out before the quote arrived.
const MAX_REQUEST_AGE: Duration = HEARTBEAT_TIMEOUT.saturating_sub(HEARTBEAT_INTERVAL);

pub(crate) struct QuoteWorker(mpsc::SyncSender<QuoteRequest>);

struct QuoteRequest {
    binding: Binding,
    /// The connection that requested the quote. The worker writes the reply directly, because the
    /// main thread may be blocked in a read.
    socket: Weak<HostSocket>,
    queued_at: Instant,
}

/// Returns the frame that answers a request for a quote of `binding`. Blocks for as long as `platform` does.
pub fn generate_quote_frame(
    platform: &dyn Platform,
    binding: Binding,
    now: Timestamp,
) -> io::Result<EnclaveToHost> {
    let Binding { channel_key, nonce } = binding;
    let quote = platform.create_quote(&binding)?.into();
    Ok(EnclaveToHost::Quote {
        nonce,
        channel_key,
        quote,
        collateral: platform.get_collateral(now)?,
    })
}

impl QuoteWorker {
    /// Starts the thread, which lasts as long as the process. `sgx.max_threads` in the manifest counts it.
    pub(crate) fn spawn_thread(platform: Box<dyn Platform + Send>) -> io::Result<Self> {
        let (sender, requests) = mpsc::sync_channel(MAX_QUEUED_REQUESTS);
        thread::Builder::new().name("quotes".into()).spawn(move || {
            requests.into_iter().for_each(|request| handle_request(&*platform, request))
        })?;
        Ok(Self(sender))
    }

    /// Queues a quote request for `binding` without blocking. If the queue is full, the request is
    /// dropped, and its sender retries after a timeout.
    pub(crate) fn submit_request(&self, binding: Binding, socket: &Arc<HostSocket>) {
        let request =
            QuoteRequest { binding, socket: Arc::downgrade(socket), queued_at: Instant::now() };
        match self.0.try_send(request) {
            Ok(()) => {}
            Err(TrySendError::Full(_)) => tracing::debug!("the quote queue is full"),
            Err(TrySendError::Disconnected(_)) => panic!("the quote thread has panicked"),
        }
    }
}

fn handle_request(platform: &dyn Platform, request: QuoteRequest) {
    if request.queued_at.elapsed() > MAX_REQUEST_AGE {
        return;
    }
    let frame = match generate_quote_frame(platform, request.binding, Timestamp::now()) {
        Ok(frame) => frame,
        Err(error) => {
            return tracing::error!(%error, "the platform gave no quote; check AESM and the PCCS");
        }
    };
    if let Some(socket) = request.socket.upgrade() {
        let mut bytes = Vec::new();
        write_delimited(&frame, &mut bytes);
        // A failed write closes the connection, which the main thread then reports.
        socket.write_frames(&bytes).ok();
    }
}
