use manyseal_mldsa::{FullPublicKey, Level, PublicKey};
use manyseal_testdata::read_test_data;

#[test]
fn parses_seed_expanded_and_combined_rfc_9881_keys_identically() {
    for level in Level::ALL {
        let Some(public_pem) = read_test_data(&format!("vectors/rfc9881/{level}.pub")) else {
            return;
        };
        let secrets = ["seed", "expanded", "both"].map(|form| {
            let pem = read_test_data(&format!("vectors/rfc9881/{level}-{form}.priv")).unwrap();
            let (key, mut s1) = FullPublicKey::from_private_pem(&pem).unwrap();
            assert_eq!(
                key.public_key().as_bytes(),
                PublicKey::from_pem(&public_pem).unwrap().as_bytes()
            );
            assert!(key.has_secret(&s1));
            s1.multiply_by_scalar(-1);
            assert!(!key.has_secret(&s1));
            s1
        });
        assert!(secrets[0] == secrets[1] && secrets[1] == secrets[2]);
    }
}

#[test]
fn refuses_invalid_rfc_9881_keys_with_specific_errors() {
    for (file, expected_error) in [
        ("bad-ML-DSA-44-1.priv", "the seed and the expanded key do not match"),
        ("bad-ML-DSA-44-2.priv", "the hash of its public key"),
        ("bad-ML-DSA-44-3.priv", "t0 does not match"),
        ("ML-DSA-44.pub", "BEGIN PRIVATE KEY"),
    ] {
        let Some(pem) = read_test_data(&format!("vectors/rfc9881/{file}")) else { return };
        let error = FullPublicKey::from_private_pem(&pem).err().unwrap().to_string();
        assert!(error.contains(expected_error), "{file}: {error}");
    }
}
