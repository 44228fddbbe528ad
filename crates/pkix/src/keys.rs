//! Selects a key or a certificate chain from a [`Bundle`].

use std::{fmt::Display, io, path::Path};

use anyhow::{Context, anyhow, bail};
use der::{
    Decode, Encode, Sequence, Tagged,
    asn1::{AnyRef, OctetStringRef},
};
use x509_cert::spki::{AlgorithmIdentifierRef, SubjectPublicKeyInfoRef};
use zeroize::Zeroizing;

use crate::{
    Bundle, Certificate, DerObject, ObjectKind,
    asn1::{CONTEXT_0, EC_PUBLIC_KEY, RSA_ENCRYPTION, describe_key_algorithm, get_elements},
    names::is_same_name,
};

/// RFC 5208, section 5.
#[derive(Sequence)]
struct PrivateKeyInfo<'a> {
    version: u8,
    algorithm: AlgorithmIdentifierRef<'a>,
    private_key: &'a OctetStringRef,
}

impl Bundle {
    /// Returns the only private key, which may be encrypted.
    pub fn get_private_key(&self) -> anyhow::Result<&DerObject> {
        match Vec::from_iter(self.objects().iter().filter(|object| object.kind.is_private_key()))[..]
        {
            [] => bail!(self.describe_mismatch(&ObjectKind::PrivateKey)),
            [key] => Ok(key),
            ref keys => bail!("expected one private key, but the file contains {}", keys.len()),
        }
    }

    /// Returns the only SubjectPublicKeyInfo among the public keys and the leaf certificates.
    pub fn get_public_key(&self) -> anyhow::Result<Vec<u8>> {
        let certificates = self.parse_certificates()?;
        let leaves = certificates.iter().filter(|certificate| is_leaf(certificate, &certificates));
        let mut keys =
            leaves.map(|leaf| leaf.public_key.to_der()).collect::<Result<Vec<_>, _>>()?;
        let bare_keys = self.objects().iter().filter(|object| object.kind == ObjectKind::PublicKey);
        keys.extend(bare_keys.map(|object| object.der.to_vec()));
        keys.sort();
        keys.dedup();
        match keys.len() {
            0 => bail!(self.describe_mismatch(&ObjectKind::PublicKey)),
            1 => Ok(keys.remove(0)),
            key_count => bail!("expected one public key, but the file contains {key_count}"),
        }
    }

    /// Returns the certificates with the leaf first, since PKCS#7 does not order them.
    pub fn get_certificates(&self) -> anyhow::Result<Vec<Certificate>> {
        let certificates = self.parse_certificates()?;
        if certificates.is_empty() {
            bail!(self.describe_mismatch(&ObjectKind::Certificate));
        }
        let mut sorted = certificates.clone();
        sorted.sort_by_cached_key(|certificate| !is_leaf(certificate, &certificates));
        Ok(sorted)
    }

    fn parse_certificates(&self) -> anyhow::Result<Vec<Certificate>> {
        let objects = self.objects().iter().filter(|object| object.kind == ObjectKind::Certificate);
        objects.map(|object| Certificate::from_der(&object.der)).collect()
    }
}

/// Returns true if no certificate for another key in `certificates` names `certificate` as its
/// issuer.
fn is_leaf(certificate: &Certificate, certificates: &[Certificate]) -> bool {
    !certificates.iter().any(|other| {
        other.public_key != certificate.public_key
            && !is_same_name(&other.issuer, &other.subject)
            && is_same_name(&other.issuer, &certificate.subject)
    })
}

/// Reads a public key or a certificate, and passes the SubjectPublicKeyInfo to `parse`.
pub fn read_public_key<T, E: Display>(
    path: &Path,
    parse: impl FnOnce(&[u8]) -> Result<T, E>,
) -> io::Result<T> {
    crate::read_file(path, |bundle| parse_public_key(&bundle.get_public_key()?, parse))
}

/// Passes a SubjectPublicKeyInfo to `parse`, and adds the algorithm's name to its error.
fn parse_public_key<T, E: Display>(
    der: &[u8],
    parse: impl FnOnce(&[u8]) -> Result<T, E>,
) -> anyhow::Result<T> {
    let info = SubjectPublicKeyInfoRef::from_der(der).context("the public key is malformed")?;
    parse(der).map_err(|error| add_algorithm_to_error(&info.algorithm, error))
}

/// Passes a PKCS#8 key to `parse`, and adds the algorithm's name to its error.
pub fn parse_private_key<T, E: Display>(
    der: &[u8],
    parse: impl FnOnce(&[u8]) -> Result<T, E>,
) -> anyhow::Result<T> {
    let elements = AnyRef::from_der(der).and_then(get_elements).ok();
    let algorithm = elements.and_then(|elements| elements.get(1)?.decode_as().ok());
    let algorithm = algorithm.context("the private key is malformed")?;
    parse(der).map_err(|error| add_algorithm_to_error(&algorithm, error))
}

fn add_algorithm_to_error(
    algorithm: &AlgorithmIdentifierRef<'_>,
    error: impl Display,
) -> anyhow::Error {
    anyhow!("cannot use this {} key: {error}", describe_key_algorithm(algorithm))
}

/// Wraps an ECPrivateKey (RFC 5915), whose fields are `elements`, in PKCS#8.
pub(crate) fn wrap_sec1(der: &[u8], elements: &[AnyRef<'_>]) -> anyhow::Result<Zeroizing<Vec<u8>>> {
    let curve = elements.iter().find(|element| element.tag() == CONTEXT_0);
    let curve = curve.context("the SEC1 private key does not name its curve")?;
    let parameters = Some(AnyRef::from_der(curve.value())?);
    wrap_in_pkcs8(AlgorithmIdentifierRef { oid: EC_PUBLIC_KEY, parameters }, der)
}

/// Wraps an RSAPrivateKey (RFC 8017) in PKCS#8.
pub(crate) fn wrap_pkcs1(der: &[u8]) -> anyhow::Result<Zeroizing<Vec<u8>>> {
    wrap_in_pkcs8(
        AlgorithmIdentifierRef { oid: RSA_ENCRYPTION, parameters: Some(AnyRef::NULL) },
        der,
    )
}

fn wrap_in_pkcs8(
    algorithm: AlgorithmIdentifierRef<'_>,
    der: &[u8],
) -> anyhow::Result<Zeroizing<Vec<u8>>> {
    let info = PrivateKeyInfo { version: 0, algorithm, private_key: OctetStringRef::new(der)? };
    Ok(info.to_der()?.into())
}
