//! Graceful shutdown, in which every in-flight request receives a response.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use actix_web::dev::ServerHandle;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

/// The time that running signatures have to complete. The other sessions stay in the database for the next host.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);
const DRAIN_POLL_INTERVAL: Duration = Duration::from_millis(10);
const IN_FLIGHT_REQUESTS_TIMEOUT: Duration = Duration::from_secs(1);
const STORE_CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Shutdown {
    is_draining: AtomicBool,
    /// Each [`RequestGuard`] holds a receiver.
    in_flight_requests: watch::Sender<()>,
}

/// Delays a graceful shutdown, by up to [`IN_FLIGHT_REQUESTS_TIMEOUT`], until it is dropped.
#[must_use]
pub(crate) struct RequestGuard {
    _receiver: watch::Receiver<()>,
}

/// The operations of other modules that a shutdown needs.
pub(crate) trait ShutdownHooks {
    /// Returns true while a signature is running that can still complete.
    fn is_signing(&self) -> bool;

    /// Wakes the requests that wait for a job's outcome, and makes later ones return immediately.
    fn release_waiters(&self);

    async fn close_store(&self);
}

impl Shutdown {
    /// Returns true once the host has received SIGTERM.
    pub(crate) fn is_draining(&self) -> bool {
        self.is_draining.load(Ordering::Relaxed)
    }

    pub(crate) fn track_request(&self) -> RequestGuard {
        RequestGuard { _receiver: self.in_flight_requests.subscribe() }
    }
}

/// Stops `server` gracefully on SIGTERM, and immediately on SIGINT.
pub(crate) async fn stop_on_signal(
    shutdown: Arc<Shutdown>,
    server: ServerHandle,
    host: impl ShutdownHooks,
) -> io::Result<()> {
    #[cfg(unix)]
    let mut terminate = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())?;
    #[cfg(windows)]
    let mut terminate = tokio::signal::windows::ctrl_shutdown()?;
    let is_graceful = tokio::select! {
        _ = terminate.recv() => true,
        _ = tokio::signal::ctrl_c() => false,
    };
    if is_graceful {
        drain_requests(&shutdown, &host).await;
    }
    // The store closes first: a worker drops its tasks outside its runtime, where dropping a connection panics.
    timeout(STORE_CLOSE_TIMEOUT, host.close_store()).await.ok();
    server.stop(is_graceful).await;
    Ok(())
}

async fn drain_requests(shutdown: &Shutdown, host: &impl ShutdownHooks) {
    tracing::info!("stopping");
    shutdown.is_draining.store(true, Ordering::Relaxed);
    let deadline = Instant::now() + DRAIN_TIMEOUT;
    while host.is_signing() && Instant::now() < deadline {
        sleep(DRAIN_POLL_INTERVAL).await;
    }
    host.release_waiters();
    timeout(IN_FLIGHT_REQUESTS_TIMEOUT, shutdown.in_flight_requests.closed()).await.ok();
}
