//! Tests the total of a `ramp` round that allows dropouts against a host that colludes with one
//! contributor.

use std::{collections::BTreeSet, sync::OnceLock};

use jiff::Timestamp;
use manyseal_identity::{Digest, Fingerprint};
use manyseal_sums::{
    Aggregator, Cohort, Error, Message, Payloads, Protocol, ProtocolError, RoundResult,
    RoundTransport, Step, assisted::NodeList,
};
use manyseal_testbed::sums::{
    CohortFixture, CohortSize, Interceptor, create_seeded_rng, run_round,
};

use crate::verify_result;

const COLLUDER: usize = 0;
const CONTRIBUTOR_COUNT: usize = 7;
const MINIMUM: usize = 5;

/// The bound is the largest that fits, so that no range check can refuse a total.
fn create_fixture() -> CohortFixture {
    CohortFixture::new(
        Protocol::Ramp,
        CohortSize { contributor_count: CONTRIBUTOR_COUNT, length: 3 },
        |params| {
            params.minimum = MINIMUM;
            params.colluder_count = 2;
            params.bound = (((1_i64 << 60) - 1) / CONTRIBUTOR_COUNT as i64).into();
        },
    )
}

/// Replays the `keys` step to a second instance of the colluder, and captures its dealing.
struct DealingRecorder<'a> {
    keys: &'a [Message],
    dealing: Option<Message>,
}

impl RoundTransport for DealingRecorder<'_> {
    fn fetch_node_list(&mut self) -> Result<NodeList, Error> {
        panic!("`ramp` has no nodes")
    }

    fn send_message(&mut self, message: &Message) -> Result<(), Error> {
        if message.header.step != Step::Shares {
            return Ok(());
        }
        self.dealing = Some(message.clone());
        Err(Error::Transport("the dealing has been captured".into()))
    }

    fn fetch_messages(&mut self, _: Step, _: usize) -> Result<Vec<Message>, Error> {
        Ok(self.keys.to_vec())
    }

    fn fetch_masked_total(&mut self) -> Result<RoundResult, Error> {
        panic!("`ramp` has no masked total")
    }
}

/// Makes the colluder deal shares of its vector to the first `MINIMUM` contributors, and shares of
/// a different vector to the rest.
struct InconsistentDealer<'a> {
    fixture: &'a CohortFixture,
    keys: OnceLock<Vec<Message>>,
}

impl Interceptor for InconsistentDealer<'_> {
    fn alter_delivered_messages(
        &self,
        contributor_index: usize,
        step: Step,
        messages: &mut Vec<Message>,
    ) {
        if (contributor_index, step) == (COLLUDER, Step::Keys) {
            self.keys.set(messages.clone()).unwrap();
        }
    }

    fn replace_sent_message(&self, contributor_index: usize, message: &mut Message) {
        if (contributor_index, message.header.step) != (COLLUDER, Step::Shares) {
            return;
        }
        let fixture = self.fixture;
        let mut recorder = DealingRecorder { keys: self.keys.get().unwrap(), dealing: None };
        // With the generator that `run_round` gave the first instance, only the vector shares
        // differ.
        let mut rng = create_seeded_rng(1 << 32 | COLLUDER as u64);
        fixture.create_contributors()[COLLUDER]
            .contribute_vector(
                1,
                fixture.encode_values(&[1, 2, 3]),
                &mut recorder,
                &mut BTreeSet::new(),
                &mut rng,
                Timestamp::now(),
            )
            .unwrap_err();
        let other_dealing = recorder.dealing.unwrap();
        let payloads = message
            .split_payloads()
            .take(MINIMUM)
            .chain(other_dealing.split_payloads().skip(MINIMUM));
        let payloads =
            Payloads { bytes: Vec::from_iter(payloads).concat(), count: CONTRIBUTOR_COUNT };
        *message = Message::new_signed(
            &fixture.keys[COLLUDER],
            fixture.get_round_id(1),
            Step::Shares,
            &(),
            payloads,
        );
    }
}

/// Returns every total that verifies when the host omits any subset of the contributors from the
/// `steps` of the proof.
fn find_provable_totals(
    fixture: &CohortFixture,
    proof: &[Message],
    steps: &[Step],
) -> BTreeSet<Vec<i64>> {
    let find_total = |subset: u32| {
        let is_included = |message: &&Message| {
            let contributor_index = fixture
                .cohort
                .find_contributor_index(Fingerprint::from_der(&message.header.key))
                .unwrap();
            subset >> contributor_index & 1 == 1 || !steps.contains(&message.header.step)
        };
        let messages = Vec::from_iter(proof.iter().filter(is_included).cloned());
        let total = Aggregator::new(fixture.cohort.clone())
            .finalize_total(fixture.get_round_id(1), messages.clone())
            .ok()?;
        Some(
            verify_result(fixture, &RoundResult { total: total.into(), messages }, 1)
                .ok()?
                .total
                .units,
        )
    };
    (0..1 << CONTRIBUTOR_COUNT).filter_map(find_total).collect()
}

#[test]
fn proves_single_total_for_any_omitted_shares() {
    let fixture = create_fixture();
    let dealer = InconsistentDealer { fixture: &fixture, keys: OnceLock::new() };
    let proof = run_round(&fixture, &mut fixture.create_contributors(), 1, &dealer)
        .round_result
        .unwrap()
        .messages;
    let expected =
        BTreeSet::from([fixture.compute_expected_total(&Vec::from_iter(0..CONTRIBUTOR_COUNT), 1)]);
    let all_steps = fixture.cohort.get_proof_steps();
    for steps in all_steps.chunks(1).chain([all_steps]) {
        assert_eq!(find_provable_totals(&fixture, &proof, steps), expected, "{steps:?}");
    }
}

/// Corrupts the colluder's shares of the mask keys.
struct CorruptKeyShares<'a>(&'a CohortFixture);

impl Interceptor for CorruptKeyShares<'_> {
    fn replace_sent_message(&self, contributor_index: usize, message: &mut Message) {
        if (contributor_index, message.header.step) == (COLLUDER, Step::Reveal) {
            let metadata: (Vec<usize>, Vec<usize>, [u8; 32]) =
                manyseal_wire::decode_frame(&message.header.metadata).unwrap();
            let mut payload = message.payload.to_vec();
            payload[0] ^= 1;
            *message = Message::new_signed(
                &self.0.keys[COLLUDER],
                self.0.get_round_id(1),
                Step::Reveal,
                &metadata,
                Payloads::single(payload),
            );
        }
    }
}

#[test]
fn refuses_key_shares_that_do_not_open_the_commitment() {
    let fixture = create_fixture();
    let round_report =
        run_round(&fixture, &mut fixture.create_contributors(), 1, &CorruptKeyShares(&fixture));
    assert_eq!(round_report.round_result.err(), Some(ProtocolError::CommitmentMismatch));
}

/// Withholds the colluder's masked share from the contributors below `first_informed_index`.
struct SplitSelection {
    first_informed_index: usize,
}

impl Interceptor for SplitSelection {
    fn alter_delivered_messages(
        &self,
        contributor_index: usize,
        step: Step,
        messages: &mut Vec<Message>,
    ) {
        if step == Step::MaskedShare && contributor_index < self.first_informed_index {
            messages.remove(COLLUDER);
        }
    }
}

#[test]
fn reveals_key_shares_only_after_quorum_signs_one_selection() {
    let fixture = create_fixture();
    for (first_informed_index, expected_count) in [(2, MINIMUM), (3, 0), (4, 0), (5, MINIMUM)] {
        let host = SplitSelection { first_informed_index };
        let round_report = run_round(&fixture, &mut fixture.create_contributors(), 1, &host);
        let reveals = round_report.messages.iter().filter(|(step, _)| *step == Step::Reveal);
        assert_eq!(reveals.map(|(_, messages)| messages.len()).sum::<usize>(), expected_count);
    }
}

#[test]
fn reports_manipulated_format_1_proof_as_unproven() {
    let cohort = Cohort::from_json(include_bytes!("format-1/ramp-steered.cohort")).unwrap();
    let proof: &[u8] = include_bytes!("format-1/ramp-steered.proof");
    let (round, round_result) = RoundResult::from_proof_file(proof.into()).unwrap();
    let verified =
        round_result.verify_total(&cohort.into(), round.number, &mut create_seeded_rng(1)).unwrap();
    let true_total =
        create_fixture().compute_expected_total(&Vec::from_iter(0..CONTRIBUTOR_COUNT), 1);
    assert_ne!(verified.total.units, true_total);
    assert!(!verified.verification.is_proven());
    assert!(verified.verification.to_string().contains("could have steered the total"));
}

/// Returns a valid proof of format 1 for a total of zeros, as contributors who lack the `reveal` step would sign it.
fn sign_format_1_proof(fixture: &CohortFixture) -> RoundResult {
    let round = fixture.get_round_id(1);
    let share = vec![0; fixture.cohort.get_payload_shape(Step::Sum).len];
    let commit_to_share = |contributor_index: usize| {
        let round_number = round.number.to_be_bytes();
        let index_bytes = (contributor_index as u64).to_be_bytes();
        let parts: [&[u8]; 4] =
            [&round.cohort.0, &round_number, &index_bytes, &Digest::compute(&share).0];
        (contributor_index, Digest::compute_tagged_digest("sum share", &parts))
    };
    let contributor_indices = Vec::from_iter(0..fixture.keys.len());
    let metadata = (
        Digest([0; 32]),
        &contributor_indices,
        Vec::from_iter(contributor_indices.iter().copied().map(commit_to_share)),
    );
    let sign_share = |key| {
        Message::new_signed(key, round, Step::Sum, &metadata, Payloads::single(share.clone()))
    };
    let messages = fixture.keys.iter().map(sign_share).collect();
    RoundResult { total: vec![0; 8 * fixture.cohort.length].into(), messages }
}

#[test]
fn accepts_format_1_proof_only_for_format_1_cohort() {
    for format in [1, 2] {
        let fixture = CohortFixture::new(
            Protocol::Ramp,
            CohortSize { contributor_count: 3, length: 2 },
            |params| params.format = format,
        );
        assert_eq!(verify_result(&fixture, &sign_format_1_proof(&fixture), 1).is_ok(), format == 1);
    }
}
