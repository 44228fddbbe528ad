//! `manyseal signer join` and `init`.

use std::path::Path;

use anyhow::ensure;
use manyseal_charter::Charter;
use manyseal_identity::CharterHash;
use manyseal_signer::{
    HostList, LockedStore, Protection, Settings, Store,
    pairing::{DaemonRole, PairingToken},
};
use zeroize::Zeroizing;

use super::{
    directory::NewStoreArgs,
    lifecycle::{self, SettingsOverrides},
};
use crate::{
    settings::read_document,
    terminal::{print_line, print_notice, require_confirmation, require_terminal},
};

#[derive(clap::Args)]
pub struct JoinArgs {
    /// The pairing token or, with --expect, the file of a charter that lists this signer
    #[arg(value_name = "TOKEN|CHARTER", required = true)]
    source: Vec<String>,
    /// The charter's hash, which an administrator has sent you through a separate channel
    #[arg(long, value_name = "HASH")]
    expect: Option<CharterHash>,
    /// Also install the daemon as a service, and start it
    #[arg(long)]
    service: bool,
    /// Do not ask whether the fingerprints match
    #[arg(long)]
    yes: bool,
    #[command(flatten)]
    new_store: NewStoreArgs,
    #[command(flatten)]
    overrides: SettingsOverrides,
}

pub fn run_command(options: &JoinArgs) -> anyhow::Result<()> {
    let directory = options.new_store.store_args.get_directory();
    let source = options.source.join(" ");
    let mut settings = options.overrides.clone().into_settings()?;
    let passphrase = match options.expect {
        Some(hash) => pin_charter(Path::new(&source), hash, options)?,
        None => {
            ensure!(!Path::new(&source).is_file(), "a charter's file needs --expect HASH");
            let token: PairingToken = source.parse()?;
            settings
                .host
                .get_or_insert(HostList::new(token.hosts.clone()).map_err(anyhow::Error::msg)?);
            pair_with_token(&token, settings.clone(), options)?
        }
    };
    settings.merge_with_file(directory)?.write_file(directory)?;
    match options.service {
        true => lifecycle::install_service(directory, passphrase),
        false => Ok(print_line(
            "Start the daemon with `manyseal signer service install`, or `manyseal signer run`.",
        )?),
    }
}

/// Pins the charter in `file`, whose hash must be `expected`. Returns the store's passphrase, or
/// `None` if the keyring holds it.
fn pin_charter(
    file: &Path,
    expected: CharterHash,
    options: &JoinArgs,
) -> anyhow::Result<Option<Zeroizing<String>>> {
    let document = read_document(file)?;
    let hash = document.charter_hash();
    ensure!(hash == expected, "{} has the hash {hash}, not {expected}", file.display());
    let charter = Charter::from_document(&document)?;
    let (store, passphrase) = open_store(&options.new_store)?;
    let own_fingerprint = store.identity().fingerprint();
    ensure!(
        charter.find_daemon(own_fingerprint).is_some(),
        "the charter does not list this signer's key, {own_fingerprint}"
    );
    store.pin_charter(&charter)?;
    print_line(format_args!(
        "Joined {} as {}.",
        charter.name,
        charter.get_daemon_name(own_fingerprint)
    ))?;
    warn_if_simulated(&charter);
    Ok(passphrase)
}

/// Joins with the pairing `token`. Returns the store's passphrase, or `None` if the keyring holds
/// it.
fn pair_with_token(
    token: &PairingToken,
    settings: Settings,
    options: &JoinArgs,
) -> anyhow::Result<Option<Zeroizing<String>>> {
    let directory = options.new_store.store_args.get_directory();
    let routes = settings.merge_with_file(directory)?.build_routes(directory)?;
    if !options.yes {
        require_terminal()?;
    }
    let (store, passphrase) = if LockedStore::exists(directory) {
        open_store(&options.new_store)?
    } else {
        create_store(&options.new_store)?
    };
    store.require_daemon_not_in_charter()?;
    // A running daemon would continue under its current charter.
    let _lock = manyseal_files::lock_directory(directory)?;
    let (charter, fingerprint) = token.submit_key(store.identity().verifying_key(), &routes)?;
    let role = match token.role {
        DaemonRole::Member => "a member",
        DaemonRole::ComputationParty => "a computation party",
    };
    print_line(format_args!(
        "You are joining {} at {}, as {role} named {}.",
        charter.name,
        Vec::from_iter(routes.iter().map(|route| route.host.to_string())).join(" and "),
        token.name
    ))?;
    warn_if_simulated(&charter);
    print_line(format_args!(
        "Call the administrator, and read out this fingerprint:\n\n    {fingerprint}\n"
    ))?;
    if !options.yes {
        require_confirmation("Does the administrator see the same fingerprint?")?;
    }
    store.pin_charter(&charter)?;
    print_line(
        "Joined. The daemon can connect once the administrators have endorsed the amendment.",
    )?;
    Ok(passphrase)
}

fn warn_if_simulated(charter: &Charter) {
    if charter.enclave.is_simulated() {
        print_notice("This charter trusts a SIMULATED enclave, which provides no security.");
    }
}

pub fn init_directory(new_store: &NewStoreArgs) -> anyhow::Result<()> {
    let (store, _) = create_store(new_store)?;
    let path = new_store.store_args.get_public_key_path();
    let key = store.identity().fingerprint();
    Ok(print_line(format_args!(
        "Give {} to an administrator. The key's fingerprint is\n{key}",
        path.display()
    ))?)
}

fn create_store(new_store: &NewStoreArgs) -> anyhow::Result<(Store, Option<Zeroizing<String>>)> {
    let protection = new_store.choose_protection()?;
    let store = Store::create(new_store.store_args.get_directory(), &protection)?;
    new_store.store_args.write_public_key(&store)?;
    Ok(match protection {
        Protection::Keyring => (store, None),
        Protection::Passphrase(passphrase) => (store, Some(passphrase)),
    })
}

fn open_store(
    NewStoreArgs { store_args, .. }: &NewStoreArgs,
) -> anyhow::Result<(Store, Option<Zeroizing<String>>)> {
    let locked_store = LockedStore::from_directory(store_args.get_directory())?;
    let passphrase = store_args.get_passphrase(&locked_store)?;
    Ok((
        Store::open(store_args.get_directory(), &passphrase)?,
        (!locked_store.has_keyring_account()).then_some(passphrase),
    ))
}
