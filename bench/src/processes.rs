//! Benchmarks the demo through the REST API and the CLI.

use std::{
    fs,
    path::Path,
    thread,
    time::{Duration, Instant},
};

use manyseal_api::SessionState;
use manyseal_charter::{Payload, Payloads, SignedRequest};
use manyseal_client::Client;
use manyseal_testbed::Demo;
use nix::{time::clock_getcpuclockid, unistd::Pid};

use crate::{Target, baseline::Baseline, generate_random_message, report_amount, report_time};

pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);

pub fn run_benchmarks(program: &Path) {
    let demo = Demo::start(program, &[]);
    benchmark_latency(&demo, "3-of-5", 32, 2000, Some(Target::TimesLiboqs(20.0)));
    benchmark_latency(&demo, "3-of-5, empty message", 0, 400, None);
    benchmark_latency(&demo, "3-of-5, 16 KiB message", 16 << 10, 400, None);
    benchmark_latency(&demo, "3-of-5, 1 MiB message", 1 << 20, 40, None);
    benchmark_batch(
        &demo,
        "3-of-5",
        1000,
        7,
        || generate_random_message(32),
        Some(Target::TimesLiboqs(6.0)),
    );
    benchmark_batch(&demo, "3-of-5", 20, 100, || generate_random_message(32), None);
    benchmark_file_commands(&demo, "1 KiB", 1 << 10, 100);
    benchmark_file_commands(&demo, "64 MiB", 64 << 20, 10);
    benchmark_pki_and_audit_commands(&demo);
    benchmark_signer_commands(&demo, "2 keys");
    benchmark_idle_daemon("Idle daemon", demo.summary.pids.signers[0]);
    drop(demo);
    let two_host_demo = Demo::start(program, &["--hosts", "2"]);
    benchmark_latency(&two_host_demo, "3-of-5, two hosts", 32, 2000, None);
}

/// Builds and signs `request_count` requests with messages of `len` bytes. Signing a request is the
/// requester's work, so it is excluded from the measurements.
pub fn build_requests(demo: &Demo, len: usize, request_count: usize) -> Vec<SignedRequest> {
    (0..request_count)
        .map(|_| {
            demo.build_request_params(generate_random_message(len)).sign_request(&demo.requester)
        })
        .collect()
}

pub fn submit_and_assert_signed(client: &Client, request: &SignedRequest) {
    let session =
        client.submit_request(request, REQUEST_TIMEOUT).expect("the host accepts the request");
    assert!(session.state == SessionState::Signed, "{session:?}");
}

/// Returns the median time of `work` over `items`, and the liboqs baseline.
pub fn measure_median_time<T>(items: &[T], work: impl Fn(&T)) -> (Duration, Duration) {
    let mut times = Vec::new();
    let mut baseline = Baseline::default();
    for batch in items.chunks(items.len().div_ceil(10)) {
        baseline.record_sample();
        for item in batch {
            let start_time = Instant::now();
            work(item);
            times.push(start_time.elapsed());
        }
    }
    times.sort();
    (times[times.len() / 2], baseline.compute_mean())
}

fn benchmark_latency(
    demo: &Demo,
    label: &str,
    len: usize,
    request_count: usize,
    target: Option<Target>,
) {
    let (time, liboqs_time) =
        measure_median_time(&build_requests(demo, len, request_count), |request| {
            submit_and_assert_signed(&demo.client, request)
        });
    report_time(&format!("Median REST latency, {label}"), time, liboqs_time, target);
}

pub fn benchmark_batch(
    demo: &Demo,
    label: &str,
    batch_size: u32,
    request_count: usize,
    build_payload: fn() -> Payload,
    target: Option<Target>,
) {
    let order = |_| {
        demo.build_request_params(Payloads::Batch(
            (0..batch_size).map(|_| build_payload()).collect(),
        ))
    };
    let requests = Vec::from_iter(
        (0..request_count).map(order).map(|order| order.sign_request(&demo.requester)),
    );
    let (time, liboqs_time) =
        measure_median_time(&requests, |request| submit_and_assert_signed(&demo.client, request));
    report_time(
        &format!("Time for each message in a batch of {batch_size}, {label}"),
        time / batch_size,
        liboqs_time,
        target,
    );
}

fn benchmark_file_commands(demo: &Demo, label: &str, len: usize, iteration_count: usize) {
    fs::write(demo.resolve_path("bench.bin"), vec![7; len])
        .expect("the demo directory is writable");
    for command in ["sign", "verify"] {
        let (time, liboqs_time) = measure_median_time(&vec![(); iteration_count], |()| {
            drop(demo.run_command_expecting_success(&[command, "bench.bin"]))
        });
        report_time(&format!("Median `manyseal {command}`, {label} file"), time, liboqs_time, None);
    }
}

fn benchmark_pki_and_audit_commands(demo: &Demo) {
    demo.run_command_expecting_success(&[
        "pki",
        "root",
        "--subject",
        "CN=Root",
        "--out",
        "root.pem",
    ]);
    demo.run_command_expecting_success(&[
        "pki",
        "request",
        "--subject",
        "CN=a.example",
        "--usage",
        "client",
        "--out",
        "a.csr",
    ]);
    let issue = |n: &usize| {
        drop(demo.run_command_expecting_success(&[
            "pki",
            "issue",
            "a.csr",
            "--issuer",
            "root.pem",
            "--usage",
            "client",
            "--out",
            &format!("{n}.pem"),
        ]))
    };
    let (time, liboqs_time) = measure_median_time(&Vec::from_iter(0..20), issue);
    report_time("Median `manyseal pki issue`", time, liboqs_time, None);
    let entry_count = demo.client.fetch_log_head().expect("the host returns the log head").size;
    for (label, arguments) in [
        ("attest`".into(), &["attest"][..]),
        (format!("audit verify`, {entry_count} entries"), &["audit", "verify"]),
    ] {
        let (time, liboqs_time) =
            measure_median_time(&[(); 7], |()| drop(demo.run_command_expecting_success(arguments)));
        report_time(&format!("Median `manyseal {label}"), time, liboqs_time, None);
    }
}

pub fn benchmark_signer_commands(demo: &Demo, label: &str) {
    for command in ["status", "journal"] {
        let arguments = ["signer", command, "--dir", "signers/signer-1"];
        let (time, liboqs_time) = measure_median_time(&[(); 7], |()| {
            drop(demo.run_command_expecting_success(&arguments))
        });
        report_time(
            &format!("Median `manyseal signer {command}`, {label}"),
            time,
            liboqs_time,
            None,
        );
    }
}

/// Reports the memory and the idle CPU use of the daemon `pid`, which has just been under load.
pub fn benchmark_idle_daemon(label: &str, pid: i32) {
    const MEASUREMENT_PERIOD: Duration = Duration::from_secs(20);
    let initial_cpu_time = read_process_cpu_time(pid);
    thread::sleep(MEASUREMENT_PERIOD);
    let percent = (read_process_cpu_time(pid) - initial_cpu_time)
        .div_duration_f64(MEASUREMENT_PERIOD)
        * 100.0;
    let megabytes = read_memory_megabytes(pid, "VmRSS:");
    report_amount(
        &format!("{label}: resident memory"),
        megabytes,
        " MB",
        Some(Target::AtMost(30.0)),
    );
    report_amount(&format!("{label}: share of a core"), percent, "%", Some(Target::AtMost(0.5)));
}

/// Returns the user and kernel CPU time of all threads of process `pid`.
pub fn read_process_cpu_time(pid: i32) -> Duration {
    let clock = clock_getcpuclockid(Pid::from_raw(pid)).expect("the process is running");
    clock.now().expect("Linux has this clock").into()
}

pub fn read_memory_megabytes(pid: i32, field: &str) -> f64 {
    let text = fs::read_to_string(format!("/proc/{pid}/status")).expect("the process is running");
    let number = text.split_once(field).and_then(|(_, rest)| rest.split_whitespace().next());
    number
        .and_then(|number| number.parse::<f64>().ok())
        .expect("the process status contains `field`")
        * 1024.0
        / 1e6
}
