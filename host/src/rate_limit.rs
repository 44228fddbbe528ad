//! Rate limiters. Each allows a burst of one second's quota and refills continuously, so that a
//! flood is not admitted in bursts at the start of each second.

use std::time::{Duration, Instant};

const WINDOW: Duration = Duration::from_secs(1);

/// A token bucket whose limit is given with each call.
#[derive(Default)]
pub(crate) struct TokenBucket {
    /// The time at which the bucket will be full again, or `None` if it has never been used.
    full_at: Option<Instant>,
}

/// A token bucket that allows `LIMIT` tokens per second.
#[derive(Default)]
pub(crate) struct RateLimiter<const LIMIT: usize>(TokenBucket);

impl TokenBucket {
    /// Takes `cost` tokens from a bucket that refills at `limit` tokens per second. Returns false,
    /// and takes none, if the bucket has too few at `now`.
    pub(crate) fn try_acquire(&mut self, cost: usize, limit: usize, now: Instant) -> bool {
        let full_at = self.full_at.unwrap_or(now).max(now) + WINDOW * cost as u32 / limit as u32;
        let is_allowed = full_at <= now + WINDOW;
        if is_allowed {
            self.full_at = Some(full_at);
        }
        is_allowed
    }
}

impl<const LIMIT: usize> RateLimiter<LIMIT> {
    /// Takes `cost` tokens. Returns false, and takes none, if too few are available at `now`.
    pub(crate) fn try_acquire(&mut self, cost: usize, now: Instant) -> bool {
        self.0.try_acquire(cost, LIMIT, now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn allows_one_burst_and_then_refills_continuously() {
        let mut limiter = RateLimiter::<10>::default();
        let mut count_allowed = |now| (0..100).filter(|_| limiter.try_acquire(1, now)).count();
        let start = Instant::now();
        assert_eq!(count_allowed(start), 10);
        assert_eq!(count_allowed(start + Duration::from_millis(300)), 3);
        assert_eq!(count_allowed(start + Duration::from_secs(60)), 10);
    }
}
