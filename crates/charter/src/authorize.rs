//! The checks that a member makes before it contributes to a signature or a ceremony.

use std::ops::Deref;

use jiff::{SignedDuration, Timestamp};
use manyseal_identity::{KeyId, ProposalId, RequestId};

use crate::{
    Ceremony, Charter, CharterTerms, Document, KeyPolicy, Name, Proposal, Refusal, Request,
    RequestParams, request::ValidityWindow,
};

/// Proof that a request is from a requester who may use the key, valid until the request's window
/// closes. The key's rules have not been evaluated yet.
#[derive(Debug)]
pub struct AdmittedRequest {
    hash: RequestId,
    window: ValidityWindow,
    charter_expires_at: Timestamp,
}

/// Proof that a quorum of administrators endorsed a proposal under this charter, or that the
/// proposal is a reshare that the policy's refresh schedule may cover.
#[derive(Debug)]
pub struct ApprovedProposal {
    proposal: Proposal,
    hash: ProposalId,
    schedule: Option<SignedDuration>,
}

impl CharterTerms {
    /// Returns the policy named `policy` if it allows the requester and the payload type in
    /// `params`.
    pub fn find_allowing_policy(
        &self,
        params: &RequestParams,
        policy: &Name,
    ) -> Result<&KeyPolicy, Refusal> {
        let policy = self.policies.get(policy).ok_or(Refusal::UnknownPolicy)?;
        if !policy.requesters.contains(&params.requester) {
            return Err(Refusal::RequesterNotAllowed);
        }
        if params.payloads.has_mu() && !policy.allow_mu {
            return Err(Refusal::MuNotAllowed);
        }
        Ok(policy)
    }

    /// Runs the policy and window checks of [`Charter::admit_request`], which need no signature.
    pub fn check_unsigned(
        &self,
        params: &RequestParams,
        policy: &Name,
        now: Timestamp,
    ) -> Result<(), Refusal> {
        self.find_allowing_policy(params, policy)?;
        check_window(params.to_window(), self.expires_at, now)
    }
}

impl Charter {
    /// Verifies `signature`, and checks `request` against the key with id `key` and its `policy`.
    pub fn admit_request(
        &self,
        request: &Request,
        signature: &[u8],
        key: KeyId,
        policy: &Name,
        now: Timestamp,
    ) -> Result<AdmittedRequest, Refusal> {
        let requester = self.requesters.get(&request.requester).ok_or(Refusal::UnknownRequester)?;
        if !requester.verify_signature(request.bytes(), signature) {
            return Err(Refusal::BadSignature);
        }
        if request.key != key {
            return Err(Refusal::UnknownKey);
        }
        self.check_unsigned(request, policy, now)?;
        Ok(AdmittedRequest {
            hash: request.hash(),
            window: request.to_window(),
            charter_expires_at: self.expires_at,
        })
    }

    /// Checks the proposal in `document` against this charter. A reshare without a quorum is
    /// accepted only if its policy has a refresh schedule.
    pub fn approve_proposal(
        &self,
        document: &Document,
        now: Timestamp,
    ) -> Result<ApprovedProposal, Refusal> {
        let proposal = Proposal::from_document(document).map_err(|_| Refusal::Malformed)?;
        if proposal.charter != self.hash() {
            return Err(Refusal::CharterMismatch);
        }
        let policy = self.policies.get(&proposal.policy);
        let schedule = match (self.require_quorum(document), &proposal.ceremony) {
            (Ok(()), _) => None,
            (Err(refusal), Ceremony::Reshare { .. }) => {
                Some(policy.and_then(KeyPolicy::get_refresh_interval).ok_or(refusal)?)
            }
            (Err(refusal), _) => return Err(refusal),
        };
        let window = ValidityWindow { issued_at: None, expires_at: proposal.expires_at };
        check_window(window, self.expires_at, now)?;
        // A key can be retired even if its policy or its members are no longer in the charter.
        if matches!(proposal.ceremony, Ceremony::Retire { .. }) {
            return Ok(ApprovedProposal { proposal, hash: document.proposal_id(), schedule });
        }
        policy.ok_or(Refusal::UnknownPolicy)?;
        if proposal.members.iter().any(|participant| self.find_member(participant.key).is_none()) {
            return Err(Refusal::UnknownMember);
        }
        self.check_committee(proposal.scheme)?;
        Ok(ApprovedProposal { proposal, hash: document.proposal_id(), schedule })
    }
}

fn check_window(
    window: ValidityWindow,
    charter_expires_at: Timestamp,
    now: Timestamp,
) -> Result<(), Refusal> {
    if now >= charter_expires_at {
        Err(Refusal::CharterExpired { expires_at: charter_expires_at, now })
    } else {
        window.check_time(now)
    }
}

impl AdmittedRequest {
    pub fn hash(&self) -> RequestId {
        self.hash
    }

    /// Checks the window again at `now`. A request can take several rounds, and the host controls
    /// the delay between them.
    pub fn check_window(&self, now: Timestamp) -> Result<(), Refusal> {
        check_window(self.window, self.charter_expires_at, now)
    }
}

impl ApprovedProposal {
    /// Returns the refresh interval if the proposal lacks a quorum of endorsements. Such a proposal
    /// is valid only if it changes nothing but the shares, and the shares are at least that old.
    pub fn schedule(&self) -> Option<SignedDuration> {
        self.schedule
    }

    pub fn hash(&self) -> ProposalId {
        self.hash
    }
}

impl Deref for ApprovedProposal {
    type Target = Proposal;

    fn deref(&self) -> &Proposal {
        &self.proposal
    }
}
