//! A readable diff between two charter versions, for the administrators who endorse the later one.

use std::{collections::BTreeSet, fmt::Display};

use manyseal_charter::{Approver, CharterTerms, KeyPolicy};
use manyseal_content::format_list;
use manyseal_identity::{Digest, Passkey, VerifyingKey};
use similar::{Algorithm, ChangeTag};

pub struct DiffLine {
    pub kind: DiffLineKind,
    pub clause: Clause,
    /// True if the clause has changed, or belongs to a changed policy or approver, whose clauses
    /// need each other as context.
    pub is_relevant: bool,
}

/// One line of a charter. Each names its subject, so that a change appears as removed and added
/// lines.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Clause {
    pub subject: String,
    pub text: String,
    pub kind: ClauseKind,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ClauseKind {
    /// A clause that can be read without any other.
    Standalone,
    /// One of the clauses that together describe an approver or a policy.
    Grouped,
    /// One line of a policy's rules.
    Cedar,
}

impl Clause {
    pub fn is_cedar(&self) -> bool {
        self.kind == ClauseKind::Cedar
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum DiffLineKind {
    Kept,
    Added,
    Removed,
}

/// Returns every clause of `after`, marked as kept or added, and the clauses removed from `before`.
pub fn diff_charters(before: &CharterTerms, after: &CharterTerms) -> Vec<DiffLine> {
    let before = list_clauses(before);
    let after = list_clauses(after);
    let runs = similar::utils::diff_slices(Algorithm::Myers, &before, &after);
    let changed = runs.iter().filter(|(tag, _)| *tag != ChangeTag::Equal);
    let changed = BTreeSet::from_iter(
        changed.flat_map(|(_, clauses)| *clauses).map(|clause| &clause.subject),
    );
    let to_diff_line = |tag, clause: &Clause| {
        let kind = match tag {
            ChangeTag::Equal => DiffLineKind::Kept,
            ChangeTag::Insert => DiffLineKind::Added,
            ChangeTag::Delete => DiffLineKind::Removed,
        };
        let is_context = clause.kind != ClauseKind::Standalone;
        let is_relevant =
            kind != DiffLineKind::Kept || (is_context && changed.contains(&clause.subject));
        DiffLine { kind, clause: clause.clone(), is_relevant }
    };
    runs.iter()
        .flat_map(|(tag, clauses)| clauses.iter().map(|clause| to_diff_line(*tag, clause)))
        .collect()
}

/// The first changed lines of a diff, for a view that has no space for the unchanged context.
pub struct DiffSummary<'a> {
    pub lines: Vec<&'a DiffLine>,
    pub omitted_change_count: usize,
}

impl<'a> DiffSummary<'a> {
    /// Takes up to `max_change_count` changed lines. A line of Cedar does not name its policy, so
    /// the policy's first line is inserted before it.
    pub fn new(changes: &'a [DiffLine], max_change_count: usize) -> Self {
        let mut changed = changes.iter().filter(|change| change.kind != DiffLineKind::Kept);
        let mut lines = Vec::<&DiffLine>::new();
        for change in changed.by_ref().take(max_change_count) {
            let has_same_subject =
                |other: &&DiffLine| other.clause.subject == change.clause.subject;
            if change.clause.is_cedar() && !lines.last().is_some_and(has_same_subject) {
                lines.extend(changes.iter().find(has_same_subject));
            }
            lines.push(change);
        }
        Self { lines, omitted_change_count: changed.count() }
    }
}

fn create_clause(subject: impl Display, text: impl Display) -> Clause {
    Clause { subject: subject.to_string(), text: text.to_string(), kind: ClauseKind::Standalone }
}

fn create_grouped_clause(subject: impl Display, text: impl Display) -> Clause {
    Clause { kind: ClauseKind::Grouped, ..create_clause(subject, text) }
}

/// Returns the clauses of `terms`. No pattern here uses `..`, so that a new field cannot be omitted
/// from what administrators see without a compile error.
fn list_clauses(terms: &CharterTerms) -> Vec<Clause> {
    let CharterTerms {
        name,
        version: _,
        previous: _,
        expires_at,
        quorum,
        administrators,
        members,
        parties,
        requesters,
        approvers,
        enclave,
        policies,
        legacy_keys,
    } = terms;
    let mut clauses = vec![
        create_clause("Charter", format!("is named {name}")),
        create_clause("Charter", format!("expires at {expires_at}")),
        create_clause("Quorum", format!("is {quorum} of the administrators")),
    ];
    for (role, keys) in [
        ("Administrator", administrators),
        ("Member", members),
        ("Computation party", parties),
        ("Requester", requesters),
    ] {
        clauses.extend(
            keys.iter()
                .map(|(name, key)| create_clause(format!("{role} {name}"), describe_key(key))),
        );
    }
    for (name, approver) in approvers {
        clauses.extend(
            describe_approver(approver)
                .map(|text| create_grouped_clause(format!("Approver {name}"), text)),
        );
    }
    let platform =
        if enclave.is_simulated() { "a SIMULATED platform, which protects nothing" } else { "SGX" };
    clauses.push(create_clause(
        "Enclaves",
        format!("run on {platform}, with TCB status {}", format_list(&enclave.statuses)),
    ));
    clauses.extend(enclave.advisories.iter().map(|id| {
        create_clause(
            "Enclaves",
            format!("may run on a platform with the UNMITIGATED vulnerability {id}"),
        )
    }));
    clauses.extend(
        enclave.measurements.iter().map(|measurement| create_clause("Enclave", measurement)),
    );
    if let Some(legacy_keys) = legacy_keys {
        clauses.push(create_clause(
            "Generated keys",
            "need a proof of possession, except legacy keys",
        ));
        clauses.extend(legacy_keys.iter().map(|(proposal, key)| {
            create_clause(
                format!("Legacy key {key}"),
                format!("was generated by proposal {proposal}"),
            )
        }));
    }
    clauses.extend(
        policies
            .iter()
            .flat_map(|(name, policy)| list_policy_clauses(format!("Policy {name}"), policy)),
    );
    clauses
}

fn describe_key(key: &VerifyingKey) -> String {
    format!("has the {} key {}", key.algorithm(), key.fingerprint())
}

fn describe_approver(
    Approver { groups, key, passkeys, daemon }: &Approver,
) -> impl Iterator<Item = String> {
    let groups = if groups.is_empty() {
        "is in no group".into()
    } else {
        format!("is in {}", format_list(groups))
    };
    let daemon =
        daemon.as_ref().map_or("no daemon".into(), |member| format!("the daemon {member}"));
    let passkeys = passkeys.iter().map(|Passkey { id, key, origin, at_daemon, in_browser }| {
        let kind = if *in_browser { "DEMO key" } else { "passkey" };
        let console = if *at_daemon { "daemon" } else { "host" };
        let key = key.fingerprint();
        let id = Digest::compute(&id.0);
        format!("has the {kind} {key}, with id {id:.32}, for the {console} at {origin}")
    });
    [format!("{groups}, and runs {daemon}")]
        .into_iter()
        .chain(key.iter().map(describe_key))
        .chain(passkeys)
}

fn list_policy_clauses(
    subject: String,
    KeyPolicy { requesters, allow_mu, rules, refresh_days, best_effort_veto }: &KeyPolicy,
) -> Vec<Clause> {
    let payload_kinds =
        if *allow_mu { "messages and μ, which nobody can read" } else { "messages only" };
    let condition = if rules.is_some() { "where these rules allow it" } else { "with no approval" };
    let mut texts =
        vec![format!("lets {} sign {payload_kinds}, {condition}", format_list(requesters))];
    if let Some(days) = refresh_days {
        texts.push(format!("has its keys' shares refreshed every {days} days"));
    }
    let parsed = rules.as_deref().and_then(|rules| crate::Rules::parse(rules).ok());
    if parsed.is_some_and(|rules| rules.can_count_host_approvals()) {
        texts.push(
            "COUNTS APPROVALS FROM THE HOST'S PAGES, which a hostile host can obtain by deceit"
                .into(),
        );
    }
    if *best_effort_veto {
        texts.push("has BEST-EFFORT VETOES, which a hostile host can withhold".into());
    }
    let rule_lines = rules.iter().flat_map(|rules| rules.lines()).map(|line| Clause {
        kind: ClauseKind::Cedar,
        ..create_clause(&subject, manyseal_content::escape_text(line))
    });
    texts.into_iter().map(|text| create_grouped_clause(&subject, text)).chain(rule_lines).collect()
}

impl Display for Clause {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}{}{}", self.subject, if self.is_cedar() { " | " } else { " " }, self.text)
    }
}
