use manyseal_charter::{
    CharterTerms,
    fixture::{Authenticator, Fixture, parse_name},
};
use manyseal_identity::{Digest, Passkey, Proof, RequestId, Statement};

const ORIGIN: &str = "https://seal.example.com";
const STATEMENT: Statement<'_> =
    Statement::Approval { request: RequestId([1; 32]), reason: "fine" };

fn verify_modified_assertion(corrupt: impl FnOnce(&mut Authenticator)) -> bool {
    let (mut authenticator, passkey) = Authenticator::register_passkey(ORIGIN, false);
    corrupt(&mut authenticator);
    passkey.verify_proof(STATEMENT, &authenticator.create_proof(STATEMENT))
}

#[test]
fn accepts_assertion_with_extra_client_data_fields() {
    assert!(verify_modified_assertion(|_| ()));
    assert!(verify_modified_assertion(
        |authenticator| authenticator.client_data["other_keys_can_be_added_here"] = "yes".into()
    ));
}

#[test]
fn refuses_an_assertion_without_user_verification_or_presence() {
    assert!(!verify_modified_assertion(|authenticator| authenticator.flags = 0b001));
    assert!(!verify_modified_assertion(|authenticator| authenticator.flags = 0b100));
}

#[test]
fn refuses_an_assertion_from_another_origin_or_a_frame() {
    assert!(!verify_modified_assertion(|authenticator| authenticator.client_data["origin"] =
        "https://seal.example.com:8443".into()));
    assert!(!verify_modified_assertion(
        |authenticator| authenticator.client_data["crossOrigin"] = true.into()
    ));
    assert!(!verify_modified_assertion(
        |authenticator| authenticator.relying_party = "example.com".into()
    ));
}

#[test]
fn refuses_registration_response_as_assertion() {
    assert!(!verify_modified_assertion(
        |authenticator| authenticator.client_data["type"] = "webauthn.create".into()
    ));
}

#[test]
fn refuses_an_assertion_by_another_key() {
    assert!(!verify_modified_assertion(
        |authenticator| authenticator.key = Authenticator::register_passkey(ORIGIN, false).0.key
    ));
}

#[test]
fn refuses_assertion_for_another_request_vote_or_reason() {
    let (authenticator, passkey) = Authenticator::register_passkey(ORIGIN, false);
    for other in [
        Statement::Approval { request: RequestId([2; 32]), reason: "fine" },
        Statement::Rejection { request: RequestId([1; 32]), reason: "fine" },
        Statement::Approval { request: RequestId([1; 32]), reason: "" },
        Statement::SignIn { origin: ORIGIN, nonce: Digest([1; 32]) },
    ] {
        assert!(!passkey.verify_proof(STATEMENT, &authenticator.create_proof(other)));
    }
}

#[test]
fn refuses_passkey_signature_without_webauthn_assertion() {
    let (authenticator, passkey) = Authenticator::register_passkey(ORIGIN, false);
    let key_file_proof = Proof::from_key_file(&authenticator.key, STATEMENT);
    assert!(!passkey.verify_proof(STATEMENT, &key_file_proof));
    assert!(Passkey { in_browser: true, ..passkey }.verify_proof(STATEMENT, &key_file_proof));
}

fn get_validation_error(change: impl FnOnce(&mut CharterTerms)) -> String {
    let mut terms = Fixture::without_enclave(2).charter.create_next_terms();
    change(&mut terms);
    terms.to_document().unwrap_err().to_string()
}

fn add_passkey(terms: &mut CharterTerms, approver: &str, passkey: Passkey) {
    terms.approvers.get_mut(approver).unwrap().passkeys.push(passkey);
}

#[test]
fn refuses_one_passkey_for_two_approvers() {
    let (_, passkey) = Authenticator::register_passkey(ORIGIN, false);
    let add_to_both = |terms: &mut CharterTerms| {
        ["approver-1", "approver-2"]
            .iter()
            .for_each(|approver| add_passkey(terms, approver, passkey.clone()))
    };
    assert!(get_validation_error(add_to_both).contains("have the same key"));
}

#[test]
fn refuses_browser_stored_key_outside_demo() {
    let passkey = Passkey { in_browser: true, ..Authenticator::register_passkey(ORIGIN, false).1 };
    assert!(
        get_validation_error(|terms| add_passkey(terms, "approver-1", passkey))
            .contains("only the demo")
    );
}

#[test]
fn refuses_daemon_passkey_with_remote_origin() {
    let problem = get_validation_error(|terms| {
        terms.approvers.get_mut("approver-1").unwrap().daemon = Some(parse_name("member-1"));
        add_passkey(terms, "approver-1", Authenticator::register_passkey(ORIGIN, true).1);
    });
    assert!(problem.contains("no daemon on localhost"));
}

#[test]
fn refuses_origin_with_plain_http_or_newline() {
    for origin in ["http://seal.example.com", "https://a.example\n+ Member x"] {
        let passkey = Authenticator::register_passkey(origin, false).1;
        assert!(
            get_validation_error(|terms| add_passkey(terms, "approver-1", passkey))
                .contains("neither https nor localhost")
        );
    }
}

#[test]
fn refuses_group_named_after_an_approver() {
    let add_group = |terms: &mut CharterTerms| {
        _ = terms.approvers.get_mut("approver-1").unwrap().groups.insert(parse_name("approver-2"))
    };
    assert!(get_validation_error(add_group).contains("a group with the name of an approver"));
}
