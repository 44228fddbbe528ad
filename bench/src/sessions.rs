//! Benchmarks session listings and receipts with a million stored sessions.

use std::{path::Path, time::Duration};

use manyseal_identity::RequestId;
use manyseal_testbed::Demo;

use crate::{
    Target, generate_random_message,
    processes::{REQUEST_TIMEOUT, build_requests, measure_median_time, submit_and_assert_signed},
    report_time,
};

const STORED_SESSION_COUNT: usize = 1_000_000;
/// The number of full-size rows. A million full-size rows would need 8 GB.
const FULL_SIZE_SESSION_COUNT: usize = 20_000;
const TARGET: Option<Target> = Some(Target::AtMost(20.0));

pub fn run_benchmarks(program: &Path) {
    let demo = Demo::start(program, &[]);
    let create_signed_session = || {
        let request =
            demo.build_request_params(generate_random_message(32)).sign_request(&demo.requester);
        submit_and_assert_signed(&demo.client, &request);
        RequestId::from_body(&request.body)
    };
    let old_sessions = Vec::from_iter((0..15).map(|_| create_signed_session()));
    insert_sessions(&demo, old_sessions[0], STORED_SESSION_COUNT, FULL_SIZE_SESSION_COUNT);
    let new_sessions = Vec::from_iter((0..15).map(|_| create_signed_session()));
    demo.client.fetch_receipt(new_sessions[14], REQUEST_TIMEOUT).expect("the daemons co-sign");

    let other_key = demo.summary.second_key.to_string();
    let cutoff_time = jiff::Timestamp::now() - Duration::from_hours(24 * 3000);
    let (time, liboqs_time) = measure_median_time(&build_requests(&demo, 32, 2000), |request| {
        submit_and_assert_signed(&demo.client, request)
    });
    report_time(
        "Median REST latency, 3-of-5, with a million sessions",
        time,
        liboqs_time,
        Some(Target::TimesLiboqs(20.0)),
    );
    let filters: [&[_]; 8] = [
        &[],
        &[("until", &*cutoff_time.to_string())],
        &[("state", "expired")],
        &[("state", "failed")],
        &[("requester", "demo-ed25519")],
        &[("request_id", "old-777777")],
        &[("key", &other_key)],
        &[("state", "signed"), ("key", &other_key)],
    ];
    let measure_listing = |filter: &[(&str, &str)]| {
        measure_median_time(&[filter; 30], |filter| {
            drop(demo.client.list_sessions(filter).expect("the host lists the sessions"))
        })
    };
    let (time, liboqs_time) =
        filters.into_iter().map(measure_listing).max().expect("`filters` is not empty");
    report_time(
        "Median time to list 50 of a million sessions, under the slowest of 8 filters",
        time,
        liboqs_time,
        TARGET,
    );
    let (time, liboqs_time) = measure_median_time(&[old_sessions, new_sessions].concat(), |&id| {
        drop(
            demo.client
                .fetch_receipt(id, REQUEST_TIMEOUT)
                .expect("the session is in the audit log"),
        )
    });
    report_time("Median time for a receipt, with a million sessions", time, liboqs_time, TARGET);
}

/// Inserts `session_count` copies of session `template_id`, at five-minute intervals into the past.
/// One in 100 is expired and the rest are signed. The newest `full_size_count` rows have full-size
/// signatures.
pub fn insert_sessions(
    demo: &Demo,
    template_id: RequestId,
    session_count: usize,
    full_size_count: usize,
) {
    let statement = format!(
        "INSERT INTO sessions (id, requester, request_id, key_id, request, request_signature, state, signature, created_at, expires_at) \
         SELECT sha256(n::text::bytea), requester, 'old-' || n, key_id, request, filler, \
         CASE WHEN n % 100 = 0 THEN 'expired' ELSE 'signed' END, CASE WHEN n % 100 > 0 THEN filler END, \
         now() - n * '5 min'::interval, now() - n * '5 min'::interval \
         FROM sessions, generate_series({session_count}, 1, -1) n, \
         LATERAL (SELECT CASE WHEN n <= {full_size_count} THEN request_signature ELSE id END AS filler) AS width \
         WHERE id = '\\x{template_id}'"
    );
    // Wait until the audit log has consumed the events for the new rows.
    let wait_statement = "DO $$ BEGIN WHILE EXISTS (SELECT FROM events) LOOP COMMIT; PERFORM pg_sleep(1); END LOOP; END $$";
    [&statement, wait_statement, "VACUUM events", "ANALYZE", "CHECKPOINT"]
        .into_iter()
        .for_each(|step| drop(demo.execute_sql(step)));
}
