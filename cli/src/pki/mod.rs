//! `manyseal pki`: X.509 (RFC 5280, RFC 9881), with each signature made in an ordinary session.

mod authority;
mod certificate;
mod encoding;
mod extensions;
mod request;
mod revocation;
mod signing;

use std::time::{Duration, SystemTime};

use anyhow::Context;
use x509_cert::time::{Time, Validity};

use crate::settings::Settings;

/// The offset of a validity period's start into the past, so that a verifier whose clock is
/// slightly behind accepts a newly signed object.
const BACKDATING: Duration = Duration::from_mins(5);
const DAY: Duration = Duration::from_hours(24);

#[derive(clap::Subcommand)]
pub enum PkiCommand {
    /// Create a self-signed root certificate for the key
    Root(certificate::RootArgs),
    /// Create a certificate request for the key, for another authority to sign
    #[command(visible_alias = "csr")]
    Request(request::CertificateRequestArgs),
    /// Issue a certificate from a certificate request
    Issue(certificate::IssueArgs),
    /// Sign a certificate revocation list
    Crl(revocation::CrlArgs),
}

pub fn run_command(command: PkiCommand, settings: &Settings) -> anyhow::Result<()> {
    match command {
        PkiCommand::Root(options) => certificate::create_root_certificate(&options, settings),
        PkiCommand::Request(options) => request::run_command(&options, settings),
        PkiCommand::Issue(options) => certificate::issue_certificate(&options, settings),
        PkiCommand::Crl(options) => revocation::run_command(options, settings),
    }
}

fn compute_validity(days: u16) -> anyhow::Result<Validity> {
    let start = SystemTime::now() - BACKDATING;
    let end = Time::try_from(start + DAY * days.into()).context("--days")?;
    Ok(Validity::new(start.try_into()?, end))
}

fn create_days_parser() -> impl clap::builder::TypedValueParser<Value = u16> {
    clap::value_parser!(u16).range(1..)
}
