//! Limits the rate at which a committee can reopen a session after an abort.
//!
//! The soundness bound of triple verification holds for one attempt, and a faulty party that sees
//! an unfavourable coin toss can abort before detection. Every interrupted operation is therefore
//! penalized, with or without an alarm. The sustained rate is at most one attempt in five seconds,
//! across all of a daemon's hosts.

use std::collections::BTreeMap;

use manyseal_charter::Committee;

/// The penalty for one interruption, for a daemon with one host.
const PENALTY_TICKS: u32 = 5;
/// The number of interruptions that cause no delay, which allows for one or two restarts.
const BURST_LIMIT: u32 = 2;

pub(super) struct AbortRateLimiter {
    penalty_ticks: u32,
    accumulated_penalties: BTreeMap<Committee, u32>,
}

impl AbortRateLimiter {
    pub(super) fn new(host_count: usize) -> Self {
        Self {
            penalty_ticks: PENALTY_TICKS * host_count as u32,
            accumulated_penalties: BTreeMap::new(),
        }
    }

    pub(super) fn is_allowed(&self, committee: Committee) -> bool {
        self.accumulated_penalties
            .get(&committee)
            .is_none_or(|penalty| *penalty <= BURST_LIMIT * self.penalty_ticks)
    }

    pub(super) fn record_interruption(&mut self, committee: Committee) {
        let penalty = self.accumulated_penalties.entry(committee).or_default();
        *penalty = (*penalty).min(BURST_LIMIT * self.penalty_ticks) + self.penalty_ticks;
    }

    pub(super) fn record_alarm(&mut self, committee: Committee) {
        self.accumulated_penalties.insert(committee, (BURST_LIMIT + 1) * self.penalty_ticks);
    }

    pub(super) fn advance_timers(&mut self) {
        self.accumulated_penalties.values_mut().for_each(|penalty| *penalty -= 1);
        self.accumulated_penalties.retain(|_, penalty| *penalty > 0);
    }
}

#[cfg(test)]
mod tests {
    use manyseal_identity::Fingerprint;

    use super::*;

    #[test]
    fn limits_total_abort_rate_regardless_of_host_count() {
        let committee = Committee {
            mac_key_holders: [Fingerprint([1; 32]), Fingerprint([2; 32])],
            third_daemon: None,
        };
        for host_count in [1, 2, 8] {
            let mut limiter = AbortRateLimiter::new(host_count);
            let mut attempt_count = 0;
            for _ in 0..4000 {
                while limiter.is_allowed(committee) {
                    limiter.record_interruption(committee);
                    attempt_count += 1;
                }
                limiter.advance_timers();
            }
            assert_eq!((attempt_count - BURST_LIMIT) * host_count as u32, 4000 / 5);
        }
    }
}
