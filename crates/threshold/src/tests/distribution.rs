//! Rejection sampling hides c·s1 only if the nonce is uniform. If the nonce were a sum of short
//! shares, one from each signer, the other signers could subtract their shares and recover the key
//! from the extreme values of the remainder.

use manyseal_mldsa::{Level, NttVector, Vector, field::Q};
use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::network::{Network, create_payload};
use crate::{
    ToEnclave, ToMember,
    message::{SetReply, SetRequest},
    simulator::Message,
};

const LEVEL: Level = Level::MlDsa65;
const BOUND: i32 = LEVEL.gamma1() - LEVEL.beta() - 1;

/// Applies Pearson's χ² test to `values` over 256 bins of [−bound, bound], at five standard
/// deviations.
pub fn is_uniform(values: &[i32], bound: i32) -> bool {
    let mut bins = [0.0_f64; 256];
    for &value in values {
        bins[(i64::from(value + bound) * 256 / i64::from(2 * bound + 1)) as usize] += 1.0;
    }
    let mean = values.len() as f64 / 256.0;
    assert!(mean > 100.0);
    bins.iter().map(|n| (n - mean).powi(2) / mean).sum::<f64>() < 255.0 + 5.0 * 22.6
}

pub fn decode_z(signature: &[u8]) -> Vec<i32> {
    let bit = |n: usize| i32::from(signature[48 + n / 8] >> (n % 8) & 1);
    (0..5 * 256)
        .map(|n| LEVEL.gamma1() - (0..20).map(|b| bit(n * 20 + b) << b).sum::<i32>())
        .collect()
}

#[test]
fn keeps_z_uniform_after_subtracting_other_signature_shares() {
    let (mut network, record) = Network::with_p1_key(LEVEL, 3, 5);
    let mut zs = Vec::new();
    let mut remainders = Vec::new();
    for _ in 0..200 {
        network.log.clear();
        let (signature, signers) =
            network.sign_with_p1(&record, create_payload("the same every time"));
        let z = decode_z(&signature);
        let mut remainder = Vector::from_coefficients(z.as_chunks().0).ntt();
        for signer in &signers[1..] {
            remainder -= &find_accepted_share(&network, *signer, &signature[..48]);
        }
        remainders.extend(remainder.inverse_ntt().coefficients());
        zs.extend(z);
    }
    assert!(is_uniform(&zs, BOUND));
    assert!(is_uniform(&remainders, Q / 2));
}

fn find_accepted_share(network: &Network, signer: usize, challenge: &[u8]) -> NttVector {
    let mut challenges = Vec::new();
    let mut signature_shares = Vec::new();
    for packet in &network.log {
        match &packet.message {
            Message::Request(ToMember::Set { request: SetRequest::Sign(round), .. })
                if packet.to == signer =>
            {
                challenges.extend(&round.challenges);
            }
            Message::Reply(ToEnclave::Set {
                reply: SetReply::SignatureShares { signature_shares: Ok(shares), .. },
                ..
            }) if packet.from == signer => {
                signature_shares.extend(shares);
            }
            _ => {}
        }
    }
    signature_shares[challenges.iter().position(|(_, seed)| seed.0 == challenge).unwrap()].clone()
}

#[test]
fn detects_non_uniform_nonce_summed_from_short_shares() {
    let mut rng = StdRng::seed_from_u64(1);
    for signer_count in [2, 3, 32] {
        let share_bound = BOUND / signer_count;
        let mut sample_sum =
            || (0..signer_count).map(|_| rng.random_range(-share_bound..=share_bound)).sum();
        let values: Vec<i32> = (0..50_000).map(|_| sample_sum()).collect();
        assert!(!is_uniform(&values, BOUND));
    }
}
