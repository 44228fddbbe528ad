use manyseal_content::{Format, decode_message};
use manyseal_identity::base64;
use serde_json::json;

use crate::{assert_fallback, assert_plain_text, decode_fields, to_json};

const HEADER: &str = r#"{"alg":"ML-DSA-65"}"#;
const CLAIMS: &str = r#"{"sub":"ana"}"#;

fn encode_token(parts: &[&str]) -> String {
    let parts: Vec<_> = parts.iter().map(|part| base64::encode_bytes(part.as_bytes())).collect();
    parts.join(".").replace('=', "").replace('+', "-").replace('/', "_")
}

pub fn build_signing_input() -> String {
    encode_token(&[HEADER, CLAIMS])
}

#[test]
fn decodes_signing_input() {
    let expected = json!({"header": {"alg": "ML-DSA-65"}, "claims": {"sub": "ana"}});
    assert_eq!(to_json(&decode_fields(build_signing_input(), Format::Jwt)), expected);
    assert_eq!(decode_message(build_signing_input().as_bytes()).format_summary(), "sub: ana");
}

#[test]
fn decodes_signed_token_with_any_line_ending() {
    for ending in ["", "\n", "\r\n"] {
        let fields =
            decode_fields(format!("{}.-_-_{ending}", build_signing_input()), Format::SignedJwt);
        assert_eq!(to_json(&fields)["signature"], "-_-_");
    }
}

#[test]
fn refuses_ambiguous_json_in_either_part() {
    let repeated = r#"{"alg":"none","alg":"ML-DSA-65"}"#;
    assert_fallback(encode_token(&[repeated, CLAIMS]), Format::Ambiguous, "header, the key `alg`");
    assert_fallback(encode_token(&[HEADER, repeated]), Format::Ambiguous, "payload, the key `alg`");
}

#[test]
fn refuses_an_unencoded_payload() {
    let header = r#"{"alg":"ML-DSA-65","b64":false}"#;
    assert_fallback(encode_token(&[header, CLAIMS]), Format::Ambiguous, "not encoded");
}

#[test]
fn classifies_malformed_token_as_ambiguous() {
    let header = encode_token(&[HEADER]);
    let claims = encode_token(&[CLAIMS]);
    for (text, cause) in [
        (format!("{header}==.{claims}"), "header is not unpadded"),
        (format!("{}R.{claims}", header.strip_suffix('Q').unwrap()), "header is not unpadded"),
        (format!("{header}.{claims}=="), "payload is not unpadded"),
        (format!("{header}.{claims}\n"), "line break"),
        (format!("{header}.{claims}."), "no signature"),
        (format!("{header}.{claims}.AAAA.AAAA"), "signature is not unpadded"),
        (encode_token(&[HEADER, "[1]"]), "not a JSON object"),
    ] {
        assert_fallback(text, Format::Ambiguous, cause);
    }
}

#[test]
fn classifies_token_without_alg_as_plain_text() {
    assert_plain_text(&encode_token(&[CLAIMS, CLAIMS]));
}
