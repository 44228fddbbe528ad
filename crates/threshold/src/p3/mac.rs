//! A MAC that detects a wrong input share before any presignature is consumed.
//!
//! The two MAC key holders share secret vectors k, and each has an additive share of ⟨k, ŝᵢ⟩ for
//! every member. A member that does not know k passes the check with a wrong share with a
//! probability of 1/q³.

use std::array;

use manyseal_charter::CommitteePosition;
use manyseal_engine::{Engine, Neighbour, Prf, SharedVector};
use manyseal_mldsa::field;
use serde::{Deserialize, Serialize};
use zeroize::ZeroizeOnDrop;

use crate::Seed;

const REPETITION_COUNT: usize = 3;

pub(crate) type MacTag = [i32; REPETITION_COUNT];

/// The MAC key and the tag shares that a MAC key holder stores for one key record.
#[derive(Clone, Serialize, Deserialize, ZeroizeOnDrop)]
pub struct MacState {
    /// The seed of the vectors k.
    #[zeroize(skip)]
    seed: Seed,
    /// This holder's share of each member's tag, in the order of the record's members.
    tag_shares: Vec<MacTag>,
}

impl MacState {
    /// Returns `None` for the third party. The MAC key holders derive k from the PRF stream
    /// of additive share 1, which that party lacks.
    pub(crate) fn from_enrolled_shares(
        engine: &mut Engine,
        shares: &[SharedVector],
    ) -> Option<Self> {
        let position = CommitteePosition::ALL[engine.position()];
        let other_holder = find_other_mac_key_holder(position)?;
        let mut seed = Seed::default();
        engine.streams()[other_holder as usize].fill_bytes(&mut *seed.0);
        let tag_shares =
            shares.iter().map(|share| compute_tag_share(&seed, position, share)).collect();
        Some(Self { seed, tag_shares })
    }

    /// Returns this holder's share of the difference between the tag of `input_share` and the
    /// enrolled tag. For a correct share the result is the negation of the other holder's result,
    /// so it reveals nothing to that holder.
    pub(crate) fn compute_difference(
        &self,
        position: CommitteePosition,
        member_index: usize,
        input_share: &SharedVector,
    ) -> MacTag {
        let tag_share = compute_tag_share(&self.seed, position, input_share);
        array::from_fn(|n| {
            field::add_q_if_negative(tag_share[n] - self.tag_shares[member_index][n])
        })
    }

    pub(crate) fn is_zero_sum(local: MacTag, remote: MacTag) -> bool {
        local.map(|value| field::add_q_if_negative(-value)) == remote
    }
}

/// Returns the neighbour that holds the same MAC key as the party at `position`, if that party holds one.
pub(crate) fn find_other_mac_key_holder(position: CommitteePosition) -> Option<Neighbour> {
    match position {
        CommitteePosition::Leader => Some(Neighbour::Next),
        CommitteePosition::SecondMacKeyHolder => Some(Neighbour::Previous),
        CommitteePosition::ThirdParty => None,
    }
}

/// The leader's tag share covers additive shares 0 and 1, and the other holder's covers share 2.
fn compute_tag_share(
    seed: &Seed,
    position: CommitteePosition,
    SharedVector([first, second]): &SharedVector,
) -> MacTag {
    let mut sum = second.clone();
    if position.is_leader() {
        sum += first;
    }
    let mut stream = Prf::new(&seed.0);
    array::from_fn(|_| stream.sample_vector(sum.poly_count()).compute_dot_product(&sum))
}
