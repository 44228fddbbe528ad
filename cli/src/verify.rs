//! `manyseal verify`.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use manyseal_files as files;
use manyseal_identity::{CharterHash, KeyId};
use manyseal_mldsa::PublicKey;
use manyseal_threshold::KeyRecord;

use crate::{
    message::MessageArgs,
    receipt,
    settings::{Settings, resolve_key_id},
    terminal::{FormatArgs, print_json, print_line},
};

#[derive(clap::Args)]
#[command(mut_arg("file", |file| file.required(false).required_unless_present("receipt")))]
pub struct VerifyArgs {
    #[command(flatten)]
    message: Option<MessageArgs>,
    /// The signature's raw bytes [default: FILE.sig]
    #[arg(long, value_name = "FILE")]
    signature: Option<PathBuf>,
    /// The public key or its certificate, as PEM or DER. With this option, no host is needed
    #[arg(long, value_name = "FILE")]
    public_key: Option<PathBuf>,
    /// The id of a key to fetch from the host [default: `key` in the client's settings]
    #[arg(long, conflicts_with = "public_key")]
    key: Option<KeyId>,
    /// Verify this receipt offline. If FILE is given, the receipt must cover that file
    #[arg(long, value_name = "FILE", conflicts_with_all = ["signature", "public_key", "key"])]
    receipt: Option<PathBuf>,
    /// For a receipt: the hash of any version of the charter [default: the hash of --charter]
    #[arg(long, value_name = "HASH", requires = "receipt")]
    charter_hash: Option<CharterHash>,
    /// For a receipt: the number of members that must have co-signed the log. Give your keys'
    /// highest threshold [default: all members]
    #[arg(long, value_name = "N", requires = "receipt")]
    witnesses: Option<usize>,
    #[command(flatten)]
    format: FormatArgs,
}

pub fn run_command(options: &VerifyArgs, settings: &Settings) -> anyhow::Result<()> {
    match (&options.receipt, &options.message) {
        (Some(path), _) => check_receipt(path, options, settings),
        (None, message) => {
            check_signature(message.as_ref().context("name a file")?, options, settings)
        }
    }
}

fn check_receipt(path: &Path, options: &VerifyArgs, settings: &Settings) -> anyhow::Result<()> {
    let trusted_charter_hash = match options.charter_hash {
        Some(hash) => hash,
        None => settings
            .read_optional_charter()?
            .context("give --charter-hash, from a source that you trust")?
            .hash(),
    };
    let (receipt, verified) =
        receipt::read_and_verify_receipt(path, trusted_charter_hash, options.witnesses)?;
    if let Some(message) = &options.message {
        let key = KeyRecord::from_bytes(&receipt.key.record.0)?.to_public_key();
        let is_covered =
            verified.request.payloads.compute_mus(&key)?.contains(&message.compute_mu(&key)?);
        ensure!(is_covered, "the receipt is valid, but NOT for this file and context");
    }
    Ok(options.format.print_value(&verified, || receipt::describe_receipt(&verified))?)
}

fn check_signature(
    message: &MessageArgs,
    options: &VerifyArgs,
    settings: &Settings,
) -> anyhow::Result<()> {
    let key = match &options.public_key {
        Some(path) => manyseal_pkix::read_public_key(path, PublicKey::from_der)?,
        None => {
            let config = settings
                .get_config()
                .context("--public-key is not given, and no host is configured")?;
            settings.get_client()?.fetch_key(resolve_key_id(options.key, config)?)?.public_key
        }
    };
    let level = key.level();
    let id = manyseal_charter::compute_key_id(&key);
    let path = options
        .signature
        .clone()
        .or(message.get_default_signature_path())
        .context("give --signature")?;
    let signature = files::parse_file(&path, |bytes| match (bytes.len(), level.signature_len()) {
        (len, expected) if len == expected => Ok(bytes.to_vec()),
        (len, expected) => Err(format!(
            "the signature has {len} bytes; an {level} signature is {expected} raw bytes, not text"
        )),
    })?;
    let mu = message.compute_mu(&key)?;
    let is_valid = key.verify_signature(&mu, &signature);
    if options.format.json {
        print_json(&serde_json::json!({"valid": is_valid, "algorithm": level, "key": id}))?;
    } else if is_valid {
        print_line(format_args!("The signature is valid: {level}, key {id}"))?;
    }
    ensure!(is_valid, "the signature is NOT valid for this file, context and key");
    Ok(())
}
