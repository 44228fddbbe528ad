//! The structures that the appliance signs. Unlike `x509_cert`'s, they carry names and keys as opaque
//! DER, so the bytes of an issuer's or an applicant's name are preserved.

use const_oid::AssociatedOid;
use der::{Encode, Sequence, asn1::Any};
use x509_cert::{
    AlgorithmIdentifier, Version,
    crl::RevokedCert,
    ext::{Criticality, Extension, ToExtension, pkix::SubjectKeyIdentifier},
    name::Name,
    serial_number::SerialNumber,
    spki::SubjectPublicKeyInfoRef,
    time::{Time, Validity},
};

/// The signed part of a certificate (RFC 5280, section 4.1).
#[derive(Sequence)]
pub struct TbsCertificate {
    #[asn1(context_specific = "0")]
    pub version: Version,
    pub serial_number: SerialNumber,
    pub signature_algorithm: AlgorithmIdentifier,
    pub issuer: Any,
    pub validity: Validity,
    pub subject: Any,
    pub public_key: Any,
    #[asn1(context_specific = "3")]
    pub extensions: Vec<Extension>,
}

/// The signed part of a revocation list (RFC 5280, section 5.1).
#[derive(Sequence)]
pub struct TbsCertList {
    pub version: Version,
    pub signature_algorithm: AlgorithmIdentifier,
    pub issuer: Any,
    pub this_update: Time,
    pub next_update: Time,
    /// Section 5.1.2.6 requires `None` in place of an empty list.
    pub entries: Option<Vec<RevokedCert>>,
    #[asn1(context_specific = "0")]
    pub extensions: Vec<Extension>,
}

/// Encodes `value` as an extension whose criticality does not depend on the subject.
pub fn encode_extension<T: AssociatedOid + Criticality + Encode>(
    value: &T,
) -> der::Result<Extension> {
    value.to_extension(&Name::default(), &[])
}

/// Derives an identifier from the SubjectPublicKeyInfo `public_key` (RFC 5280, section 4.2.1.2).
pub fn compute_key_identifier(public_key: &Any) -> der::Result<SubjectKeyIdentifier> {
    public_key.decode_as::<SubjectPublicKeyInfoRef<'_>>()?.try_into()
}
