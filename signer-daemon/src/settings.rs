//! The settings in `signer.toml`, in the daemon's directory.

use std::{
    num::NonZeroU16,
    path::{Path, PathBuf},
};

use anyhow::Context;
use manyseal_ca::PrivateCa;
use manyseal_files::{self as files, FileAccess};
use serde::{Deserialize, Serialize};

use crate::{HostList, HostRoute, ProxyUrl};

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub host: Option<HostList>,
    pub proxy: Option<ProxyUrl>,
    /// A private certificate authority for the hosts. A relative path is resolved against the
    /// daemon's directory.
    pub ca_file: Option<PathBuf>,
    /// The port on which the daemon serves the approval pages.
    #[serde(rename = "console")]
    pub console_port: Option<NonZeroU16>,
}

/// Returns the default data directory. It is local, because a roaming or synchronised directory
/// would copy shares to other machines.
pub fn get_default_directory() -> Option<PathBuf> {
    Some(dirs::data_local_dir()?.join("manyseal").join("signer"))
}

impl Settings {
    pub fn get_path(directory: &Path) -> PathBuf {
        directory.join("signer.toml")
    }

    /// Fills each unset field from `signer.toml` in `directory`, if that file exists.
    pub fn merge_with_file(self, directory: &Path) -> anyhow::Result<Self> {
        let path = Self::get_path(directory);
        let stored: Self = if path.exists() { files::read_toml(&path)? } else { Self::default() };
        Ok(Self {
            host: self.host.or(stored.host),
            proxy: self.proxy.or(stored.proxy),
            ca_file: self.ca_file.or(stored.ca_file),
            console_port: self.console_port.or(stored.console_port),
        })
    }

    /// Writes `signer.toml`. A file with equal settings is not rewritten, so it keeps its comments.
    pub fn write_file(&self, directory: &Path) -> anyhow::Result<()> {
        let text = toml::to_string(self)?;
        if text != toml::to_string(&Self::default().merge_with_file(directory)?)? {
            files::replace_file(&Self::get_path(directory), text.as_bytes(), FileAccess::Owner)?;
        }
        Ok(())
    }

    /// Returns one route for each host. Fails if `host` is unset.
    pub fn build_routes(&self, directory: &Path) -> anyhow::Result<Vec<HostRoute>> {
        let hosts = self.host.clone().with_context(|| {
            let path = Self::get_path(directory);
            format!(
                "give --host, or add a line like host = \"https://seal.example.com\" to {}",
                path.display()
            )
        })?;
        let private_ca =
            self.ca_file.as_ref().map(|path| PrivateCa::from_file(&directory.join(path)));
        Ok(hosts.to_routes(self.proxy.as_ref(), private_ca.transpose()?.as_ref()))
    }
}
