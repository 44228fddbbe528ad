//! The backend that signs with a key, and the parties that a job needs.

use manyseal_charter::{Committee, Participant, Proposal, Scheme, SignedRequest};
use manyseal_identity::{CharterHash, Fingerprint};
use manyseal_threshold::SigningJob;

use crate::{relay::EnclaveRequirement, store::StoredKey};

#[derive(Clone, Copy)]
pub(super) enum SigningBackend {
    /// The enclave coordinates the key's members.
    P1,
    /// This committee signs with the members' input shares, as in P3+ and P2.
    Committee(Committee),
}

/// Returns the backend that signs with `key`. No other function makes this choice.
pub(super) fn select_backend(key: &StoredKey) -> SigningBackend {
    match key.record.scheme {
        Scheme::P1 => SigningBackend::P1,
        Scheme::P3(committee) | Scheme::P2(committee) => SigningBackend::Committee(committee),
    }
}

/// Builds the message that asks a party or a member to work on `request`, in any backend.
pub(super) fn build_signing_job(
    key: &StoredKey,
    request: SignedRequest,
    charter: CharterHash,
) -> SigningJob {
    let record = key.encoded_record.clone();
    SigningJob { request, record, charter, excluded: key.faulty_members.clone() }
}

/// The parties that a job needs.
#[derive(Clone, Copy)]
pub(super) struct RequiredParties<'a> {
    /// The members that the job can use.
    pub members: &'a [Participant],
    /// The number of `members` that the job needs.
    pub required_count: usize,
    /// The job needs every party of this committee.
    pub committee: Option<Committee>,
    pub enclave: EnclaveRequirement,
}

impl<'a> RequiredParties<'a> {
    fn new(members: &'a [Participant], count: usize, scheme: Scheme) -> Self {
        let enclave = match scheme {
            Scheme::P1 => EnclaveRequirement::Required,
            Scheme::P3(committee) | Scheme::P2(committee) => {
                EnclaveRequirement::for_committee(committee)
            }
        };
        Self { members, required_count: count, committee: scheme.committee(), enclave }
    }

    pub(super) fn for_signing(key: &'a StoredKey) -> Self {
        Self::new(&key.record.members, key.record.threshold, key.record.scheme)
    }

    /// Returns the requirements of a ceremony, apart from its dealers.
    pub(super) fn for_ceremony(proposal: &'a Proposal) -> Self {
        Self::new(&proposal.members, proposal.members.len(), proposal.scheme)
    }

    /// Returns the requirements on the members of `key` that deal in a reshare.
    pub(super) fn for_dealing(key: &'a StoredKey) -> Self {
        Self { committee: None, enclave: EnclaveRequirement::NotRequired, ..Self::for_signing(key) }
    }

    pub(super) fn iter_members(&self) -> impl Iterator<Item = Fingerprint> + use<'a> {
        self.members.iter().map(|participant| participant.key)
    }

    pub(super) fn iter_committee_daemons(&self) -> impl Iterator<Item = Fingerprint> + use<> {
        self.committee.into_iter().flat_map(|committee| committee.iter_daemons())
    }

    pub(super) fn has_member(&self, daemon: Fingerprint) -> bool {
        self.iter_members().any(|member| member == daemon)
    }

    pub(super) fn needs_enclave(&self) -> bool {
        self.enclave == EnclaveRequirement::Required
    }
}
