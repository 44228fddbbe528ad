//! Benchmarks ceremonies, and signing with many keys, through the CLI and REST.

use std::{path::Path, thread, time::Duration};

use jiff::Timestamp;
use manyseal_charter::{Ceremony, Proposal, RequestParams};
use manyseal_client::Client;
use manyseal_identity::{Digest, KeyId, SigningKey};
use manyseal_testbed::Demo;

use crate::{
    Target, generate_random_message,
    processes::{
        benchmark_signer_commands, measure_median_time, read_memory_megabytes,
        submit_and_assert_signed,
    },
    report_amount, report_time,
};

const KEY_COUNT: usize = 10_000;

pub fn run_benchmarks(program: &Path) {
    for (arguments, label, iteration_count, target) in [
        (&[][..], "3-of-5", 20, Some(Target::AtMost(1000.0))),
        (&["--threshold", "32", "--signers", "45"], "32-of-45", 3, Some(Target::AtMost(15_000.0))),
        (&["--profile", "p3"], "P3+, 3-of-5", 10, None),
    ] {
        let demo = Demo::start(program, arguments);
        let key = demo.summary.key.to_string();
        let (time, liboqs_time) = measure_median_time(&vec![(); iteration_count], |()| {
            drop(demo.run_command_expecting_success(&["key", "refresh", &key, "--yes"]))
        });
        report_time(&format!("Median `manyseal key refresh`, {label}"), time, liboqs_time, target);
    }
    benchmark_many_keys(&Demo::start(program, &[]));
}

fn benchmark_many_keys(demo: &Demo) {
    let keys = thread::scope(|scope| {
        let workers = [(); 8].map(|()| scope.spawn(|| generate_keys(demo, KEY_COUNT / 8)));
        workers.map(|worker| worker.join().expect("the ceremonies succeed")).concat()
    });
    let measure_latency = |keys: &[KeyId]| {
        let request = |&key| {
            RequestParams { key, ..demo.build_request_params(generate_random_message(32)) }
                .sign_request(&demo.requester)
        };
        measure_median_time(&Vec::from_iter(keys.iter().map(request)), |request| {
            submit_and_assert_signed(&demo.client, request)
        })
    };
    let (warm, _) = measure_latency(&[keys[0]; 2000]);
    let (cold, liboqs_time) = measure_latency(&keys);
    let target = Target::AtMost((warm.as_secs_f64() * 2e5).round() / 100.0);
    report_time(
        &format!(
            "Median REST latency, each of {KEY_COUNT} keys in turn (target: twice a warm key)"
        ),
        cold,
        liboqs_time,
        Some(target),
    );
    benchmark_signer_commands(demo, &format!("{KEY_COUNT} keys"));
    let pids = &demo.summary.pids;
    let label = format!("after that, with {KEY_COUNT} keys");
    for (component, pid, limit) in [
        ("the host", pids.host, 200.0),
        ("the enclave", pids.enclave, 64.0),
        ("a daemon", pids.signers[0], 30.0),
    ] {
        report_amount(
            &format!("Memory of {component} {label}"),
            read_memory_megabytes(pid, "VmRSS:"),
            " MB",
            Some(Target::AtMost(limit)),
        );
    }
}

fn generate_keys(demo: &Demo, key_count: usize) -> Vec<KeyId> {
    let client = Client::new(&demo.summary.url, &demo.summary.token).expect("the URL is valid");
    let read = |name| std::fs::read(demo.resolve_path(name)).expect("the demo created the file");
    let charter = manyseal_charter::Charter::from_json(read("charter.json"))
        .expect("`charter.json` is valid");
    let administrator = SigningKey::from_pem(&read("admin.key")).expect("`admin.key` is valid");
    let template =
        client.fetch_key(demo.summary.key).expect("the host returns the demo key").record;
    let template = template.build_refresh_proposal(
        charter.hash(),
        1,
        Timestamp::now() + Duration::from_hours(1),
    );
    let generate_key = |_| {
        let proposal = Proposal {
            ceremony: Ceremony::Generate,
            id: Digest(rand::random()),
            ..template.clone()
        };
        let mut document = proposal.to_document().expect("the proposal is valid");
        document.add_endorsement(&administrator);
        client
            .run_ceremony(&document, &charter, |_, _| ())
            .expect("the ceremony succeeds")
            .record
            .compute_key_id()
    };
    (0..key_count).map(generate_key).collect()
}
