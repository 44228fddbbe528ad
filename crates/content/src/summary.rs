//! One-line summaries of messages, for lists and inboxes.

use std::fmt;

use crate::{Body, Content, Format, Value, display::format_excerpt};

const MAX_SUMMARY_LEN: usize = 120;

impl Content {
    /// Returns one escaped line of at most about 120 characters. The summary omits content, so an
    /// approval must not rely on it.
    pub fn format_summary(&self) -> String {
        let line = match &self.body {
            Body::Binary => self.format.get_title().to_owned(),
            Body::Text(text) if text.is_empty() => "Empty message".to_owned(),
            Body::Text(text) => join_first_words(text),
            Body::Fields(fields) => {
                InlineValue(select_summary_value(self.format, fields)).to_string()
            }
        };
        format_excerpt(
            if line.trim_ascii().is_empty() { self.format.get_title() } else { &line },
            MAX_SUMMARY_LEN,
        )
    }
}

/// Joins the first words of `text` with single spaces. Takes enough words to exceed the line limit.
fn join_first_words(text: &str) -> String {
    text.split_ascii_whitespace().take(MAX_SUMMARY_LEN).collect::<Vec<_>>().join(" ")
}

/// Returns the part of `fields` that best distinguishes messages of this `format`.
fn select_summary_value(format: Format, fields: &Value) -> &Value {
    let part = match format {
        Format::Json => None,
        Format::Jwt | Format::SignedJwt => fields.get("claims"),
        Format::RevocationList => fields.get("issuer"),
        _ => match fields.get("subject") {
            Some(Value::Text(subject)) if subject.is_empty() => fields.get("dns_names"),
            subject => subject,
        },
    };
    part.unwrap_or(fields)
}

/// Formats a value without enclosing brackets. Writes at most `MAX_SUMMARY_LEN` children.
struct InlineValue<'a>(&'a Value);

impl fmt::Display for InlineValue<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Value::Null => f.write_str("null"),
            Value::Bool(flag) => flag.fmt(f),
            Value::Number(number) => number.fmt(f),
            Value::Text(text) => f.write_str(text),
            Value::List(items) => write_children(f, items.iter().map(|item| (None, item))),
            Value::Map(entries) => {
                write_children(f, entries.iter().map(|(key, value)| (Some(key.as_str()), value)))
            }
        }
    }
}

fn write_children<'a>(
    f: &mut fmt::Formatter<'_>,
    children: impl Iterator<Item = (Option<&'a str>, &'a Value)>,
) -> fmt::Result {
    for (index, (key, value)) in children.take(MAX_SUMMARY_LEN).enumerate() {
        if index > 0 {
            f.write_str(", ")?;
        }
        if let Some(key) = key {
            write!(f, "{}: ", quote_if_ambiguous(key))?;
        }
        match value {
            Value::Text(text) => write!(f, "{}", quote_if_ambiguous(text))?,
            Value::List(_) => write!(f, "[{}]", InlineValue(value))?,
            Value::Map(_) => write!(f, "{{{}}}", InlineValue(value))?,
            _ => write!(f, "{}", InlineValue(value))?,
        }
    }
    Ok(())
}

/// Quotes `text` if it contains separators, so that `x, amount: 5` cannot imitate further fields.
fn quote_if_ambiguous(text: &str) -> String {
    if text.is_empty() || text.contains([',', '"', '[', ']', '{', '}']) || text.contains(": ") {
        format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
    } else {
        text.to_owned()
    }
}
