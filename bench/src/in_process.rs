//! The CPU time of the enclave and all signers for one signature.

use std::time::Duration;

use manyseal_charter::fixture::Fixture;
use manyseal_mldsa::Level::{self, MlDsa44, MlDsa65, MlDsa87};
use manyseal_testbed::create_appliance;
use manyseal_threshold::{
    CoordinatorReport, create_system_rng,
    simulator::{DeliveryOrder, Monitor, Node, PlaintextSimulator, Simulator},
};

use crate::{
    Target,
    baseline::{Baseline, measure_cpu_time},
    generate_random_message, report_time,
};

/// The number of concurrent requests.
const BATCH_SIZE: usize = 64;

pub fn run_benchmarks() {
    benchmark_protocol(MlDsa65, 3, 5, Some(Target::TimesLiboqs(4.0)));
    benchmark_protocol(MlDsa65, 32, 45, Some(Target::TimesLiboqs(60.0)));
    benchmark_protocol(MlDsa65, 2, 3, None);
    benchmark_protocol(MlDsa65, 11, 15, None);
    benchmark_protocol(MlDsa44, 3, 5, None);
    benchmark_protocol(MlDsa87, 3, 5, None);
    benchmark_with_channels(3, 5, BATCH_SIZE);
    benchmark_with_channels(32, 45, BATCH_SIZE);
    benchmark_with_channels(3, 5, 1);
}

/// Returns the CPU time for one signature, and the liboqs baseline.
pub fn measure_cpu_per_signature(
    level: Level,
    threshold: usize,
    member_count: usize,
) -> (Duration, Duration) {
    let fixture = Fixture::without_enclave(member_count);
    let mut simulator = <PlaintextSimulator>::from_fixture(fixture, 1, &create_system_rng());
    simulator.delivery_order = DeliveryOrder::ResponsesFirst;
    measure_signing(simulator, level, threshold, BATCH_SIZE)
}

fn benchmark_protocol(level: Level, threshold: usize, member_count: usize, target: Option<Target>) {
    let (time, liboqs_time) = measure_cpu_per_signature(level, threshold, member_count);
    report_time(
        &format!("CPU for a signature, {level}, {threshold}-of-{member_count}"),
        time,
        liboqs_time,
        target,
    );
}

fn benchmark_with_channels(threshold: usize, member_count: usize, concurrency: usize) {
    let appliance = create_appliance(member_count, 0);
    let (time, liboqs_time) = measure_signing(appliance, MlDsa65, threshold, concurrency);
    let label_suffix = if concurrency == 1 { ", one request at a time" } else { "" };
    report_time(
        &format!("CPU with TLS, ML-DSA-65, {threshold}-of-{member_count}{label_suffix}"),
        time,
        liboqs_time,
        None,
    );
}

/// Generates a key, and returns the mean CPU time for one job, with `concurrency` jobs in progress,
/// and the liboqs baseline. No slot is computed in advance, so the measurement includes all
/// precomputation.
fn measure_signing<D: Node, E: Node<Message = D::Message>>(
    mut simulator: Simulator<D, E, impl Monitor<D::Message>>,
    level: Level,
    threshold: usize,
    concurrency: usize,
) -> (Duration, Duration) {
    let record = simulator.create_key(simulator.fixture.build_proposal(level, threshold));
    // The first job opens the signing set.
    let job = simulator.create_job(&record, generate_random_message(32));
    simulator.enqueue_job(job);
    simulator.collect_reports(1);

    let batch_count = if threshold > 8 { 32 } else { 96 };
    let mut total = Duration::ZERO;
    let mut baseline = Baseline::default();
    for _ in 0..batch_count {
        let jobs = Vec::from_iter(
            (0..BATCH_SIZE).map(|_| simulator.create_job(&record, generate_random_message(32))),
        );
        let mut reports = Vec::new();
        total += measure_cpu_time(|| {
            for concurrent_jobs in jobs.chunks(concurrency) {
                for job in concurrent_jobs {
                    simulator.enqueue_job(job.clone());
                }
                reports.extend(simulator.collect_reports(concurrent_jobs.len()));
            }
        });
        assert_eq!(
            reports
                .iter()
                .filter(|job_report| matches!(job_report, CoordinatorReport::Signed { .. }))
                .count(),
            BATCH_SIZE
        );
        baseline.record_sample();
    }
    (total / (batch_count * BATCH_SIZE) as u32, baseline.compute_mean())
}
