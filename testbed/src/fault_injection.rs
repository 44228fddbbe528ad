//! Kills random processes of a two-host demo while clients submit requests.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use manyseal_api::{Session, SessionState};
use manyseal_charter::{Payload, RequestParams};
use manyseal_client::Client;
use manyseal_identity::SigningKey;
use nix::sys::signal::Signal::SIGKILL;
use rand::{RngExt, SeedableRng, rngs::StdRng};

use crate::{Demo, is_running, send_signal, wait_until};

const SESSION_TIMEOUT: Duration = Duration::from_secs(100);

/// A kind of process that [`inject_faults`] kills.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Component {
    Database,
    Daemon,
    Host,
    Enclave,
}

impl Component {
    /// The order in which the components are killed.
    const ALL: [Self; 4] = [Self::Host, Self::Enclave, Self::Daemon, Self::Database];

    pub fn description(self) -> &'static str {
        match self {
            Self::Host => "a host",
            Self::Enclave => "an enclave",
            Self::Daemon => "a daemon",
            Self::Database => "PostgreSQL",
        }
    }
}

pub struct FaultReport {
    pub session_count: usize,
    /// For each kill: the component, and the time from its restart until both hosts had signed with
    /// all daemons online.
    pub recoveries: Vec<(Component, Duration)>,
}

/// Kills and restarts `kill_count` processes under load. Panics unless every acknowledged session
/// ends exactly once, with one valid signature that never changes.
pub fn inject_faults(demo: &mut Demo, kill_count: usize, seed: u64) -> FaultReport {
    let is_stopped = AtomicBool::new(false);
    let rng = &mut StdRng::seed_from_u64(seed);
    let template = demo.build_request_params(Payload::Mu([0; 64]));
    let requester = demo.requester.clone();
    let clients = [1, 2, 1, 2].map(|host| demo.create_host_client(host));
    let (acknowledged, recoveries) = thread::scope(|scope| {
        let client_threads = clients.each_ref().map(|client| {
            scope.spawn(|| submit_until_stopped(client, &template, &requester, &is_stopped))
        });
        let fault_thread =
            scope.spawn(|| Vec::from_iter((0..kill_count).map(|n| kill_and_restart(demo, n, rng))));
        let recoveries = fault_thread.join();
        is_stopped.store(true, Relaxed);
        (
            client_threads.map(|client_thread| client_thread.join().unwrap()).concat(),
            recoveries.unwrap(),
        )
    });

    let key = demo.client.fetch_key(template.key).unwrap().public_key;
    for (mu, initial) in &acknowledged {
        let latest = wait_until("the database responds", || {
            demo.client.fetch_session(initial.id, SESSION_TIMEOUT).map_or_else(
                |error| {
                    if error.is_transient() {
                        None
                    } else {
                        panic!("an acknowledged session is lost: {error}")
                    }
                },
                Some,
            )
        });
        assert_eq!(latest.state, SessionState::Signed, "{latest:?}");
        assert!(key.verify_signature(mu, &latest.signature.as_ref().unwrap().0));
        assert!(
            initial.signature.is_none() || initial.signature == latest.signature,
            "a signature has changed"
        );
    }
    wait_until("the log is complete", || {
        (demo.execute_sql("SELECT count(*) FROM events") == "0").then_some(())
    });
    let duplicate_endings_query = "SELECT count(*) FROM log WHERE kind LIKE 'session.%' AND kind NOT IN ('session.requested', 'session.verdict') \
                   GROUP BY entry::json->'data'->>'session' HAVING count(*) > 1";
    assert_eq!(demo.execute_sql(duplicate_endings_query), "", "a session has ended twice");
    assert_eq!(demo.client.fetch_status().unwrap().warnings, [""; 0]);
    FaultReport { session_count: acknowledged.len(), recoveries }
}

/// Submits requests until `is_stopped` is set. Half of the calls wait for their signature.
fn submit_until_stopped(
    client: &Client,
    template: &RequestParams,
    requester: &SigningKey,
    is_stopped: &AtomicBool,
) -> Vec<([u8; 64], Session)> {
    let mut acknowledged = Vec::new();
    while !is_stopped.load(Relaxed) {
        let mu = rand::random();
        let id = format!("{:x}", rand::random::<u128>());
        let expires_at = Timestamp::now() + Duration::from_hours(1);
        let request =
            RequestParams { id, payloads: Payload::Mu(mu).into(), expires_at, ..template.clone() }
                .sign_request(requester);
        match client.submit_request(&request, Duration::from_secs(rand::random_range(0..2))) {
            Ok(session) => acknowledged.push((mu, session)),
            Err(error) => assert!(error.is_transient(), "{error}"),
        }
        thread::sleep(Duration::from_millis(10));
    }
    acknowledged
}

/// Kills and restarts one process. `iteration` selects the component type in round-robin order; the
/// instance, the kill time and the restart time are random.
fn kill_and_restart(demo: &mut Demo, iteration: usize, rng: &mut StdRng) -> (Component, Duration) {
    thread::sleep(Duration::from_millis(rng.random_range(0..300)));
    let component = Component::ALL[iteration % Component::ALL.len()];
    let restart_time = if component == Component::Database {
        // When any PostgreSQL process is killed, the server terminates the others, discards shared
        // memory and recovers from the write-ahead log.
        let killed_pid =
            demo.execute_sql("SELECT pid FROM pg_stat_activity WHERE backend_type = 'walwriter'");
        let replacement_query = format!(
            "SELECT pid FROM pg_stat_activity WHERE backend_type = 'walwriter' AND pid <> {killed_pid}"
        );
        send_signal(killed_pid.parse().unwrap(), SIGKILL);
        wait_until("the WAL writer has exited", || {
            (!is_running(killed_pid.parse().unwrap())).then_some(())
        });
        wait_until("PostgreSQL has recovered", || {
            demo.try_execute_sql(&replacement_query).ok().filter(|pid| !pid.is_empty())
        });
        Instant::now()
    } else {
        let choice = rng.random::<u32>() as usize;
        let pid = *select_pid_mut(demo, component, choice);
        let arguments = demo.kill_process(pid);
        thread::sleep(Duration::from_millis(rng.random_range(0..1000)));
        let restart_time = Instant::now();
        *select_pid_mut(demo, component, choice) = demo.spawn_process(&arguments);
        restart_time
    };
    for client in [1, 2].map(|host| demo.create_host_client(host)) {
        wait_until("all daemons are online", || {
            let status = client.fetch_status().ok()?;
            status.signers.iter().chain(&status.parties).all(|daemon| daemon.online).then_some(())
        });
        let request =
            demo.build_request_params(Payload::Mu(rand::random())).sign_request(&demo.requester);
        wait_until("the host returns a signature", || {
            client.submit_request(&request, SESSION_TIMEOUT).ok()?.signature
        });
    }
    (component, restart_time.elapsed())
}

fn select_pid_mut(demo: &mut Demo, component: Component, choice: usize) -> &mut i32 {
    let first = &mut demo.summary.pids;
    let second = &mut demo.summary.other_hosts[0];
    let mut candidates = match component {
        Component::Host => vec![&mut first.host, &mut second.host],
        Component::Enclave => vec![&mut first.enclave, &mut second.enclave],
        _ => first.signers.iter_mut().chain(&mut first.parties).collect(),
    };
    candidates.swap_remove(choice % candidates.len())
}
