//! The fuzz target for user-supplied files of keys, certificates and certificate requests.

use manyseal_identity::{Algorithm, SigningKey};
use manyseal_keyfile::{EncryptedKey, Protection, encode_private_key};
use manyseal_pkix::{
    Bundle, Certificate, CertificateRole, ObjectKind, Request, check_name_constraints, names,
};
use rcgen::{CertificateParams, GeneralSubtree, KeyPair, NameConstraints};
use x509_cert::ext::pkix::SubjectAltName;

use crate::Parser;

/// Keys are not decrypted, because their parameters may legitimately take seconds.
pub const BUNDLE: Parser = Parser {
    name: "bundle",
    parse: |bytes| {
        let bundle = Bundle::from_bytes(bytes).ok()?;
        _ = bundle.get_public_key();
        for object in bundle.objects() {
            let der = &object.der;
            match object.kind {
                ObjectKind::Certificate => _ = check_certificate(der),
                ObjectKind::Request => {
                    _ = Request::parse_and_verify_der(der)
                        .map(|request| request.get_alternative_names())
                }
                ObjectKind::PrivateKey => {
                    _ = manyseal_pkix::parse_private_key(der, SigningKey::from_pkcs8)
                }
                ObjectKind::EncryptedPrivateKey => _ = EncryptedKey::from_der(der),
                _ => {}
            }
        }
        Some(())
    },
    create_samples: || {
        let key_pair = KeyPair::generate().unwrap();
        let mut params = CertificateParams::new(["a.example".into(), "::1".into()]).unwrap();
        let request = params.serialize_request(&key_pair).unwrap();
        params.name_constraints = Some(NameConstraints {
            permitted_subtrees: vec![GeneralSubtree::DnsName("example".into())],
            excluded_subtrees: Vec::new(),
        });
        let certificate = params.self_signed(&key_pair).unwrap();
        let key = SigningKey::new_random(Algorithm::P256);
        let protection = Protection::Passphrase("a long passphrase".to_owned().into());
        let encrypted = encode_private_key(key.as_pkcs8(), Some(&protection)).unwrap();
        vec![
            request.der().to_vec(),
            certificate.der().to_vec(),
            key.as_pkcs8().to_vec(),
            pem::parse(encrypted.as_bytes()).unwrap().into_contents(),
            (certificate.pem() + &encrypted).into(),
        ]
    },
};

/// Checks a certificate's names against its own constraints. No signature guards this path, so the
/// fuzzer reaches the validation of names through it.
fn check_certificate(der: &[u8]) -> Option<()> {
    let certificate = Certificate::from_der(der).ok()?;
    assert_eq!(certificate.to_der().unwrap(), der, "a certificate keeps its bytes");
    _ = certificate.get_validity();
    let subject = names::check_subject(&certificate.subject).ok()?;
    let SubjectAltName(names) = certificate.get_extension().ok()??;
    names.iter().try_for_each(names::check_alternative_name).ok()?;
    check_name_constraints(
        &certificate.get_extension().ok()??,
        &subject,
        &names,
        CertificateRole::Leaf,
    )
    .ok()
}
