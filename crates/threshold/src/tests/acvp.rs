//! Given FIPS 204's randomness, the protocol's outputs match the NIST ACVP vectors byte for byte.

use manyseal_charter::{Payload, fixture::Fixture};
use manyseal_identity::Digest;
use manyseal_mldsa::{FullPublicKey, Level, NttVector, shake256};
use manyseal_testdata::{AcvpTestCase, load_acvp_cases};

use super::{create_seeded_rng, network::Network};
use crate::{
    KeyRecord, KeyShare, KeyStore, ceremony::INJECTED_KEY_SEED, p1::INJECTED_NONCE_SEED, shamir,
};

pub fn decode_secret_key(level: Level, sk: &[u8]) -> (FullPublicKey, NttVector) {
    FullPublicKey::from_expanded(level, sk).unwrap()
}

#[test]
fn generates_keys_that_match_nist_vectors() {
    let Some(cases) = load_acvp_cases("keyGen") else { return };
    assert_eq!(cases.len(), 75);
    let mut network = Network::from_seed(Fixture::with_fixed_keys(5), 1);
    for case in cases {
        let level = case.get_text("parameterSet").parse().unwrap();
        INJECTED_KEY_SEED.set(Some(case.get_bytes("seed").try_into().unwrap()));
        let record = network.generate_p1_key(level, 3);
        assert_eq!(record.to_public_key().as_bytes(), case.get_bytes("pk"), "{case}");

        let (key, s1) = decode_secret_key(level, &case.get_bytes("sk"));
        let mut share =
            |n: usize| network.daemons[n].key_store_mut().shares[&record.proposal].share.clone();
        assert_eq!(
            shamir::interpolate_at_point(&[1, 3, 5], &[share(0), share(2), share(4)], 0),
            s1,
            "{case}"
        );
        assert_eq!(record.t, *key.t(), "{case}");
    }
}

#[test]
fn produces_signatures_that_match_nist_vectors() {
    let Some(cases) = load_acvp_cases("sigGen") else { return };
    assert_eq!(cases.len(), 360);
    let mut network = Network::from_seed(Fixture::with_fixed_keys(5), 1);
    for (n, case) in cases.iter().enumerate() {
        let level = case.get_text("parameterSet").parse().unwrap();
        let sk = case.get_bytes("sk");
        let (key, s1) = decode_secret_key(level, &sk);
        let threshold = 2 + n % 4;
        let shares =
            shamir::deal_shares(&s1, threshold, &[1, 2, 3, 4, 5], &mut create_seeded_rng(n as u64));
        let proposal = network.fixture.build_proposal(level, threshold);
        let record = KeyRecord::from_shares(
            &proposal,
            Digest::compute(&n.to_be_bytes()).into(),
            &key,
            &shares,
        );
        for (member, share) in network.daemons.iter_mut().zip(shares) {
            member
                .key_store_mut()
                .create_share(&KeyShare { record: record.clone(), share })
                .unwrap();
        }

        let (payload, nonce_seed) = read_signing_inputs(case, &key);
        INJECTED_NONCE_SEED.set(Some(nonce_seed));
        assert!(network.sign_with_p1(&record, payload).0 == case.get_bytes("signature"), "{case}");
    }
}

/// Returns the payload of `case`, and FIPS 204's ρ″.
pub fn read_signing_inputs(case: &AcvpTestCase, key: &FullPublicKey) -> (Payload, [u8; 64]) {
    let mu = case.compute_mu(key.public_key().as_bytes());
    let rnd = if case.get_flag("deterministic") { vec![0; 32] } else { case.get_bytes("rnd") };
    let mut nonce_seed = [0; 64];
    shake256(&[&case.get_bytes("sk")[32..64], &rnd, &mu], &mut nonce_seed);
    let payload = match case.get_text("preHash") {
        "pure" => Payload::Message {
            message: case.get_bytes("message"),
            context: case.get_bytes("context"),
        },
        _ => Payload::Mu(mu),
    };
    (payload, nonce_seed)
}
