use std::time::Duration;

use bytes::Bytes;
use manyseal_charter::{Ceremony, Profile, Proposal, Refusal};
use manyseal_identity::{Fingerprint, Party, base64::Base64};
use manyseal_threshold::committee::{HostCommand, Progress};

use super::{
    job::ReportEffects,
    state::{CeremonyState, Step},
};
use crate::{
    scheduler::{outcome::JobOutcome, test_support::MockAppliance},
    store::{CeremonyRecord, JobState, TerminalState},
};

struct Harness {
    appliance: MockAppliance,
    state: CeremonyState,
}

impl Harness {
    fn new() -> Self {
        Self { appliance: MockAppliance::new(Profile::P1), state: CeremonyState::default() }
    }

    fn build_ceremony(&self, proposal: Proposal) -> CeremonyRecord {
        let document = self.appliance.fixture.endorse_proposal(&proposal);
        CeremonyRecord {
            id: document.proposal_id(),
            document,
            state: JobState::Pending,
            reason: None,
            key_id: proposal.get_key_id(),
            created_at: self.appliance.now.timestamp,
            expires_at: proposal.expires_at,
            encoded_record: None,
            certificate: Vec::new(),
            proposal,
        }
    }

    fn build_generation(&self) -> CeremonyRecord {
        self.build_ceremony(self.appliance.proposal.clone())
    }

    fn build_refresh(&self, epoch: u32) -> CeremonyRecord {
        let MockAppliance { key, charter, proposal, .. } = &self.appliance;
        self.build_ceremony(key.record.build_refresh_proposal(
            charter.hash(),
            epoch,
            proposal.expires_at,
        ))
    }

    fn advance_ceremony(&mut self, ceremony: &CeremonyRecord) -> Step {
        let MockAppliance { key, network, charter, now, .. } = &mut self.appliance;
        let key = ceremony.proposal.get_key_id().map(|_| key.clone());
        let connections = &mut network.connections;
        self.state.advance_ceremony(ceremony, key, charter.hash(), connections, now.instant)
    }

    /// Advances `ceremony`, and returns true if that started a run.
    fn try_start_run(&mut self, ceremony: &CeremonyRecord) -> bool {
        matches!(self.advance_ceremony(ceremony), Step::RunStarted)
    }

    fn report_progress(
        &mut self,
        ceremony: &CeremonyRecord,
        sender: Fingerprint,
        progress: Progress,
    ) -> ReportEffects {
        let MockAppliance { charter, now, .. } = &self.appliance;
        self.state.handle_progress(ceremony.id, Party::Daemon(sender), progress, charter, *now)
    }

    /// Reports that the member with `index` has stored its share. Its signature is that index.
    fn confirm_share(&mut self, ceremony: &CeremonyRecord, index: u8) -> ReportEffects {
        let progress = Progress::Stored { record: Bytes::new(), signature: Base64(vec![index]) };
        self.report_progress(ceremony, self.appliance.members[usize::from(index)], progress)
    }

    /// Returns the dealers of the latest reshare that the enclave was sent.
    fn take_dealers(&mut self) -> Vec<Fingerprint> {
        match self.appliance.network.drain_commands(Party::Enclave).pop() {
            Some(HostCommand::Ceremony(run)) => run.previous.unwrap().dealers,
            other => panic!("expected a ceremony, found {other:?}"),
        }
    }
}

#[test]
fn starts_a_run_only_when_every_member_is_online() {
    let mut harness = Harness::new();
    let ceremony = harness.build_generation();
    let member = harness.appliance.members[0];
    harness.appliance.network.disconnect_daemon(member);
    assert!(!harness.try_start_run(&ceremony));
    assert!(harness.state.list_lease_subjects().is_empty());
    harness.appliance.network.connect_daemon(member);
    assert!(harness.try_start_run(&ceremony));
    assert_eq!(harness.state.list_lease_subjects(), [ceremony.id.to_digest()]);
}

#[test]
fn restarts_a_run_when_a_member_reconnects() {
    let mut harness = Harness::new();
    let ceremony = harness.build_generation();
    assert!(harness.try_start_run(&ceremony));
    assert!(!harness.try_start_run(&ceremony));
    harness.appliance.network.connect_daemon(harness.appliance.members[0]);
    assert!(harness.try_start_run(&ceremony));
}

#[test]
fn doubles_the_timeout_of_each_run() {
    let mut harness = Harness::new();
    let ceremony = harness.build_generation();
    assert!(harness.try_start_run(&ceremony));
    for timeout_seconds in [20, 40, 80] {
        harness.appliance.advance_clock(Duration::from_secs(timeout_seconds - 1));
        assert!(!harness.try_start_run(&ceremony));
        harness.appliance.advance_clock(Duration::from_secs(1));
        assert!(harness.try_start_run(&ceremony));
    }
}

#[test]
fn fails_when_only_some_members_store_a_share() {
    let mut harness = Harness::new();
    let ceremony = harness.build_generation();
    harness.try_start_run(&ceremony);
    harness.confirm_share(&ceremony, 0);
    harness.appliance.advance_clock(Duration::from_secs(4));
    assert!(matches!(harness.advance_ceremony(&ceremony), Step::Wait));
    harness.appliance.advance_clock(Duration::from_secs(1));
    let step = harness.advance_ceremony(&ceremony);
    assert!(matches!(step, Step::Terminate(TerminalState::Failed(_))));
}

#[test]
fn completes_once_with_the_signatures_in_member_order() {
    let mut harness = Harness::new();
    let ceremony = harness.build_generation();
    harness.try_start_run(&ceremony);
    assert!(harness.confirm_share(&ceremony, 2).outcome.is_none());
    assert!(harness.confirm_share(&ceremony, 0).outcome.is_none());
    let Some(JobOutcome::Completed(signed)) = harness.confirm_share(&ceremony, 1).outcome else {
        panic!("the last confirmation did not complete the ceremony");
    };
    assert_eq!(signed.certificate.0, [0, 1, 2].map(|index| Base64(vec![index])));
    assert_eq!(signed.endorsed_by, Some(ceremony.id));
    assert!(harness.confirm_share(&ceremony, 1).outcome.is_none());
}

#[test]
fn ignores_a_refusal_from_outside_the_run() {
    let mut harness = Harness::new();
    let ceremony = harness.build_generation();
    harness.try_start_run(&ceremony);
    let outsider = harness.appliance.fixture.parties[0].fingerprint();
    let member = harness.appliance.members[0];
    let mut report_refusal = |sender| {
        harness.report_progress(&ceremony, sender, Progress::Refused(Refusal::Denied)).outcome
    };
    assert!(report_refusal(outsider).is_none());
    assert!(matches!(
        report_refusal(member),
        Some(JobOutcome::Terminated(TerminalState::Rejected(_)))
    ));
}

#[test]
fn replaces_refusing_dealers_until_no_spare_remains() {
    let mut harness = Harness::new();
    let ceremony = harness.build_refresh(2);
    harness.try_start_run(&ceremony);
    let refusing = harness.take_dealers()[0];
    let effects =
        harness.report_progress(&ceremony, refusing, Progress::Withheld(Refusal::Storage));
    assert!(effects.needs_poll && effects.outcome.is_none());

    assert!(harness.try_start_run(&ceremony));
    let dealers = harness.take_dealers();
    assert!(!dealers.contains(&refusing));
    let effects =
        harness.report_progress(&ceremony, dealers[0], Progress::Withheld(Refusal::Storage));
    assert!(matches!(effects.outcome, Some(JobOutcome::Terminated(TerminalState::Rejected(_)))));
}

#[test]
fn runs_one_ceremony_for_a_key_at_a_time() {
    let mut harness = Harness::new();
    let first = harness.build_refresh(2);
    let second = harness.build_refresh(3);
    let key = &harness.appliance.key;
    let retire = Ceremony::Retire { key: key.id, record: key.record.compute_hash() };
    let retirement =
        harness.build_ceremony(Proposal { ceremony: retire, ..second.proposal.clone() });
    assert!(harness.try_start_run(&first));
    assert!(!harness.try_start_run(&second));
    assert!(matches!(harness.advance_ceremony(&retirement), Step::Wait));

    harness.state.cancel_job(first.id, &mut harness.appliance.network.connections);
    assert!(matches!(harness.advance_ceremony(&retirement), Step::RetireKey(_)));
    assert!(harness.try_start_run(&second));
}

#[test]
fn refuses_a_proposal_with_a_stale_charter_epoch_or_record() {
    let mut harness = Harness::new();
    let mut ceremonies = [2, 2, 2].map(|epoch| harness.build_refresh(epoch));
    ceremonies[0].proposal.charter = [1; 32].into();
    ceremonies[1].proposal.epoch = 1;
    ceremonies[2].proposal.ceremony =
        Ceremony::Reshare { key: harness.appliance.key.id, record: [1; 32].into() };
    for ceremony in &ceremonies {
        let step = harness.advance_ceremony(ceremony);
        assert!(matches!(step, Step::Terminate(TerminalState::Rejected(_))));
    }
}
