//! Agreement on the secret that a party shares with one neighbour.

use manyseal_engine::Neighbour;
use manyseal_identity::Digest;

use super::message::ExecutionLane;
use crate::{MpcSessionId, Randomness, Seed};

pub(super) enum PairwiseKeyAgreement {
    Pending {
        local: Seed,
        is_sent: bool,
        remote: Option<Seed>,
    },
    /// One chain key for each lane, ratcheted for every operation. The current state therefore
    /// reveals nothing about consumed presignatures or previously dealt keys.
    Established([Seed; 2]),
}

impl PairwiseKeyAgreement {
    pub(super) fn new(rng: &mut Randomness) -> Self {
        Self::Pending { local: Seed::random(rng), is_sent: false, remote: None }
    }

    pub(super) fn has_remote_share(&self) -> bool {
        !matches!(self, Self::Pending { remote: None, .. })
    }

    /// Stores the neighbour's first `seed_share`, and ignores later ones.
    pub(super) fn store_remote_share(&mut self, seed_share: Seed) {
        if let Self::Pending { remote, .. } = self {
            remote.get_or_insert(seed_share);
        }
    }

    /// Returns the local seed share, or `None` if that share was already returned for sending.
    pub(super) fn take_local_share(&mut self) -> Option<Seed> {
        let Self::Pending { local, is_sent, .. } = self else { return None };
        if *is_sent {
            return None;
        }
        *is_sent = true;
        Some(local.clone())
    }

    /// Replaces the seed shares with the chain keys, if both shares have been exchanged.
    pub(super) fn derive_chain_keys(&mut self, session_id: MpcSessionId, neighbour: Neighbour) {
        if let Self::Pending { local, is_sent: true, remote: Some(remote) } = &*self {
            let seed_shares =
                if neighbour == Neighbour::Next { [local, remote] } else { [remote, local] };
            *self = Self::Established(
                ["signing lane", "background lane"]
                    .map(|lane| Seed::derive_seed(lane, session_id.to_digest(), seed_shares)),
            );
        }
    }

    /// Returns the PRF key for `operation_id`, and ratchets the chain key of `lane`.
    pub(super) fn derive_next_key(&mut self, lane: ExecutionLane, operation_id: Digest) -> Seed {
        let Self::Established(chains) = self else {
            unreachable!("an operation starts only in an open session")
        };
        let chain = &mut chains[lane as usize];
        let key = Seed::derive_seed("committee stream", operation_id, [&*chain]);
        *chain = Seed::derive_seed("committee chain", Digest([0; 32]), [&*chain]);
        key
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn derives_distinct_keys_for_repeated_operation() {
        let mut agreement = PairwiseKeyAgreement::new(&mut crate::create_system_rng());
        let id = Digest([1; 32]);
        agreement.store_remote_share(Seed::default());
        agreement.take_local_share();
        agreement.derive_chain_keys(id.into(), Neighbour::Next);
        let lanes = [
            ExecutionLane::Signing,
            ExecutionLane::Signing,
            ExecutionLane::Background,
            ExecutionLane::Background,
        ];
        assert_eq!(
            std::collections::BTreeSet::from(
                lanes.map(|lane| *agreement.derive_next_key(lane, id).0)
            )
            .len(),
            4
        );
    }
}
