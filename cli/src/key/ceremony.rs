//! Proposes a ceremony for an existing key, and runs any ceremony to completion.

use std::{path::PathBuf, thread, time::Duration};

use anyhow::{Context, ensure};
use manyseal_charter::{Ceremony, Charter, Document, Proposal};
use manyseal_files::{self as files, FileAccess};
use manyseal_identity::KeyId;
use manyseal_policy::BoundedDuration;

use super::source::UnsharedKey;
use crate::{
    confirm::AcknowledgementWaiter,
    settings::Settings,
    terminal::{print_line, print_notice, require_confirmation},
};

#[derive(clap::Args)]
#[group(id = "ceremony")]
pub struct CeremonyArgs {
    /// The key's id
    key: KeyId,
    /// Endorse the proposal with this administrator's key, and run the ceremony if that completes
    /// the quorum [default: `administrator_key` in the client's settings]
    #[arg(long, value_name = "FILE")]
    identity: Vec<PathBuf>,
    /// Only write the proposal to this file [default: a new file, if more endorsements are needed]
    #[arg(long, short, value_name = "FILE")]
    out: Option<PathBuf>,
    /// How long the proposal remains valid
    #[arg(long, default_value = "3d")]
    window: BoundedDuration,
    /// Do not ask for confirmation before endorsing the proposal
    #[arg(long)]
    yes: bool,
    #[command(flatten)]
    abandonment: super::abandon::AbandonArgs,
}

impl CeremonyArgs {
    /// Builds a refresh proposal, lets `modify_proposal` turn it into the requested ceremony, and
    /// then runs the ceremony or writes the proposal to a file.
    pub fn propose_ceremony(
        &self,
        settings: &Settings,
        modify_proposal: impl FnOnce(&mut Proposal, &Charter) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let config = settings.get_config()?;
        let charter = settings.fetch_latest_charter()?;
        let key = super::fetch_verified_key(Some(self.key), settings)?;
        let epoch = settings.get_client()?.fetch_next_epoch(self.key)?;
        let mut proposal = key.record.build_refresh_proposal(
            charter.hash(),
            epoch,
            crate::expiry::compute_expiry(self.window.0),
        );
        modify_proposal(&mut proposal, &charter)?;
        let is_retirement = matches!(proposal.ceremony, Ceremony::Retire { .. });
        ensure!(is_retirement || !key.description.retired, "the key is retired");
        let has_removed_member = proposal
            .members
            .iter()
            .any(|participant| charter.find_member(participant.key).is_none());
        ensure!(
            is_retirement || !has_removed_member,
            "a member has left the charter; name the new ones with `manyseal key reshare --members`"
        );

        self.abandonment.apply_to_proposal(&mut proposal, &key.record, settings.get_client()?)?;
        let mut document = proposal.to_document()?;
        let configured = config
            .administrator_key
            .as_ref()
            .filter(|_| self.identity.is_empty() && self.out.is_none());
        let identities = Vec::from_iter(self.identity.iter().chain(configured));
        // The proposal is shown even for a refresh, since the host may have served an older record
        // with other members.
        if !identities.is_empty() {
            crate::terms::describe_proposal(&proposal, &charter).into_iter().for_each(print_notice);
            if !self.yes {
                require_confirmation("Endorse this proposal?")?;
            }
        }
        for path in identities {
            let previous_count = charter.list_endorsers(&document).len();
            document.add_endorsement(&settings.read_private_key(path)?);
            ensure!(
                charter.list_endorsers(&document).len() > previous_count,
                "{} is not the key of another administrator",
                path.display()
            );
        }
        if self.out.is_none() && charter.require_quorum(&document).is_ok() {
            return run_ceremony(&document, None, settings);
        }
        let default_path =
            || format!("{}-{:.8}-{}.json", proposal.ceremony, self.key, proposal.epoch).into();
        write_proposal(&document, &charter, &self.out.clone().unwrap_or_else(default_path))
    }
}

pub fn write_proposal(
    document: &Document,
    charter: &Charter,
    path: &std::path::Path,
) -> anyhow::Result<()> {
    files::create_file(path, document.to_json().as_bytes(), FileAccess::Everyone)?;
    let missing_count = charter.quorum.saturating_sub(charter.list_endorsers(document).len());
    print_notice(format_args!(
        "Wrote {}. {missing_count} more of the administrators must `manyseal endorse` the proposal before `manyseal key create`.",
        path.display()
    ));
    Ok(())
}

pub fn run_ceremony(
    document: &Document,
    unshared_key: Option<UnsharedKey>,
    settings: &Settings,
) -> anyhow::Result<()> {
    let proposal = Proposal::from_document(document)?;
    let config = settings.get_config()?;
    if matches!(proposal.ceremony, Ceremony::Import { .. }) {
        let unshared_key = unshared_key.context(
            "the proposal is an import; give the same --import or --recover as for the proposal",
        )?;
        ensure!(
            proposal.get_key_id() == Some(unshared_key.compute_key_id()),
            "the proposal is for another key"
        );
        let routes = crate::settings::get_daemon_hosts(config)?
            .to_routes(None, config.read_private_ca()?.as_ref());
        let charter = settings.fetch_latest_charter()?;
        let hash = document.proposal_id();
        // The host accepts the owner's connection only after it has received the proposal.
        thread::spawn(move || {
            for route in routes.iter().cycle() {
                thread::sleep(Duration::from_millis(300));
                manyseal_signer::owner::deal_imported_key(
                    hash,
                    unshared_key.s1.clone(),
                    charter.clone(),
                    route,
                )
                .ok();
            }
        });
    } else {
        ensure!(unshared_key.is_none(), "the proposal is not an import");
    }

    let client = settings.get_client()?;
    let key = client.run_ceremony(document, &settings.read_charter()?, |_, wait_reason| {
        print_notice(format_args!("The host reports that the ceremony is {wait_reason}."))
    })?;
    if !matches!(proposal.ceremony, Ceremony::Retire { .. }) {
        print_notice(format_args!(
            "Every member has stored its share and signed the record of epoch {}. Each member should create a new backup.",
            proposal.epoch
        ));
    }
    match proposal.ceremony {
        Ceremony::Reshare { .. } | Ceremony::Retire { .. } => {
            print_notice(
                AcknowledgementWaiter::new(client)
                    .confirm_erasure(document, &settings.fetch_latest_charter()?)?,
            );
        }
        Ceremony::Import { .. } if proposal.epoch > 1 => {
            print_notice(
                "An import does not erase the shares of former members. Delete those members' directories.",
            );
        }
        _ => {}
    }
    Ok(print_line(key.record.compute_key_id())?)
}
