//! The message format of all protocols: a signed header, and the payloads whose hashes it lists.

use bytes::{Buf, Bytes};
use manyseal_framing::Framing;
use manyseal_identity::{CohortId, Digest, Fingerprint, SigningKey, Statement, VerifyingKey};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{ProtocolError, protocol_error::ensure};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RoundId {
    pub cohort: CohortId,
    pub number: u32,
}

/// A protocol step. Stored proofs contain the variant indices, so new variants must be appended.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::EnumString,
)]
#[strum(serialize_all = "kebab-case")]
pub enum Step {
    NodeKey,
    Seeds,
    Vector,
    Masks,
    Keys,
    Shares,
    Set,
    Sum,
    Offer,
    #[serde(rename = "Pledge")]
    #[strum(serialize = "pledge")]
    Commitment,
    Ciphertext,
    Confirm,
    Switch,
    MaskedShare,
    Reveal,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SignedHeader {
    pub step: Step,
    /// The sender's SubjectPublicKeyInfo.
    pub key: Bytes,
    pub metadata: Bytes,
    pub payload_hashes: Vec<Digest>,
    pub signature: Bytes,
}

/// In a sent message, `payload` is the concatenation of all payloads, which have equal lengths. In
/// a fetched message, `payload` is only the recipient's payload.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Message {
    pub header: SignedHeader,
    pub payload: Bytes,
}

/// The number of payloads in a message, and the length of each.
#[derive(Clone, Copy, Debug)]
pub struct PayloadShape {
    pub count: usize,
    pub len: usize,
}

/// The payloads of a message to sign. The default is no payload.
#[derive(Default)]
pub struct Payloads {
    /// The concatenation of `count` payloads of equal length.
    pub bytes: Vec<u8>,
    pub count: usize,
}

impl PayloadShape {
    pub(crate) const EMPTY: Self = Self { count: 0, len: 0 };

    pub(crate) fn single(len: usize) -> Self {
        Self { count: 1, len }
    }

    pub(crate) fn total_len(self) -> usize {
        self.count * self.len
    }
}

impl Payloads {
    pub fn single(bytes: Vec<u8>) -> Self {
        Self { bytes, count: 1 }
    }
}

/// Evidence that `sender` signed a header for the round and the step that were verified.
#[derive(Clone, Copy)]
pub(crate) struct VerifiedHeader {
    pub sender: Fingerprint,
    pub digest: Digest,
}

impl RoundId {
    /// Returns a hash of `parts` that is domain-separated by `purpose`, the cohort and the round.
    pub(crate) fn hash_with_round(self, purpose: &str, parts: &[&[u8]]) -> Digest {
        let round = [&self.cohort.0[..], &self.number.to_be_bytes()];
        Digest::compute_tagged_digest(purpose, &[&round, parts].concat())
    }

    /// Returns a hash that identifies the headers with these `digests`, in this order.
    pub(crate) fn hash_digests(self, digests: impl IntoIterator<Item = Digest>) -> Digest {
        self.hash_with_round(
            "sum set",
            &[Vec::from_iter(digests.into_iter().map(|digest| digest.0)).as_flattened()],
        )
    }
}

impl Step {
    /// Returns true if this step's messages have a separate payload for each contributor.
    pub fn has_payload_per_recipient(self) -> bool {
        self == Self::Shares
    }

    /// Returns true if contributors receive the payloads of this step's messages, and not only the
    /// headers.
    pub fn has_relayed_payloads(self) -> bool {
        !matches!(self, Self::Vector | Self::MaskedShare)
    }
}

impl SignedHeader {
    fn compute_digest(&self, round: RoundId) -> Digest {
        let step = self.step.to_string();
        round.hash_with_round(
            "sum note",
            &[step.as_bytes(), &self.key, &self.metadata, &encode_value(&self.payload_hashes)],
        )
    }

    pub(crate) fn verify_signature(
        &self,
        round: RoundId,
        step: Step,
    ) -> Result<VerifiedHeader, ProtocolError> {
        let key = VerifyingKey::from_der(&self.key).map_err(|_| ProtocolError::Malformed)?;
        let digest = self.compute_digest(round);
        ensure!(
            key.algorithm().is_ml_dsa() && key.as_der() == self.key,
            ProtocolError::UnknownSender
        );
        let is_signed = key.verify_statement(Statement::SumMessage(digest), &self.signature);
        ensure!(is_signed && self.step == step, ProtocolError::InvalidSignature);
        Ok(VerifiedHeader { sender: key.fingerprint(), digest })
    }

    pub(crate) fn decode_metadata<T: DeserializeOwned>(&self) -> Result<T, ProtocolError> {
        decode_value(&self.metadata)
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        encode_value(self)
    }

    /// Decodes a header of 3 KiB to `MAX_HEADER_LEN` bytes. A shorter header cannot hold an ML-DSA
    /// key and signature, and many short headers would use far more memory than their encoding.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, ProtocolError> {
        ensure!(
            (3 << 10..=Message::MAX_HEADER_LEN).contains(&bytes.len()),
            ProtocolError::Malformed
        );
        decode_value(bytes)
    }
}

impl Message {
    pub const MAX_HEADER_LEN: usize = 192 << 10;

    pub fn new_signed(
        key: &SigningKey,
        round: RoundId,
        step: Step,
        metadata: &impl Serialize,
        payloads: Payloads,
    ) -> Self {
        let payload_len = payloads.bytes.len() / payloads.count.max(1);
        let header = SignedHeader {
            step,
            key: Bytes::copy_from_slice(key.verifying_key().as_der()),
            metadata: encode_value(metadata).into(),
            payload_hashes: payloads
                .bytes
                .chunks(payload_len.max(1))
                .map(Digest::compute)
                .collect(),
            signature: Bytes::new(),
        };
        let signature =
            key.sign_statement(Statement::SumMessage(header.compute_digest(round))).into();
        Self { header: SignedHeader { signature, ..header }, payload: payloads.bytes.into() }
    }

    /// Splits the `payload` of a sent message into its individual payloads.
    pub fn split_payloads(&self) -> impl Iterator<Item = Bytes> {
        let len = self.payload.len() / self.header.payload_hashes.len().max(1);
        (0..self.header.payload_hashes.len())
            .map(move |n| self.payload.slice(n * len..(n + 1) * len))
    }

    /// Checks that `payload` has `len` bytes and matches the header's payload hash at `index`.
    pub(crate) fn verify_payload(&self, index: usize, len: usize) -> Result<(), ProtocolError> {
        let expected = (len > 0).then(|| Digest::compute(&self.payload));
        ensure!(
            self.payload.len() == len && self.header.payload_hashes.get(index) == expected.as_ref(),
            ProtocolError::InvalidSignature
        );
        Ok(())
    }

    pub fn encode_into(&self, output: &mut Vec<u8>) {
        write_frame(&self.header.to_bytes(), output);
        write_frame(&self.payload, output);
    }

    /// Decodes one message from the start of `bytes`, and advances `bytes` past that message.
    pub fn decode_next(bytes: &mut Bytes) -> Result<Self, ProtocolError> {
        Ok(Self {
            header: SignedHeader::from_bytes(&read_frame(bytes)?)?,
            payload: read_frame(bytes)?,
        })
    }

    pub fn decode_all(mut bytes: Bytes) -> Result<Vec<Self>, ProtocolError> {
        let mut messages = Vec::new();
        while bytes.has_remaining() {
            messages.push(Self::decode_next(&mut bytes)?);
        }
        Ok(messages)
    }
}

/// Appends `bytes` to `output`, prefixed with their length as a big-endian `u32`.
pub fn write_frame(bytes: &[u8], output: &mut Vec<u8>) {
    Framing::U32
        .write_frame(bytes, output)
        .expect("a cohort limits each payload to less than 4 GiB");
}

pub(crate) fn read_frame(bytes: &mut Bytes) -> Result<Bytes, ProtocolError> {
    let Ok(Some(payload_range)) = Framing::U32.find_payload(bytes) else {
        return Err(ProtocolError::Malformed);
    };
    bytes.advance(payload_range.start);
    Ok(bytes.split_to(payload_range.len()))
}

pub(crate) fn encode_value(value: &impl Serialize) -> Vec<u8> {
    postcard::to_vec(value).expect("messages have only plain fields")
}

pub(crate) fn decode_value<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, ProtocolError> {
    postcard::from_bytes_exact(bytes).map_err(|_| ProtocolError::Malformed)
}
