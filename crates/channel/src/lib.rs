//! End-to-end channels between parties, carried in packets by an untrusted relay.
//!
//! Each channel is TLS 1.3 with X25519MLKEM768, and both ends authenticate with an ML-DSA key. A
//! party's address is its key's fingerprint, so the relay can drop or delay messages but cannot
//! read, forge, replay or reorder them.

mod codec;
mod link;
mod tls;

use std::{collections::BTreeMap, mem};

use bytes::Bytes;
use manyseal_identity::{Fingerprint, Party, SigningKey};
use manyseal_secret::SecretBuffer;
use serde::{Deserialize, Serialize};

pub use link::ChannelError;
use link::Link;

/// Equals the maximum number of members in a charter.
const MAX_LINKS: usize = 256;
/// The number of calls to [`Channels::advance_timers`] after which an unfinished handshake is
/// dropped.
const HANDSHAKE_TIMEOUT_TICKS: u32 = 20;

/// A relayed unit of TLS data. `link` distinguishes a channel's packets from those of an earlier
/// channel between the same parties.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Packet {
    Hello { link: u64, tls: Bytes },
    Data { link: u64, tls: Bytes },
    Reset { link: u64 },
}

impl Packet {
    pub fn as_tls_bytes(&self) -> &[u8] {
        match self {
            Self::Hello { tls, .. } | Self::Data { tls, .. } => tls,
            Self::Reset { .. } => &[],
        }
    }
}

pub enum ChannelEvent {
    /// The handshake has authenticated the peer's key.
    Connected,
    Message(SecretBuffer<u8>),
    /// The channel has closed. Messages sent since the last reply may have been lost.
    Closed,
}

/// One party's channels to all others.
pub struct Channels {
    own_id: Fingerprint,
    tls: tls::Credentials,
    links: BTreeMap<Party, Link>,
    next_link_id: u64,
    resets: Vec<(Party, Packet)>,
}

impl Channels {
    /// `first_link_id` should be random, so that link ids do not repeat after a restart.
    pub fn new(identity: &SigningKey, first_link_id: u64) -> Result<Self, ChannelError> {
        Ok(Self {
            own_id: identity.fingerprint(),
            tls: tls::Credentials::new(identity)?,
            links: BTreeMap::new(),
            next_link_id: first_link_id,
            resets: Vec::new(),
        })
    }

    /// Opens a channel to the holder of `key`, unless a channel to `peer` already exists.
    pub fn dial_peer(&mut self, peer: Party, key: Fingerprint) -> Result<(), ChannelError> {
        if !self.links.contains_key(&peer) {
            self.next_link_id = self.next_link_id.wrapping_add(1);
            self.links.insert(
                peer,
                Link::new(self.next_link_id, peer, self.tls.create_client_connection(key)?),
            );
        }
        Ok(())
    }

    /// Queues a message, which is dropped if there is no channel to the peer.
    pub fn send_message(&mut self, peer: Party, message: &impl Serialize) {
        match self.links.get_mut(&peer) {
            Some(link) if link.is_queue_full() => self.close_channel(peer),
            Some(link) => link.enqueue_message(message),
            None => {}
        }
    }

    /// Processes a packet that the relay attributes to `peer`. Only daemons dial, so a handshake
    /// from the enclave is refused.
    pub fn receive_packet(&mut self, peer: Party, packet: Packet) -> Vec<ChannelEvent> {
        let mut events = Vec::new();
        let (id, result) = match packet {
            Packet::Hello { link, tls } => (link, self.accept_link(peer, link, &tls, &mut events)),
            Packet::Data { link: id, tls } => match self.links.get_mut(&peer) {
                Some(link) if link.id == id => (id, link.receive_records(&tls, &mut events)),
                _ => (id, Err(ChannelError::Unexpected)),
            },
            Packet::Reset { link } => return Vec::from_iter(self.remove_link(peer, link)),
        };
        if let Err(error) = result {
            if !matches!(error, ChannelError::Unexpected) {
                tracing::warn!(?peer, %error, "a channel failed");
            }
            self.resets.push((peer, Packet::Reset { link: id }));
            events.extend(self.remove_link(peer, id));
        }
        events
    }

    fn accept_link(
        &mut self,
        peer: Party,
        id: u64,
        hello: &[u8],
        events: &mut Vec<ChannelEvent>,
    ) -> Result<(), ChannelError> {
        let Party::Daemon(key) = peer else { return Err(ChannelError::Unexpected) };
        // When both ends dial simultaneously, the connection from the lower fingerprint is kept.
        if self.own_id < key && self.links.get(&peer).is_some_and(Link::is_dialing) {
            return Ok(());
        }
        let mut link = Link::new(id, peer, self.tls.create_server_connection(key)?);
        match self.links.remove(&peer) {
            Some(old) if old.is_established() => events.push(ChannelEvent::Closed),
            Some(old) => link.inherit_queue(old),
            None if self.links.len() >= MAX_LINKS => return Err(ChannelError::Unexpected),
            None => {}
        }
        self.links.entry(peer).or_insert(link).receive_records(hello, events)
    }

    fn remove_link(&mut self, peer: Party, id: u64) -> Option<ChannelEvent> {
        self.links.get(&peer).filter(|link| link.id == id)?;
        self.links.remove(&peer).map(|_| ChannelEvent::Closed)
    }

    /// Closes the channel to `peer`, and queues a reset packet for that peer.
    pub fn close_channel(&mut self, peer: Party) {
        let closed = self.links.remove(&peer);
        self.resets.extend(closed.map(|link| (peer, Packet::Reset { link: link.id })));
    }

    /// Drops every channel, for example after the connection to the relay is lost.
    pub fn clear(&mut self) {
        self.links.clear();
        self.resets.clear();
    }

    pub fn has_link(&self, peer: Party) -> bool {
        self.links.contains_key(&peer)
    }

    /// Renews traffic keys and drops handshakes that have timed out. The caller must call this
    /// method about once per second.
    pub fn advance_timers(&mut self) {
        self.links.retain(|_, link| {
            link.age_ticks = link.age_ticks.saturating_add(1);
            link.renew_keys();
            link.is_established() || link.age_ticks < HANDSHAKE_TIMEOUT_TICKS
        });
    }

    /// Returns the packets to relay, each with its destination.
    pub fn take_packets(&mut self) -> Vec<(Party, Packet)> {
        let mut packets = mem::take(&mut self.resets);
        for (&peer, link) in &mut self.links {
            link.flush_packets(|packet| packets.push((peer, packet)));
        }
        packets
    }
}
