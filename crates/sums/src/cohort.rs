//! The document that every participant pins by its hash.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    ops::{Deref, Range},
};

use manyseal_charter::Name;
use manyseal_identity::{CohortId, Digest, Fingerprint};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

use crate::{Amount, NoiseMode, PrivacyParams, ProtocolError, protocol_error::ensure};

const LATEST_FORMAT: u32 = 2;
pub const MAX_COHORT_LEN: usize = 2 << 20;
pub const MAX_LENGTH: usize = 1 << 24;
pub const MAX_DECIMALS: u32 = 18;
pub(crate) const MAX_NODES: usize = 64;
/// The limit on the total size in bytes of one contributor's shares in `ramp`.
const MAX_DEALING_LEN: usize = 512 << 20;
/// The number of values in one part. Masks, commitments and node frames each cover one part.
pub(crate) const PART_LEN: usize = 6144;

/// The unvalidated parameters of a cohort.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CohortParams {
    pub format: u32,
    pub name: Name,
    /// A random value, so that no two cohorts share their rounds or their privacy budget.
    pub nonce: Digest,
    /// The fingerprint of each contributor's ML-DSA key.
    pub contributors: BTreeMap<Name, Fingerprint>,
    /// The minimum number of contributors in a sum.
    pub minimum: usize,
    /// The maximum number of contributors that may collude with the host.
    #[serde(rename = "colluders")]
    pub colluder_count: usize,
    pub length: usize,
    pub decimals: u32,
    /// The bound on each value's magnitude, or with [`Clip::Norm`] on the vector's L2 norm.
    pub bound: Decimal,
    pub clip: Option<Clip>,
    /// Whether a decimal amount with more places is rounded, rather than refused.
    pub rounding: bool,
    pub privacy: Option<PrivacyParams>,
    pub protocol: Protocol,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Clip {
    Values,
    /// Scales the vector so that its L2 norm is within the bound.
    Norm,
}

#[derive(Clone, Debug, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Protocol {
    Assisted(AssistedParams),
    Ramp,
    Homomorphic,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AssistedParams {
    pub enclave: Option<manyseal_attestation::Policy>,
    pub daemons: BTreeMap<Name, Fingerprint>,
    /// The maximum number of nodes that may collude with the host.
    #[serde(rename = "corrupt_nodes")]
    pub corrupt_node_count: usize,
    /// Whether contributors commit to their vectors.
    #[serde(rename = "proof")]
    pub has_proof: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct InvalidCohort(String);

/// Parameters that have been validated as secure for their protocol. Contributors are indexed from
/// 0, in the order of their names.
#[derive(Debug)]
pub struct Cohort {
    params: CohortParams,
    hash: CohortId,
    keys: Vec<Fingerprint>,
    indices_by_key: HashMap<Fingerprint, usize>,
    /// `bound`, in units of the last decimal place.
    pub(crate) limit: i64,
    /// The number of bits that hold any honest total, including the sign bit.
    pub(crate) bits: u32,
}

impl Protocol {
    /// Returns the `format` of a new cohort.
    ///
    /// Format 2 has the fields of format 1. Releases that lack the `reveal` step refuse format 2,
    /// so a contributor cannot be downgraded to the steps in which a colluder can choose the total.
    pub fn get_cohort_format(&self) -> u32 {
        match self {
            Self::Assisted(_) => 1,
            Self::Ramp | Self::Homomorphic => 2,
        }
    }
}

impl AssistedParams {
    /// Returns the minimum number of nodes in a round. The host selects the nodes, so this number
    /// must exceed `corrupt_node_count`.
    pub fn get_required_node_count(&self) -> usize {
        self.corrupt_node_count.saturating_add(1).max(2)
    }

    pub(crate) fn has_daemon(&self, key: Fingerprint) -> bool {
        self.daemons.values().any(|daemon| *daemon == key)
    }
}

impl CohortParams {
    fn validate_participants(&self) -> Result<(), String> {
        let Self { minimum, colluder_count, .. } = *self;
        let contributor_count = self.contributors.len();
        let max_count = match self.protocol {
            Protocol::Assisted(_) => 10_000,
            Protocol::Ramp => 1000,
            Protocol::Homomorphic => 64,
        };
        if !(2..=max_count).contains(&contributor_count) {
            return Err(format!(
                "`{}` takes 2 to {max_count} contributors, not {contributor_count}",
                self.protocol
            ));
        }
        let nodes = self.as_assisted().into_iter().flat_map(|assisted| &assisted.daemons);
        for role in [Vec::from_iter(&self.contributors), Vec::from_iter(nodes)] {
            let mut seen = BTreeSet::new();
            for (name, key) in role {
                if !seen.insert(key) {
                    return Err(format!("`{name}` has the same key as another"));
                }
            }
        }
        if minimum > contributor_count || minimum < colluder_count.saturating_add(2) {
            return Err(format!(
                "`minimum` must be from `colluders` ({colluder_count}) plus two to the {contributor_count} contributors"
            ));
        }
        match &self.protocol {
            Protocol::Assisted(assisted) => {
                let listed_count = assisted.daemons.len() + usize::from(assisted.enclave.is_some());
                let required_count = assisted.get_required_node_count();
                if required_count > listed_count.min(MAX_NODES) {
                    return Err(format!(
                        "a round needs {required_count} nodes, more than `corrupt_nodes` and at least two; \
                     the cohort names {listed_count}, and a round takes at most {MAX_NODES}"
                    ));
                }
                Ok(())
            }
            Protocol::Ramp if 2 * minimum <= contributor_count + colluder_count => Err(format!(
                "in `ramp`, twice `minimum` must exceed the {contributor_count} contributors plus the {colluder_count} \
                 `colluders`, or the host could have two different sets summed"
            )),
            Protocol::Homomorphic if minimum != contributor_count => {
                Err("in `homomorphic` all must take part, so `minimum` is their number".into())
            }
            _ => Ok(()),
        }
    }

    /// Validates the numeric parameters. Returns `bound` in units, and the bit width of a total.
    fn validate_value_range(&self) -> Result<(i64, u32), String> {
        if !(1..=MAX_LENGTH).contains(&self.length) {
            return Err(format!("`length` must be from 1 to {MAX_LENGTH}"));
        }
        if self.decimals > MAX_DECIMALS {
            return Err(format!("`decimals` is limited to {MAX_DECIMALS}"));
        }
        let (limit, is_exact) = Amount::Decimal(self.bound).to_units(self.decimals);
        if limit < 1 || !is_exact {
            return Err(
                "`bound` must be above zero, and have no more places than `decimals`".into()
            );
        }
        let contributor_count = self.contributors.len();
        let noise = self
            .privacy
            .as_ref()
            .map_or(Ok(0), |privacy| privacy.compute_noise_bound(self, limit))?;
        let max_total = limit.saturating_mul(contributor_count as i128).saturating_add(noise);
        let bits = max_total.ilog2() + 2;
        let available_bits = self.get_available_bits();
        if bits > available_bits {
            return Err(format!(
                "the total of {contributor_count} values up to {} with {} decimals needs {bits} bits, and `{}` has {available_bits} \
                 here; lower `bound` or `decimals`",
                self.bound, self.decimals, self.protocol
            ));
        }
        let compute_dealing_len =
            || contributor_count * 8 * self.length.div_ceil(self.minimum - self.colluder_count);
        if matches!(self.protocol, Protocol::Ramp) && compute_dealing_len() > MAX_DEALING_LEN {
            return Err(
                "a contributor would deal over 512 MiB; raise `minimum`, or lower `colluders` or `length`".into(),
            );
        }
        Ok((limit as i64, bits))
    }

    fn get_available_bits(&self) -> u32 {
        match self.protocol {
            Protocol::Assisted(_) => 64,
            Protocol::Ramp => 61,
            Protocol::Homomorphic => 32 - self.compute_guard_bits(),
        }
    }

    /// Returns the number of random bits below each value in `homomorphic`. Without them, the
    /// total's rounding error would show colluders which masks had a very small rounding error, and
    /// recovering the seed from those masks is far easier.
    pub(crate) fn compute_dither_bits(&self) -> u32 {
        self.length.next_power_of_two().ilog2().saturating_sub(11) / 2
    }

    /// Returns the number of low bits reserved for all contributors' dither and rounding error.
    pub(crate) fn compute_guard_bits(&self) -> u32 {
        self.contributors.len().next_power_of_two().ilog2() + self.compute_dither_bits()
    }

    pub fn as_assisted(&self) -> Option<&AssistedParams> {
        if let Protocol::Assisted(assisted) = &self.protocol { Some(assisted) } else { None }
    }

    pub fn has_noise(&self, noise: NoiseMode) -> bool {
        self.privacy.as_ref().is_some_and(|privacy| privacy.noise == noise)
    }
}

impl Cohort {
    pub fn new(params: CohortParams) -> Result<Self, InvalidCohort> {
        if !(1..=LATEST_FORMAT).contains(&params.format) {
            let format = params.format;
            let message = format!(
                "the cohort's format is {format}, and this release reads formats 1 to {LATEST_FORMAT}"
            );
            return Err(InvalidCohort(message));
        }
        let (limit, bits) = params
            .validate_participants()
            .and_then(|()| params.validate_value_range())
            .map_err(InvalidCohort)?;
        // Hash the canonical serialization, so that the hash is independent of file formatting.
        let json = serde_json::to_vec(&params).expect("`CohortParams` has only string keys");
        let keys = Vec::from_iter(params.contributors.values().copied());
        let indices_by_key = keys.iter().copied().zip(0..).collect();
        Ok(Self {
            hash: Digest::compute_tagged_digest("cohort", &[&json]).into(),
            params,
            keys,
            indices_by_key,
            limit,
            bits,
        })
    }

    pub fn from_json(json: &[u8]) -> Result<Self, InvalidCohort> {
        if json.len() > MAX_COHORT_LEN {
            return Err(InvalidCohort("a cohort is limited to 2 MiB".into()));
        }
        let params = serde_json::from_slice(manyseal_charter::strip_byte_order_mark(json));
        Self::new(params.map_err(|error| InvalidCohort(format!("not a cohort: {error}")))?)
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(&self.params).expect("`CohortParams` has only string keys")
            + "\n"
    }

    pub fn hash(&self) -> CohortId {
        self.hash
    }

    pub fn find_contributor_index(&self, key: Fingerprint) -> Result<usize, ProtocolError> {
        self.indices_by_key.get(&key).copied().ok_or(ProtocolError::UnknownSender)
    }

    pub(crate) fn get_contributor_key(&self, contributor_index: usize) -> Fingerprint {
        self.keys[contributor_index]
    }

    /// Returns the names at `contributor_indices`, which must be in ascending order.
    pub fn list_names(&self, contributor_indices: &[usize]) -> Vec<Name> {
        let indexed_names = (0..).zip(self.contributors.keys());
        indexed_names
            .filter(|(contributor_index, _)| {
                contributor_indices.binary_search(contributor_index).is_ok()
            })
            .map(|(_, name)| name.clone())
            .collect()
    }

    pub(crate) fn check_quorum(&self, present: usize) -> Result<(), ProtocolError> {
        ensure!(
            present >= self.minimum,
            ProtocolError::TooFewContributors { present, minimum: self.minimum }
        );
        Ok(())
    }

    /// Fails with [`ProtocolError::WrongTotal`] if a value is wider than any sum of vectors within
    /// the bound of the cohort.
    pub(crate) fn check_total_range(&self, units: &[i64]) -> Result<(), ProtocolError> {
        ensure!(
            units.iter().all(|value| value.unsigned_abs() >> (self.bits - 1) == 0),
            ProtocolError::WrongTotal
        );
        Ok(())
    }

    /// Returns the size of one masked value in bytes.
    pub(crate) fn get_word_size(&self) -> usize {
        if self.bits <= 32 { 4 } else { 8 }
    }

    pub fn count_parts(&self) -> usize {
        self.length.div_ceil(PART_LEN)
    }

    pub fn get_part_range(&self, part: usize) -> Range<usize> {
        part * PART_LEN..self.length.min((part + 1) * PART_LEN)
    }
}

impl Deref for Cohort {
    type Target = CohortParams;

    fn deref(&self) -> &CohortParams {
        &self.params
    }
}
