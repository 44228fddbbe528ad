//! Exercises the arithmetic of P1 and of ceremonies under `scripts/constant-time`.

use manyseal_mldsa::{AttemptOutcome, Challenge, FullPublicKey, Level, NttVector, expand_mask};
use manyseal_testdata::taint::{assert_secret, mark_public, mark_secret};
use rand::{Rng, SeedableRng, rngs::StdRng};

fn create_secret_bytes<const LEN: usize>(byte: u8) -> [u8; LEN] {
    let mut bytes = [byte; LEN];
    mark_secret(&mut bytes);
    bytes
}

#[test]
#[ignore = "requires valgrind"]
fn generates_shares_and_signs_with_no_secret_branch_or_address() {
    let mut rng = StdRng::seed_from_u64(1);
    for level in Level::ALL {
        let (key, s1) = FullPublicKey::generate(level, &create_secret_bytes(1));
        assert_secret(&s1.to_bytes());
        let mut rho = *key.rho();
        let mut t = key.t().to_bytes();
        mark_public(&mut rho);
        mark_public(&mut t);
        let key = FullPublicKey::new(level, rho, NttVector::from_bytes(&t).unwrap()).unwrap();
        let mut sample_uniform = || {
            NttVector::sample_uniform(level.l(), |bytes| {
                rng.fill_bytes(bytes);
                mark_secret(bytes);
            })
        };

        // The Shamir shares at x = 1 and x = 2 have the Lagrange coefficients 2 and −1.
        let slope = sample_uniform();
        let mut shares = [s1.clone(), s1.clone()];
        for ((share, index), weight) in shares.iter_mut().zip([1, 2]).zip([2, -1]) {
            share.add_scaled(&slope, index);
            *share = NttVector::from_bytes(&share.to_bytes()).unwrap();
            share.multiply_by_scalar(weight);
        }
        assert_secret(&[shares[0].compute_dot_product(&slope), i32::from(shares[0] == shares[1])]);

        let mut rejected_count = 0;
        for attempt in 0..20 {
            let mut z = expand_mask(level, &create_secret_bytes(attempt), 0).ntt();
            let commitment = key.commit_to_nonce(&z);
            let mut seed = commitment.derive_challenge(&[2; 64]).seed().to_vec();
            mark_public(&mut seed);
            let challenge = Challenge::from_seed(level, seed);
            for share in &shares {
                let mask = sample_uniform();
                let mut signature_share = NttVector::zero(level.l());
                signature_share += &mask;
                challenge.add_product(&mut signature_share, share);
                z += &signature_share;
                z -= &mask;
            }
            assert_secret(&challenge.divide_vector(&z).to_bytes());
            match key.finish_attempt(commitment, &challenge, z) {
                AttemptOutcome::Accepted(mut signature) => {
                    mark_public(&mut signature);
                    assert!(key.public_key().verify_signature(&[2; 64], &signature));
                }
                AttemptOutcome::Rejected => rejected_count += 1,
                AttemptOutcome::Tampered => panic!("an honest attempt was reported as tampered"),
            }
        }
        assert!((1..20).contains(&rejected_count));
    }
}

#[test]
#[ignore = "negative control: valgrind must report this test"]
fn triggers_a_leak_report() {
    let [index] = create_secret_bytes(1);
    assert_eq!(std::hint::black_box([0; 256])[usize::from(index)], 0);
}
