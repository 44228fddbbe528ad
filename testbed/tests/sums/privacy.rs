use std::collections::BTreeSet;

use jiff::Timestamp;
use manyseal_sums::{Clip, Error, NoiseMode, PrivacyParams, ProtocolError};
use manyseal_testbed::sums::{
    CohortFixture, CohortSize, HelperNodes, ProofMode, create_seeded_rng,
};

use crate::{send_vector, unwrap_protocol_error, verify_result};

/// Creates a cohort with ε = 2 and δ = 10⁻⁵ over two rounds and a sensitivity of 1,000, which
/// requires a standard deviation of 3,535.
fn create_fixture(nodes: &HelperNodes, noise: NoiseMode, length: usize) -> CohortFixture {
    CohortFixture::new(
        nodes.build_protocol(ProofMode::WithProof),
        CohortSize { contributor_count: 4, length },
        |params| {
            let epsilon = 2.into();
            let delta = "0.00001".parse().unwrap();
            let round_count = 2.try_into().unwrap();
            params.privacy = Some(PrivacyParams { noise, epsilon, delta, round_count });
            params.clip = Some(Clip::Norm);
            params.bound = 1000.into();
        },
    )
}

#[test]
fn adds_expected_central_or_local_noise_to_proven_total() {
    let mut nodes = HelperNodes::new(3);
    for (noise, deviation) in [(NoiseMode::Central, 3535.0), (NoiseMode::Local, 2.0 * 3535.0)] {
        let fixture = create_fixture(&nodes, noise, 2000);
        let mut transport = nodes.open_round(&fixture, 1, &[0, 1, 2]);
        (0..4).for_each(|contributor_index| {
            send_vector(&fixture, contributor_index, 1, &[0; 2000], &mut transport).unwrap()
        });
        let verified =
            verify_result(&fixture, &nodes.finish_round(&fixture, transport).unwrap(), 1).unwrap();
        let statement = verified.verification.to_string();
        assert_eq!(
            statement.contains("only if the enclave is honest"),
            noise == NoiseMode::Central
        );
        let total = verified.total;
        let mean = total.to_floats().sum::<f64>() / 2000.0;
        let measured = (total.to_floats().map(|value| value * value).sum::<f64>() / 2000.0).sqrt();
        assert!(
            mean.abs() < 0.1 * deviation && (measured / deviation - 1.0).abs() < 0.07,
            "{mean} {measured}"
        );
    }
}

#[test]
fn refuses_central_noise_round_without_enclave() {
    let mut nodes = HelperNodes::new(4);
    let fixture = create_fixture(&nodes, NoiseMode::Central, 2);
    let mut transport = nodes.open_round(&fixture, 1, &[1, 2, 3]);
    assert_eq!(
        unwrap_protocol_error(&send_vector(&fixture, 0, 1, &[1, 2], &mut transport)),
        ProtocolError::MissingEnclave
    );
    assert!(transport.messages.is_empty());
}

#[test]
fn refuses_duplicate_contribution_and_exhausted_budget() {
    let mut nodes = HelperNodes::new(3);
    let fixture = create_fixture(&nodes, NoiseMode::Central, 2);
    let mut ledger = BTreeSet::new();
    let results = [7, 7, 3, 8].map(|round_number| {
        let mut transport = nodes.open_round(&fixture, round_number, &[0, 1, 2]);
        let result = fixture.create_contributors()[0].contribute_vector(
            round_number,
            fixture.encode_values(&[1, 2]),
            &mut transport,
            &mut ledger,
            &mut create_seeded_rng(1),
            Timestamp::now(),
        );
        (result, transport.messages.len())
    });
    assert!(matches!(
        results,
        [
            (Ok(_), 1),
            (Err(Error::DuplicateContribution(7)), 0),
            (Ok(_), 1),
            (Err(Error::BudgetExhausted(2)), 0)
        ]
    ));
}

#[test]
fn clips_values_according_to_cohort_clip_mode() {
    let mut nodes = HelperNodes::new(3);
    for (clip, values, expected) in [
        (Clip::Values, [3000, -2], [1000, -2]),
        (Clip::Norm, [600, -800], [600, -800]),
        (Clip::Norm, [6000, -8000], [599, -799]),
        (Clip::Norm, [i64::MAX, i64::MIN], [707, -707]),
    ] {
        let fixture = CohortFixture::new(
            nodes.build_protocol(ProofMode::WithoutProof),
            CohortSize { contributor_count: 2, length: 2 },
            |params| {
                params.clip = Some(clip);
                params.bound = 1000.into();
            },
        );
        let mut transport = nodes.open_round(&fixture, 1, &[0, 1, 2]);
        [values, [0; 2]].iter().enumerate().for_each(|(contributor_index, values)| {
            send_vector(&fixture, contributor_index, 1, values, &mut transport).unwrap()
        });
        assert_eq!(
            verify_result(&fixture, &nodes.finish_round(&fixture, transport).unwrap(), 1)
                .unwrap()
                .total
                .units,
            expected
        );
    }
}
