//! The URL and in-memory state of one console.

use std::sync::{Mutex, MutexGuard};

use manyseal_identity::Fingerprint;
use tokio::sync::watch;
use url::Url;

use crate::logins::LoginStore;

pub struct ConsoleSite {
    url: Url,
    origin: String,
    /// The member whose daemon serves this console, or `None` if the host serves it.
    pub(crate) daemon: Option<Fingerprint>,
    logins: Mutex<LoginStore>,
    /// Starts at a random value, so that a page from before a restart is detected as stale.
    revision: watch::Sender<u32>,
}

impl ConsoleSite {
    pub fn new(url: Url, daemon: Option<Fingerprint>) -> Self {
        let origin = url.origin().ascii_serialization();
        let revision = rand::random::<u32>();
        Self {
            url,
            origin,
            daemon,
            logins: Mutex::default(),
            revision: watch::Sender::new(revision),
        }
    }

    /// Returns the URL of `port` on `localhost`. Browsers allow passkeys for that name, but not for
    /// an IP address.
    pub fn build_localhost_url(port: u16) -> Url {
        format!("http://localhost:{port}").parse().expect("a valid URL")
    }

    pub fn origin(&self) -> &str {
        &self.origin
    }

    /// Increments the revision, which makes every open page refresh itself.
    pub fn increment_revision(&self) {
        self.revision.send_modify(|revision| *revision = revision.wrapping_add(1));
    }

    pub(crate) fn revision(&self) -> u32 {
        *self.revision.borrow()
    }

    pub(crate) async fn wait_for_change(&self, known_revision: u32) {
        self.revision.subscribe().wait_for(|revision| *revision != known_revision).await.ok();
    }

    pub(crate) fn get_authority(&self) -> &str {
        self.url.authority()
    }

    pub(crate) fn is_secure(&self) -> bool {
        self.url.scheme() == "https"
    }

    /// Returns a cookie name that includes the port, because browsers share cookies across ports.
    pub(crate) fn format_cookie_name(&self) -> String {
        let prefix = if self.is_secure() { "__Host-" } else { "" };
        format!("{prefix}manyseal-{}", self.url.port_or_known_default().unwrap_or_default())
    }

    pub(crate) fn lock_logins(&self) -> MutexGuard<'_, LoginStore> {
        self.logins.lock().expect("no thread panics while holding `logins`")
    }
}
