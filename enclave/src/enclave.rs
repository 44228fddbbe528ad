//! The enclave as a state machine that consumes the host's frames and produces frames for the host.

use std::{mem, time::Duration};

use jiff::Timestamp;
use manyseal_attestation::Binding;
use manyseal_channel::{ChannelError, ChannelEvent, Channels};
use manyseal_identity::{Algorithm, Fingerprint, Party, SigningKey};
use manyseal_threshold::{Coordinator, Envelope, Randomness, ToMember, committee::EnclaveParty};
use manyseal_wire::{EnclaveToHost, HostToEnclave};

use crate::sums::SumNode;

/// Both times come from the host's machine, so only timeouts depend on them.
#[derive(Clone, Copy)]
pub struct Clock {
    pub uptime: Duration,
    pub wall: Timestamp,
}

/// The enclave accepts a channel from any key. The members validate a key's record, and the record
/// lists the members.
pub struct Enclave {
    channel_key: Fingerprint,
    channels: Channels,
    coordinator: Coordinator,
    party: EnclaveParty,
    sum_node: SumNode,
    rng: Randomness,
    frames: Vec<EnclaveToHost>,
    quote_requests: Vec<Binding>,
}

impl Enclave {
    pub fn new(rng: Randomness) -> Result<Self, ChannelError> {
        Self::with_party(EnclaveParty::new(rng.clone()), rng)
    }

    /// Resets the enclave with a new channel key and no nonce state. Only the input shares of open
    /// requests are kept.
    pub(crate) fn into_disconnected(mut self, now: Timestamp) -> Result<Self, ChannelError> {
        self.party.handle_host_disconnect(now);
        Self::with_party(self.party, self.rng)
    }

    fn with_party(party: EnclaveParty, mut rng: Randomness) -> Result<Self, ChannelError> {
        let key = SigningKey::new_random(Algorithm::MlDsa65);
        let mut first_link_id = [0; 8];
        rng.fill_bytes(&mut first_link_id);
        Ok(Self {
            channel_key: key.fingerprint(),
            channels: Channels::new(&key, u64::from_le_bytes(first_link_id))?,
            coordinator: Coordinator::new(rng.clone()),
            party,
            sum_node: SumNode::new(key, rng.clone()),
            rng,
            frames: Vec::new(),
            quote_requests: Vec::new(),
        })
    }

    pub fn handle_frame(&mut self, frame: HostToEnclave, clock: Clock) {
        match frame {
            HostToEnclave::Attest(nonce) => {
                self.quote_requests.push(Binding { channel_key: self.channel_key, nonce })
            }
            HostToEnclave::Packet { peer: member, packet } => {
                for event in self.channels.receive_packet(Party::Daemon(member), packet) {
                    self.handle_channel_event(member, event, clock.uptime);
                }
            }
            HostToEnclave::PeerDisconnected(member) => self.close_channel(member, clock.uptime),
            HostToEnclave::Sign(job) => self.coordinator.submit_job(job, clock.uptime),
            HostToEnclave::Command(command) => self.party.handle_command(command),
            HostToEnclave::Sum(request) => {
                let response = self.sum_node.handle_request(request, clock.wall);
                self.frames.push(EnclaveToHost::Sum(response));
            }
            HostToEnclave::Heartbeat | HostToEnclave::StandBy => {}
        }
        self.collect_output();
    }

    /// Processes timeouts and queues a heartbeat. The caller must call this method once per
    /// heartbeat interval.
    pub fn advance_timers(&mut self, clock: Clock) {
        self.channels.advance_timers();
        self.coordinator.advance_timers(clock.uptime);
        self.party.advance_timers(clock.wall);
        self.sum_node.expire_rounds(clock.wall);
        self.collect_output();
        self.frames.push(EnclaveToHost::Heartbeat);
    }

    /// Precomputes one presignature. Returns `false` if there was nothing to precompute.
    pub fn precompute_presignature(&mut self) -> bool {
        self.coordinator.precompute_presignature()
    }

    /// Returns the frames to send. Runs the committee operations first, once for all the frames
    /// that arrived together.
    pub fn take_frames(&mut self, clock: Clock) -> Vec<EnclaveToHost> {
        let output = self.party.process_pending_inputs(clock.wall);
        for report in &output.declines {
            report.write_to_log();
        }
        for (to, peer_message) in output.messages {
            self.channels.send_message(to, &Envelope::<ToMember>::Committee(peer_message));
        }
        self.frames.extend(output.events.into_iter().map(EnclaveToHost::Event));
        for (peer, packet) in self.channels.take_packets() {
            if let Party::Daemon(member) = peer {
                self.frames.push(EnclaveToHost::Packet { peer: member, packet });
            }
        }
        mem::take(&mut self.frames)
    }

    /// Returns the bindings for which the host has requested quotes. Quoting blocks, so the caller
    /// generates the quotes with [`crate::generate_quote_frame`].
    pub fn take_quote_requests(&mut self) -> Vec<Binding> {
        mem::take(&mut self.quote_requests)
    }

    fn handle_channel_event(&mut self, member: Fingerprint, event: ChannelEvent, now: Duration) {
        match event {
            ChannelEvent::Connected => {
                self.coordinator.handle_connect(member);
                self.frames.push(EnclaveToHost::Presence { member, is_connected: true });
            }
            ChannelEvent::Closed => {
                self.coordinator.handle_disconnect(member, now);
                self.party.handle_peer_disconnect(Party::Daemon(member));
                self.frames.push(EnclaveToHost::Presence { member, is_connected: false });
            }
            ChannelEvent::Message(bytes) => match manyseal_wire::decode_frame(&bytes) {
                Ok(Envelope::P1(message)) => self.coordinator.handle_message(member, message, now),
                Ok(Envelope::Committee(peer_message)) => {
                    self.party.handle_message(Party::Daemon(member), peer_message)
                }
                Err(_) => self.close_channel(member, now),
            },
        }
    }

    fn close_channel(&mut self, member: Fingerprint, now: Duration) {
        self.channels.close_channel(Party::Daemon(member));
        self.handle_channel_event(member, ChannelEvent::Closed, now);
    }

    /// Queues the coordinator's output. This runs after every frame, so that a message for one
    /// channel is never sent on a later channel to the same member.
    fn collect_output(&mut self) {
        let output = self.coordinator.take_output();
        for (member, message) in output.messages {
            self.channels.send_message(Party::Daemon(member), &Envelope::P1(message));
        }
        self.frames.extend(output.reports.into_iter().map(EnclaveToHost::Report));
    }
}
