use std::time::Duration;

use bytes::Bytes;
use manyseal_charter::{Committee, Profile, Refusal};
use manyseal_identity::{Fingerprint, Party};
use manyseal_threshold::committee::{ATTEMPTS_PER_SIGNATURE, HostCommand, MAX_LOAD, Progress};

use super::{
    job::{JobEffect, Recipients},
    releases::ReleaseEffect,
    state::{CommitteeState, DeferralReason, ReportEffects},
};
use crate::{
    scheduler::{
        outcome::{JobOutcome, SessionSignature},
        requirements::{RequiredParties, build_signing_job},
        test_support::{MockAppliance, sign_message},
    },
    store::{SessionPhase, SessionRecord, TerminalState},
};

/// A P3+ key with one session.
struct Harness {
    appliance: MockAppliance,
    state: CommitteeState,
    committee: Committee,
    session: SessionRecord,
    messages: &'static [&'static str],
    leader: Fingerprint,
    follower: Fingerprint,
}

impl Harness {
    fn new() -> Self {
        let appliance = MockAppliance::new(Profile::P3);
        let committee = RequiredParties::for_signing(&appliance.key).committee.unwrap();
        let [leader, follower] = committee.mac_key_holders;
        let session = appliance.build_session(0);
        let state = CommitteeState::default();
        Self { appliance, state, committee, session, messages: &["message"], leader, follower }
    }

    fn select_recipients(&mut self, session: &SessionRecord) -> Result<Recipients, DeferralReason> {
        let MockAppliance { key, network, charter, now, .. } = &self.appliance;
        let connections = &network.connections;
        self.state.select_recipients(
            session,
            key,
            self.committee,
            connections,
            charter,
            now.instant,
        )
    }

    /// Does what a poll does for the session, and returns the recipients.
    fn dispatch_session(&mut self) -> Recipients {
        let recipients = self.select_recipients(&self.session.clone()).unwrap();
        let request = self.appliance.build_request(self.messages);
        let MockAppliance { key, network, charter, .. } = &mut self.appliance;
        let job = build_signing_job(key, request, charter.hash());
        self.state.send_job(self.session.id, key, job, &recipients, &mut network.connections);
        recipients
    }

    fn report_progress(&mut self, sender: Fingerprint, progress: Progress) -> ReportEffects {
        let MockAppliance { charter, now, .. } = &self.appliance;
        let sender = Party::Daemon(sender);
        self.state.handle_progress(self.session.id, sender, progress, charter, *now).unwrap()
    }

    fn report_signature(
        &mut self,
        sender: Fingerprint,
        item: usize,
        signature: &Bytes,
    ) -> ReportEffects {
        let signers = self.appliance.members.clone();
        self.report_progress(
            sender,
            Progress::Signed { item, signature: signature.clone(), signers },
        )
    }

    fn drain_commands(&mut self, daemon: Fingerprint) -> Vec<HostCommand> {
        self.appliance.network.drain_commands(Party::Daemon(daemon))
    }
}

fn get_job_effect(effects: ReportEffects) -> Option<JobEffect> {
    effects.job.map(|(effect, _)| effect)
}

#[test]
fn sends_a_ready_session_once_to_the_committee_and_the_members() {
    let mut harness = Harness::new();
    harness.dispatch_session();
    assert!(harness.dispatch_session().is_empty());
    for party in harness.committee.to_parties() {
        let commands = harness.appliance.network.drain_commands(party);
        assert!(matches!(commands[..], [HostCommand::Sign(_)]));
    }
    for member in harness.appliance.members.clone() {
        assert!(matches!(harness.drain_commands(member)[..], [HostCommand::SendInputShare(_)]));
    }
}

#[test]
fn retries_with_backoff_only_the_members_without_an_input_share() {
    let mut harness = Harness::new();
    harness.dispatch_session();
    let members = harness.appliance.members.clone();
    harness.report_progress(harness.leader, Progress::InputsReceived(vec![members[0]]));
    for delay_seconds in [1, 2, 4, 8, 16, 30, 30] {
        harness.appliance.advance_clock(Duration::from_millis(1000 * delay_seconds - 1));
        assert!(harness.dispatch_session().is_empty());
        harness.appliance.advance_clock(Duration::from_millis(1));
        let expected = Recipients { includes_committee: true, members: members[1..].into() };
        assert_eq!(harness.dispatch_session(), expected);
    }
}

#[test]
fn requests_all_input_shares_again_after_a_party_reconnects() {
    let mut harness = Harness::new();
    harness.dispatch_session();
    let members = harness.appliance.members.clone();
    harness.report_progress(harness.leader, Progress::InputsReceived(vec![members[0]]));
    harness.appliance.network.connect_daemon(harness.follower);
    assert_eq!(harness.dispatch_session(), Recipients { includes_committee: true, members });
}

#[test]
fn defers_a_session_while_a_party_is_offline() {
    let mut harness = Harness::new();
    harness.appliance.network.disconnect_daemon(harness.follower);
    let result = harness.select_recipients(&harness.session.clone());
    assert_eq!(result, Err(DeferralReason::CommitteeUnavailable));
}

#[test]
fn reserves_capacity_for_ready_sessions_and_other_keys() {
    let mut harness = Harness::new();
    let mut admit_session = |number, phase: &SessionPhase| {
        let session =
            SessionRecord { phase: phase.clone(), ..harness.appliance.build_session(number) };
        harness.select_recipients(&session).is_ok()
    };
    let waiting = SessionPhase::AwaitingApproval { unmet_rules: "an approval".into() };
    let waiting_count = (0..MAX_LOAD).take_while(|&number| admit_session(number, &waiting)).count();
    let ready_count = (waiting_count..MAX_LOAD)
        .take_while(|&number| admit_session(number, &SessionPhase::Ready))
        .count();
    // Each session has a load of 11, and counts twice against its own key.
    assert_eq!(waiting_count, 279);
    assert_eq!(waiting_count + ready_count, 372);
    assert!(harness.state.has_backlog);
}

#[test]
fn ignores_reports_outside_the_sender_role() {
    let mut harness = Harness::new();
    harness.dispatch_session();
    let members = harness.appliance.members.clone();
    for (sender, progress) in [
        (harness.follower, Progress::InputsReceived(members.clone())),
        (harness.leader, Progress::Withheld(Refusal::Denied)),
        (members[0], Progress::InvalidInput(members[1])),
        (members[0], Progress::Refused(Refusal::Denied)),
    ] {
        assert_eq!(get_job_effect(harness.report_progress(sender, progress)), None);
    }
    let status = harness.state.get_status(harness.session.id).unwrap();
    assert!(status.responded.is_empty());
    assert!(status.exclusions.is_empty());
    assert!(status.party_exclusions.is_empty());
}

#[test]
fn excludes_a_suspect_until_it_reconnects() {
    let mut harness = Harness::new();
    harness.dispatch_session();
    let suspect = harness.appliance.members[0];
    let first = harness.report_progress(harness.follower, Progress::InvalidInput(suspect));
    assert!(matches!(get_job_effect(first), Some(JobEffect::RecordSuspect { .. })));
    let second = harness.report_progress(harness.leader, Progress::InvalidInput(suspect));
    assert_eq!(get_job_effect(second), None);

    harness.appliance.advance_clock(Duration::from_secs(1));
    assert!(!harness.dispatch_session().members.contains(&suspect));
    harness.appliance.network.connect_daemon(suspect);
    assert_eq!(harness.dispatch_session().members, [suspect]);
}

#[test]
fn rejects_a_session_once_too_many_members_refuse() {
    let mut harness = Harness::new();
    harness.dispatch_session();
    let members = harness.appliance.members.clone();
    let mut report_refusal = |member| {
        get_job_effect(harness.report_progress(member, Progress::Withheld(Refusal::Denied)))
    };
    assert_eq!(report_refusal(members[0]), None);
    assert!(matches!(
        report_refusal(members[1]),
        Some(JobEffect::StoreOutcome(JobOutcome::Terminated(TerminalState::Rejected(_))))
    ));
}

#[test]
fn reevaluates_the_rules_once_when_a_party_disputes_them() {
    let mut harness = Harness::new();
    harness.dispatch_session();
    for expected in [Some(JobEffect::ReevaluateRules), None] {
        let progress = Progress::Refused(Refusal::NotApproved);
        assert_eq!(get_job_effect(harness.report_progress(harness.leader, progress)), expected);
    }
}

#[test]
fn refuses_signatures_from_a_party_after_an_invalid_one() {
    let mut harness = Harness::new();
    harness.dispatch_session();
    let signature = sign_message("message");
    for reported in [&sign_message("another message"), &signature] {
        let effects = harness.report_signature(harness.leader, 0, reported);
        assert!(effects.job.is_none() && effects.release.is_none());
    }
    let effects = harness.report_signature(harness.follower, 0, &signature);
    assert_eq!(effects.release, None);
    let signers = harness.appliance.members[..2].into();
    let expected = JobOutcome::Completed(SessionSignature { bytes: signature, signers });
    assert_eq!(get_job_effect(effects), Some(JobEffect::StoreOutcome(expected)));
}

#[test]
fn logs_each_batch_item_once_and_concatenates_them_in_order() {
    let mut harness = Harness { messages: &["first", "second"], ..Harness::new() };
    harness.dispatch_session();
    let signatures = ["first", "second"].map(sign_message);
    let effects = harness.report_signature(harness.leader, 1, &signatures[1]);
    assert!(matches!(effects.release, Some(ReleaseEffect::Log(_))));
    assert!(effects.job.is_none());
    assert_eq!(harness.report_signature(harness.follower, 1, &signatures[1]).release, None);

    let effect = get_job_effect(harness.report_signature(harness.leader, 0, &signatures[0]));
    let Some(JobEffect::StoreOutcome(JobOutcome::Completed(signature))) = effect else {
        panic!("expected a completed session, found {effect:?}");
    };
    assert_eq!(signature.bytes, signatures.concat());
}

#[test]
fn verifies_only_unknown_signatures_after_the_session_ends() {
    let mut harness = Harness::new();
    harness.dispatch_session();
    let signature = sign_message("message");
    harness.report_signature(harness.leader, 0, &signature);
    harness.state.cancel_job(harness.session.id, &mut harness.appliance.network.connections);
    assert_eq!(harness.report_signature(harness.follower, 0, &signature).release, None);

    let unknown = Bytes::from_static(b"unknown");
    let query_count = (0..100)
        .filter_map(|_| harness.report_signature(harness.follower, 0, &unknown).release)
        .filter(|effect| matches!(effect, ReleaseEffect::VerifyAndLog(_)))
        .count();
    assert_eq!(query_count, 20);
}

#[test]
fn cancels_jobs_and_requests_a_new_pool_when_the_key_changes() {
    let mut harness = Harness::new();
    harness.dispatch_session();
    harness.drain_commands(harness.leader);
    let MockAppliance { key, network, charter, .. } = &mut harness.appliance;
    harness.state.replace_key(key.id, Some(key), &mut network.connections, charter.hash());
    let commands = harness.drain_commands(harness.leader);
    assert!(matches!(commands[..], [HostCommand::RemoveJob(_), HostCommand::PreparePool(_)]));
}

#[test]
fn accepts_a_pool_size_only_from_the_leader() {
    let Harness { appliance, mut state, committee, leader, follower, .. } = Harness::new();
    let key = &appliance.key;
    state.pools.mark_used(key, committee);
    for (sender, expected_count) in [(follower, 0), (leader, 3)] {
        state.pools.set_size(
            Party::Daemon(sender),
            key.record.compute_hash(),
            3 * ATTEMPTS_PER_SIGNATURE,
        );
        assert_eq!(state.pools.count_ready_signatures(key.id), expected_count);
    }
}
