use std::time::Duration;

use bytes::Bytes;
use manyseal_charter::{Profile, SignedRequest};
use manyseal_threshold::MAX_JOBS;

use super::state::{ClaimError, MAX_CLAIMS, P1State};
use crate::scheduler::{
    outcome::Exclusions,
    requirements::build_signing_job,
    test_support::{MockAppliance, build_session_id},
};

struct Harness {
    appliance: MockAppliance,
    state: P1State,
}

impl Harness {
    fn new() -> Self {
        Self { appliance: MockAppliance::new(Profile::P1), state: P1State::default() }
    }

    fn claim_session(&mut self, number: usize, request_len: usize) -> Result<(), ClaimError> {
        let MockAppliance { key, network, .. } = &self.appliance;
        self.state.claim_session(build_session_id(number), key, request_len, &network.connections)
    }

    fn start_session(&mut self, number: usize) -> Result<(), ClaimError> {
        self.claim_session(number, 0)?;
        let MockAppliance { key, network, charter, .. } = &mut self.appliance;
        let request = SignedRequest::new(Bytes::new(), Bytes::new());
        let job = build_signing_job(key, request, charter.hash());
        self.state.enqueue_job(build_session_id(number), job, &mut network.connections);
        Ok(())
    }

    fn release_claim(&mut self, number: usize) {
        self.state.release_claim(build_session_id(number), &mut self.appliance.network.connections);
    }

    fn record_stall(&mut self, number: usize) {
        let now = self.appliance.now.instant;
        self.state.record_stall(build_session_id(number), Exclusions::new(), now);
    }

    fn is_excluded(&self, number: usize) -> bool {
        self.state
            .list_excluded_sessions(self.appliance.now.instant)
            .contains(&build_session_id(number))
    }
}

#[test]
fn buffers_jobs_beyond_the_enclave_capacity() {
    let mut harness = Harness::new();
    for number in 0..MAX_JOBS + 2 {
        harness.start_session(number).unwrap();
    }
    assert_eq!(harness.appliance.network.drain_p1_jobs(), MAX_JOBS);
    harness.release_claim(0);
    assert_eq!(harness.appliance.network.drain_p1_jobs(), 1);
}

#[test]
fn skips_a_buffered_session_that_has_ended() {
    let mut harness = Harness::new();
    for number in 0..=MAX_JOBS {
        harness.start_session(number).unwrap();
    }
    harness.appliance.network.drain_p1_jobs();
    harness.state.mark_ended(build_session_id(MAX_JOBS));
    harness.release_claim(0);
    assert_eq!(harness.appliance.network.drain_p1_jobs(), 0);
    assert!(!harness.is_excluded(MAX_JOBS));
}

#[test]
fn refuses_a_duplicate_claim_and_a_key_below_its_threshold() {
    let mut harness = Harness::new();
    harness.start_session(0).unwrap();
    assert_eq!(harness.start_session(0), Err(ClaimError::AlreadyClaimed));
    harness.appliance.network.disconnect_daemon(harness.appliance.members[0]);
    assert_eq!(harness.start_session(1), Ok(()));
    harness.appliance.network.disconnect_daemon(harness.appliance.members[1]);
    assert_eq!(harness.start_session(2), Err(ClaimError::TooFewMembers));
}

#[test]
fn defers_a_refill_until_the_buffer_is_empty() {
    let mut harness = Harness::new();
    let claim_count =
        (0..=MAX_CLAIMS).take_while(|&number| harness.start_session(number).is_ok()).count();
    assert!(harness.state.has_backlog);
    for number in 0..claim_count - MAX_JOBS {
        assert!(!harness.state.needs_refill());
        harness.release_claim(number);
    }
    assert!(harness.state.needs_refill());
}

#[test]
fn admits_an_oversized_request_only_when_idle() {
    let mut harness = Harness::new();
    assert_eq!(harness.claim_session(0, 1 << 30), Ok(()));
    assert_eq!(harness.claim_session(1, 1), Err(ClaimError::AtCapacity));
    harness.release_claim(0);
    assert_eq!(harness.claim_session(1, 1), Ok(()));
    assert_eq!(harness.claim_session(2, 1), Ok(()));
}

#[test]
fn doubles_the_delay_after_each_stall() {
    let mut harness = Harness::new();
    for delay_millis in [500, 1000, 2000, 4000, 8000, 16_000, 30_000, 30_000] {
        harness.record_stall(0);
        harness.appliance.advance_clock(Duration::from_millis(delay_millis - 1));
        assert!(harness.is_excluded(0), "{delay_millis}");
        harness.appliance.advance_clock(Duration::from_millis(1));
        assert!(!harness.is_excluded(0), "{delay_millis}");
    }
}

#[test]
fn drops_claims_and_keeps_stalls_when_the_enclave_is_replaced() {
    let mut harness = Harness::new();
    harness.start_session(0).unwrap();
    harness.record_stall(1);
    harness.state.clear_claims();
    assert!(!harness.is_excluded(0));
    assert!(harness.is_excluded(1));
    harness.state.expire_backoffs(harness.appliance.now.instant);
    assert!(!harness.is_excluded(1));
}

#[test]
fn releases_a_claim_that_cannot_be_sent() {
    let mut harness = Harness::new();
    harness.claim_session(0, 0).unwrap();
    let MockAppliance { key, network, charter, .. } = &mut harness.appliance;
    network.connections.detach_enclave();
    let job =
        build_signing_job(key, SignedRequest::new(Bytes::new(), Bytes::new()), charter.hash());
    harness.state.enqueue_job(build_session_id(0), job, &mut network.connections);
    assert!(!harness.state.has_claims());
}
