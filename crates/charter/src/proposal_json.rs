//! The JSON encoding of a proposal. Administrators sign these bytes, so the names and the order of
//! the fields are fixed.

use jiff::Timestamp;
use manyseal_identity::{CharterHash, Digest};
use manyseal_mldsa::Level;
use serde::{Deserialize, Serialize};

use crate::{
    Ceremony, CeremonySummary, Committee, InvalidDocument, Name, Participant, Profile, Proposal,
    Scheme,
};

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ProposalJson {
    ceremony: Ceremony,
    id: Digest,
    charter: CharterHash,
    expires_at: Timestamp,
    #[serde(default = "get_first_epoch")]
    epoch: u32,
    level: Level,
    profile: Profile,
    policy: Name,
    threshold: usize,
    members: Vec<Participant>,
    #[serde(skip_serializing_if = "Option::is_none")]
    committee: Option<Committee>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    require_proof: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    abandoned: Vec<CeremonySummary>,
}

fn get_first_epoch() -> u32 {
    1
}

impl From<Proposal> for ProposalJson {
    fn from(proposal: Proposal) -> Self {
        Self {
            ceremony: proposal.ceremony,
            id: proposal.id,
            charter: proposal.charter,
            expires_at: proposal.expires_at,
            epoch: proposal.epoch,
            level: proposal.level,
            profile: proposal.scheme.profile(),
            policy: proposal.policy,
            threshold: proposal.threshold,
            members: proposal.members,
            committee: proposal.scheme.committee(),
            require_proof: proposal.require_proof,
            abandoned: proposal.abandoned,
        }
    }
}

impl TryFrom<ProposalJson> for Proposal {
    type Error = InvalidDocument;

    fn try_from(json: ProposalJson) -> Result<Self, InvalidDocument> {
        Ok(Self {
            ceremony: json.ceremony,
            id: json.id,
            charter: json.charter,
            expires_at: json.expires_at,
            epoch: json.epoch,
            level: json.level,
            scheme: Scheme::from_fields(json.profile, json.committee)?,
            policy: json.policy,
            threshold: json.threshold,
            members: json.members,
            require_proof: json.require_proof,
            abandoned: json.abandoned,
        })
    }
}
