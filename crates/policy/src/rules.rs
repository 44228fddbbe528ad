//! Parsing and evaluation of Cedar rules.

use cedar_policy::{
    AuthorizationError, Authorizer, Effect, Entities, ParseErrors, Policy, PolicyId, PolicySet,
    Request, pst,
};
use miette::Diagnostic;

use crate::references::{DurationAttribute, RuleReferences, VoteCounter};

const MAX_RULES_LEN: usize = 16 << 10;
const MAX_DEPTH: usize = 64;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct InvalidRules(pub(crate) String);

pub struct Rules {
    cedar_policies: PolicySet,
    /// The rules in source order.
    rules: Vec<Rule>,
    pub(crate) references: RuleReferences,
}

struct Rule {
    id: PolicyId,
    name: String,
    effect: Effect,
    syntax: pst::Template,
}

/// The result for one payload: the names of the rules that allow it, or the reason why none does.
pub(crate) enum PayloadDecision<'a> {
    Allowed(Vec<&'a str>),
    Forbidden(&'a str),
    /// The `forbid` rule named `rule` failed. Cedar skips a rule that it cannot evaluate,
    /// which would allow a message with a missing or mistyped field.
    ForbidFailed {
        rule: &'a str,
        error: String,
    },
    NotPermitted,
}

impl Rules {
    /// Returns true if any rule counts approvals.
    pub fn has_approval_counter(&self) -> bool {
        self.references.counters.iter().any(|(counter, _)| *counter != VoteCounter::Rejections)
    }

    /// Returns true if any rule can count an approval that was made on the host's pages.
    pub fn can_count_host_approvals(&self) -> bool {
        self.references.counters.iter().any(|(counter, _)| {
            matches!(counter, VoteCounter::Approvals | VoteCounter::AnyApprovals)
        })
    }

    /// Returns true if a member may send its input share to a committee before the rules are
    /// satisfied. That is unsafe with a waiting time: an input share cannot be recalled, and a host
    /// could show the request only to the committee until the time is over, preventing any veto.
    pub(crate) fn allows_early_input_shares(&self) -> bool {
        !self.references.durations.contains(&DurationAttribute::Waited)
    }

    pub fn parse(text: &str) -> Result<Self, InvalidRules> {
        if text.len() > MAX_RULES_LEN {
            return Err(InvalidRules("a policy's rules are limited to 16 KiB".into()));
        }
        // Cedar ends a comment at a carriage return, which a reader would not see as a line break.
        if text.contains('\r') {
            return Err(InvalidRules("there is a carriage return that ends no line".into()));
        }
        let cedar_policies = PolicySet::from_str_with_depth_limit(text, MAX_DEPTH)
            .map_err(|errors| describe_syntax_error(text, &errors))?;
        if cedar_policies.num_of_templates() > 0 {
            return Err(InvalidRules("a rule cannot be a template".into()));
        }
        let mut rules = Vec::new();
        let mut references = RuleReferences::default();
        for n in 0..cedar_policies.num_of_policies() {
            let id = PolicyId::new(format!("policy{n}"));
            let policy = cedar_policies.policy(&id).expect("Cedar numbers the rules of a text");
            let name =
                policy.annotation("id").map_or((n + 1).to_string(), manyseal_content::escape_text);
            let to_error = |problem: String| InvalidRules(format!("rule \"{name}\": {problem}"));
            let syntax =
                policy.to_pst().map_err(|error| to_error(error.to_string()))?.body().clone();
            references.add_rule(&syntax, policy.entity_literals()).map_err(to_error)?;
            rules.push(Rule { id, name, effect: policy.effect(), syntax });
        }
        Ok(Self { cedar_policies, rules, references })
    }

    pub(crate) fn evaluate_request(
        &self,
        request: &Request,
        entities: &Entities,
    ) -> PayloadDecision<'_> {
        let response = Authorizer::new().is_authorized(request, &self.cedar_policies, entities);
        let diagnostics = response.diagnostics();
        let mut permits = Vec::new();
        for rule in &self.rules {
            let is_satisfied = diagnostics.reason().any(|id| *id == rule.id);
            let mut errors = diagnostics.errors().map(split_evaluation_error);
            match (rule.effect, is_satisfied, errors.find(|(id, _)| **id == rule.id)) {
                (Effect::Forbid, true, _) => return PayloadDecision::Forbidden(&rule.name),
                (Effect::Forbid, _, Some((_, error))) => {
                    return PayloadDecision::ForbidFailed {
                        rule: &rule.name,
                        error: error.to_string(),
                    };
                }
                (Effect::Permit, true, _) => permits.push(rule.name.as_str()),
                _ => {}
            }
        }
        if permits.is_empty() {
            PayloadDecision::NotPermitted
        } else {
            PayloadDecision::Allowed(permits)
        }
    }

    /// Describes, for each `permit` rule, the scope or first clause that `request` fails.
    pub(crate) fn describe_unmet_permits(
        &self,
        request: &Request,
        entities: &Entities,
    ) -> Vec<String> {
        let describe_failure = |rule: &Rule, clause: Option<&pst::Clause>| {
            let partial_rule = rule.syntax.clone().try_with_clauses(clause.cloned()).ok()?;
            let partial_rule = pst::Policy::Static(partial_rule.try_into().ok()?);
            let partial_rule =
                PolicySet::from_policies([Policy::from_pst(partial_rule).ok()?]).ok()?;
            let response = Authorizer::new().is_authorized(request, &partial_rule, entities);
            let error = response.diagnostics().errors().map(split_evaluation_error).next();
            let error = error.map(|(_, error)| format!(", and {error}")).unwrap_or_default();
            let name = &rule.name;
            response.diagnostics().reason().next().is_none().then(|| match clause {
                Some(clause) => format!("rule \"{name}\" permits only `{clause}`{error}"),
                None => format!("rule \"{name}\" is not for this requester"),
            })
        };
        let permits = self.rules.iter().filter(|rule| rule.effect == Effect::Permit);
        let describe_first_failure = |rule: &Rule| {
            let clauses = rule.syntax.clauses().iter().map(Some);
            [None].into_iter().chain(clauses).find_map(|clause| describe_failure(rule, clause))
        };
        permits.filter_map(describe_first_failure).collect()
    }
}

fn split_evaluation_error(error: &AuthorizationError) -> (&PolicyId, &dyn std::error::Error) {
    let AuthorizationError::PolicyEvaluationError(error) = error;
    (error.policy_id(), error.inner())
}

fn describe_syntax_error(text: &str, errors: &ParseErrors) -> InvalidRules {
    let offset =
        errors.labels().and_then(|mut labels| labels.next()).map_or(0, |label| label.offset());
    let line = 1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
    let help = errors.help().map(|help| format!("; {help}")).unwrap_or_default();
    InvalidRules(format!("line {line}: {errors}{help}"))
}
