//! A strict parser for a request's JSON, whose errors name the invalid field.

use std::{collections::BTreeMap, fmt};

use jiff::Timestamp;
use manyseal_identity::base64;
use manyseal_mldsa::{MAX_CONTEXT_LEN, Mu};
use serde::{
    Deserializer,
    de::{self, MapAccess, SeqAccess, Visitor},
};
use serde_json::value::RawValue;

use super::{InvalidRequest, MAX_BATCH_LEN, MAX_MESSAGE_LEN, Payload, Payloads, RequestParams};

const MAX_ID_LEN: usize = 255;
const MAX_NOTE_LEN: usize = 1000;
/// The number of characters of a field's name that an error message quotes.
const MAX_QUOTED_NAME_LEN: usize = 64;

const PAYLOAD_FIELDS: &[&str] = &["message", "context", "mu"];
const REQUEST_FIELDS: &[&str] = &[
    "type",
    "id",
    "requester",
    "key",
    "message",
    "context",
    "mu",
    "batch",
    "issued_at",
    "expires_at",
    "note",
];

const REQUEST_SCHEMA: ObjectSchema =
    ObjectSchema { description: "a request", allowed_fields: REQUEST_FIELDS };
const ITEM_SCHEMA: ObjectSchema =
    ObjectSchema { description: "an item", allowed_fields: PAYLOAD_FIELDS };

pub(super) fn parse_request_params(json: &[u8]) -> Result<RequestParams, InvalidRequest> {
    FieldMap::from_json(json, REQUEST_SCHEMA)?.into_request_params()
}

/// An object's unparsed values by field name. `null` is treated as an absent field.
struct FieldMap<'a>(BTreeMap<&'static str, Option<&'a RawValue>>);

struct ObjectSchema {
    /// The object's name in error messages.
    description: &'static str,
    allowed_fields: &'static [&'static str],
}

impl<'a> FieldMap<'a> {
    fn from_json(json: &'a [u8], schema: ObjectSchema) -> Result<Self, InvalidRequest> {
        let mut field_error = None;
        let mut parser = serde_json::Deserializer::from_slice(json);
        let fields = parser.deserialize_map(FieldVisitor { schema, field_error: &mut field_error });
        let fields = fields.and_then(|fields| parser.end().map(|()| fields));
        fields.map_err(|error| field_error.unwrap_or(InvalidRequest::NotJson(error)))
    }

    fn into_request_params(mut self) -> Result<RequestParams, InvalidRequest> {
        self.take_required_field("type", |text| {
            if text == "sign" { Ok(()) } else { Err("expected \"sign\"") }
        })?;
        let id = self.take_required_field("id", |id| {
            let is_valid = (1..=MAX_ID_LEN).contains(&id.len()) && !id.contains(char::is_control);
            let rule = format!("expected 1 to {MAX_ID_LEN} bytes and no control characters");
            if is_valid { Ok(id.to_owned()) } else { Err(rule) }
        })?;
        Ok(RequestParams {
            id,
            requester: self.take_required_field("requester", str::parse)?,
            key: self.take_required_field("key", str::parse)?,
            payloads: self.take_payloads()?,
            issued_at: self.take_optional_field("issued_at", parse_timestamp)?,
            expires_at: self.take_required_field("expires_at", parse_timestamp)?,
            note: self.take_optional_field("note", |note| match note.len() {
                ..=MAX_NOTE_LEN => Ok(note.to_owned()),
                len => Err(format!("the note has {len} bytes, and the limit is {MAX_NOTE_LEN}")),
            })?,
        })
    }

    fn take_payloads(&mut self) -> Result<Payloads, InvalidRequest> {
        let Some(batch) = self.0.remove("batch").flatten() else {
            return self.take_payload().map(Payloads::Single);
        };
        for field in PAYLOAD_FIELDS {
            if self.0.remove(field).flatten().is_some() {
                return Err(create_field_error(
                    field,
                    "cannot be combined with `batch`; give it in each item",
                ));
            }
        }
        let items = match batch.deserialize_seq(ItemVisitor) {
            Ok(None) => return Err(InvalidRequest::TooManyItems),
            Ok(Some(items)) if !items.is_empty() => items,
            _ => {
                return Err(create_field_error("batch", "must be an array of one or more objects"));
            }
        };
        let items = items.into_iter().enumerate().map(|(index, item)| {
            let fields = Self::from_json(item.get().as_bytes(), ITEM_SCHEMA);
            fields.and_then(|mut fields| fields.take_payload()).map_err(|error| match error {
                InvalidRequest::Field { field, problem } => {
                    InvalidRequest::Field { field: format!("batch[{index}].{field}"), problem }
                }
                InvalidRequest::NotJson(_) => {
                    create_field_error(&format!("batch[{index}]"), "must be an object")
                }
                _ => InvalidRequest::BatchTooLarge,
            })
        });
        let items = items.collect::<Result<Vec<_>, _>>()?;
        match items.iter().map(Payload::message_len).sum() {
            ..=MAX_MESSAGE_LEN => Ok(Payloads::Batch(items)),
            _ => Err(InvalidRequest::BatchTooLarge),
        }
    }

    fn take_payload(&mut self) -> Result<Payload, InvalidRequest> {
        let message = self.take_optional_field("message", base64::decode_text)?;
        let context = self.take_optional_field("context", base64::decode_text)?;
        match (self.take_optional_field("mu", base64::decode_text)?, message, context) {
            (Some(mu), None, None) => Mu::try_from(mu).map(Payload::Mu).map_err(|mu| {
                create_field_error("mu", format!("has {} bytes, and must have 64", mu.len()))
            }),
            (Some(_), Some(_), _) => {
                Err(create_field_error("mu", "cannot be combined with `message`"))
            }
            (Some(_), _, Some(_)) => {
                Err(create_field_error("mu", "cannot be combined with `context`"))
            }
            (None, None, _) => {
                Err(create_field_error("message", "is missing, and there is no `mu`"))
            }
            (None, Some(message), _) if message.len() > MAX_MESSAGE_LEN => {
                Err(InvalidRequest::MessageTooLarge)
            }
            (None, _, Some(context)) if context.len() > MAX_CONTEXT_LEN => {
                let len = context.len();
                Err(create_field_error(
                    "context",
                    format!("has {len} bytes, and the limit is {MAX_CONTEXT_LEN}"),
                ))
            }
            (None, Some(message), context) => {
                Ok(Payload::Message { message, context: context.unwrap_or_default() })
            }
        }
    }

    fn take_optional_field<T, E: fmt::Display>(
        &mut self,
        field: &str,
        parse_value: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Option<T>, InvalidRequest> {
        let Some(value) = self.0.remove(field).flatten() else { return Ok(None) };
        let text: String = serde_json::from_str(value.get())
            .map_err(|_| create_field_error(field, "must be a string"))?;
        parse_value(&text)
            .map(Some)
            .map_err(|error| create_field_error(field, format!("is invalid: {error}")))
    }

    fn take_required_field<T, E: fmt::Display>(
        &mut self,
        field: &str,
        parse_value: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<T, InvalidRequest> {
        self.take_optional_field(field, parse_value)?
            .ok_or_else(|| create_field_error(field, "is missing"))
    }
}

fn parse_timestamp(text: &str) -> Result<Timestamp, &'static str> {
    text.parse().map_err(|_| "expected RFC 3339, such as 2030-01-31T09:30:00Z")
}

fn create_field_error(field: &str, problem: impl Into<String>) -> InvalidRequest {
    let field = field.escape_debug().take(MAX_QUOTED_NAME_LEN).collect();
    InvalidRequest::Field { field, problem: problem.into() }
}

/// Stops at the first unknown or duplicate field. Serde's errors carry only text, so the structured
/// error is returned through `field_error`.
struct FieldVisitor<'a> {
    schema: ObjectSchema,
    field_error: &'a mut Option<InvalidRequest>,
}

impl<'de> Visitor<'de> for FieldVisitor<'_> {
    type Value = FieldMap<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<FieldMap<'de>, A::Error> {
        let ObjectSchema { description, allowed_fields } = self.schema;
        let mut fields = BTreeMap::new();
        while let Some(name) = map.next_key::<String>()? {
            let problem = match allowed_fields.iter().find(|field| **field == name) {
                None => format!(
                    "is not a field of {description}, which has {}",
                    allowed_fields.join(", ")
                ),
                Some(&field) => match fields.insert(field, map.next_value()?) {
                    None => continue,
                    Some(_) => "appears twice".into(),
                },
            };
            *self.field_error = Some(create_field_error(&name, problem));
            return Err(de::Error::custom("unknown or duplicate field"));
        }
        Ok(FieldMap(fields))
    }
}

/// Returns `None` if the array has more than `MAX_BATCH_LEN` items, without storing the excess.
struct ItemVisitor;

impl<'de> Visitor<'de> for ItemVisitor {
    type Value = Option<Vec<&'de RawValue>>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut array: A) -> Result<Self::Value, A::Error> {
        let mut items = Some(Vec::new());
        while let Some(item) = array.next_element()? {
            items.take_if(|items| items.len() == MAX_BATCH_LEN);
            if let Some(items) = &mut items {
                items.push(item);
            }
        }
        Ok(items)
    }
}
