//! Benchmarks profiles P3+ and P2 with real processes.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use manyseal_testbed::{Demo, send_signal, start_delay_proxy};
use nix::sys::signal::Signal;

use crate::{
    Target,
    baseline::Baseline,
    generate_random_message,
    processes::{
        REQUEST_TIMEOUT, benchmark_batch, read_memory_megabytes, read_process_cpu_time,
        submit_and_assert_signed,
    },
    report_amount, report_time,
};

/// The minimum number of precomputed signatures in a full pool.
const FULL_POOL_SIZE: usize = 16;

struct Sampling {
    iteration_count: u32,
    /// The minimum number of precomputed signatures at the start of each iteration.
    pool_size: usize,
}

pub fn run_benchmarks(program: &Path) {
    let start = |arguments: &[&str]| {
        let demo = Demo::start(program, arguments);
        demo.wait_for_pool(demo.summary.key, FULL_POOL_SIZE);
        demo.wait_for_pool(demo.summary.second_key, FULL_POOL_SIZE);
        demo
    };
    let mut demo = start(&["--profile", "p3"]);
    benchmark_requests(&demo, "P3+, 3-of-5", Some(Target::TimesLiboqs(770.0)));
    report_peak_memory(&demo, "ML-DSA-65");
    benchmark_batch(&demo, "P3+, 3-of-5", 50, 3, || generate_random_message(32), None);
    benchmark_last_input_share(
        &demo,
        "3-of-5",
        3,
        Sampling { iteration_count: 300, pool_size: FULL_POOL_SIZE },
        Some(Target::TimesLiboqs(85.0)),
    );
    let party_pids = list_party_pids(&demo);
    restart_with_latency(&mut demo, party_pids, Duration::from_millis(10));
    benchmark_last_input_share(
        &demo,
        "3-of-5, 20 ms between the parties",
        3,
        Sampling { iteration_count: 30, pool_size: 4 },
        None,
    );
    drop(demo);

    let demo = start(&["--profile", "p3", "--threshold", "32", "--signers", "45"]);
    benchmark_last_input_share(
        &demo,
        "32-of-45",
        32,
        Sampling { iteration_count: 100, pool_size: FULL_POOL_SIZE },
        Some(Target::TimesLiboqs(150.0)),
    );
    drop(demo);
    for level in ["ML-DSA-44", "ML-DSA-65", "ML-DSA-87"] {
        benchmark_requests(
            &start(&["--profile", "p2", "--level", level]),
            &format!("P2, {level}"),
            None,
        );
    }
    for level in ["ML-DSA-44", "ML-DSA-87"] {
        let demo = start(&["--profile", "p3", "--level", level]);
        benchmark_requests(&demo, &format!("P3+, 3-of-5, {level}"), None);
        report_peak_memory(&demo, level);
    }
}

fn list_party_pids(demo: &Demo) -> Vec<i32> {
    let pids = &demo.summary.pids;
    if pids.parties.is_empty() {
        pids.signers.clone()
    } else {
        [&pids.parties[..], &[pids.enclave]].concat()
    }
}

/// Returns the mean of the durations that `work` returns, and the liboqs baseline.
fn measure_mean_time(
    demo: &Demo,
    Sampling { iteration_count, pool_size }: Sampling,
    work: impl Fn() -> Duration,
) -> (Duration, Duration) {
    let mut total = Duration::ZERO;
    let mut baseline = Baseline::default();
    for n in 0..iteration_count {
        demo.wait_for_pool(demo.summary.key, pool_size);
        if n % iteration_count.div_ceil(10) == 0 {
            baseline.record_sample();
        }
        total += work();
    }
    demo.wait_for_pool(demo.summary.key, pool_size);
    (total / iteration_count, baseline.compute_mean())
}

/// Measures complete requests. The pool is full before and after, so the parties' CPU time includes
/// the precomputation for these signatures.
fn benchmark_requests(demo: &Demo, label: &str, target: Option<Target>) {
    const REQUEST_COUNT: u32 = 100;
    let read_cpu_times = || {
        (
            list_party_pids(demo).into_iter().map(read_process_cpu_time).sum::<Duration>(),
            read_process_cpu_time(demo.summary.pids.host),
        )
    };
    let before = read_cpu_times();
    let (time, liboqs_time) = measure_mean_time(
        demo,
        Sampling { iteration_count: REQUEST_COUNT, pool_size: FULL_POOL_SIZE },
        || {
            let request = demo
                .build_request_params(generate_random_message(32))
                .sign_request(&demo.requester);
            let start_time = Instant::now();
            submit_and_assert_signed(&demo.client, &request);
            start_time.elapsed()
        },
    );
    let parties = (read_cpu_times().0 - before.0) / REQUEST_COUNT;
    let host = (read_cpu_times().1 - before.1) / REQUEST_COUNT;
    report_time(&format!("Mean REST latency, {label}"), time, liboqs_time, None);
    report_time(
        &format!("CPU of all three parties for a signature, {label}"),
        parties,
        liboqs_time,
        target,
    );
    if target.is_some() {
        report_time(&format!("CPU of the host for a signature, {label}"), host, liboqs_time, None);
    }
}

/// Measures the time from the last input share to the signature. All but `threshold` signers are
/// suspended, and the last of those resumes only after the others have sent their shares.
fn benchmark_last_input_share(
    demo: &Demo,
    label: &str,
    threshold: usize,
    sampling: Sampling,
    target: Option<Target>,
) {
    let (last_pid, spare_pids) =
        demo.summary.pids.signers[threshold - 1..].split_first().expect("T ≤ N");
    spare_pids.iter().for_each(|&pid| send_signal(pid, Signal::SIGSTOP));
    let (time, liboqs_time) = measure_mean_time(demo, sampling, || {
        send_signal(*last_pid, Signal::SIGSTOP);
        let request =
            demo.build_request_params(generate_random_message(32)).sign_request(&demo.requester);
        let id = demo
            .client
            .submit_request(&request, Duration::ZERO)
            .expect("the host accepts the request")
            .id;
        demo.wait_for_input_shares(id, threshold - 1);
        let start_time = Instant::now();
        send_signal(*last_pid, Signal::SIGCONT);
        assert!(
            demo.client
                .fetch_session(id, REQUEST_TIMEOUT)
                .expect("the host returns the session")
                .signature
                .is_some()
        );
        start_time.elapsed()
    });
    report_time(
        &format!("Mean time from the last answer to the signature, {label}"),
        time,
        liboqs_time,
        target,
    );
}

fn report_peak_memory(demo: &Demo, label: &str) {
    let peak_megabytes = list_party_pids(demo)
        .into_iter()
        .map(|pid| read_memory_megabytes(pid, "VmHWM:"))
        .fold(0.0, f64::max);
    report_amount(
        &format!("Peak memory of a party with two full pools, {label}"),
        peak_megabytes,
        " MB",
        Some(Target::AtMost(128.0)),
    );
}

/// Restarts the processes `pids` behind proxies that add `delay` to and from the host.
pub fn restart_with_latency(demo: &mut Demo, pids: Vec<i32>, delay: Duration) {
    for pid in pids {
        let mut arguments = demo.kill_process(pid);
        let host_argument_index = 1 + arguments
            .iter()
            .position(|argument| argument == "--host")
            .expect("the arguments include `--host`");
        let (address_prefix, port) =
            arguments[host_argument_index].rsplit_once(':').expect("the host address has a port");
        arguments[host_argument_index] = format!(
            "{address_prefix}:{}",
            start_delay_proxy(port.parse().expect("the port is a number"), delay)
        );
        demo.spawn_process(&arguments);
    }
}
