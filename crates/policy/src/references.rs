//! The attributes and names that a policy's rules reference. Only these are computed for a request,
//! and a misspelt name is refused when the rules are written, before it can disable a `forbid`.

use std::collections::{BTreeMap, BTreeSet};

use cedar_policy::{
    EntityUid,
    pst::{self, Clause, Expr, Var},
};
use manyseal_charter::{Approver, Name};
use strum::VariantNames;

use crate::Vote;

#[derive(Default)]
pub(crate) struct RuleReferences {
    pub attributes: BTreeMap<ResourceAttribute, AccessTree>,
    pub durations: BTreeSet<DurationAttribute>,
    pub counters: BTreeSet<(VoteCounter, ApproverSet)>,
    pub requesters: BTreeSet<String>,
}

/// The parts of a value that the rules access: the whole value, or only the listed `keys`.
#[derive(Default)]
pub(crate) struct AccessTree {
    pub is_whole: bool,
    pub keys: BTreeMap<String, AccessTree>,
}

/// The attributes of `resource`.
#[derive(
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    strum::Display,
    strum::EnumString,
    strum::VariantNames,
)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum ResourceAttribute {
    Key,
    Context,
    ContextHex,
    Format,
    Size,
    Sha256,
    Text,
    Fields,
    Decimals,
}

/// The durations in `context`.
#[derive(
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    strum::Display,
    strum::EnumString,
    strum::VariantNames,
)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum DurationAttribute {
    Window,
    Waited,
}

/// The records in `context`, each of which maps an approver set to a number of votes.
#[derive(
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    strum::Display,
    strum::EnumString,
    strum::VariantNames,
)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum VoteCounter {
    Approvals,
    LocalApprovals,
    AnyApprovals,
    Rejections,
}

/// A comma-separated list of approvers and groups. An approver who matches twice counts once.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ApproverSet {
    pub text: String,
    pub names: Vec<Name>,
}

impl VoteCounter {
    pub(crate) fn includes_vote(self, vote: Vote, approver: &Approver) -> bool {
        match (self, vote) {
            (Self::Rejections, vote) => vote == Vote::Rejected,
            (_, Vote::Rejected) => false,
            (Self::AnyApprovals, _) | (_, Vote::ApprovedLocally) => true,
            (Self::Approvals, Vote::ApprovedAtHost) => approver.daemon.is_none(),
            (Self::LocalApprovals, Vote::ApprovedAtHost) => false,
        }
    }
}

impl ApproverSet {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let parse_name =
            |name: &str| name.trim().parse().map_err(|error| format!("{name:?}: {error}"));
        Ok(Self {
            text: text.into(),
            names: text.split(',').map(parse_name).collect::<Result<_, _>>()?,
        })
    }

    pub(crate) fn contains_approver(&self, name: &Name, approver: &Approver) -> bool {
        self.names.iter().any(|listed| listed == name || approver.groups.contains(listed))
    }
}

pub(crate) fn is_approver_or_group(approvers: &BTreeMap<Name, Approver>, name: &Name) -> bool {
    approvers.contains_key(name)
        || approvers.values().any(|approver| approver.groups.contains(name))
}

impl RuleReferences {
    /// Returns true if the rules have a waiting time during which the approver `name` may veto.
    pub(crate) fn awaits_veto_by(&self, name: &Name, approver: &Approver) -> bool {
        self.durations.contains(&DurationAttribute::Waited)
            && (self.counters.iter()).any(|(counter, set)| {
                *counter == VoteCounter::Rejections && set.contains_approver(name, approver)
            })
    }

    pub(crate) fn add_rule(
        &mut self,
        rule: &pst::Template,
        entities: Vec<EntityUid>,
    ) -> Result<(), String> {
        for entity in entities {
            match (entity.type_name().to_string().as_str(), entity.id().unescaped()) {
                ("Requester", name) => _ = self.requesters.insert(name.into()),
                ("Action", "sign") | ("Json", _) => {}
                _ => {
                    return Err(format!(
                        "there is no {entity}; the entities are Requester::\"NAME\" and Action::\"sign\""
                    ));
                }
            }
        }
        if !matches!(rule.resource, pst::ResourceConstraint::Any) {
            return Err(
                "leave `resource` bare in the scope, and test its attributes in `when`".into()
            );
        }
        let paths =
            rule.clauses().iter().flat_map(|(Clause::When(expr) | Clause::Unless(expr))| {
                expr.reduce(
                    &|expr| Some(vec![extract_attribute_path(expr)?]),
                    &|a, b| [a, b].concat(),
                    Vec::new(),
                )
            });
        paths.into_iter().try_for_each(|(root, steps)| self.add_path(root, &steps))
    }

    fn add_path(&mut self, root: Var, steps: &[String]) -> Result<(), String> {
        let first = steps.first().map_or("", String::as_str);
        match (root, steps.get(1..).unwrap_or_default()) {
            (Var::Resource, keys) => {
                let known = ResourceAttribute::VARIANTS.join(", ");
                let describe_unknown =
                    |_| format!("`resource` has the attributes {known}, and no `{first}`");
                let access =
                    self.attributes.entry(first.parse().map_err(describe_unknown)?).or_default();
                keys.iter()
                    .fold(access, |access, key| access.keys.entry(key.clone()).or_default())
                    .is_whole = true;
            }
            (Var::Context, []) if let Ok(duration) = first.parse() => {
                _ = self.durations.insert(duration)
            }
            (Var::Context, [set]) if let Ok(counter) = first.parse() => {
                self.counters.insert((counter, ApproverSet::parse(set)?));
            }
            (Var::Context, _) => {
                let durations = DurationAttribute::VARIANTS.join(", ");
                let counters = VoteCounter::VARIANTS.join(".NAME, ");
                let path = steps.join(".");
                return Err(format!("`context` has {durations}, {counters}.NAME, and no `{path}`"));
            }
            (Var::Principal | Var::Action, _) if first.is_empty() => {}
            (Var::Principal | Var::Action, _) => {
                return Err(format!(
                    "`principal` and `action` have no attributes, so no `{first}`"
                ));
            }
        }
        Ok(())
    }
}

/// Returns the root variable and attribute path of `expr`. For `resource.fields has amount`, these
/// are `resource` and the steps `fields` and `amount`.
fn extract_attribute_path(expr: &Expr) -> Option<(Var, Vec<String>)> {
    let (inner, last_steps) = match expr {
        Expr::Var(root) => return Some((root.clone(), Vec::new())),
        Expr::GetAttr { expr, attr } => (expr, vec![attr.to_string()]),
        Expr::HasAttr { expr, attrs } => (expr, attrs.iter().map(ToString::to_string).collect()),
        _ => return None,
    };
    extract_attribute_path(inner).map(|(root, steps)| (root, [steps, last_steps].concat()))
}
