//! Benchmarks rules, approvals and console pages against the demo.

use std::{fs, path::Path, time::Duration};

use manyseal_charter::{Approval, Payload, VoteChoice};
use manyseal_identity::{RequestId, SigningKey};
use manyseal_testbed::Demo;

use crate::{
    Target,
    processes::{
        REQUEST_TIMEOUT, benchmark_batch, benchmark_idle_daemon, measure_median_time,
        submit_and_assert_signed,
    },
    report_time,
    sessions::insert_sessions,
};

const RULES: &str = r#"
@id("small") permit (principal, action, resource)
when { resource.format == "json" && resource.fields.currency == "EUR" && resource.fields.amount <= 1000 };
@id("large") permit (principal, action, resource)
when { resource.format == "json" && context.approvals.approvers >= 2 && context.window <= duration("1h") };
@id("veto") forbid (principal, action, resource) when { context.rejections.approvers > 0 };
"#;
const STORED_SESSION_COUNT: usize = 100_000;
const OPEN_SESSION_COUNT: usize = 500;

pub fn run_benchmarks(program: &Path) {
    let demo = Demo::start(program, &[]);
    fs::write(demo.resolve_path("bench.cedar"), RULES).expect("the demo directory is writable");
    demo.run_command_expecting_success(&[
        "policy",
        "set",
        "demo",
        "--rules",
        "bench.cedar",
        "--out",
        "bench.json",
    ]);
    demo.run_command_expecting_success(&[
        "endorse",
        "bench.json",
        "--identity",
        "admin.key",
        "--yes",
    ]);
    demo.run_command_expecting_success(&["charter", "submit", "bench.json"]);
    demo.wait_for_online_signers(&[1, 2, 3, 4, 5]);

    benchmark_latency(&demo, "rules on a JSON payment", 0, 2000, Some(Target::TimesLiboqs(20.0)));
    benchmark_latency(&demo, "rules on 1 MiB of JSON", 13_000, 20, None);
    let build_small_payment = || build_payment(rand::random_range(1..=1000), 0);
    benchmark_batch(
        &demo,
        "3-of-5, rules on JSON payments",
        1000,
        7,
        build_small_payment,
        Some(Target::TimesLiboqs(6.0)),
    );
    benchmark_last_approval(&demo);
    let open_sessions =
        Vec::from_iter((0..OPEN_SESSION_COUNT).map(|_| open_pending_session(&demo, 0)));
    let large_session = open_pending_session(&demo, 13_000);
    insert_sessions(&demo, open_sessions[0], STORED_SESSION_COUNT, STORED_SESSION_COUNT);
    benchmark_latency(
        &demo,
        "rules on a JSON payment, database full",
        0,
        2000,
        Some(Target::TimesLiboqs(20.0)),
    );
    benchmark_console_pages(&demo, open_sessions[0], large_session);
    benchmark_idle_daemon(
        "Daemon with a console and those open requests",
        demo.summary.pids.signers[4],
    );
}

/// Builds a JSON payment with `item_count` line items.
fn build_payment(amount: u32, item_count: usize) -> Payload {
    let item = |n| {
        format!(r#"{{"line": {n}, "account": "{:032x}", "amount": 1}}"#, rand::random::<u128>())
    };
    let items_json = Vec::from_iter((0..item_count).map(item)).join(",");
    let to = rand::random::<u64>();
    let message = format!(
        r#"{{"amount": {amount}, "currency": "EUR", "to": "{to}", "items": [{items_json}]}}"#
    );
    Payload::Message { message: message.into(), context: Vec::new() }
}

fn benchmark_latency(
    demo: &Demo,
    label: &str,
    item_count: usize,
    request_count: usize,
    target: Option<Target>,
) {
    let request = |_| {
        demo.build_request_params(build_payment(rand::random_range(1..=1000), item_count))
            .sign_request(&demo.requester)
    };
    let (time, liboqs_time) =
        measure_median_time(&Vec::from_iter((0..request_count).map(request)), |request| {
            submit_and_assert_signed(&demo.client, request)
        });
    report_time(&format!("Median REST latency, 3-of-5, {label}"), time, liboqs_time, target);
}

/// Opens a session that needs two approvals.
fn open_pending_session(demo: &Demo, item_count: usize) -> RequestId {
    let request =
        demo.build_request_params(build_payment(5000, item_count)).sign_request(&demo.requester);
    demo.client.submit_request(&request, Duration::ZERO).expect("the host accepts the request").id
}

fn load_key(demo: &Demo, name: &str) -> SigningKey {
    SigningKey::from_pem(
        &fs::read(demo.resolve_path(&format!("{name}.key")))
            .expect("the demo created the key file"),
    )
    .expect("the key file is valid PEM")
}

fn benchmark_last_approval(demo: &Demo) {
    let approvers = ["approver-1", "approver-2"]
        .map(|name| (name.parse().expect("a valid name"), load_key(demo, name)));
    let approve_once = |_| {
        let id = open_pending_session(demo, 0);
        let approve = |(name, key)| {
            Approval::from_key_file(name, &key, id, VoteChoice::Approve, String::new())
        };
        let [first, last] = approvers.clone().map(approve);
        demo.client.submit_vote(id, &first).expect("the host accepts the first approval");
        (id, last)
    };
    let (time, liboqs_time) =
        measure_median_time(&Vec::from_iter((0..200).map(approve_once)), |(id, approval)| {
            demo.client.submit_vote(*id, approval).expect("the host accepts the last approval");
            assert!(
                demo.client
                    .fetch_session(*id, REQUEST_TIMEOUT)
                    .expect("the session exists")
                    .signature
                    .is_some()
            );
        });
    report_time("Median time from the last approval to the signature", time, liboqs_time, None);
}

fn benchmark_console_pages(demo: &Demo, open_session: RequestId, large_session: RequestId) {
    let agent = ureq::Agent::config_builder().proxy(None).max_redirects(0).build().new_agent();
    let link = demo
        .client
        .create_sign_in_link(&load_key(demo, "approver-1"))
        .expect("the key is an approver's");
    let signed_in = agent.get(&link.url).call().expect("the link works");
    let cookie = signed_in.headers()["set-cookie"]
        .to_str()
        .expect("the cookie header is ASCII")
        .split(';')
        .next()
        .unwrap_or_default();
    let key = demo.summary.key;
    let other_key = demo.summary.second_key;
    let cutoff_time = jiff::Timestamp::now() - Duration::from_hours(24 * 300);
    for (label, paths) in [
        ("the inbox", vec!["/".into()]),
        ("a request", vec![format!("/requests/{open_session}")]),
        ("a request with 1 MiB of JSON", vec![format!("/requests/{large_session}")]),
        (
            "the history",
            vec![
                "/history".into(),
                format!("/history?before={cutoff_time}&before_id={open_session}"),
            ],
        ),
        (
            "the history, under the slowest of 7 filters",
            [
                "state=expired",
                "state=failed",
                "requester=demo-ed25519",
                &format!("key={other_key}"),
                "id=old-77777",
            ]
            .into_iter()
            .chain([
                &*format!("state=signed&key={other_key}"),
                "state=signed&requester=demo&to=2000-01-01",
            ])
            .map(|query| format!("/history?{query}"))
            .collect(),
        ),
        (
            "the slowest other page",
            ["/keys", &format!("/keys/{key}"), "/signers", "/enclave", "/charter"]
                .map(Into::into)
                .into(),
        ),
    ] {
        let load_page = |path: &String| {
            let mut page = agent
                .get(demo.summary.url.clone() + path)
                .header("Cookie", cookie)
                .call()
                .expect("the console serves the page");
            assert!(
                page.body_mut().read_to_string().expect("the page is UTF-8").contains("</html>")
            );
        };
        let (time, liboqs_time) = paths
            .iter()
            .map(|path| measure_median_time(&[path; 30], |path| load_page(path)))
            .max()
            .expect("`paths` is not empty");
        report_time(
            &format!("Median time to serve {label}"),
            time,
            liboqs_time,
            Some(Target::AtMost(50.0)),
        );
    }
}
