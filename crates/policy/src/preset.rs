//! Generates the Cedar text of common policies. The charter stores only the generated Cedar.

use std::{collections::BTreeMap, fmt, fmt::Write, str::FromStr, time::Duration};

use jiff::SpanRelativeTo;
use manyseal_charter::{Approver, MAX_WINDOW, Name};
use serde::Deserialize;

use crate::references::{ApproverSet, VoteCounter, is_approver_or_group};

const MAX_QUORUMS: usize = 4;

/// The parameters of a generated policy. Every approver in `approvals` may also veto.
#[derive(Default)]
pub struct PolicyPreset<'a> {
    pub approvals: Option<&'a QuorumSpec>,
    pub veto: &'a [Name],
    pub wait: Option<BoundedDuration>,
    /// If true, approvals made on the host's pages count for approvers who have no daemon. The host
    /// chooses the WebAuthn challenge there, so it can have a passkey sign another request.
    pub count_host_approvals: bool,
}

/// The required approvals, written as `2 of alice, bob, carol within 5m` or
/// `2 of treasury and 1 of legal`.
#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct QuorumSpec {
    quorums: Vec<Quorum>,
    within: Option<BoundedDuration>,
}

/// Requires `count` approvals from the approvers and groups in `names`.
#[derive(Clone)]
struct Quorum {
    count: usize,
    names: Vec<Name>,
}

/// A duration in whole seconds, from 1 s to `MAX_WINDOW`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct BoundedDuration(pub Duration);

impl PolicyPreset<'_> {
    /// Returns the Cedar rules, or `None` if the preset has no approvals, veto or waiting time.
    pub fn to_cedar(&self) -> Result<Option<String>, String> {
        let quorums = self.approvals.map_or(&[][..], |approvals| &approvals.quorums);
        let within = self.approvals.and_then(|approvals| approvals.within);
        match (self.approvals, self.wait, within) {
            (None, None, _) if self.veto.is_empty() => return Ok(None),
            (None, None, _) => {
                return Err("a veto needs approvals or a waiting time, or it comes too late".into());
            }
            (_, Some(wait), Some(within)) if wait >= within => {
                return Err(format!("a wait of {wait} does not fit within {within}"));
            }
            _ => {}
        }
        let wait = self.wait.map(|wait| format!("after {wait}"));
        let name =
            Vec::from_iter(self.approvals.map(QuorumSpec::to_string).into_iter().chain(wait));

        let counter = if self.count_host_approvals {
            VoteCounter::Approvals
        } else {
            VoteCounter::LocalApprovals
        };
        let conditions = self
            .list_requirements()
            .map(|(total, set)| format!("{} >= {total}", format_counter(counter, set.names.iter())))
            .chain(within.map(|within| format!("context.window <= duration(\"{within}\")")))
            .chain(self.wait.map(|wait| format!("context.waited >= duration(\"{wait}\")")));
        let mut cedar =
            format!("@id(\"{}\")\npermit (principal, action, resource)", name.join(", "));
        cedar.extend(conditions.map(|condition| format!("\nwhen {{ {condition} }}")));
        cedar += ";\n";

        let mut vetoers =
            quorums.iter().flat_map(|quorum| &quorum.names).chain(self.veto).peekable();
        if vetoers.peek().is_some() {
            let rejections = format_counter(VoteCounter::Rejections, vetoers);
            cedar += &format!(
                "\n@id(\"veto\")\nforbid (principal, action, resource)\nwhen {{ {rejections} > 0 }};\n"
            );
        }
        Ok(Some(cedar))
    }

    /// Checks that enough of `approvers` can approve in a way that this preset counts.
    pub fn check_quorums(&self, approvers: &BTreeMap<Name, Approver>) -> Result<(), String> {
        if self.count_host_approvals {
            return Ok(());
        }
        let is_known = |name: &Name| is_approver_or_group(approvers, name);
        // Unknown names are skipped, because `check_rules` reports them more precisely.
        let requirements =
            self.list_requirements().filter(|(_, set)| set.names.iter().all(is_known));
        for (total, set) in requirements {
            let local_count = approvers
                .iter()
                .filter(|(name, approver)| {
                    set.contains_approver(name, approver) && approver.can_approve_locally()
                })
                .count();
            if local_count < total {
                return Err(format!(
                    "the quorum needs {total} of {}, and only {local_count} of them can approve at a daemon \
                     or with a key file. Give more of them a daemon (`manyseal invite NAME --daemon MEMBER`) \
                     or a key file (`manyseal charter amend --add-approver`), or accept approvals from the \
                     host's pages with --count-host-approvals (`count_host_approvals = true` in a draft)",
                    set.text
                ));
            }
        }
        Ok(())
    }

    /// Returns the total and the approvers of each subset of the quorums. Requiring all of these
    /// totals keeps one approver from counting in two quorums.
    fn list_requirements(&self) -> impl Iterator<Item = (usize, ApproverSet)> {
        let quorums = self.approvals.map_or(&[][..], |approvals| &approvals.quorums);
        (1..1_usize << quorums.len()).map(move |subset| {
            let selected = (0..quorums.len()).filter(|n| subset >> n & 1 == 1).map(|n| &quorums[n]);
            let total = selected.clone().map(|quorum| quorum.count).sum();
            let names = Vec::from_iter(selected.flat_map(|quorum| &quorum.names).cloned());
            (total, ApproverSet { text: join_distinct_names(&names), names })
        })
    }
}

fn format_counter<'a>(counter: VoteCounter, names: impl Iterator<Item = &'a Name>) -> String {
    format!("context.{counter}[\"{}\"]", join_distinct_names(names))
}

fn join_distinct_names<'a>(names: impl IntoIterator<Item = &'a Name>) -> String {
    let mut distinct = Vec::new();
    for name in names {
        if !distinct.contains(&name.as_str()) {
            distinct.push(name.as_str());
        }
    }
    distinct.join(", ")
}

impl FromStr for QuorumSpec {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = Vec::from_iter(text.split_whitespace()).join(" ");
        let (quorums, within) = match text.rsplit_once(" within ") {
            Some((quorums, within)) => (quorums, Some(within.parse()?)),
            None => (text.as_str(), None),
        };
        let parse_quorum = |text: &str| {
            let parts =
                text.split_once(" of ").and_then(|(n, names)| Some((n.parse::<u8>().ok()?, names)));
            let (count, names) = parts.filter(|(count, _)| *count > 0).ok_or(
                "expected something like `2 of alice, bob, carol within 5m` or `2 of treasury and 1 of legal`",
            )?;
            Ok(Quorum { count: count.into(), names: ApproverSet::parse(names)?.names })
        };
        let parsed_quorums: Vec<_> =
            quorums.split(" and ").map(parse_quorum).collect::<Result<_, String>>()?;
        if parsed_quorums.len() > MAX_QUORUMS {
            return Err(format!("a preset joins up to {MAX_QUORUMS} quorums; write more in Cedar"));
        }
        Ok(Self { quorums: parsed_quorums, within })
    }
}

impl fmt::Display for QuorumSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let descriptions = self
            .quorums
            .iter()
            .map(|Quorum { count, names }| format!("{count} of {}", join_distinct_names(names)));
        f.write_str(&Vec::from_iter(descriptions).join(" and "))?;
        self.within.iter().try_for_each(|within| write!(f, " within {within}"))
    }
}

impl FromStr for BoundedDuration {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let span = text
            .parse::<jiff::Span>()
            .and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
        let seconds = span.map_err(|_| "expected a time such as 90s, 5m, 2h or 7d")?.as_secs();
        if !(1..=MAX_WINDOW.as_secs()).contains(&seconds) {
            return Err("a window is at least 1 second and at most 7 days".into());
        }
        Ok(Self(Duration::from_secs(seconds.unsigned_abs())))
    }
}

/// Formats the duration in Cedar's syntax, which `from_str` also accepts.
impl fmt::Display for BoundedDuration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seconds = self.0.as_secs();
        let parts = [
            (seconds / 86_400, 'd'),
            (seconds / 3600 % 24, 'h'),
            (seconds / 60 % 60, 'm'),
            (seconds % 60, 's'),
        ];
        parts
            .into_iter()
            .filter(|(n, _)| *n > 0)
            .try_for_each(|(n, unit)| write!(f, "{n}").and(f.write_char(unit)))
    }
}

impl TryFrom<String> for QuorumSpec {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl TryFrom<String> for BoundedDuration {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}
