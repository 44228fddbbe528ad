//! The three parties that compute the signatures of a P3+ or P2 key.

use manyseal_identity::{Fingerprint, Party};
use serde::{Deserialize, Serialize};

/// Three computing parties, none of which can learn the key alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Committee {
    /// The parties that hold the MAC keys, which detect an incorrect share. The first is the leader.
    #[serde(rename = "keepers")]
    pub mac_key_holders: [Fingerprint; 2],
    /// The third party, or `None` for the enclave. A committee has at most one enclave, because an
    /// attack on one enclave would also compromise a second.
    #[serde(rename = "third")]
    pub third_daemon: Option<Fingerprint>,
}

impl Committee {
    /// Returns the parties, ordered by position.
    pub fn to_parties(&self) -> [Party; 3] {
        let [first, second] = self.mac_key_holders.map(Party::Daemon);
        [first, second, self.third_daemon.map_or(Party::Enclave, Party::Daemon)]
    }

    pub fn has_enclave(&self) -> bool {
        self.third_daemon.is_none()
    }

    pub fn get_party(&self, position: CommitteePosition) -> Party {
        self.to_parties()[position.to_index()]
    }

    pub fn get_leader(&self) -> Party {
        self.get_party(CommitteePosition::Leader)
    }

    pub fn find_position(&self, party: Party) -> Option<CommitteePosition> {
        CommitteePosition::ALL.into_iter().find(|&position| self.get_party(position) == party)
    }

    pub fn iter_daemons(&self) -> impl Iterator<Item = Fingerprint> + Clone + use<> {
        self.mac_key_holders.into_iter().chain(self.third_daemon)
    }
}

/// A party's position on its committee, which determines its additive shares and its duties.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommitteePosition {
    /// Opens sessions and proposes operations. The leader is also the first MAC key holder.
    Leader,
    SecondMacKeyHolder,
    /// The enclave or a daemon. This party holds no MAC key.
    ThirdParty,
}

impl CommitteePosition {
    /// The positions, ordered by index.
    pub const ALL: [Self; 3] = [Self::Leader, Self::SecondMacKeyHolder, Self::ThirdParty];

    /// Returns the index into [`Committee::to_parties`], which is also the engine's position.
    pub fn to_index(self) -> usize {
        self as usize
    }

    pub fn is_leader(self) -> bool {
        self == Self::Leader
    }

    pub fn is_mac_key_holder(self) -> bool {
        self != Self::ThirdParty
    }
}
