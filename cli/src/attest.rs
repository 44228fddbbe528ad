//! `manyseal attest`.

use std::{
    convert::Infallible,
    path::{Path, PathBuf},
    str::FromStr,
};

use anyhow::{Context, bail, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use jiff::Timestamp;
use manyseal_attestation::{
    AdvisoryId, Appraisal, Binding, Evidence, ExpectedClaims, Policy, SignerIdentity, Sigstruct,
    TcbStatus, compute_simulated_measurement,
};
use manyseal_files::{self as files, FileAccess};
use manyseal_identity::{Digest, Fingerprint, base64::Base64};
use serde_json::json;
use strum::VariantNames;

use crate::{
    settings::Settings,
    terminal::{print_line, print_notice},
};

#[derive(clap::Args)]
pub struct AttestArgs {
    /// The enclave to expect: its MRENCLAVE, or the file of its SIGSTRUCT, which also fixes MRSIGNER and
    /// the SVN [default: those that the charter lists]
    #[arg(long, value_name = "ENCLAVE")]
    expect: Option<Measurement>,
    /// Accept this TCB status too [default: the charter's; with --expect, UpToDate and SWHardeningNeeded]
    #[arg(long, value_name = "STATUS", value_delimiter = ',')]
    #[arg(value_parser = PossibleValuesParser::new(TcbStatus::VARIANTS).try_map(|name| name.parse::<TcbStatus>()))]
    accept_status: Vec<TcbStatus>,
    /// Accept this Intel advisory too, although the enclave does not mitigate it [default: the charter's; with --expect, none]
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    accept_advisory: Vec<AdvisoryId>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Save the live quote and its collateral in this new directory
    #[arg(long, value_name = "DIR", conflicts_with = "quote")]
    save: Option<PathBuf>,
    /// A quote's raw bytes
    #[arg(long, value_name = "FILE", requires = "collateral", help_heading = "Offline")]
    quote: Option<PathBuf>,
    /// The quote's collateral, as JSON
    #[arg(long, value_name = "FILE", requires = "quote", help_heading = "Offline")]
    collateral: Option<PathBuf>,
    /// The time to verify at [default: now]
    #[arg(long, value_name = "UNIX_TIME", requires = "quote", help_heading = "Offline")]
    at: Option<i64>,
    /// The nonce that the quote was made for
    #[arg(long, value_name = "HEX", requires_all = ["quote", "channel_key"], help_heading = "Offline")]
    nonce: Option<Digest>,
    /// The fingerprint of the channel key that the quote binds
    #[arg(long, value_name = "HEX", requires = "nonce", help_heading = "Offline")]
    channel_key: Option<Fingerprint>,
}

/// An expected enclave, given as an MRENCLAVE or as a SIGSTRUCT file.
#[derive(Clone)]
pub struct Measurement {
    pub mrenclave: Digest,
    signer: Option<SignerIdentity>,
}

impl FromStr for Measurement {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Ok(mrenclave) = text.parse() {
            return Ok(Self { mrenclave, signer: None });
        }
        let sigstruct = files::parse_file(Path::new(text), Sigstruct::from_bytes);
        let sigstruct = sigstruct
            .map_err(|error| format!("the value is not 64 hexadecimal digits, and {error}"))?;
        Ok(Self { mrenclave: sigstruct.measurement, signer: Some(sigstruct.signer) })
    }
}

pub fn run_command(options: &AttestArgs, settings: &Settings) -> anyhow::Result<()> {
    let saved_paths = options.quote.as_ref().zip(options.collateral.as_ref());
    let charter = match saved_paths {
        Some(_) => settings.read_optional_charter()?,
        None => settings.fetch_optional_latest_charter()?,
    };
    let mut policy =
        charter.as_ref().map_or_else(|| Policy::new(Vec::new()), |charter| charter.enclave.clone());
    // An auditor's settings may come from the operator. The charter in those settings must not
    // weaken the policy for the enclave that the auditor names with `--expect`.
    let independent_measurement = options.expect.as_ref().filter(|_| settings.charter.is_none());
    let requires_real_hardware = independent_measurement
        .is_some_and(|measurement| measurement.mrenclave != compute_simulated_measurement());
    if independent_measurement.is_some() {
        policy = Policy { test_root: policy.test_root, ..Policy::new(Vec::new()) };
    }
    policy.statuses.extend(&options.accept_status);
    policy.advisories.extend_from_slice(&options.accept_advisory);
    if let Some(expected) = &options.expect {
        policy.measurements = vec![expected.mrenclave];
    }

    let (evidence, binding) = match saved_paths {
        Some((quote, collateral)) => {
            let binding = options.channel_key.zip(options.nonce);
            (
                read_evidence(quote, collateral)?,
                binding.map(|(channel_key, nonce)| Binding { channel_key, nonce }),
            )
        }
        None => {
            settings.get_config().context("--quote is not given, and no host is configured")?;
            ensure!(
                !policy.measurements.is_empty(),
                "name the expected enclave with --expect or --charter"
            );
            let nonce = Digest(rand::random());
            let response = settings.get_client()?.fetch_attestation(nonce)?;
            let evidence = Evidence { quote: response.quote, collateral: response.collateral };
            (evidence, Some(Binding { channel_key: response.channel_key, nonce }))
        }
    };
    let at = options.at.map_or(Ok(Timestamp::now()), Timestamp::from_second).context("--at")?;
    if let Some((directory, binding)) = options.save.as_ref().zip(binding) {
        save_evidence(directory, &evidence, binding, at)?;
    }

    let signer = options.expect.as_ref().and_then(|expected| expected.signer);
    let appraisal = policy.appraise_evidence(
        &evidence,
        ExpectedClaims { binding, signer, requires_real_hardware },
        at,
    );
    let refusal = appraisal.get_accepted_report().err();
    if options.json {
        let Appraisal { simulated, enclave, checks } = &appraisal;
        let report = json!({
            "valid": refusal.is_none(), "reason": refusal, "simulated": simulated, "at": at, "enclave": enclave, "checks": checks,
            "charter": charter.map(|charter| json!({"version": charter.version, "hash": charter.hash()})),
        });
        crate::terminal::print_json(&report)?;
    } else {
        if let Some(charter) = charter {
            print_line(format_args!(
                "Under charter {}, version {}\n",
                charter.name, charter.version
            ))?;
        }
        print_line(format_args!("{}\n{}", appraisal.checks, describe_appraisal(&appraisal)))?;
    }
    match refusal {
        Some(reason) if policy.measurements.is_empty() => {
            bail!("{reason}; name the expected enclave with --expect or --charter")
        }
        Some(reason) => bail!("{reason}"),
        None => Ok(()),
    }
}

fn describe_appraisal(appraisal: &Appraisal) -> String {
    let summary = match appraisal.get_accepted_report() {
        Ok(_) => "ACCEPTED: this is the expected enclave.",
        Err(_) => "REFUSED.",
    };
    format!(
        "{summary}{}",
        if appraisal.simulated {
            " The platform is SIMULATED, and provides no security."
        } else {
            ""
        }
    )
}

fn read_evidence(quote: &Path, collateral: &Path) -> std::io::Result<Evidence> {
    Ok(Evidence {
        quote: files::parse_file(quote, |bytes| Ok::<_, Infallible>(Base64(bytes.into())))?,
        collateral: files::parse_text_file(collateral, String::from_str)?,
    })
}

fn save_evidence(
    directory: &Path,
    evidence: &Evidence,
    binding: Binding,
    at: Timestamp,
) -> std::io::Result<()> {
    fs_err::create_dir(directory)?;
    let Binding { channel_key, nonce } = binding;
    let at = at.as_second();
    let arguments = format!(
        "--quote quote.bin --collateral collateral.json --at {at} --nonce {nonce} --channel-key {channel_key}\n"
    );
    files::create_file(&directory.join("quote.bin"), &evidence.quote.0, FileAccess::Everyone)?;
    files::create_file(
        &directory.join("collateral.json"),
        evidence.collateral.as_bytes(),
        FileAccess::Everyone,
    )?;
    files::create_file(
        &directory.join("arguments.txt"),
        arguments.as_bytes(),
        FileAccess::Everyone,
    )?;
    print_notice(format_args!(
        "To verify the quote again, run `manyseal attest $(cat arguments.txt)` in {}.",
        directory.display()
    ));
    Ok(())
}
