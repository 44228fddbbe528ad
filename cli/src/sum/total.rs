//! Fetches, verifies and signs a total.

use std::{
    io::{self, Write},
    path::PathBuf,
};

use anyhow::{Context, ensure};
use manyseal_charter::{Payload, TOTAL_CONTEXT};
use manyseal_client::sums::RESEND_WARNING;
use manyseal_content::format_list;
use manyseal_files::{self as files, FileAccess};
use manyseal_sums::{
    ProtocolError, RoundResult, TotalVerification, VerifiedTotal, files::write_npy,
};
use manyseal_threshold::create_system_rng;

use super::{RoundArgs, read_cohort};
use crate::{
    output::require_new_file,
    requester::{self, Requester},
    settings::Settings,
    terminal::print_notice,
};

#[derive(clap::Args)]
pub struct TotalOutputArgs {
    /// A new file for the total: NumPy's format if the name ends in .npy, or else one number per
    /// line [default: standard output]
    #[arg(long, short, value_name = "FILE")]
    out: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct WaitTotalArgs {
    #[command(flatten)]
    round_args: RoundArgs,
    #[command(flatten)]
    destination: TotalOutputArgs,
    /// Also save the total with its proof, for `manyseal sum verify`
    #[arg(long, value_name = "FILE")]
    proof: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct VerifyTotalArgs {
    /// The cohort's file, or its hash
    cohort: PathBuf,
    /// The proof file that `manyseal sum wait --proof` saved
    proof: PathBuf,
    /// Also check that this summary from `manyseal sum sign` describes the same total
    #[arg(long, value_name = "FILE")]
    summary: Option<PathBuf>,
    #[command(flatten)]
    destination: TotalOutputArgs,
}

#[derive(clap::Args)]
pub struct SignTotalArgs {
    #[command(flatten)]
    round_args: RoundArgs,
    /// A new file for the summary. The signature is written to the same path with .sig added
    #[arg(long, short, value_name = "FILE")]
    out: PathBuf,
    #[command(flatten)]
    request: requester::RequestArgs,
}

impl TotalOutputArgs {
    pub fn check_output_path(&self) -> anyhow::Result<()> {
        self.out.as_deref().map_or(Ok(()), require_new_file)
    }

    pub fn write_total(
        &self,
        VerifiedTotal { total, contributors, verification, .. }: &VerifiedTotal,
    ) -> anyhow::Result<()> {
        let write_lines = |out: &mut dyn Write| {
            total.to_decimals().try_for_each(|amount| writeln!(out, "{amount}"))
        };
        match &self.out {
            Some(out)
                if out
                    .extension()
                    .is_some_and(|extension| extension.eq_ignore_ascii_case("npy")) =>
            {
                files::create_file(out, &write_npy(total)?, FileAccess::Everyone)?
            }
            Some(out) => files::create_file_with(out, FileAccess::Everyone, write_lines)?,
            None => {
                let mut out = io::BufWriter::new(io::stdout().lock());
                write_lines(&mut out).and_then(|()| out.flush())?
            }
        }
        let contributor_text = if contributors.len() <= 10 {
            format_list(contributors)
        } else {
            contributors.len().to_string()
        };
        print_notice(format_args!("Contributors: {contributor_text}.\n{verification}"));
        Ok(())
    }
}

pub fn wait_for_total(
    WaitTotalArgs { round_args, destination, proof }: &WaitTotalArgs,
    settings: &Settings,
) -> anyhow::Result<()> {
    let (cohort, id) = round_args.resolve_round(settings)?;
    destination.check_output_path().and(proof.as_deref().map_or(Ok(()), require_new_file))?;
    let result = settings.get_client()?.fetch_verified_total(&cohort, id.number);
    let (verified, round_result) = result.inspect_err(|error| {
        if !matches!(error, manyseal_client::Error::Invalid(_)) {
            print_notice(format_args!("{RESEND_WARNING}."));
        }
    })?;
    if let Some(proof) = proof {
        files::create_file(proof, &round_result.to_proof_file(id), FileAccess::Everyone)?;
    }
    destination.write_total(&verified)
}

pub fn verify_total(options: &VerifyTotalArgs, settings: &Settings) -> anyhow::Result<()> {
    let cohort = read_cohort(&options.cohort, settings)?;
    let name = options.proof.display();
    options.destination.check_output_path()?;
    let (id, round_result) = RoundResult::from_proof_file(fs_err::read(&options.proof)?.into())
        .ok()
        .with_context(|| format!("{name} is not a proof of a sum, or is damaged"))?;
    ensure!(id.cohort == cohort.hash(), "{name} is for another cohort, {}", id.cohort);
    let verified = round_result.verify_total(&cohort, id.number, &mut create_system_rng());
    let verified = verified.and_then(|verified| match verified.verification {
        TotalVerification::ContributorsOnly => Err(ProtocolError::NoProof),
        _ => Ok(verified),
    });
    let verified = verified.with_context(|| format!("{name} does not verify"))?;
    if let Some(summary) = &options.summary {
        let is_same = Some(fs_err::read(summary)?)
            == verified.summary.as_ref().map(|summary| summary.to_json());
        ensure!(is_same, "{} is not the summary of this total", summary.display());
    }
    print_notice(format_args!("Round {} of {}:", id.number, cohort.name));
    options.destination.write_total(&verified)
}

pub fn sign_total(
    SignTotalArgs { round_args, out, request }: &SignTotalArgs,
    settings: &Settings,
) -> anyhow::Result<()> {
    let (cohort, id) = round_args.resolve_round(settings)?;
    let signature_file = out.with_added_extension("sig");
    require_new_file(out)?;
    require_new_file(&signature_file)?;
    let client = settings.get_client()?;
    let requester = Requester::new(request, settings)?;
    let VerifiedTotal { summary, verification, .. } =
        client.fetch_verified_total(&cohort, id.number)?.0;
    let message = summary.context("only an `assisted` total with a proof can be signed")?.to_json();
    for problem in client.audit_total(id, requester.key)?.problems {
        print_notice(format_args!(
            "The host reports that a member has not checked the proof: {problem}"
        ));
    }
    let payload = Payload::Message { message: message.clone(), context: TOTAL_CONTEXT.into() };
    let (session, signatures) = requester.sign_payloads(payload.into())?;
    files::create_file(out, &message, FileAccess::Everyone)?;
    files::create_file(&signature_file, &signatures[0], FileAccess::Everyone)?;
    print_notice(format_args!(
        "{verification}\nThe signature in {} verifies under key {}, whose honest members sign a summary \
         only after checking its proof. The host reports that the signers were {}.",
        signature_file.display(),
        requester.key,
        session.signers.join(", ")
    ));
    Ok(())
}
