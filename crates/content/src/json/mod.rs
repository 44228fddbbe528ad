//! Accepts only JSON that every parser decodes identically: RFC 7493, with further restrictions.

mod keys;
mod tree;

use serde::{Deserialize, de::IgnoredAny};
use serde_json::Deserializer;

use crate::{Ambiguity, DecodeResult, Format, Value};

const BYTE_ORDER_MARK: char = '\u{FEFF}';
const WHITE_SPACE: [char; 4] = [' ', '\t', '\n', '\r'];

pub(crate) fn decode_json(text: &str) -> Option<DecodeResult> {
    Some(parse_json(text)?.map(|fields| (Format::Json, fields)))
}

/// Parses `text`. Returns `None` unless `text` starts like a JSON object or array.
pub(crate) fn parse_json(text: &str) -> Option<Result<Value, Ambiguity>> {
    let json = text.trim_start_matches(|c: char| c.is_whitespace() || c == BYTE_ORDER_MARK);
    if !json.starts_with(['{', '[']) {
        return None;
    }
    let value = match tree::build_value(json) {
        Ok(value) => value,
        Err(error) => return describe_parse_error(json, &error).map(Err),
    };
    Some(match text[..text.len() - json.len()].trim_start_matches(WHITE_SPACE).chars().next() {
        None => Ok(value),
        Some(BYTE_ORDER_MARK) => Err("the JSON begins with a byte order mark".into()),
        Some(_) => Err("the JSON begins with white space that JSON does not allow".into()),
    })
}

/// Returns true if `bytes` start with a brace and then a key. The brace alone is not enough,
/// because 1 in 256 random messages starts with a brace.
pub(crate) fn has_object_prefix(bytes: &[u8]) -> bool {
    let bytes = bytes.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(bytes);
    let object_body = bytes.trim_ascii_start().strip_prefix(b"{");
    object_body.is_some_and(|object_body| object_body.trim_ascii_start().starts_with(b"\""))
}

/// Describes why `json` failed to parse. Returns `None` for plain text that starts with a bracket.
fn describe_parse_error(json: &str, error: &serde_json::Error) -> Option<Ambiguity> {
    let mut deserializer = Deserializer::from_str(json);
    let syntax_result = IgnoredAny::deserialize(&mut deserializer);
    let first_item = json.trim_start_matches(|c: char| c == '[' || c.is_whitespace());
    if syntax_result.is_err() && first_item.starts_with(|c| !matches!(c, '{' | '"')) {
        return None;
    }
    let reason = if error.is_data() {
        // The position is the parser's current offset, which can be far past a duplicate key.
        let position = format!(" at line {} column {}", error.line(), error.column());
        error.to_string().trim_end_matches(&position).to_owned()
    } else if syntax_result.is_err() {
        format!("the text begins like JSON, but is not valid: {error}")
    } else if deserializer.end().is_err() {
        "trailing data follows the JSON value".into()
    } else {
        // `IgnoredAny` makes every check that a full parse makes, except the surrogate check.
        "a string in the JSON contains a lone surrogate, which is half of a UTF-16 pair".into()
    };
    Some(Ambiguity(reason))
}
