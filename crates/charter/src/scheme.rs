//! Signing schemes, which determine the parties that compute a key's signatures.

use manyseal_identity::Fingerprint;
use serde::{Deserialize, Serialize};

use crate::{Committee, InvalidDocument, Participant};

/// The name of a [`Scheme`], without its parameters.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
)]
#[serde(rename_all = "lowercase")]
#[strum(ascii_case_insensitive)]
pub enum Profile {
    /// The enclave computes the signatures.
    #[default]
    P1,
    /// A committee of three parties that hold no key share computes the signatures.
    #[strum(to_string = "P3+", serialize = "p3")]
    P3,
    /// The three members of a 2-of-3 key are the committee.
    P2,
}

/// The protocol that signs with a key, with that protocol's parameters.
///
/// Documents and key records encode a scheme as a [`Profile`] and an optional [`Committee`]. Code
/// that selects a protocol matches on this enum without a wildcard, so that a new variant does not
/// compile until every such selection handles it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheme {
    /// The enclave coordinates T members.
    P1,
    /// A committee of parties that hold no key share computes on the input shares of T members.
    P3(Committee),
    /// The three members of a 2-of-3 key are the committee.
    P2(Committee),
}

impl Scheme {
    /// Combines the two fields that encode a scheme. Fails unless `committee` is present exactly if
    /// `profile` has one.
    pub fn from_fields(
        profile: Profile,
        committee: Option<Committee>,
    ) -> Result<Self, InvalidDocument> {
        let problem = match (profile, committee) {
            (Profile::P1, None) => return Ok(Self::P1),
            (Profile::P3, Some(committee)) => return Ok(Self::P3(committee)),
            (Profile::P2, Some(committee)) => return Ok(Self::P2(committee)),
            (Profile::P1, Some(_)) => "a P1 key has no committee",
            (Profile::P3 | Profile::P2, None) => "a P3+ or P2 key needs a committee",
        };
        Err(InvalidDocument(problem.into()))
    }

    pub fn profile(self) -> Profile {
        match self {
            Self::P1 => Profile::P1,
            Self::P3(_) => Profile::P3,
            Self::P2(_) => Profile::P2,
        }
    }

    /// Returns the committee, if the scheme has one. `None` does not identify a protocol.
    pub fn committee(self) -> Option<Committee> {
        match self {
            Self::P1 => None,
            Self::P3(committee) | Self::P2(committee) => Some(committee),
        }
    }

    pub fn iter_committee_daemons(self) -> impl Iterator<Item = Fingerprint> + Clone {
        self.committee().into_iter().flat_map(|committee| committee.iter_daemons())
    }

    pub fn needs_enclave(self) -> bool {
        match self {
            Self::P1 => true,
            Self::P3(committee) | Self::P2(committee) => committee.has_enclave(),
        }
    }

    /// Checks that the scheme is valid for a key with `threshold` and `members`.
    pub fn validate_members(
        self,
        threshold: usize,
        members: &[Participant],
    ) -> Result<(), InvalidDocument> {
        let daemons = Vec::from_iter(self.iter_committee_daemons());
        if (1..daemons.len()).any(|n| daemons[..n].contains(&daemons[n])) {
            return Err(InvalidDocument("the committee lists a party twice".into()));
        }
        let is_member = |key: Fingerprint| members.iter().any(|member| member.key == key);
        let share_holder_count = daemons.iter().filter(|&&key| is_member(key)).count();
        let problem = match self {
            Self::P3(_) if share_holder_count > 0 => {
                "no party of a P3+ committee may hold a share of the key"
            }
            Self::P2(_) if threshold != 2 || members.len() != 3 || share_holder_count != 3 => {
                "a P2 key is 2 of 3, and its three members are its committee"
            }
            Self::P1 | Self::P3(_) | Self::P2(_) => return Ok(()),
        };
        Err(InvalidDocument(problem.into()))
    }
}
