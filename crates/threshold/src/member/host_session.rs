//! The state that a member keeps separately for each host. Each host has its own enclave and
//! channels, so no nonce, seed or input share passes between hosts.

use std::collections::BTreeMap;

use manyseal_identity::{Party, ProposalId};

use super::{DkgReceiver, OutgoingMessage, Signer, build_enclave_reply};
use crate::{Randomness, SigningSetId, committee::MpcParty, message::SetReply};

/// The index of a host in a daemon's list of hosts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct HostIndex(pub usize);

impl HostIndex {
    /// The only host of a daemon that has one host.
    pub const FIRST: Self = Self(0);
}

/// A member's protocol state for one host. A function that receives one `HostSession` cannot reach
/// the state of another host.
pub(super) struct HostSession {
    pub sets: BTreeMap<SigningSetId, Signer>,
    pub dkg_receivers: BTreeMap<ProposalId, DkgReceiver>,
    pub mpc_party: MpcParty,
}

impl HostSession {
    /// Creates one session for each of `host_count` hosts. The sessions divide the abort rate limit
    /// between them.
    pub fn create_all(host_count: usize, own_id: Party, rng: &Randomness) -> Vec<Self> {
        let create_session = |_| Self {
            sets: BTreeMap::new(),
            dkg_receivers: BTreeMap::new(),
            mpc_party: MpcParty::new(own_id, rng.clone(), host_count),
        };
        (0..host_count).map(create_session).collect()
    }

    /// Erases the state of `set`, and returns the reply that reports the set as closed.
    pub fn close_set(&mut self, set: SigningSetId) -> OutgoingMessage {
        self.sets.remove(&set);
        build_enclave_reply(set, SetReply::Closed)
    }
}
