//! The state that each host publishes with its lease.
//!
//! The encoding is positional, so the order of the fields in these types is part of the format.

use std::collections::{BTreeMap, BTreeSet};

use manyseal_charter::Scheme;
use manyseal_identity::{Fingerprint, JobId};
use manyseal_threshold::ExclusionReason;
use serde::{Deserialize, Serialize};

use crate::store::{HostNumber, HostRecord, StoredKey, Subscription};

/// Another host that holds a lease.
pub(crate) struct Peer {
    pub number: HostNumber,
    /// The address from which it connects to the database.
    pub address: Option<String>,
    pub state: HostState,
}

/// What a host publishes at each lease renewal, twice a second.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct HostState {
    pub presence: Presence,
    /// The host's long-running sessions and ceremonies, so that any host can report what they wait for.
    pub jobs: BTreeMap<JobId, JobStatus>,
    pub subscriptions: Vec<Subscription>,
}

/// The parties that are connected to one host.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Presence {
    pub has_enclave: bool,
    pub connected: BTreeSet<Fingerprint>,
    /// The connected daemons that also have a channel to the enclave.
    pub online: BTreeSet<Fingerprint>,
}

/// The in-memory progress of a session or a ceremony.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct JobStatus {
    pub is_running: bool,
    /// The members that have sent their input share or, in a ceremony, stored their new share.
    pub responded: Vec<Fingerprint>,
    /// The members that cannot take part, with the reason for each.
    pub exclusions: BTreeMap<Fingerprint, ExclusionReason>,
    /// The same for the committee's parties.
    pub party_exclusions: BTreeMap<Fingerprint, ExclusionReason>,
}

/// What a host can do for a key with the parties that are connected to it, in ascending order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Capability {
    Unavailable,
    /// The key's committee is connected, and can collect input shares as the members connect.
    CanCollectShares,
    CanSign,
}

impl From<HostRecord> for Peer {
    /// A state that cannot be decoded counts as empty.
    fn from(record: HostRecord) -> Self {
        let state = manyseal_wire::decode_frame(&record.encoded_state).unwrap_or_default();
        Self { number: record.number, address: record.address, state }
    }
}

impl Presence {
    pub(crate) fn get_capability(&self, key: &StoredKey) -> Capability {
        let scheme = key.record.scheme;
        let available = if scheme.needs_enclave() { &self.online } else { &self.connected };
        let available_member_count = (key.record.members.iter())
            .filter(|member| {
                available.contains(&member.key) && !key.faulty_members.contains(&member.key)
            })
            .count();
        if !scheme.iter_committee_daemons().all(|party| available.contains(&party)) {
            Capability::Unavailable
        } else if available_member_count >= key.record.threshold {
            Capability::CanSign
        } else {
            match scheme {
                Scheme::P1 => Capability::Unavailable,
                Scheme::P3(_) | Scheme::P2(_) => Capability::CanCollectShares,
            }
        }
    }
}
