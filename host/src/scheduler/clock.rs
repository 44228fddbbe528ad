//! The time, as the state machines receive it.

use std::time::Instant;

use jiff::Timestamp;

/// A reading of both clocks.
#[derive(Clone, Copy)]
pub(super) struct ClockReading {
    /// The monotonic clock, for timeouts and rate limits.
    pub instant: Instant,
    /// The wall clock, for comparisons with a request's window.
    pub timestamp: Timestamp,
}

impl ClockReading {
    pub(super) fn from_system_clocks() -> Self {
        Self { instant: Instant::now(), timestamp: Timestamp::now() }
    }
}
