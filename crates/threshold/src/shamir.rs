//! Shamir sharing of vectors mod q. Indices are distinct and nonzero.

use std::borrow::Borrow;

use manyseal_charter::Participant;
use manyseal_mldsa::{NttVector, field};

use crate::Randomness;

pub(crate) fn collect_indices(participants: &[Participant]) -> Vec<u8> {
    participants.iter().map(|participant| participant.index).collect()
}

/// Returns one share of `secret` for each of `indices`. Any `threshold` shares determine the
/// secret.
pub(crate) fn deal_shares(
    secret: &NttVector,
    threshold: usize,
    indices: &[u8],
    rng: &mut Randomness,
) -> Vec<NttVector> {
    deal_shares_from_stream(secret, threshold, indices, |bytes| rng.fill_bytes(bytes))
}

/// Works like [`deal_shares`], but samples the polynomial from the uniform bytes of `stream`.
pub(crate) fn deal_shares_from_stream(
    secret: &NttVector,
    threshold: usize,
    indices: &[u8],
    mut stream: impl FnMut(&mut [u8]),
) -> Vec<NttVector> {
    let mut shares = vec![secret.clone(); indices.len()];
    let mut powers = vec![1; indices.len()];
    for _ in 1..threshold {
        let coefficient = NttVector::sample_uniform(secret.poly_count(), &mut stream);
        for ((share, power), &index) in shares.iter_mut().zip(&mut powers).zip(indices) {
            *power = field::mul(*power, index.into());
            share.add_scaled(&coefficient, *power);
        }
    }
    shares
}

/// Returns the coefficient of the share at `index` when the shares at `indices` are interpolated at
/// `x`.
pub(crate) fn compute_lagrange_coefficient(index: u8, indices: &[u8], x: u8) -> i32 {
    let product = |from: u8| {
        let others = indices.iter().filter(|&&other| other != index);
        others.fold(1, |product, &other| field::mul(product, i32::from(from) - i32::from(other)))
    };
    field::mul(product(x), field::invert(product(index)))
}

pub(crate) fn interpolate_at_point(
    indices: &[u8],
    shares: &[impl Borrow<NttVector>],
    x: u8,
) -> NttVector {
    let mut value = NttVector::zero(shares[0].borrow().poly_count());
    for (&index, share) in indices.iter().zip(shares) {
        value.add_scaled(share.borrow(), compute_lagrange_coefficient(index, indices, x));
    }
    value
}

/// Returns the secret, if all `shares` lie on one polynomial of degree below `threshold`.
pub(crate) fn reconstruct_secret(
    threshold: usize,
    indices: &[u8],
    shares: &[NttVector],
) -> Option<NttVector> {
    let evaluate_at = |x| interpolate_at_point(&indices[..threshold], &shares[..threshold], x);
    let mut others = indices.iter().zip(shares).skip(threshold);
    others.all(|(&index, share)| evaluate_at(index) == *share).then(|| evaluate_at(0))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::create_seeded_rng;

    #[test]
    fn reconstructs_secret_from_threshold_shares_but_not_fewer() {
        let mut rng = create_seeded_rng(1);
        for (threshold, member_count) in [(2, 2), (2, 64), (3, 5), (32, 45), (64, 64)] {
            let secret = NttVector::sample_uniform(2, |bytes| rng.fill_bytes(bytes));
            let indices: Vec<u8> = (0..member_count).map(|n| 255 - 3 * n).collect();
            let shares = deal_shares(&secret, threshold, &indices, &mut rng);
            for (indices, shares) in indices.windows(threshold).zip(shares.windows(threshold)) {
                assert_eq!(interpolate_at_point(indices, shares, 0), secret);
                assert_ne!(interpolate_at_point(&indices[1..], &shares[1..], 0), secret);
            }
        }
    }

    #[test]
    fn refuses_shares_that_are_not_on_one_polynomial() {
        let indices = [1, 2, 3, 4, 5];
        let shares = deal_shares(&NttVector::zero(1), 3, &indices, &mut create_seeded_rng(2));
        assert_eq!(reconstruct_secret(3, &indices, &shares), Some(NttVector::zero(1)));
        assert_eq!(reconstruct_secret(2, &indices, &shares), None);
        for wrong_index in 0..5 {
            let mut shares = shares.clone();
            shares[wrong_index].multiply_by_scalar(2);
            assert_eq!(reconstruct_secret(3, &indices, &shares), None);
        }
    }
}
