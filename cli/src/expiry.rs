//! Computes expiry times.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

/// Returns the time `duration` after the last whole second, so that displayed times have no
/// fraction.
pub fn compute_expiry(duration: Duration) -> Timestamp {
    Timestamp::UNIX_EPOCH + SignedDuration::from_secs(Timestamp::now().as_second()) + duration
}

pub fn compute_expiry_in_days(days: u16) -> Timestamp {
    compute_expiry(Duration::from_hours(24 * u64::from(days)))
}
