//! Helpers for DER values whose contents stay undecoded.

use const_oid::{ObjectIdentifier, db::DB};
use der::{Tag, TagNumber, asn1::AnyRef};
use x509_cert::spki::AlgorithmIdentifierRef;

pub(crate) const EC_PUBLIC_KEY: ObjectIdentifier = const_oid::db::rfc5912::ID_EC_PUBLIC_KEY;
pub(crate) const RSA_ENCRYPTION: ObjectIdentifier = const_oid::db::rfc5912::RSA_ENCRYPTION;

pub(crate) const CONTEXT_0: Tag = Tag::ContextSpecific { constructed: true, number: TagNumber(0) };
pub(crate) const CONTEXT_1: Tag = Tag::ContextSpecific { constructed: true, number: TagNumber(1) };
pub(crate) const CONTEXT_3: Tag = Tag::ContextSpecific { constructed: true, number: TagNumber(3) };

/// Algorithms that users' tools produce and that the OID database lacks.
const EXTRA_OID_NAMES: [(&str, &str); 3] = [
    ("1.3.132.0.10", "secp256k1"),
    ("1.2.840.10045.4.1", "ecdsa-with-SHA1"),
    ("1.2.156.10197.1.301", "SM2"),
];

/// Returns the elements of a constructed `value`, in their encoded order.
pub(crate) fn get_elements(value: AnyRef<'_>) -> der::Result<Vec<AnyRef<'_>>> {
    AnyRef::new(Tag::Sequence, value.value())?.decode_as()
}

/// Returns the conventional name of `oid`, or its dotted form if it has none.
pub(crate) fn describe_oid(oid: ObjectIdentifier) -> String {
    let dotted = oid.to_string();
    let extra = EXTRA_OID_NAMES.iter().find(|(known, _)| *known == dotted).map(|(_, name)| *name);
    extra.or(DB.by_oid(&oid)).map_or(dotted, |name| name.trim_start_matches("id-").to_owned())
}

/// Names a key's algorithm. An elliptic curve key is named after its curve.
pub(crate) fn describe_key_algorithm(algorithm: &AlgorithmIdentifierRef<'_>) -> String {
    match (algorithm.oid, algorithm.parameters_oid()) {
        (EC_PUBLIC_KEY, Ok(curve)) => describe_oid(curve),
        (EC_PUBLIC_KEY, Err(_)) => "ECDSA with explicit curve parameters".to_owned(),
        (oid, _) => describe_oid(oid),
    }
}
