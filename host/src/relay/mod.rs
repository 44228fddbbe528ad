//! The connections to the daemons and the enclave, and the routing of frames between them.
//!
//! [`Relay`] is the handle through which higher layers send frames. [`RelayServer`] serves the
//! connections, and reports what arrives on them to the listeners in [`events`].

mod acknowledgements;
mod attestation;
mod connections;
mod daemon;
mod enclave;
mod error;
mod events;
mod outbox;
mod quota;

use std::sync::{Arc, Mutex, MutexGuard};

use manyseal_identity::RequestId;
use tokio::sync::broadcast;

use crate::{
    settings::Token,
    store::{CharterChain, Store},
    sync::lock,
};
pub(crate) use acknowledgements::AcknowledgementRecorder;
pub(crate) use attestation::{Attestor, CollateralService};
#[cfg(test)]
pub(crate) use connections::mock::MockNetwork;
pub(crate) use connections::{Connections, EnclaveRequirement, Generation};
pub(crate) use error::RelayError;
pub(crate) use events::{
    ApprovalListener, AuditLogListener, ChangeListener, InvitationListener, JobListener,
    SumListener,
};

/// A daemon's feed that falls further behind than this reads all sessions again.
const SESSION_CHANGE_CAPACITY: usize = 4096;

/// The state that all connections share.
pub(crate) struct Relay {
    connections: Mutex<Connections>,
    session_changes: broadcast::Sender<SessionChange>,
    change_listener: Arc<dyn ChangeListener>,
}

/// The sessions that each daemon's feed must send again.
#[derive(Clone, Copy)]
enum SessionChange {
    One(RequestId),
    All,
}

/// Serves the connections of the daemons and the enclave.
pub(crate) struct RelayServer {
    pub relay: Arc<Relay>,
    pub store: Arc<Store>,
    pub charters: Arc<CharterChain>,
    pub attestor: Arc<Attestor>,
    pub enclave_token: Token,
    pub jobs: Arc<dyn JobListener>,
    pub approvals: Arc<dyn ApprovalListener>,
    pub invitations: Arc<dyn InvitationListener>,
    pub audit_log: Arc<dyn AuditLogListener>,
    pub sums: Arc<dyn SumListener>,
}

impl Relay {
    pub(crate) fn new(change_listener: Arc<dyn ChangeListener>) -> Self {
        Self {
            connections: Mutex::default(),
            session_changes: broadcast::Sender::new(SESSION_CHANGE_CAPACITY),
            change_listener,
        }
    }

    /// Locks the connection table. A caller that also locks a scheduler backend locks this first.
    pub(crate) fn lock(&self) -> MutexGuard<'_, Connections> {
        lock(&self.connections)
    }

    /// Reports to the [`ChangeListener`] that state which users can see has changed.
    pub(crate) fn notify_change(&self) {
        self.change_listener.handle_change();
    }

    /// Sends the current state of session `id` to the connected daemons that it concerns.
    pub(crate) fn notify_session_changed(&self, id: RequestId) {
        self.session_changes.send(SessionChange::One(id)).ok();
    }

    /// Sends each connected daemon the current state of every session that concerns it.
    pub(crate) fn notify_all_sessions_changed(&self) {
        self.session_changes.send(SessionChange::All).ok();
    }
}

impl RelayServer {
    fn to_acknowledgement_recorder(&self) -> AcknowledgementRecorder<'_> {
        AcknowledgementRecorder { store: &self.store, charters: &self.charters, relay: &self.relay }
    }
}
