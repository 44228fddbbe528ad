//! Health checks, which report whether a daemon can sign and how its owner can fix each failure.

mod host;

use std::{path::Path, time::Duration};

use jiff::Timestamp;
use manyseal_charter::Charter;
use manyseal_files as files;
use manyseal_identity::CharterHash;
use serde::{Deserialize, Serialize};

use crate::{
    host_handle::{HostHandle, LinkState},
    lock_mutex, pause,
    run::{DaemonProcess, UnlockedState},
    witness::WitnessState,
};

/// How long a displacement is reported. Two copies of a daemon displace each other alternately, so
/// either can appear healthy at a given moment.
const DISPLACEMENT_REPORT_PERIOD: Duration = Duration::from_secs(600);
/// The free disk space needed for the largest share and its certificate.
const REQUIRED_FREE_BYTES: usize = 256 << 10;

#[derive(Serialize, Deserialize)]
pub struct HealthReport {
    /// True if the daemon's own checks and all the checks of at least one host have passed.
    pub ready: bool,
    pub paused: bool,
    /// The list ends at the first failure that prevents the remaining checks.
    pub checks: Vec<HealthCheck>,
}

#[derive(Serialize, Deserialize)]
pub struct HealthCheck {
    #[serde(rename = "check")]
    pub name: String,
    /// The host that the check applies to, if any.
    pub host: Option<String>,
    pub ok: bool,
    #[serde(rename = "finding")]
    pub detail: String,
    pub advice: Option<String>,
}

fn report_success(name: &str, detail: impl ToString) -> HealthCheck {
    HealthCheck {
        name: name.into(),
        host: None,
        ok: true,
        detail: detail.to_string(),
        advice: None,
    }
}

fn report_failure(name: &str, detail: impl ToString, advice: impl ToString) -> HealthCheck {
    HealthCheck { ok: false, advice: Some(advice.to_string()), ..report_success(name, detail) }
}

impl HealthReport {
    /// Returns a report of `checks` in which `paused` is false.
    fn from_checks(checks: Vec<HealthCheck>) -> Self {
        let all_checks_pass = |host: &Option<String>| {
            checks.iter().all(|check| check.ok || (check.host.is_some() && check.host != *host))
        };
        let ready = checks.iter().any(|check| check.host.is_some() && all_checks_pass(&check.host));
        Self { ready, paused: false, checks }
    }

    pub fn from_stopped_daemon(directory: &Path) -> Self {
        let advice = "Start it with `manyseal signer service install`. If that has been done, `manyseal signer run` shows why it stops.";
        let stopped =
            report_failure("running", format!("no daemon runs in {}", directory.display()), advice);
        let checks = [stopped].into_iter().chain(check_disk_space(directory)).collect();
        Self { paused: pause::is_paused(directory), ..Self::from_checks(checks) }
    }
}

pub(crate) fn run_health_checks(process: &DaemonProcess) -> HealthReport {
    let directory = &process.directory;
    let mut checks = vec![report_success("running", format!("in {}", directory.display()))];
    checks.extend(check_disk_space(directory));
    let Some(UnlockedState { store, shared_state }) = process.unlocked.get() else {
        let keyring_error = lock_mutex(&process.keyring_error).clone();
        let detail = keyring_error.unwrap_or_else(|| "the daemon's shares are locked".into());
        checks.push(report_failure("unlocked", detail, "Run `manyseal signer unlock`."));
        return HealthReport {
            paused: pause::is_paused(directory),
            ..HealthReport::from_checks(checks)
        };
    };
    let charter = shared_state.lock_requests().charter().clone();
    let fingerprint = store.identity().fingerprint();
    checks.push(report_success(
        "unlocked",
        format!("the daemon is {} of {}", charter.get_daemon_name(fingerprint), charter.name),
    ));

    let awaited_charter = store.find_awaited_charter();
    let is_idle = !matches!(awaited_charter, Ok(None));
    checks.push(check_charter(&charter, awaited_charter));

    let hosts = &shared_state.hosts;
    for handle in hosts {
        let host = handle.route.host.to_string();
        let mut host_checks = host::check_host(handle, directory, &charter, store);
        if is_idle {
            // An idle daemon accepts no quote or commit, so only the connection check applies.
            host_checks.truncate(1);
        }
        let host_checks = host_checks.into_iter();
        checks.extend(host_checks.map(|check| HealthCheck { host: Some(host.clone()), ..check }));
    }
    checks.extend(check_connection_replaced(hosts));
    checks.push(check_audit_log(shared_state.witness.get_state()));
    let paused = hosts.iter().all(|handle| matches!(handle.lock_status().link, LinkState::Paused));
    HealthReport { paused, ..HealthReport::from_checks(checks) }
}

/// Returns a failure if a host has recently replaced this daemon's connection with another copy's.
fn check_connection_replaced(hosts: &[HostHandle]) -> Option<HealthCheck> {
    let elapsed =
        hosts.iter().filter_map(|handle| handle.lock_status().displaced_at).max()?.elapsed();
    if elapsed >= DISPLACEMENT_REPORT_PERIOD {
        return None;
    }
    let detail =
        format!("another daemon connected with this daemon's identity {} s ago", elapsed.as_secs());
    let advice = "Stop the other copy. If you know of none, tell an administrator at once: it holds your shares.";
    Some(report_failure("alone", detail, advice))
}

/// Checks only the stored charter, because no daemon can know that no later version exists.
fn check_charter(
    charter: &Charter,
    awaited_charter: anyhow::Result<Option<CharterHash>>,
) -> HealthCheck {
    let stored_version = format!("version {}, with hash {}", charter.version, charter.hash());
    match awaited_charter {
        Err(error) => report_failure(
            "charter",
            format!("{error:#}"),
            "Restore the backup into a new directory.",
        ),
        Ok(Some(expected)) => report_failure(
            "charter",
            format!(
                "the daemon was restored from a backup, and does no work until it holds charter {expected}. It holds {stored_version}"
            ),
            "If this persists while it is connected, the host withholds that version: tell an administrator. \
             If --expect was mistyped, restore the backup again into a new directory.",
        ),
        Ok(None) if Timestamp::now() >= charter.expires_at => report_failure(
            "charter",
            format!(
                "the charter expired at {}. The daemon holds {stored_version}",
                charter.expires_at
            ),
            "Ask the administrators to renew it.",
        ),
        Ok(None) => report_success("charter", format!("the daemon holds {stored_version}")),
    }
}

fn check_disk_space(directory: &Path) -> Option<HealthCheck> {
    let advice = "Free some space, or make the directory writable. Until then the daemon can store no share, and may refuse to sign.";
    files::check_free_space(directory, REQUIRED_FREE_BYTES)
        .err()
        .map(|error| report_failure("writable", error, advice))
}

fn check_audit_log(state: WitnessState) -> HealthCheck {
    let detail = match state {
        WitnessState::Empty => {
            return report_success("log intact", "the daemon has yet to see the audit log");
        }
        WitnessState::Cosigned(cosigned) => {
            return report_success("log intact", format!("the daemon has co-signed {cosigned}"));
        }
        WitnessState::Damaged => {
            "the daemon's stored checkpoint of the audit log is damaged".into()
        }
        WitnessState::Inconsistent { cosigned, shown } => {
            let fault = if shown.size < cosigned.size { "ROLLED BACK" } else { "REWRITTEN" };
            format!(
                "the audit log has been {fault}: the daemon co-signed {cosigned}, and was then shown {shown}"
            )
        }
    };
    report_failure(
        "log intact",
        detail,
        "Tell an administrator. Only if they can explain it, as by a restored database, run `manyseal signer accept-log`.",
    )
}
