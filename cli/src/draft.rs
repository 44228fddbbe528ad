//! The user-edited TOML draft of a charter.

use std::{
    collections::{BTreeMap, BTreeSet},
    num::NonZeroU16,
    path::{Path, PathBuf},
};

use anyhow::Context;
use manyseal_attestation::{Policy, TcbStatus};
use manyseal_charter::{Approver, CharterTerms, KeyPolicy, Name};
use manyseal_files as files;
use manyseal_identity::{Digest, VerifyingKey};
use manyseal_policy::{BoundedDuration, PolicyPreset, QuorumSpec, Rules};
use serde::Deserialize;

use crate::settings::read_public_key;

/// Each user or program is identified by its public key file. A draft cannot specify a test root.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CharterDraft {
    name: Name,
    quorum: usize,
    valid_for_days: Option<NonZeroU16>,
    administrators: BTreeMap<Name, PathBuf>,
    #[serde(default)]
    members: BTreeMap<Name, PathBuf>,
    #[serde(default)]
    parties: BTreeMap<Name, PathBuf>,
    requesters: BTreeMap<Name, PathBuf>,
    #[serde(default)]
    approvers: BTreeMap<Name, DraftApprover>,
    enclave: DraftEnclave,
    policies: BTreeMap<Name, DraftPolicy>,
}

/// An approver in a draft. Passkeys are added only by invitation.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct DraftApprover {
    #[serde(default)]
    groups: BTreeSet<Name>,
    key: Option<PathBuf>,
    daemon: Option<Name>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct DraftEnclave {
    measurements: Vec<Digest>,
    statuses: Option<Vec<TcbStatus>>,
    #[serde(default)]
    advisories: Vec<manyseal_attestation::AdvisoryId>,
}

/// Repeats the fields of [`RuleArgs`], because `#[serde(flatten)]` would drop the line number from
/// errors.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct DraftPolicy {
    requesters: BTreeSet<Name>,
    #[serde(default)]
    allow_mu: bool,
    refresh_days: Option<NonZeroU16>,
    approvals: Option<QuorumSpec>,
    #[serde(default)]
    veto: Vec<Name>,
    wait: Option<BoundedDuration>,
    #[serde(default)]
    count_host_approvals: bool,
    #[serde(default)]
    best_effort_veto: bool,
    rules: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct RuleArgs {
    /// The required approvals, such as "2 of alice, bob, carol within 5m" or "2 of treasury and 1
    /// of legal". Any of those approvers can veto
    #[arg(long, value_name = "QUORUMS")]
    approvals: Option<QuorumSpec>,
    /// Also count approvals made in the host's console, which a malicious host can obtain by
    /// displaying a false request
    #[arg(long, requires = "approvals")]
    count_host_approvals: bool,
    /// Other approvers or groups that can veto
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    veto: Vec<Name>,
    /// The waiting time, during which a request can be vetoed
    #[arg(long, value_name = "TIME")]
    wait: Option<BoundedDuration>,
    /// A file of rules in Cedar
    #[arg(long, value_name = "FILE")]
    rules: Option<PathBuf>,
}

impl RuleArgs {
    /// `directory` is the base of a relative `rules` path. A quorum that `approvers` cannot meet is refused.
    pub fn to_cedar(
        &self,
        directory: &Path,
        approvers: &BTreeMap<Name, Approver>,
    ) -> anyhow::Result<Option<String>> {
        let preset = PolicyPreset {
            approvals: self.approvals.as_ref(),
            veto: &self.veto,
            wait: self.wait,
            count_host_approvals: self.count_host_approvals,
        };
        preset.check_quorums(approvers).map_err(anyhow::Error::msg)?;
        let preset = preset.to_cedar().map_err(anyhow::Error::msg)?;
        // The file is also parsed here, so that an error reports the line number in the user's own
        // file.
        let parse_rules = |text: &str| {
            let text = text.replace("\r\n", "\n");
            Rules::parse(&text).map(|_| text)
        };
        let custom_rules = self
            .rules
            .as_ref()
            .map(|file| files::parse_text_file(&directory.join(file), parse_rules))
            .transpose()?;
        Ok(preset
            .into_iter()
            .chain(custom_rules)
            .reduce(|preset, custom_rules| preset + "\n" + &custom_rules))
    }
}

impl DraftPolicy {
    fn into_policy(
        self,
        directory: &Path,
        approvers: &BTreeMap<Name, Approver>,
    ) -> anyhow::Result<KeyPolicy> {
        let Self {
            requesters,
            allow_mu,
            refresh_days,
            approvals,
            veto,
            wait,
            count_host_approvals,
            best_effort_veto,
            rules,
        } = self;
        anyhow::ensure!(
            approvals.is_some() || !count_host_approvals,
            "`count_host_approvals` needs `approvals`"
        );
        let rule_args = RuleArgs { approvals, count_host_approvals, veto, wait, rules };
        let rules = rule_args.to_cedar(directory, approvers)?;
        Ok(KeyPolicy { requesters, allow_mu, rules, refresh_days, best_effort_veto })
    }
}

/// Reads the draft at `path`, and returns it as the terms of charter version 1.
pub fn read_draft(path: &Path) -> anyhow::Result<CharterTerms> {
    let draft: CharterDraft = files::read_toml(path)?;
    let directory = files::get_parent_directory(path);
    let defaults = Policy::new(draft.enclave.measurements);
    let read_key = |file: PathBuf| -> anyhow::Result<VerifyingKey> {
        Ok(read_public_key(&directory.join(file))?)
    };
    let approvers = convert_entries(draft.approvers, |DraftApprover { groups, key, daemon }| {
        Ok(Approver { groups, key: key.map(read_key).transpose()?, passkeys: Vec::new(), daemon })
    })?;
    let policies =
        convert_entries(draft.policies, |policy| policy.into_policy(directory, &approvers))?;
    Ok(CharterTerms {
        name: draft.name,
        version: 1,
        previous: None,
        legacy_keys: Some(BTreeMap::new()),
        expires_at: crate::expiry::compute_expiry_in_days(
            draft.valid_for_days.map_or(365, NonZeroU16::get),
        ),
        quorum: draft.quorum,
        administrators: convert_entries(draft.administrators, read_key)?,
        members: convert_entries(draft.members, read_key)?,
        parties: convert_entries(draft.parties, read_key)?,
        requesters: convert_entries(draft.requesters, read_key)?,
        approvers,
        enclave: Policy {
            statuses: draft.enclave.statuses.unwrap_or(defaults.statuses),
            advisories: draft.enclave.advisories,
            ..defaults
        },
        policies,
    })
}

fn convert_entries<A, B>(
    entries: BTreeMap<Name, A>,
    convert_value: impl Fn(A) -> anyhow::Result<B>,
) -> anyhow::Result<BTreeMap<Name, B>> {
    let convert_entry = |(name, value): (Name, A)| {
        convert_value(value).with_context(|| format!("`{name}`")).map(|value| (name, value))
    };
    entries.into_iter().map(convert_entry).collect()
}
