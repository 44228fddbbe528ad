//! Decodes a message. Policy evaluation and the approval views share this decoder, so the fields
//! that are checked and displayed are the fields that are signed.
//!
//! A message is decoded into fields only if other parsers would decode the same fields.

mod display;
mod json;
mod jwt;
mod number;
mod summary;
mod value;
mod x509;

use std::fmt;

pub use display::{TextSegment, escape_text, format_hex_lines, format_list, split_segments};
pub use number::Number;
pub use value::{Label, Row, Value};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Content {
    pub format: Format,
    pub body: Body,
    /// The reason why a message that resembles a structured format was not decoded as that format.
    /// The text is one sentence, without an initial capital or a full stop, and is safe to print.
    pub ambiguity: Option<String>,
}

/// The decoded message. Keys and text are unescaped requester input: display them only through
/// [`split_segments`] or [`escape_text`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Body {
    Fields(Value),
    Text(String),
    Binary,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum Format {
    Json,
    /// A token's header and claims, which are what its issuer signs.
    Jwt,
    SignedJwt,
    /// A `TBSCertificate`, which is what a certificate authority signs.
    Certificate,
    SignedCertificate,
    /// A `CertificationRequestInfo`, which is what an applicant signs.
    CertificateRequest,
    SignedCertificateRequest,
    /// A `TBSCertList`, which is what a certificate authority signs to revoke.
    RevocationList,
    Text,
    /// JSON or a token that two parsers could decode differently.
    Ambiguous,
    Binary,
}

impl Format {
    pub fn get_title(self) -> &'static str {
        match self {
            Self::Json => "JSON",
            Self::Jwt => "JSON Web Token, to be signed",
            Self::SignedJwt => "JSON Web Token, already signed",
            Self::Certificate => "X.509 certificate, to be signed",
            Self::SignedCertificate => "X.509 certificate, already signed",
            Self::CertificateRequest => "Certificate request, to be signed",
            Self::SignedCertificateRequest => "Certificate request, already signed",
            Self::RevocationList => "Certificate revocation list, to be signed",
            Self::Text => "Text",
            Self::Ambiguous => "Ambiguous text",
            Self::Binary => "Binary data",
        }
    }
}

/// Detects the format of `message` and decodes it. Never panics, and uses time and memory linear in
/// the length of `message`.
pub fn decode_message(message: &[u8]) -> Content {
    if let Some(result) = x509::decode_der(message) {
        return Content::new(result, Format::Binary, || Body::Binary);
    }
    let Some(text) = str::from_utf8(message).ok().filter(|text| !text.contains('\0')) else {
        let ambiguity = describe_encoding_error(message).map(str::to_owned);
        return Content { format: Format::Binary, body: Body::Binary, ambiguity };
    };
    let body = || Body::Text(text.to_owned());
    if let Some(result) = json::decode_json(text).or_else(|| jwt::decode_jwt(text)) {
        Content::new(result, Format::Ambiguous, body)
    } else if let Some(result) = x509::decode_pem(text) {
        Content::new(result, Format::Text, body)
    } else {
        Content { format: Format::Text, body: body(), ambiguity: None }
    }
}

/// A decoder's result for a message that resembles the decoder's format. Decoders return `None` for
/// any other message.
type DecodeResult = Result<(Format, Value), Ambiguity>;
/// The reason why a decoder refused a message, in the form of [`Content::ambiguity`].
struct Ambiguity(String);

impl From<&str> for Ambiguity {
    fn from(reason: &str) -> Self {
        Self(reason.to_owned())
    }
}

impl fmt::Display for Ambiguity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Content {
    fn new(result: DecodeResult, fallback: Format, body: impl FnOnce() -> Body) -> Self {
        match result {
            Ok((format, fields)) => Self { format, body: Body::Fields(fields), ambiguity: None },
            Err(Ambiguity(reason)) => {
                Self { format: fallback, body: body(), ambiguity: Some(reason) }
            }
        }
    }
}

fn describe_encoding_error(message: &[u8]) -> Option<&'static str> {
    match message {
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => {
            Some("the message looks like UTF-16 text, and only UTF-8 is decoded")
        }
        _ if json::has_object_prefix(message) => {
            Some("the message begins like JSON, but is not UTF-8 or contains a NUL")
        }
        _ => None,
    }
}
