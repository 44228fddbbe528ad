//! Verifies other parties' signatures on X.509 structures.

use std::ops::RangeInclusive;

use anyhow::{Context, bail, ensure};
use const_oid::db::rfc5912::ID_RSASSA_PSS;
use der::{
    Decode, Encode, Sequence,
    asn1::{Any, UintRef},
};
use manyseal_identity::VerifyingKey;
use webpki::{ALL_VERIFICATION_ALGS, RawPublicKeyEntity};
use x509_cert::spki::{AlgorithmIdentifierRef, SubjectPublicKeyInfoRef};

use crate::{
    SignedStructure,
    asn1::{EC_PUBLIC_KEY, RSA_ENCRYPTION, describe_key_algorithm, describe_oid},
};

const RSA_MODULUS_BITS: RangeInclusive<usize> = 2048..=8192;
/// The first byte of an uncompressed elliptic curve point (SEC 1, section 2.3.3).
const UNCOMPRESSED_POINT: u8 = 4;

/// RFC 8017, appendix A.1.1.
#[derive(Sequence)]
struct RsaPublicKey<'a> {
    modulus: UintRef<'a>,
    exponent: UintRef<'a>,
}

/// Verifies `signed` under `public_key`. The error distinguishes an unsupported key, an unsupported
/// signature algorithm and an invalid signature.
pub(crate) fn verify_signature(signed: &SignedStructure, public_key: &Any) -> anyhow::Result<()> {
    let key_der = public_key.to_der()?;
    let info =
        SubjectPublicKeyInfoRef::from_der(&key_der).context("the public key is malformed")?;
    let key_algorithm = Any::encode_from(&info.algorithm)?;
    let key_name = describe_key_algorithm(&info.algorithm);
    let mut verifiers = ALL_VERIFICATION_ALGS.to_vec();

    verifiers.retain(|verifier| verifier.public_key_alg_id().as_ref() == key_algorithm.value());
    ensure!(
        !verifiers.is_empty(),
        "the key algorithm, {key_name}, is not accepted; use ML-DSA, Ed25519, \
         ECDSA on P-256, P-384 or P-521, or rsaEncryption with NULL parameters"
    );
    check_key_encoding(&info, &key_der)?;

    verifiers.retain(|verifier| verifier.signature_alg_id().as_ref() == signed.algorithm.value());
    if verifiers.is_empty() {
        let algorithm: AlgorithmIdentifierRef<'_> =
            signed.algorithm.decode_as().context("the signature algorithm is malformed")?;
        let requirement = match algorithm.oid {
            ID_RSASSA_PSS => "SHA-256, SHA-384 or SHA-512, and a salt as long as the digest",
            _ => "SHA-256, SHA-384 or SHA-512",
        };
        bail!(
            "the signature algorithm, {}, is not accepted for this {key_name} key; use {requirement}",
            describe_oid(algorithm.oid)
        );
    }

    let key_der = key_der.as_slice().into();
    let key = RawPublicKeyEntity::try_from(&key_der).context("the public key is malformed")?;
    let body = signed.body.to_der()?;
    let signature = signed.signature.raw_bytes();
    ensure!(
        verifiers.iter().any(|&verifier| key.verify_signature(verifier, &body, signature).is_ok()),
        "the signature is not valid"
    );
    Ok(())
}

/// AWS-LC accepts key encodings that other verifiers reject in a certificate.
fn check_key_encoding(info: &SubjectPublicKeyInfoRef<'_>, der: &[u8]) -> anyhow::Result<()> {
    let key = info.subject_public_key.raw_bytes();
    match info.algorithm.oid {
        EC_PUBLIC_KEY => ensure!(
            key.first() == Some(&UNCOMPRESSED_POINT),
            "the public key is not an uncompressed point, which many verifiers require"
        ),
        RSA_ENCRYPTION => {
            let rsa_key = RsaPublicKey::from_der(key).context("the RSA public key is malformed")?;
            let modulus = rsa_key.modulus.as_bytes();
            let leading_zeros = modulus.first().map_or(0, |byte| byte.leading_zeros() as usize);
            let bit_count = 8 * modulus.len() - leading_zeros;
            ensure!(
                RSA_MODULUS_BITS.contains(&bit_count),
                "the RSA key of {bit_count} bits is too {}; use 2048 to 8192 bits",
                if bit_count < *RSA_MODULUS_BITS.start() { "weak" } else { "large" }
            );
        }
        _ => ensure!(
            VerifyingKey::from_der(der).is_ok_and(|key| key.as_der() == der),
            "the public key is malformed"
        ),
    }
    Ok(())
}
