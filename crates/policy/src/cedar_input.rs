//! Conversion of a request's payloads to Cedar entities.

use std::{cell::LazyCell, collections::HashSet, sync::LazyLock};

use cedar_policy::{
    Context, Entities, Entity, EntityId, EntityTypeName, EntityUid, Request,
    RestrictedExpression as Expression,
};
use manyseal_charter::{Payload, Payloads, RequestParams};
use manyseal_content::{Body, Value};
use manyseal_identity::Digest;
use strum::VariantArray;

use crate::references::{AccessTree, ResourceAttribute, RuleReferences};

/// The Cedar input for one payload that does not depend on the votes.
pub(crate) struct PayloadAttributes {
    /// The payload's number in its batch, starting at 1. `None` if the request is not a batch.
    pub item_number: Option<usize>,
    scope: [EntityUid; 3],
    pub entities: Entities,
    /// The reason why a message that appears structured has no fields, if the rules decoded it.
    pub ambiguity: Option<String>,
}

#[derive(Clone, Copy, strum::Display, strum::VariantArray)]
enum EntityKind {
    Requester,
    Action,
    Message,
    Json,
}

/// The Cedar type of a message's numbers.
#[derive(Clone, Copy, PartialEq)]
enum NumberEncoding {
    /// For `resource.fields`: a long if the number is an integer, and a decimal otherwise.
    IntegerIfWhole,
    /// For `resource.decimals`.
    Decimal,
}

fn create_entity_uid(kind: EntityKind, id: &str) -> EntityUid {
    // Parsing a type name costs more than evaluating most requests, so the names are cached.
    static NAMES: LazyLock<Vec<EntityTypeName>> = LazyLock::new(|| {
        EntityKind::VARIANTS
            .iter()
            .map(|kind| kind.to_string().parse().expect("a valid name"))
            .collect()
    });
    EntityUid::from_type_name_and_id(NAMES[kind as usize].clone(), EntityId::new(id))
}

fn to_string_expression(text: impl ToString) -> Expression {
    Expression::new_string(text.to_string())
}

pub(crate) fn to_record_expression(
    fields: impl IntoIterator<Item = (String, Expression)>,
) -> Expression {
    Expression::new_record(fields).expect("the keys of `fields` are distinct")
}

/// Returns a one-line summary of the payloads that `params` asks to sign.
pub fn summarize_payloads(params: &RequestParams) -> String {
    let first = match &params.payloads[0] {
        Payload::Message { message, .. } => {
            manyseal_content::decode_message(message).format_summary()
        }
        Payload::Mu(_) => "Blind signing of a hash".into(),
    };
    match &params.payloads {
        Payloads::Single(_) => first,
        Payloads::Batch(items) => format!("Batch of {}, beginning with {first}", items.len()),
    }
}

impl PayloadAttributes {
    /// Converts each payload of `params`. Of consecutive payloads that the rules cannot distinguish,
    /// only the first is kept.
    pub(crate) fn from_payloads(params: &RequestParams, references: &RuleReferences) -> Vec<Self> {
        let converted = params.payloads.iter().zip(1..).map(|(payload, n)| {
            let item_number = params.payloads.batch_len().map(|_| n);
            Self::from_payload(payload, item_number, params, references)
        });
        let mut converted = Vec::from_iter(converted);
        converted.dedup_by(|next, kept| next.entities.deep_eq(&kept.entities));
        converted
    }

    fn from_payload(
        payload: &Payload,
        item_number: Option<usize>,
        params: &RequestParams,
        references: &RuleReferences,
    ) -> Self {
        let readable = match payload {
            Payload::Message { message, context } => Some((
                message,
                context,
                LazyCell::new(|| manyseal_content::decode_message(message)),
            )),
            Payload::Mu(_) => None,
        };
        let convert_attribute = |attribute: ResourceAttribute, access| match (attribute, &readable)
        {
            (ResourceAttribute::Key, _) => Some(to_string_expression(params.key)),
            (ResourceAttribute::Format, None) => Some(to_string_expression("mu")),
            (_, None) => None,
            (_, Some((message, context, content))) => match attribute {
                ResourceAttribute::Context => {
                    str::from_utf8(context).ok().map(to_string_expression)
                }
                ResourceAttribute::ContextHex => Some(to_string_expression(hex::encode(context))),
                ResourceAttribute::Size => Some(Expression::new_long(message.len() as i64)),
                ResourceAttribute::Sha256 => Some(to_string_expression(Digest::compute(message))),
                ResourceAttribute::Format => Some(to_string_expression(content.format)),
                _ => match (attribute, &content.body) {
                    (ResourceAttribute::Text, Body::Text(body)) => Some(to_string_expression(body)),
                    (ResourceAttribute::Fields, Body::Fields(fields)) => {
                        Some(convert_value(fields, access, NumberEncoding::IntegerIfWhole))
                    }
                    (ResourceAttribute::Decimals, Body::Fields(fields)) => {
                        Some(convert_value(fields, access, NumberEncoding::Decimal))
                    }
                    _ => None,
                },
            },
        };
        let attributes = references.attributes.iter();
        let attributes = attributes.filter_map(|(&name, access)| {
            Some((name.to_string(), convert_attribute(name, access)?))
        });
        let uid = create_entity_uid(EntityKind::Message, "to be signed");
        let message = Entity::new(uid.clone(), attributes.collect(), HashSet::new())
            .expect("every decimal has been checked");
        let content = readable.as_ref().and_then(|(_, _, content)| LazyCell::get(content));
        Self {
            item_number,
            ambiguity: content.and_then(|content| content.ambiguity.clone()),
            scope: [
                create_entity_uid(EntityKind::Requester, params.requester.as_str()),
                create_entity_uid(EntityKind::Action, "sign"),
                uid,
            ],
            entities: Entities::from_entities([message], None)
                .expect("a single entity cannot be a duplicate"),
        }
    }

    pub(crate) fn to_cedar_request(&self, context: Context) -> Request {
        let [principal, action, resource] = self.scope.clone();
        Request::new(principal, action, resource, context, None)
            .expect("a request without a schema is always valid")
    }
}

/// Converts the parts of `value` that `access` selects. A value for which Cedar has no type becomes
/// an entity, which equals no number or string. Omitting it would let it bypass `containsAll`.
fn convert_value(value: &Value, access: &AccessTree, numbers: NumberEncoding) -> Expression {
    let create_opaque_entity =
        |literal: &str| Expression::new_entity_uid(create_entity_uid(EntityKind::Json, literal));
    match value {
        Value::Null => create_opaque_entity("null"),
        Value::Bool(boolean) => Expression::new_bool(*boolean),
        Value::Text(string) => to_string_expression(string),
        Value::Number(number) => {
            match number.to_integer().filter(|_| numbers == NumberEncoding::IntegerIfWhole) {
                Some(whole) => Expression::new_long(whole),
                None => number.to_decimal().map_or_else(
                    || create_opaque_entity(&number.to_string()),
                    Expression::new_decimal,
                ),
            }
        }
        Value::List(items) => {
            Expression::new_set(items.iter().map(|item| convert_value(item, access, numbers)))
        }
        Value::Map(fields) => to_record_expression(fields.iter().filter_map(|(key, value)| {
            let access = if access.is_whole { access } else { access.keys.get(key)? };
            Some((key.clone(), convert_value(value, access, numbers)))
        })),
    }
}
