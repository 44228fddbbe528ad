//! The enclave's side of signing in P1. The coordinator trusts no input from the host, and persists
//! nothing.
//!
//! `now` is any monotonic time. The host controls that time, so `now` is used only for timeouts.

mod disputes;
mod report;
mod round;
mod seed_exchange;
mod set;
mod signer_selector;
mod task;

use std::{collections::BTreeMap, mem, sync::Arc, time::Duration};

use manyseal_identity::{Fingerprint, RequestId};
pub use report::{
    CoordinatorOutput, CoordinatorReport, ExclusionReason, SigningJob, SigningJobError,
};

use crate::{KeyRecord, Randomness, SigningSetId, ToEnclave, key::ExpandedKey};
use set::{SetAbort, SetTransition, SigningSetState};
use signer_selector::SignerSelector;
use task::SigningTask;

/// The maximum number of requests in progress. Further requests are reported as stalled.
pub const MAX_JOBS: usize = 128;
/// The maximum number of sets, which is exceeded only while all sets are busy.
const MAX_SETS: usize = 64;
/// The time limit for a member's response, excluding the transfer time of a large request.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(2);
/// The limit on the bytes of requests in progress, counted once for each signer that receives a
/// copy.
const MAX_LOAD: usize = 24 << 20;

/// Returns true if a request can be admitted beside `job_count` others, given that the total load
/// would then be `load`. A single request may exceed `MAX_LOAD`.
pub fn has_capacity(job_count: usize, load: usize) -> bool {
    job_count == 0 || (job_count < MAX_JOBS && load <= MAX_LOAD)
}

pub struct Coordinator {
    rng: Randomness,
    selector: SignerSelector,
    sets: BTreeMap<SigningSetId, SigningSetState>,
    output: CoordinatorOutput,
}

impl Coordinator {
    pub fn new(rng: Randomness) -> Self {
        Self {
            rng,
            selector: SignerSelector::default(),
            sets: BTreeMap::new(),
            output: CoordinatorOutput::default(),
        }
    }

    /// Returns the messages and reports that were produced since the previous call.
    pub fn take_output(&mut self) -> CoordinatorOutput {
        mem::take(&mut self.output)
    }

    /// Records that the channel to `member` is established.
    pub fn handle_connect(&mut self, member: Fingerprint) {
        self.selector.online.insert(member);
    }

    pub fn handle_disconnect(&mut self, member: Fingerprint, now: Duration) {
        self.selector.online.remove(&member);
        self.close_sets(now, |set| set.handle_disconnect(member));
    }

    pub fn submit_job(&mut self, job: SigningJob, now: Duration) {
        let task = self.get_expanded_key(&job.record).and_then(|key| SigningTask::new(&job, key));
        match task {
            Err(reason) => {
                self.output.report_failure(RequestId::from_body(&job.request.body), reason)
            }
            Ok(task) if self.is_in_progress(task.hash) => {}
            Ok(task) if self.has_capacity_for(&task) => self.assign_task(task, now),
            Ok(task) => self.output.report_stall(task.hash, BTreeMap::new()),
        }
    }

    /// Handles a message from the channel to the member `from`.
    pub fn handle_message(&mut self, from: Fingerprint, message: ToEnclave, now: Duration) {
        let ToEnclave::Set { set_id: id, reply } = message;
        let job_count = self.count_jobs();
        let Some(set) = self.sets.get_mut(&id) else { return };
        match set.handle_reply(from, reply, job_count, now, &mut self.output) {
            SetTransition::Continue => {}
            SetTransition::Signed(task) => self.selector.record_failures(task.exclusions.keys()),
            SetTransition::Refused(task) => self.assign_task(task, now),
            SetTransition::Abort(abort) => self.close_set(id, abort, now),
        }
    }

    /// Excludes members whose responses have timed out, and erases idle sets.
    pub fn advance_timers(&mut self, now: Duration) {
        self.close_sets(now, |set| set.check_timeouts(now));
    }

    /// Precomputes one presignature. Returns `false` if all pools are full, or if requests are in
    /// progress, because their signers may need the processor.
    pub fn precompute_presignature(&mut self) -> bool {
        self.count_jobs() == 0
            && self.sets.values_mut().any(SigningSetState::precompute_presignature)
    }

    fn count_jobs(&self) -> usize {
        self.sets.values().map(SigningSetState::count_tasks).sum::<usize>()
    }

    fn is_in_progress(&self, request_id: RequestId) -> bool {
        self.sets.values().any(|set| set.has_task(request_id))
    }

    fn has_capacity_for(&self, task: &SigningTask) -> bool {
        let current_load: usize = self.sets.values().map(SigningSetState::compute_load).sum();
        has_capacity(self.count_jobs(), current_load + task.compute_load())
    }

    /// Returns the expanded key of `record`, and reuses the expansion while any set holds it.
    fn get_expanded_key(&self, record: &[u8]) -> Result<Arc<ExpandedKey>, SigningJobError> {
        let hash = KeyRecord::hash_encoded_record(record);
        match self.sets.values().map(SigningSetState::key).find(|key| key.hash == hash) {
            Some(key) => Ok(key.clone()),
            None => Ok(Arc::new(ExpandedKey::from_record_bytes(record)?)),
        }
    }

    /// Assigns `task` to the eligible set with the fewest failures, and opens a set if there is
    /// none.
    fn assign_task(&mut self, task: SigningTask, now: Duration) {
        let job_count = self.count_jobs() + 1;
        let exclusions = self.selector.list_exclusions(&task.key, &task.exclusions);
        let open_sets = self.sets.values().filter(|set| set.can_accept(&task, &exclusions));
        let open_sets = open_sets
            .min_by_key(|set| self.selector.sum_failure_counts(set.get_signers()))
            .map(SigningSetState::id);
        let id = open_sets.or_else(|| {
            let signers = self.selector.select_signers(&task.key.record, &exclusions)?;
            self.evict_idle_sets(now);
            let set =
                SigningSetState::open_set(&task, signers, &mut self.rng, now, &mut self.output);
            Some(self.sets.entry(set.id()).or_insert(set).id())
        });
        let Some(id) = id else {
            return self.output.report_stall(task.hash, exclusions);
        };
        let set = self.sets.get_mut(&id).expect("the set was just found or opened");
        set.add_task(task, job_count, now, &mut self.output);
    }

    fn evict_idle_sets(&mut self, now: Duration) {
        let mut idle = Vec::from_iter(
            self.sets.values().filter_map(|set| Some((set.get_idle_start()?, set.id()))),
        );
        idle.sort();
        for (_, id) in idle.into_iter().take((self.sets.len() + 1).saturating_sub(MAX_SETS)) {
            self.close_set(id, SetAbort::default(), now);
        }
    }

    /// Closes each set for which `get_abort` returns a value. All those sets are removed before any
    /// task is reassigned, so that no task moves into a set that is about to close.
    fn close_sets(
        &mut self,
        now: Duration,
        mut get_abort: impl FnMut(&SigningSetState) -> Option<SetAbort>,
    ) {
        let aborted_sets = self.sets.iter().filter_map(|(&id, set)| Some((id, get_abort(set)?)));
        let aborted_sets: Vec<_> = aborted_sets.collect();
        let tasks = aborted_sets.into_iter().flat_map(|(id, abort)| self.remove_set(id, abort));
        for task in tasks.collect::<Vec<_>>() {
            self.assign_task(task, now);
        }
    }

    fn close_set(&mut self, id: SigningSetId, abort: SetAbort, now: Duration) {
        for task in self.remove_set(id, abort) {
            self.assign_task(task, now);
        }
    }

    fn remove_set(&mut self, id: SigningSetId, abort: SetAbort) -> Vec<SigningTask> {
        let Some(set) = self.sets.remove(&id) else { return Vec::new() };
        self.selector.record_failures(abort.exclusions.keys());
        self.selector.record_disputes(&abort.disputes);
        let faulty_signers =
            abort.exclusions.iter().filter(|(_, reason)| **reason == ExclusionReason::Faulty);
        let faulty_signers = Vec::from_iter(faulty_signers.map(|(&member, _)| member));
        let record = set.key().hash;
        if !faulty_signers.is_empty() {
            self.selector.mark_faulty(record, &faulty_signers);
            self.output.reports.push(CoordinatorReport::FaultReport { record, faulty_signers });
        }
        let mut tasks = set.close_set(&mut self.output);
        for task in &mut tasks {
            task.exclusions.extend(&abort.exclusions);
        }
        tasks
    }
}
