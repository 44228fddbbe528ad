//! The table of connected parties, and the routing of frames to their outboxes. It does no I/O.

#[cfg(test)]
pub(super) mod mock;

use std::{
    collections::{BTreeSet, HashMap},
    time::Instant,
};

use manyseal_channel::Packet;
use manyseal_charter::Committee;
use manyseal_identity::{CharterHash, Fingerprint, Party};
use manyseal_threshold::committee::HostCommand;
use manyseal_wire::{
    DisconnectReason, HEARTBEAT_INTERVAL, HostToDaemon, HostToEnclave, KeyInventory, SumRequest,
};

use super::{
    outbox::{ByteBudgetKind, Outbox, OutboxReceiver},
    quota::PeerQuota,
};
use crate::{cluster::Presence, rate_limit::RateLimiter, store::CharterChain};

/// A counter that changes whenever a party may have lost the commands that it was sent: when the
/// party connects, accepts the enclave, or adopts a charter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Generation(u64);

/// Whether a job needs its daemons to have a channel to the enclave.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum EnclaveRequirement {
    Required,
    NotRequired,
}

#[derive(Default)]
pub(crate) struct Connections {
    daemons: HashMap<Fingerprint, Outbox<HostToDaemon>>,
    enclave: Option<Outbox<HostToEnclave>>,
    /// The daemons that have a channel to the enclave.
    online: BTreeSet<Fingerprint>,
    /// The charter that each daemon last reported as its own.
    charter_hashes: HashMap<Fingerprint, CharterHash>,
    generations: HashMap<Party, Generation>,
    quotas: HashMap<Fingerprint, PeerQuota>,
    /// Limits pairing applications, each of which is unauthenticated and costs a query.
    pub(super) pairing_applications: RateLimiter<50>,
    /// The time at which a second enclave last tried to connect.
    standby_seen_at: Option<Instant>,
}

impl EnclaveRequirement {
    pub(crate) fn for_committee(committee: Committee) -> Self {
        if committee.has_enclave() { Self::Required } else { Self::NotRequired }
    }
}

/// Queries.
impl Connections {
    pub(crate) fn has_enclave(&self) -> bool {
        self.enclave.is_some()
    }

    pub(crate) fn is_connected(&self, daemon: Fingerprint) -> bool {
        self.daemons.contains_key(&daemon)
    }

    /// Returns true if `daemon` is connected and has a channel to the enclave.
    pub(crate) fn is_online(&self, daemon: Fingerprint) -> bool {
        self.online.contains(&daemon) && self.is_connected(daemon)
    }

    /// Returns true if `party` is connected and, where `enclave` requires it, online.
    pub(crate) fn is_available(&self, party: Party, enclave: EnclaveRequirement) -> bool {
        match (party, enclave) {
            (Party::Enclave, _) => self.has_enclave(),
            (Party::Daemon(daemon), EnclaveRequirement::Required) => self.is_online(daemon),
            (Party::Daemon(daemon), EnclaveRequirement::NotRequired) => self.is_connected(daemon),
        }
    }

    pub(crate) fn get_presence(&self) -> Presence {
        let connected = BTreeSet::from_iter(self.daemons.keys().copied());
        Presence { has_enclave: self.has_enclave(), online: &self.online & &connected, connected }
    }

    /// Returns the hash of the charter that `daemon` last reported.
    pub(crate) fn get_charter_hash(&self, daemon: Fingerprint) -> Option<CharterHash> {
        self.charter_hashes.get(&daemon).copied()
    }

    /// Returns the generation of `party`, or `None` if the party is unavailable or is a daemon
    /// whose charter is not `charter`.
    pub(crate) fn get_generation(
        &self,
        party: Party,
        charter: CharterHash,
        enclave: EnclaveRequirement,
    ) -> Option<Generation> {
        let has_charter = match party {
            Party::Enclave => true,
            Party::Daemon(daemon) => self.get_charter_hash(daemon) == Some(charter),
        };
        let is_usable = has_charter && self.is_available(party, enclave);
        self.generations.get(&party).copied().filter(|_| is_usable)
    }
}

/// Changes to the set of connections.
impl Connections {
    /// Replaces any earlier connection of `daemon`, because a daemon that restarts may reconnect
    /// before its old connection has timed out.
    pub(super) fn attach_daemon(&mut self, daemon: Fingerprint) -> OutboxReceiver<HostToDaemon> {
        self.disconnect_daemon(daemon, DisconnectReason::Replaced);
        let (outbox, receiver) = Outbox::new();
        self.daemons.insert(daemon, outbox);
        self.increment_generation(Party::Daemon(daemon));
        self.send_to_daemon(daemon, HostToDaemon::LoginAccepted);
        receiver
    }

    pub(super) fn detach_daemon(&mut self, daemon: Fingerprint) {
        if self.daemons.remove(&daemon).is_some() {
            self.online.remove(&daemon);
            self.send_to_enclave(HostToEnclave::PeerDisconnected(daemon), 0);
            self.broadcast_to_daemons(&HostToDaemon::PeerDisconnected(Party::Daemon(daemon)));
        }
    }

    fn disconnect_daemon(&mut self, daemon: Fingerprint, reason: DisconnectReason) {
        self.send_to_daemon(daemon, HostToDaemon::Disconnect(reason));
        self.detach_daemon(daemon);
    }

    /// Returns `None` while another enclave is attached. If a new enclave replaced the attached
    /// enclave, two enclaves would replace each other indefinitely, and an enclave that the
    /// charter does not accept could stop all signing.
    pub(super) fn attach_enclave(&mut self, now: Instant) -> Option<OutboxReceiver<HostToEnclave>> {
        if self.has_enclave() {
            self.standby_seen_at = Some(now);
            return None;
        }
        let (outbox, receiver) = Outbox::new();
        self.enclave = Some(outbox);
        self.increment_generation(Party::Enclave);
        self.broadcast_to_daemons(&HostToDaemon::EnclaveConnected);
        Some(receiver)
    }

    pub(crate) fn detach_enclave(&mut self) {
        if self.enclave.take().is_some() {
            self.online.clear();
            self.broadcast_to_daemons(&HostToDaemon::PeerDisconnected(Party::Enclave));
        }
    }

    /// Detaches an enclave that the signers refuse, provided that another enclave is on standby.
    pub(super) fn fail_over_to_standby(&mut self, now: Instant) {
        if self.standby_seen_at.take().is_some_and(|seen_at| now - seen_at < HEARTBEAT_INTERVAL) {
            self.detach_enclave();
        }
    }

    /// Records that `daemon` has opened a channel to the enclave.
    pub(super) fn mark_online(&mut self, daemon: Fingerprint) {
        self.online.insert(daemon);
        self.increment_generation(Party::Daemon(daemon));
    }

    pub(super) fn mark_offline(&mut self, daemon: Fingerprint) {
        self.online.remove(&daemon);
    }

    /// Records that `daemon` has the charter with `hash`. Returns true if that is a change.
    pub(super) fn set_charter_hash(&mut self, daemon: Fingerprint, hash: CharterHash) -> bool {
        let has_changed = self.charter_hashes.insert(daemon, hash) != Some(hash);
        if has_changed {
            self.increment_generation(Party::Daemon(daemon));
        }
        has_changed
    }

    fn increment_generation(&mut self, party: Party) {
        self.generations.entry(party).or_default().0 += 1;
    }
}

/// Quotas.
impl Connections {
    /// Allows `sender` to send `len` more bytes to `recipient`.
    pub(crate) fn grant_bytes(&mut self, sender: Fingerprint, recipient: Fingerprint, len: usize) {
        self.get_quota(sender).grant_bytes(recipient, len);
    }

    pub(super) fn get_quota(&mut self, daemon: Fingerprint) -> &mut PeerQuota {
        self.quotas.entry(daemon).or_default()
    }
}

/// Sending. Each `len` is the approximate size of the payload in bytes.
impl Connections {
    /// Returns true if `command` was queued. It is charged to the recipient's budget, so that
    /// large requests cannot exhaust the budget of the host's other frames.
    pub(crate) fn send_command(
        &mut self,
        recipient: Party,
        command: HostCommand,
        len: usize,
    ) -> bool {
        let budget = ByteBudgetKind::Party(recipient);
        match recipient {
            Party::Enclave => self.push_to_enclave(budget, HostToEnclave::Command(command), len),
            Party::Daemon(daemon) => {
                self.push_to_daemon(daemon, budget, HostToDaemon::Command(command), len)
            }
        }
    }

    /// Lifts the limit on traffic within `committee`, and sends `command` to all of its parties.
    /// Returns true if the command was queued for every party.
    pub(crate) fn send_to_committee(
        &mut self,
        committee: Committee,
        command: &HostCommand,
        len: usize,
    ) -> bool {
        for sender in committee.iter_daemons() {
            for recipient in committee.iter_daemons() {
                self.grant_bytes(sender, recipient, usize::MAX);
            }
        }
        // The leader is last, so that the other parties have the command before its operations.
        let mut parties = committee.to_parties().into_iter().rev();
        parties.all(|party| self.send_command(party, command.clone(), len))
    }

    /// Like [`Self::send_command`], for a step of a private sum.
    pub(crate) fn send_sum_request(&mut self, recipient: Party, request: SumRequest) -> bool {
        let budget = ByteBudgetKind::Party(recipient);
        let len = request.payload.len();
        match recipient {
            Party::Enclave => self.push_to_enclave(budget, HostToEnclave::Sum(request), len),
            Party::Daemon(daemon) => {
                self.push_to_daemon(daemon, budget, HostToDaemon::Sum(request), len)
            }
        }
    }

    /// Returns true if `frame` was queued.
    pub(crate) fn send_to_enclave(&mut self, frame: HostToEnclave, len: usize) -> bool {
        self.push_to_enclave(ByteBudgetKind::Host, frame, len)
    }

    pub(super) fn send_to_daemon(&mut self, daemon: Fingerprint, frame: HostToDaemon) {
        self.push_to_daemon(daemon, ByteBudgetKind::Host, frame, 0);
    }

    /// Charges `inventory` to the budget of `daemon`, which may not be reading its connection.
    pub(super) fn send_key_inventory(&mut self, daemon: Fingerprint, inventory: KeyInventory) {
        let budget = ByteBudgetKind::Party(Party::Daemon(daemon));
        let len = size_of_val(&inventory.roles[..]);
        self.push_to_daemon(daemon, budget, HostToDaemon::KeyInventory(inventory), len);
    }

    /// Sends the next amendment to each daemon whose charter is outdated, and disconnects the
    /// daemons that the latest charter does not list.
    pub(crate) fn distribute_charters(&mut self, charters: &CharterChain) {
        let latest = charters.latest();
        for daemon in Vec::from_iter(self.daemons.keys().copied()) {
            self.send_next_amendment(daemon, charters);
            if latest.find_daemon(daemon).is_none() {
                self.disconnect_daemon(daemon, DisconnectReason::NotAMember);
            }
        }
    }

    /// Sends `daemon` the successor of its charter, if there is one.
    pub(super) fn send_next_amendment(&mut self, daemon: Fingerprint, charters: &CharterChain) {
        let successor =
            self.get_charter_hash(daemon).and_then(|hash| charters.find_successor(hash));
        if let Some(successor) = successor {
            let document = successor.document().clone();
            let len = document.body.0.len();
            self.push_to_daemon(
                daemon,
                ByteBudgetKind::Host,
                HostToDaemon::Amendment(document),
                len,
            );
        }
    }

    /// Forwards `packet`. If `recipient` is not connected, reports that to `sender`, unless the
    /// packet is a reset.
    pub(super) fn route_packet(&mut self, sender: Party, recipient: Party, packet: Packet) {
        if sender == recipient {
            return;
        }
        let budget = ByteBudgetKind::Party(sender);
        let len = packet.as_tls_bytes().len();
        match (sender, recipient) {
            (_, Party::Daemon(daemon)) if let Some(outbox) = self.daemons.get_mut(&daemon) => {
                outbox.push(budget, HostToDaemon::Packet { peer: sender, packet }, len);
            }
            (Party::Daemon(daemon), Party::Enclave) if let Some(outbox) = &mut self.enclave => {
                outbox.push(budget, HostToEnclave::Packet { peer: daemon, packet }, len);
            }
            _ if matches!(packet, Packet::Reset { .. }) => {}
            (Party::Daemon(daemon), _) => {
                self.send_to_daemon(daemon, HostToDaemon::PeerDisconnected(recipient));
            }
            (Party::Enclave, Party::Daemon(daemon)) => {
                self.send_to_enclave(HostToEnclave::PeerDisconnected(daemon), 0);
            }
            (Party::Enclave, Party::Enclave) => {}
        }
    }

    fn broadcast_to_daemons(&mut self, frame: &HostToDaemon) {
        for outbox in self.daemons.values_mut() {
            outbox.push(ByteBudgetKind::Host, frame.clone(), 0);
        }
    }

    fn push_to_enclave(
        &mut self,
        budget: ByteBudgetKind,
        frame: HostToEnclave,
        len: usize,
    ) -> bool {
        self.enclave.as_mut().is_some_and(|outbox| outbox.push(budget, frame, len))
    }

    fn push_to_daemon(
        &mut self,
        daemon: Fingerprint,
        budget: ByteBudgetKind,
        frame: HostToDaemon,
        len: usize,
    ) -> bool {
        self.daemons.get_mut(&daemon).is_some_and(|outbox| outbox.push(budget, frame, len))
    }
}
