//! The fields of a revocation list (RFC 5280, section 5.1).

use std::collections::HashSet;

use const_oid::AssociatedOid;
use x509_cert::{
    Version,
    crl::{RevokedCert, TbsCertList},
    ext::{
        Extensions,
        pkix::{CrlNumber, CrlReason},
    },
};

use super::{
    Fields, ParseError, Result, build_list, decode_strict_der,
    fields::build_signature_algorithm_fields, name_order::decode_with_unsorted_names, names, oid,
};
use crate::Value;

/// Approximately the number of OIDs that fit in a certificate of the maximum length.
const MAX_OID_COUNT: usize = 16_384;

pub(super) fn decode_revocation_list(der: &[u8]) -> Result<Fields> {
    let (crl, name_encodings): (TbsCertList, _) =
        decode_with_unsorted_names(der, &[(2, "issuer_der")])?;
    if crl.version != Version::V2 {
        return Err("the revocation list is not of version 2".into());
    }
    check_oid_count(&crl)?;
    let mut fields = vec![
        ("issuer", names::format_distinguished_name(&crl.issuer)?),
        ("this_update", Value::from_text(crl.this_update)),
    ];
    fields.extend(crl.next_update.map(|time| ("next_update", Value::from_text(time))));
    fields.extend(build_signature_algorithm_fields(&crl.signature)?);
    fields.extend(decode_crl_extensions(crl.crl_extensions)?);
    fields
        .push(("revoked", build_list(crl.revoked_certificates.unwrap_or_default(), decode_entry)?));
    fields.extend(name_encodings);
    Ok(fields)
}

/// Limits the number of attributes and extensions whose OIDs need a name lookup.
fn check_oid_count(crl: &TbsCertList) -> Result<()> {
    let entries = crl.revoked_certificates.iter().flatten();
    let lists = entries.map(|entry| &entry.crl_entry_extensions).chain([&crl.crl_extensions]);
    let other_extensions =
        lists.flatten().flatten().filter(|extension| extension.extn_id != CrlReason::OID);
    if crl.issuer.iter().count() + other_extensions.count() > MAX_OID_COUNT {
        return Err(ParseError(format!(
            "the revocation list has more than {MAX_OID_COUNT} attributes and extensions"
        )));
    }
    Ok(())
}

fn decode_entry(entry: RevokedCert) -> Result<Value> {
    let serial = ("serial", Value::from_bytes_as_hex(entry.serial_number.as_bytes()));
    let date = ("date", Value::from_text(entry.revocation_date));
    Ok(Value::from_entries(
        [serial, date].into_iter().chain(decode_crl_extensions(entry.crl_entry_extensions)?),
    ))
}

/// Refuses critical extensions, which change the meaning of a list: they set its scope, or mark it
/// as a delta CRL.
fn decode_crl_extensions(extensions: Option<Extensions>) -> Result<Fields> {
    let mut seen_oids = HashSet::new();
    let mut fields = Vec::new();
    let mut other_extensions = Vec::new();
    for extension in extensions.unwrap_or_default() {
        let id = extension.extn_id;
        let der = extension.extn_value.as_bytes();
        if extension.critical || !seen_oids.insert(id) {
            return Err(ParseError(format!(
                "the extension {} is critical or repeated",
                oid::describe_oid(id)?
            )));
        }
        match id {
            CrlNumber::OID => fields.push((
                "number",
                Value::from_bytes_as_hex(decode_strict_der::<CrlNumber>(der)?.0.as_bytes()),
            )),
            CrlReason::OID => fields.push((
                "reason",
                Value::from_text(format!("{:?}", decode_strict_der::<CrlReason>(der)?)),
            )),
            _ => other_extensions.push(oid::build_oid_map(
                id,
                "value",
                Value::from_bytes_as_hex(der),
            )?),
        }
    }
    fields.extend(
        (!other_extensions.is_empty())
            .then_some(("other_extensions", Value::List(other_extensions))),
    );
    Ok(fields)
}
