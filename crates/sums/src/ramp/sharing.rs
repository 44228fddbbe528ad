//! (t, d, n) ramp sharing. One polynomial of degree t − 1 holds d secrets at the points −1, −2, …,
//! and the share of contributor i at the point i + 1.

use manyseal_random::{Seed, StreamPrf};
use manyseal_secret::SecretBuffer;

use super::field::{self, P};
use crate::Cohort;

/// Returns d, the number of secrets in one polynomial.
pub(super) fn count_packed_secrets(cohort: &Cohort) -> usize {
    cohort.minimum - cohort.colluder_count
}

fn list_secret_points(secret_count: usize) -> impl Iterator<Item = i64> {
    (1..=secret_count as i64).map(|k| -k)
}

fn get_share_point(contributor_index: usize) -> i64 {
    contributor_index as i64 + 1
}

/// Returns, for each of `targets`, the weights that compute a polynomial's value at that point from
/// its values at `known_points`.
fn compute_lagrange_weights(
    known_points: &[i64],
    targets: impl Iterator<Item = i64>,
) -> Vec<Vec<u64>> {
    let products = |x: i64| {
        let scan = |points: &mut dyn Iterator<Item = &i64>| {
            let step = |product: &mut u64, &other: &i64| {
                Some(std::mem::replace(
                    product,
                    field::mul(*product, field::from_signed(x - other)),
                ))
            };
            Vec::from_iter(points.scan(1, step))
        };
        // Prefix and suffix products give each product that omits one point.
        let before = scan(&mut known_points.iter());
        let after = scan(&mut known_points.iter().rev());
        before.into_iter().zip(after.into_iter().rev()).map(|(a, b)| field::mul(a, b))
    };
    let inverse_denominators =
        known_points.iter().enumerate().map(|(n, &x)| products(x).nth(n).map_or(0, field::invert));
    let inverse_denominators = Vec::from_iter(inverse_denominators);
    targets
        .map(|x| products(x).zip(&inverse_denominators).map(|(a, &b)| field::mul(a, b)).collect())
        .collect()
}

/// Calls `write_share` with each contributor's share of each polynomial. The first t − d shares are
/// random and, with the secrets, determine the other shares.
pub(super) fn deal_shares(
    cohort: &Cohort,
    values: &[i64],
    seed: &Seed,
    mut write_share: impl FnMut(usize, usize, u64),
) {
    let secret_count = count_packed_secrets(cohort);
    let random_share_count = cohort.colluder_count;
    let known_points = Vec::from_iter(
        list_secret_points(secret_count).chain((0..random_share_count).map(get_share_point)),
    );
    let weights = compute_lagrange_weights(
        &known_points,
        (random_share_count..cohort.contributors.len()).map(get_share_point),
    );
    let mask = StreamPrf::from_key(seed);
    let mut inputs = SecretBuffer::<u64>::zero(cohort.minimum);
    let mut stream = mask.create_keystream(0);
    for (polynomial, values) in values.chunks(secret_count).enumerate() {
        let (secrets, random) = inputs.split_at_mut(secret_count);
        secrets.fill(0);
        secrets
            .iter_mut()
            .zip(values)
            .for_each(|(secret, &value)| *secret = field::from_signed(value));
        stream(bytemuck::cast_slice_mut(random));
        for (contributor_index, share) in random.iter_mut().enumerate() {
            *share &= P;
            write_share(contributor_index, polynomial, *share);
        }
        for (contributor_index, weights) in (random_share_count..).zip(&weights) {
            write_share(
                contributor_index,
                polynomial,
                field::compute_dot_product(weights, &inputs),
            );
        }
    }
}

/// Returns the vector, from t contributors' shares of every polynomial.
pub(super) fn reconstruct_vector(cohort: &Cohort, shares: &[(usize, &[u8])]) -> Vec<i64> {
    let mut values = interpolate_secrets(
        shares,
        cohort.length.div_ceil(count_packed_secrets(cohort)),
        count_packed_secrets(cohort),
    );
    values.truncate(cohort.length);
    values
}

/// Returns the first `secret_count` secrets of each of the first `polynomial_count` polynomials in `shares`.
pub(super) fn interpolate_secrets(
    shares: &[(usize, &[u8])],
    polynomial_count: usize,
    secret_count: usize,
) -> Vec<i64> {
    let known_points = Vec::from_iter(
        shares.iter().map(|&(contributor_index, _)| get_share_point(contributor_index)),
    );
    let weights = compute_lagrange_weights(&known_points, list_secret_points(secret_count));
    let mut values = Vec::new();
    let mut inputs = vec![0; shares.len()];
    for polynomial in 0..polynomial_count {
        for (input, (_, share)) in inputs.iter_mut().zip(shares) {
            *input = u64::from_le_bytes(share.as_chunks().0[polynomial]) & P;
        }
        values.extend(
            weights
                .iter()
                .map(|weights| field::to_signed(field::compute_dot_product(weights, &inputs))),
        );
    }
    values
}
