//! Distinguished names (RFC 5280, section 4.1.2.4 and appendix A.1).

use anyhow::{Context, bail, ensure};
use const_oid::db::{rfc3280, rfc4519};
use der::{
    Tag, Tagged,
    asn1::{Any, BmpString, Ia5StringRef, PrintableStringRef, SetOfVec},
};
use x509_cert::{attr::AttributeTypeAndValue, name::Name};

use super::alternative::is_email_address;
use crate::asn1::describe_oid;

/// Parses and validates a name in the syntax of RFC 4514, and returns its DER.
pub fn parse_subject(text: &str) -> anyhow::Result<Any> {
    let name: Name = text.parse().ok().context(
        "write the name as in RFC 4514, such as \"CN=Example Root,O=Example\\, Inc.,C=US\", \
         with no spaces around = or after the commas between parts",
    )?;
    let subject = Any::encode_from(&name)?;
    check_subject(&subject)?;
    Ok(subject)
}

/// Validates each attribute's string type and length, and returns the decoded name. The result has
/// its sets sorted, so a certificate must carry `subject` and not the result.
pub fn check_subject(subject: &Any) -> anyhow::Result<Name> {
    let name: Name = subject.decode_as().context("the subject is malformed")?;
    ensure!(name.iter_rdn().all(|rdn| !rdn.is_empty()), "the subject has an empty component");
    for attribute in name.iter() {
        check_attribute(attribute).with_context(|| {
            let text = decode_string(&attribute.value)
                .unwrap_or_else(|| String::from_utf8_lossy(attribute.value.value()).into_owned());
            format!("subject attribute {}={text:?}", describe_oid(attribute.oid).to_uppercase())
        })?;
    }
    Ok(name)
}

fn check_attribute(attribute: &AttributeTypeAndValue) -> anyhow::Result<()> {
    let tag = attribute.value.tag();
    let (required_tag, max_length) = match attribute.oid {
        rfc4519::COUNTRY_NAME => (Some(Tag::PrintableString), None),
        rfc4519::SERIAL_NUMBER => (Some(Tag::PrintableString), Some(64)),
        rfc4519::DOMAIN_COMPONENT => (Some(Tag::Ia5String), Some(63)),
        rfc3280::EMAIL_ADDRESS => (Some(Tag::Ia5String), Some(255)),
        rfc4519::COMMON_NAME | rfc4519::O | rfc4519::OU | rfc4519::TITLE => (None, Some(64)),
        rfc4519::LOCALITY_NAME | rfc4519::ST | rfc3280::PSEUDONYM => (None, Some(128)),
        // Some attributes, such as x500UniqueIdentifier and postalAddress, are not strings.
        _ if matches!(tag, Tag::BitString | Tag::OctetString | Tag::Sequence) => return Ok(()),
        _ => (None, None),
    };
    let Some(text) = decode_string(&attribute.value) else {
        bail!("the value is not a valid string of type {tag}");
    };
    ensure!(!text.is_empty(), "the value is empty");
    ensure!(!text.contains(char::is_control), "the value contains a control character");
    if let Some(required_tag) = required_tag {
        ensure!(tag == required_tag, "RFC 5280 requires type {required_tag}, not {tag}");
    }
    if let Some(max_length) = max_length {
        let length = text.chars().count();
        ensure!(
            length <= max_length,
            "the value has {length} characters, and the limit is {max_length}"
        );
    }
    match attribute.oid {
        rfc4519::COUNTRY_NAME => ensure!(
            text.len() == 2 && text.bytes().all(|byte| byte.is_ascii_alphabetic()),
            "a country must be a two-letter ISO 3166 code"
        ),
        rfc3280::EMAIL_ADDRESS => {
            ensure!(is_email_address(&text), "the value is not one email address")
        }
        _ => {}
    }
    Ok(())
}

/// Returns `None` unless `value` is a string whose characters are valid for its type.
pub(crate) fn decode_string(value: &Any) -> Option<String> {
    let bytes = value.value();
    match value.tag() {
        Tag::Utf8String => str::from_utf8(bytes).ok().map(str::to_owned),
        Tag::PrintableString => PrintableStringRef::new(bytes).ok().map(|text| text.to_string()),
        Tag::Ia5String => Ia5StringRef::new(bytes).ok().map(|text| text.to_string()),
        Tag::BmpString => BmpString::from_ucs2(bytes).ok().map(|text| text.to_string()),
        // OpenSSL and Go both read this type as Latin-1.
        Tag::TeletexString => Some(bytes.iter().copied().map(char::from).collect()),
        Tag::NumericString if bytes.iter().all(|byte| matches!(byte, b'0'..=b'9' | b' ')) => {
            Some(bytes.iter().copied().map(char::from).collect())
        }
        _ => None,
    }
}

/// Returns true if the names differ at most in the order of attributes within a component.
pub fn is_same_name(left: &Any, right: &Any) -> bool {
    let sort_components = |name: &Any| name.decode_as::<Vec<SetOfVec<Any>>>().ok();
    left == right
        || left.value().len() == right.value().len()
            && sort_components(left).is_some_and(|left| Some(left) == sort_components(right))
}

/// Formats `name` as in RFC 4514, or in hexadecimal if it is malformed.
pub fn describe_name(name: &Any) -> String {
    name.decode_as::<Name>().map_or_else(|_| hex::encode(name.value()), |name| name.to_string())
}
