//! The reasons for which a party declines an operation, or drops a message or a command.
//!
//! The reasons are for the party's own log. They are never sent to the host or to another party.

use std::{fmt, mem};

use manyseal_charter::Refusal;
use manyseal_identity::{Digest, Party, RecordHash};

use crate::InstanceId;

/// The minimum number of ticks between two reports of one [`DeclineEntry`].
const REPORT_INTERVAL_TICKS: u32 = 60;

/// The fields are public values of a fixed size, so that no sender can write text to the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DeclineReason {
    #[error("the message type is not valid from this sender or in this state")]
    UnexpectedMessage,
    #[error("the sender has no session with this id")]
    UnknownSession,
    #[error("the committee has no work here, or too many other committees have priority")]
    SessionNotRequired,
    #[error("this party is not on the committee")]
    NotOnCommittee,
    #[error("the committee's sessions are rate-limited after an abort")]
    RateLimited,
    #[error("instance {0} is not open here: it has ended, or its parameters differ")]
    UnknownInstance(InstanceId),
    #[error("the key, the request or the proposal belongs to another committee")]
    CommitteeMismatch,
    #[error("the operation does not apply to this kind of instance")]
    InstanceKindMismatch,
    #[error("key record {0} is not active here")]
    InactiveKey(RecordHash),
    #[error("the proposal is not open here")]
    UnknownProposal,
    #[error("ceremony run {0} is not open here")]
    UnknownRun(Digest),
    #[error("the sender is not a member of the key")]
    NotMember,
    #[error("member index {index} is out of range for {member_count} members")]
    MemberIndexOutOfRange { index: usize, member_count: usize },
    #[error("the request is already signed")]
    AlreadySigned,
    #[error("the input share has the wrong form or length for this party's position")]
    MalformedInputShare,
    #[error("item index {index} is out of range for {item_count} items")]
    ItemIndexOutOfRange { index: usize, item_count: usize },
    #[error("the request's rules or validity window do not permit signing now")]
    NotPermitted,
    #[error("the operation lists {signer_count} signers, and the threshold is {threshold}")]
    SignerCountMismatch { signer_count: usize, threshold: usize },
    #[error("the operation lists a signer twice")]
    DuplicateSigner,
    #[error("the operation's presignature count {count} is outside the range from 1 to {limit}")]
    InvalidPresignatureCount { count: usize, limit: usize },
    #[error("the key's presignature pool is empty")]
    EmptyPool,
    #[error("the presignature pools are full")]
    PoolsFull,
    #[error("the input share at member index {0} is missing or not verified")]
    UnverifiedInputShare(usize),
    #[error("an enrolled input share has no share hash")]
    MissingShareHash,
    #[error("the enrolment's expiry time is out of range")]
    ExpiryOutOfRange,
    #[error("another party declined, or has different inputs; see the other parties' logs")]
    NoAgreement,
    #[error(transparent)]
    Refused(Refusal),
}

/// The input that a party declined.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeclinedInput {
    /// `subject` is the id of the operation's request, proposal or key record, or else the id of an
    /// unknown instance.
    Operation {
        name: &'static str,
        subject: Digest,
    },
    Message {
        sender: Party,
    },
    Command {
        name: &'static str,
    },
    /// The leader's own attempt to open a session.
    SessionOpening,
}

/// One or more declines with the same variants of [`DeclinedInput`] and [`DeclineReason`].
#[derive(Clone, Copy, Debug)]
pub struct DeclineReport {
    /// The input of the latest decline.
    pub input: DeclinedInput,
    /// The reason of the latest decline.
    pub reason: DeclineReason,
    /// The number of declines since the previous report of these variants.
    pub count: u64,
}

impl DeclineReport {
    /// Emits the report as a `tracing` event, at the debug level if honest parties routinely cause it.
    pub fn write_to_log(&self) {
        let Self { input, reason, count } = self;
        if self.is_stale_message() {
            tracing::debug!(%reason, count, "{input}");
        } else {
            tracing::info!(%reason, count, "{input}");
        }
    }

    /// Returns true for a message that was in transit when its session or instance ended.
    fn is_stale_message(&self) -> bool {
        matches!(self.input, DeclinedInput::Message { .. })
            && matches!(
                self.reason,
                DeclineReason::UnknownSession
                    | DeclineReason::UnknownInstance(_)
                    | DeclineReason::AlreadySigned
            )
    }

    fn has_same_variants(&self, input: DeclinedInput, reason: DeclineReason) -> bool {
        mem::discriminant(&self.input) == mem::discriminant(&input)
            && mem::discriminant(&self.reason) == mem::discriminant(&reason)
    }
}

impl fmt::Display for DeclinedInput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Operation { name, subject } => {
                write!(f, "declined the committee operation `{name}` for {subject}")
            }
            Self::Message { sender: Party::Enclave } => {
                f.write_str("dropped a message from the enclave")
            }
            Self::Message { sender: Party::Daemon(daemon) } => {
                write!(f, "dropped a message from daemon {daemon}")
            }
            Self::SessionOpening => f.write_str("did not open a committee session"),
            Self::Command { name } => write!(f, "dropped the host command `{name}`"),
        }
    }
}

/// Aggregates declines into one entry for each pair of a [`DeclinedInput`] variant and a
/// [`DeclineReason`] variant. No sender can therefore grow the memory use, or cause more than one
/// report for each pair in `REPORT_INTERVAL_TICKS`.
#[derive(Default)]
pub(super) struct DeclineAggregator {
    entries: Vec<DeclineEntry>,
}

struct DeclineEntry {
    pending: DeclineReport,
    ticks_until_report: u32,
}

impl DeclineAggregator {
    pub(super) fn record_decline(&mut self, input: DeclinedInput, reason: DeclineReason) {
        let report = DeclineReport { input, reason, count: 1 };
        match self.entries.iter_mut().find(|entry| entry.pending.has_same_variants(input, reason)) {
            Some(entry) => {
                entry.pending = DeclineReport { count: entry.pending.count + 1, ..report }
            }
            None => self.entries.push(DeclineEntry { pending: report, ticks_until_report: 0 }),
        }
    }

    /// Returns the reports that are due, and resets their counts.
    pub(super) fn take_reports(&mut self) -> Vec<DeclineReport> {
        let mut reports = Vec::new();
        for entry in &mut self.entries {
            if entry.pending.count > 0 && entry.ticks_until_report == 0 {
                reports.push(entry.pending);
                entry.pending.count = 0;
                entry.ticks_until_report = REPORT_INTERVAL_TICKS;
            }
        }
        reports
    }

    pub(super) fn advance_timers(&mut self) {
        for entry in &mut self.entries {
            entry.ticks_until_report = entry.ticks_until_report.saturating_sub(1);
        }
    }
}

#[cfg(test)]
mod tests {
    use manyseal_identity::Fingerprint;

    use super::*;
    use crate::{
        MpcSessionId,
        committee::{EnclaveParty, PeerMessage, message::SessionMessage},
    };

    #[test]
    fn reports_each_reason_once_per_interval_with_its_count() {
        let mut aggregator = DeclineAggregator::default();
        let mut counts = Vec::new();
        for _ in 0..=REPORT_INTERVAL_TICKS {
            for byte in 0..100 {
                let sender = Party::Daemon(Fingerprint([byte; 32]));
                let reason = DeclineReason::UnknownInstance(InstanceId([byte; 32]));
                aggregator.record_decline(DeclinedInput::Message { sender }, reason);
                counts.extend(aggregator.take_reports().iter().map(|report| report.count));
            }
            aggregator.advance_timers();
        }
        assert_eq!(counts, [1, 100 * u64::from(REPORT_INTERVAL_TICKS)]);
        assert_eq!(aggregator.entries.len(), 1);

        aggregator.record_decline(DeclinedInput::Command { name: "" }, DeclineReason::NotMember);
        assert_eq!(aggregator.take_reports().len(), 1);
    }

    #[test]
    fn keeps_report_interval_across_host_reconnections() {
        let mut party = EnclaveParty::new(crate::create_system_rng());
        let now = jiff::Timestamp::UNIX_EPOCH;
        let mut reasons = Vec::new();
        for _ in 0..3 {
            let message = PeerMessage::Session {
                session_id: MpcSessionId([1; 32]),
                message: SessionMessage::Close,
            };
            party.handle_message(Party::Daemon(Fingerprint([2; 32])), message);
            reasons.extend(
                party.process_pending_inputs(now).declines.iter().map(|report| report.reason),
            );
            party.handle_host_disconnect(now);
        }
        assert_eq!(reasons, [DeclineReason::UnknownSession]);
    }
}
