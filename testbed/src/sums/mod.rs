//! Private sums in one process.

mod assisted;
mod simulated_host;

use std::sync::Arc;

pub use assisted::{HelperNodes, ProofMode, RecordingTransport};
use manyseal_charter::Name;
use manyseal_identity::{Digest, SigningKey};
use manyseal_random::Randomness;
use manyseal_sums::{Amount, Cohort, CohortParams, Contributor, EncodedVector, Protocol, RoundId};
use rand::{RngExt, SeedableRng, rngs::StdRng};
pub use simulated_host::{Interceptor, RoundReport, run_round};

/// A cohort, with its contributors' signing keys in index order.
pub struct CohortFixture {
    pub cohort: Arc<Cohort>,
    pub keys: Vec<SigningKey>,
}

#[derive(Clone, Copy)]
pub struct CohortSize {
    pub contributor_count: usize,
    /// The number of values in a vector.
    pub length: usize,
}

pub fn create_seeded_rng(seed: u64) -> Randomness {
    Randomness::new(StdRng::seed_from_u64(seed))
}

fn build_name(role: &str, index: usize) -> Name {
    format!("{role}-{index:05}").parse().unwrap()
}

fn derive_key(name: &Name) -> SigningKey {
    SigningKey::from_seed(&Digest::compute(name.as_str().as_bytes()).0)
}

impl CohortFixture {
    /// Creates a cohort. Unless `modify_params` overrides the defaults, all contributors must
    /// participate, and values are integers of up to ±32,767.
    pub fn new(
        protocol: Protocol,
        size: CohortSize,
        modify_params: impl FnOnce(&mut CohortParams),
    ) -> Self {
        let (params, keys) = Self::build_params(protocol, size, modify_params);
        Self { cohort: Cohort::new(params).unwrap().into(), keys }
    }

    pub fn build_params(
        protocol: Protocol,
        size: CohortSize,
        modify_params: impl FnOnce(&mut CohortParams),
    ) -> (CohortParams, Vec<SigningKey>) {
        let CohortSize { contributor_count, length } = size;
        let names = Vec::from_iter(
            (0..contributor_count)
                .map(|contributor_index| build_name("contributor", contributor_index)),
        );
        let keys = Vec::from_iter(names.iter().map(derive_key));
        let mut params = CohortParams {
            format: protocol.get_cohort_format(),
            name: build_name("cohort", 1),
            nonce: Digest([0; 32]),
            contributors: names.into_iter().zip(keys.iter().map(SigningKey::fingerprint)).collect(),
            minimum: contributor_count,
            colluder_count: 0,
            length,
            decimals: 0,
            bound: 32_767.into(),
            clip: None,
            rounding: false,
            privacy: None,
            protocol,
        };
        modify_params(&mut params);
        (params, keys)
    }

    pub fn get_round_id(&self, round_number: u32) -> RoundId {
        RoundId { cohort: self.cohort.hash(), number: round_number }
    }

    pub fn create_contributors(&self) -> Vec<Contributor> {
        let create_contributor =
            |key: &SigningKey| Contributor::new(self.cohort.clone(), key.clone(), usize::MAX);
        self.keys.iter().map(|key| create_contributor(key).unwrap()).collect()
    }

    /// Returns a deterministic vector for a cohort with no decimals. The first two values are
    /// ±`bound`, and the rest are pseudorandom.
    pub fn generate_values(&self, contributor_index: usize, round_number: u32) -> Vec<i64> {
        let bound = i64::try_from(self.cohort.bound).unwrap();
        let mut rng =
            StdRng::seed_from_u64(u64::from(round_number) << 32 | contributor_index as u64);
        let random = std::iter::repeat_with(|| rng.random_range(-bound..=bound));
        [bound, -bound].into_iter().chain(random).take(self.cohort.length).collect()
    }

    pub fn encode_values(&self, values: &[i64]) -> EncodedVector {
        self.cohort
            .encode_vector(values.iter().map(|&value| Amount::Decimal(value.into())))
            .unwrap()
    }

    pub fn compute_expected_total(
        &self,
        contributor_indices: &[usize],
        round_number: u32,
    ) -> Vec<i64> {
        let add = |sum: Vec<i64>, contributor_index: &usize| {
            sum.iter()
                .zip(self.generate_values(*contributor_index, round_number))
                .map(|(a, b)| a + b)
                .collect()
        };
        contributor_indices.iter().fold(vec![0; self.cohort.length], add)
    }
}
