//! A client's settings file.

use manyseal_api::HostUrl;
use std::{
    io, iter,
    path::{Path, PathBuf},
};

use manyseal_ca::PrivateCa;
use manyseal_charter::Name;
use manyseal_identity::KeyId;
use manyseal_keyfile::KeyReader;
use serde::{Deserialize, Serialize};

use crate::{Client, to_invalid_error};

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    pub url: HostUrl,
    /// The appliance's other hosts, which are used if `url` is unavailable.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub other_urls: Vec<HostUrl>,
    /// A private certificate authority for the hosts, which is trusted in addition to the system's
    /// roots.
    pub ca_file: Option<PathBuf>,
    pub token: String,
    /// The requester's name in the charter.
    pub requester: Option<Name>,
    /// The requester's private key file.
    pub requester_key: Option<PathBuf>,
    /// The id of the default signing key.
    pub key: Option<KeyId>,
    pub charter: Option<PathBuf>,
    /// The file of an administrator's private key, which endorses the ceremonies that this client starts.
    pub administrator_key: Option<PathBuf>,
    /// A file with the passphrase of the encrypted key files that this client opens.
    pub key_passphrase_file: Option<PathBuf>,
}

impl Config {
    /// Reads the settings from `path`. Relative paths in the file are resolved against its
    /// directory.
    pub fn from_file(path: &Path) -> io::Result<Self> {
        let config: Self = manyseal_files::read_toml(path)?;
        let resolve_path = |file: PathBuf| manyseal_files::get_parent_directory(path).join(file);
        Ok(Self {
            requester_key: config.requester_key.map(resolve_path),
            administrator_key: config.administrator_key.map(resolve_path),
            key_passphrase_file: config.key_passphrase_file.map(resolve_path),
            charter: config.charter.map(resolve_path),
            ca_file: config.ca_file.map(resolve_path),
            ..config
        })
    }

    /// Returns a reader for `requester_key` and other key files that uses `key_passphrase_file`.
    pub fn create_key_reader(&self) -> KeyReader {
        KeyReader::new(self.key_passphrase_file.clone())
    }

    pub fn iter_urls(&self) -> impl Iterator<Item = &HostUrl> {
        iter::once(&self.url).chain(&self.other_urls)
    }

    /// Reads `ca_file`, if that is set.
    pub fn read_private_ca(&self) -> io::Result<Option<PrivateCa>> {
        self.ca_file.as_deref().map(PrivateCa::from_file).transpose()
    }

    pub fn create_client(&self) -> crate::Result<Client> {
        let private_ca = self.read_private_ca().map_err(to_invalid_error)?;
        let client =
            Client::with_private_ca(&self.url.to_string(), &self.token, private_ca.as_ref())?;
        self.other_urls
            .iter()
            .try_fold(client, |client, url| client.with_fallback_host(&url.to_string()))
    }
}
