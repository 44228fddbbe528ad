//! The user-edited draft of a cohort, with safe defaults for omitted settings.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use manyseal_charter::Name;
use manyseal_identity::{Digest, Fingerprint, VerifyingKey};
use manyseal_sums::{Clip, Cohort, CohortParams, Decimal, PrivacyParams, Protocol};
use serde::Deserialize;

use super::{nodes::NodeSettings, to_invalid_error};
use crate::{Config, Result};

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Deserialize, strum::EnumString, strum::VariantNames,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum ProtocolKind {
    #[default]
    Assisted,
    Ramp,
    Homomorphic,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CohortDraft {
    name: Name,
    #[serde(default)]
    protocol: ProtocolKind,
    /// The public key file of each contributor.
    contributors: BTreeMap<Name, PathBuf>,
    minimum: Option<usize>,
    #[serde(rename = "colluders")]
    colluder_count: Option<usize>,
    length: usize,
    decimals: u32,
    bound: Decimal,
    clip: Option<Clip>,
    #[serde(default)]
    rounding: bool,
    privacy: Option<PrivacyParams>,
    #[serde(default)]
    assisted: NodeSettings,
}

impl CohortDraft {
    /// Builds the cohort. Relative paths in the draft are resolved against `directory`.
    pub fn into_cohort(self, directory: &Path, config: &Config) -> Result<Cohort> {
        let read_contributor =
            |(name, file): (Name, PathBuf)| Ok((name, read_fingerprint(&directory.join(file))?));
        let contributors = self
            .contributors
            .into_iter()
            .map(read_contributor)
            .collect::<Result<BTreeMap<_, _>>>()?;
        if self.protocol != ProtocolKind::Assisted && self.assisted != NodeSettings::default() {
            return Err(to_invalid_error(
                "`assisted` has settings, but `protocol` is not `assisted`",
            ));
        }
        let contributor_count = contributors.len();
        let minimum = self.minimum.unwrap_or(contributors.len());
        let colluder_count = self
            .colluder_count
            .unwrap_or(self.protocol.compute_max_colluders(contributor_count, minimum));
        if self.protocol == ProtocolKind::Ramp
            && contributor_count > 2
            && colluder_count == 0
            && self.colluder_count.is_none()
        {
            return Err(to_invalid_error(format!(
                "in `ramp`, a `minimum` of {minimum} with {contributor_count} contributors tolerates no colluder, so any \
                 contributor could learn about the other vectors and steer the total; raise `minimum` to {}, \
                 or set `colluders = 0` to accept that",
                contributor_count.div_ceil(2) + 1
            )));
        }
        let protocol = self.protocol.resolve_protocol(self.assisted, config)?;
        let params = CohortParams {
            format: protocol.get_cohort_format(),
            name: self.name,
            nonce: Digest(rand::random()),
            contributors,
            minimum,
            colluder_count,
            length: self.length,
            decimals: self.decimals,
            bound: self.bound,
            clip: self.clip,
            rounding: self.rounding,
            privacy: self.privacy,
            protocol,
        };
        Cohort::new(params).map_err(to_invalid_error)
    }
}

impl ProtocolKind {
    pub fn to_default_protocol(self, config: &Config) -> Result<Protocol> {
        self.resolve_protocol(NodeSettings::default(), config)
    }

    fn compute_max_colluders(self, contributor_count: usize, minimum: usize) -> usize {
        let protocol_limit = if self == Self::Ramp {
            minimum.saturating_mul(2).saturating_sub(contributor_count + 1)
        } else {
            contributor_count
        };
        minimum.saturating_sub(2).min(protocol_limit)
    }

    fn resolve_protocol(self, nodes: NodeSettings, config: &Config) -> Result<Protocol> {
        Ok(match self {
            Self::Assisted => Protocol::Assisted(nodes.resolve_nodes(config)?),
            Self::Ramp => Protocol::Ramp,
            Self::Homomorphic => Protocol::Homomorphic,
        })
    }
}

fn read_fingerprint(file: &Path) -> Result<Fingerprint> {
    let parse_fingerprint = |der: &[u8]| match VerifyingKey::from_der(der) {
        Ok(key) if key.algorithm().is_ml_dsa() => Ok(key.fingerprint()),
        Ok(key) => {
            Err(format!("the key is {}, and a contributor's key must be ML-DSA", key.algorithm()))
        }
        Err(error) => Err(error.to_string()),
    };
    manyseal_pkix::read_public_key(file, parse_fingerprint).map_err(to_invalid_error)
}
