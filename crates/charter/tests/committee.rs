use manyseal_charter::{
    Committee,
    Profile::{self, P1, P2, P3},
    Proposal, Refusal, Scheme,
    fixture::{Fixture, parse_name},
};
use manyseal_mldsa::Level::MlDsa65;

#[test]
fn validates_committee_for_each_profile() {
    let fixture = Fixture::without_enclave(3);
    let [p3, p2] = [P3, P2].map(|profile| {
        fixture.build_proposal_with_profile(profile, MlDsa65, 2).scheme.committee().unwrap()
    });
    let get_validation_error = |profile: Profile, committee, threshold| {
        let document = Scheme::from_fields(profile, committee).and_then(|scheme| {
            Proposal { scheme, ..fixture.build_proposal(MlDsa65, threshold) }.to_document()
        });
        document.err().map_or(String::new(), |error| error.to_string())
    };
    for (profile, committee, threshold, expected) in [
        (P1, None, 2, ""),
        (P3, Some(p3), 3, ""),
        (P2, Some(p2), 2, ""),
        (P1, Some(p3), 2, "a P1 key has no committee"),
        (P3, None, 2, "a P3+ or P2 key needs a committee"),
        (
            P3,
            Some(Committee { third_daemon: Some(p3.mac_key_holders[0]), ..p3 }),
            2,
            "the committee lists a party twice",
        ),
        (
            P3,
            Some(Committee { third_daemon: p2.third_daemon, ..p3 }),
            2,
            "no party of a P3+ committee may hold a share",
        ),
        (P2, Some(p2), 3, "a P2 key is 2 of 3"),
        (P2, Some(Committee { third_daemon: None, ..p2 }), 2, "a P2 key is 2 of 3"),
    ] {
        let actual = get_validation_error(profile, committee, threshold);
        assert!(
            actual.starts_with(expected) && actual.is_empty() == expected.is_empty(),
            "{actual}"
        );
    }
}

#[test]
fn refuses_to_parse_profile_that_does_not_match_committee() {
    let fixture = Fixture::without_enclave(3);
    for (profile, claimed_profile, expected) in
        [(P3, "p1", "a P1 key has no committee"), (P1, "p3", "a P3+ or P2 key needs a committee")]
    {
        let proposal = fixture.build_proposal_with_profile(profile, MlDsa65, 2);
        let mut document = proposal.to_document().unwrap();
        let mut json: serde_json::Value = serde_json::from_slice(&document.body.0).unwrap();
        json["profile"] = claimed_profile.into();
        document.body.0 = json.to_string().into();
        assert_eq!(Proposal::from_document(&document).unwrap_err().to_string(), expected);
    }
}

#[test]
fn refuses_party_that_charter_lists_only_as_member() {
    let fixture = Fixture::without_enclave(4);
    let mut proposal = fixture.build_proposal_with_profile(P3, MlDsa65, 2);
    assert!(
        fixture.charter.approve_proposal(&fixture.endorse_proposal(&proposal), fixture.now).is_ok()
    );
    let third = proposal.members.pop().map(|participant| participant.key);
    proposal.scheme =
        Scheme::P3(Committee { third_daemon: third, ..proposal.scheme.committee().unwrap() });
    let result =
        fixture.charter.approve_proposal(&fixture.endorse_proposal(&proposal), fixture.now);
    assert_eq!(result.err(), Some(Refusal::UnknownParty));
}

#[test]
fn refuses_key_or_name_listed_as_member_and_party() {
    let fixture = Fixture::without_enclave(2);
    for (party, key, problem) in [
        ("twin", &fixture.members[0], "the same key"),
        ("member-1", &fixture.approvers[0], "in both"),
    ] {
        let mut terms = fixture.charter.create_next_terms();
        terms.parties.insert(parse_name(party), key.verifying_key().clone());
        assert!(terms.to_document().unwrap_err().to_string().contains(problem));
    }
}
