//! Describes proposals and amendments for the administrators who endorse them.

use manyseal_charter::{Ceremony, CharterTerms, Document, Proposal, QuorumStatus, Scheme};
use manyseal_policy::{DiffLine, DiffLineKind};

pub fn describe_proposal(proposal: &Proposal, charter: &CharterTerms) -> Vec<String> {
    let Proposal { expires_at, epoch, level, scheme, policy, threshold, members, .. } = proposal;
    let profile = scheme.profile();
    let key = proposal.get_key_id().map(|key| key.to_string()).unwrap_or_default();
    let action = match &proposal.ceremony {
        Ceremony::Generate => "Generate a key".into(),
        Ceremony::Import { .. } => {
            format!(
                "Import the key {key} as epoch {epoch}. Its owner knows the complete private key"
            )
        }
        Ceremony::Reshare { .. } => {
            format!("Reshare the key {key} as epoch {epoch}, and erase its old shares")
        }
        Ceremony::Retire { .. } => {
            let lines = vec![
                format!("  RETIRE the key {key}: its shares are erased PERMANENTLY"),
                format!("  Expires at {expires_at}"),
                format!(
                    "  The retirement covers the epochs before {epoch}, whose latest record is {threshold} of {}",
                    manyseal_content::format_list(
                        members.iter().map(|participant| charter.get_daemon_name(participant.key))
                    )
                ),
            ];
            return [lines, crate::key::describe_abandoned_ceremonies(proposal, charter)].concat();
        }
    };
    let format_daemon = |key| format!("    {:<16} {key}", charter.get_daemon_name(key));
    let mut lines = vec![
        format!("  {action}"),
        format!("  Expires at {expires_at}"),
        format!("  {level}, profile {profile}, policy {policy}"),
        format!("  Any {threshold} of these {} sign:", members.len()),
    ];
    lines.extend(members.iter().map(|participant| format_daemon(participant.key)));
    match scheme {
        Scheme::P1 => lines
            .push("  The enclave coordinates them. A compromised enclave reveals the key.".into()),
        Scheme::P3(committee) | Scheme::P2(committee) => {
            lines.push(
                "  These three compute, and any two of them together can learn the key:".into(),
            );
            lines.extend(committee.iter_daemons().map(format_daemon));
            lines.extend(committee.has_enclave().then(|| "    the enclave".into()));
        }
    }
    lines.extend(crate::key::describe_abandoned_ceremonies(proposal, charter));
    lines
}

/// Describes the endorsement count of each quorum that the amendment `document` needs.
pub fn describe_quorums(
    current: &CharterTerms,
    next: &CharterTerms,
    document: &Document,
) -> String {
    let quorums = QuorumStatus::for_amendment(current, next, document);
    let counts = quorums
        .iter()
        .map(|quorum| format!("{} of {}", quorum.endorsed.len(), quorum.required_count));
    match &Vec::from_iter(counts)[..] {
        [current, next] => {
            format!(
                "needs two quorums: endorsed by {current} in the present one, and by {next} in the new one"
            )
        }
        counts => format!("endorsed by {}", counts.concat()),
    }
}

pub fn describe_differences(
    before: &CharterTerms,
    after: &CharterTerms,
) -> impl Iterator<Item = String> + use<> {
    let changes = manyseal_policy::diff_charters(before, after).into_iter();
    changes.filter(|change| change.is_relevant).map(|change| format_change(&change))
}

pub fn format_change(DiffLine { kind, clause, .. }: &DiffLine) -> String {
    match kind {
        DiffLineKind::Kept => format!("  {clause}"),
        DiffLineKind::Added => format!("+ {clause}"),
        DiffLineKind::Removed => format!("- {clause}"),
    }
}
