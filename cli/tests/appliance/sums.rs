//! Private sums through real processes.

use std::{fs, thread, time::Duration};

use manyseal_api::{Round, RoundState, Scope, SessionState, TokenGrant};
use manyseal_charter::{Payload, RequestParams, TOTAL_CONTEXT};
use manyseal_identity::{Algorithm, CohortId, SigningKey};
use manyseal_sums::RoundId;
use manyseal_testbed::{Demo, wait_until};

use crate::{LONG_TIMEOUT, run_expecting_failure, split_arguments, start_demo, submit_request};

const CONTRIBUTORS: [(&str, &str); 4] = [
    ("ash", "0.10\n-5\n1000000000000.01\n"),
    ("birch", "\u{feff}btc;eth;usd\r\n0,20;2,5;1.000,00\r\n"),
    ("cedar", "0.3,0,-0.02"),
    ("dogwood", "1\n1\n1"),
];
const TOTAL_OF_FIRST_THREE: &str = "0.60\n-2.50\n1000000000999.99\n";

pub fn run_command(demo: &Demo, line: &str) -> String {
    demo.run_command_expecting_success(&split_arguments(line))
}

/// Writes `cohort.json` with `settings`, and each contributor's files. Returns the cohort's hash.
pub fn create_cohort(demo: &Demo, settings: &str) -> CohortId {
    let mut draft = format!(
        "name = 'reserves'\nlength = 3\ndecimals = 2\nbound = 2e12\nminimum = 3\n{settings}\n[contributors]\n"
    );
    for (contributor, text) in CONTRIBUTORS {
        let key = SigningKey::new_random(Algorithm::MlDsa44);
        fs::write(demo.resolve_path(&format!("{contributor}.key")), key.to_pem()).unwrap();
        fs::write(demo.resolve_path(&format!("{contributor}.pub")), key.verifying_key().to_pem())
            .unwrap();
        fs::write(demo.resolve_path(&format!("{contributor}.csv")), text).unwrap();
        draft += &format!("{contributor} = '{contributor}.pub'\n");
    }
    fs::write(demo.resolve_path("cohort.toml"), draft).unwrap();
    fs::remove_file(demo.resolve_path("cohort.json")).ok();
    run_command(demo, "sum create cohort.toml --out cohort.json").trim().parse().unwrap()
}

pub fn format_contribute_command(contributor: &str, round: u32) -> String {
    format!(
        "sum contribute cohort.json {contributor}.csv --identity {contributor}.key --round {round}"
    )
}

fn wait_for_round_end(demo: &Demo, cohort: CohortId, number: u32) -> Round {
    wait_until("the round has ended", || {
        demo.client
            .fetch_round(RoundId { cohort, number }, LONG_TIMEOUT)
            .ok()
            .filter(|round| round.state != RoundState::Open)
    })
}

#[test]
fn computes_exact_local_total_in_each_protocol() {
    let demo = start_demo(2, 3);
    create_cohort(&demo, "");
    for protocol in ["assisted", "ramp"] {
        assert_eq!(
            run_command(
                &demo,
                &format!("sum local --protocol {protocol} ash.csv birch.csv cedar.csv")
            ),
            TOTAL_OF_FIRST_THREE
        );
    }
    assert_eq!(
        run_command(&demo, "sum local --protocol homomorphic birch.csv cedar.csv dogwood.csv"),
        "1.50\n3.50\n1000.98\n"
    );
    assert!(
        run_expecting_failure(
            &demo,
            &split_arguments("sum local --protocol homomorphic ash.csv cedar.csv")
        )
        .contains("do not fit")
    );
    fs::write(demo.resolve_path("bad.csv"), "1\nNaN\n3").unwrap();
    assert!(
        run_expecting_failure(&demo, &split_arguments("sum local ash.csv bad.csv"))
            .contains("bad.csv: value 2 is NaN")
    );
    assert_eq!(demo.client.list_cohorts().unwrap().len(), 4);
    // The database retains only the messages that proofs need.
    let steps = demo.execute_sql("SELECT string_agg(DISTINCT step, ' ') FROM posts");
    assert_eq!(steps, "masked-share masks reveal vector");
}

#[test]
fn verifies_and_signs_total_of_round_with_dropout() {
    let demo = start_demo(2, 3);
    let cohort = create_cohort(&demo, "");
    assert_eq!(run_command(&demo, &format!("sum open {cohort}")), "1\n");
    assert!(
        run_expecting_failure(&demo, &split_arguments(&format_contribute_command("ash", 2)))
            .contains("not the id of any round")
    );
    run_command(&demo, &format_contribute_command("ash", 1));
    assert!(
        run_expecting_failure(&demo, &split_arguments(&format_contribute_command("ash", 1)))
            .contains("round 1 already")
    );
    let command_with_empty_ledger = format_contribute_command("ash", 1) + " --ledger elsewhere";
    assert!(
        run_expecting_failure(&demo, &split_arguments(&command_with_empty_ledger))
            .contains("something else in this step")
    );
    run_command(&demo, &format_contribute_command("birch", 1));
    assert!(
        run_expecting_failure(&demo, &split_arguments("sum close cohort.json --round 1"))
            .contains("only 2 contributors")
    );
    run_command(&demo, &format_contribute_command("cedar", 1));
    run_command(&demo, "sum close cohort.json --round 1");
    assert_eq!(
        run_command(&demo, "sum wait cohort.json --round 1 --proof total.proof"),
        TOTAL_OF_FIRST_THREE
    );
    assert!(
        run_expecting_failure(&demo, &split_arguments(&format_contribute_command("dogwood", 1)))
            .contains("no longer open")
    );

    run_command(&demo, "key propose --policy sums --threshold 2 --out key.json");
    run_command(&demo, "endorse key.json --identity admin.key --yes");
    let key = run_command(&demo, "key create key.json");
    let key = key.trim();
    let context = TOTAL_CONTEXT.into();
    let unverified_params =
        demo.build_request_params(Payload::Message { message: b"{}".into(), context });
    let session =
        submit_request(&demo, &RequestParams { key: key.parse().unwrap(), ..unverified_params });
    let session = demo.client.fetch_session(session.id, LONG_TIMEOUT).unwrap();
    assert!(
        session.state == SessionState::Rejected
            && session.reason.unwrap().contains("has not checked")
    );
    assert!(
        run_expecting_failure(
            &demo,
            &split_arguments("sum sign cohort.json --round 1 --out total.json")
        )
        .contains("allows `mu`")
    );
    run_command(&demo, &format!("sum sign cohort.json --round 1 --out total.json --key {key}"));
    demo.run_command_expecting_success(&[
        "verify",
        "total.json",
        "--key",
        key,
        "--context",
        "manyseal sum",
    ]);
    assert_eq!(
        run_command(&demo, "sum verify cohort.json total.proof --summary total.json"),
        TOTAL_OF_FIRST_THREE
    );
    let read_log = || String::from_utf8(demo.client.fetch_log_entries(0, 2000, "jsonl").ok()?).ok();
    wait_until("the audit log records the summed round", || {
        read_log().filter(|log| log.contains("round.summed"))
    });

    demo.execute_sql("UPDATE rounds SET total = set_byte(total, 0, get_byte(total, 0) # 1)");
    assert!(
        run_expecting_failure(&demo, &split_arguments("sum wait cohort.json --round 1"))
            .contains("not the sum of what")
    );
    let audited =
        demo.client.audit_total(RoundId { cohort, number: 1 }, key.parse().unwrap()).unwrap();
    assert_eq!((audited.checked_by.len(), audited.problems.len()), (0, 3));
}

#[test]
fn completes_ramp_round_with_dropout_on_second_host() {
    let demo = crate::templates::start_from_template("--threshold 2 --signers 3 --hosts 2");
    let cohort = create_cohort(&demo, "protocol = 'ramp'");
    wait_until("the second host has the round", || {
        demo.create_host_client(2).open_round(cohort, Default::default()).ok()
    });
    thread::scope(|scope| {
        let demo = &demo;
        for (contributor, _) in CONTRIBUTORS[..3].iter() {
            scope.spawn(move || run_command(demo, &format_contribute_command(contributor, 1)));
        }
        let close = split_arguments("sum close cohort.json --round 1");
        wait_until("three contributors have joined", || {
            demo.run_command(&close).status.success().then_some(())
        });
    });
    assert_eq!(
        run_command(&demo, "sum wait cohort.json --round 1 --proof total.proof"),
        TOTAL_OF_FIRST_THREE
    );
    assert_eq!(run_command(&demo, "sum verify cohort.json total.proof"), TOTAL_OF_FIRST_THREE);
}

/// Sums all four contributions with the `noise` mode. At this privacy budget, each noise source has
/// a standard deviation of 1.1·10¹³.
pub fn check_noisy_total(demo: &Demo, noise: &str) {
    let privacy =
        format!("privacy = {{ noise = '{noise}', epsilon = 1, delta = 1e-6, rounds = 1 }}");
    create_cohort(demo, &format!("clip = 'norm'\n{privacy}"));
    run_command(demo, "sum open cohort.json");
    for (contributor, _) in CONTRIBUTORS.iter() {
        run_command(demo, &format_contribute_command(contributor, 1));
    }
    let total = run_command(demo, "sum wait cohort.json --round 1");
    let first: f64 = total.lines().next().unwrap().parse().unwrap();
    assert!((1e4..3e14).contains(&first.abs()), "{total}");
}

#[test]
fn verifies_proof_with_local_noise() {
    check_noisy_total(&start_demo(2, 3), "local");
}

#[test]
fn reports_round_failure_reason_and_keeps_privacy_budget_spent() {
    let mut demo = start_demo(2, 3);
    let privacy =
        "clip = 'norm'\nprivacy = { noise = 'central', epsilon = 1, delta = 1e-6, rounds = 2 }";
    let cohort = create_cohort(&demo, privacy);
    run_command(&demo, "sum open cohort.json --window 1s");
    assert!(wait_for_round_end(&demo, cohort, 1).reason.unwrap().contains("only 0 contributors"));

    run_command(&demo, "sum open cohort.json");
    let arguments = demo.kill_process(demo.summary.pids.enclave);
    demo.spawn_process(&arguments);
    run_command(&demo, &format_contribute_command("ash", 2));
    assert!(wait_for_round_end(&demo, cohort, 2).reason.unwrap().starts_with("the enclave: "));

    wait_until("the enclave has reconnected", || {
        demo.client.open_round(cohort, Default::default()).ok()
    });
    run_command(&demo, &format_contribute_command("ash", 3));
    let arguments = demo.kill_process(demo.summary.pids.host);
    demo.spawn_process(&arguments);
    assert_eq!(wait_for_round_end(&demo, cohort, 3).reason.unwrap(), "the round's host stopped");

    wait_until("the helper nodes have reconnected", || {
        demo.client.open_round(cohort, Default::default()).ok()
    });
    assert!(
        run_expecting_failure(&demo, &split_arguments(&format_contribute_command("ash", 4)))
            .contains("budget is spent")
    );
    for (contributor, _) in CONTRIBUTORS[1..].iter() {
        run_command(&demo, &format_contribute_command(contributor, 4));
    }
    run_command(&demo, "sum close cohort.json --round 4");
    assert_ne!(run_command(&demo, "sum wait cohort.json --round 4"), "1.50\n3.50\n1000.98\n");

    let name = "bank".parse().unwrap();
    let scopes = [Scope::Contribute].into();
    let grant = TokenGrant { name, scopes, requester: None, rate_limit: None, expires_at: None };
    let token = demo.client.create_token(&grant).unwrap().secret.unwrap();
    let contributor_client = manyseal_client::Client::new(&demo.summary.url, &token).unwrap();
    assert!(contributor_client.fetch_round(RoundId { cohort, number: 4 }, Duration::ZERO).is_ok());
    assert!(
        contributor_client.list_cohorts().is_err()
            && contributor_client.open_round(cohort, Default::default()).is_err()
    );
}
