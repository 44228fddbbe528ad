//! The steps that key generation, import and resharing have in common, in every profile.
//!
//! Each holder of an additive share of s1 deals a fresh Shamir sharing of that share, and each
//! member sums the shares that it receives. The enclave or the committee then verifies the new
//! shares and creates the key record, and the members store and sign the record.

mod enclave_dealer;

use std::sync::Arc;

use bytes::Bytes;
pub(crate) use enclave_dealer::EnclaveDealer;
#[cfg(test)]
pub(crate) use enclave_dealer::INJECTED_KEY_SEED;
use manyseal_charter::{Ceremony, Document, Proposal, Refusal, Scheme};
use manyseal_identity::{Digest, Fingerprint, Party, ProposalId};
use manyseal_mldsa::{FullPublicKey, NttVector};
use serde::{Deserialize, Serialize};

use crate::{
    KeyRecord, Randomness,
    committee::{PartyOutput, PeerMessage, message::DkgMessage},
    shamir,
};

/// One attempt to execute a proposal. Only `document` is authenticated; the host chooses the rest.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CeremonyRun {
    pub document: Document,
    pub nonce: Digest,
    /// Present only in a reshare.
    pub previous: Option<ReshareSource>,
}

/// The sharing that a reshare replaces.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReshareSource {
    /// The encoded key record.
    pub record: Bytes,
    /// The T members of `record` that deal.
    pub dealers: Vec<Fingerprint>,
}

/// The validated parameters of a [`CeremonyRun`].
pub(crate) struct CeremonyParams {
    pub proposal_hash: ProposalId,
    /// Every message carries this id, so that shares from runs with different dealers are never
    /// combined.
    pub run_id: Digest,
    pub proposal: Proposal,
    pub previous: Option<KeyRecord>,
    /// The public key, or `None` if the ceremony has yet to generate the key.
    pub key: Option<Arc<FullPublicKey>>,
    pub dealers: Vec<Party>,
}

impl CeremonyRun {
    /// Creates the run for a generation or an import, which has no previous record.
    pub fn from_document(document: Document) -> Self {
        Self { nonce: document.compute_hash(), document, previous: None }
    }

    pub(crate) fn parse_params(&self) -> Result<CeremonyParams, Refusal> {
        let proposal = Proposal::from_document(&self.document).map_err(|_| Refusal::Malformed)?;
        let (previous, key, dealers) = match (&proposal.ceremony, &self.previous) {
            (Ceremony::Generate, None) => (None, None, list_enrollers(&proposal)),
            (Ceremony::Import { rho, t, owner }, None) => {
                let key = NttVector::from_bytes(&t.0)
                    .and_then(|t| FullPublicKey::new(proposal.level, rho.0, t));
                (
                    None,
                    Some(key.map_err(|_| Refusal::Malformed)?),
                    vec![Party::Daemon(owner.fingerprint())],
                )
            }
            (Ceremony::Reshare { record, .. }, Some(ReshareSource { record: bytes, dealers })) => {
                let previous = KeyRecord::from_bytes(bytes).ok();
                let previous = previous.filter(|old| {
                    old.compute_hash() == *record && is_valid_reshare(old, &proposal, dealers)
                });
                let previous = previous.ok_or(Refusal::RecordMismatch)?;
                let key = previous.expand_public_key().map_err(|_| Refusal::RecordMismatch)?;
                (
                    Some(previous),
                    Some(key),
                    dealers.iter().map(|&dealer| Party::Daemon(dealer)).collect(),
                )
            }
            _ => return Err(Refusal::Malformed),
        };
        let proposal_hash = self.document.proposal_id();
        let encoded_dealers =
            postcard::to_vec(&dealers).expect("`Party` serialization is infallible");
        let run_id = Digest::compute_tagged_digest(
            "run",
            &[&proposal_hash.0, &self.nonce.0, &encoded_dealers],
        );
        Ok(CeremonyParams {
            proposal_hash,
            run_id,
            proposal,
            previous,
            key: key.map(Arc::new),
            dealers,
        })
    }
}

/// Returns true if `proposal` keeps the key, level, profile and policy of `old`, has a later epoch,
/// and `dealers` are exactly T distinct members of `old`.
fn is_valid_reshare(old: &KeyRecord, proposal: &Proposal, dealers: &[Fingerprint]) -> bool {
    let matching_members =
        old.members.iter().filter(|participant| dealers.contains(&participant.key));
    proposal.get_key_id() == Some(old.compute_key_id())
        && old.level == proposal.level
        && old.scheme.profile() == proposal.scheme.profile()
        && old.policy == proposal.policy
        && old.epoch < proposal.epoch
        && dealers.len() == old.threshold
        && matching_members.count() == old.threshold
}

/// Returns the parties that verify the new shares and create the record: the committee, or the
/// enclave in P1.
pub fn list_enrollers(proposal: &Proposal) -> Vec<Party> {
    match proposal.scheme {
        Scheme::P1 => vec![Party::Enclave],
        Scheme::P3(committee) | Scheme::P2(committee) => committee.to_parties().into(),
    }
}

impl CeremonyParams {
    /// Sends each new member a Shamir share of `additive_share`, which is an additive share of s1.
    pub(crate) fn deal_shares(
        &self,
        additive_share: &NttVector,
        rng: &mut Randomness,
        output: &mut PartyOutput,
    ) {
        let Proposal { threshold, members, .. } = &self.proposal;
        for (participant, share) in members.iter().zip(shamir::deal_shares(
            additive_share,
            *threshold,
            &shamir::collect_indices(members),
            rng,
        )) {
            let peer_message = PeerMessage::Ceremony {
                proposal_id: self.proposal_hash,
                message: DkgMessage::Share { run_id: self.run_id, share },
            };
            output.messages.push((Party::Daemon(participant.key), peer_message));
        }
    }
}

/// Returns the public key and NTT(s1), or `None` unless `shares` has at least T shares of `record`
/// and all of those shares are correct.
pub fn reconstruct_secret(
    record: &KeyRecord,
    shares: &[(Fingerprint, NttVector)],
) -> Option<(FullPublicKey, NttVector)> {
    let matching_members = record.members.iter().filter_map(|participant| {
        Some((
            participant.index,
            shares.iter().find(|(member, _)| *member == participant.key)?.1.clone(),
        ))
    });
    let (indices, shares): (Vec<_>, Vec<_>) = matching_members.unzip();
    if indices.len() < record.threshold {
        return None;
    }
    let s1 = shamir::reconstruct_secret(record.threshold, &indices, &shares)?;
    record.expand_public_key().ok().filter(|key| key.has_secret(&s1)).map(|key| (key, s1))
}
