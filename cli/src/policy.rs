//! `manyseal policy`.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use jiff::Timestamp;
use manyseal_charter::{CharterTerms, Name, RequestParams};
use manyseal_content::format_list;
use manyseal_identity::KeyId;
use manyseal_policy::{
    ApprovalStatus, BoundedDuration, Evaluation, PolicyDecision, Rules, Vote, VoteRecord, VoteRight,
};

use crate::{
    charter,
    draft::RuleArgs,
    key,
    message::{MessageArgs, PayloadForm},
    rendering,
    settings::{Settings, read_document},
    terminal::{FormatArgs, print_json, print_line},
};

#[derive(clap::Subcommand)]
pub enum PolicyCommand {
    /// Write a charter amendment that adds or changes a policy
    Set(SetPolicyArgs),
    /// Explain what a request would need, without submitting it. Exits with 1 if the request could
    /// never be signed
    Check(CheckPolicyArgs),
}

#[derive(clap::Args)]
pub struct SetPolicyArgs {
    /// The policy's name
    name: Name,
    /// The requesters that may ask for signatures [default: unchanged]
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    requesters: Option<Vec<Name>>,
    /// Whether a request may carry only μ, which hides the message [default: unchanged, or false]
    #[arg(long, value_name = "BOOL")]
    allow_mu: Option<bool>,
    /// The interval at which the keys' shares are refreshed, or 0 for never [default: unchanged, or
    /// never]
    #[arg(long, value_name = "DAYS")]
    refresh_days: Option<u16>,
    /// End a waiting time without no-veto statements, which lets a malicious host withhold a veto
    /// [default: unchanged, or off if the rules are replaced]
    #[arg(long, conflicts_with = "no_rules")]
    best_effort_veto: bool,
    #[command(flatten, next_help_heading = "Rules (any of these replaces all the present ones)")]
    conditions: RuleArgs,
    /// Remove the rules, so that requests need no approval
    #[arg(long, conflicts_with = "RuleArgs")]
    no_rules: bool,
    /// Where to write the amendment
    #[arg(long, short, value_name = "FILE", help_heading = "Options")]
    out: PathBuf,
}

#[derive(clap::Args)]
pub struct CheckPolicyArgs {
    #[command(flatten)]
    message: MessageArgs,
    /// The key's id [default: `key` in the client's settings]
    #[arg(long)]
    key: Option<KeyId>,
    /// Use this policy instead of looking up a key's policy
    #[arg(long, value_name = "NAME")]
    policy: Option<Name>,
    /// The requester to simulate [default: `requester` in the client's settings]
    #[arg(long, value_name = "NAME")]
    requester: Option<Name>,
    /// The request's window
    #[arg(long, default_value = "5m")]
    window: BoundedDuration,
    /// Send only the file's μ
    #[arg(long)]
    mu: bool,
    /// Simulate approvals by these approvers, each on their own workstation
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    approved_by: Vec<Name>,
    /// Simulate rejections by these approvers
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    rejected_by: Vec<Name>,
    /// Use the terms in this file, which needs no endorsements
    #[arg(long, value_name = "FILE")]
    amendment: Option<PathBuf>,
    #[command(flatten)]
    format: FormatArgs,
}

pub fn run_command(command: PolicyCommand, settings: &Settings) -> anyhow::Result<()> {
    match command {
        PolicyCommand::Set(options) => set_policy(options, settings),
        PolicyCommand::Check(options) => check_policy(&options, settings),
    }
}

fn set_policy(options: SetPolicyArgs, settings: &Settings) -> anyhow::Result<()> {
    let current = settings.fetch_latest_charter()?;
    let mut terms = current.create_next_terms();
    let is_complete = options.requesters.is_some() || terms.policies.contains_key(&options.name);
    ensure!(
        is_complete,
        "the charter has no policy `{}`; to add it, give --requesters",
        options.name
    );
    let policy = terms.policies.entry(options.name).or_default();
    if let Some(requesters) = options.requesters {
        policy.requesters = requesters.into_iter().collect();
    }
    policy.allow_mu = options.allow_mu.unwrap_or(policy.allow_mu);
    policy.refresh_days =
        options.refresh_days.map_or(policy.refresh_days, std::num::NonZeroU16::new);
    let previous_rules = policy.rules.take().filter(|_| !options.no_rules);
    let new_rules = options.conditions.to_cedar(Path::new(""), &terms.approvers)?;
    let keeps_rules = new_rules.is_none() && previous_rules.is_some();
    policy.best_effort_veto = options.best_effort_veto || (keeps_rules && policy.best_effort_veto);
    policy.rules = new_rules.or(previous_rules);
    charter::write_and_report_charter(&terms, Some(&current), &options.out)
}

fn check_policy(options: &CheckPolicyArgs, settings: &Settings) -> anyhow::Result<()> {
    let terms = match &options.amendment {
        Some(file) => CharterTerms::from_document(&read_document(file)?)?,
        None => CharterTerms::clone(&*settings.fetch_latest_charter()?),
    };
    let config = settings.get_optional_config()?;
    let requester =
        options.requester.clone().or(config.and_then(|config| config.requester.clone()));
    let (key, policy) = match &options.policy {
        Some(policy) => (options.key.unwrap_or(KeyId([0; 32])), policy.clone()),
        None => key::fetch_verified_key(options.key, settings)
            .map(|key| (key.record.compute_key_id(), key.record.policy))?,
    };
    let now = Timestamp::now();
    let params = RequestParams {
        id: String::new(),
        requester: requester.context("give --requester")?,
        key,
        // Rules cannot access μ, so a placeholder value is sufficient.
        payloads: options
            .message
            .read_payload_with(PayloadForm::from_mu_flag(options.mu), |_, _| Ok([0; 64]))?
            .into(),
        issued_at: Some(now),
        expires_at: now + options.window.0,
        note: None,
    };
    let status = match terms
        .find_allowing_policy(&params, &policy)
        .map(|key_policy| key_policy.rules.as_deref().map(|rules| (key_policy, rules)))
    {
        Err(refusal) => ApprovalStatus::without_voters(PolicyDecision::Denied(refusal.to_string())),
        Ok(None) => ApprovalStatus::without_voters(PolicyDecision::Allowed(None)),
        Ok(Some((policy, rules))) => simulate_votes(
            options,
            Evaluation::new(&terms, policy, &Rules::parse(rules)?, &params, now),
            now,
        )?,
    };

    if options.format.json {
        print_json(&status)?;
    } else {
        print_line(format_args!(
            "Under policy {policy}, from {}, with a window of {}:",
            params.requester, options.window
        ))?;
        if !params.payloads.has_mu() {
            rendering::print_payloads(&params.payloads)?;
        }
        rendering::print_approval_status(&status)?;
        for (right, label) in [
            (VoteRight::ApproveLocally, "Counted only from their own workstation"),
            (VoteRight::Reject, "May only reject"),
        ] {
            let names = Vec::from_iter(
                status
                    .rights
                    .iter()
                    .filter(|(_, granted_right)| **granted_right == right)
                    .map(|(name, _)| name),
            );
            if !names.is_empty() {
                print_line(format_args!("{label}: {}", format_list(names)))?;
            }
        }
    }
    ensure!(!matches!(status.decision, PolicyDecision::Denied(_)), "the request would be refused");
    Ok(())
}

fn simulate_votes(
    options: &CheckPolicyArgs,
    mut evaluation: Evaluation<'_>,
    now: Timestamp,
) -> anyhow::Result<ApprovalStatus> {
    for (names, vote) in
        [(&options.approved_by, Vote::ApprovedLocally), (&options.rejected_by, Vote::Rejected)]
    {
        for name in names {
            evaluation.count_unverified_vote(VoteRecord {
                approver: name.clone(),
                vote,
                reason: String::new(),
                received_at: now,
            })?;
        }
    }
    Ok(evaluation.compute_status(now))
}
