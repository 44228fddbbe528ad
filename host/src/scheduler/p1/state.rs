//! The state machine of the P1 backend.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use manyseal_backoff::BackoffPolicy;
use manyseal_identity::{JobId, RequestId};
use manyseal_threshold::{MAX_JOBS, SigningJob, has_capacity};
use manyseal_wire::HostToEnclave;

use crate::{
    cluster::JobStatus,
    relay::Connections,
    scheduler::{outcome::Exclusions, requirements::RequiredParties, retry_timer::RetryTimer},
    store::StoredKey,
};

/// The host claims this many times the enclave's capacity, so that a full queue need not be read
/// back from the database.
const BUFFER_FACTOR: usize = 5;
pub(super) const MAX_CLAIMS: usize = BUFFER_FACTOR * MAX_JOBS;
/// A backlog is read only when at most this many sessions are claimed, so that one poll reads many.
const REFILL_THRESHOLD: usize = MAX_JOBS;
/// The most stalled sessions whose status is published to the other hosts.
const MAX_PUBLISHED_STATUSES: usize = 256;
const STALL_BACKOFF: BackoffPolicy =
    BackoffPolicy { initial_delay: Duration::from_millis(500), max_delay: Duration::from_secs(30) };

/// Tracks the sessions that the enclave is signing, and those that it receives next.
#[derive(Default)]
pub(in crate::scheduler) struct P1State {
    /// The sessions that are in flight, are buffered, or whose requests are being read.
    claims: HashMap<RequestId, Claim>,
    /// The sum of the loads of `claims`.
    total_load: usize,
    /// The sessions that have been sent to the enclave.
    in_flight: HashSet<RequestId>,
    /// The jobs to send next, oldest first.
    buffer: VecDeque<(RequestId, SigningJob)>,
    /// The sessions that the enclave has returned without a signature.
    stalls: HashMap<RequestId, StallState>,
    /// True if the database has a ready session for which there was no capacity.
    pub(super) has_backlog: bool,
}

/// Reserves capacity for one session.
struct Claim {
    key: Arc<StoredKey>,
    /// True if the session has reached a final state since it was claimed, as by expiry.
    has_ended: bool,
    /// The session's load, as the enclave computes it.
    load: usize,
}

struct StallState {
    exclusions: Exclusions,
    retry_timer: RetryTimer,
}

/// The reason why a session cannot be claimed.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum ClaimError {
    #[error("fewer members than the key's threshold are online")]
    TooFewMembers,
    #[error("the session is already claimed")]
    AlreadyClaimed,
    #[error("the enclave and its buffer are full")]
    AtCapacity,
}

/// Returns true if at least the threshold of the members of `key` are online.
pub(super) fn has_enough_members(key: &StoredKey, connections: &Connections) -> bool {
    let requirements = RequiredParties::for_signing(key);
    let online = requirements.iter_members().filter(|&member| connections.is_online(member));
    online.count() >= requirements.required_count
}

impl P1State {
    /// Reserves capacity for session `id`, whose signed request has `request_len` bytes.
    pub(super) fn claim_session(
        &mut self,
        id: RequestId,
        key: &Arc<StoredKey>,
        request_len: usize,
        connections: &Connections,
    ) -> Result<(), ClaimError> {
        if !has_enough_members(key, connections) {
            return Err(ClaimError::TooFewMembers);
        }
        if self.claims.contains_key(&id) {
            return Err(ClaimError::AlreadyClaimed);
        }
        let load = request_len * key.record.threshold;
        if !has_capacity(self.claims.len().div_ceil(BUFFER_FACTOR), self.total_load + load) {
            self.has_backlog = true;
            return Err(ClaimError::AtCapacity);
        }
        self.total_load += load;
        self.claims.insert(id, Claim { key: key.clone(), has_ended: false, load });
        Ok(())
    }

    /// Sends `job` for the claimed session `id` as soon as the enclave has capacity.
    pub(super) fn enqueue_job(
        &mut self,
        id: RequestId,
        job: SigningJob,
        connections: &mut Connections,
    ) {
        self.buffer.push_back((id, job));
        self.flush_buffer(connections);
    }

    /// Frees the capacity of session `id`, and sends the next buffered jobs.
    pub(super) fn release_claim(&mut self, id: RequestId, connections: &mut Connections) {
        self.remove_claim(id);
        self.flush_buffer(connections);
    }

    fn flush_buffer(&mut self, connections: &mut Connections) {
        while self.in_flight.len() < MAX_JOBS
            && let Some((id, job)) = self.buffer.pop_front()
        {
            let len = job.request.estimate_size();
            let is_open = self.claims.get(&id).is_some_and(|claim| !claim.has_ended);
            if is_open && connections.send_to_enclave(HostToEnclave::Sign(job), len) {
                self.in_flight.insert(id);
            } else {
                self.remove_claim(id);
            }
        }
    }

    fn remove_claim(&mut self, id: RequestId) {
        self.total_load -= self.claims.remove(&id).map_or(0, |claim| claim.load);
        self.in_flight.remove(&id);
    }

    /// Drops all claims. An enclave stores nothing, so a new enclave has no jobs.
    pub(in crate::scheduler) fn clear_claims(&mut self) {
        *self = Self { stalls: mem::take(&mut self.stalls), ..Self::default() };
    }

    /// Records that session `id` is final. Its claim lasts until the enclave reports on it, or
    /// until it reaches the front of the buffer.
    pub(in crate::scheduler) fn mark_ended(&mut self, id: RequestId) {
        self.stalls.remove(&id);
        if let Some(claim) = self.claims.get_mut(&id) {
            claim.has_ended = true;
        }
    }

    /// Delays the next attempt at session `id`, for twice as long as after its previous stall.
    pub(super) fn record_stall(&mut self, id: RequestId, exclusions: Exclusions, now: Instant) {
        if let Some(stall) = self.stalls.get_mut(&id) {
            stall.exclusions = exclusions;
            stall.retry_timer.double_delay(now);
        } else {
            self.stalls.insert(
                id,
                StallState { exclusions, retry_timer: RetryTimer::new(STALL_BACKOFF, now) },
            );
        }
    }

    pub(super) fn clear_stall(&mut self, id: RequestId) {
        self.stalls.remove(&id);
    }

    /// Allows every stalled session to be retried at `now`.
    pub(in crate::scheduler) fn expire_backoffs(&mut self, now: Instant) {
        for stall in self.stalls.values_mut() {
            stall.retry_timer.expire_timer(now);
        }
    }

    /// Returns the key with which session `id` was claimed, unless the session has ended.
    pub(super) fn get_claimed_key(&self, id: RequestId) -> Option<Arc<StoredKey>> {
        self.claims.get(&id).filter(|claim| !claim.has_ended).map(|claim| claim.key.clone())
    }

    pub(in crate::scheduler) fn has_claims(&self) -> bool {
        !self.claims.is_empty()
    }

    /// Returns true if there is a backlog, and at most [`REFILL_THRESHOLD`] sessions are claimed.
    pub(super) fn needs_refill(&self) -> bool {
        self.has_backlog && self.claims.len() <= REFILL_THRESHOLD
    }

    /// Returns the sessions that a poll at `now` must skip, because they are claimed or delayed.
    pub(super) fn list_excluded_sessions(&self, now: Instant) -> Vec<RequestId> {
        let delayed = self.stalls.iter().filter(|(_, stall)| !stall.retry_timer.is_due(now));
        self.claims.keys().chain(delayed.map(|(id, _)| id)).copied().collect()
    }

    pub(in crate::scheduler) fn iter_stalled_sessions(&self) -> impl Iterator<Item = RequestId> {
        self.stalls.keys().copied()
    }

    /// Returns whether session `id` is claimed, with the exclusions of its latest stall.
    pub(in crate::scheduler) fn get_status(&self, id: RequestId) -> Option<JobStatus> {
        let is_running = self.claims.contains_key(&id);
        let exclusions = match self.stalls.get(&id) {
            Some(stall) => stall.exclusions.clone(),
            None if is_running => Exclusions::new(),
            None => return None,
        };
        Some(JobStatus { is_running, exclusions, ..JobStatus::default() })
    }

    /// Returns the statuses of up to [`MAX_PUBLISHED_STATUSES`] stalled sessions.
    pub(in crate::scheduler) fn list_statuses(&self) -> impl Iterator<Item = (JobId, JobStatus)> {
        let ids = self.iter_stalled_sessions().take(MAX_PUBLISHED_STATUSES);
        ids.filter_map(|id| Some((id.into(), self.get_status(id)?)))
    }
}
