//! The HTTP transport, with failover between hosts.

use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use manyseal_api::{HostUrl, SIGNATURE_HEADER};
use manyseal_ca::PrivateCa;
use manyseal_identity::base64;
use serde::{Serialize, de::DeserializeOwned};
use ureq::{
    Agent, Body, RequestBuilder,
    http::Response,
    tls::{Certificate, RootCerts, TlsConfig},
};

use crate::{Error, Result};

/// The maximum response size, which must allow for a receipt with every version of the charter.
pub const MAX_RESPONSE_LEN: u64 = 256 << 20;
/// The maximum size of a binary response: the vectors of a private sum, or all the shares that are
/// dealt to one contributor.
const MAX_TRANSFER_LEN: u64 = 1 << 30;
const TRANSFER_TIMEOUT: Duration = Duration::from_hours(1);
/// The timeout of each phase of a request, in addition to any time that the host is asked to wait.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(90);
const FAILOVER_CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

type HttpResult = std::result::Result<Response<Body>, ureq::Error>;

pub(crate) struct HttpTransport {
    hosts: Vec<HostEndpoint>,
    /// The index of the host that is tried first, which is the host that responded last.
    preferred_index: AtomicUsize,
    authorization: String,
    root_certs: RootCerts,
}

struct HostEndpoint {
    agent: Agent,
    url: String,
}

pub(crate) fn append_query(path: &str, pairs: &[(&str, &str)]) -> String {
    format!(
        "{path}?{}",
        url::form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish()
    )
}

impl HttpTransport {
    pub(crate) fn new(url: &str, token: &str, private_ca: Option<&PrivateCa>) -> Result<Self> {
        let root_certs = private_ca.map_or(RootCerts::PlatformVerifier, |private_ca| {
            let roots = private_ca.load_with_system_roots();
            RootCerts::from(roots.iter().map(|root| Certificate::from_der(root).to_owned()))
        });
        let mut http = Self {
            root_certs,
            hosts: Vec::new(),
            preferred_index: 0.into(),
            authorization: format!("Bearer {token}"),
        };
        http.add_host(url).map(|()| http)
    }

    pub(crate) fn add_host(&mut self, url: &str) -> Result<()> {
        let url: HostUrl =
            url.parse().map_err(|problem| Error::Invalid(format!("{url}: {problem}")))?;
        let tls = TlsConfig::builder()
            .root_certs(self.root_certs.clone())
            .unversioned_rustls_crypto_provider(
                rustls::crypto::aws_lc_rs::default_provider().into(),
            );
        let mut config = Agent::config_builder()
            .http_status_as_error(false)
            .max_redirects(0)
            .tls_config(tls.build());
        if url.is_loopback() {
            config = config.proxy(None);
        }
        self.hosts.push(HostEndpoint { agent: config.build().into(), url: url.to_string() });
        Ok(())
    }

    pub(crate) fn get_json<T: DeserializeOwned>(&self, path: &str, wait: Duration) -> Result<T> {
        decode_json(&self.get_bytes(path, wait)?)
    }

    pub(crate) fn get_bytes(&self, path: &str, wait: Duration) -> Result<Vec<u8>> {
        self.send_with_failover(MAX_RESPONSE_LEN, |HostEndpoint { agent, url }| {
            self.configure_request(agent.get(url.clone() + path), wait).call()
        })
    }

    pub(crate) fn post_body<T: DeserializeOwned>(
        &self,
        path: &str,
        body: &[u8],
        signature: Option<&[u8]>,
        wait: Duration,
    ) -> Result<T> {
        decode_json(&self.send_with_failover(MAX_RESPONSE_LEN, |HostEndpoint { agent, url }| {
            let mut request = self.configure_request(agent.post(url.clone() + path), wait);
            if let Some(signature) = signature {
                request = request.header(SIGNATURE_HEADER, base64::encode_bytes(signature));
            }
            request.content_type("application/json").send(body)
        })?)
    }

    /// Sends a binary POST request if `body` is present, and otherwise a GET request, with the size
    /// limit and timeout for large transfers.
    pub(crate) fn transfer_bytes(
        &self,
        path: &str,
        body: Option<&[u8]>,
        wait: Duration,
    ) -> Result<Vec<u8>> {
        let timeout = Some(TRANSFER_TIMEOUT);
        self.send_with_failover(MAX_TRANSFER_LEN, |HostEndpoint { agent, url }| match body {
            Some(body) => {
                let request = self.configure_request(agent.post(url.clone() + path), wait).config();
                let request = request.timeout_send_body(timeout).build();
                request.content_type("application/octet-stream").send(body)
            }
            None => {
                let request = self.configure_request(agent.get(url.clone() + path), wait).config();
                request.timeout_recv_body(timeout).build().call()
            }
        })
    }

    pub(crate) fn post_json<T: DeserializeOwned>(
        &self,
        path: &str,
        body: &impl Serialize,
    ) -> Result<T> {
        let body = serde_json::to_vec(body).expect("bodies have only string keys");
        self.post_body(path, &body, None, Duration::ZERO)
    }

    fn configure_request<B>(
        &self,
        request: RequestBuilder<B>,
        wait: Duration,
    ) -> RequestBuilder<B> {
        // A timeout on the whole request would spawn a thread for each DNS lookup.
        let connect_timeout =
            if self.hosts.len() > 1 { FAILOVER_CONNECT_TIMEOUT } else { REQUEST_TIMEOUT };
        let config = request
            .config()
            .timeout_connect(Some(connect_timeout))
            .timeout_send_body(Some(REQUEST_TIMEOUT));
        let config = config
            .timeout_recv_response(Some(wait + REQUEST_TIMEOUT))
            .timeout_recv_body(Some(REQUEST_TIMEOUT));
        let request = config.build().header("Authorization", &self.authorization);
        request.header("Prefer", format!("wait={}", wait.as_secs()))
    }

    /// Calls `send_request` for each host in turn, until a host is reachable and does not return
    /// 503.
    fn send_with_failover(
        &self,
        limit: u64,
        send_request: impl Fn(&HostEndpoint) -> HttpResult,
    ) -> Result<Vec<u8>> {
        let first_index = self.preferred_index.load(Relaxed);
        let mut host_index = first_index;
        loop {
            let response =
                self.hosts[host_index].read_response(send_request(&self.hosts[host_index]), limit);
            let is_unavailable = match &response {
                Err(Error::Refused(problem)) => problem.status == 503,
                other => matches!(other, Err(Error::Unreachable { .. })),
            };
            host_index = (host_index + usize::from(is_unavailable)) % self.hosts.len();
            if !is_unavailable || host_index == first_index {
                self.preferred_index.store(host_index, Relaxed);
                return response;
            }
        }
    }
}

impl HostEndpoint {
    fn read_response(&self, response: HttpResult, limit: u64) -> Result<Vec<u8>> {
        let read_body = |mut response: Response<Body>| {
            Ok((response.status(), response.body_mut().with_config().limit(limit).read_to_vec()?))
        };
        let (status, body) = response
            .and_then(read_body)
            .map_err(|cause| Error::Unreachable { url: self.url.clone(), cause })?;
        let to_status_error = |_| match status.as_u16() {
            // A reverse proxy in front of an unavailable host returns its own error body.
            code @ 502..=504 => {
                Error::Unreachable { url: self.url.clone(), cause: ureq::Error::StatusCode(code) }
            }
            _ => Error::UntrustedResponse(format!("status {status}, with an unknown body")),
        };
        if status.is_success() {
            Ok(body)
        } else {
            Err(Error::Refused(decode_json(&body).map_err(to_status_error)?))
        }
    }
}

fn decode_json<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    serde_json::from_slice(body)
        .map_err(|error| Error::UntrustedResponse(format!("an unknown body: {error}")))
}
