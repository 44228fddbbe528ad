//! Nodes that exchange this crate's messages without channels. An interceptor can therefore simulate
//! a faulty signer, and alter more than a real host can.

use std::mem;

use manyseal_charter::fixture::Fixture;
use manyseal_identity::{Fingerprint, Party, SigningKey};

use super::{Monitor, Node, NodeContext, Simulator};
use crate::{
    Coordinator, HostIndex, Member, MemoryKeyStore, OutgoingMessage, Randomness, SigningJob,
    ToEnclave, ToMember, ToPeer,
    committee::{EnclaveParty, HostCommand, PartyOutput, PeerMessage},
};

pub type PlaintextSimulator<O = ()> = Simulator<Member<MemoryKeyStore>, PlaintextEnclave, O>;

#[derive(Clone, Debug)]
pub enum Message {
    Command(HostCommand),
    Job(SigningJob),
    Request(ToMember),
    Reply(ToEnclave),
    Offer(ToPeer),
    Peer(PeerMessage),
}

impl From<HostCommand> for Message {
    fn from(command: HostCommand) -> Self {
        Self::Command(command)
    }
}

impl From<SigningJob> for Message {
    fn from(job: SigningJob) -> Self {
        Self::Job(job)
    }
}

impl NodeContext<Message> {
    fn add_party_output(&mut self, PartyOutput { messages, events, .. }: PartyOutput) {
        self.messages
            .extend(messages.into_iter().map(|(to, message)| (to, Message::Peer(message))));
        self.events.extend(events);
    }

    fn add_p1_output(&mut self, messages: Vec<OutgoingMessage>) {
        self.messages.extend(messages.into_iter().map(|message| match message {
            OutgoingMessage::Enclave(reply) => (Party::Enclave, Message::Reply(reply)),
            OutgoingMessage::Peer(peer, offer) => (Party::Daemon(peer), Message::Offer(offer)),
        }));
    }
}

impl Node for Member<MemoryKeyStore> {
    type Message = Message;

    fn handle_message(
        &mut self,
        from: Party,
        message: Message,
        context: &mut NodeContext<Message>,
    ) {
        let NodeContext { host, now, .. } = *context;
        match (message, from) {
            (Message::Command(command), _) => self.handle_command(host, command, now),
            (Message::Peer(message), _) => Member::handle_message(self, host, from, message),
            (Message::Request(request), Party::Enclave) => {
                context.add_p1_output(self.handle_enclave_message(host, request, now))
            }
            (Message::Offer(offer), Party::Daemon(peer)) => {
                context.add_p1_output(self.handle_seed_offer(host, peer, offer))
            }
            (message, _) => panic!("a daemon received {message:?} from {from:?}"),
        }
    }

    fn advance_timers(&mut self, context: &mut NodeContext<Message>) {
        Member::advance_timers(self, context.host, context.now);
    }

    fn flush_output(&mut self, context: &mut NodeContext<Message>) {
        context.add_party_output(self.process_pending_inputs(context.host, context.now));
    }

    #[cfg(test)]
    fn has_crashed(&self) -> bool {
        self.key_store().has_crashed()
    }
}

pub struct PlaintextEnclave {
    pub coordinator: Coordinator,
    pub party: EnclaveParty,
    /// The generator that all nodes share.
    rng: Randomness,
}

impl PlaintextEnclave {
    fn new(connected_daemons: impl IntoIterator<Item = Fingerprint>, rng: &Randomness) -> Self {
        let mut coordinator = Coordinator::new(rng.clone());
        for key in connected_daemons {
            coordinator.handle_connect(key);
        }
        Self { coordinator, party: EnclaveParty::new(rng.clone()), rng: rng.clone() }
    }
}

impl Node for PlaintextEnclave {
    type Message = Message;

    fn handle_message(
        &mut self,
        from: Party,
        message: Message,
        context: &mut NodeContext<Message>,
    ) {
        match (message, from) {
            (Message::Command(command), _) => self.party.handle_command(command),
            (Message::Peer(message), _) => self.party.handle_message(from, message),
            (Message::Job(job), _) => self.coordinator.submit_job(job, context.uptime),
            (Message::Reply(reply), Party::Daemon(member)) => {
                self.coordinator.handle_message(member, reply, context.uptime)
            }
            (message, _) => panic!("an enclave received {message:?} from {from:?}"),
        }
    }

    fn advance_timers(&mut self, context: &mut NodeContext<Message>) {
        self.coordinator.advance_timers(context.uptime);
        self.party.advance_timers(context.now);
    }

    fn flush_output(&mut self, context: &mut NodeContext<Message>) {
        let output = self.coordinator.take_output();
        let requests = output.messages.into_iter();
        context
            .messages
            .extend(requests.map(|(to, request)| (Party::Daemon(to), Message::Request(request))));
        context.reports.extend(output.reports);
        context.add_party_output(self.party.process_pending_inputs(context.now));
    }
}

impl<O: Monitor<Message>> PlaintextSimulator<O> {
    /// Creates `host_count` enclaves, and a daemon for each of the fixture's members and parties.
    /// All nodes share `rng`, so no node repeats its random values after a restart.
    pub fn from_fixture(fixture: Fixture, host_count: usize, rng: &Randomness) -> Self {
        let identities = [&fixture.members[..], &fixture.parties].concat();
        let create_enclave =
            |_| PlaintextEnclave::new(identities.iter().map(SigningKey::fingerprint), rng);
        let mut simulator = Self::new(fixture, (0..host_count).map(create_enclave).collect());
        for identity in identities {
            let key = identity.fingerprint();
            let member = simulator.create_member(identity, MemoryKeyStore::default(), rng.clone());
            simulator.add_daemon(key, member);
        }
        simulator
    }

    pub fn create_member(
        &self,
        identity: SigningKey,
        key_store: MemoryKeyStore,
        rng: Randomness,
    ) -> Member<MemoryKeyStore> {
        Member::new(identity, self.fixture.charter.clone(), key_store, rng)
            .with_host_count(self.enclaves.len())
    }

    /// Restarts the daemon at `node_index`, which keeps only its key store. Queued packets to or
    /// from the daemon remain queued.
    pub fn restart_daemon(&mut self, node_index: usize) {
        let daemon = &mut self.daemons[node_index];
        let identity = daemon.identity().clone();
        #[cfg(test)]
        daemon.key_store_mut().remaining_write_count.take();
        let key_store = mem::take(daemon.key_store_mut());
        let rng = self.enclaves[0].rng.clone();
        self.daemons[node_index] = self.create_member(identity, key_store, rng);
        for host in (0..self.enclaves.len()).map(HostIndex) {
            self.reset_channels(host, node_index);
        }
    }

    pub fn restart_enclave(&mut self, host: HostIndex) {
        self.enclaves[host.0] =
            PlaintextEnclave::new(self.keys.iter().copied(), &self.enclaves[host.0].rng);
        self.reset_channels(host, self.get_enclave_index());
    }

    /// Closes and reopens the other nodes' channels through `host` to the node at `node_index`.
    pub fn reset_channels(&mut self, host: HostIndex, node_index: usize) {
        let party = self.get_party(node_index);
        for daemon in &mut self.daemons {
            daemon.handle_peer_disconnect(host, party);
        }
        if let Party::Daemon(key) = party {
            let enclave = &mut self.enclaves[host.0];
            enclave.coordinator.handle_disconnect(key, self.elapsed);
            enclave.coordinator.handle_connect(key);
            enclave.party.handle_peer_disconnect(party);
        }
    }
}
