//! The state machine of one ceremony. A ceremony takes one or more runs: it starts again if a
//! participant reconnects or the run times out.

use std::{
    collections::{BTreeSet, HashMap},
    time::{Duration, Instant},
};

use bytes::Bytes;
use manyseal_backoff::BackoffPolicy;
use manyseal_charter::{Ceremony, Charter, Document, Proposal, Refusal, Scheme};
use manyseal_identity::{Digest, Fingerprint, Party, ProposalId, base64::Base64};
use manyseal_threshold::{
    Certificate, ExclusionReason,
    ceremony::{CeremonyRun, ReshareSource, list_enrollers},
    committee::{HostCommand, OperationFailure, Progress},
};

use crate::{
    cluster::JobStatus,
    relay::{Connections, EnclaveRequirement, Generation},
    scheduler::{
        clock::ClockReading,
        outcome::{Exclusions, JobOutcome, find_rejection, log_refusal},
        requirements::RequiredParties,
        retry_timer::RetryTimer,
    },
    store::{StoredKey, TerminalState},
};

/// The timeout of a run. It doubles after each timeout, because a large ceremony over slow links
/// takes longer. The proposal's expiry bounds it.
const RUN_TIMEOUT: BackoffPolicy =
    BackoffPolicy { initial_delay: Duration::from_secs(20), max_delay: Duration::MAX };
/// All members receive the record at the same time, so a member that has not stored its share this
/// long after another member never will.
const STORAGE_TIMEOUT: Duration = Duration::from_secs(5);
/// The number of further sets of dealers to try after runs with invalid shares.
const MAX_FAILED_RUNS: usize = 16;
/// An upper bound on the size of a handshake, a dealing and a record, or of an enrolment.
const CEREMONY_TRAFFIC_LEN: usize = 56 << 10;

pub(super) struct CeremonyJob {
    id: ProposalId,
    pub proposal: Proposal,
    is_endorsed: bool,
    /// The participants of the current run, with their generations at its start. It is empty if no
    /// run is in progress.
    participants: Vec<(Party, Generation)>,
    /// The refusals in the latest run.
    exclusions: Exclusions,
    /// The members that have stored a share in the latest run.
    confirmations: HashMap<Fingerprint, Confirmation>,
    /// The time of the latest entry in `confirmations`.
    last_confirmed_at: Option<Instant>,
    dealers: Vec<Fingerprint>,
    /// The number of previous members that could replace a dealer.
    spare_dealer_count: usize,
    /// The previous members that have refused to deal.
    excluded_dealers: Exclusions,
    /// The number of runs with invalid shares. Such a failure does not identify the dealer.
    failed_run_count: usize,
    run_timeout: RetryTimer,
}

/// The record that a member has stored with its share, and the member's signature on that record.
struct Confirmation {
    encoded_record: Bytes,
    signature: Base64,
}

/// The product of a completed ceremony. Neither the record nor the certificate is verified yet.
#[derive(Debug)]
pub(super) struct SignedRecord {
    pub encoded_record: Bytes,
    pub certificate: Certificate,
    /// The ceremony's id if administrators endorsed it, and `None` for a scheduled refresh.
    pub endorsed_by: Option<ProposalId>,
}

/// The result of checking a job's current run.
#[derive(Debug, PartialEq)]
pub(super) enum RunStatus {
    InProgress,
    /// No run is in progress, and a new run may start.
    Idle,
    Failed(TerminalState),
}

/// The work that a participant's report requires of the backend.
#[derive(Default)]
pub(super) struct ReportEffects {
    /// True if another member has stored its share.
    pub has_status_changed: bool,
    /// True if a run with other dealers should start at once.
    pub needs_poll: bool,
    pub outcome: Option<JobOutcome<SignedRecord>>,
}

impl ReportEffects {
    fn from_termination(state: Option<TerminalState>) -> Self {
        Self { outcome: state.map(JobOutcome::Terminated), ..Self::default() }
    }
}

impl CeremonyJob {
    pub(super) fn new(
        id: ProposalId,
        proposal: &Proposal,
        document: &Document,
        now: Instant,
    ) -> Self {
        Self {
            id,
            proposal: proposal.clone(),
            is_endorsed: !document.endorsements.is_empty(),
            participants: Vec::new(),
            exclusions: Exclusions::new(),
            confirmations: HashMap::new(),
            last_confirmed_at: None,
            dealers: Vec::new(),
            spare_dealer_count: 0,
            excluded_dealers: Exclusions::new(),
            failed_run_count: 0,
            run_timeout: RetryTimer::new(RUN_TIMEOUT, now),
        }
    }

    pub(super) fn is_running(&self) -> bool {
        !self.participants.is_empty()
    }

    /// Ends the current run, so that later reports from its participants are ignored.
    pub(super) fn abort_run(&mut self) {
        self.participants.clear();
    }

    pub(super) fn to_requirements(&self) -> RequiredParties<'_> {
        RequiredParties::for_ceremony(&self.proposal)
    }

    /// Returns the parties that enrol the new shares: the committee, or the enclave in P1.
    pub(super) fn list_enrollers(&self) -> Vec<Party> {
        list_enrollers(&self.proposal)
    }

    pub(super) fn to_status(&self) -> JobStatus {
        JobStatus {
            is_running: self.is_running(),
            responded: self.confirmations.keys().copied().collect(),
            exclusions: self.exclusions.clone(),
            party_exclusions: self.exclusions.clone(),
        }
    }

    /// Checks the current run, and aborts it if a participant has reconnected or it has timed out.
    pub(super) fn check_run(&mut self, connections: &Connections, now: Instant) -> RunStatus {
        let is_intact = self.is_running()
            && self.participants.iter().all(|&(party, generation)| {
                self.get_generation(party, connections) == Some(generation)
            });
        if is_intact {
            match self.last_confirmed_at {
                None if self.run_timeout.is_due(now) => self.run_timeout.double_delay(now),
                None => return RunStatus::InProgress,
                Some(confirmed_at)
                    if self.confirmations.len() == self.proposal.members.len()
                        || now - confirmed_at < STORAGE_TIMEOUT =>
                {
                    return RunStatus::InProgress;
                }
                Some(_) => return RunStatus::Failed(self.build_interruption()),
            }
        }
        self.abort_run();
        RunStatus::Idle
    }

    fn build_interruption(&self) -> TerminalState {
        let mut reason = String::from(
            "the ceremony was interrupted after some members had stored a share; make a new proposal",
        );
        if self.proposal.get_key_id().is_some() {
            reason += &format!(", with `--abandon {}` if it is a reshare to other terms", self.id);
        }
        TerminalState::Failed(reason)
    }

    /// Starts a run, and returns true. Returns false if a participant is unavailable. `previous` is
    /// the key that a reshare starts from.
    pub(super) fn start_run(
        &mut self,
        document: &Document,
        previous: Option<&StoredKey>,
        connections: &mut Connections,
        now: Instant,
    ) -> bool {
        let Some(dealers) = self.select_dealers(previous, connections) else { return false };
        let requirements = self.to_requirements();
        let enrollers = self.list_enrollers();
        let daemons = requirements.iter_members().chain(dealers.iter().copied());
        let mut others = BTreeSet::from_iter(daemons.map(Party::Daemon));
        others.retain(|party| !enrollers.contains(party));
        let participants = others
            .iter()
            .chain(&enrollers)
            .map(|&party| Some((party, self.get_generation(party, connections)?)));
        let Some(participants) = participants.collect() else { return false };

        for sender in requirements.iter_committee_daemons().chain(dealers.iter().copied()) {
            for member in requirements.iter_members() {
                connections.grant_bytes(sender, member, CEREMONY_TRAFFIC_LEN);
                connections.grant_bytes(member, sender, CEREMONY_TRAFFIC_LEN);
            }
        }
        let command = HostCommand::Ceremony(CeremonyRun {
            document: document.clone(),
            nonce: Digest(rand::random()),
            previous: previous.map(|key| ReshareSource {
                record: key.encoded_record.clone(),
                dealers: dealers.clone(),
            }),
        });
        let len = document.to_json().len() + previous.map_or(0, |key| key.encoded_record.len());
        for party in others {
            connections.send_command(party, command.clone(), len);
        }
        match self.proposal.scheme {
            Scheme::P3(committee) | Scheme::P2(committee) => {
                connections.send_to_committee(committee, &command, len)
            }
            Scheme::P1 => connections.send_command(Party::Enclave, command, len),
        };

        self.participants = participants;
        self.dealers = dealers;
        self.spare_dealer_count = previous.map_or(0, |key| key.record.count_spare_members());
        self.exclusions.clear();
        self.confirmations.clear();
        self.last_confirmed_at = None;
        self.run_timeout.restart_timer(now);
        true
    }

    /// Returns `None` if too few members of `previous` can deal. Members without a recorded fault
    /// are preferred until a run has failed. After that, the choice is uniformly random.
    fn select_dealers(
        &self,
        previous: Option<&StoredKey>,
        connections: &Connections,
    ) -> Option<Vec<Fingerprint>> {
        if let Ceremony::Import { owner, .. } = &self.proposal.ceremony {
            return Some(vec![owner.fingerprint()]);
        }
        let Some(key) = previous else { return Some(Vec::new()) };
        let mut candidates: Vec<_> = RequiredParties::for_dealing(key)
            .iter_members()
            .filter(|member| !self.excluded_dealers.contains_key(member))
            .filter(|&member| self.get_generation(Party::Daemon(member), connections).is_some())
            .collect();
        candidates.sort_by_cached_key(|member| {
            let has_fault =
                key.faulty_members.contains(member) || key.suspected_members.contains(member);
            (has_fault && self.failed_run_count == 0, rand::random::<u32>())
        });
        candidates.get(..key.record.threshold).map(Vec::from)
    }

    /// Returns `None` if `party` cannot take part in this ceremony now.
    fn get_generation(&self, party: Party, connections: &Connections) -> Option<Generation> {
        let enclave = if self.is_enrolment_participant(party) {
            self.to_requirements().enclave
        } else {
            EnclaveRequirement::NotRequired
        };
        let generation = connections.get_generation(party, self.proposal.charter, enclave)?;
        // An import's owner connects just before the run and then accepts the enclave, which
        // changes its generation without affecting the run.
        let is_owner = matches!(&self.proposal.ceremony,
            Ceremony::Import { owner, .. } if party == Party::Daemon(owner.fingerprint()));
        Some(if is_owner { Generation::default() } else { generation })
    }

    /// Returns true if `party` is an enroller or a new member, and false if it only deals.
    fn is_enrolment_participant(&self, party: Party) -> bool {
        self.list_enrollers().contains(&party)
            || matches!(party, Party::Daemon(daemon) if self.to_requirements().has_member(daemon))
    }

    /// Applies a report, provided that `sender` is a participant of the current run.
    pub(super) fn handle_progress(
        &mut self,
        sender: Party,
        progress: Progress,
        charter: &Charter,
        now: ClockReading,
    ) -> ReportEffects {
        if self.participants.iter().all(|&(party, _)| party != sender) {
            return ReportEffects::default();
        }
        match (progress, sender) {
            (Progress::Stored { record, signature }, Party::Daemon(member))
                if self.to_requirements().has_member(member) =>
            {
                let confirmation = Confirmation { encoded_record: record, signature };
                self.add_confirmation(member, confirmation, now.instant)
            }
            (Progress::Withheld(refusal), Party::Daemon(dealer))
                if self.dealers.contains(&dealer) =>
            {
                self.exclude_dealer(dealer, refusal, charter, now)
            }
            // A member that is leaving cannot reject the ceremony; it can only be replaced.
            (Progress::Refused(refusal), Party::Daemon(dealer))
                if self.dealers.contains(&dealer) && !self.is_enrolment_participant(sender) =>
            {
                self.exclude_dealer(dealer, refusal, charter, now)
            }
            (Progress::Refused(refusal), Party::Daemon(daemon)) => {
                if self.exclusions.insert(daemon, ExclusionReason::Refused(refusal)).is_none() {
                    log_refusal(self.id.into(), daemon, &refusal, charter);
                }
                ReportEffects::from_termination(find_rejection(
                    &self.exclusions,
                    0,
                    charter,
                    now.timestamp,
                ))
            }
            (Progress::Refused(reason), Party::Enclave) => {
                tracing::info!(job = %self.id, %reason, "the enclave refused a job");
                ReportEffects::default()
            }
            (
                Progress::Failed(
                    reason @ (OperationFailure::Enrolment | OperationFailure::Dealing),
                ),
                _,
            ) if self.spare_dealer_count > 0 && self.failed_run_count < MAX_FAILED_RUNS => {
                tracing::warn!(ceremony = %self.id, %reason, "a run failed; retrying");
                self.failed_run_count += 1;
                self.abort_run();
                ReportEffects::default()
            }
            (Progress::Failed(failure), _) => {
                let reason = format!("{} reports that {failure}", charter.get_party_name(sender));
                ReportEffects::from_termination(Some(TerminalState::Failed(reason)))
            }
            _ => ReportEffects::default(),
        }
    }

    fn add_confirmation(
        &mut self,
        member: Fingerprint,
        confirmation: Confirmation,
        now: Instant,
    ) -> ReportEffects {
        if self.confirmations.insert(member, confirmation).is_some() {
            return ReportEffects::default();
        }
        self.last_confirmed_at = Some(now);
        let outcome = self.to_signed_record().map(JobOutcome::Completed);
        ReportEffects { has_status_changed: true, outcome, ..ReportEffects::default() }
    }

    /// Returns the first member's record with all signatures, once every member has confirmed.
    fn to_signed_record(&self) -> Option<SignedRecord> {
        let members = self.to_requirements().iter_members();
        let confirmations: Vec<_> =
            members.map(|member| self.confirmations.get(&member)).collect::<Option<_>>()?;
        let signatures = confirmations.iter().map(|confirmation| confirmation.signature.clone());
        Some(SignedRecord {
            encoded_record: confirmations.first()?.encoded_record.clone(),
            certificate: Certificate(signatures.collect()),
            endorsed_by: self.is_endorsed.then_some(self.id),
        })
    }

    fn exclude_dealer(
        &mut self,
        dealer: Fingerprint,
        refusal: Refusal,
        charter: &Charter,
        now: ClockReading,
    ) -> ReportEffects {
        log_refusal(self.id.into(), dealer, &refusal, charter);
        self.excluded_dealers.insert(dealer, ExclusionReason::Refused(refusal));
        self.abort_run();
        let rejection =
            find_rejection(&self.excluded_dealers, self.spare_dealer_count, charter, now.timestamp);
        ReportEffects { needs_poll: true, ..ReportEffects::from_termination(rejection) }
    }
}
