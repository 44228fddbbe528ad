//! Tests of acknowledgement verification, and of the count that makes a change effective.

use manyseal_charter::{
    Acknowledgement, AcknowledgementQuorum, Confirmation, StoredChange, fixture::Fixture,
};
use manyseal_identity::{RecordHash, SigningKey};

const CHANGE: StoredChange = StoredChange::Retirement(RecordHash([7; 32]));

/// Counts `acknowledgements` for a 3-of-5 key whose committee has the first `party_count` parties.
fn count_acknowledgements(
    fixture: &Fixture,
    party_count: usize,
    acknowledgements: &[Acknowledgement],
) -> Confirmation {
    let quorum = AcknowledgementQuorum {
        members: fixture.members.iter().map(SigningKey::fingerprint).collect(),
        threshold: 3,
        blocking_parties: fixture.parties[..party_count]
            .iter()
            .map(SigningKey::fingerprint)
            .collect(),
        ..AcknowledgementQuorum::default()
    };
    quorum.verify_and_count(acknowledgements, |change| change == CHANGE, &fixture.charter)
}

fn sign_acknowledgements(daemons: &[SigningKey]) -> Vec<Acknowledgement> {
    daemons.iter().map(|daemon| CHANGE.sign_acknowledgement(daemon)).collect()
}

#[test]
fn confirms_change_once_fewer_than_t_members_are_missing() {
    let fixture = Fixture::without_enclave(5);
    let tolerated_faults = (0..=5).map(|n| {
        count_acknowledgements(&fixture, 0, &sign_acknowledgements(&fixture.members[..n]))
            .tolerated_faults
    });
    assert_eq!(Vec::from_iter(tolerated_faults), [None, None, None, Some(0), Some(1), Some(2)]);
}

#[test]
fn confirms_change_with_one_committee_party_but_not_other_parties() {
    let fixture = Fixture::without_enclave(5);
    let tolerated_faults = [0..1, 0..2, 2..3].map(|parties| {
        count_acknowledgements(&fixture, 2, &sign_acknowledgements(&fixture.parties[parties]))
            .tolerated_faults
    });
    assert_eq!(tolerated_faults, [Some(0), Some(1), None]);
}

#[test]
fn refuses_duplicate_relabelled_or_mismatched_acknowledgement() {
    let fixture = Fixture::without_enclave(5);
    let valid = CHANGE.sign_acknowledgement(&fixture.members[0]);
    let erasure = StoredChange::Erasure(CHANGE.get_subject_hash().into())
        .sign_acknowledgement(&fixture.members[2]);
    let acknowledgements = [
        valid.clone(),
        CHANGE.sign_acknowledgement(&fixture.members[0]),
        Acknowledgement { daemon: fixture.members[1].fingerprint(), ..valid },
        erasure.clone(),
        Acknowledgement { change: CHANGE, ..erasure },
        CHANGE.sign_acknowledgement(&fixture.administrators[0]),
    ];
    let confirmation = count_acknowledgements(&fixture, 0, &acknowledgements);
    assert_eq!(confirmation.acknowledged, ["member-1"]);
    assert!(confirmation.to_string().contains("Missing: member-2, member-3, member-4, member-5."));
}

#[test]
fn confirms_amendment_only_with_at_most_one_member_missing() {
    let fixture = Fixture::without_enclave(5);
    let quorum = AcknowledgementQuorum::for_amendment(&fixture.charter);
    let is_effective = [3, 4].map(|member_count| {
        let daemons = [&fixture.members[..member_count], &fixture.parties].concat();
        quorum
            .verify_and_count(&sign_acknowledgements(&daemons), |_| true, &fixture.charter)
            .is_effective()
    });
    assert_eq!(is_effective, [false, true]);
}
