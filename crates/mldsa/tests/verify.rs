use manyseal_mldsa::{AttemptOutcome, FullPublicKey, Level, PublicKey, expand_mask};
use manyseal_testdata::{load_acvp_cases, read_test_data};

#[test]
fn matches_nist_acvp_sigver_results() {
    let Some(cases) = load_acvp_cases("sigVer") else { return };
    assert_eq!(cases.len(), 180);
    for case in cases {
        let level = case.get_text("parameterSet").parse().unwrap();
        let key = PublicKey::from_bytes(level, &case.get_bytes("pk")).unwrap();
        let is_valid =
            key.verify_signature(&case.compute_mu(key.as_bytes()), &case.get_bytes("signature"));
        assert_eq!(is_valid, case.get_flag("testPassed"), "{case}");
    }
}

#[test]
fn encodes_rfc_9881_public_keys() {
    for level in Level::ALL {
        let Some(expected) = read_test_data(&format!("vectors/rfc9881/{level}.pub")) else {
            return;
        };
        let (key, _) = FullPublicKey::generate(level, &std::array::from_fn(|i| i as u8));
        assert_eq!(key.public_key().to_pem().trim(), str::from_utf8(&expected).unwrap().trim());
        assert_eq!(PublicKey::from_pem(&expected).unwrap().as_bytes(), key.public_key().as_bytes());
    }
}

const MU: [u8; 64] = [5; 64];
const HINT_OFFSET: usize = 3309 - 55 - 6;

fn generate_key_and_signature() -> (FullPublicKey, Vec<u8>) {
    let (key, s1) = FullPublicKey::generate(Level::MlDsa65, &[1; 32]);
    for n in 0.. {
        let mut z = expand_mask(Level::MlDsa65, &[n; 64], 0).ntt();
        let commitment = key.commit_to_nonce(&z);
        let challenge = commitment.derive_challenge(&MU);
        challenge.add_product(&mut z, &s1);
        if let AttemptOutcome::Accepted(signature) = key.finish_attempt(commitment, &challenge, z) {
            assert!(key.public_key().verify_signature(&MU, &signature));
            return (key, signature);
        }
    }
    unreachable!()
}

#[test]
fn refuses_a_repeated_hint_index() {
    let (key, mut signature) = generate_key_and_signature();
    // Encode the same hint bits, with the first index listed twice.
    assert!(signature[HINT_OFFSET + 55] > 0 && signature[HINT_OFFSET + 60] < 55);
    signature.copy_within(HINT_OFFSET..HINT_OFFSET + 54, HINT_OFFSET + 1);
    signature[HINT_OFFSET + 55..].iter_mut().for_each(|end| *end += 1);
    assert!(!key.public_key().verify_signature(&MU, &signature));
}

#[test]
fn refuses_trailing_and_missing_bytes() {
    let (key, signature) = generate_key_and_signature();
    assert!(!key.public_key().verify_signature(&MU, &[&signature[..], &[0]].concat()));
    assert!(!key.public_key().verify_signature(&MU, &signature[..3308]));
    assert!(!key.public_key().verify_signature(&MU, &[]));
}
