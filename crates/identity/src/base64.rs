//! Base64. The decoder accepts the standard and URL-safe alphabets, with or without padding.

use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig, general_purpose},
};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

#[derive(Debug, thiserror::Error)]
#[error("not base64: {0}")]
pub struct InvalidBase64(base64::DecodeError);

pub fn encode_bytes(bytes: &[u8]) -> String {
    general_purpose::STANDARD.encode(bytes)
}

/// Encodes `bytes` in the URL-safe alphabet without padding, for use in shell commands and URLs.
pub fn encode_url_safe(bytes: &[u8]) -> String {
    general_purpose::URL_SAFE_NO_PAD.encode(bytes)
}

/// Decodes `text` in either alphabet, padded or not. Any other character is an error.
pub fn decode_text(text: &str) -> Result<Vec<u8>, InvalidBase64> {
    const CONFIG: GeneralPurposeConfig =
        GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent);
    static STANDARD: GeneralPurpose = GeneralPurpose::new(&alphabet::STANDARD, CONFIG);
    static URL_SAFE: GeneralPurpose = GeneralPurpose::new(&alphabet::URL_SAFE, CONFIG);
    let engine = if text.contains('-') || text.contains('_') { &URL_SAFE } else { &STANDARD };
    engine.decode(text).map_err(InvalidBase64)
}

/// Bytes that serialise as base64 in text formats.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Base64(pub Vec<u8>);

impl Serialize for Base64 {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            serializer.serialize_str(&encode_bytes(&self.0))
        } else {
            serializer.serialize_bytes(&self.0)
        }
    }
}

impl<'de> Deserialize<'de> for Base64 {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            decode_text(&String::deserialize(deserializer)?).map(Self).map_err(de::Error::custom)
        } else {
            Ok(Self(<&[u8]>::deserialize(deserializer)?.to_vec()))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decodes_both_alphabets_with_or_without_padding() {
        for text in ["+/+/+w==", "+/+/+w", "-_-_-w==", "-_-_-w"] {
            assert_eq!(decode_text(text).unwrap(), [0xfb, 0xff, 0xbf, 0xfb]);
        }
    }

    #[test]
    fn refuses_invalid_characters_and_padding() {
        for text in ["QUJD\nRA==", "QUJD RA==", "QUJD!", "QQ==QQ==", "+_AA", "Q", "QR=="] {
            assert!(decode_text(text).is_err(), "{text}");
        }
    }
}
