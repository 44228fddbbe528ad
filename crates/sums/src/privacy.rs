//! Differential privacy: calibrates Gaussian noise to a budget, using the analysis of Canonne,
//! Kamath and Steinke.

use std::num::NonZeroU32;

use manyseal_random::{Randomness, Seed};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::{
    Clip, Cohort, CohortParams,
    gaussian::{self, TAIL_CUTOFF},
};

/// A privacy budget. All of a contributor's rounds together are (ε, δ)-differentially private with
/// respect to replacing that contributor's vectors with zeros.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PrivacyParams {
    pub noise: NoiseMode,
    pub epsilon: rust_decimal::Decimal,
    pub delta: rust_decimal::Decimal,
    /// The number of rounds over which the budget is divided equally.
    #[serde(rename = "rounds")]
    pub round_count: NonZeroU32,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum NoiseMode {
    /// Each contributor adds the full noise.
    Local,
    /// The enclave adds the noise once.
    Central,
}

impl PrivacyParams {
    /// Returns the standard deviation σ, rounded up. One round is Δ²/2σ²-zCDP, rounds compose
    /// additively, and ρ-zCDP implies (ρ + 2√(ρ·ln(1/δ)), δ)-differential privacy.
    pub(crate) fn compute_deviation(&self, sensitivity: i128) -> f64 {
        let epsilon = self.epsilon.as_f64();
        let log_inverse_delta = -self.delta.as_f64().ln();
        let root_of_rho =
            epsilon / ((log_inverse_delta + epsilon).sqrt() + log_inverse_delta.sqrt());
        (sensitivity as f64 * (f64::from(self.round_count.get()) / 2.0).sqrt() / root_of_rho).ceil()
    }

    /// Validates the parameters, and returns the bound on the noise in each value of a total.
    pub(crate) fn compute_noise_bound(
        &self,
        params: &CohortParams,
        sensitivity: i128,
    ) -> Result<i128, String> {
        if params.clip != Some(Clip::Norm) {
            return Err("`privacy` needs `clip` to be \"norm\"".into());
        }
        let epsilon = self.epsilon.as_f64();
        let delta = self.delta.as_f64();
        // Within these limits, the tail probability that the sampler truncates is far below δ.
        if epsilon <= 0.0 || epsilon > 50.0 || !(0.99e-15..1.0).contains(&delta) {
            return Err(
                "`epsilon` must be above 0 and at most 50, and `delta` from 1e-15 to below 1"
                    .into(),
            );
        }
        let source_count = match self.noise {
            NoiseMode::Local => params.contributors.len(),
            NoiseMode::Central
                if params.as_assisted().is_some_and(|assisted| assisted.enclave.is_some()) =>
            {
                1
            }
            NoiseMode::Central => {
                return Err("central noise needs `assisted`, with the enclave".into());
            }
        };
        Ok((TAIL_CUTOFF * self.compute_deviation(sensitivity) * (source_count as f64).sqrt())
            as i128)
    }
}

impl Cohort {
    /// Returns `sample_count` noise samples, or `None` if the cohort does not use the mode `noise`.
    pub(crate) fn sample_noise(
        &self,
        noise: NoiseMode,
        sample_count: usize,
        rng: &mut Randomness,
    ) -> Option<Zeroizing<Vec<i64>>> {
        let privacy = self.privacy.as_ref().filter(|privacy| privacy.noise == noise)?;
        Some(gaussian::sample_discrete_gaussian(
            privacy.compute_deviation(self.limit.into()),
            sample_count,
            &Seed::random(rng),
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spends_whole_budget_across_rounds_without_exceeding_it() {
        for (epsilon, round_count) in [("0.1", 1), ("1", 10), ("8", 300)] {
            let epsilon = epsilon.parse().unwrap();
            let delta = "0.00001".parse().unwrap();
            let privacy = PrivacyParams {
                noise: NoiseMode::Local,
                epsilon,
                delta,
                round_count: round_count.try_into().unwrap(),
            };
            let rho = f64::from(round_count) * 1e12
                / (2.0 * privacy.compute_deviation(1_000_000).powi(2));
            let budget_fraction = (rho + 2.0 * (rho * 1e5_f64.ln()).sqrt()) / epsilon.as_f64();
            assert!((0.9999..=1.0).contains(&budget_fraction), "{budget_fraction}");
        }
    }
}
