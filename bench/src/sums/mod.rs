//! Benchmarks private sums: each party's CPU time in one process, and complete rounds against the
//! demo.

mod assisted;
mod processes;

use std::{path::Path, time::Duration};

use manyseal_sums::{Protocol, Step};
use manyseal_testbed::sums::{CohortFixture, CohortSize, Interceptor, run_round};
pub use processes::run_benchmarks as run_processes;

use crate::{Target, baseline::Baseline, report_time};

/// Runs the in-process benchmarks. `python` must be an interpreter that has `flwr` installed.
pub fn run_benchmarks(python: Option<&Path>) {
    assisted::run_benchmarks();
    if let Some(python) = python {
        assisted::compare_with_flower(python);
    }
    benchmark_ramp();
    benchmark_homomorphic();
}

fn report_with_baseline(figure: &str, time: Duration, limit_ms: Option<f64>) {
    let mut baseline = Baseline::default();
    (0..3).for_each(|_| baseline.record_sample());
    report_time(figure, time, baseline.compute_mean(), limit_ms.map(Target::AtMost));
}

/// Drops 30 contributors after they have dealt, which maximises the work of the other contributors.
struct BenchmarkDropoutInterceptor;

impl Interceptor for BenchmarkDropoutInterceptor {
    fn should_drop_out(&self, contributor_index: usize, step: Step) -> bool {
        contributor_index < 30 && step == Step::Set
    }
}

fn benchmark_ramp() {
    let fixture = CohortFixture::new(
        Protocol::Ramp,
        CohortSize { contributor_count: 100, length: 100_000 },
        |params| {
            params.minimum = 70;
            params.colluder_count = 30;
        },
    );
    let round_report =
        run_round(&fixture, &mut fixture.create_contributors(), 1, &BenchmarkDropoutInterceptor);
    let total = round_report.round_result.expect("70 contributors remain").total;
    assert!(
        total.iter().copied().eq(fixture
            .compute_expected_total(&Vec::from_iter(0..100), 1)
            .into_iter()
            .flat_map(i64::to_le_bytes))
    );
    let mean = round_report.cpu_times[30..].iter().sum::<Duration>() / 70;
    report_with_baseline(
        "`ramp`, 100 contributors, 100,000 values: a contributor",
        mean,
        Some(50.0),
    );
}

fn benchmark_homomorphic() {
    let fixture = CohortFixture::new(
        Protocol::Homomorphic,
        CohortSize { contributor_count: 2, length: 1_000_000 },
        |_| (),
    );
    let mut contributors = fixture.create_contributors();
    let time_round = |round| {
        let mut round_report = run_round(&fixture, &mut contributors, round, &());
        let verified = round_report
            .results
            .remove(0)
            .expect("the round succeeds")
            .expect("`homomorphic` returns the total");
        assert!(verified.total.units == fixture.compute_expected_total(&[0, 1], round));
        round_report.cpu_times[0]
    };
    let mean = (1..=16).map(time_round).sum::<Duration>() / 16;
    report_with_baseline(
        "`homomorphic`, 1,000,000 values: a contributor, to mask and to unmask",
        mean,
        Some(300.0),
    );
}
