//! `manyseal invite` and `manyseal console`.

use std::path::PathBuf;

use manyseal_charter::Name;

use crate::{
    settings::Settings,
    terminal::{print_line, print_notice},
};

#[derive(clap::Args)]
pub struct InviteArgs {
    /// The name of a new approver, or of an existing approver who needs another passkey
    name: Name,
    /// The groups to add the approver to
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    groups: Vec<Name>,
    /// The member whose daemon runs on the approver's workstation. The link then points to that
    /// daemon's console
    #[arg(long, value_name = "MEMBER")]
    daemon: Option<Name>,
    /// The port of the daemon's console [default: 8472]
    #[arg(long, value_name = "PORT", requires = "daemon")]
    daemon_port: Option<u16>,
}

#[derive(clap::Args)]
pub struct ConsoleArgs {
    /// An approver's or an administrator's private key
    #[arg(long, value_name = "FILE")]
    identity: PathBuf,
}

pub fn print_invitation_link(
    InviteArgs { name, groups, daemon, daemon_port }: InviteArgs,
    settings: &Settings,
) -> anyhow::Result<()> {
    let request = manyseal_api::InvitationRequest {
        name,
        groups: groups.into_iter().collect(),
        daemon,
        daemon_port,
    };
    let link = settings.get_client()?.create_invitation(&request)?;
    print_notice(format_args!(
        "Send this link only to {}. The link is valid for one use, until {:.0}. The new passkey then waits in `manyseal charter pending`.",
        request.name, link.expires_at
    ));
    Ok(print_line(link.url)?)
}

pub fn print_sign_in_link(options: &ConsoleArgs, settings: &Settings) -> anyhow::Result<()> {
    let link = settings
        .get_client()?
        .create_sign_in_link(&settings.read_private_key(&options.identity)?)?;
    print_notice("Open this link within 5 minutes. The link is valid for one use.");
    Ok(print_line(link.url)?)
}
