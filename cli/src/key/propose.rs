//! `manyseal key propose`.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::{Context, bail, ensure};
use manyseal_charter::{
    Ceremony, Charter, Committee, Name, Participant, Profile, Proposal, Scheme,
};
use manyseal_identity::{Digest, Fingerprint, VerifyingKey};
use manyseal_mldsa::Level;
use manyseal_policy::{BoundedDuration, Rules};

use super::source::KeySourceArgs;
use crate::{settings::Settings, terminal::print_notice};

#[derive(clap::Args)]
pub struct ProposeArgs {
    /// The number of members required to sign
    #[arg(long)]
    threshold: usize,
    /// The members that hold a share [default: every member in the charter]
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    members: Vec<Name>,
    /// The ML-DSA parameter set: 44, 65 or 87
    #[arg(long, default_value = "65", conflicts_with_all = ["import", "recover"])]
    level: Level,
    /// The charter's policy that governs the use of the key
    #[arg(long)]
    policy: Name,
    /// p1, p3 or p2. The profile can never change [default: a recovered key's profile; p3 if the
    /// policy counts approvals, else p1]
    #[arg(long, value_parser = parse_profile)]
    profile: Option<Profile>,
    /// For p3: two computation parties, with the enclave as the third, or three [default: the
    /// charter's parties, if it has two]
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    parties: Vec<Name>,
    /// How long the proposal remains valid
    #[arg(long, default_value = "3d")]
    window: BoundedDuration,
    /// The output file for the proposal
    #[arg(long, short, value_name = "FILE")]
    out: PathBuf,
    #[command(flatten)]
    source: KeySourceArgs,
}

pub fn parse_profile(text: &str) -> Result<Profile, &'static str> {
    text.parse().map_err(|_| "the profile is p1, p3 or p2")
}

pub fn run_command(options: ProposeArgs, settings: &Settings) -> anyhow::Result<()> {
    let charter = settings.fetch_latest_charter()?;
    let unshared_key = options.source.load_key(settings)?;
    let requested_profile =
        options.profile.or(unshared_key.as_ref().and_then(|unshared_key| unshared_key.profile));
    let profile = choose_profile(requested_profile, &options, &charter)?;
    let members = resolve_fingerprints(&options.members, &charter.members, "member")?;
    let scheme = build_scheme(profile, &members, &options.parties, &charter)?;
    let mut proposal = Proposal {
        ceremony: Ceremony::Generate,
        id: Digest(rand::random()),
        charter: charter.hash(),
        expires_at: crate::expiry::compute_expiry(options.window.0),
        epoch: 1,
        level: options.level,
        scheme,
        policy: options.policy,
        threshold: options.threshold,
        members: assign_participant_indices(members),
        require_proof: true,
        abandoned: Vec::new(),
    };
    if let Some(unshared_key) = unshared_key {
        let epoch = settings
            .get_client()?
            .fetch_next_epoch(unshared_key.compute_key_id())?
            .max(unshared_key.epoch.saturating_add(1));
        ensure!(epoch < u32::MAX / 2, "the host would leave the key too few epochs");
        proposal.ceremony = unshared_key.to_ceremony();
        proposal.level = unshared_key.key.level();
        proposal.epoch = epoch;
    }
    print_notice(format_args!("The key's profile is {profile}."));
    super::ceremony::write_proposal(&proposal.to_document()?, &charter, &options.out)
}

pub fn assign_participant_indices(members: Vec<Fingerprint>) -> Vec<Participant> {
    (1..=u8::MAX).zip(members).map(|(index, key)| Participant { index, key }).collect()
}

pub fn build_scheme(
    profile: Profile,
    members: &[Fingerprint],
    parties: &[Name],
    charter: &Charter,
) -> anyhow::Result<Scheme> {
    Ok(match (profile, members) {
        (Profile::P3, _) => Scheme::P3(choose_committee(parties, charter)?),
        _ if !parties.is_empty() => bail!("--parties is only for --profile p3"),
        (Profile::P1, _) => Scheme::P1,
        (Profile::P2, &[a, b, c]) => {
            Scheme::P2(Committee { mac_key_holders: [a, b], third_daemon: Some(c) })
        }
        (Profile::P2, _) => bail!("a P2 key has three members; name them with --members"),
    })
}

fn choose_profile(
    requested_profile: Option<Profile>,
    options: &ProposeArgs,
    charter: &Charter,
) -> anyhow::Result<Profile> {
    let policy = charter.policies.get(&options.policy);
    let policy =
        policy.with_context(|| format!("the charter has no policy `{}`", options.policy))?;
    let rules = policy.rules.as_deref().map(Rules::parse).transpose()?;
    let needs_committee =
        rules.is_some_and(|rules| rules.has_approval_counter()) || !options.parties.is_empty();
    Ok(requested_profile.unwrap_or(if needs_committee { Profile::P3 } else { Profile::P1 }))
}

fn choose_committee(parties: &[Name], charter: &Charter) -> anyhow::Result<Committee> {
    ensure!(
        charter.parties.len() >= 2,
        "a P3+ key, the default for a policy with approvals, needs two computation parties in the charter. \
         Add them with `manyseal charter amend --add-party`, or choose --profile p1 or p2"
    );
    match resolve_fingerprints(parties, &charter.parties, "party")?[..] {
        [a, b] => Ok(Committee { mac_key_holders: [a, b], third_daemon: None }),
        [a, b, c] if !parties.is_empty() => {
            Ok(Committee { mac_key_holders: [a, b], third_daemon: Some(c) })
        }
        _ => {
            bail!("name two computation parties with --parties, or three to exclude the enclave")
        }
    }
}

/// Returns the fingerprints of `names` in `keys`, or of all `keys` if `names` is empty.
pub fn resolve_fingerprints(
    names: &[Name],
    keys: &BTreeMap<Name, VerifyingKey>,
    role: &str,
) -> anyhow::Result<Vec<Fingerprint>> {
    let find = |name| keys.get(name).with_context(|| format!("the charter has no {role} `{name}`"));
    let default_names = keys.keys().filter(|_| names.is_empty());
    names.iter().chain(default_names).map(|name| Ok(find(name)?.fingerprint())).collect()
}
