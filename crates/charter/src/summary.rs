//! The parameters of one ceremony, as listed in a later proposal that abandons the ceremony.

use manyseal_identity::{Fingerprint, ProposalId};
use serde::{Deserialize, Serialize};

use crate::{Committee, InvalidDocument, Name, Participant, Profile, Proposal, Scheme};

/// A daemon compares every field with its own copy, so a summary needs no trusted source: a summary
/// with incorrect members matches no ceremony.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "EncodedSummary", into = "EncodedSummary")]
pub struct CeremonySummary {
    /// The hash of the ceremony's proposal.
    pub proposal: ProposalId,
    pub epoch: u32,
    pub scheme: Scheme,
    pub policy: Name,
    pub threshold: usize,
    pub members: Vec<Participant>,
}

/// The encoding in proposals and in a daemon's store. The names and the order of the fields are fixed.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct EncodedSummary {
    proposal: ProposalId,
    epoch: u32,
    profile: Profile,
    policy: Name,
    threshold: usize,
    members: Vec<Participant>,
    committee: Option<Committee>,
}

impl From<CeremonySummary> for EncodedSummary {
    fn from(summary: CeremonySummary) -> Self {
        let CeremonySummary { proposal, epoch, scheme, policy, threshold, members } = summary;
        Self {
            proposal,
            epoch,
            profile: scheme.profile(),
            policy,
            threshold,
            members,
            committee: scheme.committee(),
        }
    }
}

impl TryFrom<EncodedSummary> for CeremonySummary {
    type Error = InvalidDocument;

    fn try_from(encoded: EncodedSummary) -> Result<Self, InvalidDocument> {
        let EncodedSummary { proposal, epoch, profile, policy, threshold, members, committee } =
            encoded;
        let scheme = Scheme::from_fields(profile, committee)?;
        Ok(Self { proposal, epoch, scheme, policy, threshold, members })
    }
}

impl CeremonySummary {
    pub fn new(proposal: &Proposal, proposal_hash: ProposalId) -> Self {
        Self {
            proposal: proposal_hash,
            epoch: proposal.epoch,
            scheme: proposal.scheme,
            policy: proposal.policy.clone(),
            threshold: proposal.threshold,
            members: proposal.members.clone(),
        }
    }

    /// Returns true if the two summaries differ at most in `proposal` and `epoch`.
    pub fn has_same_terms(&self, other: &Self) -> bool {
        *self == Self { proposal: self.proposal, epoch: self.epoch, ..other.clone() }
    }

    /// Iterates over the members, followed by the daemons of the committee.
    pub fn iter_daemons(&self) -> impl Iterator<Item = Fingerprint> {
        let committee = self.scheme.iter_committee_daemons();
        self.members.iter().map(|participant| participant.key).chain(committee)
    }
}
