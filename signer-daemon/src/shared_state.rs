//! The state that the connections share with each other, the console and the control socket.

use std::sync::{Arc, Mutex, MutexGuard};

use jiff::Timestamp;
use manyseal_charter::{Approval, CharterVersion};
use manyseal_console::ConsoleSite;
use manyseal_identity::RequestId;
use manyseal_policy::PolicySet;
use manyseal_wire::{CheckpointUpdate, DaemonToHost, PendingRequest, WitnessResponse};
use rand::seq::IteratorRandom;

use crate::{
    PendingRequestStore, StoredSummary, UpdateEffects, VoteError,
    cancellation::PendingAcknowledgement, host_handle::HostHandle, lock_mutex,
    notification::Notifier, witness::Witness,
};

/// Fewer than the number of votes that the host accepts from one member in a second.
const VOTES_PER_TICK: usize = 4;
/// The host accepts a total of 64 no-veto statements and outcome queries a second from one member.
const NO_VETOES_PER_TICK: usize = 32;
const OUTCOME_QUERIES_PER_TICK: usize = 16;

pub(crate) struct SharedState {
    requests: Mutex<PendingRequestStore>,
    /// Present if this daemon serves a console.
    site: Option<Arc<ConsoleSite>>,
    notifier: Notifier,
    /// One handle for each host. It is never empty.
    pub hosts: Vec<HostHandle>,
    pub witness: Witness,
}

impl SharedState {
    pub(crate) fn new(
        requests: PendingRequestStore,
        witness: Witness,
        notifier: Notifier,
        site: Option<Arc<ConsoleSite>>,
        hosts: Vec<HostHandle>,
    ) -> Self {
        Self { requests: requests.into(), site, notifier, hosts, witness }
    }

    /// Returns a random connected host, or the first host if none is connected.
    pub(crate) fn choose_host(&self) -> &HostHandle {
        self.hosts
            .iter()
            .filter(|host| host.is_connected())
            .choose(&mut rand::rng())
            .unwrap_or(&self.hosts[0])
    }

    pub(crate) fn lock_requests(&self) -> MutexGuard<'_, PendingRequestStore> {
        lock_mutex(&self.requests)
    }

    /// Stores the host's `update` of a request. Returns the acknowledgement that the host requests,
    /// if any.
    pub(crate) fn handle_request_update(
        &self,
        update: PendingRequest,
        now: Timestamp,
    ) -> Option<PendingAcknowledgement> {
        let id = update.id;
        let mut requests = self.lock_requests();
        let effects = requests.apply_host_update(update, now).unwrap_or_else(|error| {
            tracing::warn!(request = %id, error = error.to_string(), "cannot store a request update");
            UpdateEffects::default()
        });
        if effects.awaits_owner
            && let Some(entry) = requests.get_entry(id)
        {
            self.notify_owner(&entry.summary);
        }
        self.refresh_console();
        effects.acknowledgement
    }

    pub(crate) fn apply_charter(&self, charter: &Arc<PolicySet>, now: Timestamp) {
        let mut requests = self.lock_requests();
        if requests.charter().hash() != charter.hash() {
            for summary in requests.apply_charter(charter, now) {
                self.notify_owner(&summary);
            }
            self.refresh_console();
        }
    }

    fn notify_owner(&self, summary: &StoredSummary) {
        self.notifier.notify_request(summary, self.site.as_deref().map(ConsoleSite::origin));
    }

    /// Stores a vote that was cast on this machine, and sends it to every host.
    pub(crate) fn submit_vote(&self, id: RequestId, approval: Approval) -> Result<(), VoteError> {
        let now = Timestamp::now();
        self.lock_requests().record_vote(id, approval, now)?;
        for host in &self.hosts {
            self.send_undelivered_votes(host, now);
        }
        self.refresh_console();
        Ok(())
    }

    /// Does the periodic work for `host`. Must be called once for each heartbeat of each host.
    pub(crate) fn handle_tick(&self, host: &HostHandle, now: Timestamp) {
        // Use the earlier of the two clocks, so that a clock set forward cannot expire a veto.
        let clock_sample = host.lock_status().clock_sample;
        if let Some(sample) = clock_sample {
            self.lock_requests().remove_expired_entries(now.min(sample.host_time));
        }
        self.send_undelivered_votes(host, now);
        let mut requests = self.lock_requests();
        for summary in requests.record_heartbeat(now) {
            self.notify_owner(&summary);
        }
        for (request, statement) in requests.sign_no_vetoes(NO_VETOES_PER_TICK, now) {
            host.send_frame(DaemonToHost::NoVeto { request, statement });
        }
        for request in requests.take_outcome_queries(OUTCOME_QUERIES_PER_TICK, now) {
            host.send_frame(DaemonToHost::FetchOutcome(request));
        }
    }

    /// Sends up to `VOTES_PER_TICK` of the owner's votes that no host has confirmed. They are
    /// sampled at random, so that a vote that the host refuses cannot block the others.
    fn send_undelivered_votes(&self, host: &HostHandle, now: Timestamp) {
        let requests = self.lock_requests();
        for (id, approval) in
            requests.iter_undelivered_votes(now).sample(&mut rand::rng(), VOTES_PER_TICK)
        {
            host.send_frame(DaemonToHost::Approval {
                request: id,
                approval: approval.clone().into(),
            });
        }
    }

    pub(crate) fn handle_checkpoint_update(
        &self,
        host_index: usize,
        update: &CheckpointUpdate,
        charter: CharterVersion,
    ) {
        let had_no_alarm = !self.witness.get_state().has_alarm();
        match self.witness.verify_and_cosign(update, charter, Timestamp::now()) {
            Ok(WitnessResponse::Alarm) if had_no_alarm => {
                self.notifier.raise_alarm();
                self.broadcast_witness_state();
            }
            Ok(response) => {
                _ = self.hosts[host_index].send_frame(DaemonToHost::WitnessResponse(response))
            }
            Err(error) => tracing::debug!(%error, "cannot co-sign the audit log"),
        }
    }

    /// Sends every host the size of the co-signed log, or the alarm if one has been raised.
    pub(crate) fn broadcast_witness_state(&self) {
        for host in &self.hosts {
            host.send_frame(DaemonToHost::WitnessResponse(self.witness.build_initial_response()));
        }
    }

    pub(crate) fn refresh_console(&self) {
        if let Some(site) = &self.site {
            site.increment_revision();
        }
    }
}
