//! The result of a job, and the rules that end a job in every backend.

use std::collections::BTreeMap;

use bytes::Bytes;
use jiff::Timestamp;
use manyseal_api::WaitReason;
use manyseal_charter::{Charter, Refusal};
use manyseal_identity::{Fingerprint, JobId};
use manyseal_threshold::ExclusionReason;

use crate::store::TerminalState;

/// The daemons that do not take part in a job, each with its reason.
pub(super) type Exclusions = BTreeMap<Fingerprint, ExclusionReason>;

/// The result of a job, which is not stored yet.
#[derive(Debug, PartialEq)]
pub(super) enum JobOutcome<T> {
    Completed(T),
    Terminated(TerminalState),
}

/// The product of a completed session.
#[derive(Debug, PartialEq)]
pub(super) struct SessionSignature {
    /// For a batch, the concatenated signatures of all items.
    pub bytes: Bytes,
    pub signers: Vec<Fingerprint>,
}

/// Returns a rejection if more than `spare_count` daemons have refused the job permanently.
pub(super) fn find_rejection(
    exclusions: &Exclusions,
    spare_count: usize,
    charter: &Charter,
    now: Timestamp,
) -> Option<TerminalState> {
    let mut reasons = Vec::new();
    for (&daemon, exclusion) in exclusions {
        if let ExclusionReason::Refused(refusal) = exclusion
            && is_permanent(refusal, now)
        {
            reasons.push(format!("{}: {refusal}", charter.get_daemon_name(daemon)));
        }
    }
    reasons.sort();
    (reasons.len() > spare_count).then(|| TerminalState::Rejected(reasons.join("; ")))
}

fn is_permanent(refusal: &Refusal, now: Timestamp) -> bool {
    match refusal {
        // The window has closed by the host's clock too, so the next poll expires the job.
        Refusal::Expired { expires_at, .. } if *expires_at <= now => false,
        // The daemon is about to receive the new charter, or the job was sent under the old one.
        Refusal::CharterMismatch => false,
        Refusal::TooManyRequests => false,
        _ => !refusal.is_pending_on_rules(),
    }
}

/// Returns the final state of a job whose window closed while it waited for `waiting_for`.
pub(super) fn build_expiry(waiting_for: Option<WaitReason>) -> TerminalState {
    TerminalState::Expired(match waiting_for {
        Some(waiting_for) => format!("the window closed while {waiting_for}"),
        None => "the window closed".into(),
    })
}

pub(super) fn log_refusal(job: JobId, daemon: Fingerprint, refusal: &Refusal, charter: &Charter) {
    let daemon = charter.get_daemon_name(daemon);
    if *refusal == Refusal::TooManyRequests {
        // This refusal repeats on every retry under overload.
        tracing::debug!(%job, daemon, reason = %refusal, "a daemon refused a job");
    } else {
        tracing::info!(%job, daemon, reason = %refusal, "a daemon refused a job");
    }
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;
    use manyseal_charter::fixture::Fixture;

    use super::*;

    /// Applies [`find_rejection`] to one refusal from each of the first members of `fixture`.
    fn find_rejection_for(
        fixture: &Fixture,
        refusals: &[Refusal],
        spare_count: usize,
    ) -> Option<TerminalState> {
        let members = fixture.members.iter().map(|member| member.fingerprint());
        let exclusions = members.zip(refusals.iter().copied().map(ExclusionReason::Refused));
        find_rejection(&exclusions.collect(), spare_count, &fixture.charter, fixture.now)
    }

    #[test]
    fn rejects_only_when_permanent_refusals_exceed_the_spare_count() {
        let fixture = Fixture::with_fixed_keys(3);
        let refusals = [Refusal::Denied, Refusal::TooManyRequests, Refusal::Denied];
        assert_eq!(find_rejection_for(&fixture, &refusals, 2), None);
        let reason = format!("member-1: {0}; member-3: {0}", Refusal::Denied);
        let expected = Some(TerminalState::Rejected(reason));
        assert_eq!(find_rejection_for(&fixture, &refusals, 1), expected);
    }

    #[test]
    fn ignores_temporary_refusals() {
        let fixture = Fixture::with_fixed_keys(3);
        let refusals = [Refusal::CharterMismatch, Refusal::TooManyRequests, Refusal::NotApproved];
        assert_eq!(find_rejection_for(&fixture, &refusals, 0), None);
    }

    #[test]
    fn counts_an_expiry_only_if_the_host_clock_disagrees() {
        let fixture = Fixture::with_fixed_keys(3);
        let later = fixture.now + SignedDuration::from_secs(1);
        let agreed = Refusal::Expired { expires_at: fixture.now, now: later };
        assert_eq!(find_rejection_for(&fixture, &[agreed], 0), None);
        let disputed = Refusal::Expired { expires_at: later, now: later };
        assert!(find_rejection_for(&fixture, &[disputed], 0).is_some());
    }
}
