use manyseal_sums::{
    Amount, Cohort, CohortParams, InvalidVector, NoiseMode, PrivacyParams, Protocol, RoundResult,
};
use manyseal_testbed::sums::{
    CohortFixture, CohortSize, HelperNodes, ProofMode, create_seeded_rng,
};

#[test]
fn refuses_unsafe_or_out_of_range_cohort_params() {
    fn build_privacy_params(noise: NoiseMode) -> Option<PrivacyParams> {
        Some(PrivacyParams {
            noise,
            epsilon: 1.into(),
            delta: "0.001".parse().unwrap(),
            round_count: 1.try_into().unwrap(),
        })
    }
    let ramp = || Protocol::Ramp;
    let homomorphic = || Protocol::Homomorphic;
    let cases: [(_, fn(&mut CohortParams), _); 12] = [
        (ramp(), |params| params.colluder_count = 9, "plus two"),
        (ramp(), |params| (params.minimum, params.colluder_count) = (6, 2), "two different sets"),
        (ramp(), |params| params.bound = ((1_i64 << 60) / 10 + 1).into(), "needs 62 bits"),
        (ramp(), |params| params.bound = "0.5".parse().unwrap(), "no more places"),
        (ramp(), |params| (params.length, params.colluder_count) = (1 << 24, 8), "512 MiB"),
        (ramp(), |params| params.privacy = build_privacy_params(NoiseMode::Local), "`clip`"),
        (
            ramp(),
            |params| {
                params.privacy = build_privacy_params(NoiseMode::Local)
                    .map(|params| PrivacyParams { epsilon: 51.into(), ..params });
                params.clip = Some(manyseal_sums::Clip::Norm);
            },
            "at most 50",
        ),
        (
            ramp(),
            |params| {
                params.privacy = build_privacy_params(NoiseMode::Central);
                params.clip = Some(manyseal_sums::Clip::Norm);
            },
            "the enclave",
        ),
        (
            ramp(),
            |params| params.contributors.values_mut().for_each(|key| key.0 = [1; 32]),
            "the same key",
        ),
        (homomorphic(), |params| params.minimum = 9, "all must take part"),
        (homomorphic(), |params| params.bound = ((1 << 27) / 10 + 1).into(), "has 28"),
        (HelperNodes::new(2).build_protocol(ProofMode::WithProof), |_| (), "needs 3 nodes"),
    ];
    for (protocol, modify_params, expected) in cases {
        let error = Cohort::new(
            CohortFixture::build_params(
                protocol,
                CohortSize { contributor_count: 10, length: 3 },
                modify_params,
            )
            .0,
        )
        .unwrap_err()
        .to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn computes_same_cohort_hash_for_any_json_formatting() {
    let cohort =
        CohortFixture::new(Protocol::Ramp, CohortSize { contributor_count: 2, length: 3 }, |_| ())
            .cohort;
    let sorted = serde_json::from_str::<serde_json::Value>(&cohort.to_json()).unwrap().to_string();
    for text in [format!("\u{feff}{}", cohort.to_json().replace('\n', "\r\n")), sorted] {
        assert_eq!(Cohort::from_json(text.as_bytes()).unwrap().hash(), cohort.hash());
    }
}

#[test]
fn refuses_invalid_value_and_reports_its_position() {
    let bound = "10.50".parse().unwrap();
    let cohort = CohortFixture::new(
        Protocol::Ramp,
        CohortSize { contributor_count: 2, length: 2 },
        |params| {
            params.decimals = 2;
            params.bound = bound;
        },
    )
    .cohort;
    let get_encode_error = |last: &[Amount]| {
        cohort.encode_vector([&[Amount::Float(1.0)], last].concat().into_iter()).err()
    };
    let text = |text: &str| [Amount::Decimal(text.parse().unwrap())];
    assert_eq!(get_encode_error(&[]), Some(InvalidVector::WrongLength { actual: 1, expected: 2 }));
    assert_eq!(get_encode_error(&[Amount::Float(f64::NAN)]), Some(InvalidVector::NotFinite(2)));
    assert_eq!(
        get_encode_error(&[Amount::Float(-1e300)]),
        Some(InvalidVector::OutOfBounds { position: 2, bound })
    );
    assert_eq!(
        get_encode_error(&text("-10.51")),
        Some(InvalidVector::OutOfBounds { position: 2, bound })
    );
    assert_eq!(
        get_encode_error(&text("0.005")),
        Some(InvalidVector::TooPrecise { position: 2, decimals: 2 })
    );
    assert_eq!(
        [get_encode_error(&text("-10.500")), get_encode_error(&text("0.30000000000000004"))],
        [None, None]
    );
}

#[test]
fn verifies_stored_cohorts_and_proofs_of_every_format() {
    for (cohort, proof) in [
        (
            &include_bytes!("format-1/assisted.cohort")[..],
            &include_bytes!("format-1/assisted.proof")[..],
        ),
        (include_bytes!("format-1/ramp.cohort"), include_bytes!("format-1/ramp.proof")),
        (include_bytes!("format-2/ramp.cohort"), include_bytes!("format-2/ramp.proof")),
    ] {
        let cohort = Cohort::from_json(cohort).unwrap().into();
        let (round, round_result) = RoundResult::from_proof_file(proof.into()).unwrap();
        assert!(round_result.to_proof_file(round) == proof);
        let verified =
            round_result.verify_total(&cohort, round.number, &mut create_seeded_rng(1)).unwrap();
        assert_eq!(
            (verified.total.units, verified.verification.is_proven()),
            (vec![130, 700], true)
        );
    }
}

#[test]
fn preserves_format_2_hash_and_refuses_later_format() {
    let json = include_str!("format-2/homomorphic.cohort");
    let cohort = Cohort::from_json(json.as_bytes()).unwrap();
    assert_eq!(
        cohort.hash().to_string(),
        "2a725721039b6e5d45573e09463c6bdba401b3f9eab01061a54fa00ababad50a"
    );
    assert_eq!(cohort.to_json(), json);
    let error =
        Cohort::new(CohortParams { format: 3, ..CohortParams::clone(&cohort) }).unwrap_err();
    assert!(error.to_string().contains("format is 3"), "{error}");
}
