//! The host's connections to PostgreSQL: failovers, slow migrations and readiness.

use std::{
    collections::BTreeSet,
    fs,
    process::{Command, Stdio},
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    thread,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use manyseal_api::SessionState;
use manyseal_charter::VoteChoice;
use manyseal_testbed::{Demo, is_running, start_filter_proxy, wait_until};
use url::Url;

use crate::{
    LONG_TIMEOUT, MANYSEAL, audit::wait_for_cosignatures, create_payload, reconfigure_host,
    run_expecting_failure, sign_sample_message, sign_vote, split_arguments, start_demo,
    start_demo_with_approvals, submit_request, wait_for_signature,
};

const MAX_RECOVERY_TIME: Duration = Duration::from_secs(15);

/// A TCP proxy in front of the demo's database. The proxy can drop all traffic on the open
/// connections without closing them, while new connections work, as after a failover.
#[derive(Default)]
struct DatabaseProxy {
    connection_count: AtomicUsize,
    /// Connections with a lower index drop all traffic.
    blackholed_count: AtomicUsize,
    /// If true, the proxy starts to drop all traffic on the open connections at the next `COMMIT`,
    /// so that the transaction keeps its locks.
    should_blackhole_at_commit: AtomicBool,
    /// Drops the reply to each `COMMIT` on a connection that has sent a statement with this text.
    lost_commit_marker: OnceLock<&'static str>,
    marked_connections: Mutex<BTreeSet<usize>>,
}

impl DatabaseProxy {
    /// Restarts the host with a `database_url` that points to a new proxy.
    fn insert_before_database(demo: &mut Demo) -> Arc<Self> {
        let proxy = Arc::new(Self::default());
        let mut url: Url = demo.summary.database_url.parse().unwrap();
        let shared = proxy.clone();
        let port = start_filter_proxy(url.port().unwrap(), move |index, bytes| {
            shared.connection_count.fetch_max(index + 1, SeqCst);
            if shared.is_lost_commit_reply(index, bytes) {
                return false;
            }
            if bytes.ends_with(b"COMMIT\0") && shared.should_blackhole_at_commit.swap(false, SeqCst)
            {
                shared.blackhole_open_connections();
            }
            index >= shared.blackholed_count.load(SeqCst)
        });
        url.set_port(Some(port)).unwrap();
        reconfigure_host(demo, &format!("database_url = '{url}'"));
        proxy
    }

    fn is_lost_commit_reply(&self, index: usize, bytes: &[u8]) -> bool {
        let Some(marker) = self.lost_commit_marker.get() else { return false };
        let mut marked_connections = self.marked_connections.lock().unwrap();
        if memchr::memmem::find(bytes, marker.as_bytes()).is_some() {
            marked_connections.insert(index);
        }
        // A CommandComplete message.
        bytes.starts_with(b"C\0\0\0\x0bCOMMIT\0") && marked_connections.contains(&index)
    }

    fn blackhole_open_connections(&self) {
        self.blackholed_count.store(self.connection_count.load(SeqCst), SeqCst);
    }
}

/// Returns the status of the readiness probe, and the `detail` of its problem.
fn probe_readiness(demo: &Demo) -> (u16, String) {
    let reply = demo.send_http_request("GET", "/v1/health/ready", &[], b"");
    (reply.status, reply.body["detail"].as_str().unwrap_or_default().into())
}

#[track_caller]
fn wait_until_ready(demo: &Demo) {
    wait_until("the host is ready", || (probe_readiness(demo).0 == 204).then_some(()));
}

#[track_caller]
fn wait_until_stalled(demo: &Demo, task: &str) {
    wait_until(&format!("the readiness probe names {task}"), || {
        let (status, detail) = probe_readiness(demo);
        (status == 503 && detail.contains(task)).then_some(())
    });
}

/// Locks `table` from another session for `seconds`, and returns once the lock is held.
fn lock_table(demo: &mut Demo, table: &str, seconds: u32) {
    let sql = format!("BEGIN; LOCK TABLE {table}; SELECT pg_sleep({seconds}); COMMIT");
    let mut psql = Command::new("psql");
    demo.spawn_managed_process(
        psql.args([&demo.summary.database_url, "-Xc", &sql]).stdout(Stdio::null()),
    );
    let sleeping_count_query = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'";
    wait_until("the table is locked", || {
        (demo.execute_sql(sleeping_count_query) == "1").then_some(())
    });
}

#[test]
fn recovers_within_15_s_from_silent_failover_during_audit_transaction() {
    let mut demo = start_demo_with_approvals(1);
    let proxy = DatabaseProxy::insert_before_database(&mut demo);
    demo.wait_for_online_signers(&[1, 2, 3]);
    // Fills the connection pool, because each idle connection can block a query after the failover.
    thread::scope(|scope| {
        for _ in 0..16 {
            scope.spawn(|| (0..5).for_each(|_| drop(probe_readiness(&demo))));
        }
    });
    let mut expiring = demo.build_request_params(create_payload("expires during the failover"));
    expiring.expires_at = Timestamp::now() + Duration::from_secs(4);
    let expiring_id = submit_request(&demo, &expiring).id;
    wait_for_cosignatures(&demo);

    proxy.should_blackhole_at_commit.store(true, SeqCst);
    demo.execute_sql("INSERT INTO events (kind, data) VALUES ('token.revoked', '{}')");
    wait_until("the proxy drops all traffic on the open connections", || {
        (!proxy.should_blackhole_at_commit.load(SeqCst)).then_some(())
    });
    let failover_at = Instant::now();
    wait_until_stalled(&demo, "audit_log");
    let expiry_count_query = "SELECT count(*) FROM log WHERE kind = 'session.expired'";
    wait_until("the expiry is logged", || {
        (demo.execute_sql(expiry_count_query) == "1").then_some(())
    });
    wait_until_ready(&demo);
    let recovery_time = failover_at.elapsed();
    println!("recovered after {recovery_time:.1?}");
    assert!(recovery_time < MAX_RECOVERY_TIME, "{recovery_time:?}");

    assert_eq!(crate::get_session_state(&demo, expiring_id), SessionState::Expired);
    let params = demo.build_request_params(create_payload("after the failover"));
    let session = submit_request(&demo, &params);
    demo.client
        .submit_vote(session.id, &sign_vote(&demo, 1, session.id, VoteChoice::Approve))
        .unwrap();
    wait_for_signature(&demo, &session, &params);
    demo.client.fetch_receipt(session.id, LONG_TIMEOUT).unwrap();
    demo.run_command_expecting_success(&["key", "refresh", &demo.summary.key.to_string(), "--yes"]);
    // A new host number would have disconnected the enclave and discarded committees' input shares.
    assert_eq!(demo.client.fetch_status().unwrap().host, 1);
}

#[test]
fn uses_new_key_record_after_lost_commit_reply() {
    let mut demo = start_demo(2, 2);
    let proxy = DatabaseProxy::insert_before_database(&mut demo);
    demo.wait_for_online_signers(&[1, 2]);
    let key = demo.summary.key;
    let old_epoch = demo.client.fetch_key(key).unwrap().record.epoch;
    proxy.lost_commit_marker.set("INSERT INTO keys").unwrap();
    let mut refresh = demo.build_command(&["key", "refresh", &key.to_string(), "--yes"]);
    demo.spawn_managed_process(refresh.stdout(Stdio::null()).stderr(Stdio::null()));
    wait_until("the host serves the new record", || {
        (demo.client.fetch_key(key).ok()?.record.epoch > old_epoch).then_some(())
    });
    assert!(!proxy.marked_connections.lock().unwrap().is_empty());
    sign_sample_message(&demo);
}

#[test]
fn reconnects_after_primary_becomes_read_only() {
    let demo = start_demo(2, 2);
    demo.execute_sql("ALTER DATABASE postgres SET default_transaction_read_only = on");
    demo.execute_sql(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name LIKE 'manyseal-%'",
    );
    wait_until_stalled(&demo, "database_listener");
    demo.execute_sql("BEGIN READ WRITE; ALTER DATABASE postgres RESET ALL; COMMIT");
    wait_until_ready(&demo);
    sign_sample_message(&demo);
    wait_for_cosignatures(&demo);
}

#[test]
fn reports_unready_while_background_task_waits_for_lock() {
    let mut demo = start_demo(2, 2);
    lock_table(&mut demo, "log", 10);
    wait_until_stalled(&demo, "audit_log");
    let warnings = demo.client.fetch_status().unwrap().warnings;
    assert!(warnings.iter().any(|warning| warning.contains("audit_log")), "{warnings:?}");
    wait_until_ready(&demo);
    let host_log = fs::read_to_string(demo.resolve_path("logs/host.log")).unwrap();
    assert!(host_log.contains("statement timeout"), "{host_log}");
    let metrics = demo.send_http_request("GET", "/v1/metrics", &[], b"").body;
    assert!(metrics.as_str().unwrap().contains("manyseal_task_up{task=\"audit_log\"} 1\n"));
}

#[test]
fn allows_slow_migration_but_exits_when_its_connection_stalls() {
    let mut demo = start_demo(2, 2);
    lock_table(&mut demo, "_sqlx_migrations", 11);
    let proxy = DatabaseProxy::insert_before_database(&mut demo);
    demo.wait_for_online_signers(&[1, 2]);

    lock_table(&mut demo, "_sqlx_migrations", 4);
    let arguments = demo.kill_process(demo.summary.pids.host);
    let log_path = demo.resolve_path("logs/restarted-host.log");
    let log_file = fs::File::create(&log_path).unwrap();
    let pid = demo.spawn_managed_process(Command::new(MANYSEAL).args(arguments).stderr(log_file));
    let waiter_count_query = "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock'";
    wait_until("the migration waits", || {
        (demo.execute_sql(waiter_count_query) == "1").then_some(())
    });
    proxy.blackhole_open_connections();
    wait_until("the host has exited", || (!is_running(pid)).then_some(()));
    assert!(fs::read_to_string(log_path).unwrap().contains("migrations stopped responding"));
}

#[test]
fn refuses_unverified_remote_database_unless_network_is_declared_private() {
    let mut demo = start_demo(2, 2);
    // 0.0.0.0 is not a loopback address, but a connection to it reaches the demo's database.
    let url = demo.summary.database_url.replace("127.0.0.1", "0.0.0.0");
    let mut settings: toml::Table =
        fs::read_to_string(demo.resolve_path("host.toml")).unwrap().parse().unwrap();
    for ssl_mode in ["disable", "prefer", "require", "verify-ca"] {
        settings["database_url"] = url.replace("=disable", &format!("={ssl_mode}")).into();
        fs::write(demo.resolve_path("exposed.toml"), settings.to_string()).unwrap();
        let error = run_expecting_failure(&demo, &split_arguments("host exposed.toml"));
        assert!(error.contains("sslmode=verify-full"), "{ssl_mode}: {error}");
    }
    reconfigure_host(
        &mut demo,
        &format!("database_url = '{url}'\ndatabase_network_is_private = true"),
    );
    demo.wait_for_online_signers(&[1, 2]);
}
