//! Selects the earlier ceremonies that a proposal abandons, and describes them to administrators.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use manyseal_api::SessionState;
use manyseal_charter::{Ceremony, CeremonySummary, CharterTerms, Document, Proposal};
use manyseal_client::Client;
use manyseal_content::format_list;
use manyseal_identity::{KeyId, ProposalId};
use manyseal_threshold::KeyRecord;

use crate::{records::RecordLine, terminal::print_notice};

#[derive(clap::Args)]
#[group(id = "abandonment")]
pub struct AbandonArgs {
    /// Abandon the interrupted ceremony with this proposal hash. If that ceremony completed, the
    /// new proposal undoes it
    #[arg(long, value_name = "HASH")]
    abandon: Vec<ProposalId>,
    /// Look up --abandon in this file from `manyseal signer records`, if the host has lost the ceremony
    #[arg(long, value_name = "FILE", requires = "abandon")]
    records: Option<PathBuf>,
}

impl AbandonArgs {
    /// Sets `proposal.abandoned`, and raises `proposal.epoch` above the epochs of those ceremonies.
    ///
    /// Only the host reports that a ceremony was interrupted. A ceremony is therefore abandoned
    /// without `--abandon` only if the result would be the same had it completed.
    pub fn apply_to_proposal(
        &self,
        proposal: &mut Proposal,
        record: &KeyRecord,
        client: &Client,
    ) -> anyhow::Result<()> {
        let key = record.compute_key_id();
        let mut abandoned = Vec::new();
        // A scheduled refresh can use the highest epoch that may follow `record`. `base_epoch`,
        // from which the next epoch is bounded, rises only for a ceremony from a member's file or
        // within that bound, never on the host's report alone.
        let mut base_epoch = record.epoch;
        for &hash in &self.abandon {
            let summary = match &self.records {
                Some(path) => find_in_records(path, key, hash)?,
                None => fetch_summary(client, key, hash)?,
            };
            ensure!(
                summary.epoch > record.epoch,
                "--abandon {hash} has epoch {}, which is not later than the key's epoch {}",
                summary.epoch,
                record.epoch
            );
            if self.records.is_some() || record.may_precede_epoch(summary.epoch) {
                base_epoch = base_epoch.max(summary.epoch);
            }
            abandoned.push(summary);
        }

        let is_retirement = matches!(proposal.ceremony, Ceremony::Retire { .. });
        let unchanged_terms =
            [record.to_summary(), CeremonySummary::new(proposal, proposal.id.into())];
        for ceremony in client.list_ceremonies(key)? {
            let Some(summary) = summarize_proposal(&ceremony.proposal, key) else { continue };
            if summary.epoch <= record.epoch || ceremony.scheduled || abandoned.contains(&summary) {
                continue;
            }
            let has_unchanged_terms =
                unchanged_terms.iter().any(|terms| terms.has_same_terms(&summary));
            if is_retirement || (has_unchanged_terms && ceremony.state != SessionState::Signed) {
                abandoned.push(summary);
            } else {
                print_notice(format_args!(
                    "The host lists a ceremony for epoch {} that this proposal does not abandon. Any daemon \
                     that took part in it refuses, unless you give --abandon {}",
                    summary.epoch, summary.proposal
                ));
            }
        }

        abandoned.sort_by_key(|summary| (summary.epoch, summary.proposal));
        abandoned.dedup();
        if let Some(latest) = abandoned.last() {
            proposal.epoch = proposal.epoch.max(latest.epoch.saturating_add(1));
        }
        ensure!(
            KeyRecord { epoch: base_epoch, ..record.clone() }.may_precede_epoch(proposal.epoch),
            "the host's list of ceremonies does not match the key's record: it would raise the epoch from \
             {base_epoch} to {}. If a ceremony was interrupted at such an epoch, name it with --abandon",
            proposal.epoch
        );
        proposal.abandoned = abandoned;
        Ok(())
    }
}

/// Returns `None` unless `document` proposes a new record of `key`.
fn summarize_proposal(document: &Document, key: KeyId) -> Option<CeremonySummary> {
    let proposal = Proposal::from_document(document).ok()?;
    let is_retirement = matches!(proposal.ceremony, Ceremony::Retire { .. });
    (proposal.get_key_id() == Some(key) && !is_retirement)
        .then(|| CeremonySummary::new(&proposal, document.proposal_id()))
}

fn fetch_summary(client: &Client, key: KeyId, hash: ProposalId) -> anyhow::Result<CeremonySummary> {
    let ceremony = client.fetch_ceremony(hash).with_context(|| {
        format!(
            "cannot read ceremony {hash} from the host. Run `manyseal signer records` on the daemon that \
             refused, and give that file as --records"
        )
    })?;
    summarize_proposal(&ceremony.proposal, key)
        .filter(|summary| summary.proposal == hash)
        .with_context(|| format!("--abandon {hash} is not a reshare or an import of key {key}"))
}

fn find_in_records(path: &Path, key: KeyId, hash: ProposalId) -> anyhow::Result<CeremonySummary> {
    let mut found = None;
    manyseal_files::for_each_line(path, |line| {
        if let RecordLine::Unconfirmed { key: listed_key, ceremony } = RecordLine::parse_line(line)?
            && (listed_key, ceremony.proposal) == (key, hash)
        {
            found = Some(ceremony);
        }
        anyhow::Ok(())
    })?;
    found.with_context(|| {
        format!("{} lists no unconfirmed ceremony {hash} of key {key}", path.display())
    })
}

/// Returns the lines that describe `proposal.abandoned` to an administrator before endorsement.
pub fn describe_abandoned_ceremonies(proposal: &Proposal, charter: &CharterTerms) -> Vec<String> {
    let proposed = CeremonySummary::new(proposal, proposal.id.into());
    let is_retirement = matches!(proposal.ceremony, Ceremony::Retire { .. });
    let mut lines = Vec::new();
    for abandoned in &proposal.abandoned {
        let CeremonySummary { epoch, scheme, policy, threshold, members, .. } = abandoned;
        let profile = scheme.profile();
        let member_names =
            format_list(members.iter().map(|participant| charter.get_daemon_name(participant.key)));
        lines.extend([
            format!(
                "  ABANDON epoch {epoch}, ceremony {}, and erase its shares:",
                abandoned.proposal
            ),
            format!("    {threshold} of {member_names}; profile {profile}, policy {policy}"),
        ]);
        if let Some(committee) = scheme.committee() {
            let party_names =
                format_list(committee.to_parties().map(|party| charter.get_party_name(party)));
            lines.push(format!("    Committee: {party_names}"));
        }
        if is_retirement || abandoned.has_same_terms(&proposed) {
            continue;
        }
        lines.push(
            "    If that ceremony completed, this proposal UNDOES it. Ask its members, not the host."
                .into(),
        );
        for (label, included, excluded) in [
            ("Only in this proposal", &proposed, abandoned),
            ("Only in the abandoned ceremony", abandoned, &proposed),
        ] {
            let daemons = included
                .iter_daemons()
                .filter(|&key| excluded.iter_daemons().all(|other_key| other_key != key));
            let names = std::collections::BTreeSet::from_iter(
                daemons.map(|key| charter.get_daemon_name(key)),
            );
            if !names.is_empty() {
                lines.push(format!("    {label}: {}", format_list(names)));
            }
        }
    }
    lines
}
