//! `manyseal sum`.

mod local;
mod total;
mod vector;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::Context;
use manyseal_api::{CohortSummary, OpenRoundRequest, Round};
use manyseal_client::{
    Config,
    sums::{CohortDraft, ContributorClient},
};
use manyseal_files::{self as files, FileAccess};
use manyseal_policy::BoundedDuration;
use manyseal_sums::{Cohort, RoundId};

use crate::{
    output::require_new_file,
    settings::Settings,
    terminal::{FormatArgs, print_line, print_notice},
};

const UNVERIFIED_LIST_NOTICE: &str = "This list is as the host reports it, and is not verified.";

#[derive(clap::Subcommand)]
pub enum SumCommand {
    /// Create a cohort from a draft, register it, and print its hash
    Create {
        /// The draft, in TOML
        draft: PathBuf,
        /// A new file for the cohort
        #[arg(long, short, value_name = "FILE")]
        out: Option<PathBuf>,
    },
    /// Print a cohort, for review before you contribute
    Show { cohort: PathBuf },
    /// List the cohorts, or one cohort's rounds
    List {
        cohort: Option<PathBuf>,
        #[command(flatten)]
        format: FormatArgs,
    },
    /// Open a round, and print its number
    Open {
        /// The cohort's file, or its hash
        cohort: PathBuf,
        /// How long contributors may join
        #[arg(long, default_value = "5m")]
        window: BoundedDuration,
        /// How long each later step waits for contributors that have dropped out
        #[arg(long, default_value = "60s")]
        step_window: BoundedDuration,
    },
    /// Add your vector to a round
    Contribute {
        #[command(flatten)]
        round_args: RoundArgs,
        /// A column or a row of CSV, or .npy
        file: PathBuf,
        /// Your private key
        #[arg(long, value_name = "FILE")]
        identity: PathBuf,
        /// The directory that records your rounds and your privacy budget [default: the key's file,
        /// with .sums added]
        #[arg(long, value_name = "DIR")]
        ledger: Option<PathBuf>,
        #[command(flatten)]
        parsing: vector::ParsingArgs,
        #[command(flatten)]
        destination: total::TotalOutputArgs,
    },
    /// Close a round to further contributors
    Close(RoundArgs),
    /// Wait for a round's total, verify it, and print it
    Wait(total::WaitTotalArgs),
    /// Verify a saved proof offline, and print its total
    Verify(total::VerifyTotalArgs),
    /// Have the signers check a total's proof, and sign its summary
    Sign(total::SignTotalArgs),
    /// Sum some files, with one new contributor for each
    Local(local::LocalSumArgs),
}

#[derive(clap::Args)]
pub struct RoundArgs {
    /// The cohort's file, or its hash
    cohort: PathBuf,
    /// The round's number. There is no default, since contributing one vector to two rounds can
    /// reveal it
    #[arg(long, value_name = "N")]
    round: u32,
}

impl RoundArgs {
    fn resolve_round(&self, settings: &Settings) -> anyhow::Result<(Arc<Cohort>, RoundId)> {
        let cohort = read_cohort(&self.cohort, settings)?;
        let id = RoundId { cohort: cohort.hash(), number: self.round };
        Ok((cohort, id))
    }
}

fn read_cohort(name: &Path, settings: &Settings) -> anyhow::Result<Arc<Cohort>> {
    Ok(Arc::new(match name.to_str().and_then(|text| text.parse().ok()) {
        Some(hash) => settings.get_client()?.fetch_cohort(hash)?,
        None => files::parse_text_file(name, |json| Cohort::from_json(json.as_bytes()))?,
    }))
}

/// Returns the client's settings, with `--charter` in place of their `charter` if it is given.
fn load_config(settings: &Settings) -> anyhow::Result<Config> {
    let config = settings.get_config()?;
    let charter = settings.charter.as_ref().or(config.charter.as_ref()).cloned();
    Ok(Config { charter, ..config.clone() })
}

pub fn run_command(command: SumCommand, settings: &Settings) -> anyhow::Result<()> {
    match command {
        SumCommand::Create { draft, out } => {
            if let Some(out) = &out {
                require_new_file(out)?;
            }
            let cohort = files::read_toml::<CohortDraft>(&draft)?
                .into_cohort(files::get_parent_directory(&draft), &load_config(settings)?);
            let cohort = cohort.with_context(|| draft.display().to_string())?;
            settings.get_client()?.create_cohort(&cohort)?;
            if let Some(out) = &out {
                files::create_file(out, cohort.to_json().as_bytes(), FileAccess::Everyone)?;
            }
            print_notice(cohort.describe_tolerated_coalition());
            print_notice(
                "Give each contributor this hash, through a channel that the host does not control:",
            );
            print_line(cohort.hash())?;
        }
        SumCommand::Show { cohort } => {
            let cohort = read_cohort(&cohort, settings)?;
            print_notice(format_args!("Cohort {}", cohort.hash()));
            print_notice(cohort.describe_tolerated_coalition());
            print_line(cohort.to_json().trim_end())?;
        }
        SumCommand::List { cohort: None, format } => {
            let cohorts = settings.get_client()?.list_cohorts()?;
            print_notice(UNVERIFIED_LIST_NOTICE);
            cohorts.iter().try_for_each(|summary| {
                format.print_list_item(summary, || describe_cohort(summary))
            })?
        }
        SumCommand::List { cohort: Some(cohort), format } => {
            let rounds =
                settings.get_client()?.list_rounds(read_cohort(&cohort, settings)?.hash())?;
            print_notice(UNVERIFIED_LIST_NOTICE);
            rounds
                .iter()
                .try_for_each(|round| format.print_list_item(round, || describe_round(round)))?
        }
        SumCommand::Open { cohort, window, step_window } => {
            let [window_seconds, step_seconds] = [window, step_window]
                .map(|span| Some(span.0.as_secs().try_into().unwrap_or(u32::MAX)));
            let round_request = OpenRoundRequest { number: None, window_seconds, step_seconds };
            print_line(
                settings
                    .get_client()?
                    .open_round(read_cohort(&cohort, settings)?.hash(), round_request)?
                    .number,
            )?;
        }
        SumCommand::Contribute { round_args, file, identity, ledger, parsing, destination } => {
            let (cohort, id) = round_args.resolve_round(settings)?;
            destination.check_output_path()?;
            let vector =
                vector::encode_vector(&cohort, &file, &parsing.read_vector(&file, cohort.length)?)?;
            let key_reader = settings.get_key_reader()?;
            match ContributorClient::from_key_file(cohort, &identity, key_reader, ledger, 1)?
                .contribute_vector(settings.get_client()?, id.number, vector, None)?
            {
                Some(verified) => destination.write_total(&verified)?,
                None => print_notice(format_args!(
                    "The host reports that it has received the contribution to round {}. \
                     `manyseal sum wait` verifies whose vectors the total includes.",
                    id.number
                )),
            }
        }
        SumCommand::Close(round_args) => {
            let round =
                settings.get_client()?.close_round(round_args.resolve_round(settings)?.1)?;
            print_notice(format_args!("The host reports: {}", describe_round(&round)))
        }
        SumCommand::Wait(options) => total::wait_for_total(&options, settings)?,
        SumCommand::Verify(options) => total::verify_total(&options, settings)?,
        SumCommand::Sign(options) => total::sign_total(&options, settings)?,
        SumCommand::Local(options) => local::run_command(&options, settings)?,
    }
    Ok(())
}

fn describe_cohort(
    CohortSummary { id, name, protocol, contributor_count, minimum, length }: &CohortSummary,
) -> String {
    format!("{id}  {name}  {protocol}  at least {minimum} of {contributor_count}  {length} values")
}

fn describe_round(
    Round { number, state, step, posted_count, cohort, reason, .. }: &Round,
) -> String {
    let reason_text = reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
    format!(
        "Round {number} is {state}, with {posted_count} of {} at the step `{step}`{reason_text}",
        cohort.contributor_count
    )
}
