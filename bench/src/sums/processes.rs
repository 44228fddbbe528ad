use std::{collections::BTreeSet, fs, path::Path, time::Instant};

use jiff::Timestamp;
use manyseal_api::OpenRoundRequest;
use manyseal_client::{Config, sums::ProtocolKind};
use manyseal_random::create_system_rng;
use manyseal_sums::{Contributor, Protocol, Total, files::write_npy};
use manyseal_testbed::{
    Demo,
    sums::{CohortFixture, CohortSize, ProofMode},
};

use super::report_with_baseline;
use crate::{
    processes::{read_memory_megabytes, read_process_cpu_time},
    report_amount,
};

pub fn run_benchmarks(program: &Path) {
    for (contributor_count, length, proof_mode) in [
        (1000, 16_000, ProofMode::WithoutProof),
        (2, 11_000_000, ProofMode::WithProof),
        (2, 11_000_000, ProofMode::WithoutProof),
        (12, 11_000_000, ProofMode::WithoutProof),
    ] {
        benchmark_round(
            &Demo::start(program, &[]),
            CohortSize { contributor_count, length },
            proof_mode,
        );
    }
    let demo = Demo::start(program, &[]);
    for length in [3, 100_000] {
        for name in ["a.npy", "b.npy", "c.npy"] {
            let units = (0..length).map(|_| rand::random_range(-99_999..99_999)).collect();
            fs::write(
                demo.resolve_path(name),
                write_npy(&Total { units, decimals: 2 }).expect("encoding to memory succeeds"),
            )
            .expect("the demo directory is writable");
        }
        for protocol in ["assisted", "ramp", "homomorphic"] {
            let start_time = Instant::now();
            demo.run_command_expecting_success(&[
                "sum",
                "local",
                "--protocol",
                protocol,
                "a.npy",
                "b.npy",
                "c.npy",
            ]);
            report_with_baseline(
                &format!("`manyseal sum local`, `{protocol}`, 3 files of {length} values"),
                start_time.elapsed(),
                None,
            );
        }
    }
}

/// Measures one `assisted` round over REST, in which the contributors send sequentially.
fn benchmark_round(demo: &Demo, size: CohortSize, proof_mode: ProofMode) {
    let CohortSize { contributor_count, length } = size;
    let has_proof = proof_mode == ProofMode::WithProof;
    let config = Config::from_file(&demo.resolve_path("client.toml"))
        .expect("the demo's `client.toml` is valid");
    let Ok(Protocol::Assisted(assisted)) = ProtocolKind::Assisted.to_default_protocol(&config)
    else {
        panic!("the demo has nodes")
    };
    let fixture = CohortFixture::new(
        Protocol::Assisted(manyseal_sums::AssistedParams {
            has_proof,
            corrupt_node_count: 2,
            ..assisted
        }),
        size,
        |_| (),
    );
    let client = &demo.client;
    let cohort = &fixture.cohort;
    let host_pid = demo.summary.pids.host;
    let values = fixture.generate_values(0, 1);
    let initial_cpu_time = read_process_cpu_time(host_pid);
    let start_time = Instant::now();
    let new_round = OpenRoundRequest { window_seconds: Some(3600), ..OpenRoundRequest::default() };
    client
        .create_cohort(cohort)
        .and_then(|_| client.open_round(cohort.hash(), new_round))
        .expect("the host opens the round");
    for key in &fixture.keys {
        let mut contributor =
            Contributor::new(cohort.clone(), key.clone(), 1).expect("the key is in the cohort");
        let sent = contributor.contribute_vector(
            1,
            fixture.encode_values(&values),
            &mut client.create_round_transport(fixture.get_round_id(1)),
            &mut BTreeSet::new(),
            &mut create_system_rng(),
            Timestamp::now(),
        );
        sent.expect("the host accepts the contribution");
    }
    let total =
        client.fetch_verified_total(cohort, 1).expect("the round has a verified total").0.total;
    assert!(
        total.units.into_iter().eq(values.iter().map(|value| value * contributor_count as i64))
    );
    let label = format!(
        "Over REST, {contributor_count} contributors, {length} values{}",
        if has_proof { ", with the proof" } else { "" }
    );
    let elapsed = start_time.elapsed();
    let host_cpu_time = read_process_cpu_time(host_pid) - initial_cpu_time;
    report_with_baseline(&format!("{label}: the round"), elapsed, None);
    report_with_baseline(&format!("{label}: the host's CPU"), host_cpu_time, None);
    report_amount(
        &format!("{label}: the host's peak memory"),
        read_memory_megabytes(host_pid, "VmHWM:"),
        " MB",
        None,
    );
}
