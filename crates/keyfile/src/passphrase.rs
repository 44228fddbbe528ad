//! Reads, validates and normalises the passphrases of key files, signer directories and backups.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use unicode_normalization::UnicodeNormalization;
use zeroize::Zeroizing;

const MIN_PASSPHRASE_CHARACTERS: usize = 12;

/// Fails if `passphrase` is too short to protect a new secret.
pub fn check_passphrase(passphrase: &str) -> anyhow::Result<()> {
    ensure!(
        passphrase.trim().chars().count() >= MIN_PASSPHRASE_CHARACTERS,
        "the passphrase needs at least {MIN_PASSPHRASE_CHARACTERS} characters"
    );
    Ok(())
}

/// Trims `passphrase` and converts it to NFC, so that invisible differences do not change the key.
pub fn normalise_passphrase(passphrase: &str) -> Zeroizing<String> {
    Zeroizing::new(passphrase.trim().nfc().collect())
}

/// Reads a passphrase from `file`, or else from the terminal. If there is no terminal, the error
/// names `flag`, the option that supplies `file`.
pub fn read_passphrase(
    file: Option<&PathBuf>,
    prompt: &str,
    flag: &str,
) -> anyhow::Result<Zeroizing<String>> {
    Ok(match file {
        Some(path) => manyseal_files::read_secret(path)?,
        None => rpassword::prompt_password(prompt)
            .with_context(|| format!("cannot read the passphrase from a terminal; give {flag}"))?
            .into(),
    })
}

/// As [`read_passphrase`], but a typed passphrase must be entered twice.
pub fn read_new_passphrase(
    file: Option<&PathBuf>,
    prompt: &str,
    flag: &str,
) -> anyhow::Result<Zeroizing<String>> {
    let passphrase = read_passphrase(file, prompt, flag)?;
    ensure!(
        file.is_some() || passphrase == read_passphrase(None, "Repeat the passphrase: ", flag)?,
        "the passphrases differ"
    );
    Ok(passphrase)
}
