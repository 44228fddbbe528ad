//! Extensions (RFC 5280, section 4.2). Four are decoded into fields; the rest are shown as bytes.

use std::collections::HashSet;

use const_oid::AssociatedOid;
use der::{Decode, Encode, asn1::BitString};
use x509_cert::ext::{
    Extension,
    pkix::{
        AuthorityInfoAccessSyntax, AuthorityKeyIdentifier, BasicConstraints, CrlDistributionPoints,
        ExtendedKeyUsage, InhibitAnyPolicy, IssuerAltName, KeyUsage, NameConstraints,
        PolicyConstraints, SubjectAltName, SubjectInfoAccessSyntax, SubjectKeyIdentifier,
    },
};

use super::{Fields, ParseError, Result, build_list, decode_strict_der, names, oid};
use crate::Value;

/// The names of the key usages, indexed by bit position.
const KEY_USAGES: [&str; 9] = [
    "digitalSignature",
    "nonRepudiation",
    "keyEncipherment",
    "dataEncipherment",
    "keyAgreement",
    "keyCertSign",
    "cRLSign",
    "encipherOnly",
    "decipherOnly",
];

pub(super) fn decode_extensions(extensions: &[Extension]) -> Result<Fields> {
    let mut decoded = DecodedExtensions::default();
    let mut seen_oids = HashSet::new();
    for extension in extensions {
        let name = oid::describe_oid(extension.extn_id)?;
        if !seen_oids.insert(extension.extn_id) {
            return Err(ParseError(format!("the structure repeats the extension {name}")));
        }
        decoded.add_extension(extension).map_err(|ParseError(cause)| {
            ParseError(format!("the extension {name} is malformed ({cause})"))
        })?;
        if extension.critical {
            decoded.critical.push(Value::Text(name));
        }
    }
    Ok(decoded.into_fields())
}

#[derive(Default)]
struct DecodedExtensions {
    is_ca: bool,
    path_length: Option<Value>,
    names: names::AlternativeNames,
    key_usage: Option<Value>,
    extended_key_usage: Option<Value>,
    critical: Vec<Value>,
    others: Vec<Value>,
}

impl DecodedExtensions {
    fn add_extension(&mut self, extension: &Extension) -> Result<()> {
        let der = extension.extn_value.as_bytes();
        match extension.extn_id {
            BasicConstraints::OID => {
                let BasicConstraints { ca, path_len_constraint } = decode_strict_der(der)?;
                self.is_ca = ca;
                self.path_length = path_len_constraint.map(|len| Value::from_number(len.into()));
            }
            SubjectAltName::OID => {
                self.names = names::AlternativeNames::from_extension(decode_strict_der(der)?)?
            }
            KeyUsage::OID => self.key_usage = Some(decode_key_usage(&decode_strict_der(der)?)?),
            ExtendedKeyUsage::OID => {
                let ExtendedKeyUsage(usages) = decode_strict_der(der)?;
                self.extended_key_usage =
                    Some(build_list(usages, |id| oid::describe_oid(id).map(Value::Text))?);
            }
            id => {
                check_known_extension(extension)?;
                self.others.push(oid::build_oid_map(id, "value", Value::from_bytes_as_hex(der))?);
            }
        }
        Ok(())
    }

    fn into_fields(self) -> Fields {
        let to_nonempty_list =
            |items: Vec<Value>| (!items.is_empty()).then_some(Value::List(items));
        [
            ("is_ca", Some(Value::Bool(self.is_ca))),
            ("path_length", self.path_length),
            ("dns_names", Some(Value::List(self.names.dns_names))),
            ("ip_addresses", to_nonempty_list(self.names.ip_addresses)),
            ("emails", to_nonempty_list(self.names.emails)),
            ("uris", to_nonempty_list(self.names.uris)),
            ("other_names", to_nonempty_list(self.names.others)),
            ("key_usage", self.key_usage),
            ("extended_key_usage", self.extended_key_usage),
            ("critical", to_nonempty_list(self.critical)),
            ("other_extensions", to_nonempty_list(self.others)),
        ]
        .into_iter()
        .filter_map(|(key, value)| Some((key, value?)))
        .collect()
    }
}

/// Decodes `bits` directly, because [`KeyUsage`] drops unknown bits.
fn decode_key_usage(bits: &BitString) -> Result<Value> {
    let bytes = bits.raw_bytes();
    let set_bits = (0..bytes.len() * 8).filter(|bit| bytes[bit / 8] & (0x80 >> (bit % 8)) != 0);
    build_list(set_bits.map(|bit| KEY_USAGES.get(bit).filter(|_| bit < bits.bit_len())), |usage| {
        usage.map(Value::from_text).ok_or("an undefined key usage bit is set".into())
    })
}

/// Checks that `extension` is strict DER, if its type is known. Certificate policies are not
/// checked, because the parser refuses the UUID-based OIDs that private policies often use.
fn check_known_extension(extension: &Extension) -> Result<()> {
    fn check_encoding<T: for<'a> Decode<'a, Error = der::Error> + Encode>(
        der: &[u8],
    ) -> Result<()> {
        decode_strict_der::<T>(der).map(drop)
    }
    let check = match extension.extn_id {
        AuthorityInfoAccessSyntax::OID => check_encoding::<AuthorityInfoAccessSyntax>,
        AuthorityKeyIdentifier::OID => check_encoding::<AuthorityKeyIdentifier>,
        CrlDistributionPoints::OID => check_encoding::<CrlDistributionPoints>,
        InhibitAnyPolicy::OID => check_encoding::<InhibitAnyPolicy>,
        IssuerAltName::OID => check_encoding::<IssuerAltName>,
        NameConstraints::OID => check_encoding::<NameConstraints>,
        PolicyConstraints::OID => check_encoding::<PolicyConstraints>,
        SubjectInfoAccessSyntax::OID => check_encoding::<SubjectInfoAccessSyntax>,
        SubjectKeyIdentifier::OID => check_encoding::<SubjectKeyIdentifier>,
        _ => return Ok(()),
    };
    check(extension.extn_value.as_bytes())
}
