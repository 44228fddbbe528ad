//! Samples the discrete Gaussian in time that is independent of the sampled values.
//!
//! The samplers of `prio` and OpenDP take longer for a larger value. A host that times the enclave
//! could then remove most of the noise from a short total. This sampler uses uniform candidates,
//! and all accepted candidates follow the same code path.

use std::f64::consts::{LN_2, LOG2_E};

use manyseal_random::{Seed, StreamPrf};
use manyseal_secret::SecretBuffer;
use zeroize::Zeroizing;

/// The sampler covers all values within this many standard deviations. A value beyond that has a
/// probability below 2⁻¹²⁰.
pub(crate) const TAIL_CUTOFF: f64 = 13.0;
/// The number of terms of the series for e⁻ˣ. The truncation error is below 2⁻⁵⁷ for x ≤ ln 2.
const SERIES_TERM_COUNT: u32 = 16;

/// Returns `sample_count` samples, each value with a probability that is accurate to a factor of 1
/// ± 2⁻⁴². `TAIL_CUTOFF`·`deviation` must fit in an `i64`.
pub(crate) fn sample_discrete_gaussian(
    deviation: f64,
    sample_count: usize,
    seed: &Seed,
) -> Zeroizing<Vec<i64>> {
    let shift = ((TAIL_CUTOFF * deviation) as u64).leading_zeros() - 1;
    let scale = LOG2_E / (2.0 * deviation * deviation);
    let prf = StreamPrf::from_key(seed);
    let mut samples = Zeroizing::new(Vec::with_capacity(sample_count));
    let mut stream = prf.create_keystream(0);
    let mut random_words = SecretBuffer::<[u64; 4]>::zero(256);
    while samples.len() < sample_count {
        stream(bytemuck::cast_slice_mut(&mut random_words));
        for &[candidate, low, high, uniform] in random_words.iter() {
            let candidate = candidate as i64 >> shift;
            // Accept with probability 2^−`exponent`: the integer part requires that many zero bits,
            // and the fractional part is one Bernoulli trial.
            let exponent = candidate as f64 * candidate as f64 * scale;
            let integer_part = exponent as i32;
            let zero_count = (u128::from(high) << 64 | u128::from(low)).trailing_zeros() as i32;
            // Declassified: whether a candidate is discarded.
            if zero_count < integer_part || samples.len() == sample_count {
                continue;
            }
            let limit =
                compute_negative_exp2(exponent - f64::from(integer_part)) * (1_u64 << 53) as f64;
            // Declassified: whether a candidate is discarded.
            if ((uniform >> 11) as i64 as f64) < limit {
                samples.push(candidate);
            }
        }
    }
    samples
}

/// Returns 2^−`fraction` for `fraction` in [0, 1]. The system's `exp2` has branches and table
/// lookups that depend on its argument.
fn compute_negative_exp2(fraction: f64) -> f64 {
    (1..=SERIES_TERM_COUNT)
        .rev()
        .fold(1.0, |rest, n| 1.0 - rest * (fraction * (LN_2 / f64::from(n))))
}

#[cfg(test)]
mod tests {
    use manyseal_testdata::taint::{assert_secret, mark_secret};

    use super::*;

    #[test]
    fn approximates_exp2_to_float_precision() {
        for fraction in (0..=1000).map(|n| f64::from(n) / 1000.0) {
            assert!(
                (compute_negative_exp2(fraction) * fraction.exp2() - 1.0).abs() < 1e-15,
                "{fraction}"
            );
        }
    }

    #[test]
    fn matches_expected_frequency_of_each_value() {
        for (deviation, sample_count) in [(1.0, 100_000), (5.0, 100_000)] {
            let samples =
                sample_discrete_gaussian(deviation, sample_count, &Seed::from_bytes(&[1; 32]));
            let weight = |value: i64| (-(value as f64 / deviation).powi(2) / 2.0).exp();
            let total_weight: f64 = (-100..=100).map(weight).sum();
            assert_eq!(samples.len(), sample_count);
            for value in -40..=40 {
                let expected = sample_count as f64 * weight(value) / total_weight;
                let actual = samples.iter().filter(|&&sample| sample == value).count() as f64;
                assert!(
                    (actual - expected).abs() < 4.0 * expected.sqrt() + 1.0,
                    "{value}: {actual}"
                );
            }
        }
    }

    #[test]
    fn preserves_deviation_and_low_bit_entropy_at_maximum_deviation() {
        let samples = sample_discrete_gaussian(7e17, 10_000, &Seed::from_bytes(&[2; 32]));
        let square_sum: f64 = samples.iter().map(|&sample| (sample as f64 / 7e17).powi(2)).sum();
        assert!((square_sum / 1e4 - 1.0).abs() < 0.05, "{square_sum}");
        assert!(samples.iter().filter(|&&sample| sample & 1 == 1).count().abs_diff(5000) < 200);
    }

    /// `scripts/constant-time` runs this test under valgrind.
    #[test]
    #[ignore = "requires valgrind"]
    fn samples_noise_with_no_secret_branch_or_address() {
        let mut seed = [3; 32];
        mark_secret(&mut seed);
        let samples =
            sample_discrete_gaussian(std::hint::black_box(3535.0), 100, &Seed::from_bytes(&seed));
        assert_secret(&samples);
    }
}
