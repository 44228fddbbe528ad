//! Fuzz targets for a contributor's files, and for the cohorts and proofs that a host returns.

use std::{collections::BTreeSet, sync::LazyLock};

use manyseal_sums::{Cohort, Protocol, RoundResult, Total, files};
use manyseal_testbed::sums::{
    CohortFixture, CohortSize, HelperNodes, ProofMode, create_seeded_rng, run_round,
};

use crate::Parser;

pub const VECTOR: Parser = Parser {
    name: "vector",
    parse: |bytes| {
        // The second file gives the first a length, which selects other branches of the parser.
        _ = files::parse_vectors(
            &[bytes.to_vec(), b"1\n2\n3".to_vec()],
            files::ParseHints::default(),
        );
        let amounts = files::parse_vector(bytes, files::ParseHints::default()).ok()?;
        let (fixture, _) = &PROOFS[0];
        _ = fixture.cohort.encode_vector(amounts.iter().copied());
        _ = amounts[0].count_decimal_places(0);
        Some(())
    },
    create_samples: || {
        let encode_npy =
            |decimals| files::write_npy(&Total { units: vec![1, -2, 3], decimals }).unwrap();
        vec![
            b"amount\r\n1.5\r\n-2e3\r\n3".into(),
            "a;b;c\n1.000,5;−2;\"3\"".into(),
            "0,1,2\n1.5,2,3".into(),
            "€\n1\n2\n3".into(),
            encode_npy(0),
            encode_npy(2),
        ]
    },
};

pub const COHORT: Parser = Parser {
    name: "cohort",
    parse: |bytes| Cohort::from_json(bytes).ok().map(|cohort| _ = cohort.compute_max_message_len()),
    create_samples: || PROOFS.iter().map(|(fixture, _)| fixture.cohort.to_json().into()).collect(),
};

pub const PROOF: Parser = Parser {
    name: "proof",
    parse: |bytes| {
        let (round, round_result) = RoundResult::from_proof_file(bytes.to_vec().into()).ok()?;
        let (fixture, _) =
            PROOFS.iter().find(|(fixture, _)| fixture.cohort.hash() == round.cohort)?;
        round_result
            .verify_total(&fixture.cohort, round.number, &mut create_seeded_rng(1))
            .ok()
            .map(drop)
    },
    create_samples: || {
        PROOFS
            .iter()
            .map(|(fixture, round_result)| round_result.to_proof_file(fixture.get_round_id(1)))
            .collect()
    },
};

static PROOFS: LazyLock<[(CohortFixture, RoundResult); 2]> = LazyLock::new(|| {
    let ramp =
        CohortFixture::new(Protocol::Ramp, CohortSize { contributor_count: 2, length: 3 }, |_| ());
    let mut nodes = HelperNodes::new(4);
    let Protocol::Assisted(mut assisted) = nodes.build_protocol(ProofMode::WithProof) else {
        unreachable!()
    };
    // The simulated platform's root key differs in each process, and would change the cohort's
    // hash.
    assisted.enclave = None;
    let fixture = CohortFixture::new(
        Protocol::Assisted(assisted),
        CohortSize { contributor_count: 2, length: 3 },
        |_| (),
    );
    let mut transport = nodes.open_round(&fixture, 1, &[1, 2, 3]);
    for mut contributor in fixture.create_contributors() {
        contributor
            .contribute_vector(
                1,
                fixture.encode_values(&[1, 2, 3]),
                &mut transport,
                &mut BTreeSet::new(),
                &mut create_seeded_rng(1),
                Default::default(),
            )
            .unwrap();
    }
    let ramp_result = run_round(&ramp, &mut ramp.create_contributors(), 1, &()).round_result;
    let assisted_result = nodes.finish_round(&fixture, transport);
    [(ramp, ramp_result.unwrap()), (fixture, assisted_result.unwrap())]
});
