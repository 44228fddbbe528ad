//! The enclave, which coordinates P1 signing, is a committee party for P3+ keys, and persists
//! nothing.

mod connection;
mod enclave;
mod quoting;
#[cfg_attr(not(feature = "sums"), path = "sums_disabled.rs")]
mod sums;

use std::{thread, time::Duration};

use anyhow::Context;
pub use enclave::{Clock, Enclave};
use jiff::Timestamp;
use manyseal_attestation::{Gramine, Platform};
use manyseal_threshold::create_system_rng;
use quoting::QuoteWorker;
pub use quoting::generate_quote_frame;
use tracing_subscriber::{
    Layer, Registry,
    filter::{LevelFilter, Targets},
    prelude::*,
};

const RECONNECT_DELAY: Duration = Duration::from_millis(200);

/// Run the enclave, which dials the host
#[derive(clap::Parser)]
#[command(version)]
pub struct Options {
    /// The host's `enclave_listen` address. Under Gramine it must be an IP address
    #[arg(long, env = "MANYSEAL_HOST", default_value = "127.0.0.1:8471")]
    host: String,
    /// The host's `enclave_token`
    #[arg(long, env = "MANYSEAL_ENCLAVE_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// A file that holds that token
    #[cfg(feature = "simulate")]
    #[arg(long, value_name = "FILE")]
    token_file: Option<std::path::PathBuf>,
    /// Run without SGX, on a simulated platform such as `manyseal demo` makes
    #[cfg(feature = "simulate")]
    #[arg(long, value_name = "FILE")]
    simulated_platform: Option<std::path::PathBuf>,
}

impl Options {
    fn load_token(&self) -> anyhow::Result<String> {
        #[cfg(feature = "simulate")]
        if let Some(path) = &self.token_file {
            return Ok(manyseal_files::read_secret(path)?.to_string());
        }
        self.token.clone().context("set MANYSEAL_ENCLAVE_TOKEN to the host's `enclave_token`")
    }

    fn open_platform(&self) -> anyhow::Result<Box<dyn Platform + Send>> {
        #[cfg(feature = "simulate")]
        if let Some(path) = &self.simulated_platform {
            use manyseal_attestation::simulated::SimulatedPlatform;
            tracing::warn!("the platform is SIMULATED: nothing shields this process's memory");
            let parse_platform = |json: &[u8]| serde_json::from_slice::<SimulatedPlatform>(json);
            return Ok(Box::new(manyseal_files::parse_file(path, parse_platform)?));
        }
        Ok(Box::new(Gramine::open_device()?))
    }
}

pub fn run_enclave(options: Options) -> anyhow::Result<()> {
    let platform = options.open_platform()?;
    let token = options.load_token()?;
    let quote_worker =
        QuoteWorker::spawn_thread(platform).context("cannot start the quote thread")?;
    let mut last_error = String::new();
    let mut next_enclave = Enclave::new(create_system_rng());
    loop {
        let mut enclave = next_enclave.context("cannot make a channel key")?;
        let Err(error) =
            connection::serve_connection(&mut enclave, &quote_worker, &options.host, &token);
        next_enclave = enclave.into_disconnected(Timestamp::now());
        let message = error.to_string();
        if message != last_error {
            last_error = message;
            tracing::warn!(host = options.host, %error, "not connected to the host; trying again");
        }
        thread::sleep(RECONNECT_DELAY);
    }
}

/// Starts logging at the level in `MANYSEAL_LOG`. Libraries are limited to warnings, because at
/// more verbose levels they log the data that they send.
pub fn start_logging(layer: impl Layer<Registry> + Send + Sync) {
    let configured_level = std::env::var("MANYSEAL_LOG").ok().and_then(|text| text.parse().ok());
    let level = configured_level.unwrap_or(LevelFilter::INFO);
    let filter =
        Targets::new().with_default(level.min(LevelFilter::WARN)).with_target("manyseal", level);
    tracing_subscriber::registry().with(layer).with(filter).init();
}
