//! Computes what a request still needs, by evaluating the rules with hypothetical votes.
//!
//! This assumes that the rules are monotonic: more approvals and more time never make a rule
//! stricter. A non-monotonic rule could not be enforced anyway, because the host can withhold
//! approvals.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use manyseal_charter::{MAX_WINDOW, Name, Refusal};
use manyseal_content::format_list;

use crate::{
    ApprovalRequirement, ApprovalStatus, Evaluation, MissingNoVetoes, PolicyDecision, UnmetRule,
    Vote, VoteRight, cedar_input::PayloadAttributes, rules::PayloadDecision,
};

const MAX_EXPLANATION_CHARACTERS: usize = 2000;
/// The search for substitute approvers evaluates the rules for every pair, so it uses only this
/// many payloads of a batch.
const PAYLOAD_SAMPLE_SIZE: usize = 8;

impl Evaluation<'_> {
    pub fn compute_status(&self, now: Timestamp) -> ApprovalStatus {
        let rights = self.voters.iter().map(|voter| (voter.name.clone(), voter.right));
        ApprovalStatus {
            decision: self.compute_decision(now),
            votes: self.vote_records.clone(),
            rights: rights.collect(),
        }
    }

    /// Returns `Ok` if the rules allow the request, or else the unexplained refusal that a member
    /// sends.
    pub(crate) fn check_request_allowed(&self, now: Timestamp) -> Result<(), Refusal> {
        let is_allowed = |votes: &[_], waited| {
            self.evaluate_payloads(&self.payloads, votes, waited)
                .all(|decision| matches!(decision, PayloadDecision::Allowed(_)))
        };
        if is_allowed(&self.collect_votes(), self.compute_confirmed_wait_seconds(now)) {
            Ok(())
        } else if is_allowed(&self.collect_votes(), self.compute_local_wait_seconds(now)) {
            Err(Refusal::NoVetoMissing)
        } else if is_allowed(&self.collect_votes(), MAX_WINDOW.as_secs()) {
            Err(Refusal::WaitingTimeNotElapsed { first_seen: self.first_seen })
        } else if is_allowed(&self.compute_best_case_votes(), MAX_WINDOW.as_secs()) {
            Err(Refusal::NotApproved)
        } else {
            Err(Refusal::Denied)
        }
    }

    /// Computes the decision and its explanation. Every payload must be allowed, though not
    /// necessarily by the same rule.
    fn compute_decision(&self, now: Timestamp) -> PolicyDecision {
        let waited = self.compute_confirmed_wait_seconds(now);
        let mut allowing_rules = BTreeSet::new();
        let mut blocked_payloads = Vec::new();
        for (payload, decision) in self.payloads.iter().zip(self.evaluate_payloads(
            &self.payloads,
            &self.collect_votes(),
            waited,
        )) {
            match decision {
                PayloadDecision::Allowed(rules) => _ = allowing_rules.insert(rules[0]),
                _ => blocked_payloads.push(payload),
            }
        }
        if blocked_payloads.is_empty() {
            return PolicyDecision::Allowed(Some(join_rule_names(allowing_rules)));
        }

        let best_case_votes = self.compute_best_case_votes();
        let without_daemon = self.list_vetoers_without_daemon();
        let max_wait_seconds = match without_daemon[..] {
            [] => (self.compute_local_wait_seconds(self.expires_at) - 1)
                .max(self.compute_local_wait_seconds(now)),
            _ => 0,
        };
        let permits = blocked_payloads.iter().zip(self.evaluate_payloads(
            blocked_payloads.iter().copied(),
            &best_case_votes,
            max_wait_seconds,
        ));
        let permits = permits.map(|(payload, decision)| {
            self.find_permitting_rules(payload, decision, &best_case_votes, max_wait_seconds)
        });
        let permits = match permits.collect::<Result<Vec<_>, _>>() {
            Ok(permits) => permits,
            Err(reason) if without_daemon.is_empty() => return PolicyDecision::Denied(reason),
            Err(reason) => {
                return PolicyDecision::Denied(format!(
                    "{reason}; no waiting time can end while an approver who may veto has no daemon: {}. \
                     Administrators can assign a daemon, or run `manyseal policy set` with --best-effort-veto",
                    format_list(without_daemon)
                ));
            }
        };
        let explain_rule = |name: String, rule: Option<&str>| {
            let is_satisfied = |payload_count, votes: &[_], waited| {
                self.evaluate_payloads(blocked_payloads.iter().copied().take(payload_count), votes, waited).all(|decision| {
                    matches!(decision, PayloadDecision::Allowed(rules) if rule.is_none_or(|rule| rules.contains(&rule)))
                })
            };
            self.compute_unmet_rule(name, is_satisfied, now, max_wait_seconds)
        };
        let common_rules =
            permits[0].iter().filter(|rule| permits.iter().all(|rules| rules.contains(rule)));
        let mut unmet_rules =
            Vec::from_iter(common_rules.map(|&rule| explain_rule(rule.into(), Some(rule))));
        if unmet_rules.is_empty() {
            unmet_rules.push(explain_rule(
                join_rule_names(permits.iter().map(|rules| rules[0]).collect()),
                None,
            ));
        }
        PolicyDecision::Waiting(unmet_rules)
    }

    fn list_vetoers_without_daemon(&self) -> Vec<&Name> {
        let vetoers = self.iter_vetoers().map(|(voter, _)| voter);
        vetoers
            .filter(|vetoer| vetoer.approver.daemon.is_none())
            .map(|vetoer| vetoer.name)
            .collect()
    }

    /// Returns the rules that allow `payload` in the best case, or the reason why none does.
    fn find_permitting_rules<'r>(
        &self,
        payload: &PayloadAttributes,
        decision: PayloadDecision<'r>,
        best_case_votes: &[Option<Vote>],
        max_wait_seconds: i64,
    ) -> Result<Vec<&'r str>, String> {
        let reason = match decision {
            PayloadDecision::Allowed(rules) => return Ok(rules),
            PayloadDecision::Forbidden(rule) => format!("rule \"{rule}\" forbids it"),
            PayloadDecision::ForbidFailed { rule, error } => {
                format!("rule \"{rule}\" might forbid it, as {error}")
            }
            PayloadDecision::NotPermitted => {
                let unmet = self.rules.describe_unmet_permits(
                    &payload
                        .to_cedar_request(self.build_context(best_case_votes, max_wait_seconds)),
                    &payload.entities,
                );
                if unmet.is_empty() { "no rule permits anything".into() } else { unmet.join("; ") }
            }
        };
        // Cedar's errors quote the message, so `reason` is truncated and escaped.
        let reason: String = reason.chars().take(MAX_EXPLANATION_CHARACTERS).collect();
        let ambiguity = payload
            .ambiguity
            .iter()
            .map(|ambiguity| format!(" (the message has no fields: {ambiguity})"));
        let item =
            payload.item_number.map(|n| format!("for item {n} of the batch, ")).unwrap_or_default();
        Err(item + &manyseal_content::escape_text(&reason) + &String::from_iter(ambiguity))
    }

    /// Returns the votes if every approver who has not rejected casts the strongest approval
    /// available to them.
    fn compute_best_case_votes(&self) -> Vec<Option<Vote>> {
        let best_case_votes = self.voters.iter().map(|voter| {
            let is_local = voter.approver.can_approve_locally();
            let best_vote = match voter.right {
                VoteRight::Approve | VoteRight::ApproveLocally if is_local => {
                    Some(Vote::ApprovedLocally)
                }
                VoteRight::Approve => Some(Vote::ApprovedAtHost),
                VoteRight::ApproveLocally | VoteRight::Reject => None,
            };
            best_vote.max(voter.vote)
        });
        best_case_votes.collect()
    }

    /// Returns what `rule` still needs. Removes best-case approvals while the rule stays satisfied,
    /// finds the substitutes for each remaining approver, and bisects the waiting time.
    fn compute_unmet_rule(
        &self,
        rule: String,
        is_satisfied_for: impl Fn(usize, &[Option<Vote>], i64) -> bool,
        now: Timestamp,
        max_wait_seconds: i64,
    ) -> UnmetRule {
        let is_satisfied = |votes: &[_], waited| is_satisfied_for(usize::MAX, votes, waited);
        let current_votes = self.collect_votes();
        let best_case_votes = self.compute_best_case_votes();
        let mut votes = best_case_votes.clone();
        let mut needed = Vec::new();
        let mut unneeded = Vec::new();
        for n in (0..current_votes.len()).filter(|&n| best_case_votes[n] > current_votes[n]) {
            votes[n] = current_votes[n];
            if is_satisfied(&votes, max_wait_seconds) {
                unneeded.push(n);
            } else {
                votes[n] = best_case_votes[n];
                needed.push(n);
            }
        }

        let mut by_substitutes = BTreeMap::<Vec<usize>, Vec<usize>>::new();
        for n in needed {
            let can_substitute = |&other: &usize| {
                let mut swapped = votes.clone();
                swapped[n] = current_votes[n];
                swapped[other] = best_case_votes[other];
                is_satisfied_for(PAYLOAD_SAMPLE_SIZE, &swapped, max_wait_seconds)
            };
            by_substitutes
                .entry(unneeded.iter().copied().filter(can_substitute).collect())
                .or_default()
                .push(n);
        }
        let requirements = by_substitutes.into_iter().map(|(substitutes, needed)| {
            let mut candidates = Vec::from_iter(
                substitutes.iter().chain(&needed).map(|&n| self.voters[n].name.clone()),
            );
            candidates.sort();
            ApprovalRequirement { count: needed.len(), candidates }
        });

        let waited = self.compute_confirmed_wait_seconds(now);
        let mut insufficient_seconds = waited - 1;
        let mut sufficient_seconds = max_wait_seconds;
        while sufficient_seconds - insufficient_seconds > 1 {
            // Most rules have no waiting time, which the first probe shows.
            let probe = if insufficient_seconds < waited {
                waited
            } else {
                insufficient_seconds.midpoint(sufficient_seconds)
            };
            if is_satisfied(&votes, probe) {
                sufficient_seconds = probe
            } else {
                insufficient_seconds = probe
            }
        }
        let not_before = (sufficient_seconds > self.compute_local_wait_seconds(now))
            .then(|| self.first_seen + SignedDuration::from_secs(sufficient_seconds));
        let unconfirmed = self.iter_vetoers().filter(|(_, seconds)| *seconds < sufficient_seconds);
        let approvers = Vec::from_iter(unconfirmed.map(|(vetoer, _)| vetoer.name.clone()));
        let wait_seconds = sufficient_seconds.try_into().unwrap_or(u32::MAX);
        let no_veto =
            (!approvers.is_empty()).then_some(MissingNoVetoes { approvers, wait_seconds });
        UnmetRule { rule, requirements: requirements.collect(), not_before, no_veto }
    }
}

fn join_rule_names(rules: BTreeSet<&str>) -> String {
    Vec::from_iter(rules).join(" + ")
}
