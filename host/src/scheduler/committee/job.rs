//! The state machine of one session that a committee signs.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use jiff::Timestamp;
use manyseal_backoff::BackoffPolicy;
use manyseal_charter::{Charter, Committee, Refusal, Request};
use manyseal_identity::{Fingerprint, Party, RecordHash, RequestId};
use manyseal_threshold::{
    ExclusionReason, SigningJob,
    committee::{HostCommand, Progress, compute_load},
};

use super::{
    parties::{CommitteeGeneration, is_leader, is_mac_key_holder, is_party},
    signatures::SignatureCollector,
};
use crate::{
    cluster::JobStatus,
    relay::{Connections, Generation},
    scheduler::{
        outcome::{Exclusions, JobOutcome, SessionSignature, find_rejection, log_refusal},
        requirements::RequiredParties,
        retry_timer::RetryTimer,
    },
    store::{StoredKey, TerminalState},
};

const RESEND_BACKOFF: BackoffPolicy =
    BackoffPolicy { initial_delay: Duration::from_secs(1), max_delay: Duration::from_secs(30) };
/// An upper bound on the size of one input share at any security level.
const INPUT_SHARE_LEN: usize = 6 << 10;

pub(super) struct CommitteeJob {
    id: RequestId,
    pub key: Arc<StoredKey>,
    pub committee: Committee,
    /// The job's load, as the committee computes it.
    pub load: usize,
    /// `None` until the request has been read.
    collector: Option<SignatureCollector>,
    /// The members whose input shares the committee holds.
    share_senders: Vec<Fingerprint>,
    member_exclusions: Exclusions,
    party_exclusions: Exclusions,
    /// True if the consoles have not been notified of the latest change to `share_senders`.
    pub has_unpublished_change: bool,
    /// True once the signature is complete and is being stored.
    pub is_signed: bool,
    /// The parties that have reported an invalid signature.
    faulty_parties: HashSet<Party>,
    /// The version that the committee was last sent.
    sent_version: Option<JobVersion>,
    /// The members that have been asked for an input share, with their generations at that time.
    requested_members: HashMap<Fingerprint, Generation>,
    retry_timer: RetryTimer,
}

/// The committee is sent a job again whenever any of these fields changes.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct JobVersion {
    pub generation: CommitteeGeneration,
    /// True if the key's rules are met.
    pub is_ready: bool,
    pub vote_count: usize,
    pub last_vote_at: Option<Timestamp>,
}

/// A member that can send its input share now.
pub(super) struct AvailableMember {
    pub fingerprint: Fingerprint,
    pub generation: Generation,
}

/// The parties that must be sent a job.
#[derive(Debug, PartialEq)]
pub(super) struct Recipients {
    pub includes_committee: bool,
    pub members: Vec<Fingerprint>,
}

/// The database work that a report requires.
#[derive(Debug, PartialEq)]
pub(super) enum JobEffect {
    StoreOutcome(JobOutcome<SessionSignature>),
    RecordSuspect {
        record_hash: RecordHash,
        member: Fingerprint,
    },
    /// A party finds the rules unmet, although the database has them as met.
    ReevaluateRules,
}

/// The significance of a reported signature for the audit log.
pub(super) enum SignatureClass {
    Invalid,
    /// The signature completes a request of one item, so `session.signed` covers it.
    SessionOutcome,
    /// The signature is an item of a batch, or a second signature of the same item.
    SeparateRelease,
}

impl Recipients {
    pub(super) fn is_empty(&self) -> bool {
        !self.includes_committee && self.members.is_empty()
    }
}

impl CommitteeJob {
    pub(super) fn new(
        id: RequestId,
        key: Arc<StoredKey>,
        committee: Committee,
        item_count: usize,
        now: Instant,
    ) -> Self {
        Self {
            id,
            load: compute_load(key.record.members.len(), item_count),
            key,
            committee,
            collector: None,
            share_senders: Vec::new(),
            member_exclusions: Exclusions::new(),
            party_exclusions: Exclusions::new(),
            has_unpublished_change: false,
            is_signed: false,
            faulty_parties: HashSet::new(),
            sent_version: None,
            requested_members: HashMap::new(),
            retry_timer: RetryTimer::new(RESEND_BACKOFF, now),
        }
    }

    /// Returns true if the committee has been sent the job with its rules met.
    pub(super) fn is_ready(&self) -> bool {
        self.sent_version.is_some_and(|version| version.is_ready)
    }

    /// Returns true if the session has votes, in which case daemons show it to their owners.
    pub(super) fn has_votes(&self) -> bool {
        self.sent_version.is_some_and(|version| version.vote_count > 0)
    }

    /// Returns true if the job is ready, and is either signed or refused by no member.
    pub(super) fn is_signing(&self) -> bool {
        self.is_ready() && (self.is_signed || self.member_exclusions.is_empty())
    }

    pub(super) fn to_status(&self) -> JobStatus {
        JobStatus {
            is_running: self.is_ready(),
            responded: self.share_senders.clone(),
            exclusions: self.member_exclusions.clone(),
            party_exclusions: self.party_exclusions.clone(),
        }
    }

    /// Records that the committee has lost its input shares.
    pub(super) fn clear_input_shares(&mut self) {
        self.share_senders.clear();
    }

    /// Returns the parties that lack `version` of the job or are due a retry, and records that they
    /// have been sent the job.
    pub(super) fn select_recipients(
        &mut self,
        version: JobVersion,
        mut members: Vec<AvailableMember>,
        now: Instant,
    ) -> Recipients {
        if self.sent_version.is_some_and(|sent| sent.generation != version.generation) {
            self.clear_input_shares();
            self.faulty_parties.clear();
        }
        members.retain(|member| {
            // A suspect is asked again after it reconnects, as it may have restored a backup.
            let is_suspect = self.member_exclusions.get(&member.fingerprint)
                == Some(&ExclusionReason::InvalidInput);
            let is_excluded = is_suspect && self.has_requested_share(member);
            !is_excluded && !self.share_senders.contains(&member.fingerprint)
        });

        let is_new_version = self.sent_version != Some(version);
        let is_retry_due =
            self.retry_timer.is_due(now) && (version.is_ready || !members.is_empty());
        if is_new_version {
            self.retry_timer = RetryTimer::new(RESEND_BACKOFF, now);
        } else if is_retry_due {
            self.retry_timer.double_delay(now);
        }
        let includes_committee = is_new_version || is_retry_due;
        if includes_committee {
            self.sent_version = Some(version);
            self.party_exclusions.clear();
        } else {
            members.retain(|member| !self.has_requested_share(member));
        }

        for member in &members {
            self.requested_members.insert(member.fingerprint, member.generation);
            self.member_exclusions.remove(&member.fingerprint);
        }
        let members = members.into_iter().map(|member| member.fingerprint).collect();
        Recipients { includes_committee, members }
    }

    fn has_requested_share(&self, member: &AvailableMember) -> bool {
        self.requested_members.get(&member.fingerprint) == Some(&member.generation)
    }

    /// Sends `job` to `recipients`. A later poll sends it to any recipient whose outbox is full.
    pub(super) fn send_job(
        &mut self,
        job: SigningJob,
        recipients: &Recipients,
        connections: &mut Connections,
    ) {
        self.send_commands(&job, recipients, connections);
        if self.collector.is_none()
            && let Ok(request) = Request::parse(job.request.body)
            && let Ok(mus) = request.payloads.compute_mus(self.key.public_key())
        {
            self.collector = Some(SignatureCollector::new(mus));
        }
    }

    fn send_commands(
        &mut self,
        job: &SigningJob,
        recipients: &Recipients,
        connections: &mut Connections,
    ) {
        let len = job.request.estimate_size() + job.record.len();
        // The parties must know the request before they receive input shares for it.
        if recipients.includes_committee
            && !connections.send_to_committee(self.committee, &HostCommand::Sign(job.clone()), len)
        {
            self.sent_version = None;
            return;
        }
        for &member in &recipients.members {
            let command = HostCommand::SendInputShare(job.clone());
            if connections.send_command(Party::Daemon(member), command, len) {
                for party in self.committee.iter_daemons() {
                    connections.grant_bytes(member, party, INPUT_SHARE_LEN);
                }
            } else {
                self.requested_members.remove(&member);
            }
        }
    }

    /// Applies a report. Any sender may be faulty, so a report counts only within the sender's own
    /// role, and every signature is verified.
    pub(super) fn handle_progress(
        &mut self,
        sender: Party,
        progress: Progress,
        charter: &Charter,
        now: Timestamp,
    ) -> Option<JobEffect> {
        if self.is_signed {
            return None;
        }
        let is_from_party = is_party(self.committee, sender);
        match (progress, sender) {
            // The sender has erased this record's shares, and will be asked under the next record.
            (Progress::Withheld(_) | Progress::Refused(_), _) if self.key.is_outdated() => None,
            (Progress::InputsReceived(members), _) if is_leader(self.committee, sender) => {
                self.set_share_senders(&members);
                None
            }
            (Progress::InvalidInput(member), _)
                if is_mac_key_holder(self.committee, sender) && self.has_member(member) =>
            {
                let previous = self.member_exclusions.insert(member, ExclusionReason::InvalidInput);
                (previous != Some(ExclusionReason::InvalidInput)).then(|| {
                    JobEffect::RecordSuspect { record_hash: self.key.record.compute_hash(), member }
                })
            }
            (Progress::Signed { item, signature, signers }, _)
                if is_from_party && !self.faulty_parties.contains(&sender) =>
            {
                self.handle_signature(sender, item, signature, signers)
            }
            (Progress::Withheld(refusal), Party::Daemon(member)) if self.has_member(member) => {
                self.handle_member_refusal(member, refusal, charter, now)
            }
            (Progress::Refused(refusal), Party::Daemon(party)) if is_from_party => {
                self.handle_party_refusal(party, refusal, charter, now)
            }
            // The enclave's refusal does not end the session; the daemons decide.
            (Progress::Refused(reason), Party::Enclave) if is_from_party => {
                tracing::info!(job = %self.id, %reason, "the enclave refused a job");
                None
            }
            (Progress::Failed(failure), _) if is_from_party => {
                Some(build_termination(TerminalState::Failed(failure.to_string())))
            }
            _ => None,
        }
    }

    fn has_member(&self, daemon: Fingerprint) -> bool {
        RequiredParties::for_signing(&self.key).has_member(daemon)
    }

    fn set_share_senders(&mut self, reported: &[Fingerprint]) {
        let members = RequiredParties::for_signing(&self.key).iter_members();
        let senders = Vec::from_iter(members.filter(|member| reported.contains(member)));
        // With enough input shares, the signature follows at once and is published instead.
        let is_signature_imminent = self.is_ready() && senders.len() >= self.key.record.threshold;
        if senders != self.share_senders && !is_signature_imminent {
            self.has_unpublished_change = true;
        }
        self.share_senders = senders;
    }

    fn handle_signature(
        &mut self,
        sender: Party,
        item_index: usize,
        signature: Bytes,
        mut signers: Vec<Fingerprint>,
    ) -> Option<JobEffect> {
        signers.retain(|&signer| self.has_member(signer));
        signers.truncate(self.key.record.threshold);
        let collector = self.collector.as_mut()?;
        let is_valid =
            collector.add_signature(self.key.public_key(), item_index, signature, signers);
        let complete = collector.to_session_signature();
        if !is_valid {
            self.mark_faulty(sender);
        }
        self.is_signed = complete.is_some();
        complete.map(|signature| JobEffect::StoreOutcome(JobOutcome::Completed(signature)))
    }

    fn handle_member_refusal(
        &mut self,
        member: Fingerprint,
        refusal: Refusal,
        charter: &Charter,
        now: Timestamp,
    ) -> Option<JobEffect> {
        if self.member_exclusions.insert(member, ExclusionReason::Refused(refusal)).is_none() {
            log_refusal(self.id.into(), member, &refusal, charter);
        }
        let spare_count = self.key.record.count_spare_members();
        find_rejection(&self.member_exclusions, spare_count, charter, now).map(build_termination)
    }

    fn handle_party_refusal(
        &mut self,
        party: Fingerprint,
        refusal: Refusal,
        charter: &Charter,
        now: Timestamp,
    ) -> Option<JobEffect> {
        let is_new =
            self.party_exclusions.insert(party, ExclusionReason::Refused(refusal)).is_none();
        if is_new {
            log_refusal(self.id.into(), party, &refusal, charter);
        }
        if let Some(state) = find_rejection(&self.party_exclusions, 0, charter, now) {
            return Some(build_termination(state));
        }
        (is_new && self.is_ready() && refusal.is_pending_on_rules())
            .then_some(JobEffect::ReevaluateRules)
    }

    /// Classifies a `signature` that [`Self::handle_progress`] has already seen, and marks `sender`
    /// as faulty if the signature is invalid. Returns `None` if the request has not been read.
    pub(super) fn classify_signature(
        &mut self,
        sender: Party,
        item_index: usize,
        signature: &Bytes,
    ) -> Option<SignatureClass> {
        let collector = self.collector.as_ref()?;
        let is_collected = collector.contains(item_index, signature);
        if is_collected && !collector.is_batch() {
            return Some(SignatureClass::SessionOutcome);
        }
        // A committee that has lost its state signs the same items again.
        let is_valid = is_collected
            || (!self.faulty_parties.contains(&sender)
                && collector.verify_signature(self.key.public_key(), item_index, signature));
        if is_valid {
            return Some(SignatureClass::SeparateRelease);
        }
        self.mark_faulty(sender);
        Some(SignatureClass::Invalid)
    }

    fn mark_faulty(&mut self, party: Party) {
        if self.faulty_parties.insert(party) {
            tracing::warn!(session = %self.id, ?party, "refused a signature that does not verify");
        }
    }
}

fn build_termination(state: TerminalState) -> JobEffect {
    JobEffect::StoreOutcome(JobOutcome::Terminated(state))
}
