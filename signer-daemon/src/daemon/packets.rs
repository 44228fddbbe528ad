//! Messages on the encrypted channels to the enclave and to other daemons, which a host relays.

use jiff::Timestamp;
use manyseal_channel::{ChannelError, ChannelEvent, Packet};
use manyseal_identity::Party;
use manyseal_threshold::{Envelope, KeyStore, Member, OutgoingMessage};
use serde::{Serialize, de::DeserializeOwned};

use super::HostEndpoint;

impl<V: KeyStore> HostEndpoint<'_, V> {
    pub(super) fn handle_packet(
        &mut self,
        peer: Party,
        packet: Packet,
        now: Timestamp,
    ) -> Result<(), ChannelError> {
        if matches!(peer, Party::Daemon(key) if !self.member.is_known_peer(self.host, key)) {
            return Ok(());
        }
        let host = self.host;
        for event in self.host_state.channels.receive_packet(peer, packet) {
            let outgoing = match (event, peer) {
                (ChannelEvent::Message(bytes), Party::Enclave) => {
                    self.dispatch_message(peer, &bytes, |member, message| {
                        member.handle_enclave_message(host, message, now)
                    })
                }
                (ChannelEvent::Message(bytes), Party::Daemon(key)) => {
                    self.dispatch_message(peer, &bytes, |member, offer| {
                        member.handle_seed_offer(host, key, offer)
                    })
                }
                (ChannelEvent::Closed, _) => {
                    self.member.handle_peer_disconnect(self.host, peer);
                    continue;
                }
                (ChannelEvent::Connected, _) => continue,
            };
            let Some(outgoing) = outgoing else {
                self.close_channel(peer);
                break;
            };
            outgoing.into_iter().try_for_each(|message| match message {
                OutgoingMessage::Enclave(message) => {
                    self.send_message(Party::Enclave, &Envelope::P1(message))
                }
                OutgoingMessage::Peer(key, offer) => {
                    self.send_message(Party::Daemon(key), &Envelope::P1(offer))
                }
            })?;
        }
        Ok(())
    }

    /// Decodes an envelope from `peer`, and passes a P1 message to `handle_p1_message` and a
    /// committee message to the member. Returns `None` if `bytes` is malformed.
    fn dispatch_message<M: DeserializeOwned>(
        &mut self,
        peer: Party,
        bytes: &[u8],
        handle_p1_message: impl FnOnce(&mut Member<V>, M) -> Vec<OutgoingMessage>,
    ) -> Option<Vec<OutgoingMessage>> {
        Some(match manyseal_wire::decode_frame(bytes).ok()? {
            Envelope::P1(message) => handle_p1_message(self.member, message),
            Envelope::Committee(peer_message) => {
                self.member.handle_message(self.host, peer, peer_message);
                Vec::new()
            }
        })
    }

    pub(super) fn send_message(
        &mut self,
        recipient: Party,
        message: &impl Serialize,
    ) -> Result<(), ChannelError> {
        if let Party::Daemon(key) = recipient {
            self.host_state.channels.dial_peer(recipient, key)?;
        }
        self.host_state.channels.send_message(recipient, message);
        Ok(())
    }

    pub(super) fn close_channel(&mut self, peer: Party) {
        self.host_state.channels.close_channel(peer);
        self.member.handle_peer_disconnect(self.host, peer);
    }
}
