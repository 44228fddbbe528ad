//! One in-memory TLS connection that carries length-prefixed messages.

use std::io::{self, BufRead, Write};

use bytes::Bytes;
use manyseal_identity::Party;
use manyseal_secret::SecretBuffer;
use rustls::Connection;
use serde::Serialize;

use crate::{
    ChannelEvent, Packet,
    codec::{self, MessageDecoder},
};

/// The maximum number of TLS bytes in a packet. Small packets let heartbeats interleave with a
/// large request on a slow link.
const MAX_PACKET_LEN: usize = 60 << 10;
/// Fits the largest request, its signature and its challenges.
const MAX_ENCLAVE_MESSAGE_LEN: usize = 4 << 20;
/// Fits a committee's largest round message.
const MAX_DAEMON_MESSAGE_LEN: usize = 1 << 20;

const MAX_QUEUED_MESSAGES: usize = 1024;

#[derive(Debug, thiserror::Error)]
pub enum ChannelError {
    #[error(transparent)]
    Tls(#[from] rustls::Error),
    #[error(transparent)]
    Records(#[from] io::Error),
    #[error("the peer announced a message of {0} bytes, which is over its limit")]
    TooLong(usize),
    #[error("the packet belongs to no channel")]
    Unexpected,
}

pub(crate) struct Link {
    pub(crate) id: u64,
    pub(crate) age_ticks: u32,
    connection: Connection,
    is_hello_pending: bool,
    /// True if any message has been sent under the current traffic keys.
    has_sent_under_keys: bool,
    /// Outgoing messages, which are buffered until the handshake has authenticated the peer.
    queue: Vec<SecretBuffer<u8>>,
    decoder: MessageDecoder,
}

impl Link {
    pub(crate) fn new(id: u64, peer: Party, mut connection: Connection) -> Self {
        connection.set_buffer_limit(None);
        let is_hello_pending = matches!(connection, Connection::Client(_));
        let max_message_len =
            if peer == Party::Enclave { MAX_ENCLAVE_MESSAGE_LEN } else { MAX_DAEMON_MESSAGE_LEN };
        let decoder = MessageDecoder::new(max_message_len);
        Self {
            id,
            age_ticks: 0,
            connection,
            is_hello_pending,
            has_sent_under_keys: false,
            queue: Vec::new(),
            decoder,
        }
    }

    pub(crate) fn is_established(&self) -> bool {
        !self.connection.is_handshaking()
    }

    pub(crate) fn is_dialing(&self) -> bool {
        matches!(self.connection, Connection::Client(_)) && !self.is_established()
    }

    pub(crate) fn inherit_queue(&mut self, unfinished: Self) {
        self.queue = unfinished.queue;
        self.age_ticks = unfinished.age_ticks;
    }

    /// Returns true if `MAX_QUEUED_MESSAGES` are waiting for the handshake, which indicates that
    /// the relay is stalling the handshake.
    pub(crate) fn is_queue_full(&self) -> bool {
        !self.is_established() && self.queue.len() >= MAX_QUEUED_MESSAGES
    }

    pub(crate) fn enqueue_message(&mut self, message: &impl Serialize) {
        self.queue.push(codec::encode_message(message));
    }

    /// Updates the traffic keys of both ends, so that a later memory compromise cannot decrypt
    /// recorded traffic.
    pub(crate) fn renew_keys(&mut self) {
        if std::mem::take(&mut self.has_sent_under_keys) {
            self.connection.refresh_traffic_keys().ok();
        }
    }

    pub(crate) fn flush_packets(&mut self, mut emit: impl FnMut(Packet)) {
        const IN_MEMORY: &str = "both buffers are unbounded and in memory";
        let mut records = Vec::new();
        if self.is_established() {
            records.reserve(
                self.queue.iter().map(|message| message.len() + message.len() / 512 + 64).sum(),
            );
            for message in self.queue.drain(..) {
                self.connection.writer().write_all(&message).expect(IN_MEMORY);
                self.has_sent_under_keys = true;
            }
        }
        while self.connection.wants_write() {
            self.connection.write_tls(&mut records).expect(IN_MEMORY);
        }
        let mut records = Bytes::from(records);
        while !records.is_empty() {
            let link = self.id;
            let tls = records.split_to(records.len().min(MAX_PACKET_LEN));
            let is_hello = std::mem::take(&mut self.is_hello_pending);
            emit(if is_hello { Packet::Hello { link, tls } } else { Packet::Data { link, tls } });
        }
    }

    pub(crate) fn receive_records(
        &mut self,
        mut tls: &[u8],
        events: &mut Vec<ChannelEvent>,
    ) -> Result<(), ChannelError> {
        while !tls.is_empty() {
            let was_established = self.is_established();
            self.connection.read_tls(&mut tls)?;
            let state = self.connection.process_new_packets()?;
            if state.peer_has_closed() {
                return Err(ChannelError::Unexpected);
            }
            if !was_established && self.is_established() {
                events.push(ChannelEvent::Connected);
            }
            let mut unread_len = state.plaintext_bytes_to_read();
            while unread_len > 0 {
                let mut reader = self.connection.reader();
                let consumed_len = self.decoder.consume_bytes(reader.fill_buf()?, events)?;
                reader.consume(consumed_len);
                unread_len -= consumed_len;
            }
        }
        Ok(())
    }
}
