//! Health probes, metrics, logs and graceful shutdown.

use std::{fs, time::Duration};

use manyseal_api::SessionState;
use manyseal_testbed::{Demo, is_running, send_signal, wait_until};
use nix::sys::signal::Signal::{SIGCONT, SIGSTOP, SIGTERM};
use serde_json::Value;

use crate::{
    LONG_TIMEOUT, MANYSEAL, create_payload, sign_sample_message, start_demo, submit_request,
};

#[track_caller]
fn wait_for_readiness_status(demo: &Demo, status: u16) {
    let probe = |path| demo.send_http_request("GET", path, &[("Authorization", "")], b"").status;
    wait_until(&format!("readiness is {status}"), || {
        (probe("/v1/health/ready") == status).then_some(())
    });
    assert_eq!(probe("/v1/health/live"), 204);
}

fn fetch_metrics(demo: &Demo) -> String {
    demo.send_http_request("GET", "/v1/metrics", &[], b"").body.as_str().unwrap().into()
}

#[test]
fn reports_ready_only_when_able_to_sign_and_survives_database_outage() {
    let mut demo = start_demo(2, 2);
    for (pid, gauge) in [
        (demo.summary.pids.signers[0], r#"daemon_online{daemon="signer-1"} 0"#),
        (demo.summary.pids.enclave, "enclave_online 0"),
    ] {
        wait_for_readiness_status(&demo, 204);
        let arguments = demo.kill_process(pid);
        wait_for_readiness_status(&demo, 503);
        assert!(fetch_metrics(&demo).contains(gauge));
        demo.spawn_process(&arguments);
    }
    wait_for_readiness_status(&demo, 204);

    let template_database_url = demo.summary.database_url.replace("/postgres?", "/template1?");
    let set_connections_allowed = |allowed: bool| {
        let statement = format!("ALTER DATABASE postgres ALLOW_CONNECTIONS {allowed}");
        let terminate_statement =
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = 'postgres'";
        assert!(
            std::process::Command::new("psql")
                .args([&template_database_url, "-Xc", &statement, "-c", terminate_statement])
                .output()
                .unwrap()
                .status
                .success()
        );
    };
    set_connections_allowed(false);
    wait_for_readiness_status(&demo, 503);
    assert_eq!(
        demo.post_request(&demo.build_request_params(create_payload("too early")).to_bytes())
            .status,
        503
    );
    assert!(fetch_metrics(&demo).contains("manyseal_database_up 0\n"));
    set_connections_allowed(true);
    wait_for_readiness_status(&demo, 204);
    sign_sample_message(&demo);
    crate::audit::wait_for_cosignatures(&demo);
    let metrics = fetch_metrics(&demo);
    for line in [
        r#"calls_total{method="POST",route="/sessions",status="503"} 1"#,
        r#"events_total{type="session.signed"} 2"#,
        "open_sessions 1",
    ] {
        assert!(metrics.contains(&format!("manyseal_{line}\n")), "{metrics}");
    }
}

#[test]
fn completes_active_sessions_and_responds_to_callers_on_sigterm() {
    let demo = start_demo(2, 2);
    let host = demo.summary.pids.host;
    let enclave = demo.summary.pids.enclave;
    send_signal(enclave, SIGSTOP);
    let running = submit_request(&demo, &demo.build_request_params(create_payload("under way"))).id;
    std::thread::scope(|scope| {
        let client = &demo.client;
        let callers = [running, demo.summary.waiting_session]
            .map(|id| scope.spawn(move || client.fetch_session(id, LONG_TIMEOUT).unwrap().state));
        std::thread::sleep(Duration::from_millis(500));
        send_signal(host, SIGTERM);
        wait_for_readiness_status(&demo, 503);
        assert_eq!(
            demo.post_request(&demo.build_request_params(create_payload("too late")).to_bytes())
                .status,
            503
        );
        send_signal(enclave, SIGCONT);
        assert_eq!(
            callers.map(|caller| caller.join().unwrap()),
            [SessionState::Signed, SessionState::Pending]
        );
    });
    wait_until("the host has exited", || (!is_running(host)).then_some(()));
    assert!(!fs::read_to_string(demo.resolve_path("logs/host.log")).unwrap().contains("panicked"));
}

#[test]
fn writes_json_log_without_secrets_or_messages() {
    let mut demo = start_demo(2, 2);
    let mut host = std::process::Command::new(MANYSEAL);
    let log = demo.resolve_path("host.jsonl");
    host.args(demo.kill_process(demo.summary.pids.host))
        .env("MANYSEAL_LOG_FORMAT", "json")
        .env("MANYSEAL_LOG", "debug");
    demo.spawn_managed_process(host.stderr(fs::File::create(&log).unwrap()));
    demo.wait_for_online_signers(&[1, 2]);
    let token = demo.run_command_expecting_success(&["token", "create", "a", "--scope", "audit"]);
    let id = demo
        .client
        .submit_request(
            &demo
                .build_request_params(create_payload("confidential!!!"))
                .sign_request(&demo.requester),
            LONG_TIMEOUT,
        )
        .unwrap()
        .id;
    demo.client.fetch_receipt(id, LONG_TIMEOUT).unwrap();
    let log = fs::read_to_string(log).unwrap();
    let lines: Vec<Value> =
        log.lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
    assert!(
        lines.len() + 1 >= log.lines().count()
            && lines.iter().any(|line| line["route"] == "/sessions" && line["status"] == 200)
    );
    let [enclave, password] = ["enclave.token", "postgres/password"]
        .map(|file| fs::read_to_string(demo.resolve_path(file)).unwrap());
    let all_output = log + &fetch_metrics(&demo) + &demo.execute_sql("SELECT entry FROM log");
    for secret in
        [token.trim(), &demo.summary.token, &enclave, &password, "confidential", "Y29uZmlkZW50aWFs"]
    {
        assert!(!all_output.contains(secret), "{secret}");
    }
}

#[test]
fn accepts_any_wait_preference_value() {
    let demo = start_demo(2, 2);
    let path = format!("/v1/sessions/{}", demo.summary.waiting_session);
    for (preference, minimum_milliseconds) in [("wait=1.5", 1500), ("wait=soon", 0), ("wait=-1", 0)]
    {
        let started_at = std::time::Instant::now();
        let reply = demo.send_http_request("GET", &path, &[("Prefer", preference)], b"");
        assert_eq!((reply.status, &reply.body["state"]), (200, &"pending".into()), "{preference}");
        assert!(started_at.elapsed().as_millis() >= minimum_milliseconds);
    }
}
