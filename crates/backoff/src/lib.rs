//! Exponential backoff, with no clock and no sleeping, so that it serves state machines, threads and async tasks.
//!
//! The `backon` crate multiplies delays as `f32` and can only lengthen them with jitter, and its iterator can be
//! neither inspected nor reset.

use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub struct BackoffPolicy {
    pub initial_delay: Duration,
    pub max_delay: Duration,
}

/// A retry delay that doubles with each failed attempt.
#[derive(Debug)]
pub struct Backoff {
    policy: BackoffPolicy,
    delay: Duration,
}

impl Backoff {
    pub fn new(policy: BackoffPolicy) -> Self {
        Self { policy, delay: policy.initial_delay }
    }

    pub fn delay(&self) -> Duration {
        self.delay
    }

    /// Doubles the delay, up to the policy's `max_delay`.
    pub fn double_delay(&mut self) {
        self.delay = self.delay.saturating_mul(2).min(self.policy.max_delay);
    }

    /// Restores the policy's `initial_delay`.
    pub fn reset_delay(&mut self) {
        self.delay = self.policy.initial_delay;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn doubles_delay_up_to_maximum_until_reset() {
        let mut backoff = Backoff::new(BackoffPolicy {
            initial_delay: Duration::from_millis(100),
            max_delay: Duration::from_millis(500),
        });
        for expected_millis in [100, 200, 400, 500, 500] {
            assert_eq!(backoff.delay(), Duration::from_millis(expected_millis));
            backoff.double_delay();
        }
        backoff.reset_delay();
        assert_eq!(backoff.delay(), Duration::from_millis(100));
    }
}
