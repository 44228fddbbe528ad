//! Requesting one daemon's co-signature whenever the audit log has grown, and before an amendment.
//!
//! A co-signature names the daemon's charter. A receipt proves that a signature preceded an
//! amendment only if the members co-signed it under the earlier version, so an amendment waits
//! briefly for that co-signature.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use manyseal_charter::CharterVersion;
use manyseal_identity::Fingerprint;
use manyseal_wire::{HostToDaemon, WitnessResponse};
use tokio::time::{self, Instant};

use crate::relay::RelayServer;

/// The longest time that an amendment waits for the daemon's co-signature.
const COSIGNATURE_TIMEOUT: Duration = Duration::from_secs(3);
const APPEND_POLL_INTERVAL: Duration = Duration::from_millis(20);
/// One request from the heartbeat, and one from a deferred amendment.
const MAX_PENDING_REQUESTS: usize = 2;

/// The co-signing state of one connection.
pub(super) struct Witness {
    server: Arc<RelayServer>,
    daemon: Fingerprint,
    /// The log size that the daemon last reported. `None` before its first response, and after an
    /// alarm.
    reported_size: Option<u64>,
    /// The charter in the co-signature for `reported_size`, if the daemon has sent one.
    cosigned_charter: Option<CharterVersion>,
    /// The log size in the daemon's latest co-signature.
    cosigned_size: u64,
    /// Each request allows one co-signature, which limits the queries that a daemon can cause.
    pending_request_count: usize,
    deferred: Option<DeferredAmendment>,
    /// The host's charter version at the last deferral. That deferral also covers the amendments
    /// before this version.
    deferred_for_version: u32,
}

struct DeferredAmendment {
    frame: HostToDaemon,
    /// The log size that the daemon must co-sign first. It is set when its query returns.
    required_size: Arc<OnceLock<u64>>,
    deadline: Instant,
}

impl Witness {
    pub(super) fn new(server: Arc<RelayServer>, daemon: Fingerprint) -> Self {
        Self {
            server,
            daemon,
            reported_size: None,
            cosigned_charter: None,
            cosigned_size: 0,
            pending_request_count: 0,
            deferred: None,
            deferred_for_version: 0,
        }
    }

    pub(super) fn handle_response(&mut self, response: WitnessResponse) {
        self.cosigned_charter = None;
        match response {
            WitnessResponse::Alarm => {
                self.reported_size = None;
                return self.server.audit_log.raise_alarm(self.daemon);
            }
            WitnessResponse::Seen(size) => self.reported_size = Some(size),
            WitnessResponse::Cosigned(cosignature) => {
                self.reported_size = Some(cosignature.size);
                if self.pending_request_count > 0 && cosignature.daemon == self.daemon {
                    self.pending_request_count -= 1;
                    self.cosigned_size = cosignature.size;
                    self.cosigned_charter = cosignature.charter;
                    let audit_log = self.server.audit_log.clone();
                    tokio::spawn(async move { audit_log.handle_cosignature(&cosignature).await });
                }
            }
        }
        self.server.audit_log.clear_alarm(self.daemon);
    }

    /// Requests a co-signature if the log has grown or the daemon's charter has changed.
    pub(super) fn handle_heartbeat(&mut self) {
        let Some(since) = self.reported_size else { return };
        let daemon_charter = self.server.relay.lock().get_charter_hash(self.daemon);
        let is_charter_cosigned =
            self.cosigned_charter.is_some_and(|charter| Some(charter.hash) == daemon_charter);
        if !is_charter_cosigned || since != self.server.audit_log.cached_log_size() {
            self.expect_cosignature();
            tokio::spawn(send_checkpoint_update(self.server.clone(), self.daemon, since));
        }
    }

    /// Returns `frame` unless it is an amendment that must wait for [`Self::take_due_amendment`].
    pub(super) fn defer_amendment(&mut self, frame: HostToDaemon) -> Option<HostToDaemon> {
        if !matches!(frame, HostToDaemon::Amendment(_)) {
            return Some(frame);
        }
        if let Some(deferred) = &mut self.deferred {
            deferred.frame = frame;
            return None;
        }
        let version = self.server.charters.latest().version;
        if version == self.deferred_for_version || self.server.audit_log.has_alarm(self.daemon) {
            return Some(frame);
        }
        let required_size = Arc::<OnceLock<u64>>::default();
        let deadline = Instant::now() + COSIGNATURE_TIMEOUT;
        self.deferred =
            Some(DeferredAmendment { frame, required_size: required_size.clone(), deadline });
        self.deferred_for_version = version;
        self.expect_cosignature();

        let server = self.server.clone();
        let daemon = self.daemon;
        let reported_size = self.reported_size;
        tokio::spawn(time::timeout_at(deadline, async move {
            let Ok(size) = server.store.count_entries_and_events().await else { return };
            required_size.set(size).ok();
            while server.audit_log.cached_log_size() < size {
                time::sleep(APPEND_POLL_INTERVAL).await;
            }
            // If the daemon has not reported its log size yet, a later heartbeat sends the update.
            if let Some(since) = reported_size {
                send_checkpoint_update(server, daemon, since).await;
            }
        }));
        None
    }

    /// Returns the deferred amendment once the daemon has co-signed all entries that preceded it,
    /// or once its deadline has passed.
    pub(super) fn take_due_amendment(&mut self) -> Option<HostToDaemon> {
        let due = self.deferred.take_if(|deferred| {
            deferred.required_size.get().is_some_and(|&size| self.cosigned_size >= size)
                || Instant::now() >= deferred.deadline
        });
        due.map(|deferred| deferred.frame)
    }

    fn expect_cosignature(&mut self) {
        self.pending_request_count = MAX_PENDING_REQUESTS.min(self.pending_request_count + 1);
    }
}

async fn send_checkpoint_update(server: Arc<RelayServer>, daemon: Fingerprint, since: u64) {
    if let Ok(Some(update)) = server.audit_log.get_checkpoint_update(since).await {
        server.relay.lock().send_to_daemon(daemon, HostToDaemon::CheckpointUpdate(update));
    }
}
