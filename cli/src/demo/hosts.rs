//! A host of the demo, with its enclave.

use std::net::TcpListener;

use manyseal_api::HostUrl;
use manyseal_client::Client;

use super::{directory::DemoDirectory, processes::ProcessSupervisor, setup};

#[derive(serde::Serialize)]
pub struct DemoHost {
    pub url: HostUrl,
    /// The process id of the host.
    #[serde(rename = "host")]
    pub host_pid: u32,
    /// The process id of the enclave.
    #[serde(rename = "enclave")]
    pub enclave_pid: u32,
    #[serde(skip)]
    pub client: Client,
}

/// The ports of one host, which stay bound until the host starts.
pub struct HostPorts {
    pub api: TcpListener,
    pub enclave: TcpListener,
}

/// Starts host `number` and its enclave. The file names of host 1 have no number suffix.
pub fn start_host(
    directory: &DemoDirectory,
    processes: &mut ProcessSupervisor,
    number: u8,
    ports: HostPorts,
    database_url: &str,
) -> anyhow::Result<DemoHost> {
    let suffix = if number == 1 { String::new() } else { format!("-{number}") };
    let settings_file = format!("host{suffix}.toml");
    let addresses =
        setup::HostAddresses { api: ports.api.local_addr()?, enclave: ports.enclave.local_addr()? };
    let url = setup::configure_host(directory, &settings_file, addresses, database_url)?;
    let client = Client::new(&url.to_string(), &directory.read_or_create_secret("token")?)?;
    drop(ports);
    let host_pid = processes.start_server(
        &format!("host{suffix}"),
        processes.build_command(["host"]).arg(directory.get_path(&settings_file)),
    )?;
    processes.wait_until("the host", || client.fetch_status().is_ok())?;
    let mut enclave =
        processes.build_command(["enclave", "--host", &addresses.enclave.to_string()]);
    enclave.arg("--token-file").arg(directory.get_path("enclave.token"));
    enclave.arg("--simulated-platform").arg(directory.get_path("platform.json"));
    Ok(DemoHost {
        url,
        host_pid,
        enclave_pid: processes.start_server(&format!("enclave{suffix}"), &mut enclave)?,
        client,
    })
}
