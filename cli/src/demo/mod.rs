//! `manyseal demo`: a complete appliance on loopback, with one process per component, set up by the
//! same commands as a real installation.

mod approvals;
mod directory;
mod hosts;
mod postgres;
mod processes;
mod setup;
mod suggestions;

use std::{
    net::{Ipv4Addr, TcpListener},
    path::PathBuf,
};

use anyhow::Context;
use manyseal_api::SignerStatus;
use manyseal_charter::{Charter, Profile};
use manyseal_client::Client;
use manyseal_files::{self as files, FileAccess};
use manyseal_mldsa::Level;
use serde_json::{Value, json};

use crate::terminal::{print_line, print_notice};
use approvals::{ApprovalWalkthrough, DaemonConsole};
use directory::{DemoDirectory, DemoParameters};
use hosts::{DemoHost, HostPorts};
use processes::{ProcessSupervisor, StopRequested};

#[derive(clap::Args)]
pub struct DemoArgs {
    /// The demo's state directory. Reusing a directory resumes with the same key and history
    #[arg(long, default_value = "manyseal-demo")]
    dir: PathBuf,
    /// The parties that compute signatures: the enclave (p1), the enclave and two computation
    /// parties (p3), or three signers (p2) [default: p1, or p3 with --approvals]
    #[arg(long, value_parser = crate::key::parse_profile)]
    profile: Option<Profile>,
    /// The number of signers required to sign [default: 3, or 2 in p2]
    #[arg(long)]
    threshold: Option<usize>,
    /// The number of signers that hold a share [default: 5, or 3 in p2]
    #[arg(long)]
    signers: Option<usize>,
    /// The ML-DSA parameter set: 44, 65 or 87 [default: 65]
    #[arg(long)]
    level: Option<Level>,
    /// The number of approvals required for each signature [default: 0]
    #[arg(long, value_parser = clap::value_parser!(u8).range(..=64))]
    approvals: Option<u8>,
    /// The number of hosts that share the database, each with its own enclave
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=8))]
    hosts: u8,
    /// The port of the first host's REST API and console, or 0 for any free port
    #[arg(long, default_value_t = 8470)]
    port: u16,
    /// Only write the directory's files, for components that are started separately and use this
    /// database
    #[arg(long, value_name = "DATABASE_URL")]
    prepare_for: Option<String>,
}

pub fn run_command(options: &DemoArgs) -> anyhow::Result<()> {
    let (directory, parameters) = DemoDirectory::open_and_lock(options)?;
    let mut processes = ProcessSupervisor::new(&directory)?;
    if let Some(database_url) = &options.prepare_for {
        setup::prepare_installation(&directory, parameters, &mut processes)?;
        setup::write_proposals(&directory, parameters, &mut processes)?;
        let addresses = setup::HostAddresses {
            api: (Ipv4Addr::LOCALHOST, options.port).into(),
            enclave: (Ipv4Addr::LOCALHOST, 8471).into(),
        };
        let url = setup::configure_host(&directory, "host.toml", addresses, database_url)?;
        return directory
            .write_toml("client.toml", &setup::build_client_config(&directory, url, Vec::new())?);
    }
    let Err(error) = run_appliance(options, &directory, parameters, &mut processes);
    drop(processes);
    directory.remove_file("demo.json")?;
    if error.is::<StopRequested>() { Ok(print_line("Stopped.")?) } else { Err(error) }
}

fn run_appliance(
    options: &DemoArgs,
    directory: &DemoDirectory,
    parameters: DemoParameters,
    processes: &mut ProcessSupervisor,
) -> anyhow::Result<std::convert::Infallible> {
    let DemoParameters { threshold, signer_count, level, profile, .. } = parameters;
    print_line(format_args!(
        "Starting a {threshold}-of-{signer_count} {level} appliance, profile {profile}, in {}",
        directory.get_path("").display()
    ))?;
    // Each port stays bound until just before its server starts, so that the OS does not assign it
    // to another process.
    let ports = (0..options.hosts).map(|index| {
        let api = reserve_port(if index == 0 { options.port } else { 0 })?;
        Ok(HostPorts { api, enclave: reserve_port(0)? })
    });
    let ports = ports.collect::<anyhow::Result<Vec<_>>>()?;
    // Passkeys are bound to the console's port, so the same port is reused if it is free.
    let console = reserve_port(if options.port == 0 { 0 } else { options.port.wrapping_add(2) })
        .or_else(|_| reserve_port(0))?;
    let console_port = console.local_addr()?.port();
    let console_signer = parameters.iter_signer_names().last().context("no signers")?;
    setup::prepare_installation(directory, parameters, processes)?;
    setup::write_proposals(directory, parameters, processes)?;
    let database_url = postgres::start_postgres(directory, processes)?;

    let hosts = (1..).zip(ports).map(|(number, ports)| {
        hosts::start_host(directory, processes, number, ports, &database_url)
    });
    let hosts = hosts.collect::<anyhow::Result<Vec<_>>>()?;
    let other_hosts = &hosts[1..];
    let url = &hosts[0].url;
    let other_urls = other_hosts.iter().map(|host| host.url.clone()).collect();
    let mut config = setup::build_client_config(directory, url.clone(), other_urls)?;
    let client = config.create_client()?;
    drop(console);
    let daemon_pids = parameters.iter_daemon_names().map(|name| {
        let mut daemon = setup::build_signer_command(directory, processes, "run", &name);
        if name == console_signer {
            daemon.args(["--console", &console_port.to_string()]);
        }
        processes.start_server(
            &name,
            daemon.args(config.iter_urls().flat_map(|url| ["--host".into(), url.to_string()])),
        )
    });
    let daemon_pids = daemon_pids.collect::<anyhow::Result<Vec<_>>>()?;
    let (signer_pids, party_pids) = daemon_pids.split_at(signer_count);
    let is_ready = |signer: &SignerStatus| {
        signer.online || !parameters.iter_daemon_names().any(|name| name == signer.name)
    };
    for DemoHost { client, .. } in &hosts {
        processes.wait_until("the signers", || {
            client
                .fetch_status()
                .is_ok_and(|status| status.signers.iter().chain(&status.parties).all(is_ready))
        })?;
    }

    // The existence of `client.toml` signals that the demo can sign, so the smoke test uses another
    // file name.
    let staging_file = "client.new.toml";
    directory.write_toml(staging_file, &config)?;
    let key = setup::create_key(processes, staging_file, setup::DEFAULT_KEY)?;
    config.key = Some(key);
    directory.write_toml(staging_file, &config)?;
    // The demo must restart successfully even if its user has amended the charter.
    let initial_charter = files::parse_text_file(&directory.get_path("charter.json"), |text| {
        Charter::from_json(text)
    })?;
    let latest = client.fetch_latest_charter(&initial_charter)?;
    let policy = setup::DEFAULT_KEY.policy;
    if latest.policies.get(policy) == initial_charter.policies.get(policy)
        && initial_charter.approvers.keys().all(|name| latest.approvers.contains_key(name))
    {
        sign_sample(directory, parameters, processes, staging_file, &client)?;
        print_line(format_args!("Signed and verified a sample with key {key}"))?;
    }
    let console = DaemonConsole { member: setup::parse_name(&console_signer), port: console_port };
    let walkthrough = setup::create_key(processes, staging_file, setup::PAYMENT_KEY)
        .and_then(|key| ApprovalWalkthrough::create(directory, &config, &latest, key, console));
    let walkthrough = walkthrough
        .inspect_err(|error| {
            print_notice(format_args!("Cannot create the sample payment request: {error:#}"))
        })
        .ok();
    fs_err::rename(directory.get_path(staging_file), directory.get_path("client.toml"))?;

    let mut summary = json!({
        "url": url, "token": config.token, "requester": setup::REQUESTER, "requester_key": config.requester_key,
        "key": key, "database_url": database_url,
        "other_hosts": other_hosts,
        "pids": {"host": hosts[0].host_pid, "enclave": hosts[0].enclave_pid, "signers": signer_pids, "parties": party_pids},
    });
    if let (Value::Object(summary), Value::Object(walkthrough_fields)) =
        (&mut summary, json!(walkthrough))
    {
        summary.extend(walkthrough_fields);
    }
    files::replace_file(
        &directory.get_path("demo.json"),
        &serde_json::to_vec_pretty(&summary)?,
        FileAccess::Owner,
    )?;
    suggestions::print_suggestions(
        directory,
        parameters,
        &url.to_string(),
        signer_pids[0],
        walkthrough.as_ref(),
    )?;
    processes.monitor_servers(|name, status| {
        print_notice(format_args!("{name} has exited ({status}), and is not restarted"))
    })
}

fn sign_sample(
    directory: &DemoDirectory,
    parameters: DemoParameters,
    processes: &mut ProcessSupervisor,
    config: &str,
    client: &Client,
) -> anyhow::Result<()> {
    files::replace_file(
        &directory.get_path("sample.txt"),
        b"Signed by Manyseal.\n",
        FileAccess::Everyone,
    )?;
    let id = format!("sample-{:08x}", rand::random::<u32>());
    let sign = processes.build_command(["--config", config, "sign", "sample.txt", "--id", &id]);
    processes.run_concurrently(&mut [sign], || {
        _ = approvals::approve_sample(directory, parameters, client, &id)
    })?;
    processes
        .run_to_completion(&mut processes.build_command([
            "--config",
            config,
            "verify",
            "sample.txt",
        ]))
        .map(drop)
}

fn reserve_port(port: u16) -> anyhow::Result<TcpListener> {
    TcpListener::bind((Ipv4Addr::LOCALHOST, port))
        .with_context(|| format!("cannot use port {port}; try --port 0"))
}
