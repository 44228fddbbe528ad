mod display;
mod json;
mod jwt;
mod mutation;
mod text;
mod x509;

use manyseal_content::{Body, Format, Value, decode_message};

/// Decodes `message`, asserts that it has `format`, and returns its fields.
#[track_caller]
fn decode_fields(message: impl AsRef<[u8]>, format: Format) -> Value {
    let content = decode_message(message.as_ref());
    assert_eq!((content.format, content.ambiguity), (format, None));
    let Body::Fields(fields) = content.body else { panic!("the decoded message has no fields") };
    fields
}

/// Asserts that the whole `message` falls back to `format`, with an ambiguity containing `cause`.
#[track_caller]
fn assert_fallback(message: impl AsRef<[u8]>, format: Format, cause: &str) {
    let message = message.as_ref();
    let content = decode_message(message);
    let ambiguity = content.ambiguity.unwrap_or_default();
    assert!(
        ambiguity.contains(cause),
        "{ambiguity:?} for {:.200}",
        message.escape_ascii().to_string()
    );
    assert_eq!(content.format, format);
    match content.body {
        Body::Text(text) => assert_eq!(text.as_bytes(), message),
        body => assert_eq!((body, format), (Body::Binary, Format::Binary)),
    }
}

#[track_caller]
fn assert_plain_text(text: &str) {
    let content = decode_message(text.as_bytes());
    assert_eq!(content.body, Body::Text(text.into()));
    assert_eq!((content.format, content.ambiguity), (Format::Text, None), "{text}");
}

fn to_json(value: &Value) -> serde_json::Value {
    match value {
        Value::Null => serde_json::Value::Null,
        Value::Bool(flag) => (*flag).into(),
        Value::Number(number) => number.to_string().parse().unwrap(),
        Value::Text(text) => text.as_str().into(),
        Value::List(items) => items.iter().map(to_json).collect(),
        Value::Map(entries) => entries.iter().map(|(key, value)| (key, to_json(value))).collect(),
    }
}
