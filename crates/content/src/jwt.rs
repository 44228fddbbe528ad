//! JSON Web Tokens (RFC 7519), either signed or as the signing input of RFC 7515.

use manyseal_identity::base64;

use crate::{Ambiguity, DecodeResult, Format, Value, json};

/// Decodes `text` as a token. A message with a JWT header is never classified as plain text,
/// because a lenient verifier might accept the message and its signature as a token.
pub(crate) fn decode_jwt(text: &str) -> Option<DecodeResult> {
    let (header, rest) = text.split_once('.').filter(|(header, _)| has_header_prefix(header))?;
    match decode_object_part("header", header) {
        Ok(header) => {
            header.get("alg").is_some().then(|| decode_payload_and_signature(header, rest))
        }
        Err(ambiguity) => Some(Err(ambiguity)),
    }
}

/// Returns true if `part` decodes to the start of a JSON object. Ignores a final partial base64
/// group, on which decoders disagree.
fn has_header_prefix(part: &str) -> bool {
    let len = part.bytes().take_while(is_base64url).count();
    base64::decode_text(&part[..len - len % 4]).is_ok_and(|start| json::has_object_prefix(&start))
}

fn decode_payload_and_signature(header: Value, rest: &str) -> DecodeResult {
    // RFC 7797.
    if header.get("b64").is_some_and(|is_encoded| *is_encoded != Value::Bool(true)) {
        return Err("the token's header says that its payload is not encoded".into());
    }
    let Some((claims, signature)) = rest.split_once('.') else {
        if rest.ends_with('\n') {
            return Err("the token ends with a line break, which would be signed too".into());
        }
        let fields = [("header", header), ("claims", decode_object_part("payload", rest)?)];
        return Ok((Format::Jwt, Value::from_entries(fields)));
    };
    let claims = decode_object_part("payload", claims)?;
    let signature =
        signature.strip_suffix("\r\n").or(signature.strip_suffix('\n')).unwrap_or(signature);
    if decode_base64url_part("signature", signature)?.is_empty() {
        return Err("the token ends with a dot and no signature".into());
    }
    let fields =
        [("header", header), ("claims", claims), ("signature", Value::from_text(signature))];
    Ok((Format::SignedJwt, Value::from_entries(fields)))
}

fn decode_object_part(name: &str, part: &str) -> Result<Value, Ambiguity> {
    match str::from_utf8(&decode_base64url_part(name, part)?).ok().and_then(json::parse_json) {
        Some(Ok(object @ Value::Map(_))) => Ok(object),
        Some(Err(ambiguity)) => Err(Ambiguity(format!("in the token's {name}, {ambiguity}"))),
        _ => Err(Ambiguity(format!("the token's {name} is not a JSON object"))),
    }
}

fn decode_base64url_part(name: &str, part: &str) -> Result<Vec<u8>, Ambiguity> {
    base64::decode_text(part)
        .ok()
        .filter(|_| part.as_bytes().iter().all(is_base64url))
        .ok_or_else(|| Ambiguity(format!("the token's {name} is not unpadded base64url")))
}

fn is_base64url(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_')
}
