//! The appliance's status. It is computed from memory, so it is available while the database is
//! down.

use std::{sync::Arc, time::Instant};

use jiff::{SignedDuration, Timestamp};
use manyseal_attestation::Report;
use manyseal_charter::Name;
use manyseal_identity::VerifyingKey;
use manyseal_policy::PolicySet;

use super::{audit::AuditService, webhooks::WebhookService};
use crate::{
    cluster::{Cluster, Peer},
    relay::{Attestor, Relay},
    scheduler::Scheduler,
    store::{CharterChain, HostNumber, Store},
    tasks::TaskMonitor,
};

/// The status has a warning when the charter expires within this period.
const CHARTER_EXPIRY_WARNING_PERIOD: SignedDuration = SignedDuration::from_hours(30 * 24);

pub(crate) struct StatusService {
    pub store: Arc<Store>,
    pub charters: Arc<CharterChain>,
    pub cluster: Arc<Cluster>,
    pub relay: Arc<Relay>,
    pub attestor: Arc<Attestor>,
    pub scheduler: Arc<Scheduler>,
    pub audit: Arc<AuditService>,
    pub webhooks: Arc<WebhookService>,
    pub tasks: Arc<TaskMonitor>,
}

/// A snapshot of this host's connections and warnings.
pub(crate) struct StatusReport {
    pub charter: Arc<PolicySet>,
    pub is_enclave_connected: bool,
    /// The report in the last quote, while the enclave is connected.
    pub enclave_report: Option<Report>,
    pub members: Vec<DaemonStatus>,
    pub parties: Vec<DaemonStatus>,
    pub host_number: HostNumber,
    pub peers: Vec<PeerStatus>,
    pub warnings: Vec<String>,
}

pub(crate) struct DaemonStatus {
    pub name: Name,
    pub is_connected: bool,
    /// True if the daemon is connected and has a channel to the enclave.
    pub is_online: bool,
    /// The version of the charter that the daemon last reported.
    pub charter_version: Option<u32>,
}

/// The status of another host that shares the database.
pub(crate) struct PeerStatus {
    pub number: HostNumber,
    pub address: Option<String>,
    pub has_enclave: bool,
    /// The daemons in the charter that have no connection to that host.
    pub disconnected_daemons: Vec<Name>,
}

impl StatusService {
    pub(crate) fn get_status(&self) -> StatusReport {
        let charter = self.charters.latest();
        let attestation_health = self.attestor.get_health();
        let enclave_report = attestation_health.get_report();

        let mut warnings = self.scheduler.list_alarms();
        warnings.extend(self.audit.list_warnings());
        warnings.extend(self.tasks.describe_stalled_tasks(Instant::now()));
        warnings.extend(self.webhooks.list_warnings());
        warnings.extend(attestation_health.warnings);
        warnings.extend(format_expiry_warning(charter.expires_at, Timestamp::now()));
        let peers = self.cluster.peers().iter().map(|peer| describe_peer(peer, &charter)).collect();

        let connections = self.relay.lock();
        let describe_daemon = |(name, key): (&Name, &VerifyingKey)| {
            let daemon = key.fingerprint();
            let charter_hash = connections.get_charter_hash(daemon);
            let daemon_charter = charter_hash.and_then(|hash| self.charters.find_by_hash(hash));
            DaemonStatus {
                name: name.clone(),
                is_connected: connections.is_connected(daemon),
                is_online: connections.is_online(daemon),
                charter_version: daemon_charter.map(|charter| charter.version),
            }
        };
        StatusReport {
            is_enclave_connected: connections.has_enclave(),
            enclave_report: enclave_report.filter(|_| connections.has_enclave()),
            members: charter.members.iter().map(describe_daemon).collect(),
            parties: charter.parties.iter().map(describe_daemon).collect(),
            host_number: self.store.host_number(),
            peers,
            warnings,
            charter,
        }
    }
}

fn describe_peer(peer: &Peer, charter: &PolicySet) -> PeerStatus {
    let presence = &peer.state.presence;
    let disconnected_daemons =
        charter.iter_daemons().filter(|(_, key)| !presence.connected.contains(&key.fingerprint()));
    PeerStatus {
        number: peer.number,
        address: peer.address.clone(),
        has_enclave: presence.has_enclave,
        disconnected_daemons: disconnected_daemons.map(|(name, _)| name.clone()).collect(),
    }
}

fn format_expiry_warning(expires_at: Timestamp, now: Timestamp) -> Option<String> {
    (expires_at.duration_since(now) < CHARTER_EXPIRY_WARNING_PERIOD).then(|| {
        format!(
            "signing stops at {expires_at}, when the charter expires; \
             renew it with `manyseal charter amend`"
        )
    })
}
