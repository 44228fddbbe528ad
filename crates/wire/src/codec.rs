//! Encodes frames with postcard, and delimits them on a byte stream.

use std::convert::Infallible;

use bytes::{Buf, Bytes, BytesMut};
use manyseal_framing::{FrameTooLong, Framing};
use serde::{Serialize, de::DeserializeOwned};

use crate::{HostToDaemon, MAX_FRAME_LEN};

const INFALLIBLE_ENCODING: &str = "frame serialization is infallible";
const FRAMING: Framing = Framing::U32.with_read_limit(MAX_FRAME_LEN);
const FRAGMENT_LEN: usize = 16 << 10;

#[derive(Debug, thiserror::Error)]
pub enum InvalidFrame {
    #[error("a frame is malformed: {0}")]
    Malformed(#[from] postcard::DeserializerError<postcard::UnexpectedEnd, Infallible>),
    #[error(transparent)]
    TooLong(#[from] FrameTooLong),
}

pub fn encode_frame(frame: &impl Serialize) -> Vec<u8> {
    postcard::to_vec(frame).expect(INFALLIBLE_ENCODING)
}

pub fn decode_frame<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, InvalidFrame> {
    Ok(postcard::from_bytes(bytes)?)
}

/// Appends `frame` to `stream` with a 4-byte big-endian length prefix, for use over TCP.
pub fn write_delimited(frame: &impl Serialize, stream: &mut Vec<u8>) {
    let start = stream.len();
    stream.extend(FRAMING.get_placeholder_prefix());
    *stream =
        postcard::serialize_with_flavor(frame, std::mem::take(stream)).expect(INFALLIBLE_ENCODING);
    FRAMING.fill_prefix(&mut stream[start..]).expect("a frame is shorter than 4 GiB");
}

/// Length-delimits `value`, and encodes each fragment of the result as the frame that `wrap`
/// returns.
pub fn encode_fragments(value: &impl Serialize, wrap: fn(Bytes) -> HostToDaemon) -> Vec<Vec<u8>> {
    let mut stream = Vec::new();
    write_delimited(value, &mut stream);
    stream
        .chunks(FRAGMENT_LEN)
        .map(|fragment| encode_frame(&wrap(Bytes::copy_from_slice(fragment))))
        .collect()
}

/// Removes and decodes the first frame of `stream`, or returns `None` if that frame is incomplete.
pub fn read_delimited<T: DeserializeOwned>(
    stream: &mut BytesMut,
) -> Result<Option<T>, InvalidFrame> {
    let Some(payload_range) = FRAMING.find_payload(stream)? else { return Ok(None) };
    let frame = decode_frame(&stream[payload_range.clone()])?;
    stream.advance(payload_range.end);
    Ok(Some(frame))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decodes_frames_that_arrive_one_byte_at_a_time() {
        let mut sent = Vec::new();
        ["one", "", "three"].iter().for_each(|frame| write_delimited(frame, &mut sent));
        let mut stream = BytesMut::new();
        let mut frames = Vec::<String>::new();
        for byte in sent {
            stream.extend([byte]);
            frames.extend(read_delimited(&mut stream).unwrap());
        }
        assert_eq!(frames, ["one", "", "three"]);
    }

    #[test]
    fn refuses_oversized_frame_from_length_prefix() {
        let result = read_delimited::<String>(&mut BytesMut::from(&b"GET "[..]));
        assert!(matches!(result, Err(InvalidFrame::TooLong(_))));
    }
}
