//! `manyseal audit verify`.

use std::{
    cmp::Reverse,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use jiff::Timestamp;
use manyseal_api::LogHead;
use manyseal_audit::{AuditEntry, PartialMerkleTree, WitnessQuorum};
use manyseal_charter::{Charter, CharterVersion, Checkpoint, Cosignature, Name};
use manyseal_content::format_list;
use manyseal_files::for_each_line;
use manyseal_identity::Digest;
use serde::Serialize;

use super::{
    export::ExportHeader,
    journals::{JournalCheck, PartialSession},
};
use crate::{settings::Settings, terminal::FormatArgs};

#[derive(clap::Args)]
pub struct AuditVerifyArgs {
    /// An export in JSON Lines [default: the host's log]
    file: Option<PathBuf>,
    /// Require the log to extend this checkpoint, from an earlier run or from a member's `manyseal
    /// signer status`
    #[arg(long, value_name = "SIZE:ROOT")]
    expect: Vec<Checkpoint>,
    /// Require the log to contain a signature for each request in this file, from a daemon's
    /// `manyseal signer journal --all --json`
    #[arg(long, value_name = "FILE")]
    journal: Vec<PathBuf>,
    /// A session in a journal that you know to have ended without a signature, or the SHA-256 of a released signature that the log has lost
    #[arg(long, value_name = "SESSION|SHA256", requires = "journal")]
    excuse: Vec<Digest>,
    /// The number of members that must have co-signed the log. Give your keys' highest threshold
    /// [default: all members]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    witnesses: Option<u16>,
    #[command(flatten)]
    format: FormatArgs,
}

#[derive(Serialize)]
struct AuditReport {
    size: u64,
    root: Digest,
    /// The number of entries that at least `required_witnesses` members have co-signed.
    #[serde(rename = "witnessed")]
    witnessed_size: u64,
    required_witnesses: usize,
    /// The version whose members were counted.
    charter_version: u32,
    witnesses: Vec<WitnessSummary>,
    /// The members that have not co-signed all `size` entries.
    lagging_members: Vec<Name>,
    partial_sessions: Vec<PartialSession>,
}

#[derive(Serialize)]
struct WitnessSummary {
    name: String,
    size: u64,
    at: Timestamp,
    /// `None` for a co-signature of format 1.
    charter_version: Option<u32>,
}

/// A streaming verifier of the audit log, which discards each entry after hashing it.
struct LogVerifier {
    head: LogHead,
    charter: Charter,
    highest_threshold: Option<usize>,
    nodes: PartialMerkleTree,
    size: u64,
    /// The checkpoints that remain to be matched, each with the name of its source, sorted by
    /// descending size.
    expected_checkpoints: Vec<(Checkpoint, String)>,
    journals: JournalCheck,
}

pub fn run_command(options: &AuditVerifyArgs, settings: &Settings) -> anyhow::Result<()> {
    let verifier = match &options.file {
        Some(path) => read_export(path, options, settings)?,
        None => {
            // The head is fetched first, so that the charter is at least as recent as the head's
            // co-signatures.
            let client = settings.get_client()?;
            let head = client.fetch_log_head()?;
            let mut verifier =
                LogVerifier::new(head.clone(), settings.fetch_latest_charter()?, options)?;
            for page in super::fetch_log_pages(client, &head, "jsonl") {
                let page = page?;
                let previous_size = verifier.size;
                for line in page.split(|&byte| byte == b'\n').filter(|line| !line.is_empty()) {
                    verifier.add_line(line)?;
                }
                ensure!(
                    verifier.size > previous_size,
                    "the host withholds the entries from {previous_size} on"
                );
            }
            verifier
        }
    };
    let report = verifier.into_report()?;
    Ok(options.format.print_value(&report, || describe_report(&report))?)
}

fn read_export(
    path: &Path,
    options: &AuditVerifyArgs,
    settings: &Settings,
) -> anyhow::Result<LogVerifier> {
    let local_charter = settings.read_charter()?;
    let latest_charter = settings.fetch_latest_charter()?;
    let mut verifier = None;
    for_each_line(path, |line| match &mut verifier {
        Some(verifier) => LogVerifier::add_line(verifier, line),
        None => {
            let header = ExportHeader::parse_line(line)?;
            let export_charter = header.follow_amendments(local_charter.clone())?;
            // Members that joined after the export was written cannot have co-signed it.
            let has_cosigned = |daemon| {
                header.head.cosignatures.iter().any(|cosignature| cosignature.daemon == daemon)
            };
            let latest_quorum =
                WitnessQuorum::new(&latest_charter, options.witnesses.map(usize::from));
            let is_latest_usable = latest_charter.version >= export_charter.version
                && latest_quorum.check_cosignatures(has_cosigned).is_ok();
            let charter = if is_latest_usable { latest_charter.clone() } else { export_charter };
            LogVerifier::new(header.head, charter, options).map(|new| verifier = Some(new))
        }
    })?;
    verifier.context("the file is empty")
}

/// Checks the signature, and that the daemon has adopted no version that is unknown to the verifier.
fn verify_cosignature(cosignature: &Cosignature, charter: &Charter) -> anyhow::Result<()> {
    let name = charter.get_daemon_name(cosignature.daemon);
    ensure!(cosignature.verify_signature(charter), "the co-signature of {name} is FORGED");
    match cosignature.charter {
        Some(CharterVersion { version, hash })
            if version >= charter.version && hash != charter.hash() =>
        {
            bail!(
                "{name} co-signed under version {version} of the charter, {hash}, and the latest available is version {}, {}. \
                 The host has WITHHELD that version; give it as --charter",
                charter.version,
                charter.hash()
            )
        }
        _ => Ok(()),
    }
}

impl LogVerifier {
    fn new(mut head: LogHead, charter: Charter, options: &AuditVerifyArgs) -> anyhow::Result<Self> {
        head.cosignatures.retain(|cosignature| charter.find_daemon(cosignature.daemon).is_some());
        head.cosignatures.sort_by_key(|cosignature| cosignature.daemon);
        head.cosignatures.dedup_by_key(|cosignature| cosignature.daemon);
        let mut expected_checkpoints = Vec::from_iter(
            options.expect.iter().map(|&checkpoint| (checkpoint, "--expect".into())),
        );
        for cosignature in &head.cosignatures {
            verify_cosignature(cosignature, &charter)?;
            expected_checkpoints
                .push((cosignature.to_checkpoint(), charter.get_daemon_name(cosignature.daemon)));
        }
        expected_checkpoints.sort_by_key(|(checkpoint, _)| Reverse(checkpoint.size));
        Ok(Self {
            head,
            charter,
            highest_threshold: options.witnesses.map(usize::from),
            nodes: PartialMerkleTree::default(),
            size: 0,
            expected_checkpoints,
            journals: JournalCheck::from_journals(&options.journal, &options.excuse)?,
        })
    }

    fn add_line(&mut self, line: &[u8]) -> anyhow::Result<()> {
        let describe_damage = || format!("entry {} is damaged", self.size);
        let entry: AuditEntry = serde_json::from_slice(line).with_context(describe_damage)?;
        ensure!(
            entry.index == self.size,
            "entry {} is at the position of entry {}",
            entry.index,
            self.size
        );
        self.journals.add_entry(entry).with_context(describe_damage)?;
        self.nodes.append_entry(self.size, line).context("the log is too long")?;
        self.size += 1;
        while let Some((checkpoint, source)) =
            self.expected_checkpoints.pop_if(|(checkpoint, _)| checkpoint.size <= self.size)
        {
            let is_match = self.nodes.compute_checkpoint(self.size) == Some(checkpoint);
            ensure!(
                is_match,
                "the log has been REWRITTEN: its first {} entries are not those of {source}. An export must not be modified",
                checkpoint.size
            );
        }
        Ok(())
    }

    fn into_report(self) -> anyhow::Result<AuditReport> {
        let Self { head, charter, highest_threshold, nodes, size, expected_checkpoints, journals } =
            self;
        if let Some((checkpoint, source)) = expected_checkpoints.first() {
            bail!(
                "the log has been TRUNCATED: it has {size} entries, and {source} has seen {}",
                checkpoint.size
            );
        }
        ensure!(
            size == head.size,
            "the log has {size} entries, and its first line says {}",
            head.size
        );
        let quorum = WitnessQuorum::new(&charter, highest_threshold);
        let get_cosigned_size = |daemon| {
            let cosignature =
                head.cosignatures.iter().find(|cosignature| cosignature.daemon == daemon);
            cosignature.map_or(0, |cosignature| cosignature.size)
        };
        quorum.check_cosignatures(|daemon| get_cosigned_size(daemon) > 0)?;
        let members = charter.members.values();
        let mut sizes = Vec::from_iter(members.map(|key| get_cosigned_size(key.fingerprint())));
        sizes.sort_by_key(|&size| Reverse(size));
        let witnessed_size = sizes[quorum.required_count() - 1];
        let lagging_members =
            quorum.list_missing_witnesses(|daemon| get_cosigned_size(daemon) == size);
        let partial_sessions =
            journals.verify_sessions(witnessed_size, &format_list(&lagging_members))?;

        let mut witnesses =
            Vec::from_iter(head.cosignatures.iter().map(|cosignature| WitnessSummary {
                name: charter.get_daemon_name(cosignature.daemon),
                size: cosignature.size,
                at: cosignature.at,
                charter_version: cosignature.charter.map(|charter| charter.version),
            }));
        witnesses.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(AuditReport {
            size,
            root: nodes.compute_checkpoint(size).context("the log is empty")?.root,
            witnessed_size,
            required_witnesses: quorum.required_count(),
            charter_version: charter.version,
            witnesses,
            lagging_members,
            partial_sessions,
        })
    }
}

fn describe_report(report: &AuditReport) -> String {
    let AuditReport { size, root, witnessed_size, required_witnesses, .. } = report;
    let mut lines = vec![format!(
        "The log's first {witnessed_size} entries are as {required_witnesses} members co-signed them."
    )];
    lines.extend(report.witnesses.iter().map(
        |WitnessSummary { name, size, at, charter_version }| {
            let charter = charter_version.map_or("naming no charter".into(), |version| {
                format!("under charter version {version}")
            });
            format!("  {name}: the first {size}, at {at}, {charter}")
        },
    ));
    if witnessed_size < size {
        lines.push(format!(
            "The last {} entries are reported only by the host. Missing: {}.",
            size - witnessed_size,
            format_list(&report.lagging_members)
        ));
    }
    lines.extend(report.partial_sessions.iter().map(|PartialSession { session, released_count }| {
        format!("Session {session} is not signed, and the log holds {released_count} signatures that were released for it.")
    }));
    lines.push(format!("At the next verification, give --expect {size}:{root}"));
    lines.join("\n")
}
