//! `manyseal charter`.

use std::{
    num::NonZeroU16,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use manyseal_charter::{Charter, CharterTerms, Document, Name};
use manyseal_client::Client;
use manyseal_files::{self as files, FileAccess};
use manyseal_identity::{CharterHash, Fingerprint};

use crate::{
    attest::Measurement,
    confirm::AcknowledgementWaiter,
    draft,
    settings::{Settings, read_document, read_public_key},
    terminal::{print_line, print_notice},
};

#[derive(clap::Subcommand)]
pub enum CharterCommand {
    /// Write the first charter, for its administrators to endorse
    Create {
        /// The draft, in TOML
        draft: PathBuf,
        /// Where to write the charter
        #[arg(long, short, value_name = "FILE")]
        out: PathBuf,
    },
    /// Write the next version, for the administrators to endorse
    Amend(Box<AmendArgs>),
    /// Submit a version to the host, which collects endorsements and then sends the version to the
    /// signers
    Submit { file: PathBuf },
    /// List the amendments that wait for endorsements
    Pending,
    /// Print the latest version, verified against the local charter file
    Export,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("changes").required(true).multiple(true))]
pub struct AmendArgs {
    /// A draft of all the new terms [default: the current terms]
    #[arg(group = "changes")]
    draft: Option<PathBuf>,
    /// Also accept this enclave: its MRENCLAVE, or its SIGSTRUCT file
    #[arg(long, value_name = "ENCLAVE", group = "changes")]
    add_measurement: Vec<Measurement>,
    /// Stop accepting this enclave
    #[arg(long, value_name = "ENCLAVE", group = "changes")]
    remove_measurement: Vec<Measurement>,
    /// Add an approver who has a key file, or replace that key
    #[arg(long, value_name = "NAME=FILE", group = "changes", value_parser = parse_named_file)]
    add_approver: Option<(Name, PathBuf)>,
    /// The groups that this approver is to join
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', requires = "add_approver")]
    groups: Vec<Name>,
    /// Add a member, whom a new key or a reshare can then include
    #[arg(long, value_name = "NAME=FILE", group = "changes", value_parser = parse_named_file)]
    add_member: Vec<(Name, PathBuf)>,
    /// Remove a member or a computation party. Reshare its keys first
    #[arg(long, value_name = "NAME", group = "changes", visible_alias = "remove-party")]
    remove_member: Vec<Name>,
    /// Add a computation party, for the committees of P3+ keys
    #[arg(long, value_name = "NAME=FILE", group = "changes", value_parser = parse_named_file)]
    add_party: Vec<(Name, PathBuf)>,
    /// Remove an approver, whose approvals then stop counting
    #[arg(long, value_name = "NAME", group = "changes")]
    remove_approver: Vec<Name>,
    /// Remove one passkey, such as that of a lost device
    #[arg(long, value_name = "FINGERPRINT", group = "changes")]
    remove_passkey: Vec<Fingerprint>,
    /// Renew the charter
    #[arg(long, value_name = "DAYS", group = "changes")]
    valid_for_days: Option<NonZeroU16>,
    /// The output file for the amendment
    #[arg(long, short, value_name = "FILE")]
    out: PathBuf,
}

pub fn run_command(command: CharterCommand, settings: &Settings) -> anyhow::Result<()> {
    match command {
        CharterCommand::Create { draft, out } => {
            write_and_report_charter(&draft::read_draft(&draft)?, None, &out)
        }
        CharterCommand::Amend(options) => {
            let current = settings.fetch_latest_charter()?;
            write_and_report_charter(
                &build_amended_terms(&options, &current)?,
                Some(&current),
                &options.out,
            )
        }
        CharterCommand::Submit { file } => submit_amendment(&read_document(&file)?, settings),
        CharterCommand::Pending => list_pending_amendments(settings),
        CharterCommand::Export => {
            Ok(print_line(settings.fetch_latest_charter()?.document().to_json().trim_end())?)
        }
    }
}

fn parse_named_file(text: &str) -> Result<(Name, PathBuf), &'static str> {
    let (name, file) =
        text.split_once('=').ok_or("expected a name and a public key, as in alice=alice.pub")?;
    Ok((name.parse()?, file.into()))
}

pub fn write_charter(
    terms: &CharterTerms,
    current: Option<&CharterTerms>,
    out: &Path,
) -> anyhow::Result<CharterHash> {
    let document = terms.to_document()?;
    manyseal_policy::check_rules(terms, current)?;
    files::create_file(out, document.to_json().as_bytes(), FileAccess::Everyone)?;
    Ok(document.charter_hash())
}

pub fn write_and_report_charter(
    terms: &CharterTerms,
    current: Option<&CharterTerms>,
    out: &Path,
) -> anyhow::Result<()> {
    let hash = write_charter(terms, current, out)?;
    current
        .into_iter()
        .flat_map(|current| crate::terms::describe_differences(current, terms))
        .for_each(print_notice);
    print_notice(format_args!(
        "Wrote {}, for the administrators to `manyseal endorse`. The charter's hash is",
        out.display()
    ));
    Ok(print_line(hash)?)
}

fn build_amended_terms(options: &AmendArgs, current: &Charter) -> anyhow::Result<CharterTerms> {
    let mut terms = current.create_next_terms();
    if let Some(draft) = &options.draft {
        terms = CharterTerms {
            version: terms.version,
            previous: terms.previous,
            ..draft::read_draft(draft)?
        };
        terms.legacy_keys.clone_from(&current.legacy_keys);
        terms.enclave.test_root.clone_from(&current.enclave.test_root);
        for (name, approver) in &mut terms.approvers {
            approver.passkeys =
                current.approvers.get(name).map(|known| known.passkeys.clone()).unwrap_or_default();
        }
    }
    amend_approvers(options, &mut terms)?;
    amend_daemons(options, &mut terms)?;
    if let Some(days) = options.valid_for_days {
        terms.expires_at = crate::expiry::compute_expiry_in_days(days.get());
    }
    let measurements = &mut terms.enclave.measurements;
    for Measurement { mrenclave, .. } in &options.add_measurement {
        ensure!(!measurements.contains(mrenclave), "the charter lists {mrenclave} already");
        measurements.push(*mrenclave);
    }
    for Measurement { mrenclave, .. } in &options.remove_measurement {
        ensure!(measurements.contains(mrenclave), "the charter does not list {mrenclave}");
        measurements.retain(|listed| listed != mrenclave);
    }
    Ok(terms)
}

fn amend_daemons(options: &AmendArgs, terms: &mut CharterTerms) -> anyhow::Result<()> {
    for name in &options.remove_member {
        let removed = terms.members.remove(name).or_else(|| terms.parties.remove(name));
        removed.with_context(|| format!("the charter has no member or party `{name}`"))?;
    }
    for (added, role) in
        [(&options.add_member, &mut terms.members), (&options.add_party, &mut terms.parties)]
    {
        for (name, file) in added {
            ensure!(
                role.insert(name.clone(), read_public_key(file)?).is_none(),
                "the charter has `{name}` already"
            );
        }
    }
    Ok(())
}

fn amend_approvers(options: &AmendArgs, terms: &mut CharterTerms) -> anyhow::Result<()> {
    for name in &options.remove_approver {
        terms
            .approvers
            .remove(name)
            .with_context(|| format!("the charter has no approver `{name}`"))?;
    }
    for key in &options.remove_passkey {
        let passkeys = terms.approvers.values_mut().map(|approver| &mut approver.passkeys);
        let removed = passkeys.flat_map(|passkeys| {
            passkeys.extract_if(.., |passkey| passkey.key.fingerprint() == *key)
        });
        ensure!(removed.count() > 0, "the charter has no passkey {key}");
    }
    if let Some((name, file)) = &options.add_approver {
        let approver = terms.approvers.entry(name.clone()).or_default();
        approver.key = Some(read_public_key(file)?);
        approver.groups.extend(options.groups.iter().cloned());
    }
    Ok(())
}

fn list_pending_amendments(settings: &Settings) -> anyhow::Result<()> {
    let current = settings.fetch_latest_charter()?;
    let amendments = settings.get_client()?.list_amendments()?;
    if amendments.is_empty() {
        print_notice("No amendment is pending.");
    }
    for document in amendments {
        // The list comes from the host, and may contain documents that can never be adopted.
        let next = CharterTerms::from_document(&document)
            .and_then(|next| current.check_successor(&next).map(|()| next));
        match next {
            Ok(next) => {
                let endorsements = crate::terms::describe_quorums(&current, &next, &document);
                print_line(format_args!("{}  {endorsements}", document.compute_hash()))?;
                crate::terms::describe_differences(&current, &next).try_for_each(print_line)?;
            }
            Err(error) => {
                print_notice(format_args!("Skipped {}: {error}", document.compute_hash()))
            }
        }
    }
    Ok(())
}

/// Sends `document` to the host. If the amendment has its quorums, fails unless enough daemons
/// acknowledge it.
pub fn submit_amendment(document: &Document, settings: &Settings) -> anyhow::Result<()> {
    let client = settings.get_client()?;
    if let Some(amendment) = send_amendment(document, client)? {
        print_line(AcknowledgementWaiter::new(client).confirm_amendment(&amendment)?)?;
    }
    Ok(())
}

/// Sends `document` to the host, and returns it as a charter if it has its quorums. The host's reply can
/// add endorsements, but cannot make a complete amendment look pending.
pub fn send_amendment(document: &Document, client: &Client) -> anyhow::Result<Option<Charter>> {
    let terms = CharterTerms::from_document(document)?;
    let hash = document.compute_hash();
    let merged = client.amend_charter(document)?;
    let previous = client.fetch_previous_charter(&terms)?;
    let mut candidates =
        [document, &merged].into_iter().filter(|candidate| candidate.compute_hash() == hash);
    let amendment = candidates
        .find_map(|candidate| Charter::verify_next_in_chain(previous.as_ref(), candidate).ok());
    if amendment.is_none() {
        print_line(format_args!(
            "The amendment is pending. Other administrators see it in the console, and endorse it with\n  manyseal endorse {hash} --identity KEY"
        ))?;
    }
    Ok(amendment)
}
