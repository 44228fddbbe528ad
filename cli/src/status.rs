//! `manyseal status`.

use crate::{
    settings::Settings,
    terminal::{FormatArgs, print_json, print_line, print_notice},
};

pub fn run_command(settings: &Settings, format: FormatArgs) -> anyhow::Result<()> {
    let status = settings.get_client()?.fetch_status()?;
    if format.json {
        return Ok(print_json(&status)?);
    }
    print_notice(
        "This is the host's report. `manyseal attest` and `manyseal confirm charter` verify it.",
    );
    let version = status.charter_version;
    let enclave = status.enclave;
    print_line(format_args!(
        "charter: version {version}, {}, until {}",
        status.charter, status.charter_expires_at
    ))?;
    let online_state = if enclave.online { "online" } else { "offline" };
    print_line(format_args!(
        "enclave: {online_state}{}",
        if enclave.simulated { ", SIMULATED" } else { "" }
    ))?;
    if let (Some(mrenclave), Some(tcb), Some(collateral_expires_at)) =
        (enclave.mrenclave, enclave.tcb_status, enclave.collateral_expires_at)
    {
        print_line(format_args!(
            "  MRENCLAVE {mrenclave}, {tcb}, collateral until {collateral_expires_at}"
        ))?;
    }
    for signer in status.signers.into_iter().chain(status.parties) {
        let online_state = match (signer.connected, signer.online) {
            (_, true) => "online",
            (true, false) if !enclave.online => "connected",
            (true, false) => "connected, but has not accepted the enclave",
            (false, false) => "offline",
        };
        let version_suffix = match signer.charter_version {
            Some(daemon_version) if daemon_version < version => {
                format!(", still on charter version {daemon_version}")
            }
            None if signer.connected || version > 1 => ", charter unknown".into(),
            _ => String::new(),
        };
        print_line(format_args!("{}: {online_state}{version_suffix}", signer.name))?;
    }
    for host in status.other_hosts {
        let enclave = (!host.has_enclave).then(|| "its enclave".into());
        let missing = Vec::from_iter(enclave.into_iter().chain(host.not_connected)).join(", ");
        let address_suffix =
            host.address.map(|address| format!(" at {address}")).unwrap_or_default();
        let state =
            if missing.is_empty() { "complete".into() } else { format!("without {missing}") };
        print_line(format_args!("host {}{address_suffix}: {state}", host.number))?;
    }
    Ok(status
        .warnings
        .iter()
        .try_for_each(|warning| print_line(format_args!("WARNING: {warning}")))?)
}
