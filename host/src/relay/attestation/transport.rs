//! The HTTP client that fetches collateral.

use dcap_qvl::http::{HttpClient, HttpResponse};
use manyseal_ca::PrivateCa;
use reqwest::{Client, redirect::Policy};
use url::Url;

use crate::http_client::configure_client;

#[derive(Clone)]
pub(super) struct CollateralTransport {
    /// The client for a PCCS on loopback. Intel's installation steps give a PCCS a self-signed
    /// certificate that may have no subjectAltName, which no TLS verifier accepts. This client
    /// therefore verifies no certificate, which is as safe as plain HTTP on loopback: Intel signs
    /// the collateral, and every daemon verifies those signatures.
    loopback: Client,
    /// The client for every other address. If a PCCS lacks the root CA's CRL, `dcap-qvl` fetches
    /// that CRL from Intel.
    remote: Client,
}

impl CollateralTransport {
    pub(super) fn new(private_ca: Option<&PrivateCa>) -> reqwest::Result<Self> {
        let loopback = configure_client(None)?
            .no_proxy()
            .redirect(Policy::none())
            .tls_danger_accept_invalid_certs(true);
        let remote = configure_client(private_ca)?;
        Ok(Self { loopback: loopback.build()?, remote: remote.build()? })
    }
}

impl HttpClient for CollateralTransport {
    async fn get(&self, url: &str) -> anyhow::Result<HttpResponse> {
        let url = Url::parse(url)?;
        let client = if manyseal_api::is_loopback(&url) { &self.loopback } else { &self.remote };
        let response = client.get(url).send().await?;
        let status = response.status().as_u16();
        let headers = response.headers().iter().map(|(name, value)| {
            (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into_owned())
        });
        let headers = headers.collect();
        Ok(HttpResponse { status, headers, body: response.bytes().await?.into() })
    }
}
