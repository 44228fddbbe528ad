//! Verifying and storing the acknowledgements that daemons send.

use manyseal_charter::{Acknowledgement, StoredChange};
use manyseal_identity::Fingerprint;
use manyseal_wire::HEARTBEAT_INTERVAL;

use super::Relay;
use crate::store::{CharterChain, Store};

/// A daemon sends each acknowledgement once per connection, so a short database outage must not
/// lose the acknowledgement.
const MAX_SAVE_ATTEMPTS: usize = 60;

pub(crate) struct AcknowledgementRecorder<'a> {
    pub store: &'a Store,
    pub charters: &'a CharterChain,
    pub relay: &'a Relay,
}

impl AcknowledgementRecorder<'_> {
    /// Verifies and stores an `acknowledgement` from `daemon`. Returns true if it is stored.
    pub(crate) async fn record_acknowledgement(
        &self,
        daemon: Fingerprint,
        acknowledgement: &Acknowledgement,
    ) -> bool {
        let change = acknowledgement.change;
        // A daemon acknowledges its own removal, so the latest charter may not list the daemon.
        let charter = self.charters.find(|charter| charter.find_daemon(daemon).is_some());
        if acknowledgement.daemon != daemon
            || !charter.is_some_and(|charter| acknowledgement.verify_signature(&charter))
        {
            tracing::warn!(%daemon, %change, "refused an acknowledgement with an invalid signature");
            return false;
        }
        for _ in 0..MAX_SAVE_ATTEMPTS {
            if self.store.save_acknowledgement(acknowledgement).await.is_ok() {
                self.relay.notify_change();
                if let StoredChange::Cancellation { request, .. } = change {
                    self.relay.notify_session_changed(request);
                }
                return true;
            }
            tokio::time::sleep(HEARTBEAT_INTERVAL).await;
        }
        tracing::error!(%daemon, %change, "cannot store an acknowledgement");
        false
    }
}
