//! The retry timer that all backends use.

use std::time::Instant;

use manyseal_backoff::{Backoff, BackoffPolicy};

/// A retry timer whose delay doubles with each failed attempt.
pub(super) struct RetryTimer {
    backoff: Backoff,
    retry_at: Instant,
}

impl RetryTimer {
    /// Starts a timer that is due after the initial delay of `policy`.
    pub(super) fn new(policy: BackoffPolicy, now: Instant) -> Self {
        Self { backoff: Backoff::new(policy), retry_at: now + policy.initial_delay }
    }

    pub(super) fn is_due(&self, now: Instant) -> bool {
        now >= self.retry_at
    }

    /// Restarts the timer with twice the delay, up to the policy's maximum.
    pub(super) fn double_delay(&mut self, now: Instant) {
        self.backoff.double_delay();
        self.restart_timer(now);
    }

    /// Restarts the timer with the current delay.
    pub(super) fn restart_timer(&mut self, now: Instant) {
        self.retry_at = now + self.backoff.delay();
    }

    /// Makes the timer due at `now`, and keeps the delay.
    pub(super) fn expire_timer(&mut self, now: Instant) {
        self.retry_at = now;
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn doubles_the_delay_up_to_the_maximum() {
        let policy = BackoffPolicy {
            initial_delay: Duration::from_secs(1),
            max_delay: Duration::from_secs(5),
        };
        let mut now = Instant::now();
        let mut timer = RetryTimer::new(policy, now);
        for expected_seconds in [1, 2, 4, 5, 5] {
            now += Duration::from_secs(expected_seconds);
            assert!(!timer.is_due(now - Duration::from_millis(1)));
            assert!(timer.is_due(now));
            timer.double_delay(now);
        }
    }
}
