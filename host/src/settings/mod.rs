//! The host's settings file.

mod database_url;
mod token;
mod webhook;

use std::{
    collections::BTreeMap,
    net::{Ipv4Addr, SocketAddr},
    num::{NonZeroU16, NonZeroUsize},
    path::{Path, PathBuf},
};

use manyseal_charter::Name;
use serde::Deserialize;
use url::Url;

use self::database_url::DatabaseUrl;
pub(crate) use self::{token::Token, webhook::WebhookTarget};
use crate::tls::TlsFiles;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Settings {
    #[serde(default = "default_address::<8470>")]
    pub listen: SocketAddr,
    #[serde(default = "default_address::<8471>")]
    pub enclave_listen: SocketAddr,
    pub database_url: DatabaseUrl,
    pub charter: PathBuf,
    pub token: Token,
    pub enclave_token: Token,
    /// The maximum calls per second of each token that has no limit of its own.
    #[serde(default = "default_rate_limit")]
    pub rate_limit: NonZeroU16,
    /// The maximum number of one key's sessions that are ready and wait only for its signers.
    #[serde(default = "default_queue_limit")]
    pub queue_limit: NonZeroUsize,
    #[serde(default)]
    pub webhooks: BTreeMap<Name, WebhookTarget>,
    pub collateral_url: Option<Url>,
    /// A private certificate authority, which is trusted in addition to the system's roots for the database, the
    /// collateral service and the webhooks.
    pub ca_file: Option<PathBuf>,
    /// The console's origin, to which passkeys are bound.
    console_url: Option<Url>,
    pub tls: Option<TlsFiles>,
    /// Allows plain HTTP on a non-loopback `listen` address.
    #[serde(default)]
    behind_proxy: bool,
    /// Allows a non-loopback `enclave_listen` address. That port carries requests and `enclave_token` unencrypted.
    #[serde(default)]
    enclave_network_is_private: bool,
    /// Allows a non-loopback `database_url` without `sslmode=verify-full`.
    #[serde(default)]
    database_network_is_private: bool,
}

/// A setting that parses, but is unsafe or inconsistent with another.
struct InvalidSetting {
    name: &'static str,
    message: String,
}

fn default_rate_limit() -> NonZeroU16 {
    const { NonZeroU16::new(5000).unwrap() }
}

fn default_queue_limit() -> NonZeroUsize {
    const { NonZeroUsize::new(500).unwrap() }
}

fn default_address<const PORT: u16>() -> SocketAddr {
    (Ipv4Addr::LOCALHOST, PORT).into()
}

impl Settings {
    /// Reads and validates the file at `path`. Relative paths in it are resolved against its directory.
    pub(crate) fn read(path: &Path) -> anyhow::Result<Self> {
        let mut settings: Self = manyseal_files::read_toml(path)?;
        let tls_paths =
            settings.tls.iter_mut().flat_map(|tls| [&mut tls.certificate, &mut tls.key]);
        for file_path in tls_paths.chain([&mut settings.charter]).chain(&mut settings.ca_file) {
            *file_path = manyseal_files::get_parent_directory(path).join(&file_path);
        }
        (settings.check_network_exposure()).and_then(|()| settings.check_console_url()).map_err(
            |invalid| manyseal_files::create_setting_error(path, invalid.name, invalid.message),
        )?;
        Ok(settings)
    }

    /// Returns `console_url`, which defaults to localhost at `port`.
    pub(crate) fn get_console_url(&self, port: u16) -> Url {
        self.console_url.clone().unwrap_or_else(|| {
            let scheme = if self.tls.is_some() { "https" } else { "http" };
            format!("{scheme}://localhost:{port}").parse().expect("the URL is valid for every port")
        })
    }

    fn check_network_exposure(&self) -> Result<(), InvalidSetting> {
        let Self { listen, enclave_listen, .. } = self;
        if !listen.ip().is_loopback() && self.tls.is_none() && !self.behind_proxy {
            let message = format!(
                "plain HTTP on {listen} would expose the token and the requests; \
                 add `[tls]`, or set `behind_proxy = true` if a proxy in front provides TLS"
            );
            return Err(InvalidSetting { name: "listen", message });
        }
        if !enclave_listen.ip().is_loopback() && !self.enclave_network_is_private {
            let message = format!(
                "{enclave_listen} would expose the enclave's token and the requests; \
                 use loopback, or set `enclave_network_is_private = true`"
            );
            return Err(InvalidSetting { name: "enclave_listen", message });
        }
        if !self.database_url.is_local_or_verified() && !self.database_network_is_private {
            let message = "the database is not on loopback, and an unverified connection would expose its password and the \
                 requests; add `sslmode=verify-full` to `database_url`, or set `database_network_is_private = true`";
            return Err(InvalidSetting { name: "database_url", message: message.into() });
        }
        Ok(())
    }

    fn check_console_url(&self) -> Result<(), InvalidSetting> {
        match &self.console_url {
            None if self.behind_proxy || !self.listen.ip().is_loopback() => Err(InvalidSetting {
                name: if self.behind_proxy { "behind_proxy" } else { "listen" },
                message: "set `console_url` to the console's public URL, such as https://seal.example.com".into(),
            }),
            Some(url) if !is_passkey_origin(url) => Err(InvalidSetting {
                name: "console_url",
                message: "passkeys need a `console_url` like https://seal.example.com: https, a name and no path".into(),
            }),
            _ => Ok(()),
        }
    }
}

/// Returns true if `url` is a bare origin that WebAuthn accepts: a secure context with a domain name.
fn is_passkey_origin(url: &Url) -> bool {
    let is_secure_context =
        url.scheme() == "https" || (url.scheme() == "http" && url.domain() == Some("localhost"));
    is_secure_context
        && url.domain().is_some()
        && url.as_str() == url.origin().ascii_serialization() + "/"
}
