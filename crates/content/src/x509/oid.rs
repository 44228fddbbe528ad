//! Names for object identifiers.

use const_oid::{
    ObjectIdentifier,
    db::{DB, fips204},
};

use super::{ParseError, Result};
use crate::Value;

/// Name prefixes that the RFCs use, and that common usage and OpenSSL's configuration omit.
const PREFIXES: [&str; 5] = ["id-ce-", "id-pe-", "id-kp-", "id-", "pkcs-9-at-"];

/// Returns the conventional name of `id`, or its dotted form if it has no name.
pub(super) fn describe_oid(id: ObjectIdentifier) -> Result<String> {
    find_known_name(id).map_or_else(|| format_dotted(id), |name| Ok(name.to_owned()))
}

/// Returns a map of the dotted form of `id`, its name if known, and `value` under `key`.
pub(super) fn build_oid_map(id: ObjectIdentifier, key: &str, value: Value) -> Result<Value> {
    let name = find_known_name(id).map(|name| ("name", Value::from_text(name)));
    Ok(Value::from_entries(
        [("id", Value::Text(format_dotted(id)?))].into_iter().chain(name).chain([(key, value)]),
    ))
}

pub(super) fn format_dotted(id: ObjectIdentifier) -> Result<String> {
    check_encoding(id).map(|()| id.to_string())
}

/// Refuses an `id` whose arcs have leading zeros, which the parser preserves. With such padding,
/// `basicConstraints` would be unknown here but recognised by a parser that compares arc values.
pub(super) fn check_encoding(id: ObjectIdentifier) -> Result<()> {
    if id.as_bytes().windows(2).any(|pair| pair[0] < 0x80 && pair[1] == 0x80) {
        return Err(ParseError(format!("the identifier {id} is not in strict DER")));
    }
    Ok(())
}

fn find_known_name(id: ObjectIdentifier) -> Option<&'static str> {
    match id {
        fips204::ID_ML_DSA_44 => Some("ML-DSA-44"),
        fips204::ID_ML_DSA_65 => Some("ML-DSA-65"),
        fips204::ID_ML_DSA_87 => Some("ML-DSA-87"),
        _ => DB.by_oid(&id).map(|name| {
            PREFIXES.iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name)
        }),
    }
}
