use jiff::SignedDuration;
use manyseal_charter::{
    AdmittedRequest, Charter, CharterTerms, Document, MAX_CLOCK_SKEW, MAX_WINDOW, Payload,
    Proposal, Refusal, Request, RequestParams,
    fixture::{Fixture, parse_name},
};
use manyseal_identity::{Algorithm, KeyId, SigningKey};
use manyseal_mldsa::Level;

const KEY: KeyId = KeyId([7; 32]);
const SECOND: SignedDuration = SignedDuration::from_secs(1);

struct AdmissionInput {
    fixture: Fixture,
    params: RequestParams,
    requester_index: usize,
    policy: &'static str,
}

fn admit_modified_request(
    change: impl FnOnce(&mut AdmissionInput),
) -> Result<AdmittedRequest, Refusal> {
    let fixture = Fixture::without_enclave(3);
    let params = fixture.build_request_params(KEY, Payload::Mu([1; 64]));
    let mut input = AdmissionInput { fixture, params, requester_index: 0, policy: "open" };
    change(&mut input);
    let signed = input.params.sign_request(&input.fixture.requesters[input.requester_index]);
    let request = Request::parse(signed.body).unwrap();
    input.fixture.charter.admit_request(
        &request,
        &signed.signature,
        KEY,
        &parse_name(input.policy),
        input.fixture.now,
    )
}

#[test]
fn admits_a_request_until_its_window_closes() {
    let mut expires_at = None;
    let authorized =
        admit_modified_request(|input| expires_at = Some(input.params.expires_at)).unwrap();
    assert_eq!(authorized.check_window(expires_at.unwrap() - SECOND), Ok(()));
    assert!(matches!(authorized.check_window(expires_at.unwrap()), Err(Refusal::Expired { .. })));
}

#[test]
fn refuses_an_unknown_requester() {
    let refusal =
        admit_modified_request(|input| input.params.requester = parse_name("administrator-1"))
            .unwrap_err();
    assert_eq!(refusal, Refusal::UnknownRequester);
}

#[test]
fn refuses_another_requesters_signature() {
    assert_eq!(
        admit_modified_request(|input| input.requester_index = 1).unwrap_err(),
        Refusal::BadSignature
    );
}

#[test]
fn refuses_a_requester_that_the_policy_does_not_list() {
    let refusal = admit_modified_request(|input| {
        (input.params.requester, input.requester_index) = (parse_name("requester-2"), 1)
    });
    assert_eq!(refusal.unwrap_err(), Refusal::RequesterNotAllowed);
}

#[test]
fn refuses_a_request_for_another_key() {
    assert_eq!(
        admit_modified_request(|input| input.params.key.0[0] ^= 1).unwrap_err(),
        Refusal::UnknownKey
    );
}

#[test]
fn refuses_mu_unless_the_policy_allows_it() {
    assert_eq!(
        admit_modified_request(|input| input.policy = "strict").unwrap_err(),
        Refusal::MuNotAllowed
    );
}

#[test]
fn refuses_a_key_whose_policy_is_not_in_the_charter() {
    assert_eq!(
        admit_modified_request(|input| input.policy = "gone").unwrap_err(),
        Refusal::UnknownPolicy
    );
}

#[test]
fn refuses_expired_request_and_reports_both_timestamps() {
    let refusal =
        admit_modified_request(|input| input.params.expires_at = input.fixture.now - SECOND)
            .unwrap_err();
    assert_eq!(
        refusal.to_string(),
        "`expires_at` is 2030-03-17T17:46:39Z, and the clock here reads 2030-03-17T17:46:40.000Z"
    );
}

#[test]
fn refuses_a_window_over_seven_days() {
    assert!(
        admit_modified_request(|input| input.params.expires_at = input.fixture.now + MAX_WINDOW)
            .is_ok()
    );
    let refusal = admit_modified_request(|input| {
        input.params.expires_at = input.fixture.now + MAX_WINDOW + SECOND
    });
    assert!(matches!(refusal, Err(Refusal::WindowTooLong { .. })));
}

/// Checks a request for which `issued_at`, `expires_at` and `now` are offsets from the fixture's
/// time.
fn check_window(
    issued_at: SignedDuration,
    expires_at: SignedDuration,
    now: SignedDuration,
) -> Result<AdmittedRequest, Refusal> {
    admit_modified_request(|input| {
        input.params.issued_at = Some(input.fixture.now + issued_at);
        input.params.expires_at = input.fixture.now + expires_at;
        input.fixture.now += now;
    })
}

#[test]
fn refuses_a_signed_window_over_seven_days_at_any_time() {
    let zero = SignedDuration::ZERO;
    for now in [-SECOND, zero, SECOND, MAX_WINDOW - SECOND] {
        assert!(check_window(zero, MAX_WINDOW, now).is_ok());
        assert_eq!(
            check_window(zero, MAX_WINDOW + SECOND, now).unwrap_err().to_string(),
            "`expires_at` is 2030-03-24T17:46:41Z, and must be within the 7 days after `issued_at`, \
             which is 2030-03-17T17:46:40Z"
        );
    }
    assert!(matches!(check_window(SECOND, SECOND, zero), Err(Refusal::InvalidWindow { .. })));
}

#[test]
fn refuses_an_issue_time_beyond_the_clock_skew_in_every_round() {
    let (zero, hour) = (SignedDuration::ZERO, SignedDuration::from_hours(1));
    assert_eq!(
        check_window(MAX_CLOCK_SKEW + SECOND, hour, zero).unwrap_err().to_string(),
        "`issued_at` is 2030-03-17T17:51:41Z, over 5 minutes after the clock here, \
         which reads 2030-03-17T17:46:40.000Z"
    );
    let admitted = check_window(MAX_CLOCK_SKEW, hour, zero).unwrap();
    let earlier = "2030-03-17T17:46:39Z".parse().unwrap();
    assert!(matches!(admitted.check_window(earlier), Err(Refusal::IssuedInFuture { .. })));
}

#[test]
fn refuses_requests_under_an_expired_charter() {
    let refusal = admit_modified_request(|input| {
        input.fixture.now = input.fixture.charter.expires_at;
        input.params.expires_at = input.fixture.now + SECOND;
    });
    assert!(matches!(refusal, Err(Refusal::CharterExpired { .. })));
}

fn approve_modified_proposal(
    change: impl FnOnce(&mut Proposal),
    tamper: impl FnOnce(&mut Document, &Fixture),
) -> Result<(), Refusal> {
    let fixture = Fixture::without_enclave(3);
    let mut proposal = fixture.build_proposal(Level::MlDsa65, 2);
    change(&mut proposal);
    let mut document = fixture.endorse_proposal(&proposal);
    tamper(&mut document, &fixture);
    fixture.charter.approve_proposal(&document, fixture.now).map(drop)
}

#[test]
fn refuses_a_proposal_without_a_quorum_of_distinct_administrators() {
    assert_eq!(approve_modified_proposal(|_| (), |_, _| ()), Ok(()));
    let no_quorum = Err(Refusal::NoQuorum { endorsed: 1, quorum: 2 });
    assert_eq!(
        approve_modified_proposal(|_| (), |d, _| d.endorsements[1] = d.endorsements[0].clone()),
        no_quorum
    );
    assert_eq!(
        approve_modified_proposal(|_| (), |d, _| d.endorsements[1].signature.0[0] ^= 1),
        no_quorum
    );
    let endorse_as_member = |document: &mut Document, fixture: &Fixture| {
        document.endorsements.pop();
        document.add_endorsement(&fixture.members[0]);
    };
    assert_eq!(approve_modified_proposal(|_| (), endorse_as_member), no_quorum);
}

#[test]
fn refuses_a_proposal_that_was_changed_after_endorsement() {
    let refusal = approve_modified_proposal(|_| (), |document, _| document.body.0.push(b' '));
    assert_eq!(refusal, Err(Refusal::NoQuorum { endorsed: 0, quorum: 2 }));
}

#[test]
fn refuses_proposal_that_mismatches_the_charter() {
    assert_eq!(
        approve_modified_proposal(|p| p.charter.0[0] ^= 1, |_, _| ()),
        Err(Refusal::CharterMismatch)
    );
    assert_eq!(
        approve_modified_proposal(|p| p.members[2].key.0[0] ^= 1, |_, _| ()),
        Err(Refusal::UnknownMember)
    );
    assert_eq!(
        approve_modified_proposal(|p| p.policy = parse_name("gone"), |_, _| ()),
        Err(Refusal::UnknownPolicy)
    );
    let expired =
        approve_modified_proposal(|p| p.expires_at -= SignedDuration::from_hours(1), |_, _| ());
    assert!(matches!(expired, Err(Refusal::Expired { .. })));
}

#[test]
fn refuses_invalid_threshold_or_participants() {
    let fixture = Fixture::without_enclave(3);
    let changes: [fn(&mut Proposal); 5] = [
        |p| p.threshold = 1,
        |p| p.threshold = 4,
        |p| p.members[0].index = 0,
        |p| p.members[0].index = 2,
        |p| p.members[0].key = p.members[1].key,
    ];
    for change in changes {
        let mut proposal = fixture.build_proposal(Level::MlDsa65, 2);
        let mut document = fixture.endorse_proposal(&proposal);
        change(&mut proposal);
        document.body.0 = serde_json::to_vec(&proposal).unwrap();
        fixture
            .administrators
            .iter()
            .for_each(|administrator| document.add_endorsement(administrator));
        assert_eq!(
            fixture.charter.approve_proposal(&document, fixture.now).unwrap_err(),
            Refusal::Malformed
        );
    }
}

#[test]
fn refuses_a_charter_without_its_own_quorum() {
    let mut document = Fixture::without_enclave(2).document;
    document.endorsements.pop();
    assert!(Charter::from_document(&document).unwrap_err().to_string().starts_with("1 of the 2"));
}

#[test]
fn refuses_invalid_charter_terms() {
    let fixture = Fixture::without_enclave(2);
    let get_validation_error = |change: fn(&mut CharterTerms)| {
        let mut terms = CharterTerms::clone(&fixture.charter);
        change(&mut terms);
        terms.to_document().unwrap_err().to_string()
    };
    assert!(get_validation_error(|t| t.quorum = 0).contains("`quorum`"));
    assert!(get_validation_error(|t| t.quorum = 4).contains("`quorum`"));
    assert!(get_validation_error(|t| t.enclave.measurements.clear()).contains("measurement"));
    assert!(get_validation_error(|t| t.requesters.clear()).contains("not in `requesters`"));
    let duplicate_key_error = get_validation_error(|t| {
        drop(t.members.insert(parse_name("twin"), t.members["member-1"].clone()))
    });
    assert_eq!(duplicate_key_error, "`member-1` and `twin` have the same key");
    let classical_key_error = get_validation_error(|t| {
        let key = SigningKey::new_random(Algorithm::Ed25519);
        t.members.insert(parse_name("old"), key.verifying_key().clone());
    });
    assert!(classical_key_error.contains("not an ML-DSA key"));
}

#[test]
fn preserves_charter_hash_with_byte_order_mark_and_crlf() {
    let fixture = Fixture::without_enclave(2);
    let saved = format!("\u{feff}{}", fixture.document.to_json().replace('\n', "\r\n"));
    let charter = Charter::from_json(saved).unwrap();
    assert_eq!(charter.hash(), fixture.charter.hash());
}

#[test]
fn refuses_amendment_that_is_not_the_direct_successor() {
    let fixture = Fixture::without_enclave(2);
    let (first, amendment) =
        (&fixture.charter, fixture.build_amendment(&fixture.charter, |terms| terms.quorum = 1));
    let second = first.apply_amendment(&amendment).unwrap();
    let skipping = fixture.build_amendment(first, |terms| terms.version = 3);
    let forking = fixture.build_amendment(first, |terms| terms.version = 3);
    for (charter, document) in [
        (&second, &amendment),
        (&second, &fixture.document),
        (first, &skipping),
        (&second, &forking),
    ] {
        assert!(
            charter.apply_amendment(document).unwrap_err().to_string().contains("does not follow")
        );
    }
}

#[test]
fn refuses_an_amendment_without_both_the_old_quorum_and_the_new() {
    let (fixture, new_administrator) =
        (Fixture::without_enclave(2), SigningKey::new_random(Algorithm::MlDsa65));
    let mut amendment = fixture.build_amendment(&fixture.charter, |terms| {
        (terms.quorum, terms.administrators) =
            (1, [(parse_name("new"), new_administrator.verifying_key().clone())].into());
    });
    assert!(
        fixture
            .charter
            .apply_amendment(&amendment)
            .unwrap_err()
            .to_string()
            .starts_with("0 of the 1")
    );
    amendment.add_endorsement(&new_administrator);
    assert_eq!(fixture.charter.apply_amendment(&amendment).unwrap().version, 2);
    amendment.endorsements.remove(0);
    assert!(
        fixture
            .charter
            .apply_amendment(&amendment)
            .unwrap_err()
            .to_string()
            .starts_with("under version 1, 1 of the 2")
    );
}

#[test]
fn refuses_amendment_that_adds_a_test_root() {
    let fixture = Fixture::without_enclave(2);
    let root = Some(manyseal_identity::base64::Base64(vec![1]));
    let amendment =
        fixture.build_amendment(&fixture.charter, |terms| terms.enclave.test_root = root);
    assert!(
        fixture.charter.apply_amendment(&amendment).unwrap_err().to_string().contains("test root")
    );
}
