//! Tests of presets, rule validation and the charter diff that administrators see.

use manyseal_charter::{CharterTerms, fixture::Fixture};
use manyseal_policy::{DiffLineKind, PolicyPreset, QuorumSpec, Rules, check_rules, diff_charters};

use crate::{format_permit_rule, generate_preset_rules};

fn create_terms_with_rules(rules: &str) -> CharterTerms {
    Fixture::without_enclave(2).with_rules(rules, |_| ()).charter.create_next_terms()
}

fn get_validation_error(rules: &str) -> String {
    check_rules(&create_terms_with_rules(rules), None).unwrap_err().to_string()
}

#[test]
fn generates_cedar_text_from_preset() {
    assert_eq!(
        generate_preset_rules(" 2 of alice,bob , carol  within 90s", &["security"], Some("1m")),
        r#"@id("2 of alice, bob, carol within 1m30s, after 1m")
permit (principal, action, resource)
when { context.local_approvals["alice, bob, carol"] >= 2 }
when { context.window <= duration("1m30s") }
when { context.waited >= duration("1m") };

@id("veto")
forbid (principal, action, resource)
when { context.rejections["alice, bob, carol, security"] > 0 };
"#
    );
}

#[test]
fn refuses_malformed_or_inconsistent_preset() {
    for text in [
        "",
        "alice",
        "0 of alice",
        "2 of",
        "1 of a b",
        "1 of \"] || true",
        "1 of a within 8d",
        "1 of a within",
    ] {
        assert!(text.parse::<QuorumSpec>().is_err(), "{text}");
    }
    let approvals = "1 of a within 5m".parse().unwrap();
    let wait = Some("5m".parse().unwrap());
    assert!(
        PolicyPreset { approvals: Some(&approvals), wait, ..PolicyPreset::default() }
            .to_cedar()
            .unwrap_err()
            .contains("does not fit")
    );
}

#[test]
fn refuses_quorum_reachable_only_with_host_approvals() {
    let mut approvers = Fixture::without_enclave(2).charter.approvers.clone();
    approvers.get_mut("approver-3").unwrap().key = None;
    let check = |quorums: &str, count_host_approvals| {
        let approvals = quorums.parse().unwrap();
        PolicyPreset {
            approvals: Some(&approvals),
            count_host_approvals,
            ..PolicyPreset::default()
        }
        .check_quorums(&approvers)
    };
    assert_eq!(check("2 of everyone", false), Ok(()));
    assert_eq!(check("3 of everyone", true), Ok(()));
    for quorums in ["3 of everyone", "1 of approver-3", "2 of everyone and 1 of approver-1"] {
        let error = check(quorums, false).unwrap_err();
        assert!(error.contains("--daemon") && error.contains("--count-host-approvals"), "{error}");
    }
}

#[test]
fn flags_host_approvals_and_best_effort_vetoes_in_diff() {
    let before = create_terms_with_rules(&generate_preset_rules("1 of everyone", &[], None));
    let mut after = before.clone();
    let policy = after.policies.get_mut("open").unwrap();
    policy.rules = Some(format_permit_rule("context.approvals.everyone >= 1"));
    policy.best_effort_veto = true;
    let added = diff_charters(&before, &after)
        .into_iter()
        .filter(|change| change.kind == DiffLineKind::Added);
    let added = String::from_iter(added.map(|change| change.clause.to_string()));
    assert!(
        added.contains("APPROVALS FROM THE HOST'S PAGES") && added.contains("BEST-EFFORT VETOES")
    );
}

#[test]
fn refuses_rules_with_unknown_name() {
    for (condition, expected_error) in [
        ("context.rejections.evryone == 0", "`evryone` is neither"),
        ("context.approval.everyone > 0", "no `approval.everyone`"),
        ("context has approvals", "no `approvals`"),
        ("resource has feilds", "no `feilds`"),
        ("[resource].contains(resource)", "`resource` has the attributes"),
        (r#"principal != Requester::"requester-2""#, "not one of its `requesters`"),
        (r#"principal != User::"requester-1""#, "there is no User"),
        (r#"action == Action::"Sign""#, "there is no Action"),
    ] {
        let error_message = get_validation_error(&format_permit_rule(condition));
        assert!(error_message.contains(expected_error), "{error_message}");
    }
}

#[test]
fn accepts_unchanged_rules_that_name_removed_approver() {
    let before =
        create_terms_with_rules(&generate_preset_rules("1 of approver-1, approver-2", &[], None));
    let mut after = before.clone();
    after.approvers.remove("approver-1");
    assert!(check_rules(&after, Some(&before)).is_ok());
    assert!(check_rules(&after, None).is_err());
}

#[test]
fn reports_line_number_of_syntax_error() {
    assert!(
        get_validation_error("// fine\npermit (principal, action, resource)\nwhen { 1 + };")
            .starts_with("policy `open`: line 3: ")
    );
}

#[test]
fn refuses_rules_that_are_too_long_or_too_deep() {
    let deep = [
        format!("{}1{}", "(".repeat(8000), ")".repeat(8000)),
        "1+".repeat(8000) + "1",
        "[".repeat(16000),
    ];
    deep.iter()
        .for_each(|condition| assert!(Rules::parse(&format_permit_rule(condition)).is_err()));
    assert!(get_validation_error(&" ".repeat(20_000)).contains("16 KiB"));
}

#[test]
fn shows_changed_rule_with_context_and_escaped_invisible_characters() {
    let before = create_terms_with_rules(&generate_preset_rules("2 of everyone", &[], None));
    let mut after = before.clone();
    let rules = after.policies.get_mut("open").unwrap().rules.as_mut().unwrap();
    *rules = rules.replace(">= 2 }", ">= 1 } // \u{202e}");
    let relevant_lines = Vec::from_iter(
        diff_charters(&before, &after).into_iter().filter(|change| change.is_relevant),
    );
    let lines_of_kind = |kind| {
        Vec::from_iter(
            relevant_lines
                .iter()
                .filter(|change| change.kind == kind)
                .map(|change| change.clause.to_string()),
        )
    };
    assert_eq!(
        lines_of_kind(DiffLineKind::Removed),
        [r#"Policy open | when { context.local_approvals["everyone"] >= 2 };"#]
    );
    assert_eq!(
        lines_of_kind(DiffLineKind::Added),
        [r#"Policy open | when { context.local_approvals["everyone"] >= 1 } // ⟨U+202E⟩;"#]
    );
    assert_eq!(lines_of_kind(DiffLineKind::Kept).len(), 7);
}

#[test]
fn refuses_rule_hidden_in_comment_by_carriage_return() {
    assert!(
        get_validation_error("// nothing here\rpermit (principal, action, resource);")
            .contains("carriage return")
    );
}
