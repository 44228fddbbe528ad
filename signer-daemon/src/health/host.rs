//! The health checks that apply to the connection to one host.

use std::path::Path;

use manyseal_charter::Charter;
use manyseal_identity::KeyId;
use manyseal_threshold::KeyStore;
use manyseal_wire::{DisconnectReason, KeyInventory};

use super::{HealthCheck, report_failure, report_success};
use crate::{
    HostRoute, Settings, Store,
    daemon::EnclaveStatus,
    host_handle::{ClockSample, ConnectionStatus, HostHandle, LinkState},
};

/// Runs the checks for the host of `handle`. The connection check is always the first.
pub(super) fn check_host(
    handle: &HostHandle,
    directory: &Path,
    charter: &Charter,
    store: &Store,
) -> Vec<HealthCheck> {
    let inventory = if handle.is_connected() { handle.query_key_inventory() } else { None };
    let ConnectionStatus { link, clock_sample, .. } = handle.lock_status().clone();
    let mut checks = vec![check_connection(&link, &handle.route, directory, store)];
    if let LinkState::Connected(enclave) = &link {
        checks.extend(clock_sample.map(check_clock));
        checks.push(check_attestation(enclave, charter, inventory.as_ref(), store));
        checks.push(check_host_sync(charter, inventory.as_ref(), store).unwrap_or_else(|error| {
            report_failure("in sync", error, "Check the directory's permissions and the disk.")
        }));
    }
    checks
}

fn check_connection(
    link: &LinkState,
    HostRoute { host, .. }: &HostRoute,
    directory: &Path,
    store: &Store,
) -> HealthCheck {
    let (detail, advice) = match link {
        LinkState::Connected(_) => return report_success("connected", format!("to {host}")),
        LinkState::Connecting => (format!("the daemon is connecting to {host}"), "Wait a few seconds.".into()),
        LinkState::Paused => ("the daemon is paused".into(), "Run `manyseal signer resume`.".into()),
        LinkState::Disconnected(error) => (
            format!("{host}: {error}"),
            format!(
                "The daemon keeps retrying. Check the network. If that needs a `proxy` or a `ca_file`, or the address is wrong, edit {} and restart the daemon.",
                Settings::get_path(directory).display()
            ),
        ),
        LinkState::ClosedByHost(reason) => (
            reason.to_string(),
            match reason {
                DisconnectReason::Replaced => "The daemon will reconnect.",
                _ if store.require_daemon_not_in_charter().is_ok() => {
                    "Wait until the administrators have endorsed the daemon. It then connects automatically."
                }
                _ => "Ask an administrator whether the daemon has been removed.",
            }
            .into(),
        ),
    };
    report_failure("connected", detail, advice)
}

fn check_clock(sample: ClockSample) -> HealthCheck {
    if sample.is_within_tolerance() {
        return report_success("on time", "the daemon's clock agrees with the host's");
    }
    let ClockSample { local_time, host_time } = sample;
    report_failure(
        "on time",
        format!("the daemon's clock reads {local_time:.0}, and the host's reads {host_time:.0}"),
        "Have this computer set its time automatically. If it is right already, tell an administrator.",
    )
}

fn check_attestation(
    enclave: &EnclaveStatus,
    charter: &Charter,
    inventory: Option<&KeyInventory>,
    store: &Store,
) -> HealthCheck {
    let caveat = if charter.enclave.is_simulated() {
        ", which is SIMULATED and protects nothing"
    } else {
        ""
    };
    match (enclave, inventory) {
        (EnclaveStatus::Attested(report), _) => {
            report_success("attested", format!("enclave {:.16}{caveat}", report.mrenclave))
        }
        (_, Some(KeyInventory { has_enclave: false, .. }))
            if store.has_only_enclave_free_keys() =>
        {
            report_success("attested", "the host has no enclave, and these keys need none")
        }
        (_, Some(KeyInventory { has_enclave: false, .. })) => {
            report_failure("attested", "the host has no enclave", "Tell the host's operator.")
        }
        (EnclaveStatus::Refused(attestation_error), _) => report_failure(
            "attested",
            format!("the daemon refused the enclave: {attestation_error}"),
            "If the clock is right, tell an administrator. The daemon sends nothing to that enclave.",
        ),
        (EnclaveStatus::AwaitingQuote, _) => report_failure(
            "attested",
            "the daemon awaits the enclave's quote",
            "Wait a few seconds, and then tell the host's operator.",
        ),
    }
}

/// Compares the stored charter and epochs with what the host reports, which may be false.
fn check_host_sync(
    charter: &Charter,
    inventory: Option<&KeyInventory>,
    store: &Store,
) -> std::io::Result<HealthCheck> {
    let report_outdated =
        |detail: String, advice: &str| Ok(report_failure("in sync", detail, advice));
    let Some(KeyInventory { charter_version, roles, .. }) = inventory else {
        return report_outdated(
            "the host does not report its charter version and epochs".into(),
            "Try again, and then tell the host's operator.",
        );
    };
    let version = charter.version;
    let republish_advice = "The host's database may be from a backup. Give its operator the file from `manyseal signer records`.";
    let mut unlisted = store.list_certified_epochs()?;
    let mut missing = Vec::new();
    for role in roles {
        if unlisted.get(&role.key).is_none_or(|&epoch| epoch <= role.epoch) {
            unlisted.remove(&role.key);
            let is_held =
                store.list_entries(role.key)?.iter().any(|entry| entry.epoch == role.epoch);
            if !is_held {
                missing.push(role.key);
            }
        }
    }
    let excluded = Vec::from_iter(roles.iter().filter(|role| role.is_faulty).map(|role| role.key));
    let repair_advice = "Ask an administrator to run `manyseal key repair`.";
    if version != *charter_version {
        let advice = if version > *charter_version {
            republish_advice
        } else {
            "Wait a few seconds. If this persists, the daemon's log says why it refused the next version."
        };
        report_outdated(
            format!(
                "the daemon has version {version} of the charter, and the host has version {charter_version}"
            ),
            advice,
        )
    } else if !missing.is_empty() {
        report_outdated(
            format!(
                "the daemon's share of {} is missing, damaged or from an old epoch",
                format_key_ids(&missing)
            ),
            repair_advice,
        )
    } else if !excluded.is_empty() {
        report_outdated(
            format!(
                "the daemon sent an invalid share, and is excluded from {}",
                format_key_ids(&excluded)
            ),
            repair_advice,
        )
    } else if !unlisted.is_empty() {
        let advice = format!(
            "{republish_advice} If it was retired or reshared instead, tell an administrator that a share is left."
        );
        report_outdated(
            format!(
                "the host does not list the daemon's share of {}",
                format_key_ids(&Vec::from_iter(unlisted.into_keys()))
            ),
            &advice,
        )
    } else {
        Ok(report_success(
            "in sync",
            format!(
                "the host reports the same charter version, and the same epoch of each key ({})",
                roles.len()
            ),
        ))
    }
}

fn format_key_ids(ids: &[KeyId]) -> String {
    let more = if ids.len() > 1 { format!(" and {} more", ids.len() - 1) } else { String::new() };
    format!("key {}{more}", ids[0])
}
