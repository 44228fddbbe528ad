//! Timing the owners' veto periods, and signing a no-veto statement when one has passed.

use jiff::{SignedDuration, Timestamp};
use manyseal_charter::{Name, NoVeto};

use manyseal_identity::RequestId;
use rand::seq::IteratorRandom;

use super::{PendingRequestStore, RequestEntry, StoredSummary};

/// A longer gap between heartbeats means that the daemon was stopped, suspended or disconnected.
const MAX_HEARTBEAT_GAP: SignedDuration = SignedDuration::from_secs(30);
/// After such a gap, the owner has this long to veto, or the whole waiting time if that is shorter.
const MAX_RESUMPTION_DELAY: SignedDuration = SignedDuration::from_mins(10);

/// The period for which the daemon has run without a gap. Before this period, its owner may have
/// been unable to veto.
pub(super) struct Uptime {
    since: Timestamp,
    last_heartbeat: Option<Timestamp>,
}

impl Uptime {
    pub(super) fn new(now: Timestamp) -> Self {
        Self { since: now, last_heartbeat: None }
    }
}

impl PendingRequestStore {
    /// Records a heartbeat at `now`. After a gap, returns the requests that await a no-veto
    /// statement from this daemon, and the caller must notify the owners of them again.
    pub fn record_heartbeat(&mut self, now: Timestamp) -> Vec<StoredSummary> {
        let previous = self.uptime.last_heartbeat.replace(now);
        if previous.is_some_and(|previous| now.duration_since(previous).abs() <= MAX_HEARTBEAT_GAP)
        {
            return Vec::new();
        }
        self.uptime.since = now;
        let owners = self.list_owners();
        let awaits_owner = |summary: &&StoredSummary| {
            let unmet_rules =
                summary.approval_status.iter().flat_map(|status| status.get_unmet_rules());
            let mut vetoers =
                unmet_rules.flat_map(|rule| &rule.no_veto).flat_map(|missing| &missing.approvers);
            vetoers.any(|vetoer| owners.contains(vetoer))
        };
        self.iter_open_requests(now).filter(awaits_owner).cloned().collect()
    }

    /// Signs at most `limit` of the statements that are due and that no host has confirmed. They
    /// are sampled at random, so that a statement that the host refuses cannot block the others.
    pub fn sign_no_vetoes(&self, limit: usize, now: Timestamp) -> Vec<(RequestId, NoVeto)> {
        let owners = self.list_owners();
        let uptime = now.duration_since(self.uptime.since);
        let open_entries = self.entries.values().filter(|entry| entry.is_open(now));
        let due = open_entries.flat_map(|entry| {
            owners.iter().filter_map(move |owner| {
                Some((entry.summary.id, owner, entry.get_due_wait_seconds(owner, uptime, now)?))
            })
        });
        let mut statements = Vec::new();
        for (request, owner, waited_seconds) in due.sample(&mut rand::rng(), limit) {
            let statement = NoVeto::sign_statement(
                self.store.identity(),
                request,
                owner.clone(),
                waited_seconds,
            );
            statements.push((request, statement));
        }
        statements
    }
}

impl RequestEntry {
    /// Starts the veto period of each of `owners` who has just gained the right to vote, through a
    /// new request or an amendment. Returns true if any started; the caller must then notify them.
    pub(super) fn start_veto_periods(&mut self, owners: &[Name], now: Timestamp) -> bool {
        let Some(status) = self.summary.approval_status.as_ref().filter(|_| self.is_open(now))
        else {
            return false;
        };
        let period_count = self.vetoable_since.len();
        for owner in owners.iter().filter(|owner| status.rights.contains_key(*owner)) {
            self.vetoable_since.entry(owner.clone()).or_insert(now);
        }
        self.vetoable_since.len() > period_count
    }

    /// Returns the seconds for which `owner` has been able to veto, if a rule lacks only the
    /// corresponding no-veto statement. Waiting for the rule's approvals as well keeps the veto
    /// reliable for as long as possible.
    fn get_due_wait_seconds(
        &self,
        owner: &Name,
        uptime: SignedDuration,
        now: Timestamp,
    ) -> Option<u32> {
        if self.predates_restoration
            || self.iter_rejections().any(|rejection| rejection.approver == *owner)
        {
            return None;
        }
        let waited = now.duration_since(*self.vetoable_since.get(owner)?);
        // Shortly after a gap, the statement claims no more than `uptime`.
        let waited = if uptime < MAX_RESUMPTION_DELAY { waited.min(uptime) } else { waited };
        let waited_seconds = u32::try_from(waited.as_secs()).ok()?;
        let unmet_rules = self.summary.approval_status.as_ref()?.get_unmet_rules().iter();
        unmet_rules
            .filter(|rule| rule.requirements.is_empty())
            .filter_map(|rule| rule.no_veto.as_ref())
            .any(|missing| {
                missing.approvers.contains(owner) && waited_seconds >= missing.wait_seconds
            })
            .then_some(waited_seconds)
    }
}
