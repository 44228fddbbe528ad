//! The roles and the generations of a committee's parties.

use manyseal_charter::{Committee, CommitteePosition};
use manyseal_identity::{CharterHash, Party};

use crate::relay::{Connections, EnclaveRequirement, Generation};

/// The generations of all parties of a committee. If they change, the committee may have lost the
/// commands and the input shares that it had.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct CommitteeGeneration([Generation; 3]);

impl CommitteeGeneration {
    /// Returns `None` unless every party of `committee` is available under `charter`.
    pub(super) fn from_connections(
        connections: &Connections,
        committee: Committee,
        charter: CharterHash,
    ) -> Option<Self> {
        let enclave = EnclaveRequirement::for_committee(committee);
        let [first, second, third] =
            committee.to_parties().map(|party| connections.get_generation(party, charter, enclave));
        Some(Self([first?, second?, third?]))
    }
}

pub(super) fn is_party(committee: Committee, party: Party) -> bool {
    committee.find_position(party).is_some()
}

/// The leader is the only party that reports input shares and pool sizes.
pub(super) fn is_leader(committee: Committee, party: Party) -> bool {
    committee.get_leader() == party
}

/// The MAC key holders are the only parties that can identify an invalid input share.
pub(super) fn is_mac_key_holder(committee: Committee, party: Party) -> bool {
    committee.find_position(party).is_some_and(CommitteePosition::is_mac_key_holder)
}
