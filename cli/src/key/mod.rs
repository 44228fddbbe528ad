//! `manyseal key`.

mod abandon;
mod ceremony;
mod legacy;
mod propose;
mod republish;
mod reshare;
mod source;

use std::{
    io::{self, Write},
    path::PathBuf,
};

pub use abandon::describe_abandoned_ceremonies;
use manyseal_api::{Jwk, Key};
use manyseal_charter::{Ceremony, Charter, Proposal};
use manyseal_client::{CheckedKey, Client};
use manyseal_identity::{KeyId, base64::Base64};
#[cfg(all(unix, feature = "demo"))]
pub use propose::parse_profile;

use crate::{
    settings::{Settings, read_document, resolve_key_id},
    terminal::{FormatArgs, print_json, print_line, print_notice},
};

#[derive(clap::Subcommand)]
pub enum KeyCommand {
    /// List the keys that the host has stored
    List(FormatArgs),
    /// Show a key and its members
    Show {
        /// The key's id [default: `key` in the client's settings]
        key: Option<KeyId>,
        #[command(flatten)]
        format: FormatArgs,
    },
    /// Print a key's public key
    Export {
        /// The key's id [default: `key` in the client's settings]
        key: Option<KeyId>,
        #[arg(long, default_value = "pem")]
        format: PublicKeyEncoding,
    },
    /// Write a proposal for a new key, for administrators to endorse
    Propose(propose::ProposeArgs),
    /// Run the ceremony for any endorsed proposal, and print the key's id
    #[command(visible_alias = "run")]
    Create {
        proposal: PathBuf,
        #[command(flatten)]
        source: source::KeySourceArgs,
    },
    /// Give the same members new shares. This also repairs a member that has lost its share
    #[command(visible_alias = "repair")]
    Refresh(ceremony::CeremonyArgs),
    /// Change a key's threshold, members or committee. Its public key stays the same
    Reshare(reshare::ReshareArgs),
    /// Have the members erase their shares permanently
    Retire(ceremony::CeremonyArgs),
    /// Update a database that was restored from a backup, using a member's `manyseal signer
    /// records`
    Republish { file: PathBuf },
    /// Write an amendment that binds each proposal that predates proofs of possession to the key
    /// that it generated
    PinLegacy(legacy::PinLegacyArgs),
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum PublicKeyEncoding {
    Pem,
    Der,
    Jwk,
}

pub fn run_command(command: KeyCommand, settings: &Settings) -> anyhow::Result<()> {
    match command {
        KeyCommand::List(FormatArgs { json: true }) => {
            print_json(&settings.get_client()?.list_keys()?)?
        }
        KeyCommand::List(_) => {
            print_notice("The host reports these keys. `manyseal key show` verifies one.");
            for key in settings.get_client()?.list_keys()? {
                let threshold = key.threshold;
                let member_count = key.member_count;
                print_line(format_args!(
                    "{}  {}  {}  {threshold} of {member_count}  {}{}",
                    key.id,
                    key.algorithm,
                    key.profile,
                    key.policy,
                    if key.retired { "  RETIRED" } else { "" }
                ))?;
            }
        }
        KeyCommand::Show { key, format: FormatArgs { json: true } } => {
            print_json(&build_key_description(fetch_verified_key(key, settings)?))?
        }
        KeyCommand::Show { key, .. } => {
            let key = fetch_verified_key(key, settings)?;
            let charter = settings.fetch_optional_latest_charter()?;
            print_key(&key, charter.clone())?;
            if let Some(charter) = charter {
                print_acknowledgements(&key, &charter, settings.get_client()?)?;
            }
        }
        KeyCommand::Export { key, format } => {
            let key = fetch_verified_key(key, settings)?.public_key;
            match format {
                PublicKeyEncoding::Pem => print_line(key.to_pem().trim_end())?,
                PublicKeyEncoding::Der => io::stdout().write_all(&key.to_der())?,
                PublicKeyEncoding::Jwk => print_json(&Jwk::from(&key))?,
            }
        }
        KeyCommand::Propose(options) => propose::run_command(options, settings)?,
        KeyCommand::Create { proposal, source } => ceremony::run_ceremony(
            &read_document(&proposal)?,
            source.load_key(settings)?,
            settings,
        )?,
        KeyCommand::Refresh(options) => options.propose_ceremony(settings, |_, _| Ok(()))?,
        KeyCommand::Republish { file } => republish::run_command(&file, settings)?,
        KeyCommand::PinLegacy(options) => legacy::write_amendment(&options, settings)?,
        KeyCommand::Reshare(options) => reshare::run_command(&options, settings)?,
        KeyCommand::Retire(options) => options.propose_ceremony(settings, |proposal, _| {
            if let Ceremony::Reshare { key, record } = proposal.ceremony {
                proposal.ceremony = Ceremony::Retire { key, record };
            }
            Ok(())
        })?,
    }
    Ok(())
}

/// Fetches a key, and verifies its origin if a charter is configured. A host can list a key that it
/// generated itself, which only verification against the charter detects.
pub fn fetch_verified_key(key: Option<KeyId>, settings: &Settings) -> anyhow::Result<CheckedKey> {
    let config = settings.get_config()?;
    let client = settings.get_client()?;
    let key = client.fetch_key(resolve_key_id(key, config)?)?;
    match settings.read_optional_charter()? {
        Some(charter) => {
            client.verify_key_origin(&key, &charter)?;
            if key.record.proof.is_none()
                && Proposal::from_document(&key.description.proposal)?.accepts_any_key()
                && charter.legacy_keys.is_none()
            {
                print_notice(
                    "This key's record has no proof of possession, and your charter file pins no legacy keys, so \
                     another key's members could have forged it. See `manyseal key pin-legacy`.",
                );
            }
        }
        None => print_notice(
            "The key matches its id. Without --charter, the key's members are not verified.",
        ),
    }
    Ok(key)
}

/// Returns the host's description of the key, with every field that `record` determines replaced by
/// the verified value.
fn build_key_description(CheckedKey { record, public_key, description }: CheckedKey) -> Key {
    Key {
        id: record.compute_key_id(),
        algorithm: record.level,
        public_key_pem: public_key.to_pem(),
        public_key_der: Base64(public_key.to_der()),
        public_key_jwk: (&public_key).into(),
        epoch: record.epoch,
        profile: record.scheme.profile(),
        policy: record.policy.to_string(),
        threshold: record.threshold,
        ..description
    }
}

fn print_key(
    CheckedKey { record, description, .. }: &CheckedKey,
    charter: Option<Charter>,
) -> anyhow::Result<()> {
    print_line(format_args!("Key        {}", record.compute_key_id()))?;
    print_line(format_args!("Algorithm  {}", record.level))?;
    print_line(format_args!("Profile    {}", record.scheme.profile()))?;
    print_line(format_args!("Policy     {}", record.policy))?;
    print_line(format_args!(
        "Epoch      {}{}",
        record.epoch,
        if description.retired { ", RETIRED according to the host" } else { "" }
    ))?;
    print_line(format_args!("Threshold  {} of {}", record.threshold, record.members.len()))?;
    for (participant, member) in record.members.iter().zip(&description.members) {
        let name = charter
            .as_ref()
            .map_or(member.name.clone(), |charter| charter.get_daemon_name(participant.key));
        let fault_label = match (member.is_faulty, member.suspected) {
            (true, _) => ", FAULTY (sent an invalid signature share)",
            (_, true) => ", SUSPECTED of an invalid input share",
            _ => "",
        };
        print_line(format_args!(
            "  {name}: {}{fault_label}",
            describe_online_state(member.online)
        ))?;
    }
    if let Some(presignature_count) = description.signatures_ready {
        print_line(format_args!(
            "Committee  all of these, with about {presignature_count} signatures precomputed"
        ))?;
    }
    for (party, reported_party) in record
        .scheme
        .committee()
        .into_iter()
        .flat_map(|committee| committee.to_parties())
        .zip(&description.committee)
    {
        let name = charter
            .as_ref()
            .map_or(reported_party.name.clone(), |charter| charter.get_party_name(party));
        print_line(format_args!("  {name}: {}", describe_online_state(reported_party.online)))?;
    }
    print_notice("Each daemon's state is the host's report.");
    Ok(())
}

/// Prints the verified acknowledgements of the key's latest completed ceremony, if it erased shares.
fn print_acknowledgements(
    key: &CheckedKey,
    charter: &Charter,
    client: &Client,
) -> anyhow::Result<()> {
    let ceremonies = client.list_ceremonies(key.record.compute_key_id())?;
    let erasure = match client.find_latest_erasure(&ceremonies, charter) {
        Ok(Some(erasure)) => erasure,
        Ok(None) => return Ok(()),
        // A database that was filled by `key republish` lacks the replaced record.
        Err(error) => return Ok(print_line(format_args!("Erasure    NOT CONFIRMED: {error}"))?),
    };
    let confirmation = client.confirm_erasure(&erasure)?;
    print_line(format_args!("Erasure    of epoch {}: {confirmation}", erasure.expected.epoch))?;
    Ok(())
}

fn describe_online_state(is_online: bool) -> &'static str {
    if is_online { "online" } else { "offline" }
}
