//! One configured webhook, and the signed HTTP request that delivers an entry to it.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::{Duration, SystemTime},
};

use jiff::Timestamp;
use manyseal_ca::PrivateCa;
use manyseal_charter::Name;
use manyseal_identity::Digest;
use reqwest::{Client, header::RETRY_AFTER, redirect::Policy};
use url::Url;

use super::retry::{Response, parse_retry_after};
use crate::{http_client::configure_client, settings::WebhookTarget, store::Subscription};

pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);

pub(crate) struct Webhook {
    pub(super) target: WebhookTarget,
    pub(super) subscription: Subscription,
    client: Client,
    /// Caches the stored suspension, because the host's status must not depend on the database.
    is_disabled: AtomicBool,
}

impl Webhook {
    pub(super) fn new(
        name: &Name,
        target: WebhookTarget,
        private_ca: Option<&PrivateCa>,
    ) -> reqwest::Result<Self> {
        Ok(Self {
            subscription: build_subscription(name, &target),
            client: build_client(&target.url.0, private_ca)?,
            target,
            is_disabled: AtomicBool::new(false),
        })
    }

    pub(crate) fn name(&self) -> &str {
        &self.subscription.name
    }

    pub(crate) fn is_disabled(&self) -> bool {
        self.is_disabled.load(Ordering::Relaxed)
    }

    pub(super) fn mark_enabled(&self) {
        self.is_disabled.store(false, Ordering::Relaxed);
    }

    pub(super) fn mark_disabled(&self) {
        if !self.is_disabled.swap(true, Ordering::Relaxed) {
            tracing::error!(webhook = %self.name(), "the webhook is disabled after a 410 from its target");
        }
    }

    /// Sends `entry`, a line of the audit log. The `webhook-id` header is derived from `entry`, so it is the same in
    /// every retry and replay. The response's body is never read.
    pub(super) async fn post_entry(&self, entry: &str) -> anyhow::Result<Response> {
        let id = format!("evt_{:.32}", Digest::compute(entry.as_bytes()));
        let timestamp = Timestamp::now().as_second();
        let signer = standardwebhooks::Webhook::from_bytes(self.target.secret.0.clone())?;
        let signature = signer.sign(&id, timestamp, entry.as_bytes())?;
        let request = (self.client.post(self.target.url.0.clone()))
            .header("content-type", "application/json")
            .header("webhook-id", id)
            .header("webhook-timestamp", timestamp)
            .header("webhook-signature", signature)
            .body(entry.to_owned());
        let response = request.send().await.map_err(reqwest::Error::without_url)?;
        let retry_after = (response.headers().get(RETRY_AFTER))
            .and_then(|value| parse_retry_after(value.to_str().ok()?, SystemTime::now()));
        Ok(Response { status: response.status(), retry_after })
    }
}

fn build_subscription(name: &Name, target: &WebhookTarget) -> Subscription {
    let event_patterns = match &target.events[..] {
        [] => vec!["%".into()],
        patterns => patterns.iter().map(|pattern| pattern.0.replace('*', "%")).collect(),
    };
    Subscription {
        name: name.to_string(),
        event_patterns,
        requester: target.requester.as_ref().map(Name::to_string),
    }
}

fn build_client(url: &Url, private_ca: Option<&PrivateCa>) -> reqwest::Result<Client> {
    // Following a redirect would let the target choose the address that the host connects to.
    let mut builder =
        configure_client(private_ca)?.redirect(Policy::none()).timeout(REQUEST_TIMEOUT);
    if manyseal_api::is_loopback(url) {
        builder = builder.no_proxy();
    }
    // Loading the system's root certificates is slow, and fails on a system that has none.
    if url.scheme() == "http" {
        builder = builder.tls_certs_only([]);
    }
    builder.build()
}
