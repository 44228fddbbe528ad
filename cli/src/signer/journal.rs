//! `manyseal signer journal`.

use jiff::Timestamp;
use manyseal_content::format_list;
use manyseal_identity::{KeyId, base64};
use manyseal_signer::{
    LockedStore,
    journal::{self, JournalEvent, JournalLine, SignedPayload},
};
use manyseal_threshold::committee::BatchItem;

use super::directory::DirectoryArgs;
use crate::terminal::{FormatArgs, print_notice};

#[derive(clap::Args)]
pub struct JournalArgs {
    #[command(flatten)]
    location: DirectoryArgs,
    /// The number of entries to show
    #[arg(long, value_name = "N", default_value_t = 20, conflicts_with_all = ["all", "since"])]
    last: usize,
    /// Show all entries from this time on, such as 2027-01-31T00:00:00Z
    #[arg(long, value_name = "TIME")]
    since: Option<Timestamp>,
    /// Show all entries
    #[arg(long)]
    all: bool,
    /// Show only the entries about this key
    #[arg(long)]
    key: Option<KeyId>,
    #[command(flatten)]
    format: FormatArgs,
}

pub fn run_command(
    JournalArgs { location, last, since, all, key, format }: &JournalArgs,
) -> anyhow::Result<()> {
    LockedStore::from_directory(&location.dir)?;
    let mut remaining_count = if *all || since.is_some() { usize::MAX } else { *last };
    let mut lines = journal::read_lines(&location.dir)?;
    while remaining_count > 0
        && let Some(line) = lines.next()
    {
        match line {
            Err(error) if error.kind() == std::io::ErrorKind::InvalidData => print_notice(error),
            Err(error) => return Err(error.into()),
            // The clock may have been set back, so a line before `since` does not end the search.
            Ok(line)
                if Some(line.at) < *since
                    || key.is_some_and(|key| get_event_key(&line.event) != Some(key)) => {}
            Ok(line) => {
                format.print_list_item(&line, || describe_line(&line))?;
                remaining_count -= 1;
            }
        }
    }
    Ok(())
}

fn get_event_key(event: &JournalEvent) -> Option<KeyId> {
    match event {
        JournalEvent::Signed { key, .. }
        | JournalEvent::Dealt { key, .. }
        | JournalEvent::Stored { key, .. }
        | JournalEvent::Erased { key, .. } => Some(*key),
        JournalEvent::Opening(batch_item)
        | JournalEvent::Discarded(batch_item)
        | JournalEvent::Released { batch_item, .. } => Some(batch_item.key),
        JournalEvent::Adopted { .. } | JournalEvent::Alarm { .. } | JournalEvent::Accepted => None,
    }
}

fn describe_item(BatchItem { session, item, .. }: &BatchItem) -> String {
    format!("item {} of session {session}", item.saturating_add(1))
}

/// Formats one journal line. Text from the requester is quoted, so that it cannot be mistaken for
/// another entry.
fn describe_line(JournalLine { at, event, .. }: &JournalLine) -> String {
    let description = match event {
        JournalEvent::Signed { session, key, requester, id, subject, note, approvers } => {
            let subject = match subject {
                SignedPayload::Message { message_sha256, .. } => {
                    format!("message  SHA-256 {message_sha256}")
                }
                SignedPayload::Mu { mu } => format!("μ        {}", base64::encode_bytes(&mu.0)),
                SignedPayload::Batch { batch } => {
                    format!("batch    {} items, which --json lists", batch.len())
                }
            };
            let note =
                note.as_ref().map(|note| format!("\n    note     {note:?}")).unwrap_or_default();
            let approvers = if approvers.is_empty() {
                String::new()
            } else {
                format!(", approved by {}", format_list(approvers))
            };
            format!(
                "used key {key:.8} to sign {id:?} for {requester}{approvers}\n    session  {session}\n    {subject}{note}"
            )
        }
        JournalEvent::Opening(batch_item) => format!("began to open {}", describe_item(batch_item)),
        JournalEvent::Discarded(batch_item) => {
            format!(
                "opened no signature for {}: the attempts were rejected",
                describe_item(batch_item)
            )
        }
        JournalEvent::Released { batch_item, signature_sha256 } => format!(
            "released a signature for {}\n    SHA-256  {signature_sha256}",
            describe_item(batch_item)
        ),
        JournalEvent::Dealt { key, proposal } => {
            format!("dealt its share of key {key:.8} for proposal {proposal}")
        }
        JournalEvent::Stored { key, epoch } => {
            format!("stored its share of key {key:.8}, epoch {epoch}")
        }
        JournalEvent::Erased { key, epoch } => {
            format!("erased its share of key {key:.8}, epoch {epoch}")
        }
        JournalEvent::Alarm { seen, shown } => {
            format!("ALARM: the daemon had co-signed the audit log {seen}, and was shown {shown}")
        }
        JournalEvent::Accepted => "the daemon's owner accepted a new audit log".into(),
        JournalEvent::Adopted { charter, version } => {
            format!("adopted version {version} of the charter, {charter}")
        }
    };
    format!("{at:.0}  {description}")
}
