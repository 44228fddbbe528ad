//! Certificates and revocation lists (RFC 5280), and requests (RFC 2986). Signatures are displayed
//! but not verified.

mod extensions;
mod fields;
mod name_order;
mod names;
mod oid;
mod revocation;

use der::{Decode, DecodeOwned, Encode};
use x509_cert::{TbsCertificate, crl::TbsCertList, request::CertReqInfo};

use crate::{Ambiguity, DecodeResult, Format, Value};

/// The size limit of a certificate or request, which allows the largest post-quantum signatures.
/// Looking up an OID's name is a linear search, so 1 MiB of OIDs would take most of a second.
const MAX_DER_LEN: usize = 128 << 10;

/// Equal to the message size limit. A revocation list needs this size for its entries, and its OID
/// count is limited separately.
const MAX_REVOCATION_LIST_LEN: usize = 1 << 20;

const SEQUENCE: u8 = 0x30;
const SET: u8 = 0x31;

const PEM_LABELS: [(&str, Format); 3] = [
    ("CERTIFICATE", Format::SignedCertificate),
    ("CERTIFICATE REQUEST", Format::SignedCertificateRequest),
    ("NEW CERTIFICATE REQUEST", Format::SignedCertificateRequest),
];

type Fields = Vec<(&'static str, Value)>;
type Decoder = fn(&[u8]) -> Result<Fields>;
type Result<T> = std::result::Result<T, ParseError>;

/// A clause that completes the sentence "the message looks like a certificate, but".
struct ParseError(String);

impl From<&str> for ParseError {
    fn from(cause: &str) -> Self {
        Self(cause.to_owned())
    }
}

impl From<der::Error> for ParseError {
    fn from(error: der::Error) -> Self {
        Self(format!("the DER cannot be read: {}", error.kind()))
    }
}

pub(crate) fn decode_der(der: &[u8]) -> Option<DecodeResult> {
    let is_signed = get_sequence_contents(der)?.starts_with(&[SEQUENCE]);
    let unsigned = if is_signed { get_sequence_contents(der)? } else { der };
    let (name_suffix, format, decode_fields): (_, _, Decoder) = match is_signed {
        false if is_certificate(unsigned) => {
            ("", Format::Certificate, fields::decode_unsigned_certificate)
        }
        true if is_certificate(unsigned) => {
            ("", Format::SignedCertificate, fields::decode_signed_certificate)
        }
        false if is_request(unsigned) => {
            (" request", Format::CertificateRequest, fields::decode_unsigned_request)
        }
        true if is_request(unsigned) => {
            (" request", Format::SignedCertificateRequest, fields::decode_signed_request)
        }
        false if is_revocation_list(unsigned) => {
            (" revocation list", Format::RevocationList, revocation::decode_revocation_list)
        }
        _ => return None,
    };
    let fields = if der.len() <= MAX_DER_LEN || format == Format::RevocationList {
        decode_fields(der)
    } else {
        Err(ParseError(format!("the DER is longer than {} KiB", MAX_DER_LEN >> 10)))
    };
    Some(match fields {
        Ok(fields) => Ok((format, Value::from_entries(fields))),
        Err(ParseError(cause)) => Err(Ambiguity(format!(
            "the message looks like a certificate{name_suffix}, but {cause}"
        ))),
    })
}

pub(crate) fn decode_pem(text: &str) -> Option<DecodeResult> {
    let (label, format) = PEM_LABELS
        .into_iter()
        .find(|(label, _)| text.contains(&format!("-----BEGIN {label}-----")))?;
    let Some(der) = extract_single_block(text, label) else {
        return Some(Err(
            "the text is not exactly one PEM block with only white space around it".into()
        ));
    };
    let result = decode_der(&der).filter(|result| !matches!(result, Ok((f, _)) if *f != format));
    Some(
        result
            .unwrap_or_else(|| Err("the contents of the PEM block do not match its label".into())),
    )
}

/// Returns the DER of `text` if it is exactly one PEM block with `label`. The parser skips text
/// around a block, so the block is re-encoded and compared with `text`.
fn extract_single_block(text: &str, label: &str) -> Option<Vec<u8>> {
    let block = pem::Pem::new(label, pem::parse(text).ok()?.into_contents());
    let join_lines = |text: &str| text.trim_ascii().lines().collect::<String>();
    (join_lines(text) == join_lines(&pem::encode(&block))).then(|| block.into_contents())
}

/// Version 1 certificates have no version field, so they are detected by a full parse.
fn is_certificate(der: &[u8]) -> bool {
    matches!(get_sequence_contents(der), Some([0xa0, 3, 2, 1, ..]))
        || can_parse::<TbsCertificate>(der)
}

/// Detects version 0 followed by a name. An empty name contains no SET, and needs a full parse.
fn is_request(der: &[u8]) -> bool {
    let name = get_sequence_contents(der)
        .and_then(|fields| get_sequence_contents(fields.strip_prefix(&[2, 1, 0])?));
    matches!(name, Some([SET, ..])) || can_parse::<CertReqInfo>(der)
}

fn is_revocation_list(der: &[u8]) -> bool {
    der.len() <= MAX_REVOCATION_LIST_LEN && <TbsCertList>::from_der_partial(der).is_ok()
}

fn can_parse<T: DecodeOwned>(der: &[u8]) -> bool {
    der.len() <= MAX_DER_LEN && T::from_der_partial(der).is_ok()
}

/// Returns the bytes after a SEQUENCE header. The length is not checked, so that a malformed
/// certificate is still detected and its error reported.
fn get_sequence_contents(der: &[u8]) -> Option<&[u8]> {
    let [SEQUENCE, length, rest @ ..] = der else { return None };
    rest.get(usize::from(length.saturating_sub(0x80))..)
}

/// Decodes `der`, and refuses any encoding that the parser would sort, skip or repair, because
/// another parser might decode it differently.
fn decode_strict_der<T: for<'a> Decode<'a, Error = der::Error> + Encode>(der: &[u8]) -> Result<T> {
    let (value, rest) = T::from_der_partial(der)?;
    if !rest.is_empty() {
        return Err("other bytes follow the DER value".into());
    }
    if value.to_der()? != der {
        return Err("the encoding is not the strict DER of RFC 5280".into());
    }
    Ok(value)
}

fn build_list<T>(
    items: impl IntoIterator<Item = T>,
    format_item: fn(T) -> Result<Value>,
) -> Result<Value> {
    items.into_iter().map(format_item).collect::<Result<_>>().map(Value::List)
}
