use std::{collections::BTreeSet, path::Path, process::Command, time::Duration};

use jiff::Timestamp;
use manyseal_identity::Fingerprint;
use manyseal_random::create_system_rng;
use manyseal_sums::{
    Aggregator, Amount, Contributor, Message, RoundResult, VerifiedContribution,
    assisted::HelperCommand,
};
use manyseal_testbed::sums::{
    CohortFixture, CohortSize, HelperNodes, ProofMode, RecordingTransport,
};

use super::report_with_baseline;
use crate::{Target, baseline::measure_cpu_time, report_amount};

const LENGTH: usize = 16_000;

#[derive(Default)]
struct CpuTimes {
    contributors: Duration,
    host: Duration,
    /// The combined time of all three nodes.
    collecting: Duration,
    unmasking: Duration,
    verifying: Duration,
}

/// When the contributors send their seeds to the nodes.
#[derive(Clone, Copy, PartialEq)]
enum SeedTiming {
    InAdvance,
    WithVector,
}

struct Scenario {
    fixture: CohortFixture,
    nodes: HelperNodes,
    contributors: Vec<Contributor>,
    vectors: Vec<Vec<f64>>,
}

fn accumulate_cpu_time<T>(total_time: &mut Duration, work: impl FnOnce() -> T) -> T {
    let mut result = None;
    *total_time += measure_cpu_time(|| result = Some(work()));
    result.expect("`measure_cpu_time` calls the closure")
}

impl Scenario {
    /// Uses values of up to ±8 with 5 decimals, which is about Flower's default precision.
    fn new(contributor_count: usize, proof_mode: ProofMode) -> Self {
        let nodes = HelperNodes::new(3);
        let fixture = CohortFixture::new(
            nodes.build_protocol(proof_mode),
            CohortSize { contributor_count, length: LENGTH },
            |params| {
                params.minimum = contributor_count / 2;
                params.decimals = 5;
                params.bound = 8.into();
            },
        );
        let vector = |_| (0..LENGTH).map(|_| rand::random_range(-8.0..8.0)).collect();
        Self {
            contributors: fixture.create_contributors(),
            fixture,
            nodes,
            vectors: (0..contributor_count).map(vector).collect(),
        }
    }

    /// Runs one round in which only the first `present_count` contributors send a vector.
    fn run_round(
        &mut self,
        round_number: u32,
        present_count: usize,
        seed_timing: SeedTiming,
    ) -> CpuTimes {
        let Self { fixture, nodes, contributors, vectors } = self;
        let mut times = CpuTimes::default();
        let cohort = &fixture.cohort;
        let round = fixture.get_round_id(round_number);
        let mut transport = nodes.open_round(fixture, round_number, &[0, 1, 2]);
        let mut aggregator = Aggregator::new(cohort.clone());
        let mut proof = Vec::new();
        let mut deliver = |transport: &mut RecordingTransport, times: &mut CpuTimes| {
            let message = transport.messages.pop().expect("the contributor has sent a message");
            let header = accumulate_cpu_time(&mut times.host, || {
                let contribution = VerifiedContribution::verify_message(
                    cohort,
                    round,
                    Some(&transport.node_list),
                    message,
                )
                .expect("the message verifies");
                aggregator.add_contribution(&contribution).expect("the contribution is admitted");
                contribution.message.header
            });
            accumulate_cpu_time(&mut times.collecting, || {
                nodes.broadcast_command(&HelperCommand::AddContributions(vec![header.clone()]))
            })
            .expect("the nodes accept the header");
            Message { header, payload: Default::default() }
        };
        for contributor in contributors.iter_mut().filter(|_| seed_timing == SeedTiming::InAdvance)
        {
            let sent = accumulate_cpu_time(&mut times.contributors, || {
                contributor.send_seeds(round_number, &mut transport, Timestamp::now())
            });
            sent.map(|()| deliver(&mut transport, &mut times)).expect("the round is honest");
        }
        for (contributor, values) in contributors.iter_mut().zip(&*vectors).take(present_count) {
            let sent = accumulate_cpu_time(&mut times.contributors, || {
                let vector = cohort
                    .encode_vector(values.iter().map(|&value| Amount::Float(value)))
                    .expect("the values are within the bound");
                contributor.contribute_vector(
                    round_number,
                    vector,
                    &mut transport,
                    &mut BTreeSet::new(),
                    &mut create_system_rng(),
                    Timestamp::now(),
                )
            });
            proof.push(
                sent.map(|_| deliver(&mut transport, &mut times)).expect("the round is honest"),
            );
        }
        proof.sort_by_key(|message| {
            cohort.find_contributor_index(Fingerprint::from_der(&message.header.key)).ok()
        });
        let closed = accumulate_cpu_time(&mut times.unmasking, || {
            nodes.broadcast_command(&HelperCommand::Close(aggregator.list_contributor_indices()))
        });
        let mut responses = closed.expect("the round has at least `minimum` contributors");
        for part in 0..cohort.count_parts() {
            responses = accumulate_cpu_time(&mut times.unmasking, || {
                nodes.broadcast_command(&HelperCommand::from_unmask_responses(&responses))
            })
            .expect("the nodes return their mask sums");
            accumulate_cpu_time(&mut times.host, || {
                responses.iter().try_for_each(|mask_sum| aggregator.unmask_part(part, mask_sum))
            })
            .expect("the mask sums are well formed");
            proof.extend(responses.clone());
        }
        let total =
            accumulate_cpu_time(&mut times.host, || aggregator.finalize_total(round, Vec::new()))
                .expect("all parts are unmasked")
                .into();
        let verify = || {
            RoundResult { total, messages: proof }.verify_total(
                cohort,
                round_number,
                &mut create_system_rng(),
            )
        };
        let first = accumulate_cpu_time(&mut times.verifying, verify)
            .expect("the total verifies")
            .total
            .to_floats()
            .next();
        let expected: f64 = vectors[..present_count].iter().map(|values| values[0]).sum();
        assert!(first.is_some_and(|first| (first - expected).abs() < 0.01));
        times
    }
}

pub(super) fn run_benchmarks() {
    let label =
        |description: &str| format!("`assisted`, 1,000 contributors, 16,000 values: {description}");
    let mut scenario = Scenario::new(1000, ProofMode::WithoutProof);
    let first = scenario.run_round(1, 1000, SeedTiming::WithVector);
    let later = scenario.run_round(2, 1000, SeedTiming::WithVector);
    let with_early_seeds = scenario.run_round(3, 700, SeedTiming::InAdvance);
    report_with_baseline(&label("a contributor"), later.contributors / 1000, Some(1.0));
    report_with_baseline(
        &label("a contributor, in its first round"),
        first.contributors / 1000,
        None,
    );
    report_with_baseline(&label("the host"), later.host, Some(150.0));
    report_with_baseline(
        &label("a node in all"),
        (later.collecting + later.unmasking) / 3,
        Some(250.0),
    );
    report_with_baseline(
        &label("a node to unmask, with seeds ahead and 30% dropouts"),
        with_early_seeds.unmasking / 3,
        Some(17.0),
    );
    let proven = Scenario::new(100, ProofMode::WithProof).run_round(1, 100, SeedTiming::WithVector);
    report_with_baseline(
        "`assisted`, 16,000 values: a contributor with its commitment, in its first round",
        proven.contributors / 100,
        Some(200.0),
    );
    report_with_baseline(
        "`assisted`, 100 contributors, 16,000 values: checking the proof",
        proven.verifying,
        None,
    );
}

pub(super) fn compare_with_flower(python: &Path) {
    let mut unproven = Scenario::new(100, ProofMode::WithoutProof);
    let mut proven = Scenario::new(100, ProofMode::WithProof);
    proven.vectors.clone_from(&unproven.vectors);
    let directory = manyseal_testbed::Demo::create_temp_directory();
    let file = directory.path().join("vectors");
    let values = unproven.vectors.iter().flatten();
    std::fs::write(&file, Vec::from_iter(values.flat_map(|value| value.to_le_bytes())))
        .expect("the temporary directory is writable");
    let [unproven, proven] =
        [(&mut unproven, ""), (&mut proven, ", with its proof")].map(|(scenario, label)| {
            let CpuTimes { contributors, host, collecting, unmasking, verifying } =
                scenario.run_round(1, 100, SeedTiming::WithVector);
            let total_time = contributors + host + collecting + unmasking + verifying;
            report_with_baseline(
                &format!("A whole round, 100 contributors, 16,000 values: `assisted`{label}"),
                total_time,
                None,
            );
            total_time
        });
    for share_count in ["7", "21"] {
        let mut flower = Command::new(python);
        let output = flower
            .args(["-c", include_str!("../../flower.py")])
            .arg(&file)
            .args(["100", share_count])
            .output();
        let output = output.expect("Python starts");
        let seconds = String::from_utf8_lossy(&output.stdout).trim().parse();
        let time = Duration::from_secs_f64(seconds.unwrap_or_else(|_| panic!("{output:?}")));
        report_with_baseline(
            &format!("The same by Flower's SecAgg+, with {share_count} shares"),
            time,
            None,
        );
        report_amount(
            "`assisted` against that",
            time.div_duration_f64(unproven),
            "×",
            Some(Target::AtLeast(20.0)),
        );
        report_amount(
            "`assisted` with its proof against that",
            time.div_duration_f64(proven),
            "×",
            None,
        );
    }
}
