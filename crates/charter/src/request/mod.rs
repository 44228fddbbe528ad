//! Signing requests. The host, the enclave and every signer read them with this one parser.

mod fields;
mod window;

use std::{ops::Deref, slice};

use bytes::Bytes;
use jiff::{SignedDuration, Timestamp};
use manyseal_identity::{KeyId, RequestId, SigningKey, base64};
use manyseal_mldsa::{ContextTooLong, Mu, PublicKey};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
pub use window::MAX_CLOCK_SKEW;
pub(crate) use window::ValidityWindow;

use crate::{Approval, Name, NoVeto, document::strip_byte_order_mark};

/// The maximum length in bytes of one message, or of all the messages of a batch together.
pub const MAX_MESSAGE_LEN: usize = 1 << 20;
/// The maximum body size, enough for the longest message in base64 even if the JSON writer escapes
/// every slash.
pub const MAX_REQUEST_LEN: usize = 3 << 20;
pub const MAX_WINDOW: SignedDuration = SignedDuration::from_hours(7 * 24);
pub const MAX_BATCH_LEN: usize = 1000;
/// The signing context under which members sign only the summary of a private sum whose proof they
/// have verified.
pub const TOTAL_CONTEXT: &[u8] = b"manyseal sum";

/// A request's exact bytes, the requester's signature over them, and the votes received so far.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SignedRequest {
    pub body: Bytes,
    pub signature: Bytes,
    pub approvals: Vec<Approval>,
    pub no_vetoes: Vec<NoVeto>,
}

impl SignedRequest {
    /// Creates a request that has no votes yet.
    pub fn new(body: Bytes, signature: Bytes) -> Self {
        Self { body, signature, approvals: Vec::new(), no_vetoes: Vec::new() }
    }

    /// Returns the approximate encoded size in bytes.
    pub fn estimate_size(&self) -> usize {
        let approvals =
            self.approvals.iter().map(|approval| approval.reason.len() + approval.proof_len());
        let no_vetoes = self.no_vetoes.iter().map(|statement| statement.signature.0.len());
        self.body.len() + self.signature.len() + approvals.chain(no_vetoes).sum::<usize>()
    }
}

/// The fields of a signing request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RequestParams {
    /// A unique id that the requester chooses for the request.
    pub id: String,
    pub requester: Name,
    pub key: KeyId,
    pub payloads: Payloads,
    /// The time at which the requester made the request, by the requester's clock. The value is
    /// signed, so a retry must not change it. `None` only if the client does not send the field.
    pub issued_at: Option<Timestamp>,
    pub expires_at: Timestamp,
    /// Text for approvers. The note is not part of the message, and rules cannot access it.
    pub note: Option<String>,
}

/// One payload for each signature. A batch is allowed and approved as a whole.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Payloads {
    Single(Payload),
    Batch(Vec<Payload>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Payload {
    Message { message: Vec<u8>, context: Vec<u8> },
    Mu(Mu),
}

/// A well-formed request with its exact bytes. Its signature has not been verified yet.
#[derive(Debug)]
pub struct Request {
    params: RequestParams,
    bytes: Bytes,
    hash: RequestId,
}

#[derive(Debug, thiserror::Error)]
pub enum InvalidRequest {
    #[error("the body is not one JSON object: {0}")]
    NotJson(serde_json::Error),
    #[error("`{field}` {problem}")]
    Field { field: String, problem: String },
    #[error(
        "`message` is limited to 1 MiB ({MAX_MESSAGE_LEN} bytes); send `mu` for a longer message"
    )]
    MessageTooLarge,
    /// The body exceeds [`MAX_REQUEST_LEN`], and was not parsed. The REST API documents the same
    /// problem for this case as for [`Self::MessageTooLarge`], which is its usual cause.
    #[error("{}", Self::MessageTooLarge)]
    BodyTooLarge,
    #[error("`batch` is limited to {MAX_BATCH_LEN} items")]
    TooManyItems,
    #[error("the messages in `batch` are limited to 1 MiB ({MAX_MESSAGE_LEN} bytes) together")]
    BatchTooLarge,
}

impl Request {
    pub fn parse(bytes: Bytes) -> Result<Self, InvalidRequest> {
        if bytes.len() > MAX_REQUEST_LEN {
            return Err(InvalidRequest::BodyTooLarge);
        }
        let params = fields::parse_request_params(strip_byte_order_mark(&bytes))?;
        Ok(Self { params, hash: RequestId::from_body(&bytes), bytes })
    }

    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// Returns the SHA-256 of the bytes, which all components use as the request's identifier.
    pub fn hash(&self) -> RequestId {
        self.hash
    }
}

impl Deref for Request {
    type Target = RequestParams;

    fn deref(&self) -> &RequestParams {
        &self.params
    }
}

impl RequestParams {
    pub(crate) fn to_window(&self) -> ValidityWindow {
        ValidityWindow { issued_at: self.issued_at, expires_at: self.expires_at }
    }

    /// Returns the earliest time at which a daemon can have admitted the request, ignoring
    /// [`MAX_CLOCK_SKEW`].
    pub fn get_window_start(&self) -> Timestamp {
        let by_expiry = || self.expires_at.checked_sub(MAX_WINDOW).unwrap_or(Timestamp::MIN);
        self.issued_at.unwrap_or_else(by_expiry)
    }

    pub fn sign_request(&self, requester: &SigningKey) -> SignedRequest {
        let body = self.to_bytes();
        let signature = requester.sign_message(&body).into();
        SignedRequest::new(body, signature)
    }

    pub fn to_bytes(&self) -> Bytes {
        let mut body = json!({
            "type": "sign", "id": self.id, "requester": self.requester, "key": self.key,
            "expires_at": self.expires_at,
        });
        match &self.payloads {
            Payloads::Single(payload) => body = payload.add_json_fields(body),
            Payloads::Batch(items) => {
                body["batch"] =
                    items.iter().map(|payload| payload.add_json_fields(json!({}))).collect()
            }
        }
        if let Some(issued_at) = self.issued_at {
            body["issued_at"] = json!(issued_at);
        }
        if let Some(note) = &self.note {
            body["note"] = note.as_str().into();
        }
        body.to_string().into()
    }
}

impl Payloads {
    pub fn compute_mus(&self, key: &PublicKey) -> Result<Vec<Mu>, ContextTooLong> {
        self.iter().map(|payload| payload.compute_mu(key)).collect()
    }

    pub fn batch_len(&self) -> Option<usize> {
        matches!(self, Self::Batch(_)).then(|| self.len())
    }

    pub fn has_mu(&self) -> bool {
        self.iter().any(|payload| matches!(payload, Payload::Mu(_)))
    }
}

impl Deref for Payloads {
    type Target = [Payload];

    fn deref(&self) -> &[Payload] {
        match self {
            Self::Single(payload) => slice::from_ref(payload),
            Self::Batch(items) => items,
        }
    }
}

impl From<Payload> for Payloads {
    fn from(payload: Payload) -> Self {
        Self::Single(payload)
    }
}

impl Payload {
    pub fn compute_mu(&self, key: &PublicKey) -> Result<Mu, ContextTooLong> {
        match self {
            Self::Message { message, context } => key.compute_mu(context, message),
            Self::Mu(mu) => Ok(*mu),
        }
    }

    /// Returns the number of bytes that count towards [`MAX_MESSAGE_LEN`], which is 0 for μ.
    pub fn message_len(&self) -> usize {
        if let Self::Message { message, .. } = self { message.len() } else { 0 }
    }

    fn add_json_fields(&self, mut object: Value) -> Value {
        match self {
            Self::Message { message, context } => {
                object["message"] = base64::encode_bytes(message).into();
                object["context"] = base64::encode_bytes(context).into();
            }
            Self::Mu(mu) => object["mu"] = base64::encode_bytes(mu).into(),
        }
        object
    }
}
