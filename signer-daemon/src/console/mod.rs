//! The approval pages, served on loopback from request bytes that this daemon has verified.

mod backend;
mod view;

use std::{
    net::{Ipv4Addr, Ipv6Addr, TcpListener},
    sync::Arc,
    thread,
};

use actix_web::{
    App, HttpServer,
    body::MessageBody,
    dev::{ServiceRequest, ServiceResponse},
    error::ErrorServiceUnavailable,
    middleware::{self, Next},
    rt, web,
};
use anyhow::Context;
use backend::DaemonBackend;
use manyseal_console::ConsoleSite;
pub use view::load_request_details;

use crate::{restoration::RestoredCharterGuard, shared_state::SharedState};

/// Binds `port` on both loopback addresses. `localhost` resolves to either, so another process that
/// listened on one of them would share this console's origin.
pub(crate) fn bind_listeners(port: u16) -> anyhow::Result<Vec<TcpListener>> {
    let describe_failure = || format!("cannot serve the console on port {port}");
    let ipv4_listener =
        TcpListener::bind((Ipv4Addr::LOCALHOST, port)).with_context(describe_failure)?;
    let ipv6_listener = match TcpListener::bind((Ipv6Addr::LOCALHOST, port)) {
        Err(error) if error.kind() == std::io::ErrorKind::AddrInUse => {
            return Err(error).with_context(describe_failure);
        }
        // A machine without IPv6 has no second address.
        bound => bound.ok(),
    };
    Ok([ipv4_listener].into_iter().chain(ipv6_listener).collect())
}

pub(crate) fn spawn_server(
    listeners: Vec<TcpListener>,
    site: Arc<ConsoleSite>,
    shared_state: Arc<SharedState>,
    restoration_gate: Arc<RestoredCharterGuard>,
) {
    tracing::info!(url = site.origin(), "serving the console");
    let backend = web::Data::new(DaemonBackend { site, shared_state });
    thread::spawn(move || {
        let app = move || {
            App::new()
                .app_data(backend.clone())
                .app_data(web::Data::from(restoration_gate.clone()))
                .wrap(middleware::from_fn(require_restored_charter))
                .service(manyseal_console::build_daemon_console::<DaemonBackend>())
        };
        let server = HttpServer::new(app)
            .workers(1)
            .max_connections(256)
            .tcp_nodelay(true)
            .disable_signals();
        let served = rt::System::new().block_on(async {
            listeners.into_iter().try_fold(server, HttpServer::listen)?.run().await
        });
        tracing::error!(?served, "the console has stopped");
    });
}

/// Middleware that refuses every request while `gate` is closed. Under an outdated charter,
/// even a sign-in could admit a removed approver.
async fn require_restored_charter(
    gate: web::Data<RestoredCharterGuard>,
    request: ServiceRequest,
    next: Next<impl MessageBody>,
) -> actix_web::Result<ServiceResponse<impl MessageBody>> {
    if !gate.is_open() {
        return Err(ErrorServiceUnavailable(
            "This daemon was restored from a backup, and does not hold the expected charter version yet. \
             Run `manyseal signer status`.",
        ));
    }
    next.call(request).await
}
