//! The replicated secret sharing of a member's key share among the committee.

use manyseal_charter::CommitteePosition;
use manyseal_engine::{Neighbour, Prf, SharedVector};
use manyseal_identity::Digest;
use manyseal_mldsa::{Level, NttVector};
use serde::{Deserialize, Serialize};

use crate::{InstanceId, Randomness, Seed};

/// The index of the additive share that is sent as a vector.
const EXPLICIT_SHARE_INDEX: usize = 2;

/// The two additive shares that one party receives. Additive shares 0 and 1 are pseudorandom pads,
/// which are sent as seeds, and share 2 is the key share minus both pads. Each party therefore
/// lacks one uniform share, and a signer sends only two vectors.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReplicatedShare(pub(crate) [AdditiveShare; 2]);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum AdditiveShare {
    Seeded(Seed),
    Explicit(NttVector),
}

impl ReplicatedShare {
    /// Returns a fresh sharing of `share` for `instance_id`, indexed by party position.
    pub(crate) fn split_share(
        mut share: NttVector,
        instance_id: InstanceId,
        rng: &mut Randomness,
    ) -> [Self; 3] {
        let [zeroth, first] = [(); 2].map(|()| AdditiveShare::Seeded(Seed::random(rng)));
        for pad in [&zeroth, &first] {
            share -= &pad.to_vector(instance_id, share.poly_count());
        }
        let additive_shares = [zeroth, first, AdditiveShare::Explicit(share)];
        [0, 1, 2].map(|n| {
            Self([
                additive_shares[n].clone(),
                additive_shares[Neighbour::Next.get_position(n)].clone(),
            ])
        })
    }

    pub(crate) fn is_well_formed(&self, position: CommitteePosition, level: Level) -> bool {
        let share_indices =
            [position.to_index(), Neighbour::Next.get_position(position.to_index())];
        self.0.iter().zip(share_indices).all(|(additive_share, share_index)| match additive_share {
            AdditiveShare::Seeded(_) => share_index != EXPLICIT_SHARE_INDEX,
            AdditiveShare::Explicit(vector) => {
                share_index == EXPLICIT_SHARE_INDEX && vector.poly_count() == level.l()
            }
        })
    }

    /// Returns a hash of each additive share. Each hash may be sent only to the neighbour that
    /// holds the same share.
    pub(crate) fn compute_hashes(&self, context: Digest) -> [Digest; 2] {
        self.0.each_ref().map(|additive_share| match additive_share {
            AdditiveShare::Seeded(seed) => {
                Digest::compute_tagged_digest("part", &[&context.0, &*seed.0])
            }
            AdditiveShare::Explicit(vector) => {
                Digest::compute_tagged_digest("part", &[&context.0, &vector.to_bytes()])
            }
        })
    }

    pub(crate) fn to_shared_vector(&self, instance_id: InstanceId, level: Level) -> SharedVector {
        SharedVector(
            self.0
                .each_ref()
                .map(|additive_share| additive_share.to_vector(instance_id, level.l())),
        )
    }
}

impl AdditiveShare {
    fn to_vector(&self, instance_id: InstanceId, poly_count: usize) -> NttVector {
        match self {
            Self::Seeded(seed) => {
                Prf::new(&Seed::derive_seed("pad", instance_id.to_digest(), [seed]).0)
                    .sample_vector(poly_count)
            }
            Self::Explicit(vector) => vector.clone(),
        }
    }
}
