//! The length-prefixed messages of a channel. Their plaintext is held only in buffers that are zeroized.

use std::{convert::Infallible, mem};

use manyseal_framing::Framing;
use manyseal_secret::SecretBuffer;
use postcard::ser_flavors::Flavor;
use serde::Serialize;

use crate::{ChannelError, ChannelEvent};

/// Fits most messages, so that their serialization does not reallocate.
const INITIAL_FRAME_CAPACITY: usize = 16 << 10;

/// Serializes `message` with a length prefix.
pub(crate) fn encode_message(message: &impl Serialize) -> SecretBuffer<u8> {
    let mut frame = SecretBuffer::with_capacity(INITIAL_FRAME_CAPACITY);
    frame.extend_from_slice(Framing::U32.get_placeholder_prefix());
    let mut frame = postcard::serialize_with_flavor(message, SecretWriter(frame))
        .expect("message serialization is infallible");
    Framing::U32.fill_prefix(&mut frame).expect("a message is shorter than 4 GiB");
    frame
}

/// Lets postcard serialize into a [`SecretBuffer`].
struct SecretWriter(SecretBuffer<u8>);

impl Flavor for SecretWriter {
    type Output = SecretBuffer<u8>;
    type PushError = Infallible;
    type FinalizeError = Infallible;

    fn try_push(&mut self, byte: u8) -> Result<(), Infallible> {
        self.try_extend(&[byte])
    }

    fn try_extend(&mut self, bytes: &[u8]) -> Result<(), Infallible> {
        self.0.extend_from_slice(bytes);
        Ok(())
    }

    fn finalize(self) -> Result<Self::Output, Infallible> {
        Ok(self.0)
    }
}

/// Reassembles length-prefixed messages from a byte stream.
pub(crate) struct MessageDecoder {
    framing: Framing,
    prefix: Vec<u8>,
    body: SecretBuffer<u8>,
}

impl MessageDecoder {
    pub(crate) fn new(max_message_len: usize) -> Self {
        let framing = Framing::U32.with_read_limit(max_message_len);
        Self { framing, prefix: Vec::new(), body: SecretBuffer::default() }
    }

    /// Consumes `bytes` up to the end of the current message, and returns the number of bytes
    /// consumed.
    pub(crate) fn consume_bytes(
        &mut self,
        bytes: &[u8],
        events: &mut Vec<ChannelEvent>,
    ) -> Result<usize, ChannelError> {
        let missing_prefix_len = self.framing.prefix_len() - self.prefix.len();
        let (prefix, rest) = bytes.split_at(bytes.len().min(missing_prefix_len));
        self.prefix.extend(prefix);
        let decoded_len = self.framing.decode_prefix(&self.prefix);
        let Some(len) = decoded_len.map_err(|error| ChannelError::TooLong(error.len))? else {
            return Ok(prefix.len());
        };
        let missing_len = len - self.body.len();
        let body = &rest[..rest.len().min(missing_len)];
        self.body.reserve(missing_len);
        self.body.extend_from_slice(body);
        if self.body.len() == len {
            self.prefix.clear();
            events.push(ChannelEvent::Message(mem::take(&mut self.body)));
        }
        Ok(prefix.len() + body.len())
    }
}
