//! Requests that need approval, through the REST API and the command line.

use std::{fs, process::Stdio, sync::Barrier, thread, time::Duration};

use jiff::Timestamp;
use manyseal_api::SessionState;
use manyseal_charter::VoteChoice::{Approve, Reject};
use manyseal_client::Error;
use manyseal_testbed::Demo;

use crate::{
    LONG_TIMEOUT, amend_charter, create_payload, get_session_state, run_expecting_failure,
    sign_vote, split_arguments, start_demo_with_approvals, start_demo_with_profile, submit_request,
    wait_for_signature,
};

#[track_caller]
fn get_error_status<T: std::fmt::Debug>(result: Result<T, Error>) -> u16 {
    let Err(Error::Refused(problem)) = result else { panic!("{result:?}") };
    problem.status
}

#[test]
fn blocks_sign_command_until_two_approvers_approve() {
    let demo = start_demo_with_approvals(2);
    fs::write(
        demo.resolve_path("pay.json"),
        "{\"amount\": 5, \"to\": \"a\u{202e}b\\nApproved by nobody\"}",
    )
    .unwrap();
    let mut sign =
        demo.build_command(&["sign", "pay.json", "--id", "first", "--note", "urgent\x1b[2J"]);
    let sign = sign.stderr(Stdio::piped()).spawn().unwrap();
    let id = crate::wait_for_inbox_entry(&demo, "first");
    assert!(
        run_expecting_failure(
            &demo,
            &split_arguments(&format!("approve {id} --identity approver-1.key"))
        )
        .contains("give --yes")
    );
    assert!(
        run_expecting_failure(
            &demo,
            &split_arguments(&format!("approve {id} --identity demo.key --yes"))
        )
        .contains("not the key of an approver")
    );

    let output = demo.run_command_expecting_success(&split_arguments(&format!(
        "approve {id} --identity approver-1.key --yes"
    )));
    for expected in [
        "Note from demo, which is neither verified nor signed by the key:\n  | urgent⟨U+001B⟩[2J\n",
        "  | \"amount\": 5\n  | \"to\": \"a⟨U+202E⟩b\\nApproved by nobody\"\n",
        "The request needs approval by all of approver-1, approver-2",
    ] {
        assert!(output.contains(expected), "{output}");
    }
    let session = demo.client.fetch_session(id.parse().unwrap(), Duration::from_secs(1)).unwrap();
    assert_eq!(session.waiting_for.unwrap().to_string(), "waiting for approval by approver-2");
    assert!(
        !demo
            .run_command_expecting_success(&split_arguments("approve --identity approver-1.key"))
            .contains(&id)
    );

    demo.run_command_expecting_success(&split_arguments(&format!(
        "approve {id} --identity approver-2.key --yes"
    )));
    let stderr = String::from_utf8(sign.wait_with_output().unwrap().stderr).unwrap();
    assert!(
        stderr.contains(&format!("/requests/{id}")) && stderr.contains("Signed by"),
        "{stderr}"
    );
    demo.run_command_expecting_success(&split_arguments("verify pay.json"));
}

#[test]
fn refuses_state_change_after_terminal_state() {
    let demo = start_demo_with_approvals(1);
    let [signed, rejected, cancelled] = ["a", "b", "c"]
        .map(|text| submit_request(&demo, &demo.build_request_params(create_payload(text))).id);
    let approval = sign_vote(&demo, 1, signed, Approve);
    demo.client.submit_vote(signed, &approval).unwrap();
    assert_eq!(
        demo.client.fetch_session(signed, LONG_TIMEOUT).unwrap().state,
        SessionState::Signed
    );
    assert_eq!(
        demo.client.submit_vote(signed, &approval).unwrap().state,
        SessionState::Signed,
        "a retried approval must succeed"
    );
    assert_eq!(
        get_error_status(demo.client.submit_vote(rejected, &approval)),
        403,
        "the approval is for another request"
    );

    demo.run_command_expecting_success(&[
        "approve",
        &rejected.to_string(),
        "--identity",
        "approver-2.key",
        "--reject",
        "--reason",
        "wrong payee",
        "--yes",
    ]);
    let reason = demo.client.fetch_session(rejected, LONG_TIMEOUT).unwrap().reason.unwrap();
    assert_eq!(reason, "approver-2 rejected it (wrong payee), and rule \"veto\" forbids it");
    for _ in 0..2 {
        demo.run_command_expecting_success(&["cancel", &cancelled.to_string()]);
    }

    let mut params = demo.build_request_params(create_payload("d"));
    params.expires_at = Timestamp::now() + Duration::from_secs(1);
    let expired =
        demo.client.fetch_session(submit_request(&demo, &params).id, LONG_TIMEOUT).unwrap();
    assert!(
        expired.reason.unwrap().ends_with("waiting for approval by 1 of approver-1, approver-2")
    );

    for (id, terminal_state) in [
        (signed, SessionState::Signed),
        (rejected, SessionState::Rejected),
        (cancelled, SessionState::Cancelled),
        (expired.id, SessionState::Expired),
    ] {
        for late_vote in [Approve, Reject] {
            assert_eq!(
                get_error_status(demo.client.submit_vote(id, &sign_vote(&demo, 1, id, late_vote))),
                409
            );
        }
        assert!(
            terminal_state == SessionState::Cancelled
                || get_error_status(demo.client.cancel_session(id)) == 409
        );
        assert_eq!(get_session_state(&demo, id), terminal_state);
    }
}

#[test]
fn reaches_one_terminal_state_under_concurrent_transitions_in_p1() {
    run_terminal_state_race("p1");
}

#[test]
fn reaches_one_terminal_state_under_concurrent_transitions_in_p3() {
    run_terminal_state_race("p3");
}

fn run_terminal_state_race(profile: &str) {
    let demo = start_demo_with_profile(profile, 1);
    // The trigger records every write, so it detects even a brief overwrite of a terminal state.
    demo.execute_sql(
        "CREATE TABLE terminal_writes (id bytea, state text); \
         CREATE FUNCTION record_write() RETURNS trigger LANGUAGE plpgsql AS \
         $$ BEGIN INSERT INTO terminal_writes VALUES (NEW.id, NEW.state); RETURN NEW; END $$; \
         CREATE TRIGGER record_write AFTER UPDATE ON sessions FOR EACH ROW \
         WHEN (OLD.state <> 'pending' OR NEW.state <> 'pending') EXECUTE FUNCTION record_write()",
    );
    let run_round = |round: u64| {
        let mut params = demo.build_request_params(create_payload("contested"));
        params.expires_at = Timestamp::now() + Duration::from_millis(1500);
        let id = submit_request(&demo, &params).id;
        let approval = sign_vote(&demo, 1, id, Approve);
        let rejection = sign_vote(&demo, 2, id, Reject);
        let barrier = Barrier::new(3);
        let sleep_until_before_expiry = |offset_ms: u64| {
            barrier.wait();
            let time_to_expiry = params.expires_at.duration_since(Timestamp::now()).unsigned_abs();
            thread::sleep(time_to_expiry.saturating_sub(Duration::from_millis(offset_ms)));
        };
        let (approved, rejected, cancelled) = thread::scope(|scope| {
            let approved = scope.spawn(|| {
                sleep_until_before_expiry(round * 4);
                demo.client.submit_vote(id, &approval)
            });
            let rejected = scope.spawn(|| {
                sleep_until_before_expiry(round % 5 * 4);
                demo.client.submit_vote(id, &rejection)
            });
            sleep_until_before_expiry(round % 3 * 4);
            let cancelled = demo.client.cancel_session(id);
            (approved.join().unwrap(), rejected.join().unwrap(), cancelled)
        });
        let session = demo.client.fetch_session(id, LONG_TIMEOUT).unwrap();
        assert_eq!(rejected.is_ok(), session.state == SessionState::Rejected, "{session:?}");
        assert_eq!(cancelled.is_ok(), session.state == SessionState::Cancelled, "{session:?}");
        assert_eq!(session.signature.is_some(), session.state == SessionState::Signed);
        assert!(
            session.state.is_final() && (approved.is_ok() || session.state != SessionState::Signed)
        );
    };
    thread::scope(|scope| {
        for round in 0..24 {
            scope.spawn(move || run_round(round));
            thread::sleep(Duration::from_millis(60));
        }
    });
    assert_eq!(
        demo.execute_sql("SELECT count(*), count(DISTINCT id) FROM terminal_writes"),
        "24|24"
    );
}

fn install_tiered_policy(demo: &Demo) {
    let manual = include_str!("../../../docs/policies.md");
    let rules = crate::extract_code_blocks(manual, "cedar")
        .find(|sample| sample.starts_with("// payments.cedar"))
        .unwrap()
        .replace("treasury", "approvers")
        .replace("security", "approvers");
    fs::write(demo.resolve_path("payments.cedar"), rules).unwrap();
    amend_charter(demo, &split_arguments("policy set demo --rules payments.cedar"));
}

#[test]
fn applies_documented_tiered_rules_consistently_with_policy_check() {
    let demo = start_demo_with_approvals(0);
    install_tiered_policy(&demo);
    for (amount, expected_explanation, outcome) in [
        ("1000", "The request is allowed by rule \"small\"", Ok(SessionState::Signed)),
        (
            "1001",
            "The request needs approval by all of approver-1, approver-2, by rule \"large\"",
            Ok(SessionState::Pending),
        ),
        ("5000001", "The rules refuse the request", Err("resource.fields.amount <= 5000000")),
        (
            "1, \"amount\": 9999999",
            "the key `amount` appears twice",
            Err("resource.format == \"json\""),
        ),
    ] {
        let text = format!(r#"{{"currency": "EUR", "amount": {amount}}}"#);
        fs::write(demo.resolve_path("pay.json"), &text).unwrap();
        let check_output = demo.run_command(&split_arguments("policy check pay.json"));
        assert!(
            String::from_utf8_lossy(&check_output.stdout).contains(expected_explanation),
            "{check_output:?}"
        );
        assert_eq!(check_output.status.success(), outcome.is_ok());

        let timeout =
            if outcome == Ok(SessionState::Signed) { LONG_TIMEOUT } else { Duration::ZERO };
        match (
            demo.client.submit_request(
                &demo.build_request_params(create_payload(&text)).sign_request(&demo.requester),
                timeout,
            ),
            outcome,
        ) {
            (Ok(session), Ok(state)) => assert_eq!(session.state, state),
            (Err(Error::Refused(problem)), Err(rule)) => {
                assert!(
                    problem.kind.ends_with(":denied") && problem.detail.contains(rule),
                    "{problem:?}"
                );
            }
            other => panic!("{other:?}"),
        }
    }
    assert!(
        run_expecting_failure(&demo, &split_arguments("sign sample.txt --mu"))
            .contains("can never allow this")
    );
}

#[test]
fn enforces_waiting_time_across_restarts_in_p1() {
    check_waiting_time_across_restarts("p1");
}

#[test]
fn enforces_waiting_time_across_restarts_in_p3() {
    check_waiting_time_across_restarts("p3");
}

fn check_waiting_time_across_restarts(profile: &str) {
    let mut demo = start_demo_with_profile(profile, 0);
    amend_charter(
        &demo,
        &[
            "policy",
            "set",
            "demo",
            "--approvals",
            "1 of approver-1",
            "--veto",
            "approver-2",
            "--wait",
            "3s",
            "--best-effort-veto",
        ],
    );
    let started_at = std::time::Instant::now();
    let requests = ["kept", "vetoed"].map(|text| demo.build_request_params(create_payload(text)));
    let [approved_session, vetoed] =
        requests.each_ref().map(|params| submit_request(&demo, params));
    for id in [approved_session.id, vetoed.id] {
        let waiting =
            demo.client.submit_vote(id, &sign_vote(&demo, 1, id, Approve)).unwrap().waiting_for;
        assert!(waiting.unwrap().to_string().contains("the waiting time to end"));
    }
    assert_eq!(
        demo.client.submit_vote(vetoed.id, &sign_vote(&demo, 2, vetoed.id, Reject)).unwrap().state,
        SessionState::Rejected
    );
    for pid in [demo.summary.pids.host, demo.summary.pids.signers[0]] {
        let arguments = demo.kill_process(pid);
        demo.spawn_process(&arguments);
    }
    demo.wait_for_online_signers(&[1, 2, 3]);
    wait_for_signature(&demo, &approved_session, &requests[0]);
    assert!(started_at.elapsed() >= Duration::from_secs(3));
}
