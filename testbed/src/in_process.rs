//! Simulator nodes that run the real enclave and daemon, with attestation and TLS. Each node
//! translates its outgoing frames as an honest host's relay would.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use manyseal_attestation::{Evidence, simulated::SimulatedPlatform};
use manyseal_channel::Packet as ChannelPacket;
use manyseal_charter::fixture::Fixture;
use manyseal_enclave::{Clock, Enclave, generate_quote_frame};
use manyseal_identity::{Digest, Fingerprint, Party, base64::Base64};
use manyseal_signer::{Daemon, HostEndpoint};
use manyseal_threshold::{
    HostIndex, Member, MemoryKeyStore, SigningJob,
    committee::HostCommand,
    create_system_rng,
    simulator::{Monitor, Node, NodeContext, Packet, Simulator},
};
use manyseal_wire::{Attestation, DaemonToHost, EnclaveToHost, HostToDaemon, HostToEnclave};

pub type InProcessAppliance = Simulator<TlsDaemon, TlsEnclave, TrafficCounter>;

/// A frame that the host sends.
#[derive(Clone, Debug)]
pub enum HostFrame {
    ToEnclave(HostToEnclave),
    ToDaemon(HostToDaemon),
    /// Either kind of node accepts a command.
    Command(HostCommand),
}

impl From<HostCommand> for HostFrame {
    fn from(command: HostCommand) -> Self {
        Self::Command(command)
    }
}

impl From<SigningJob> for HostFrame {
    fn from(job: SigningJob) -> Self {
        Self::ToEnclave(HostToEnclave::Sign(job))
    }
}

/// Creates a connected and attested appliance that has no key. `party_count` is the number of
/// computation parties.
pub fn create_appliance(member_count: usize, party_count: usize) -> InProcessAppliance {
    let mut appliance = create_disconnected_appliance(member_count, party_count);
    connect_daemons(&mut appliance);
    appliance
}

/// Creates an appliance whose charter accepts the initial state of the enclave's platform.
pub fn create_disconnected_appliance(
    member_count: usize,
    party_count: usize,
) -> InProcessAppliance {
    let platform = SimulatedPlatform::new_random().unwrap();
    let mut fixture = Fixture::new(member_count, platform.create_policy());
    fixture.parties.truncate(party_count);
    let identities = [&fixture.members[..], &fixture.parties].concat();
    let enclave = TlsEnclave {
        enclave: Enclave::new(create_system_rng()).unwrap(),
        platform,
        online_daemons: BTreeSet::new(),
        quote_requesters: BTreeMap::new(),
    };
    let mut appliance = InProcessAppliance::new(fixture, vec![enclave]);
    for identity in identities {
        let key = identity.fingerprint();
        let charter = appliance.fixture.charter.clone();
        let member = Member::new(identity, charter, MemoryKeyStore::default(), create_system_rng());
        appliance.add_daemon(key, TlsDaemon { key, daemon: Daemon::new(member).unwrap() });
    }
    appliance
}

pub fn connect_daemons(appliance: &mut InProcessAppliance) {
    for node_index in 0..appliance.daemons.len() {
        let frame = HostFrame::ToDaemon(HostToDaemon::LoginAccepted);
        appliance.enqueue_message(HostIndex::FIRST, node_index, frame);
    }
    appliance.run_until_idle();
}

/// Delivers an arbitrary `frame` to the enclave or to the first daemon, and discards the responses.
pub fn inject_frame(appliance: &mut InProcessAppliance, frame: HostFrame) {
    let context = NodeContext::new(HostIndex::FIRST, appliance.get_time(), appliance.elapsed);
    if let HostFrame::ToEnclave(frame) = frame {
        let enclave = &mut appliance.enclaves[0];
        enclave.enclave.handle_frame(frame, read_clock(&context));
        enclave.take_frames(read_clock(&context));
    } else {
        let mut endpoint = appliance.daemons[0].get_endpoint(&context);
        endpoint.handle_frame(frame.into_daemon_frame(), context.now).ok();
        endpoint.take_frames(context.now).unwrap();
    }
}

impl HostFrame {
    pub fn as_packet_mut(&mut self) -> Option<&mut ChannelPacket> {
        match self {
            Self::ToEnclave(HostToEnclave::Packet { packet, .. })
            | Self::ToDaemon(HostToDaemon::Packet { packet, .. }) => Some(packet),
            _ => None,
        }
    }

    pub fn into_daemon_frame(self) -> HostToDaemon {
        match self {
            Self::ToDaemon(frame) => frame,
            Self::Command(command) => HostToDaemon::Command(command),
            Self::ToEnclave(frame) => panic!("{frame:?} is not for a daemon"),
        }
    }

    pub fn into_enclave_frame(self) -> HostToEnclave {
        match self {
            Self::ToEnclave(frame) => frame,
            Self::Command(command) => HostToEnclave::Command(command),
            Self::ToDaemon(frame) => panic!("{frame:?} is not for the enclave"),
        }
    }
}

/// Counts the TLS packets that the nodes send.
#[derive(Default)]
pub struct TrafficCounter {
    pub packet_count: usize,
    /// Keyed by the sender's node index.
    pub byte_counts: BTreeMap<usize, usize>,
}

impl Monitor<HostFrame> for TrafficCounter {
    fn record_output(&mut self, packet: &Packet<HostFrame>, _: Timestamp) {
        if let HostFrame::ToEnclave(HostToEnclave::Packet { packet: sent, .. })
        | HostFrame::ToDaemon(HostToDaemon::Packet { packet: sent, .. }) = &packet.message
        {
            self.packet_count += 1;
            *self.byte_counts.entry(packet.from).or_default() += sent.as_tls_bytes().len();
        }
    }
}

pub struct TlsDaemon {
    key: Fingerprint,
    daemon: Daemon<MemoryKeyStore>,
}

impl TlsDaemon {
    fn get_endpoint(
        &mut self,
        context: &NodeContext<HostFrame>,
    ) -> HostEndpoint<'_, MemoryKeyStore> {
        self.daemon.get_endpoint(context.host, context.now)
    }
}

impl Node for TlsDaemon {
    type Message = HostFrame;

    fn handle_message(&mut self, _: Party, frame: HostFrame, context: &mut NodeContext<HostFrame>) {
        self.get_endpoint(context).handle_frame(frame.into_daemon_frame(), context.now).unwrap();
    }

    fn advance_timers(&mut self, context: &mut NodeContext<HostFrame>) {
        self.get_endpoint(context).handle_tick(context.now);
    }

    fn flush_output(&mut self, context: &mut NodeContext<HostFrame>) {
        for frame in self.get_endpoint(context).take_frames(context.now).unwrap() {
            match frame {
                DaemonToHost::Attest(nonce) => {
                    context
                        .messages
                        .push((Party::Enclave, HostFrame::ToEnclave(HostToEnclave::Attest(nonce))));
                }
                DaemonToHost::Packet { peer: to, packet } => {
                    let frame = match to {
                        Party::Enclave => {
                            HostFrame::ToEnclave(HostToEnclave::Packet { peer: self.key, packet })
                        }
                        Party::Daemon(_) => HostFrame::ToDaemon(HostToDaemon::Packet {
                            peer: Party::Daemon(self.key),
                            packet,
                        }),
                    };
                    context.messages.push((to, frame));
                }
                DaemonToHost::Event(event) => context.events.push(event),
                _ => {}
            }
        }
    }
}

pub struct TlsEnclave {
    enclave: Enclave,
    pub platform: SimulatedPlatform,
    /// The daemons whose channels the enclave has reported as open.
    pub online_daemons: BTreeSet<Fingerprint>,
    /// The daemon that requested a quote with each nonce.
    quote_requesters: BTreeMap<Digest, Party>,
}

impl TlsEnclave {
    /// Generates the requested quotes on this thread, so that the order of frames is deterministic.
    fn take_frames(&mut self, clock: Clock) -> Vec<EnclaveToHost> {
        let mut frames = self.enclave.take_frames(clock);
        for binding in self.enclave.take_quote_requests() {
            frames.push(generate_quote_frame(&self.platform, binding, clock.wall).unwrap());
        }
        frames
    }
}

impl Node for TlsEnclave {
    type Message = HostFrame;

    fn handle_message(
        &mut self,
        from: Party,
        frame: HostFrame,
        context: &mut NodeContext<HostFrame>,
    ) {
        let frame = frame.into_enclave_frame();
        if let HostToEnclave::Attest(nonce) = frame {
            self.quote_requesters.insert(nonce, from);
        }
        self.enclave.handle_frame(frame, read_clock(context));
    }

    fn advance_timers(&mut self, context: &mut NodeContext<HostFrame>) {
        self.enclave.advance_timers(read_clock(context));
    }

    fn flush_output(&mut self, context: &mut NodeContext<HostFrame>) {
        for frame in self.take_frames(read_clock(context)) {
            match frame {
                EnclaveToHost::Packet { peer: to, packet } => {
                    let frame = HostToDaemon::Packet { peer: Party::Enclave, packet };
                    context.messages.push((Party::Daemon(to), HostFrame::ToDaemon(frame)));
                }
                EnclaveToHost::Quote { nonce, channel_key, quote, collateral } => {
                    let evidence =
                        Evidence { quote: Base64(quote.into()), collateral: collateral.unwrap() };
                    let frame =
                        HostToDaemon::Evidence(Attestation { nonce, channel_key, evidence });
                    context
                        .messages
                        .push((self.quote_requesters[&nonce], HostFrame::ToDaemon(frame)));
                }
                EnclaveToHost::Presence { member, is_connected: true } => {
                    _ = self.online_daemons.insert(member)
                }
                EnclaveToHost::Presence { member, is_connected: false } => {
                    _ = self.online_daemons.remove(&member)
                }
                EnclaveToHost::Report(report) => context.reports.push(report),
                EnclaveToHost::Event(event) => context.events.push(event),
                EnclaveToHost::Sum(_) | EnclaveToHost::Login { .. } | EnclaveToHost::Heartbeat => {}
            }
        }
    }
}

fn read_clock(context: &NodeContext<HostFrame>) -> Clock {
    Clock { uptime: context.uptime, wall: context.now }
}
