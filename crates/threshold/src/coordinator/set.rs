//! The lifecycle of a signing set: seed exchange, signing of many requests and, after tampering,
//! identification of the faulty signers.

use std::{collections::BTreeMap, mem, sync::Arc, time::Duration};

use manyseal_charter::{Participant, Refusal};
use manyseal_identity::{Fingerprint, RequestId};

use super::{
    CoordinatorOutput, CoordinatorReport, ExclusionReason, RESPONSE_TIMEOUT,
    report::Exclusions,
    round::{Round, RoundOutcome, SignatureShareReply},
    seed_exchange::{CommittedSeeds, SeedExchange},
    task::SigningTask,
};
use crate::{
    Randomness, Seed, SigningSetId, ToMember,
    key::ExpandedKey,
    message::{MAX_SLOTS_PER_ROUND, SetReply, SetRequest},
    p1::{BlameEvidence, PresignatureGenerator, SigningSet, SlotPool},
    replies::ReplyCollector,
};

/// Limits the exposure of the key: while a set is open, the enclave's memory holds enough to derive
/// the key.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
/// The lowest bandwidth to a signer that the response timeout allows for.
const MIN_BYTES_PER_SECOND: f64 = 64e3;
/// The time that the seed exchange allows for each ordered pair of signers, which may need a
/// handshake first.
const HANDSHAKE_MILLISECONDS_PER_PAIR: u64 = 3;

/// Above this round-trip time, a round trip costs more than a round's surplus attempts.
const HIGH_LATENCY: Duration = Duration::from_millis(10);
/// The number of requests in progress from which the processor limits the throughput.
const MEDIUM_JOB_COUNT: usize = 3;
/// The number of requests in progress from which other requests fill a request's round trips.
const HIGH_JOB_COUNT: usize = 32;
/// The number of attempts with which a round rarely needs a second round trip.
const LARGE_ROUND_SLOT_COUNT: usize = 32;
/// The number of attempts with which most requests need one round trip.
const DEFAULT_SLOT_COUNT: usize = 8;
const MEDIUM_LOAD_SLOT_COUNT: usize = 3;
const HIGH_LOAD_SLOT_COUNT: usize = 1;
/// The numbers of rejected attempts that add one attempt to each later round of a request.
const MEDIUM_LOAD_REJECTIONS_PER_SLOT: usize = 2;
const HIGH_LOAD_REJECTIONS_PER_SLOT: usize = 8;

pub(super) struct SigningSetState {
    id: SigningSetId,
    set: SigningSet,
    key: Arc<ExpandedKey>,
    phase: SetPhase,
    tasks: BTreeMap<RequestId, (SigningTask, Option<Round>)>,
    /// The time of the last message to the signers. Deadlines start then, so no signer can extend
    /// them.
    last_sent_at: Duration,
    /// The shortest round-trip time so far, excluding the compute time.
    min_latency: Option<Duration>,
}

enum SetPhase {
    Opening {
        exchange: SeedExchange,
        enclave_seed: Seed,
    },
    Signing {
        seeds: CommittedSeeds,
        pool: SlotPool<PresignatureGenerator>,
    },
    Blaming {
        seeds: CommittedSeeds,
        evidence: BlameEvidence,
        /// Whether each signer has proved that its signature share was correct.
        is_honest_by_position: ReplyCollector<bool>,
    },
    Closed,
}

/// The reply of the signer at `position` to the round of `request` whose first slot is `slot`.
struct ReceivedShares {
    position: usize,
    request: RequestId,
    slot: u64,
    signature_shares: SignatureShareReply,
}

pub(super) enum SetTransition {
    Continue,
    Signed(SigningTask),
    /// The task was removed from the set, and the set stays open.
    Refused(SigningTask),
    Abort(SetAbort),
}

/// The reason why a set must close. Unless the set was idle, there is a new exclusion or a new
/// dispute, so a task is reassigned only a finite number of times.
#[derive(Default)]
pub(super) struct SetAbort {
    /// The members to exclude from the set's tasks.
    pub(super) exclusions: Exclusions,
    pub(super) disputes: Vec<(Fingerprint, Fingerprint)>,
}

impl SetAbort {
    fn from_exclusion(member: Fingerprint, exclusion_reason: ExclusionReason) -> Self {
        Self { exclusions: [(member, exclusion_reason)].into(), disputes: Vec::new() }
    }
}

impl SigningSetState {
    pub(super) fn open_set(
        task: &SigningTask,
        signers: Vec<Participant>,
        rng: &mut Randomness,
        now: Duration,
        output: &mut CoordinatorOutput,
    ) -> Self {
        let key = task.key.clone();
        let nonce = *Seed::random(rng).0;
        let set = SigningSet {
            nonce,
            proposal: key.record.proposal,
            record: key.hash,
            charter: task.charter,
            signers,
        };
        output.broadcast_message(&set.signers, &ToMember::Open(set.clone()));
        let phase = SetPhase::Opening {
            exchange: SeedExchange::new(set.signers.len()),
            enclave_seed: Seed::random(rng),
        };
        let tasks = BTreeMap::new();
        Self { id: set.compute_id(), set, key, phase, tasks, last_sent_at: now, min_latency: None }
    }

    pub(super) fn id(&self) -> SigningSetId {
        self.id
    }

    pub(super) fn key(&self) -> &Arc<ExpandedKey> {
        &self.key
    }

    pub(super) fn get_signers(&self) -> &[Participant] {
        &self.set.signers
    }

    pub(super) fn count_tasks(&self) -> usize {
        self.tasks.len()
    }

    pub(super) fn compute_load(&self) -> usize {
        self.tasks.values().map(|(task, _)| task.compute_load()).sum()
    }

    pub(super) fn has_task(&self, hash: RequestId) -> bool {
        self.tasks.contains_key(&hash)
    }

    pub(super) fn get_idle_start(&self) -> Option<Duration> {
        self.tasks.is_empty().then_some(self.last_sent_at)
    }

    pub(super) fn can_accept(&self, task: &SigningTask, exclusions: &Exclusions) -> bool {
        self.set.record == task.key.hash
            && self.set.charter == task.charter
            && !self
                .get_signers()
                .iter()
                .any(|participant| exclusions.contains_key(&participant.key))
    }

    pub(super) fn add_task(
        &mut self,
        task: SigningTask,
        job_count: usize,
        now: Duration,
        output: &mut CoordinatorOutput,
    ) {
        let hash = task.hash;
        self.tasks.insert(hash, (task, None));
        self.start_round(hash, job_count, now, output);
    }

    /// Returns the number of attempts for the next round. Attempts after the accepted attempt waste
    /// computation, and a round with no accepted attempt wastes a round trip. The number grows with
    /// `rejection_count`, so that no request needs many rounds.
    fn choose_slot_count(&self, job_count: usize, rejection_count: usize) -> usize {
        let is_high_latency = self.min_latency > Some(HIGH_LATENCY);
        match job_count {
            ..HIGH_JOB_COUNT if is_high_latency => LARGE_ROUND_SLOT_COUNT,
            _ if is_high_latency => DEFAULT_SLOT_COUNT,
            ..MEDIUM_JOB_COUNT => DEFAULT_SLOT_COUNT,
            MEDIUM_JOB_COUNT..HIGH_JOB_COUNT => {
                MEDIUM_LOAD_SLOT_COUNT + rejection_count / MEDIUM_LOAD_REJECTIONS_PER_SLOT
            }
            HIGH_JOB_COUNT.. => {
                HIGH_LOAD_SLOT_COUNT + rejection_count / HIGH_LOAD_REJECTIONS_PER_SLOT
            }
        }
    }

    fn start_round(
        &mut self,
        hash: RequestId,
        job_count: usize,
        now: Duration,
        output: &mut CoordinatorOutput,
    ) {
        let rejection_count = self.tasks.get(&hash).map_or(0, |(task, _)| task.count_rejections());
        let slot_count =
            self.choose_slot_count(job_count, rejection_count).min(MAX_SLOTS_PER_ROUND);
        if let (SetPhase::Signing { pool, .. }, Some((task, round))) =
            (&mut self.phase, self.tasks.get_mut(&hash))
        {
            self.last_sent_at = now;
            let signed_request = round.is_none().then(|| task.request.clone());
            let message = round
                .insert(Round::new(task, pool, slot_count, now))
                .to_message(task, signed_request);
            output.broadcast_message(
                &self.set.signers,
                &ToMember::Set { set_id: self.id, request: SetRequest::Sign(message) },
            );
        }
    }

    pub(super) fn handle_reply(
        &mut self,
        from: Fingerprint,
        reply: SetReply,
        job_count: usize,
        now: Duration,
        output: &mut CoordinatorOutput,
    ) -> SetTransition {
        let Some(position) = self.set.find_position(from) else { return SetTransition::Continue };
        match (&mut self.phase, reply) {
            (SetPhase::Opening { exchange, .. }, SetReply::Joined(seed)) => {
                exchange.store_mask_seed(position, seed)
            }
            (
                SetPhase::Opening { exchange, .. },
                SetReply::Paired { peer_position: peer, seed_hash: hash },
            ) => exchange.store_pair_hash(position, peer, hash),
            (
                SetPhase::Signing { .. },
                SetReply::SignatureShares { request, slot, signature_shares },
            ) => {
                return self.handle_signature_shares(
                    ReceivedShares { position, request, slot, signature_shares },
                    job_count,
                    now,
                    output,
                );
            }
            (
                SetPhase::Blaming { seeds, evidence, is_honest_by_position },
                SetReply::PairSeeds(pairs),
            ) => {
                let record = &self.key.record;
                let mask_seed = &seeds.mask_seeds[position];
                let is_honest = seeds.verify_opening(&self.set, position, &pairs)
                    && evidence
                        .verify_signature_share(&self.set, record, position, mask_seed, &pairs);
                is_honest_by_position.insert(position, is_honest);
            }
            (SetPhase::Opening { .. } | SetPhase::Signing { .. }, SetReply::Closed) => {
                return SetTransition::Abort(SetAbort::from_exclusion(
                    from,
                    ExclusionReason::Unavailable,
                ));
            }
            _ => return SetTransition::Continue,
        }
        self.advance_phase(job_count, now, output)
            .map_or(SetTransition::Continue, SetTransition::Abort)
    }

    /// Ends the seed exchange or the blame phase, if all replies have arrived.
    fn advance_phase(
        &mut self,
        job_count: usize,
        now: Duration,
        output: &mut CoordinatorOutput,
    ) -> Option<SetAbort> {
        match &mut self.phase {
            SetPhase::Opening { exchange, enclave_seed } => {
                let seeds = match exchange.take_outcome(&self.set)? {
                    Ok(seeds) => seeds,
                    Err(abort) => return Some(abort),
                };
                let public = self.key.public.clone();
                let presignatures =
                    PresignatureGenerator::new(self.id, public, enclave_seed, &seeds.mask_seeds);
                self.phase = SetPhase::Signing { seeds, pool: SlotPool::new(presignatures) };
                for hash in Vec::from_iter(self.tasks.keys().copied()) {
                    self.start_round(hash, job_count, now, output);
                }
                None
            }
            SetPhase::Blaming { is_honest_by_position, .. }
                if is_honest_by_position.iter_missing_positions().next().is_none() =>
            {
                self.build_fault_report()
            }
            _ => None,
        }
    }

    fn handle_signature_shares(
        &mut self,
        received: ReceivedShares,
        job_count: usize,
        now: Duration,
        output: &mut CoordinatorOutput,
    ) -> SetTransition {
        let ReceivedShares { position, request, slot, signature_shares } = received;
        let Some((task, Some(round))) = self.tasks.get_mut(&request) else {
            return SetTransition::Continue;
        };
        if slot != round.get_first_slot() {
            return SetTransition::Continue;
        }
        if !round.is_well_formed(&signature_shares, self.key.record.level.l()) {
            return SetTransition::Abort(SetAbort::from_exclusion(
                self.set.signers[position].key,
                ExclusionReason::Faulty,
            ));
        }
        round.replies.insert(position, signature_shares);
        let latency = round.estimate_network_latency(self.set.signers.len(), now);
        let Some(outcome) = round.combine_shares(task, &self.set.signers) else {
            return SetTransition::Continue;
        };
        self.min_latency = Some(self.min_latency.map_or(latency, |minimum| minimum.min(latency)));

        match outcome {
            RoundOutcome::Unfinished => self.start_round(request, job_count, now, output),
            RoundOutcome::Tampered(evidence) => self.start_blame(evidence, now, output),
            RoundOutcome::Failed(reason) => {
                output.report_failure(self.remove_task(request).hash, reason.into())
            }
            RoundOutcome::Signed(signature) => {
                let signers = mem::take(&mut task.signers);
                let signature = signature.into();
                output.reports.push(CoordinatorReport::Signed {
                    request_id: request,
                    signature,
                    signers,
                });
                return SetTransition::Signed(self.remove_task(request));
            }
            RoundOutcome::Refused(refusals) => {
                for (position, refusal) in refusals {
                    task.exclusions
                        .insert(self.set.signers[position].key, ExclusionReason::Refused(refusal));
                }
                return SetTransition::Refused(self.remove_task(request));
            }
        }
        SetTransition::Continue
    }

    fn remove_task(&mut self, request: RequestId) -> SigningTask {
        self.tasks.remove(&request).expect("the task whose round has just ended is in `tasks`").0
    }

    /// Starts the blame phase. Every presignature is erased before any pair seed is opened.
    fn start_blame(
        &mut self,
        evidence: BlameEvidence,
        now: Duration,
        output: &mut CoordinatorOutput,
    ) {
        self.last_sent_at = now;
        if let SetPhase::Signing { seeds, .. } = mem::replace(&mut self.phase, SetPhase::Closed) {
            self.tasks.values_mut().for_each(|(_, round)| *round = None);
            self.phase = SetPhase::Blaming {
                seeds,
                evidence,
                is_honest_by_position: ReplyCollector::new(self.get_signers().len()),
            };
            output.broadcast_message(
                self.get_signers(),
                &ToMember::Set { set_id: self.id, request: SetRequest::Blame },
            );
        }
    }

    /// Returns the result of the blame phase. A signer that has not opened its seeds is
    /// unavailable, not faulty, because the host may have dropped the message.
    fn build_fault_report(&self) -> Option<SetAbort> {
        let SetPhase::Blaming { is_honest_by_position, .. } = &self.phase else { return None };
        let exclusions = self.get_signers().iter().enumerate().filter_map(|(i, participant)| {
            match is_honest_by_position.get(i) {
                Some(true) => None,
                Some(false) => Some((participant.key, ExclusionReason::Faulty)),
                None => Some((participant.key, ExclusionReason::Unavailable)),
            }
        });
        let mut exclusions: Exclusions = exclusions.collect();
        if exclusions.is_empty() {
            // Every share matches the record, so the record's shares do not match its public key.
            let record_mismatch = ExclusionReason::Refused(Refusal::RecordMismatch);
            exclusions.extend(
                self.get_signers().iter().map(|participant| (participant.key, record_mismatch)),
            );
        }
        Some(SetAbort { exclusions, disputes: Vec::new() })
    }

    /// The blame phase continues when `member` disconnects, so that disconnecting cannot protect a
    /// colluding signer.
    pub(super) fn handle_disconnect(&self, member: Fingerprint) -> Option<SetAbort> {
        let is_required = self.set.find_position(member).is_some()
            && !matches!(self.phase, SetPhase::Blaming { .. });
        is_required.then(|| SetAbort::from_exclusion(member, ExclusionReason::Unavailable))
    }

    pub(super) fn check_timeouts(&self, now: Duration) -> Option<SetAbort> {
        let elapsed = now.saturating_sub(self.last_sent_at);
        match &self.phase {
            SetPhase::Opening { exchange, .. } => {
                let handshake_time = Duration::from_millis(
                    HANDSHAKE_MILLISECONDS_PER_PAIR * self.get_signers().len().pow(2) as u64,
                );
                (elapsed > RESPONSE_TIMEOUT + handshake_time)
                    .then(|| exchange.diagnose_failure(&self.set))
            }
            SetPhase::Signing { .. } if self.tasks.is_empty() => {
                (elapsed > IDLE_TIMEOUT).then(SetAbort::default)
            }
            SetPhase::Signing { .. } => self.find_late_signers(now),
            SetPhase::Blaming { .. } | SetPhase::Closed => {
                self.build_fault_report().filter(|_| elapsed > self.compute_response_timeout())
            }
        }
    }

    fn compute_response_timeout(&self) -> Duration {
        let byte_count: usize =
            self.tasks.values().map(|(task, _)| task.estimate_traffic_bytes()).sum();
        // With a longer timeout, the signers that have responded would erase the set as idle.
        (RESPONSE_TIMEOUT + Duration::from_secs_f64(byte_count as f64 / MIN_BYTES_PER_SECOND))
            .min(IDLE_TIMEOUT)
    }

    fn find_late_signers(&self, now: Duration) -> Option<SetAbort> {
        let timeout = self.compute_response_timeout();
        let rounds = self.tasks.values().filter_map(|(_, round)| round.as_ref());
        let late = rounds.filter(|round| now.saturating_sub(round.sent_at) > timeout);
        let late = late.flat_map(|round| round.replies.iter_missing_positions());
        let exclusions: Exclusions =
            late.map(|i| (self.get_signers()[i].key, ExclusionReason::Unavailable)).collect();
        (!exclusions.is_empty()).then(|| SetAbort { exclusions, disputes: Vec::new() })
    }

    pub(super) fn precompute_presignature(&mut self) -> bool {
        if let SetPhase::Signing { pool, .. } = &mut self.phase {
            pool.precompute_slot()
        } else {
            false
        }
    }

    /// Erases the set's nonce state, asks the signers to erase theirs, and returns the unfinished
    /// tasks.
    pub(super) fn close_set(self, output: &mut CoordinatorOutput) -> Vec<SigningTask> {
        output.broadcast_message(
            self.get_signers(),
            &ToMember::Set { set_id: self.id, request: SetRequest::Close },
        );
        self.tasks.into_values().map(|(task, _)| task).collect()
    }
}
