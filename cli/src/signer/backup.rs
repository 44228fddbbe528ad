//! `manyseal signer backup`, `check-backup` and `restore`.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use age::{pq, secrecy::ExposeSecret};
use anyhow::Context;
use manyseal_files::{self as files, FileAccess};
use manyseal_identity::{CharterHash, KeyId};
use manyseal_signer::{Backup, BackupEncryption};

use super::{
    directory::{NewStoreArgs, StoreArgs, read_new_passphrase},
    key_shares::StoredKeySummary,
};
use crate::{
    backup_unlock::{BackupUnlockArgs, read_age_keys},
    terminal::{FormatArgs, print_line, print_notice},
};

#[derive(clap::Args)]
pub struct BackupArgs {
    #[command(flatten)]
    directory: StoreArgs,
    /// The output file for the backup
    #[arg(long, short, value_name = "FILE")]
    out: PathBuf,
    /// Encrypt the backup to the post-quantum age recipients (age1pq…) in this file instead of a
    /// passphrase
    #[arg(long, value_name = "FILE", conflicts_with = "backup_passphrase_file")]
    recipients: Option<PathBuf>,
    /// Read the backup's passphrase from this file rather than ask for it
    #[arg(long, value_name = "FILE")]
    backup_passphrase_file: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct RestoreArgs {
    /// The backup
    file: PathBuf,
    /// The hash of the latest charter. Get it from an administrator, or from `manyseal signer status` on another
    /// member's machine, and not from the host. The daemon does no work until it holds that version
    #[arg(long, value_name = "CHARTER_HASH")]
    expect: CharterHash,
    /// Exclude this key, which has been retired or reshared without this daemon since the backup
    #[arg(long, value_name = "KEY")]
    exclude_key: Vec<KeyId>,
    #[command(flatten)]
    directory: NewStoreArgs,
    #[command(flatten)]
    unlock: BackupUnlockArgs,
}

pub fn create_backup(options: &BackupArgs) -> anyhow::Result<()> {
    let backup = Backup::from_store(&options.directory.open_store()?, |error| {
        print_notice(format_args!("SKIPPED: {error}"))
    })?;
    let encryption = match &options.recipients {
        Some(path) => BackupEncryption::Recipients(read_age_keys(path, "recipient (age1pq…)")?),
        None => BackupEncryption::Passphrase(read_new_passphrase(
            options.backup_passphrase_file.as_ref(),
            "Passphrase for the backup: ",
            "--backup-passphrase-file",
        )?),
    };
    backup.write_file(&options.out, &encryption)?;
    print_backup(&backup, FormatArgs::default())?;
    Ok(print_line(format_args!(
        "Wrote {}. Create a new backup after each ceremony.",
        options.out.display()
    ))?)
}

pub fn restore_backup(options: &RestoreArgs) -> anyhow::Result<()> {
    let RestoreArgs { file, expect, exclude_key, directory, unlock } = options;
    let mut backup = unlock.open_backup(file, 0)?;
    for &key in BTreeSet::from_iter(exclude_key) {
        backup.exclude_key(key).context("--exclude-key")?;
    }
    let store = backup.restore_store(
        directory.store_args.get_directory(),
        &directory.choose_protection()?,
        *expect,
    )?;
    directory.store_args.write_public_key(&store)?;
    print_backup(&backup, FormatArgs::default())?;
    if store.find_awaited_charter()?.is_some() {
        print_line(format_args!(
            "The backup does not hold charter {expect}. The daemon does no work until the host has sent it."
        ))?;
    }
    if !backup.shares.is_empty() {
        print_line(
            "A backup does not reflect later ceremonies. Ask an administrator whether each of these keys is \
             still in use at that epoch. Restore again with --exclude-key for one that has been retired.",
        )?;
    }
    Ok(print_line("Restored. Start the daemon with `manyseal signer service install --host URL`.")?)
}

pub fn create_age_identity(name: &Path) -> anyhow::Result<()> {
    let identity = pq::Identity::generate();
    let [private_path, public_path] =
        ["key", "pub"].map(|extension| name.with_added_extension(extension));
    let line = zeroize::Zeroizing::new(format!("{}\n", identity.to_string().expose_secret()));
    files::create_file(&private_path, line.as_bytes(), FileAccess::Owner)?;
    files::create_file(
        &public_path,
        format!("{}\n", identity.to_public()).as_bytes(),
        FileAccess::Everyone,
    )?;
    Ok(print_line(format_args!(
        "Give {} to `signer backup --recipients`, and keep {} offline.",
        public_path.display(),
        private_path.display()
    ))?)
}

pub fn print_backup(backup: &Backup, format: FormatArgs) -> anyhow::Result<()> {
    let charter = &backup.charter;
    let name = backup.charter.get_daemon_name(backup.identity.fingerprint());
    let shares = Vec::from_iter(
        backup
            .shares
            .iter()
            .map(|key_share| StoredKeySummary::new(&key_share.record, "share verified")),
    );
    let report = serde_json::json!({"name": name, "charter": charter.name, "charter_version": charter.version, "shares": shares});
    Ok(format.print_value(&report, || {
        let heading = format!("{name} under charter {}, version {}", charter.name, charter.version);
        Vec::from_iter([heading].into_iter().chain(shares.iter().map(StoredKeySummary::to_string)))
            .join("\n")
    })?)
}
