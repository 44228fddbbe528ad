use aws_lc_rs::{rand::SystemRandom, signature};
use manyseal_identity::{Algorithm, Digest, SigningKey, Statement, VerifyingKey};
use manyseal_testdata::read_test_data;

#[test]
fn round_trips_pem_and_verifies_signatures_for_every_algorithm() {
    for name in ["ML-DSA-44", "ML-DSA-65", "ML-DSA-87", "Ed25519", "P-256"] {
        let key = SigningKey::new_random(name.parse().unwrap());
        let key = SigningKey::from_pem(key.to_pem().replace('\n', "\r\n").as_bytes()).unwrap();
        let public_key = VerifyingKey::from_pem(key.verifying_key().to_pem().as_bytes()).unwrap();
        assert_eq!(public_key.algorithm().to_string(), name);
        assert!(public_key.verify_signature(b"message", &key.sign_message(b"message")));
        assert!(!public_key.verify_signature(b"massage", &key.sign_message(b"message")));
    }
}

#[test]
fn accepts_fixed_width_p256_signature() {
    let key = SigningKey::new_random(Algorithm::P256);
    let fixed_width_algorithm = &signature::ECDSA_P256_SHA256_FIXED_SIGNING;
    let pair = signature::EcdsaKeyPair::from_pkcs8(fixed_width_algorithm, key.as_pkcs8()).unwrap();
    let signature = pair.sign(&SystemRandom::new(), b"message").unwrap();
    assert!(key.verifying_key().verify_signature(b"message", signature.as_ref()));
}

#[test]
fn refuses_signature_on_different_statement_type() {
    let key = SigningKey::new_random(Algorithm::MlDsa65);
    let digest = Digest::compute(b"");
    let login_signature = key.sign_statement(Statement::Login(digest));
    assert!(key.verifying_key().verify_statement(Statement::Login(digest), &login_signature));
    assert!(
        !key.verifying_key()
            .verify_statement(Statement::KeyRecord(digest.into()), &login_signature)
    );
    assert!(
        !key.verifying_key().verify_statement(Statement::Endorsement(digest), &login_signature)
    );
}

#[test]
fn refuses_private_key_pem_as_public_key() {
    let key = SigningKey::new_random(Algorithm::Ed25519);
    let error = VerifyingKey::from_pem(key.to_pem().as_bytes()).unwrap_err();
    assert!(error.to_string().ends_with("found -----BEGIN PRIVATE KEY-----"));
}

#[test]
fn parses_all_three_ml_dsa_private_key_formats() {
    for level in [44, 65, 87] {
        let Some(public_key) = read_test_data(&format!("vectors/rfc9881/ML-DSA-{level}.pub"))
        else {
            return;
        };
        for form in ["seed", "expanded", "both"] {
            let private_key =
                read_test_data(&format!("vectors/rfc9881/ML-DSA-{level}-{form}.priv")).unwrap();
            assert_eq!(
                SigningKey::from_pem(&private_key).unwrap().fingerprint(),
                VerifyingKey::from_pem(&public_key).unwrap().fingerprint()
            );
        }
    }
}

#[test]
fn refuses_an_inconsistent_ml_dsa_private_key() {
    for n in 1..=3 {
        let Some(private_key) = read_test_data(&format!("vectors/rfc9881/bad-ML-DSA-44-{n}.priv"))
        else {
            return;
        };
        assert!(SigningKey::from_pem(&private_key).is_err());
    }
}
