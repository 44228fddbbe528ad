//! The distinguished names and subject alternative names in a certificate.

use std::net::IpAddr;

use const_oid::db::rfc4519::COMMON_NAME;
use der::{
    Encode,
    asn1::{Any, Ia5StringRef},
};
use x509_cert::{
    ext::pkix::{
        SubjectAltName,
        name::{DirectoryString, GeneralName},
    },
    name::Name,
};

use super::{Result, build_list, oid};
use crate::Value;

/// Formats `name` as in RFC 4514.
pub(super) fn format_distinguished_name(name: &Name) -> Result<Value> {
    if name.iter_rdn().any(|part| part.is_empty()) {
        return Err("a distinguished name has an empty component".into());
    }
    name.iter().try_for_each(|attribute| oid::check_encoding(attribute.oid))?;
    Ok(Value::from_text(name))
}

/// Returns every common name in `name`, because some programs use the first and some the last.
pub(super) fn list_common_names(name: &Name) -> Result<Value> {
    let attributes = name.iter().filter(|attribute| attribute.oid == COMMON_NAME);
    build_list(attributes.map(|attribute| &attribute.value), decode_common_name)
}

fn decode_common_name(value: &Any) -> Result<Value> {
    match Ia5StringRef::try_from(value) {
        Ok(name) => validate_name(name.as_str()),
        Err(_) => validate_name(&DirectoryString::try_from(value)?.value()),
    }
}

/// The subject's alternative names, grouped by type.
#[derive(Default)]
pub(super) struct AlternativeNames {
    pub dns_names: Vec<Value>,
    pub ip_addresses: Vec<Value>,
    pub emails: Vec<Value>,
    pub uris: Vec<Value>,
    pub others: Vec<Value>,
}

impl AlternativeNames {
    pub fn from_extension(SubjectAltName(names): SubjectAltName) -> Result<Self> {
        if names.is_empty() {
            return Err("the list of names is empty".into());
        }
        let mut grouped = Self::default();
        for name in names {
            match name {
                GeneralName::DnsName(name) => grouped.dns_names.push(validate_name(name.as_str())?),
                GeneralName::IpAddress(ip) => {
                    grouped.ip_addresses.push(decode_ip_address(ip.as_bytes())?)
                }
                GeneralName::Rfc822Name(email) => {
                    grouped.emails.push(validate_name(email.as_str())?)
                }
                GeneralName::UniformResourceIdentifier(uri) => {
                    grouped.uris.push(validate_name(uri.as_str())?)
                }
                GeneralName::DirectoryName(name) => {
                    grouped.add_other_name("directoryName", format_distinguished_name(&name)?);
                }
                GeneralName::RegisteredId(id) => {
                    grouped.add_other_name("registeredID", Value::Text(oid::format_dotted(id)?));
                }
                GeneralName::EdiPartyName(name) => {
                    grouped
                        .add_other_name("ediPartyName", Value::from_bytes_as_hex(&name.to_der()?));
                }
                GeneralName::OtherName(name) => {
                    grouped.add_other_name(
                        &oid::format_dotted(name.type_id)?,
                        Value::from_bytes_as_hex(&name.value.to_der()?),
                    );
                }
            }
        }
        Ok(grouped)
    }

    fn add_other_name(&mut self, kind: &str, value: Value) {
        self.others.push(Value::from_entries([("kind", Value::from_text(kind)), ("value", value)]));
    }
}

/// Refuses a `name` that contains a NUL. A policy would match `bank.com\0.example.com` as a
/// subdomain of `example.com`, whereas C code would read `bank.com`.
fn validate_name(name: &str) -> Result<Value> {
    if name.contains('\0') {
        Err("a name contains a NUL".into())
    } else {
        Ok(Value::from_text(name))
    }
}

fn decode_ip_address(bytes: &[u8]) -> Result<Value> {
    let address = <[u8; 4]>::try_from(bytes)
        .map(IpAddr::from)
        .or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from));
    address.map(Value::from_text).map_err(|_| "an IP address has the wrong length".into())
}
