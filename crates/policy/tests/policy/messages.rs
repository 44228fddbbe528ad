//! Tests of the request attributes that rules can access.

use manyseal_charter::{Payload, Refusal};

use crate::{KEY, TestRequest, format_permit_rule};

fn is_allowed(condition: &str, message: &str) -> bool {
    TestRequest::new(&format_permit_rule(condition))
        .with_message(message)
        .authorize_request()
        .is_ok()
}

#[test]
fn refuses_request_under_empty_or_invalid_rules() {
    assert_eq!(TestRequest::new("").get_denial_reason(), "no rule permits anything");
    assert_eq!(TestRequest::new("not Cedar").authorize_request(), Err(Refusal::Denied));
}

#[test]
fn exposes_requester_key_and_context_to_rules() {
    for condition in [
        r#"principal == Requester::"requester-1" && action == Action::"sign""#,
        &format!(r#"resource.key == "{KEY}""#),
        r#"resource.context == "pay" && resource.context_hex == "706179""#,
        r#"resource.format == "text" && resource.size == 2 && resource.text like "h*""#,
        r#"resource.sha256 like "8f434346648f6b96*""#,
    ] {
        assert!(is_allowed(condition, "hi"), "{condition}");
        assert!(!is_allowed(&format!("!({condition})"), "hi"), "{condition}");
    }
}

#[test]
fn compares_numbers_by_value_regardless_of_notation() {
    for amount in ["1000", "1000.0", "1e3"] {
        assert!(is_allowed(
            "resource.fields.amount == 1000",
            &format!(r#"{{"amount": {amount}}}"#)
        ));
    }
    let small = r#"resource.decimals.amount.lessThan(decimal("12.5"))"#;
    let results = ["12", "12.49", "12.5", "13", "0.00001"]
        .map(|n| is_allowed(small, &format!(r#"{{"amount": {n}}}"#)));
    assert_eq!(results, [true, true, false, false, false]);
}

#[test]
fn refuses_ambiguous_json_as_json_and_as_text() {
    let duplicate_key = r#"{"amount": 1, "amount": 1000000}"#;
    for condition in [
        "resource.fields.amount < 10",
        "resource.fields.amount > 10",
        r#"["json", "text"].contains(resource.format)"#,
    ] {
        assert!(!is_allowed(condition, duplicate_key));
    }
}

#[test]
fn refuses_a_message_on_which_a_forbid_cannot_be_evaluated() {
    let rules = format_permit_rule("true")
        + r#"@id("cap") forbid (principal, action, resource) when { resource.fields.amount > 100 };"#;
    assert_eq!(
        TestRequest::new(&rules).with_message(r#"{"amount": 100}"#).authorize_request(),
        Ok(())
    );
    for message in
        [r#"{"amount": "999"}"#, r#"{"amount": 999.5}"#, r#"{"Amount": 999}"#, "amount=999"]
    {
        assert!(
            TestRequest::new(&rules)
                .with_message(message)
                .get_denial_reason()
                .starts_with("rule \"cap\" might forbid it")
        );
    }
}

#[test]
fn refuses_list_containing_value_without_cedar_type() {
    let listed = r#"["a", "null", "0.00001"].containsAll(resource.fields.to)"#;
    let results = [r#"["a"]"#, r#"["a", null]"#, r#"["a", 0.00001]"#]
        .map(|to| is_allowed(listed, &format!(r#"{{"to": {to}}}"#)));
    assert_eq!(results, [true, false, false]);
}

#[test]
fn refuses_to_parse_json_field_as_cedar_entity() {
    let message = r#"{"by": {"__entity": {"type": "Requester", "id": "requester-1"}}}"#;
    assert!(!is_allowed("resource.fields.by == principal", message));
}

#[test]
fn refuses_mu_even_if_the_rules_permit_everything() {
    let mut request = TestRequest::with_terms(&format_permit_rule("true"), |terms| {
        terms.policies.get_mut("open").unwrap().allow_mu = false
    });
    request.params.payloads = Payload::Mu([0; 64]).into();
    assert_eq!(request.authorize_request(), Err(Refusal::MuNotAllowed));

    let mut request =
        TestRequest::new(&format_permit_rule(r#"resource.format == "mu" && !(resource has size)"#));
    request.params.payloads = Payload::Mu([0; 64]).into();
    assert_eq!(request.authorize_request(), Ok(()));
}

#[test]
fn compares_all_fields_of_record() {
    let exact = r#"resource.fields.to.name == "a" && resource.fields.to == {"name": "a", "tags": [{"n": 1}]}"#;
    assert!(is_allowed(exact, r#"{"to": {"name": "a", "tags": [{"n": 1}]}, "other": 1}"#));
    assert!(!is_allowed(exact, r#"{"to": {"name": "a", "tags": [{"n": 1}], "also": "b"}}"#));
    assert!(!is_allowed(exact, r#"{"to": {"name": "a", "tags": [{"n": 1, "m": 2}]}}"#));
    assert!(is_allowed(
        "resource has fields.to.name && !(resource.fields has cc)",
        r#"{"to": {"name": 1}}"#
    ));
}

#[test]
fn reports_why_message_has_no_fields_in_denial() {
    let denial = TestRequest::new(&format_permit_rule("resource has fields"))
        .with_message("\u{feff}{}")
        .get_denial_reason();
    assert!(denial.contains("byte order mark"), "{denial}");
}
