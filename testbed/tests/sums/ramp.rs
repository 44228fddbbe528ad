use std::sync::OnceLock;

use manyseal_sums::{Message, Payloads, Protocol, ProtocolError, Step};
use manyseal_testbed::sums::{CohortFixture, CohortSize, Interceptor, RoundReport, run_round};

use crate::{add_to_total, unwrap_protocol_error, verify_result};

/// Creates a cohort of 10 contributors with t = 7 and d = 4.
fn create_fixture(bound: i64) -> CohortFixture {
    CohortFixture::new(Protocol::Ramp, CohortSize { contributor_count: 10, length: 11 }, |params| {
        params.minimum = 7;
        params.colluder_count = 3;
        params.bound = bound.into();
    })
}

fn run_first_round(fixture: &CohortFixture, interceptor: &dyn Interceptor) -> RoundReport {
    run_round(fixture, &mut fixture.create_contributors(), 1, interceptor)
}

fn count_reveals(round_report: &RoundReport) -> usize {
    round_report
        .messages
        .iter()
        .filter(|(step, _)| *step == Step::Reveal)
        .map(|(_, messages)| messages.len())
        .sum()
}

struct DropoutInterceptor(&'static [(usize, Step)]);

impl Interceptor for DropoutInterceptor {
    fn should_drop_out(&self, contributor_index: usize, step: Step) -> bool {
        self.0.contains(&(contributor_index, step))
    }
}

struct DeliveryInterceptor<F>(F);

impl<F: Fn(usize, Step, &mut Vec<Message>) + Sync> Interceptor for DeliveryInterceptor<F> {
    fn alter_delivered_messages(
        &self,
        contributor_index: usize,
        step: Step,
        messages: &mut Vec<Message>,
    ) {
        self.0(contributor_index, step, messages)
    }
}

#[test]
fn includes_all_dealers_in_total_despite_later_dropouts() {
    let fixture = create_fixture((1 << 60) / 10);
    for (dropouts, contributor_indices) in [
        (&[][..], &[0, 1, 2, 3, 4, 5, 6, 7, 8, 9][..]),
        (&[(0, Step::Keys), (4, Step::Shares), (9, Step::Set)], &[1, 2, 3, 5, 6, 7, 8, 9]),
        (
            &[(1, Step::MaskedShare), (2, Step::Reveal), (3, Step::Reveal)],
            &[0, 1, 2, 3, 4, 5, 6, 7, 8, 9],
        ),
    ] {
        let verified = verify_result(
            &fixture,
            &run_first_round(&fixture, &DropoutInterceptor(dropouts)).round_result.unwrap(),
            1,
        )
        .unwrap();
        assert_eq!(
            (verified.total.units, verified.contributors),
            (
                fixture.compute_expected_total(contributor_indices, 1),
                fixture.cohort.list_names(contributor_indices)
            )
        );
    }
}

#[test]
fn refuses_dealer_set_below_minimum() {
    let round_report = run_first_round(
        &create_fixture(9),
        &DeliveryInterceptor(|_, step, messages: &mut Vec<_>| {
            messages.truncate(if step == Step::Shares { 6 } else { 10 })
        }),
    );
    assert!(round_report.results.iter().all(|result| unwrap_protocol_error(result)
        == ProtocolError::TooFewContributors { present: 6, minimum: 7 }));
    assert_eq!(count_reveals(&round_report), 0);
}

#[test]
fn sums_at_most_one_of_two_equal_sized_sets() {
    for (first_group_size, expected_reveal_count) in [(5, 0), (6, 0), (7, 7)] {
        let remove_one_dealing = |contributor_index, step, messages: &mut Vec<Message>| {
            if step == Step::Shares {
                messages.remove(if contributor_index < first_group_size { 9 } else { 0 });
            }
        };
        let round_report =
            run_first_round(&create_fixture(9), &DeliveryInterceptor(remove_one_dealing));
        assert_eq!(
            (count_reveals(&round_report), unwrap_protocol_error(&round_report.results[9])),
            (expected_reveal_count, ProtocolError::Disagreement)
        );
    }
}

#[test]
fn refuses_copied_or_repeated_dealing() {
    let fixture = create_fixture(9);
    let copied = |contributor_index: usize, step, messages: &mut Vec<Message>| {
        if step == Step::Shares {
            let payloads = messages[0].payload.repeat(10);
            let copy = Message::new_signed(
                &fixture.keys[1],
                fixture.get_round_id(1),
                step,
                &(),
                Payloads { bytes: payloads, count: 10 },
            );
            let payload = copy.split_payloads().nth(contributor_index).unwrap();
            messages[1] = Message { payload, header: copy.header };
        }
    };
    assert!(
        run_first_round(&fixture, &DeliveryInterceptor(copied))
            .results
            .iter()
            .all(|result| unwrap_protocol_error(result) == ProtocolError::Undecryptable)
    );
    let repeated = |_, step, messages: &mut Vec<Message>| {
        if step == Step::Set {
            *messages = vec![messages[0].clone(); 7];
        }
    };
    assert!(
        run_first_round(&fixture, &DeliveryInterceptor(repeated))
            .results
            .iter()
            .all(|result| unwrap_protocol_error(result) == ProtocolError::DuplicateOrUnordered)
    );
    let substitute_key = |_, step, messages: &mut Vec<Message>| {
        if step == Step::Keys {
            messages[0].header.metadata = messages[1].header.metadata.clone();
        }
    };
    assert!(
        run_first_round(&fixture, &DeliveryInterceptor(substitute_key))
            .results
            .iter()
            .all(|result| unwrap_protocol_error(result) == ProtocolError::InvalidSignature)
    );
}

/// Signs the metadata of `source`, with `payload`, as contributor 0.
fn copy_masked_share(fixture: &CohortFixture, source: &Message, payload: Vec<u8>) -> Message {
    let metadata: [[u8; 32]; 2] = manyseal_wire::decode_frame(&source.header.metadata).unwrap();
    Message::new_signed(
        &fixture.keys[0],
        fixture.get_round_id(1),
        Step::MaskedShare,
        &metadata,
        Payloads::single(payload),
    )
}

#[test]
fn refuses_altered_total_or_share() {
    let fixture = create_fixture(9);
    let round_result = run_first_round(&fixture, &()).round_result.unwrap();
    let [mut total, mut share, mut chosen] = [(); 3].map(|()| round_result.clone());
    add_to_total(&mut total, 10, 1);
    share.messages[0].payload = share.messages[1].payload.clone();
    // A colluder signs another masked share after the keys have been revealed.
    chosen.messages[0] = copy_masked_share(
        &fixture,
        &round_result.messages[0],
        round_result.messages[1].payload.to_vec(),
    );
    assert_eq!(
        [total, share, chosen].map(|altered| verify_result(&fixture, &altered, 1).unwrap_err()),
        [ProtocolError::WrongTotal, ProtocolError::InvalidSignature, ProtocolError::Disagreement]
    );
}

/// Makes contributor 0 send the masked share and the key commitment of contributor 1 as its own.
struct CopiedShare<'a> {
    fixture: &'a CohortFixture,
    original: OnceLock<Message>,
}

impl Interceptor for CopiedShare<'_> {
    fn replace_sent_message(&self, contributor_index: usize, message: &mut Message) {
        match (contributor_index, message.header.step) {
            (1, Step::MaskedShare) => self.original.set(message.clone()).unwrap(),
            (0, Step::MaskedShare) => {
                let original = self.original.wait();
                *message = copy_masked_share(self.fixture, original, original.payload.to_vec());
            }
            _ => {}
        }
    }
}

#[test]
fn refuses_commitment_and_share_copied_from_other_contributor() {
    let fixture = create_fixture(9);
    let round_report =
        run_first_round(&fixture, &CopiedShare { fixture: &fixture, original: OnceLock::new() });
    assert_eq!(round_report.round_result.err(), Some(ProtocolError::CommitmentMismatch));
}

#[test]
fn computes_exact_total_for_any_packing_width() {
    for colluder_count in 0..=5 {
        let fixture = CohortFixture::new(
            Protocol::Ramp,
            CohortSize { contributor_count: 7, length: 8 },
            |params| params.colluder_count = colluder_count,
        );
        let verified =
            verify_result(&fixture, &run_first_round(&fixture, &()).round_result.unwrap(), 1)
                .unwrap();
        assert_eq!(verified.total.units, fixture.compute_expected_total(&Vec::from_iter(0..7), 1));
    }
    let fixture = CohortFixture::new(
        Protocol::Ramp,
        CohortSize { contributor_count: 4, length: 8 },
        |params| {
            params.minimum = 3;
            params.colluder_count = 1;
        },
    );
    let verified = verify_result(
        &fixture,
        &run_first_round(&fixture, &DropoutInterceptor(&[(0, Step::Set)])).round_result.unwrap(),
        1,
    );
    assert_eq!(verified.unwrap().total.units, fixture.compute_expected_total(&[0, 1, 2, 3], 1));
}
