//! Tests the three private-sum protocols with honest and malicious hosts.

mod assisted;
mod cohorts;
mod files;
mod homomorphic;
mod homomorphic_collusion;
mod privacy;
mod ramp;
mod ramp_collusion;

use std::collections::BTreeSet;

use jiff::Timestamp;
use manyseal_sums::{Contributor, Error, ProtocolError, RoundResult, VerifiedTotal};
use manyseal_testbed::sums::{CohortFixture, RecordingTransport, create_seeded_rng};

fn send_vector(
    fixture: &CohortFixture,
    contributor_index: usize,
    round_number: u32,
    values: &[i64],
    transport: &mut RecordingTransport,
) -> Result<(), Error> {
    let mut contributor =
        Contributor::new(fixture.cohort.clone(), fixture.keys[contributor_index].clone(), 1)?;
    contributor
        .contribute_vector(
            round_number,
            fixture.encode_values(values),
            transport,
            &mut BTreeSet::new(),
            &mut create_seeded_rng(contributor_index as u64),
            Timestamp::now(),
        )
        .map(drop)
}

fn send_vectors(
    fixture: &CohortFixture,
    contributor_indices: &[usize],
    round_number: u32,
    transport: &mut RecordingTransport,
) {
    contributor_indices.iter().for_each(|&contributor_index| {
        send_vector(
            fixture,
            contributor_index,
            round_number,
            &fixture.generate_values(contributor_index, round_number),
            transport,
        )
        .unwrap()
    });
}

fn verify_result(
    fixture: &CohortFixture,
    round_result: &RoundResult,
    round_number: u32,
) -> Result<VerifiedTotal, ProtocolError> {
    round_result.verify_total(&fixture.cohort, round_number, &mut create_seeded_rng(9))
}

fn add_to_total(round_result: &mut RoundResult, position: usize, offset: i64) {
    let mut total = round_result.total.to_vec();
    let word = &mut total.as_chunks_mut().0[position];
    *word = i64::from_le_bytes(*word).wrapping_add(offset).to_le_bytes();
    round_result.total = total.into();
}

#[track_caller]
fn unwrap_protocol_error<T: std::fmt::Debug>(result: &Result<T, Error>) -> ProtocolError {
    match result {
        Err(Error::Protocol(error)) => *error,
        other => panic!("{other:?}"),
    }
}
