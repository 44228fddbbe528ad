//! Starts, pauses and monitors a daemon.

use std::{
    io::{self, IsTerminal},
    num::NonZeroU16,
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use anyhow::{anyhow, ensure};
use manyseal_api::{DAEMON_CONSOLE_PORT, HostUrl};
use manyseal_signer::{
    HostList, LockedStore, ProxyUrl, Settings, Store, control, health::HealthReport, pause, service,
};
use zeroize::Zeroizing;

use super::directory::{DirectoryArgs, StoreArgs};
use crate::terminal::{FormatArgs, print_line, print_notice};

/// Settings that override those in the directory's signer.toml.
#[derive(Clone, clap::Args)]
pub struct SettingsOverrides {
    /// The host's address, such as https://seal.example.com. Repeat the option for each host of the
    /// appliance [default: as in the directory's signer.toml]
    #[arg(long, env = "MANYSEAL_URL", value_name = "URL", value_delimiter = ',')]
    host: Vec<HostUrl>,
    /// An HTTP proxy to connect through [default: as in signer.toml, or else the environment or the
    /// system]
    #[arg(long, value_name = "URL")]
    proxy: Option<ProxyUrl>,
    /// A private certificate authority to trust in addition to the system's roots [default: as in
    /// signer.toml]
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// Also serve the approval pages, at http://localhost:PORT
    #[arg(long, value_name = "PORT", num_args = 0..=1, default_missing_value = DAEMON_CONSOLE_PORT.to_string())]
    console: Option<NonZeroU16>,
}

#[derive(clap::Args)]
pub struct RunArgs {
    #[command(flatten)]
    store_args: StoreArgs,
    #[command(flatten)]
    overrides: SettingsOverrides,
    /// Wait for `manyseal signer unlock` rather than ask for the passphrase
    #[arg(long)]
    unattended: bool,
    /// Log to this file instead of standard error. At 8 MiB it is renamed to FILE.old
    #[arg(long, value_name = "FILE")]
    pub log_file: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
pub enum ServiceCommand {
    /// Install and start the service, or restart it. The options are saved in the directory's
    /// signer.toml
    Install {
        #[command(flatten)]
        location: DirectoryArgs,
        #[command(flatten)]
        overrides: SettingsOverrides,
    },
    /// Stop and remove the service. The signer's directory is kept
    Uninstall(DirectoryArgs),
}

impl SettingsOverrides {
    pub fn into_settings(self) -> anyhow::Result<Settings> {
        let host = (!self.host.is_empty()).then(|| HostList::new(self.host)).transpose();
        let host = host.map_err(|problem| anyhow!("--host: {problem}"))?;
        let ca_file = self.ca_file.map(std::path::absolute).transpose()?;
        Ok(Settings { host, proxy: self.proxy, ca_file, console_port: self.console })
    }
}

pub fn run_daemon(
    RunArgs { store_args, overrides, unattended, .. }: RunArgs,
) -> anyhow::Result<()> {
    let can_read_passphrase =
        store_args.passphrase_file.is_some() || (!unattended && io::stdin().is_terminal());
    let get_passphrase = |locked_store: &LockedStore| {
        if !can_read_passphrase || locked_store.has_keyring_account() {
            return Ok(None);
        }
        store_args.get_passphrase(locked_store).map(Some)
    };
    match manyseal_signer::run_daemon(
        store_args.get_directory(),
        &overrides.into_settings()?.merge_with_file(store_args.get_directory())?,
        get_passphrase,
    )? {}
}

pub fn run_service_command(command: ServiceCommand) -> anyhow::Result<()> {
    match command {
        ServiceCommand::Install { location: DirectoryArgs { dir }, overrides } => {
            Store::require_charter(&dir)?;
            overrides.into_settings()?.merge_with_file(&dir)?.write_file(&dir)?;
            install_service(&dir, None)
        }
        ServiceCommand::Uninstall(location) => {
            service::DaemonService::from_directory(&location.dir)?.uninstall_and_stop()?;
            Ok(print_line("The service is removed. The directory and its shares are kept.")?)
        }
    }
}

pub fn install_service(
    directory: &Path,
    passphrase: Option<Zeroizing<String>>,
) -> anyhow::Result<()> {
    Settings::default().merge_with_file(directory)?.build_routes(directory)?;
    let service = service::DaemonService::from_directory(directory)?;
    service.install_and_start()?;
    print_line(format_args!(
        "Installed the service {}, which starts whenever you log in.",
        service.name
    ))?;
    ensure!(
        wait_for_health(directory, 15, |health| health.is_some())?,
        "the service has not started; `manyseal signer run` shows why"
    );
    if let Some(passphrase) = passphrase {
        control::unlock_daemon(directory, passphrase)?;
    }
    if !LockedStore::from_directory(directory)?.has_keyring_account() {
        print_line("After each login, unlock the daemon with `manyseal signer unlock`.")?;
    }
    wait_for_health(directory, 3, |health| health.is_some_and(|health| health.ready))?;
    Ok(print_line(describe_health(&get_health(directory)?))?)
}

pub fn print_status(directory: &Path, format: FormatArgs) -> anyhow::Result<()> {
    LockedStore::from_directory(directory)?;
    let live_health = control::query_health(directory)?;
    let is_running = live_health.is_some();
    let health = live_health.unwrap_or_else(|| HealthReport::from_stopped_daemon(directory));
    format.print_value(&health, || describe_health(&health))?;
    if !is_running {
        // Reports any error that would prevent the daemon from starting.
        Store::require_charter(directory)?;
        Settings::default().merge_with_file(directory)?;
    }
    ensure!(health.ready, "this daemon is not ready to sign");
    Ok(())
}

pub fn pause_daemon(directory: &Path) -> anyhow::Result<()> {
    LockedStore::from_directory(directory)?;
    pause::pause_daemon(directory)?;
    let has_paused =
        wait_for_health(directory, 60, |health| health.is_none_or(|health| health.paused))?;
    ensure!(has_paused, "the daemon has not paused; stop it");
    print_notice("Paused. The daemon refuses all work until `manyseal signer resume`.");
    Ok(())
}

pub fn resume_daemon(directory: &Path) -> anyhow::Result<()> {
    LockedStore::from_directory(directory)?;
    pause::resume_daemon(directory)?;
    wait_for_health(directory, 5, |health| health.is_none_or(|health| health.ready))?;
    Ok(print_line(describe_health(&get_health(directory)?))?)
}

fn get_health(directory: &Path) -> anyhow::Result<HealthReport> {
    Ok(control::query_health(directory)?
        .unwrap_or_else(|| HealthReport::from_stopped_daemon(directory)))
}

/// Polls the daemon's health, and returns true if `predicate` holds within `timeout_seconds`.
fn wait_for_health(
    directory: &Path,
    timeout_seconds: u64,
    predicate: impl Fn(Option<HealthReport>) -> bool,
) -> anyhow::Result<bool> {
    let started_at = Instant::now();
    while started_at.elapsed().as_secs() < timeout_seconds {
        if predicate(control::query_health(directory)?) {
            return Ok(true);
        }
        thread::sleep(Duration::from_millis(500));
    }
    Ok(false)
}

fn describe_health(health: &HealthReport) -> String {
    let lines = health.checks.iter().map(|check| {
        let advice =
            check.advice.as_ref().map(|advice| format!("\n{:16}{advice}", "")).unwrap_or_default();
        format!(
            "{:<11}{:<5}{}{advice}",
            check.name,
            if check.ok { "yes" } else { "NO" },
            check.detail
        )
    });
    Vec::from_iter(lines.chain(health.ready.then(|| "This daemon is ready to sign.".into())))
        .join("\n")
}
