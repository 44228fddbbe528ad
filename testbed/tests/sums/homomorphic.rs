use manyseal_sums::{Contributor, Message, Payloads, Protocol, ProtocolError, RoundResult, Step};
use manyseal_testbed::sums::{CohortFixture, CohortSize, Interceptor, RoundReport, run_round};

use crate::{add_to_total, unwrap_protocol_error, verify_result};

/// Creates a cohort of three contributors that tolerates one colluder.
fn create_fixture(length: usize, bound: i64) -> CohortFixture {
    CohortFixture::new(
        Protocol::Homomorphic,
        CohortSize { contributor_count: 3, length },
        |params| {
            params.colluder_count = 1;
            params.bound = bound.into();
        },
    )
}

#[track_caller]
fn assert_expected_totals(fixture: &CohortFixture, round_report: &RoundReport, round: u32) {
    for result in &round_report.results {
        assert_eq!(
            result.as_ref().unwrap().as_ref().unwrap().total.units,
            fixture.compute_expected_total(&[0, 1, 2], round)
        );
    }
}

#[test]
fn computes_exact_totals_with_one_seed_agreement_per_16_rounds() {
    let fixture = create_fixture(301, ((1 << 29) - 1) / 3);
    let mut contributors = fixture.create_contributors();
    let step_counts = (1..=19).map(|round| {
        if round == 19 {
            contributors[1] =
                Contributor::new(fixture.cohort.clone(), fixture.keys[1].clone(), 1).unwrap();
        }
        let round_report = run_round(&fixture, &mut contributors, round, &());
        assert_expected_totals(&fixture, &round_report, round);
        round_report.messages.len()
    });
    assert_eq!(Vec::from_iter(step_counts), [&[10][..], &[3; 15], &[10, 3, 10]].concat());
}

#[test]
fn computes_exact_dithered_total_and_hides_it_from_host() {
    let fixture = create_fixture(9000, ((1 << 28) - 1) / 3);
    let round_report = run_round(&fixture, &mut fixture.create_contributors(), 1, &());
    assert_expected_totals(&fixture, &round_report, 1);
    let round_result = round_report.round_result.unwrap();
    let host_values =
        round_result.total.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word) as i32 >> 3);
    assert!(
        host_values
            .zip(fixture.compute_expected_total(&[0, 1, 2], 1))
            .filter(|(host_value, total)| (i64::from(*host_value) - total).abs() < 9)
            .count()
            < 2
    );
    assert_eq!(verify_result(&fixture, &round_result, 1).unwrap_err(), ProtocolError::NoProof);
}

struct TotalOffsetInterceptor(i64);

impl Interceptor for TotalOffsetInterceptor {
    fn alter_masked_total(&self, _: usize, round_result: &mut RoundResult) {
        add_to_total(round_result, 1, self.0)
    }
}

#[test]
fn refuses_altered_total() {
    let fixture = create_fixture(4, 9);
    let mut contributors = fixture.create_contributors();
    for (round, offset) in (1..).zip([1, 4, (1 << 61) - 1]) {
        assert!(
            run_round(&fixture, &mut contributors, round, &TotalOffsetInterceptor(offset))
                .results
                .iter()
                .all(|result| unwrap_protocol_error(result) == ProtocolError::WrongTotal)
        );
    }
}

/// Alters the messages that contributor 0 receives in one step. Contributor 2 is the colluder.
struct ColluderInterceptor<'a> {
    fixture: &'a CohortFixture,
    step: Step,
    mutation: MessageMutation,
}

type MessageMutation = fn(&CohortFixture, &mut Vec<Message>);

impl Interceptor for ColluderInterceptor<'_> {
    fn alter_delivered_messages(
        &self,
        contributor_index: usize,
        step: Step,
        messages: &mut Vec<Message>,
    ) {
        if contributor_index == 0 && step == self.step {
            (self.mutation)(self.fixture, messages);
        }
    }
}

/// Signs `metadata` and the payload of `message` with the key of contributor 2.
fn sign_as_colluder(
    fixture: &CohortFixture,
    message: &Message,
    metadata: &impl serde::Serialize,
    payload_count: usize,
) -> Message {
    let signed = Message::new_signed(
        &fixture.keys[2],
        fixture.get_round_id(1),
        message.header.step,
        metadata,
        Payloads { bytes: message.payload.repeat(payload_count), count: payload_count },
    );
    Message { header: signed.header, payload: message.payload.clone() }
}

#[test]
fn refuses_total_when_contributors_have_different_seed_sums() {
    let fixture = create_fixture(4, 9);
    let other_share: MessageMutation =
        |fixture, messages| messages[2] = sign_as_colluder(fixture, &messages[1], &(), 1);
    let colluder =
        ColluderInterceptor { fixture: &fixture, step: Step::Switch, mutation: other_share };
    let round_report = run_round(&fixture, &mut fixture.create_contributors(), 1, &colluder);
    assert!(
        round_report
            .results
            .iter()
            .all(|result| unwrap_protocol_error(result) == ProtocolError::Disagreement)
    );
}

#[test]
fn refuses_next_round_after_differing_totals() {
    let fixture = create_fixture(4, 9);
    let mut contributors = fixture.create_contributors();
    run_round(&fixture, &mut contributors, 1, &());
    let other_total = |fixture: &CohortFixture, messages: &mut Vec<Message>| {
        let metadata = (None::<()>, Some((1_u32, Some([7_u8; 32]))));
        messages[2] = Message::new_signed(
            &fixture.keys[2],
            fixture.get_round_id(2),
            Step::Offer,
            &metadata,
            Payloads::default(),
        );
    };
    let round_report = run_round(
        &fixture,
        &mut contributors,
        2,
        &ColluderInterceptor { fixture: &fixture, step: Step::Offer, mutation: other_total },
    );
    assert_eq!(unwrap_protocol_error(&round_report.results[0]), ProtocolError::Disagreement);
}

#[test]
fn refuses_next_round_after_partially_delivered_total() {
    let fixture = create_fixture(4, 9);
    let mut contributors = fixture.create_contributors();
    let without_keys = ColluderInterceptor {
        fixture: &fixture,
        step: Step::Reveal,
        mutation: |_, messages| messages.clear(),
    };
    assert!(run_round(&fixture, &mut contributors, 1, &without_keys).results[0].is_err());
    let round_report = run_round(&fixture, &mut contributors, 2, &());
    assert!(
        round_report
            .results
            .iter()
            .all(|result| unwrap_protocol_error(result) == ProtocolError::Disagreement)
    );
    contributors[0] = fixture.create_contributors().remove(0);
    assert_expected_totals(&fixture, &run_round(&fixture, &mut contributors, 3, &()), 3);
}

#[test]
fn withholds_switch_share_after_inconsistent_messages() {
    let fixture = create_fixture(4, 9);
    let cases: [(_, MessageMutation, _); 5] = [
        (
            Step::Keys,
            |_, messages| _ = messages.pop(),
            ProtocolError::TooFewContributors { present: 2, minimum: 3 },
        ),
        (
            Step::Shares,
            |fixture, messages| {
                messages[2] = sign_as_colluder(fixture, &messages[2], &vec![0_u8; 16 << 13], 3)
            },
            ProtocolError::CommitmentMismatch,
        ),
        (
            Step::Set,
            |fixture, messages| {
                messages[2] = sign_as_colluder(fixture, &messages[2], &[7_u8; 32], 0)
            },
            ProtocolError::Disagreement,
        ),
        (
            Step::Ciphertext,
            |fixture, messages| messages[2] = sign_as_colluder(fixture, &messages[1], &(), 1),
            ProtocolError::CommitmentMismatch,
        ),
        (
            Step::Confirm,
            |fixture, messages| {
                messages[2] = sign_as_colluder(fixture, &messages[2], &[7_u8; 32], 0)
            },
            ProtocolError::Disagreement,
        ),
    ];
    for (step, mutation, expected) in cases {
        let round_report = run_round(
            &fixture,
            &mut fixture.create_contributors(),
            1,
            &ColluderInterceptor { fixture: &fixture, step, mutation },
        );
        assert_eq!(unwrap_protocol_error(&round_report.results[0]), expected, "{step}");
        assert!(
            round_report
                .messages
                .iter()
                .all(|(step, messages)| *step != Step::Switch || !messages.contains_key(&0))
        );
    }
}
