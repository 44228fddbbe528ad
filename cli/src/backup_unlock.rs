//! Decrypts a daemon's backup, for `manyseal signer` and for `manyseal key propose --recover`.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use manyseal_files as files;
use manyseal_keyfile::passphrase::read_passphrase;
use manyseal_signer::Backup;

/// The credentials that decrypt backups.
#[derive(clap::Args)]
pub struct BackupUnlockArgs {
    /// A file of post-quantum age identities, for backups that were encrypted to a recipient
    #[arg(long, value_name = "FILE")]
    age_identity: Vec<PathBuf>,
    /// Read a backup's passphrase from this file rather than ask for it. Give the option once, or
    /// once for each backup
    #[arg(long, value_name = "FILE")]
    backup_passphrase_file: Vec<PathBuf>,
}

impl BackupUnlockArgs {
    /// Decrypts the backup at `path`, which is at position `backup_index` on the command line.
    pub fn open_backup(&self, path: &Path, backup_index: usize) -> anyhow::Result<Backup> {
        let identities = self
            .age_identity
            .iter()
            .map(|path| read_age_keys(path, "identity (AGE-SECRET-KEY-PQ-…)"));
        let identities = identities.collect::<anyhow::Result<Vec<_>>>()?.into_iter().flatten();
        let file =
            self.backup_passphrase_file.get(backup_index).or(self.backup_passphrase_file.first());
        let get_passphrase = || {
            read_passphrase(
                file,
                &format!("Passphrase of {}: ", path.display()),
                "--backup-passphrase-file",
            )
        };
        Backup::read_file(path, &Vec::from_iter(identities), get_passphrase)
    }
}

/// Parses a file in age's format, with one key per line, and ignores comments and blank lines.
pub fn read_age_keys<T: std::str::FromStr>(
    path: &Path,
    key_description: &str,
) -> anyhow::Result<Vec<T>> {
    let text = files::parse_text_file(path, |text| {
        Ok::<_, String>(zeroize::Zeroizing::new(text.to_owned()))
    })?;
    let lines = (1..)
        .zip(text.lines().map(str::trim))
        .filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
    let parse = |(line_number, line): (usize, &str)| {
        line.parse().ok().with_context(|| {
            format!(
                "{}, line {line_number}: expected a post-quantum age {key_description}",
                path.display()
            )
        })
    };
    let keys: Vec<T> = lines.map(parse).collect::<anyhow::Result<_>>()?;
    ensure!(!keys.is_empty(), "{} holds no age {key_description}", path.display());
    Ok(keys)
}
