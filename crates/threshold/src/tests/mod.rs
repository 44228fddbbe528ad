//! Tests that run every party in a [`crate::simulator::PlaintextSimulator`]. All keys and
//! generators derive from fixed seeds.

mod acvp;
mod approvals;
mod batches;
mod ceremony;
mod committee;
mod distribution;
mod epoch_transition;
mod faults;
mod hosts;
mod network;
mod possession;
mod reshare;
mod schedule;
mod signing;
mod simulation;
mod slots;

use rand::{SeedableRng, rngs::StdRng};

pub(crate) fn create_seeded_rng(seed: u64) -> crate::Randomness {
    crate::Randomness::new(StdRng::seed_from_u64(seed))
}
