//! Tests the total of a `homomorphic` round against a host that colludes with one contributor.

use manyseal_identity::Digest;
use manyseal_random::{Seed, StreamPrf};
use manyseal_sums::{Message, Payloads, Protocol, ProtocolError, RoundResult, Step};
use manyseal_testbed::sums::{
    CohortFixture, CohortSize, Interceptor, RoundReport, create_seeded_rng, run_round,
};

use crate::{add_to_total, unwrap_protocol_error};

const COLLUDER: usize = 2;
const LENGTH: usize = 4;
const GUARD_BITS: u32 = 2;
const LWR_DIMENSION: usize = 1024;
const TAG_MODULUS: i128 = (1 << 61) - 1;

fn create_fixture() -> CohortFixture {
    CohortFixture::new(
        Protocol::Homomorphic,
        CohortSize { contributor_count: 3, length: LENGTH },
        |params| {
            params.colluder_count = 1;
            params.bound = 9.into();
        },
    )
}

fn read_keystream(seed: &Seed, word_count: usize) -> Vec<u64> {
    let mut bytes = vec![0; 8 * word_count];
    StreamPrf::from_key(seed).create_keystream(0)(&mut bytes);
    bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).collect()
}

/// The secrets that every contributor holds after the batch setup of round 1, and that a colluder gives the host.
struct BatchSecrets {
    tag_key: Vec<u64>,
    /// G(s) for the sum s of all contributors' seeds.
    total_mask: Vec<u32>,
}

impl BatchSecrets {
    /// Recomputes the secrets from the seeded generators that [`run_round`] gives the contributors.
    fn derive(fixture: &CohortFixture) -> Self {
        let mut secret_shares = Vec::new();
        let mut seed_sum = vec![0_u64; LWR_DIMENSION];
        for contributor_index in 0..3 {
            let mut rng = create_seeded_rng(1 << 32 | contributor_index);
            let [_sampler, secret_share, lwr_seed] = [(); 3].map(|()| Seed::random(&mut rng));
            secret_shares.push(secret_share);
            for (sum, word) in seed_sum.iter_mut().zip(read_keystream(&lwr_seed, LWR_DIMENSION)) {
                *sum = sum.wrapping_add(word);
            }
        }
        let context = Digest::compute_tagged_digest(
            "sum keys",
            &[&fixture.cohort.hash().0, &1_u32.to_be_bytes()],
        );
        let shared = Seed::derive_seed("sum shared", context, &secret_shares);
        let tag_key = read_keystream(&Seed::derive_seed("sum check", context, [&shared]), LENGTH);

        let matrix = StreamPrf::from_key(&Seed::derive_seed(
            "sum matrix",
            fixture.cohort.hash().to_digest(),
            [],
        ));
        let mut read_row = matrix.create_keystream(0);
        let total_mask = (0..LENGTH).map(|_| {
            let mut row = [0; 6 * LWR_DIMENSION];
            read_row(&mut row);
            let (low, high) = row.split_at(4 * LWR_DIMENSION);
            let entries = low.as_chunks().0.iter().zip(high.as_chunks().0).map(|(low, high)| {
                u64::from(u32::from_le_bytes(*low)) | u64::from(u16::from_le_bytes(*high)) << 32
            });
            let products = entries.zip(&seed_sum).map(|(entry, &seed)| entry.wrapping_mul(seed));
            (products.fold(0, u64::wrapping_add) >> 16) as u32
        });
        Self { tag_key, total_mask: total_mask.collect() }
    }
}

/// Delivers a forged masked total to the `victims`, with a matching tag from the colluder.
struct ForgedTotal<'a, F> {
    fixture: &'a CohortFixture,
    victims: &'a [usize],
    /// Maps a word of the masked total and its LWR mask to the forged word.
    forge_word: F,
}

impl<F: Fn(i64, u32) -> i64 + Sync> Interceptor for ForgedTotal<'_, F> {
    fn alter_masked_total(&self, contributor_index: usize, round_result: &mut RoundResult) {
        if !self.victims.contains(&contributor_index) {
            return;
        }
        let secrets = BatchSecrets::derive(self.fixture);
        let (tag, key_commitment): (u64, [u8; 32]) =
            manyseal_wire::decode_frame(&round_result.messages[COLLUDER].header.metadata).unwrap();
        let mut tag = i128::from(tag);
        for index in 0..LENGTH {
            let word = i64::from_le_bytes(round_result.total.as_chunks().0[index]);
            let offset = (self.forge_word)(word, secrets.total_mask[index]) - word;
            add_to_total(round_result, index, offset);
            tag += (i128::from(secrets.tag_key[index]) & TAG_MODULUS) * i128::from(offset);
        }
        let metadata = (tag.rem_euclid(TAG_MODULUS) as u64, key_commitment);
        round_result.messages[COLLUDER] = Message::new_signed(
            &self.fixture.keys[COLLUDER],
            self.fixture.get_round_id(1),
            Step::Vector,
            &metadata,
            Payloads::default(),
        );
    }
}

fn run_with_forgery(
    fixture: &CohortFixture,
    victims: &[usize],
    forge_word: impl Fn(i64, u32) -> i64 + Sync,
) -> RoundReport {
    run_round(
        fixture,
        &mut fixture.create_contributors(),
        1,
        &ForgedTotal { fixture, victims, forge_word },
    )
}

#[test]
fn refuses_a_total_that_the_host_and_a_colluder_chose() {
    let choose_seven = |_, mask: u32| i64::from(mask.wrapping_add(7 << GUARD_BITS).wrapping_sub(2));
    let round_report = run_with_forgery(&create_fixture(), &[0, 1, 2], choose_seven);
    for result in &round_report.results {
        assert_eq!(unwrap_protocol_error(result), ProtocolError::WrongTotal);
    }
}

#[test]
fn refuses_a_total_that_differs_between_contributors() {
    let round_report =
        run_with_forgery(&create_fixture(), &[0], |word, _| word + (1 << GUARD_BITS));
    for result in &round_report.results {
        assert_eq!(unwrap_protocol_error(result), ProtocolError::Disagreement);
    }
}

/// A colluder can get the same result by contributing other values, so no protocol can refuse this. It also shows
/// that the forged tags of the tests above are valid.
#[test]
fn accepts_offset_chosen_before_unmasking_as_colluder_input() {
    let fixture = create_fixture();
    let round_report = run_with_forgery(&fixture, &[0, 1, 2], |word, _| word + (1 << GUARD_BITS));
    let expected =
        Vec::from_iter(fixture.compute_expected_total(&[0, 1, 2], 1).iter().map(|total| total + 1));
    assert_eq!(round_report.results[0].as_ref().unwrap().as_ref().unwrap().total.units, expected);
}

/// Makes the colluder reveal a mask key that differs from its committed key.
struct SubstitutedKey<'a>(&'a CohortFixture);

impl Interceptor for SubstitutedKey<'_> {
    fn replace_sent_message(&self, contributor_index: usize, message: &mut Message) {
        if (contributor_index, message.header.step) == (COLLUDER, Step::Reveal) {
            let [transcript_hash, _]: [[u8; 32]; 2] =
                manyseal_wire::decode_frame(&message.header.metadata).unwrap();
            *message = Message::new_signed(
                &self.0.keys[COLLUDER],
                self.0.get_round_id(1),
                Step::Reveal,
                &[transcript_hash, [7; 32]],
                Payloads::default(),
            );
        }
    }
}

#[test]
fn refuses_a_mask_key_that_does_not_open_its_commitment() {
    let fixture = create_fixture();
    for result in
        &run_round(&fixture, &mut fixture.create_contributors(), 1, &SubstitutedKey(&fixture))
            .results
    {
        assert_eq!(unwrap_protocol_error(result), ProtocolError::CommitmentMismatch);
    }
}
