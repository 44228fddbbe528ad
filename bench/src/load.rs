//! Benchmarks P1 at 3-of-5 under load, under overload, with network latency, and over a million
//! signatures.

use std::{path::Path, time::Duration};

use manyseal_charter::Payloads;
use manyseal_identity::SigningKey;
use manyseal_testbed::Demo;

use crate::{
    Target,
    baseline::Baseline,
    committee::restart_with_latency,
    generate_random_message,
    load_generator::{LoadResult, generate_load},
    processes::{read_memory_megabytes, submit_and_assert_signed},
    report_amount, report_time,
};

const CONNECTION_COUNT: usize = 128;
const ROUND_TRIP: Duration = Duration::from_millis(20);

pub fn run_benchmarks(program: &Path) {
    let mut demo = Demo::start(program, &[]);
    let (saturated, liboqs_time) =
        measure_with_baseline(|| generate_load(&demo, 20_000, CONNECTION_COUNT, None));
    let rate = saturated.compute_signatures_per_second();
    let tenth_of_two_cores = (0.2 / liboqs_time.as_secs_f64()).round();
    report_amount(
        "Sustained signatures over REST, 3-of-5",
        rate,
        "/s",
        Some(Target::AtLeast(tenth_of_two_cores)),
    );
    report_time(
        "Time for each of them",
        saturated.elapsed / 20_000,
        liboqs_time,
        Some(Target::TimesLiboqs(5.0)),
    );

    let (half_load, liboqs_time) =
        measure_with_baseline(|| generate_load(&demo, 8000, 256, Some(rate / 2.0)));
    report_time(
        "Median latency at half that rate",
        get_percentile(&half_load.signed_latencies, 50),
        liboqs_time,
        None,
    );
    report_time(
        "99th percentile at half that rate",
        get_percentile(&half_load.signed_latencies, 99),
        liboqs_time,
        Some(Target::AtMost(20.0)),
    );

    let (overload, liboqs_time) =
        measure_with_baseline(|| generate_load(&demo, 15_000, 900, Some(rate * 10.0)));
    let responses_per_second = (overload.signed_latencies.len() + overload.refused_latencies.len())
        as f64
        / overload.elapsed.as_secs_f64();
    report_amount("At ten times that rate: calls answered", responses_per_second, "/s", None);
    report_amount(
        "At ten times that rate: still signed",
        100.0 * overload.compute_signatures_per_second() / rate,
        "%",
        Some(Target::AtLeast(80.0)),
    );
    report_time(
        "At ten times that rate: median 429",
        get_percentile(&overload.refused_latencies, 50),
        liboqs_time,
        None,
    );
    report_time(
        "At ten times that rate: 99th percentile of signatures",
        get_percentile(&overload.signed_latencies, 99),
        liboqs_time,
        None,
    );

    let pem = std::fs::read(demo.resolve_path("demo-ed25519.key"))
        .expect("the demo created the key file");
    demo.requester = SigningKey::from_pem(&pem).expect("the key file is valid PEM");
    demo.summary.requester = "demo-ed25519".into();
    let (ed25519_load, liboqs_time) =
        measure_with_baseline(|| generate_load(&demo, 15_000, CONNECTION_COUNT, None));
    report_time(
        "Time for each sustained signature, if the requester's key is Ed25519",
        ed25519_load.elapsed / 15_000,
        liboqs_time,
        None,
    );

    let signers = demo.summary.pids.signers.clone();
    restart_with_latency(&mut demo, signers, ROUND_TRIP / 2);
    demo.wait_for_online_signers(&[1, 2, 3, 4, 5]);
    // These warm-up requests open a signing set, and let the enclave measure the signers' latency.
    generate_load(&demo, 3, 1, None);
    let (high_latency, liboqs_time) = measure_with_baseline(|| generate_load(&demo, 500, 1, None));
    report_time(
        "Median REST latency, 20 ms between signers and host",
        get_percentile(&high_latency.signed_latencies, 50),
        liboqs_time,
        None,
    );
    let single_round_trip_count =
        high_latency.signed_latencies.partition_point(|time| *time < 2 * ROUND_TRIP);
    report_amount(
        "Of those, signed in one round trip",
        single_round_trip_count as f64 / 5.0,
        "%",
        Some(Target::AtLeast(99.0)),
    );
}

/// Reports memory use over a million signatures. One fifth are individual sessions, and the rest
/// are in batches of 1,000.
pub fn run_endurance_benchmark(program: &Path) {
    let demo = Demo::start(program, &[]);
    let pids = &demo.summary.pids;
    let components = [
        ("the host", pids.host, 200.0),
        ("the enclave", pids.enclave, 64.0),
        ("a daemon", pids.signers[0], 40.0),
    ];
    for hundred_thousands in 1..=10 {
        generate_load(&demo, 20_000, CONNECTION_COUNT, None);
        for _ in 0..80 {
            let batch = Payloads::Batch((0..1000).map(|_| generate_random_message(32)).collect());
            submit_and_assert_signed(
                &demo.client,
                &demo.build_request_params(batch).sign_request(&demo.requester),
            );
        }
        for (component, pid, limit) in
            components.into_iter().filter(|_| [2, 10].contains(&hundred_thousands))
        {
            let figure =
                format!("Memory of {component} after {} signatures", hundred_thousands * 100_000);
            report_amount(
                &figure,
                read_memory_megabytes(pid, "VmRSS:"),
                " MB",
                Some(Target::AtMost(limit)),
            );
        }
    }
}

fn measure_with_baseline(work: impl FnOnce() -> LoadResult) -> (LoadResult, Duration) {
    let mut baseline = Baseline::default();
    (0..5).for_each(|_| baseline.record_sample());
    let result = work();
    (0..5).for_each(|_| baseline.record_sample());
    (result, baseline.compute_mean())
}

fn get_percentile(times: &[Duration], percent: usize) -> Duration {
    times[times.len() * percent / 100]
}
