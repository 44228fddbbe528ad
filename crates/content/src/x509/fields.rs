//! The fields of certificates and requests. Every signed byte affects at least one field.

use std::collections::HashSet;

use const_oid::{AssociatedOid, ObjectIdentifier};
use der::{
    Encode, Sequence,
    asn1::{Any, BitString},
};
use manyseal_identity::Digest;
use x509_cert::{
    TbsCertificate, Version,
    attr::Attribute,
    name::Name,
    request::{CertReqInfo, ExtensionReq},
    spki::{AlgorithmIdentifierOwned, SubjectPublicKeyInfoOwned},
    time::Validity,
};

use super::{
    Fields, ParseError, Result, build_list, decode_strict_der, extensions, get_sequence_contents,
    name_order::decode_with_unsorted_names, names, oid,
};
use crate::Value;

const SECONDS_PER_DAY: u64 = 24 * 60 * 60;
/// OpenSSL reads requested extensions from this attribute too, and most other programs do not.
const MICROSOFT_EXTENSION_REQUEST: ObjectIdentifier =
    ObjectIdentifier::new_unwrap("1.3.6.1.4.1.311.2.1.14");

/// A signed certificate or request, whose `body` keeps its original encoding.
#[derive(Sequence)]
struct SignedStructure {
    body: Any,
    algorithm: AlgorithmIdentifierOwned,
    signature: BitString,
}

pub(super) fn decode_unsigned_certificate(der: &[u8]) -> Result<Fields> {
    decode_certificate(der).map(|(_, fields)| fields)
}

pub(super) fn decode_signed_certificate(der: &[u8]) -> Result<Fields> {
    let signed: SignedStructure = decode_strict_der(der)?;
    let (certificate, mut fields) = decode_certificate(&signed.body.to_der()?)?;
    if signed.algorithm != *certificate.signature() {
        return Err("the certificate names two different signature algorithms".into());
    }
    fields.push(("signature", format_bit_string(&signed.signature)));
    Ok(fields)
}

pub(super) fn decode_unsigned_request(der: &[u8]) -> Result<Fields> {
    let (request, name_encodings) = decode_with_unsorted_names(der, &[(1, "subject_der")])?;
    Ok([build_request_fields(&request)?, name_encodings].concat())
}

pub(super) fn decode_signed_request(der: &[u8]) -> Result<Fields> {
    let signed: SignedStructure = decode_strict_der(der)?;
    let mut fields = decode_unsigned_request(&signed.body.to_der()?)?;
    fields.extend(build_signature_algorithm_fields(&signed.algorithm)?);
    fields.push(("signature", format_bit_string(&signed.signature)));
    Ok(fields)
}

fn decode_certificate(der: &[u8]) -> Result<(TbsCertificate, Fields)> {
    // Version 1 omits the first field.
    let offset = usize::from(matches!(get_sequence_contents(der), Some([0xa0, ..])));
    let name_fields = [(offset + 2, "issuer_der"), (offset + 4, "subject_der")];
    let (certificate, name_encodings) = decode_with_unsorted_names(der, &name_fields)?;
    let fields = [build_certificate_fields(&certificate)?, name_encodings].concat();
    Ok((certificate, fields))
}

fn build_certificate_fields(certificate: &TbsCertificate) -> Result<Fields> {
    // Before version 3, Go ignores extensions and OpenSSL does not.
    if certificate.extensions().is_some() && certificate.version() != Version::V3 {
        return Err("the certificate has extensions and is not of version 3".into());
    }
    let mut fields = vec![
        ("version", Value::from_number(certificate.version() as u32 + 1)),
        ("serial", Value::from_bytes_as_hex(certificate.serial_number().as_bytes())),
    ];
    fields.extend(build_subject_fields(certificate.subject())?);
    fields.push(("issuer", names::format_distinguished_name(certificate.issuer())?));
    fields.extend(build_validity_fields(certificate.validity()));
    fields.push(("public_key", format_public_key(certificate.subject_public_key_info())?));
    fields.extend(build_signature_algorithm_fields(certificate.signature())?);
    for (key, id) in [
        ("issuer_unique_id", certificate.issuer_unique_id()),
        ("subject_unique_id", certificate.subject_unique_id()),
    ] {
        fields.extend(id.as_ref().map(|id| (key, format_bit_string(id))));
    }
    fields.extend(extensions::decode_extensions(
        certificate.extensions().map_or(&[], Vec::as_slice),
    )?);
    Ok(fields)
}

fn build_request_fields(request: &CertReqInfo) -> Result<Fields> {
    let mut seen_oids = HashSet::new();
    let mut requested_extensions = Vec::new();
    let mut other_attributes = Vec::new();
    for attribute in request.attributes.iter() {
        if !seen_oids.insert(attribute.oid) {
            return Err(ParseError(format!(
                "the request repeats the attribute {}",
                oid::describe_oid(attribute.oid)?
            )));
        }
        match (attribute.oid, attribute.values.as_slice()) {
            (ExtensionReq::OID, [extensions]) => {
                requested_extensions = decode_strict_der(&extensions.to_der()?)?
            }
            (ExtensionReq::OID, _) => {
                return Err("the requested extensions are not in one list".into());
            }
            (MICROSOFT_EXTENSION_REQUEST, _) => {
                return Err(
                    "the request lists extensions in an attribute that only some programs read"
                        .into(),
                );
            }
            _ => other_attributes.push(attribute),
        }
    }
    let mut fields = vec![("version", Value::from_number(request.version as u32 + 1))];
    fields.extend(build_subject_fields(&request.subject)?);
    fields.push(("public_key", format_public_key(&request.public_key)?));
    fields.extend(extensions::decode_extensions(&requested_extensions)?);
    if !other_attributes.is_empty() {
        fields.push(("other_attributes", build_list(other_attributes, format_other_attribute)?));
    }
    Ok(fields)
}

fn format_other_attribute(attribute: &Attribute) -> Result<Value> {
    let values = build_list(attribute.values.iter(), |value| {
        Ok(Value::from_bytes_as_hex(&value.to_der()?))
    })?;
    oid::build_oid_map(attribute.oid, "values", values)
}

fn build_subject_fields(name: &Name) -> Result<Fields> {
    Ok(vec![
        ("subject", names::format_distinguished_name(name)?),
        ("common_names", names::list_common_names(name)?),
    ])
}

fn build_validity_fields(Validity { not_before, not_after, .. }: &Validity) -> Fields {
    let duration = not_after.to_unix_duration().saturating_sub(not_before.to_unix_duration());
    // X.509 times end in the year 9999, so `day_count` fits in a `u32`.
    let day_count = duration.as_secs().div_ceil(SECONDS_PER_DAY) as u32;
    vec![
        ("not_before", Value::from_text(not_before)),
        ("not_after", Value::from_text(not_after)),
        ("valid_days", Value::from_number(day_count)),
    ]
}

fn format_public_key(key: &SubjectPublicKeyInfoOwned) -> Result<Value> {
    let mut fields = build_algorithm_fields(&key.algorithm, ["algorithm", "parameters"])?;
    fields.push(("sha256", Value::from_text(Digest::compute(&key.to_der()?))));
    Ok(Value::from_entries(fields))
}

pub(super) fn build_signature_algorithm_fields(
    identifier: &AlgorithmIdentifierOwned,
) -> Result<Fields> {
    build_algorithm_fields(identifier, ["signature_algorithm", "signature_parameters"])
}

fn build_algorithm_fields(
    identifier: &AlgorithmIdentifierOwned,
    keys: [&'static str; 2],
) -> Result<Fields> {
    let name = Value::Text(oid::describe_oid(identifier.oid)?);
    let parameters = identifier.parameters.as_ref().map(format_parameters).transpose()?;
    Ok(keys.into_iter().zip([name].into_iter().chain(parameters)).collect())
}

/// Returns the curve name if `parameters` is an OID, and otherwise its DER in hexadecimal.
fn format_parameters(parameters: &Any) -> Result<Value> {
    match parameters.decode_as() {
        Ok(curve) => oid::describe_oid(curve).map(Value::Text),
        Err(_) => Ok(Value::from_bytes_as_hex(&parameters.to_der()?)),
    }
}

fn format_bit_string(bits: &BitString) -> Value {
    match bits.as_bytes() {
        Some(bytes) => Value::from_bytes_as_hex(bytes),
        None => Value::Text(format!("{} ({} bits)", hex::encode(bits.raw_bytes()), bits.bit_len())),
    }
}
