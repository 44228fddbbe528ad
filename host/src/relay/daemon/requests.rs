//! The requests from a daemon that need the database or the enclave. Each runs as its own task.

use std::sync::Arc;

use manyseal_charter::{Acknowledgement, Approval, NoVeto};
use manyseal_identity::{Digest, Fingerprint, Passkey, RequestId};
use manyseal_wire::{HostToDaemon, KeyInventory};

use crate::relay::RelayServer;

/// Sends `daemon` a quote over `nonce`. After a failure, the daemon repeats its request.
pub(super) async fn send_evidence(server: Arc<RelayServer>, daemon: Fingerprint, nonce: Digest) {
    match server.attestor.attest_enclave(nonce).await {
        Ok(attestation) => {
            server.relay.lock().send_to_daemon(daemon, HostToDaemon::Evidence(attestation));
        }
        Err(error) => tracing::debug!(%daemon, %error, "cannot supply attestation evidence"),
    }
}

pub(super) async fn send_key_inventory(server: Arc<RelayServer>, daemon: Fingerprint) {
    let roles = match server.store.list_roles(daemon).await {
        Ok(roles) => roles,
        Err(error) => return tracing::warn!(%daemon, %error, "cannot list a daemon's keys"),
    };
    let charter_version = server.charters.latest().version;
    let mut connections = server.relay.lock();
    let inventory = KeyInventory { charter_version, has_enclave: connections.has_enclave(), roles };
    connections.send_key_inventory(daemon, inventory);
}

/// A daemon sends `approval` again if the session's next update lacks it.
pub(super) async fn submit_approval(
    server: Arc<RelayServer>,
    id: RequestId,
    approval: Box<Approval>,
) {
    if let Err(error) = server.approvals.handle_approval(id, &approval).await {
        tracing::warn!(session = %id, %error, "refused a daemon's approval");
    }
}

/// A daemon sends `statement` again if the session's next update lacks it.
pub(super) async fn submit_no_veto(server: Arc<RelayServer>, id: RequestId, statement: NoVeto) {
    if let Err(error) = server.approvals.handle_no_veto(id, &statement).await {
        tracing::warn!(session = %id, %error, "refused a daemon's no-veto statement");
    }
}

pub(super) async fn submit_acknowledgement(
    server: Arc<RelayServer>,
    daemon: Fingerprint,
    acknowledgement: Acknowledgement,
) {
    server.to_acknowledgement_recorder().record_acknowledgement(daemon, &acknowledgement).await;
}

/// Sends `daemon` the invitation with `token`, which is accepted first if `passkey` is given.
pub(super) async fn resolve_invitation(
    server: Arc<RelayServer>,
    daemon: Fingerprint,
    token: Digest,
    passkey: Option<Box<Passkey>>,
) {
    let charter = server.charters.latest();
    let Some((name, _)) = charter.find_member(daemon) else {
        return tracing::warn!(%daemon, "refused an invitation from a daemon that is not a member");
    };
    let passkey = passkey.map(|passkey| *passkey);
    let result = server.invitations.handle_invitation(token, name, passkey).await;
    if let Err(error) = &result {
        tracing::info!(signer = %name, error, "refused an invitation from a daemon's console");
    }
    server.relay.lock().send_to_daemon(daemon, HostToDaemon::Invitation { token, result });
}
