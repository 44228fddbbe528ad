//! Frames that consist of a big-endian length prefix and a payload.
//!
//! `tokio_util`'s `LengthDelimitedCodec` has the same format, but it would link Tokio into the enclave, and its
//! buffers are not zeroized. This codec owns no buffer.

use std::{io, ops::Range};

/// A frame format: the width of the prefix, and the largest payload that a reader accepts.
#[derive(Clone, Copy)]
pub struct Framing {
    prefix_len: usize,
    max_payload_len: usize,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("a frame has {len} bytes, and the limit is {limit}")]
pub struct FrameTooLong {
    pub len: usize,
    pub limit: usize,
}

impl Framing {
    pub const U16: Self = Self { prefix_len: 2, max_payload_len: u16::MAX as usize };
    pub const U32: Self = Self { prefix_len: 4, max_payload_len: u32::MAX as usize };

    /// Sets the largest payload that a reader accepts. A writer is limited only by the width of the prefix.
    pub const fn with_read_limit(self, max_payload_len: usize) -> Self {
        Self { max_payload_len, ..self }
    }

    #[inline]
    pub const fn prefix_len(self) -> usize {
        self.prefix_len
    }

    /// Returns the bytes with which to start a frame whose length is not known yet. After serializing the payload
    /// behind them, the caller must call [`Self::fill_prefix`].
    #[inline]
    pub fn get_placeholder_prefix(self) -> &'static [u8] {
        &[0; 4][..self.prefix_len]
    }

    /// Overwrites the placeholder at the start of `frame` with the length of the rest of `frame`.
    #[inline]
    pub fn fill_prefix(self, frame: &mut [u8]) -> Result<(), FrameTooLong> {
        let (prefix, payload) = frame.split_at_mut(self.prefix_len);
        let limit = (u32::MAX >> (32 - 8 * self.prefix_len)) as usize;
        if payload.len() > limit {
            return Err(FrameTooLong { len: payload.len(), limit });
        }
        prefix.copy_from_slice(&(payload.len() as u32).to_be_bytes()[4 - self.prefix_len..]);
        Ok(())
    }

    /// Appends the frame of `payload` to `output`. After an error, the caller must discard `output`.
    pub fn write_frame(self, payload: &[u8], output: &mut Vec<u8>) -> Result<(), FrameTooLong> {
        let start = output.len();
        output.extend_from_slice(self.get_placeholder_prefix());
        output.extend_from_slice(payload);
        self.fill_prefix(&mut output[start..])
    }

    /// Returns the payload length that the prefix at the start of `bytes` declares, or `None` if that prefix is
    /// incomplete.
    #[inline]
    pub fn decode_prefix(self, bytes: &[u8]) -> Result<Option<usize>, FrameTooLong> {
        bytes.get(..self.prefix_len).map(|prefix| self.decode_len(prefix)).transpose()
    }

    /// Returns the range of the first payload in `bytes`, or `None` if its frame is incomplete.
    #[inline]
    pub fn find_payload(self, bytes: &[u8]) -> Result<Option<Range<usize>>, FrameTooLong> {
        let Some(len) = self.decode_prefix(bytes)? else { return Ok(None) };
        let is_complete = len <= bytes.len() - self.prefix_len;
        Ok(is_complete.then(|| self.prefix_len..self.prefix_len + len))
    }

    /// Reads exactly one frame from `reader`, and returns its payload.
    pub fn read_frame(self, reader: &mut impl io::Read) -> io::Result<Vec<u8>> {
        let prefix = &mut [0; 4][..self.prefix_len];
        reader.read_exact(prefix)?;
        let len = self
            .decode_len(prefix)
            .map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))?;
        let mut payload = vec![0; len];
        reader.read_exact(&mut payload)?;
        Ok(payload)
    }

    #[inline]
    fn decode_len(self, prefix: &[u8]) -> Result<usize, FrameTooLong> {
        let len = prefix.iter().fold(0, |len, &byte| len << 8 | usize::from(byte));
        if len > self.max_payload_len {
            return Err(FrameTooLong { len, limit: self.max_payload_len });
        }
        Ok(len)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writes_big_endian_prefix_of_each_width() {
        for (framing, prefix) in [(Framing::U16, &[1, 2][..]), (Framing::U32, &[0, 0, 1, 2])] {
            let mut output = vec![9];
            framing.write_frame(&[7; 258], &mut output).unwrap();
            assert_eq!(output, [&[9], prefix, &[7; 258]].concat());
            assert_eq!(framing.read_frame(&mut &output[1..]).unwrap(), [7; 258]);
        }
    }

    #[test]
    fn finds_payload_only_in_complete_frame() {
        let bytes = [0, 0, 0, 2, 7, 7, 9];
        for len in 0..6 {
            assert_eq!(Framing::U32.find_payload(&bytes[..len]), Ok(None));
            assert!(Framing::U32.read_frame(&mut &bytes[..len]).is_err());
        }
        assert_eq!(Framing::U32.find_payload(&bytes), Ok(Some(4..6)));
    }

    #[test]
    fn refuses_prefix_above_read_limit() {
        let framing = Framing::U32.with_read_limit(5);
        assert_eq!(framing.decode_prefix(&[0, 0, 0, 5]), Ok(Some(5)));
        assert_eq!(framing.find_payload(&[0, 0, 0, 6]), Err(FrameTooLong { len: 6, limit: 5 }));
    }

    #[test]
    fn refuses_payload_whose_length_overflows_prefix() {
        assert!(Framing::U16.write_frame(&[0; 65_535], &mut Vec::new()).is_ok());
        let result = Framing::U16.write_frame(&[0; 65_536], &mut Vec::new());
        assert_eq!(result, Err(FrameTooLong { len: 65_536, limit: 65_535 }));
    }
}
