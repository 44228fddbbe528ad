//! PEM encoding and decoding of keys.

use zeroize::Zeroizing;

#[derive(Debug, thiserror::Error)]
pub enum InvalidKey {
    #[error("expected one PEM block that begins with -----BEGIN {expected}-----, found {found}")]
    NotPem { expected: &'static str, found: String },
    #[error("the key's algorithm is {0}; use ML-DSA, Ed25519 or P-256")]
    Unsupported(String),
    #[error("the key is malformed")]
    Malformed,
}

pub(crate) fn decode_pem(
    expected_label: &'static str,
    text: &[u8],
) -> Result<Zeroizing<Vec<u8>>, InvalidKey> {
    let mut blocks = pem::parse_many(text).map_err(|_| InvalidKey::Malformed)?;
    let create_error = |found| InvalidKey::NotPem { expected: expected_label, found };
    if blocks.len() != 1 {
        return Err(create_error(format!("{} blocks", blocks.len())));
    }
    let block = blocks.remove(0);
    if block.tag() != expected_label {
        return Err(create_error(format!("-----BEGIN {}-----", block.tag().escape_debug())));
    }
    Ok(block.into_contents().into())
}

pub fn to_pem(tag: &str, der: &[u8]) -> String {
    let config = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    pem::encode_config(&pem::Pem::new(tag, der), config)
}
