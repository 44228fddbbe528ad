//! The options that every command shares, and the files that they name.

use std::{
    io,
    path::{Path, PathBuf},
    sync::OnceLock,
};

use anyhow::{Context, ensure};
use manyseal_charter::{Charter, CharterTerms, Document};
use manyseal_client::{Client, Config};
use manyseal_files as files;
use manyseal_identity::{CharterHash, KeyId, SigningKey, VerifyingKey};
use manyseal_keyfile::KeyReader;
use manyseal_signer::HostList;

const MISSING_CHARTER_MESSAGE: &str =
    "give --charter FILE, or set `charter` in the client's settings";

#[derive(clap::Args)]
pub struct Settings {
    /// The client's settings, such as the demo's client.toml
    #[arg(
        long,
        global = true,
        env = "MANYSEAL_CONFIG",
        value_name = "FILE",
        help_heading = "Client"
    )]
    pub config: Option<PathBuf>,
    /// The endorsed charter, which overrides `charter` in the client's settings
    #[arg(long, global = true, value_name = "FILE", help_heading = "Client")]
    pub charter: Option<PathBuf>,
    /// Read a key file's passphrase from this file rather than ask for it. May be repeated
    #[arg(
        long,
        global = true,
        env = "MANYSEAL_KEY_PASSPHRASE_FILE",
        value_name = "FILE",
        help_heading = "Client"
    )]
    pub key_passphrase_file: Vec<PathBuf>,
    #[arg(skip)]
    parsed_config: OnceLock<Config>,
    #[arg(skip)]
    client: OnceLock<Client>,
    #[arg(skip)]
    key_reader: OnceLock<KeyReader>,
}

impl Settings {
    /// Returns the client's settings. The first call reads their file.
    pub fn get_config(&self) -> anyhow::Result<&Config> {
        get_or_try_init(&self.parsed_config, || {
            let path =
                self.config.as_ref().context("give --config FILE, or set MANYSEAL_CONFIG")?;
            Ok(Config::from_file(path)?)
        })
    }

    /// Returns the client's settings, or `None` if the user has named no settings file.
    pub fn get_optional_config(&self) -> anyhow::Result<Option<&Config>> {
        if self.config.is_none() {
            return Ok(None);
        }
        self.get_config().map(Some)
    }

    /// Returns the command's shared client, which reuses its connections to the host.
    pub fn get_client(&self) -> anyhow::Result<&Client> {
        get_or_try_init(&self.client, || Ok(self.get_config()?.create_client()?))
    }

    /// Returns the command's shared private key reader, which prompts at most once for each key.
    pub fn get_key_reader(&self) -> anyhow::Result<&KeyReader> {
        get_or_try_init(&self.key_reader, || {
            let configured_file =
                self.get_optional_config()?.and_then(|config| config.key_passphrase_file.as_ref());
            Ok(KeyReader::new(self.key_passphrase_file.iter().chain(configured_file).cloned()))
        })
    }

    pub fn read_private_key(&self, path: &Path) -> anyhow::Result<SigningKey> {
        Ok(self.get_key_reader()?.read_signing_key(path)?)
    }

    pub fn read_optional_charter(&self) -> anyhow::Result<Option<Charter>> {
        let path = match &self.charter {
            Some(path) => Some(path),
            None => self.get_optional_config()?.and_then(|config| config.charter.as_ref()),
        };
        let Some(path) = path else { return Ok(None) };
        Ok(Some(files::parse_text_file(path, |text| Charter::from_json(text))?))
    }

    pub fn read_charter(&self) -> anyhow::Result<Charter> {
        self.read_optional_charter()?.context(MISSING_CHARTER_MESSAGE)
    }

    /// Returns the charter's latest version if a host is configured, and otherwise the version in
    /// the charter file.
    pub fn fetch_optional_latest_charter(&self) -> anyhow::Result<Option<Charter>> {
        Ok(match (self.read_optional_charter()?, &self.config) {
            (Some(charter), Some(_)) => Some(self.get_client()?.fetch_latest_charter(&charter)?),
            (charter, _) => charter,
        })
    }

    pub fn fetch_latest_charter(&self) -> anyhow::Result<Charter> {
        self.fetch_optional_latest_charter()?.context(MISSING_CHARTER_MESSAGE)
    }

    pub fn find_charter_by_hash(&self, hash: CharterHash) -> anyhow::Result<Charter> {
        let charter = self.read_charter()?;
        let found = match self.config {
            Some(_) => self.get_client()?.find_charter(&charter, hash)?,
            None => Some(charter).filter(|charter| charter.hash() == hash),
        };
        found.with_context(|| {
            format!("the document refers to charter {hash}, which is not available; give that charter as --charter")
        })
    }
}

/// Returns the value in `cell`, and calls `create_value` if `cell` is empty. An error is not stored.
fn get_or_try_init<T>(
    cell: &OnceLock<T>,
    create_value: impl FnOnce() -> anyhow::Result<T>,
) -> anyhow::Result<&T> {
    if let Some(value) = cell.get() {
        return Ok(value);
    }
    let value = create_value()?;
    Ok(cell.get_or_init(|| value))
}

pub fn resolve_key_id(key: Option<KeyId>, config: &Config) -> anyhow::Result<KeyId> {
    key.or(config.key).context("name a key, or set `key` in the client's settings")
}

pub fn read_document(path: &Path) -> anyhow::Result<Document> {
    Ok(files::parse_text_file(path, |text| Document::from_json(text))?)
}

pub fn read_public_key(path: &Path) -> io::Result<VerifyingKey> {
    manyseal_pkix::read_public_key(path, VerifyingKey::from_der)
}

/// Returns the hosts in `config`, in the form that a daemon uses to connect.
pub fn get_daemon_hosts(config: &Config) -> anyhow::Result<HostList> {
    HostList::new(config.iter_urls().cloned().collect()).map_err(anyhow::Error::msg)
}

/// Fails unless `key`, from the file `path`, belongs to an administrator in one of `charters`.
pub fn require_administrator<'a>(
    key: &SigningKey,
    path: &Path,
    charters: impl IntoIterator<Item = &'a CharterTerms>,
) -> anyhow::Result<()> {
    let mut administrators = charters.into_iter().flat_map(|terms| terms.administrators.values());
    let is_listed = administrators.any(|known| known.fingerprint() == key.fingerprint());
    ensure!(is_listed, "{} is not the key of an administrator", path.display());
    Ok(())
}
