//! The network route to each host, optionally through an HTTP proxy.

use std::{str::FromStr, sync::Arc};

use anyhow::{Context, ensure};
use hyper_util::client::{
    legacy::connect::{HttpConnector, proxy::Tunnel},
    proxy::matcher::{Intercept, Matcher},
};
use manyseal_api::HostUrl;
use manyseal_ca::PrivateCa;
use manyseal_wire::RELAY_PATH;
use rustls::{ClientConfig, RootCertStore, crypto::aws_lc_rs};
use serde::{Deserialize, Serialize};
use tokio::net::TcpStream;
use tokio_tungstenite::{Connector, tungstenite::http::Uri};
use tower_service::Service;

/// The limit exists because a daemon keeps separate signing sets and pools for each host.
const MAX_HOSTS: usize = 8;

/// The distinct URLs of one appliance's hosts, at least one. In TOML, this is a string or an array.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "toml::Value", into = "toml::Value")]
pub struct HostList(Vec<HostUrl>);

/// A proxy URL. It may contain a password, so it implements neither `Debug` nor `Display`.
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct ProxyUrl(String);

#[derive(Clone)]
pub struct HostRoute {
    pub host: HostUrl,
    /// Overrides the proxy from the environment or the system settings.
    pub proxy: Option<ProxyUrl>,
    /// A certificate authority that is trusted in addition to the system's roots.
    pub private_ca: Option<PrivateCa>,
}

impl HostList {
    pub fn new(hosts: Vec<HostUrl>) -> Result<Self, String> {
        if !(1..=MAX_HOSTS).contains(&hosts.len()) {
            return Err(format!("expected 1 to {MAX_HOSTS} hosts"));
        }
        match (1..hosts.len()).find(|&index| hosts[..index].contains(&hosts[index])) {
            Some(index) => Err(format!("{} is given twice", hosts[index])),
            None => Ok(Self(hosts)),
        }
    }

    pub fn as_urls(&self) -> &[HostUrl] {
        &self.0
    }

    pub fn to_routes(
        &self,
        proxy: Option<&ProxyUrl>,
        private_ca: Option<&PrivateCa>,
    ) -> Vec<HostRoute> {
        let to_route = |host: &HostUrl| HostRoute {
            host: host.clone(),
            proxy: proxy.cloned(),
            private_ca: private_ca.cloned(),
        };
        self.0.iter().map(to_route).collect()
    }
}

impl HostRoute {
    pub(crate) fn format_relay_url(&self) -> String {
        self.host.to_string().replacen("http", "ws", 1) + RELAY_PATH
    }

    /// Returns `None` without `private_ca`, which selects the library's default connector with the
    /// system's roots.
    pub(crate) fn build_tls_connector(&self) -> Result<Option<Connector>, rustls::Error> {
        let Some(private_ca) = &self.private_ca else { return Ok(None) };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(private_ca.load_with_system_roots());
        let config = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        Ok(Some(Connector::Rustls(Arc::new(config))))
    }

    /// Opens a TCP stream to the host. DNS and the system's proxy settings are queried on each
    /// call, because a laptop moves between networks.
    pub(crate) async fn open_tcp_stream(&self) -> anyhow::Result<TcpStream> {
        let host = self.host.to_string().parse()?;
        let mut connector = HttpConnector::new();
        connector.enforce_http(false);
        connector.set_nodelay(true);
        let Some(proxy) = self.find_proxy(&host) else {
            return Ok(connector.call(host).await?.into_inner());
        };
        let describe_proxy = || format!("through the proxy {}", proxy.uri());
        ensure!(
            proxy.uri().scheme_str() == Some("http"),
            "{}: only an http:// proxy can be used",
            describe_proxy()
        );
        let mut tunnel = Tunnel::new(proxy.uri().clone(), connector);
        if let Some(credentials) = proxy.basic_auth() {
            tunnel = tunnel.with_auth(credentials.clone());
        }
        Ok(tunnel.call(host).await.with_context(describe_proxy)?.into_inner())
    }

    fn find_proxy(&self, host: &Uri) -> Option<Intercept> {
        match &self.proxy {
            Some(ProxyUrl(proxy)) => Matcher::builder().all(proxy).build_lossy().intercept(host),
            None if self.host.is_loopback() => None,
            None => Matcher::from_system().intercept(host),
        }
    }
}

impl FromStr for ProxyUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        let intercept =
            Matcher::builder().all(text).build_lossy().intercept(&Uri::from_static("http://host"));
        let intercept = intercept.filter(|proxy| proxy.uri().scheme_str() == Some("http"));
        intercept.map(|_| Self(text.into())).ok_or(
            "expected a proxy such as http://proxy.example.com:3128, or http://user:password@…",
        )
    }
}

impl TryFrom<String> for ProxyUrl {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl TryFrom<toml::Value> for HostList {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        let values = value.as_array().map_or(std::slice::from_ref(&value), Vec::as_slice);
        let urls = values.iter().map(|url| url.as_str().unwrap_or_default().parse());
        Self::new(urls.collect::<Result<_, &str>>()?)
    }
}

impl From<HostList> for toml::Value {
    fn from(HostList(hosts): HostList) -> Self {
        match &hosts[..] {
            [only] => only.to_string().into(),
            _ => Vec::from_iter(hosts.into_iter().map(String::from)).into(),
        }
    }
}
