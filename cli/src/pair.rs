//! `manyseal pair`: the administrator's side of pairing a new daemon.

use std::{path::PathBuf, thread, time::Duration};

use anyhow::{bail, ensure};
use manyseal_api::HostUrl;
use manyseal_charter::{Charter, Name};
use manyseal_client::{Client, Error};
use manyseal_files::{self as files, FileAccess};
use manyseal_identity::{SigningKey, VerifyingKey};
use manyseal_signer::{
    HostList,
    pairing::{DaemonRole, PairingToken},
};

use crate::{
    charter,
    confirm::AcknowledgementWaiter,
    settings::Settings,
    terminal::{print_line, print_notice, require_confirmation, require_terminal},
};

#[derive(clap::Args)]
pub struct PairArgs {
    /// The new daemon's name in the charter
    name: Name,
    /// Add the daemon as a computation party instead of a member
    #[arg(long)]
    party: bool,
    /// Replace the daemon that has this name, whose identity is lost
    #[arg(long)]
    replace: bool,
    /// Endorse the amendment with this administrator's key [default: `administrator_key` in the client's settings]
    #[arg(long, value_name = "FILE")]
    identity: Vec<PathBuf>,
    /// Only write the daemon's public key to this file, to add several in one `charter amend`
    #[arg(long, short, value_name = "FILE", conflicts_with = "identity")]
    out: Option<PathBuf>,
    /// The host's address as the daemon will reach it. Repeat the option for each host [default:
    /// `url` and `other_urls` in the client's settings]
    #[arg(long, value_name = "URL")]
    host: Vec<HostUrl>,
    /// Do not ask whether the fingerprints match
    #[arg(long)]
    yes: bool,
}

pub fn run_command(options: &PairArgs, settings: &Settings) -> anyhow::Result<()> {
    let config = settings.get_config()?;
    let charter = settings.fetch_latest_charter()?;
    let name = &options.name;
    if !options.yes {
        require_terminal()?;
    }
    options.check_name(&charter)?;
    let administrators =
        options.read_administrator_keys(config.administrator_key.as_ref(), &charter, settings)?;

    let hosts = match &options.host[..] {
        [] => crate::settings::get_daemon_hosts(config)?,
        given => HostList::new(given.into()).map_err(anyhow::Error::msg)?,
    };
    let role = if options.party { DaemonRole::ComputationParty } else { DaemonRole::Member };
    let client = settings.get_client()?;
    let token = PairingToken::new(&hosts, &charter, name.clone(), role);
    let expires_at = client.offer_pairing(token.derive_id())?.expires_at;
    print_notice(format_args!(
        "Send this command only to {name}. The token is valid for one use, until {expires_at:.0}, while this command waits."
    ));
    print_line(format_args!("manyseal signer join {token} --service"))?;

    let application = token.decrypt_request(&wait_for_application(client, &token)?)?;
    print_notice(format_args!(
        "Call {name}, and have them read out their fingerprint. The fingerprint must be\n"
    ));
    print_line(format_args!("    {}\n", token.compute_fingerprint(&application)?))?;
    if !options.yes {
        require_confirmation("Do the fingerprints match?")?;
    }
    match &options.out {
        Some(out) => {
            files::create_file(out, application.key.to_pem().as_bytes(), FileAccess::Everyone)?;
            let flag = if options.party { "--add-party" } else { "--add-member" };
            print_notice(format_args!(
                "Add the daemon with `manyseal charter amend {flag} {name}={}`.",
                out.display()
            ));
            Ok(())
        }
        None => options.add_daemon_to_charter(application.key, &administrators, settings),
    }
}

impl PairArgs {
    fn check_name(&self, charter: &Charter) -> anyhow::Result<()> {
        let name = &self.name;
        let role = if self.party { &charter.parties } else { &charter.members };
        match self.replace {
            true => ensure!(role.contains_key(name), "the charter has no `{name}` in that role"),
            false => ensure!(
                charter.iter_daemons().all(|(known, _)| known != name),
                "the charter has `{name}` already; give --replace if its identity is lost"
            ),
        }
        Ok(())
    }

    /// Reads the administrators' keys before pairing starts, so that a wrong argument fails before
    /// the fingerprints are compared.
    fn read_administrator_keys(
        &self,
        configured: Option<&PathBuf>,
        charter: &Charter,
        settings: &Settings,
    ) -> anyhow::Result<Vec<SigningKey>> {
        if let Some(out) = &self.out {
            crate::output::require_new_file(out)?;
            return Ok(Vec::new());
        }
        let paths = Vec::from_iter(
            self.identity.iter().chain(configured.filter(|_| self.identity.is_empty())),
        );
        ensure!(!paths.is_empty(), "give --identity with an administrator's key, or --out");
        let read_key = |path: &PathBuf| {
            let key = settings.read_private_key(path)?;
            crate::settings::require_administrator(&key, path, [&**charter]).map(|()| key)
        };
        paths.into_iter().map(read_key).collect()
    }

    fn add_daemon_to_charter(
        &self,
        key: VerifyingKey,
        administrators: &[SigningKey],
        settings: &Settings,
    ) -> anyhow::Result<()> {
        let current = settings.fetch_latest_charter()?;
        self.check_name(&current)?;
        let mut terms = current.create_next_terms();
        let role = if self.party { &mut terms.parties } else { &mut terms.members };
        role.insert(self.name.clone(), key);
        let mut amendment = terms.to_document()?;
        crate::terms::describe_differences(&current, &terms).for_each(print_notice);
        for administrator in administrators.iter() {
            amendment.add_endorsement(administrator);
        }
        let client = settings.get_client()?;
        if let Some(amendment) = charter::send_amendment(&amendment, client)? {
            match AcknowledgementWaiter::new(client).confirm_amendment(&amendment) {
                Ok(report) => print_line(report)?,
                Err(error) if self.replace => return Err(error),
                // The earlier charter allows nothing that the amendment forbids, so no quorum of
                // daemons is needed.
                Err(error) => print_notice(format_args!("The amendment is sent, but {error:#}")),
            }
        }
        print_notice(format_args!("To add {} to a key, use `manyseal key reshare`.", self.name));
        Ok(())
    }
}

/// Polls until the daemon has submitted its application, and retries across restarts of the host.
fn wait_for_application(client: &Client, token: &PairingToken) -> anyhow::Result<Vec<u8>> {
    loop {
        match client.fetch_pairing(token.derive_id()).map(|pairing| pairing.application) {
            Ok(Some(application)) => return Ok(application.0),
            Err(Error::Refused(problem)) if problem.status == 404 => bail!("the token has expired"),
            Err(error) if !error.is_transient() => bail!(error),
            _ => thread::sleep(Duration::from_millis(500)),
        }
    }
}
