//! Builds X.509 structures byte by byte, because libraries refuse to encode malformed structures.

use const_oid::ObjectIdentifier;
use der::{Encode, Length};
use manyseal_identity::{Algorithm, SigningKey};

pub const COMMON_NAME: &str = "2.5.4.3";
pub const UTF8_STRING: u8 = 0x0c;
pub const PRINTABLE_STRING: u8 = 0x13;
pub const DNS_NAME: u8 = 0x82;
pub const EXTENSION_REQUEST: &str = "1.2.840.113549.1.9.14";
/// A validity period as two UTCTime values, from 2020 until the end of 2049.
pub const LONG_VALIDITY: [&str; 2] = ["200101000000Z", "491231000000Z"];

pub fn encode_value(tag: u8, contents: &[u8]) -> Vec<u8> {
    let length = Length::try_from(contents.len()).unwrap().to_der().unwrap();
    [&[tag], &length[..], contents].concat()
}

pub fn encode_sequence(elements: &[&[u8]]) -> Vec<u8> {
    encode_value(0x30, &elements.concat())
}

pub fn encode_oid(dotted: &str) -> Vec<u8> {
    ObjectIdentifier::new_unwrap(dotted).to_der().unwrap()
}

/// Encodes a name with one component, whose `attributes` (OID, string tag, text) keep their order.
pub fn encode_name(attributes: &[(&str, u8, &str)]) -> Vec<u8> {
    let encode_attribute = |&(oid, tag, text): &(&str, u8, &str)| {
        encode_sequence(&[&encode_oid(oid), &encode_value(tag, text.as_bytes())])
    };
    let set = Vec::from_iter(attributes.iter().flat_map(encode_attribute));
    encode_sequence(&[&encode_value(0x31, &set)])
}

pub fn encode_common_name(text: &str) -> Vec<u8> {
    encode_name(&[(COMMON_NAME, UTF8_STRING, text)])
}

/// Encodes a name whose attributes are not in DER order, which would put `short_unit` first.
pub fn encode_unsorted_name(short_unit: &str) -> Vec<u8> {
    encode_name(&[("2.5.4.11", UTF8_STRING, "Treasury"), ("2.5.4.11", UTF8_STRING, short_unit)])
}

/// Encodes an extension. `critical` is the encoded flag, which may be empty.
pub fn encode_extension(oid: &str, critical: &[u8], value: &[u8]) -> Vec<u8> {
    encode_sequence(&[&encode_oid(oid), critical, &encode_value(4, value)])
}

pub fn encode_alternative_name(critical: &[u8], tag: u8, value: &[u8]) -> Vec<u8> {
    encode_extension("2.5.29.17", critical, &encode_sequence(&[&encode_value(tag, value)]))
}

pub fn encode_extension_attribute(oid: &str, extensions: &[&[u8]]) -> Vec<u8> {
    encode_sequence(&[&encode_oid(oid), &encode_value(0x31, &encode_sequence(extensions))])
}

fn encode_ed25519_algorithm() -> Vec<u8> {
    encode_sequence(&[&encode_oid("1.3.101.112")])
}

fn sign_body(body: &[u8], ed25519_key: &SigningKey) -> Vec<u8> {
    let signature = encode_value(3, &[&[0], &ed25519_key.sign_message(body)[..]].concat());
    encode_sequence(&[body, &encode_ed25519_algorithm(), &signature])
}

/// Builds a validly signed request for a new key.
pub fn build_request(subject: &[u8], attributes: &[&[u8]]) -> Vec<u8> {
    let key = SigningKey::new_random(Algorithm::Ed25519);
    let attributes = encode_value(0xa0, &attributes.concat());
    let public_key = key.verifying_key().as_der();
    sign_body(&encode_sequence(&[&[2, 1, 0], subject, public_key, &attributes]), &key)
}

/// A certificate authority of another organisation, which certifies the appliance's key.
pub struct ParentAuthority {
    key: SigningKey,
    name: Vec<u8>,
}

impl ParentAuthority {
    pub fn new_random() -> Self {
        Self { key: SigningKey::new_random(Algorithm::Ed25519), name: encode_common_name("Parent") }
    }

    pub fn build_root(&self, validity: [&str; 2], extensions: &[&[u8]]) -> Vec<u8> {
        self.issue_certificate(&self.name, self.key.verifying_key().as_der(), validity, extensions)
    }

    /// Issues a CA certificate for `subject` and `public_key`, with `extensions` added.
    pub fn issue_certificate(
        &self,
        subject: &[u8],
        public_key: &[u8],
        validity: [&str; 2],
        extensions: &[&[u8]],
    ) -> Vec<u8> {
        let constraints = encode_extension("2.5.29.19", &[1, 1, 0xff], &[0x30, 3, 1, 1, 0xff]);
        let [start, end] = validity.map(|time| encode_value(0x17, time.as_bytes()));
        let body = encode_sequence(&[
            &[0xa0, 3, 2, 1, 2],
            &[2, 1, 1],
            &encode_ed25519_algorithm(),
            &self.name,
            &encode_sequence(&[&start, &end]),
            subject,
            public_key,
            &encode_value(0xa3, &encode_sequence(&[&constraints, &extensions.concat()])),
        ]);
        sign_body(&body, &self.key)
    }
}

/// Builds a SignedData with no signer, as in a `.p7b` file.
pub fn build_pkcs7(certificates: &[&[u8]]) -> Vec<u8> {
    let content = encode_sequence(&[&encode_oid("1.2.840.113549.1.7.1")]);
    let certificates = encode_value(0xa0, &certificates.concat());
    let data = encode_sequence(&[&[2, 1, 1], &[0x31, 0], &content, &certificates, &[0x31, 0]]);
    encode_sequence(&[&encode_oid("1.2.840.113549.1.7.2"), &encode_value(0xa0, &data)])
}

/// Encodes `text` as Windows PowerShell's `>` does: UTF-16LE with a byte order mark and CRLF.
pub fn encode_utf16(text: &str) -> Vec<u8> {
    let text = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}
