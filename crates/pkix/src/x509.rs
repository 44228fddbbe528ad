//! Certificates (RFC 5280) and requests (RFC 2986). Only the fields that are used are decoded.

use anyhow::{Context, bail};
use const_oid::{AssociatedOid, ObjectIdentifier};
use der::{
    Decode, Encode, Sequence, Tag, Tagged,
    asn1::{Any, AnyRef, BitString},
};
use x509_cert::{
    ext::pkix::{SubjectAltName, name::GeneralName},
    request::ExtensionReq,
    time::Validity,
};

use crate::{
    asn1::{CONTEXT_0, CONTEXT_3, describe_oid, get_elements},
    names::check_alternative_name,
    signature,
};

/// Older Windows tools put the requested extensions in this attribute.
const MICROSOFT_EXTENSION_REQUEST: ObjectIdentifier =
    ObjectIdentifier::new_unwrap("1.3.6.1.4.1.311.2.1.14");

/// The outer structure of a certificate, a request or a revocation list.
#[derive(Clone, Sequence)]
pub struct SignedStructure {
    pub body: Any,
    pub algorithm: Any,
    pub signature: BitString,
}

#[derive(Clone)]
pub struct Certificate {
    pub signed: SignedStructure,
    pub serial_number: Any,
    pub issuer: Any,
    pub subject: Any,
    pub public_key: Any,
    validity: Any,
    extensions: Option<Any>,
}

/// A request whose signature has been verified.
pub struct Request {
    pub subject: Any,
    pub public_key: Any,
    attributes: Option<Any>,
}

impl SignedStructure {
    /// Verifies the signature over the body's original bytes. `public_key` is a
    /// SubjectPublicKeyInfo.
    pub fn verify_signature(&self, public_key: &Any) -> anyhow::Result<()> {
        signature::verify_signature(self, public_key)
    }
}

impl Certificate {
    pub fn from_der(der: &[u8]) -> anyhow::Result<Self> {
        let signed = SignedStructure::from_der(der).context("the certificate is malformed")?;
        let fields = get_elements(signed.body.to_ref()).context("the certificate is malformed")?;
        let has_version = fields.first().is_some_and(|field| field.tag() == CONTEXT_0);
        let [serial_number, _, issuer, validity, subject, public_key, ref optional @ ..] =
            fields[usize::from(has_version)..]
        else {
            bail!("the certificate lacks required fields");
        };
        let extensions = optional.iter().find(|field| field.tag() == CONTEXT_3);
        Ok(Self {
            serial_number: serial_number.into(),
            issuer: issuer.into(),
            subject: subject.into(),
            public_key: public_key.into(),
            validity: validity.into(),
            extensions: extensions.map(|field| Any::from_der(field.value())).transpose()?,
            signed,
        })
    }

    /// Returns the bytes that the certificate was parsed from.
    pub fn to_der(&self) -> der::Result<Vec<u8>> {
        self.signed.to_der()
    }

    pub fn get_validity(&self) -> anyhow::Result<Validity> {
        self.validity.decode_as().context("the certificate's validity period is malformed")
    }

    /// Returns the extension of type `T`. Fails if the extension is malformed or repeated.
    pub fn get_extension<T>(&self) -> anyhow::Result<Option<T>>
    where
        T: AssociatedOid + for<'a> Decode<'a, Error = der::Error>,
    {
        let Some(extensions) = &self.extensions else { return Ok(None) };
        let name = describe_oid(T::OID);
        match find_extension_values(extensions.to_ref(), T::OID)?[..] {
            [] => Ok(None),
            [der] => T::from_der(der).map(Some).context(format!("extension {name} is malformed")),
            _ => bail!("extension {name} is repeated"),
        }
    }
}

impl Request {
    /// Parses a request, and verifies its signature under its own public key.
    pub fn parse_and_verify_der(der: &[u8]) -> anyhow::Result<Self> {
        let signed = SignedStructure::from_der(der).context("the request is malformed")?;
        let fields = get_elements(signed.body.to_ref()).context("the request is malformed")?;
        let [_, subject, public_key, ref attributes @ ..] = fields[..] else {
            bail!("the request lacks required fields");
        };
        let public_key = Any::from(public_key);
        signed.verify_signature(&public_key)?;
        let attributes = attributes.first().copied().map(Any::from);
        Ok(Self { subject: subject.into(), public_key, attributes })
    }

    /// Returns the requested subject alternative names, each of which has been validated.
    pub fn get_alternative_names(&self) -> anyhow::Result<Vec<GeneralName>> {
        let mut values = self.find_alternative_name_values().context("malformed attributes")?;
        values.dedup();
        let der = match values[..] {
            [] => return Ok(Vec::new()),
            [der] => der,
            _ => bail!("the request has {} different subjectAltName extensions", values.len()),
        };
        let names = Vec::<Any>::from_der(der).context("subjectAltName is malformed")?;
        names.iter().map(decode_alternative_name).collect()
    }

    fn find_alternative_name_values(&self) -> der::Result<Vec<&[u8]>> {
        let Some(attributes) = &self.attributes else { return Ok(Vec::new()) };
        let mut values = Vec::new();
        for attribute in get_elements(attributes.to_ref())? {
            if let [oid, extension_lists] = get_elements(attribute)?[..]
                && (is_oid(oid, ExtensionReq::OID) || is_oid(oid, MICROSOFT_EXTENSION_REQUEST))
            {
                for extensions in get_elements(extension_lists)? {
                    values.extend(find_extension_values(extensions, SubjectAltName::OID)?);
                }
            }
        }
        Ok(values)
    }
}

/// Decodes and validates `value`. The result encodes to the same bytes as `value`.
fn decode_alternative_name(value: &Any) -> anyhow::Result<GeneralName> {
    let der = value.to_der()?;
    let name = GeneralName::from_der(&der).ok();
    let name = name.filter(|name| name.to_der().is_ok_and(|encoded| encoded == der));
    let name = name.with_context(|| {
        let text = String::from_utf8_lossy(value.value());
        format!("alternative name {text:?} is not ASCII, or not a GeneralName in strict DER")
    })?;
    check_alternative_name(&name)?;
    Ok(name)
}

/// Returns the value of each extension with `oid`. The `critical` flag is not decoded, so it may
/// have any encoding.
fn find_extension_values(extensions: AnyRef<'_>, oid: ObjectIdentifier) -> der::Result<Vec<&[u8]>> {
    let mut values = Vec::new();
    for extension in get_elements(extensions)? {
        if let [extension_oid, .., value] = get_elements(extension)?[..]
            && is_oid(extension_oid, oid)
        {
            value.tag().assert_eq(Tag::OctetString)?;
            values.push(value.value());
        }
    }
    Ok(values)
}

fn is_oid(value: AnyRef<'_>, oid: ObjectIdentifier) -> bool {
    value.tag() == Tag::ObjectIdentifier && value.value() == oid.as_bytes()
}
