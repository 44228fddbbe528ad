//! Scheduled refreshes, which have no endorsements. Only the shares may change, and each daemon
//! must hold the old record. A host that could refresh at any rate could fill disks and invalidate
//! every backup.

use jiff::{SignedDuration, Timestamp};
use manyseal_charter::{ApprovedProposal, Refusal};
use manyseal_identity::ProposalId;

use super::{CommonState, KeyStore, StoredFile, log_storage_error};
use crate::ceremony::CeremonyParams;

/// The minimum time between an interrupted scheduled refresh and the next attempt.
const RETRY_INTERVAL: SignedDuration = SignedDuration::from_hours(24);

pub(super) struct AdmittedRefresh {
    proposal: ProposalId,
    admitted_at: Timestamp,
}

/// Returns true once 90% of `interval` has elapsed, because the host schedules by its own clock,
/// which may be ahead.
fn has_elapsed(interval: SignedDuration, since: Timestamp, now: Timestamp) -> bool {
    now.duration_since(since) >= interval / 10 * 9
}

impl<V: KeyStore> CommonState<V> {
    /// Runs [`Self::check_schedule`], and admits only one scheduled proposal for each key in a day,
    /// because each proposal leaves stored data.
    pub(super) fn admit_scheduled_refresh(
        &mut self,
        approved: &ApprovedProposal,
        params: &CeremonyParams,
        now: Timestamp,
    ) -> Result<(), Refusal> {
        self.check_schedule(approved, params, now)?;
        let Some(key) = approved.schedule().and(approved.get_key_id()) else { return Ok(()) };
        self.scheduled_refreshes.retain(|_, AdmittedRefresh { admitted_at, .. }| {
            *admitted_at <= now && !has_elapsed(RETRY_INTERVAL, *admitted_at, now)
        });
        let refresh = AdmittedRefresh { proposal: params.proposal_hash, admitted_at: now };
        let admitted = self.scheduled_refreshes.entry(key).or_insert(refresh);
        if admitted.proposal == params.proposal_hash { Ok(()) } else { Err(Refusal::NotScheduled) }
    }

    /// Fails if `approved` is a scheduled refresh that changes the terms or is not yet due.
    pub(super) fn check_schedule(
        &self,
        approved: &ApprovedProposal,
        params: &CeremonyParams,
        now: Timestamp,
    ) -> Result<(), Refusal> {
        let Some(interval) = approved.schedule() else { return Ok(()) };
        let previous = params.previous.as_ref().filter(|previous| {
            let expected = previous
                .build_refresh_proposal(approved.charter, approved.epoch, approved.expires_at)
                .to_document();
            expected.is_ok_and(|expected| expected.proposal_id() == params.proposal_hash)
                && previous.may_precede_epoch(approved.epoch)
        });
        let previous = previous.ok_or(Refusal::NotScheduled)?;
        let entries =
            self.key_store.list_entries(previous.compute_key_id()).map_err(log_storage_error)?;
        let mut is_due = entries.iter().any(|entry| entry.record == previous.compute_hash());
        for entry in entries {
            let proposal = match entry.file {
                StoredFile::Share(proposal) if proposal != params.proposal_hash => proposal,
                _ => continue,
            };
            let is_later = entry.epoch > previous.epoch;
            // The host may have withheld the commit of a reshare in order to undo the reshare.
            is_due &= !is_later
                || self
                    .load_share(proposal)?
                    .is_some_and(|later| later.record.has_terms_of(approved));
            is_due &=
                has_elapsed(if is_later { RETRY_INTERVAL } else { interval }, entry.stored_at, now);
        }
        is_due.then_some(()).ok_or(Refusal::NotScheduled)
    }
}
