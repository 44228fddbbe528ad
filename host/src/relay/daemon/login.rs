//! The start of a daemon's connection: a login, or an application to pair.

use std::time::Instant;

use manyseal_identity::{CharterHash, Digest, Fingerprint, Statement, VerifyingKey};
use manyseal_wire::{DaemonToHost, DisconnectReason, HostToDaemon, VERSION};

use super::{removed::RemovedDaemon, socket::DaemonSocket};
use crate::relay::{RelayError, RelayServer};

/// Returns the authenticated daemon, or `None` if the peer connected only to apply for pairing.
/// The caller must apply a timeout.
pub(super) async fn authenticate_daemon(
    server: &RelayServer,
    socket: &mut DaemonSocket,
) -> Result<Option<Fingerprint>, RelayError> {
    let nonce = Digest(rand::random());
    socket.send_frame(&HostToDaemon::Challenge { version: VERSION, nonce }).await?;
    let (daemon, signature) = match socket.receive_frame().await? {
        DaemonToHost::Login { member, signature } => (member, signature),
        DaemonToHost::Apply { pairing, application, charter } => {
            let reply = handle_application(server, pairing, &application, charter).await?;
            socket.send_frame(&reply).await?;
            return Ok(None);
        }
        _ => return Err(RelayError::MissingLogin),
    };
    let is_signed_by =
        |key: &VerifyingKey| key.verify_statement(Statement::Login(nonce), &signature);
    let try_acquire_login =
        || server.relay.lock().get_quota(daemon).logins.try_acquire(1, Instant::now());

    let listed_key = server.charters.latest().find_daemon(daemon).map(|(_, key)| key.clone());
    let key = listed_key.or_else(|| server.jobs.find_import_owner(daemon));
    if !key.as_ref().is_some_and(is_signed_by) {
        if let Some(removed) = RemovedDaemon::find_in_charters(&server.charters, daemon)
            && is_signed_by(&removed.key)
            && try_acquire_login()
        {
            removed.collect_acknowledgement(server, socket).await?;
        }
        socket.send_frame(&HostToDaemon::Disconnect(DisconnectReason::NotAMember)).await?;
        return Err(RelayError::UnauthenticatedDaemon(daemon));
    }
    if !try_acquire_login() {
        return Err(RelayError::LoginRateExceeded(daemon));
    }
    Ok(Some(daemon))
}

/// Stores `application`, and returns the reply. The reply carries the charter with `charter_hash`
/// if the host has that charter and the pairing `pairing_id` was open.
async fn handle_application(
    server: &RelayServer,
    pairing_id: Digest,
    application: &[u8],
    charter_hash: CharterHash,
) -> Result<HostToDaemon, RelayError> {
    if !server.relay.lock().pairing_applications.try_acquire(1, Instant::now()) {
        return Err(RelayError::PairingRateExceeded);
    }
    let Some(charter) = server.charters.find_by_hash(charter_hash) else {
        tracing::warn!(%charter_hash, "refused a pairing application for an unknown charter");
        return Ok(HostToDaemon::Paired(None));
    };
    if !server.store.save_pairing_application(pairing_id, application).await? {
        tracing::warn!("refused an application for a pairing that is unknown, used or expired");
        return Ok(HostToDaemon::Paired(None));
    }
    Ok(HostToDaemon::Paired(Some(charter.document().clone())))
}
