//! A connection table without sockets, for unit tests.

use std::{collections::HashMap, iter, time::Instant};

use manyseal_identity::{CharterHash, Fingerprint, Party};
use manyseal_threshold::committee::HostCommand;
use manyseal_wire::{HostToDaemon, HostToEnclave};

use super::{Connections, OutboxReceiver};

/// Holds the receiving half of each outbox, so that a test can read what was sent.
pub(crate) struct MockNetwork {
    pub connections: Connections,
    charter: CharterHash,
    enclave: OutboxReceiver<HostToEnclave>,
    daemons: HashMap<Fingerprint, OutboxReceiver<HostToDaemon>>,
}

impl MockNetwork {
    /// Connects an enclave and `daemons`, each of which is online and has `charter`.
    pub(crate) fn new(charter: CharterHash, daemons: impl Iterator<Item = Fingerprint>) -> Self {
        let mut connections = Connections::default();
        let enclave = connections.attach_enclave(Instant::now()).expect("no enclave is attached");
        let mut network = Self { connections, charter, enclave, daemons: HashMap::new() };
        daemons.for_each(|daemon| network.connect_daemon(daemon));
        network
    }

    /// Connects `daemon`, or replaces its connection.
    pub(crate) fn connect_daemon(&mut self, daemon: Fingerprint) {
        self.daemons.insert(daemon, self.connections.attach_daemon(daemon));
        self.connections.set_charter_hash(daemon, self.charter);
        self.connections.mark_online(daemon);
    }

    pub(crate) fn disconnect_daemon(&mut self, daemon: Fingerprint) {
        self.connections.detach_daemon(daemon);
    }

    /// Empties the enclave's outbox, and returns the number of P1 jobs that it held.
    pub(crate) fn drain_p1_jobs(&mut self) -> usize {
        let frames = iter::from_fn(|| self.enclave.try_recv());
        frames.filter(|frame| matches!(frame, HostToEnclave::Sign(_))).count()
    }

    /// Empties the outbox of `party`, and returns the commands that it held.
    pub(crate) fn drain_commands(&mut self, party: Party) -> Vec<HostCommand> {
        match party {
            Party::Enclave => iter::from_fn(|| self.enclave.try_recv())
                .filter_map(|frame| match frame {
                    HostToEnclave::Command(command) => Some(command),
                    _ => None,
                })
                .collect(),
            Party::Daemon(daemon) => iter::from_fn(|| self.daemons.get_mut(&daemon)?.try_recv())
                .filter_map(|frame| match frame {
                    HostToDaemon::Command(command) => Some(command),
                    _ => None,
                })
                .collect(),
        }
    }
}
