//! Builds a [`Value`] in one pass, preserving the order of keys and the literal text of numbers.

use std::{fmt, iter};

use serde::de::{self, Deserialize, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::keys;
use crate::{Number, Value, display::quote_text};

const MAX_DEPTH: usize = 32;

/// Parses `json`. Input that is well formed but ambiguous gives a data error, whose message is safe
/// to print.
pub(super) fn build_value(json: &str) -> serde_json::Result<Value> {
    let mut parser = serde_json::Deserializer::from_str(json);
    let value = ValueBuilder { first_bytes: &mut scan_first_bytes(json), depth: 0 }
        .deserialize(&mut parser)?;
    parser.end().map(|()| value)
}

/// Returns the first byte of each key and each value in `json`.
///
/// A number's literal text is available only if a `RawValue` is requested before the parser reaches
/// the number. Requesting a `RawValue` for every value would parse the message once for each level
/// of nesting.
fn scan_first_bytes(json: &str) -> impl Iterator<Item = u8> {
    let mut bytes = json.bytes();
    let mut is_value_expected = true;
    iter::from_fn(move || {
        loop {
            let byte = bytes.find(|byte| !byte.is_ascii_whitespace())?;
            if byte == b'"' {
                while bytes.find(|byte| matches!(byte, b'"' | b'\\')) == Some(b'\\') {
                    bytes.next();
                }
            }
            let is_start = is_value_expected && !matches!(byte, b']' | b'}');
            is_value_expected = matches!(byte, b'[' | b'{' | b',' | b':');
            if is_start {
                return Some(byte);
            }
        }
    })
}

struct ValueBuilder<'a, I> {
    first_bytes: &'a mut I,
    depth: usize,
}

impl<I> ValueBuilder<'_, I> {
    fn create_child<E: de::Error>(&mut self) -> Result<ValueBuilder<'_, I>, E> {
        if self.depth == MAX_DEPTH {
            return Err(E::custom(format!("the JSON is nested more than {MAX_DEPTH} deep")));
        }
        Ok(ValueBuilder { first_bytes: self.first_bytes, depth: self.depth + 1 })
    }
}

impl<'de, I: Iterator<Item = u8>> DeserializeSeed<'de> for ValueBuilder<'_, I> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<Value, D::Error> {
        if !matches!(self.first_bytes.next(), Some(b'-' | b'0'..=b'9')) {
            return parser.deserialize_any(self);
        }
        let literal = <&RawValue>::deserialize(parser)?.get();
        Number::parse_portable(literal).map(Value::Number).ok_or_else(|| {
            let literal = quote_text(literal);
            de::Error::custom(format!("some programs would round the number {literal}"))
        })
    }
}

impl<'de, I: Iterator<Item = u8>> Visitor<'de> for ValueBuilder<'_, I> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Value, E> {
        Ok(Value::Bool(flag))
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(Value::Text(text.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = list.next_element_seed(self.create_child()?)? {
            items.push(item);
        }
        items.shrink_to_fit();
        Ok(Value::List(items))
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Value, A::Error> {
        let mut entries = Vec::new();
        while let Some(Value::Text(key)) = map.next_key_seed(self.create_child()?)? {
            entries.push((key, map.next_value_seed(self.create_child()?)?));
        }
        keys::check_keys(entries.iter().map(|(key, _)| key.as_str())).map_err(de::Error::custom)?;
        entries.shrink_to_fit();
        Ok(Value::Map(entries))
    }
}
