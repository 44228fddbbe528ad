//! The alarms that committees raise when they detect a faulty party.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};
use manyseal_charter::{Charter, Committee};
use manyseal_threshold::committee::Abort;

/// The period for which the status shows an alarm.
const ALARM_RETENTION: SignedDuration = SignedDuration::from_hours(7 * 24);

/// The latest alarm of each committee.
#[derive(Default)]
pub(in crate::scheduler) struct AlarmTable(HashMap<Committee, Alarm>);

struct Alarm {
    raised_at: Timestamp,
    reason: Abort,
}

impl AlarmTable {
    /// Returns false if `committee` has already raised an alarm in the same second.
    pub(super) fn record_alarm(
        &mut self,
        committee: Committee,
        reason: Abort,
        now: Timestamp,
    ) -> bool {
        let previous = self.0.insert(committee, Alarm { raised_at: now, reason });
        previous.is_none_or(|alarm| alarm.raised_at.as_second() != now.as_second())
    }

    /// Returns a warning for each alarm that was raised within [`ALARM_RETENTION`] of `now`.
    pub(in crate::scheduler) fn describe_recent_alarms(
        &self,
        charter: &Charter,
        now: Timestamp,
    ) -> Vec<String> {
        let mut warnings = Vec::new();
        for (committee, Alarm { raised_at, reason }) in &self.0 {
            if now.duration_since(*raised_at) < ALARM_RETENTION {
                let names =
                    committee.to_parties().map(|party| charter.get_party_name(party)).join(", ");
                warnings.push(format!(
                    "the committee of {names} raised an alarm at {raised_at:.0}: {reason}. One of \
                     the three is faulty or hostile"
                ));
            }
        }
        warnings
    }
}
