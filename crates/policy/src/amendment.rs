//! Validation of a charter's rules against the approvers and requesters that it lists.

use manyseal_charter::{CharterTerms, KeyPolicy, MAX_APPROVALS, Name};
use manyseal_content::format_list;

use crate::{
    InvalidRules, Rules,
    references::{RuleReferences, is_approver_or_group},
};

/// Validates the rules of every policy in `terms`. Rules that are unchanged from `previous_terms`
/// may name people who have been removed, so that a removal takes a single amendment.
pub fn check_rules(
    terms: &CharterTerms,
    previous_terms: Option<&CharterTerms>,
) -> Result<(), InvalidRules> {
    for (name, policy) in &terms.policies {
        check_policy(terms, previous_terms, name, policy)
            .map_err(|error| InvalidRules(format!("policy `{name}`: {error}")))?;
    }
    Ok(())
}

fn check_policy(
    terms: &CharterTerms,
    previous_terms: Option<&CharterTerms>,
    name: &Name,
    policy: &KeyPolicy,
) -> Result<(), String> {
    let Some(text) = &policy.rules else { return Ok(()) };
    let references = Rules::parse(text).map_err(|error| error.to_string())?.references;
    let voters = terms.approvers.iter().filter(|(name, approver)| {
        references.counters.iter().any(|(_, set)| set.contains_approver(name, approver))
    });
    if voters.count() > MAX_APPROVALS {
        return Err(format!("the rules let more than {MAX_APPROVALS} approvers vote"));
    }
    let unchanged = previous_terms
        .and_then(|previous_terms| Some((previous_terms, previous_terms.policies.get(name)?)))
        .filter(|(_, previous_policy)| previous_policy.rules == policy.rules);
    let mut vetoers = list_vetoers_without_daemon(terms, policy, &references);
    if let Some((previous_terms, previous_policy)) = unchanged {
        // A vetoer who already had no daemon must not block unrelated amendments.
        let known = list_vetoers_without_daemon(previous_terms, previous_policy, &references);
        vetoers.retain(|vetoer| !known.contains(vetoer));
    }
    if !vetoers.is_empty() {
        return Err(format!(
            "the waiting time ends only when the daemon of each approver who may veto has signed a \
             no-veto statement, and these have no daemon: {}. Assign each a daemon, or accept that the \
             host can withhold a veto with --best-effort-veto (`best_effort_veto = true` in a draft)",
            format_list(vetoers)
        ));
    }
    if unchanged.is_some() { Ok(()) } else { check_names(terms, policy, &references) }
}

/// Checks that each approver, group and requester in `references` exists.
fn check_names(
    terms: &CharterTerms,
    policy: &KeyPolicy,
    references: &RuleReferences,
) -> Result<(), String> {
    let mut names = references.counters.iter().flat_map(|(_, set)| &set.names);
    if let Some(unknown) = names.find(|name| !is_approver_or_group(&terms.approvers, name)) {
        return Err(format!("`{unknown}` is neither an approver nor an approver's group"));
    }
    match references.requesters.iter().find(|name| !policy.requesters.contains(name.as_str())) {
        Some(unknown) => Err(format!("{unknown:?} is not one of its `requesters`")),
        None => Ok(()),
    }
}

/// Returns the approvers for whom `policy` needs a no-veto statement that no daemon can sign.
fn list_vetoers_without_daemon<'a>(
    terms: &'a CharterTerms,
    policy: &KeyPolicy,
    references: &RuleReferences,
) -> Vec<&'a Name> {
    let vetoers = terms.approvers.iter().filter(|(name, approver)| {
        !policy.best_effort_veto
            && approver.daemon.is_none()
            && references.awaits_veto_by(name, approver)
    });
    vetoers.map(|(name, _)| name).collect()
}
