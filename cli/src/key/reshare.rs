//! `manyseal key reshare`.

use anyhow::ensure;
use manyseal_charter::{Name, Profile};

use super::{
    ceremony,
    propose::{assign_participant_indices, build_scheme, resolve_fingerprints},
};
use crate::settings::Settings;

#[derive(clap::Args)]
pub struct ReshareArgs {
    #[command(flatten)]
    ceremony: ceremony::CeremonyArgs,
    /// The number of members required to sign [default: unchanged]
    #[arg(long)]
    threshold: Option<usize>,
    /// The complete list of new members [default: the current members that are still in the
    /// charter]
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', conflicts_with_all = ["add", "remove"])]
    members: Vec<Name>,
    /// Members to add
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    add: Vec<Name>,
    /// Members to remove
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    remove: Vec<Name>,
    /// For P3+: two computation parties, with the enclave as the third, or three [default:
    /// unchanged]
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    parties: Vec<Name>,
}

pub fn run_command(options: &ReshareArgs, settings: &Settings) -> anyhow::Result<()> {
    options.ceremony.propose_ceremony(settings, |proposal, charter| {
        let mut names = options.members.clone();
        if names.is_empty() {
            names.extend(
                proposal.members.iter().filter_map(|participant| {
                    Some(charter.find_member(participant.key)?.0.clone())
                }),
            );
        }
        for name in &options.remove {
            ensure!(
                names.contains(name),
                "`{name}` is not one of the key's members in the charter"
            );
            names.retain(|member| member != name);
        }
        names.extend(options.add.iter().cloned());
        ensure!(!names.is_empty(), "no member would be left");
        let members = resolve_fingerprints(&names, &charter.members, "member")?;
        if proposal.scheme.profile() != Profile::P3 || !options.parties.is_empty() {
            proposal.scheme =
                build_scheme(proposal.scheme.profile(), &members, &options.parties, charter)?;
        }
        proposal.members = assign_participant_indices(members);
        proposal.threshold = options.threshold.unwrap_or(proposal.threshold);
        Ok(())
    })
}
