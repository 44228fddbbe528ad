//! `manyseal`: every program and command in one binary. Cargo features select the programs.

mod approve;
mod attest;
mod audit;
mod backup_unlock;
mod charter;
mod confirm;
#[cfg(all(unix, feature = "demo"))]
mod demo;
mod document;
mod draft;
mod enrollment;
mod expiry;
mod identity;
mod jws;
mod key;
mod logging;
mod message;
mod output;
mod pair;
mod pki;
mod policy;
mod receipt;
mod records;
mod rendering;
mod requester;
mod sessions;
mod settings;
mod sign;
#[cfg(feature = "signer")]
mod signer;
mod status;
mod sum;
mod terminal;
mod terms;
mod token;
mod verify;
mod webhook;

use std::{
    io::{self, Write},
    process::ExitCode,
};

use clap::{CommandFactory, Parser};
use manyseal_identity::RequestId;

use settings::Settings;

/// Threshold ML-DSA (FIPS 204) signing
#[derive(Parser)]
#[command(name = "manyseal", version)]
struct Arguments {
    #[command(flatten)]
    settings: Settings,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Run a whole appliance on this machine, with a simulated enclave
    #[cfg(all(unix, feature = "demo"))]
    Demo(demo::DemoArgs),
    /// Have the appliance sign a file, or several as a batch
    Sign(sign::SignArgs),
    /// Verify a file's signature, or a receipt
    Verify(verify::VerifyArgs),
    /// Create certificates, certificate requests and revocation lists
    #[command(subcommand)]
    Pki(pki::PkiCommand),
    /// Sign a JSON Web Token, or any other payload, as a JWS
    Jws(jws::JwsArgs),
    /// Compute the sum of several parties' vectors without revealing any vector
    #[command(subcommand)]
    Sum(sum::SumCommand),
    /// List sessions
    Sessions(sessions::SessionsArgs),
    /// Save a signature's receipt, which proves how it was authorized
    Receipt(receipt::ReceiptArgs),
    /// Export or verify the audit log
    #[command(subcommand)]
    Audit(audit::AuditCommand),
    /// Create and revoke tokens for the REST API
    #[command(subcommand)]
    Token(token::TokenCommand),
    /// List webhook deliveries, and replay them
    #[command(subcommand)]
    Webhook(webhook::WebhookCommand),
    /// Review a request that waits for approval, and approve or reject it
    Approve(approve::ApproveArgs),
    /// Withdraw a request that has not been signed
    Cancel {
        /// The session's id
        id: RequestId,
    },
    /// Verify from the daemons' signatures that they have stored a change. Exits with 1 until they
    /// have
    Confirm(confirm::ConfirmArgs),
    /// Set a key's policy, or check what the policy would require of a request
    #[command(subcommand)]
    Policy(policy::PolicyCommand),
    /// Print a link with which a user registers a passkey and becomes an approver
    Invite(enrollment::InviteArgs),
    /// Print a token with which a new signer daemon joins, and add the daemon to the charter
    Pair(pair::PairArgs),
    /// Print a link that signs you in to the web console with a key file
    Console(enrollment::ConsoleArgs),
    /// List, create, import, reshare and retire keys
    #[command(subcommand)]
    Key(key::KeyCommand),
    /// Verify which code coordinates the signatures, live or from a saved quote
    Attest(attest::AttestArgs),
    /// Show which components are online, and any warnings
    Status(terminal::FormatArgs),
    /// Create a key pair for an administrator, a requester or an approver, or change its protection
    Identity(identity::IdentityArgs),
    /// Create, amend and export charters
    #[command(subcommand)]
    Charter(charter::CharterCommand),
    /// Show the contents and the endorsements of a charter or a proposal
    Inspect(document::InspectArgs),
    /// Sign a charter or a proposal as an administrator
    Endorse(document::EndorseArgs),
    /// Run the host: the REST API, the web console and the relay
    #[cfg(feature = "host")]
    Host(manyseal_host::Options),
    #[cfg(feature = "enclave")]
    Enclave(manyseal_enclave::Options),
    /// Set up and run a signer daemon
    #[cfg(feature = "signer")]
    #[command(subcommand)]
    Signer(signer::SignerCommand),
    /// Print the completion script for a shell
    Completions { shell: clap_complete::Shell },
}

fn main() -> ExitCode {
    match run_command(Arguments::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        // The reader has closed the pipe, as in `manyseal signer journal | head`.
        Err(error)
            if error
                .downcast_ref()
                .is_some_and(|error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::FAILURE
        }
        Err(error) => {
            terminal::print_notice(format_args!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}

fn run_command(Arguments { settings, command }: Arguments) -> anyhow::Result<()> {
    #[cfg(unix)]
    disable_core_dumps()?;
    logging::start_logging(match &command {
        #[cfg(feature = "signer")]
        Command::Signer(signer::SignerCommand::Run(options)) => options.log_file.as_deref(),
        _ => None,
    })?;
    match command {
        #[cfg(all(unix, feature = "demo"))]
        Command::Demo(options) => demo::run_command(&options),
        Command::Sign(options) => sign::run_command(options, &settings),
        Command::Verify(options) => verify::run_command(&options, &settings),
        Command::Pki(command) => pki::run_command(command, &settings),
        Command::Jws(options) => jws::run_command(&options, &settings),
        Command::Sum(command) => sum::run_command(command, &settings),
        Command::Sessions(options) => sessions::run_command(&options, &settings),
        Command::Receipt(options) => receipt::run_command(&options, &settings),
        Command::Audit(command) => audit::run_command(command, &settings),
        Command::Token(command) => token::run_command(command, &settings),
        Command::Webhook(command) => webhook::run_command(command, &settings),
        Command::Approve(options) => approve::run_command(options, &settings),
        Command::Cancel { id } => sign::cancel_session(id, &settings),
        Command::Confirm(options) => confirm::run_command(&options, &settings),
        Command::Policy(command) => policy::run_command(command, &settings),
        Command::Invite(options) => enrollment::print_invitation_link(options, &settings),
        Command::Console(options) => enrollment::print_sign_in_link(&options, &settings),
        Command::Key(command) => key::run_command(command, &settings),
        Command::Attest(options) => attest::run_command(&options, &settings),
        Command::Status(format) => status::run_command(&settings, format),
        Command::Identity(options) => identity::run_command(&options, &settings),
        Command::Charter(command) => charter::run_command(command, &settings),
        Command::Inspect(options) => document::inspect_document(&options, &settings),
        Command::Endorse(options) => document::endorse_document(&options, &settings),
        #[cfg(feature = "host")]
        Command::Host(options) => manyseal_host::run(options),
        #[cfg(feature = "enclave")]
        Command::Enclave(options) => manyseal_enclave::run_enclave(options),
        #[cfg(feature = "signer")]
        Command::Signer(command) => signer::run_command(command),
        Command::Pair(options) => pair::run_command(&options, &settings),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "manyseal", &mut script);
            Ok(io::stdout().write_all(&script)?)
        }
    }
}

/// Disables core dumps, which would write shares and nonce state to disk.
#[cfg(unix)]
fn disable_core_dumps() -> nix::Result<()> {
    // Linux ignores `RLIMIT_CORE` if dumps are piped to a program. This call also prevents the
    // user's debuggers from attaching.
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_dumpable(false)?;
    nix::sys::resource::setrlimit(nix::sys::resource::Resource::RLIMIT_CORE, 0, 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `conflicts_with` and `requires` name arguments by string, which the compiler does not check.
    #[test]
    fn validates_argument_definitions_of_every_command() {
        Arguments::command().debug_assert();
    }
}
