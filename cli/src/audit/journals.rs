//! Compares daemons' journals with the audit log.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use anyhow::{bail, ensure};
use manyseal_audit::AuditEntry;
use manyseal_content::format_list;
use manyseal_files::for_each_line;
use manyseal_identity::{Digest, RequestId};
use manyseal_signer::journal::{JournalEvent, JournalLine, SignedPayload};
use serde::{Deserialize, Serialize};

/// For each session, the log entries that the journals require and the entries found so far.
pub(super) struct JournalCheck(BTreeMap<RequestId, SessionCheck>);

/// A session that the log does not show as signed, although signatures were released for it.
#[derive(Serialize)]
pub(super) struct PartialSession {
    pub session: RequestId,
    pub released_count: usize,
}

#[derive(Default)]
struct SessionCheck {
    /// The number of items if a daemon contributed to all of them without observing which were
    /// signed, and otherwise 0.
    expected_item_count: usize,
    /// The items that a party began to open without observing the outcome.
    interrupted_items: BTreeSet<usize>,
    /// The signatures whose opening a party observed.
    expected_signatures: BTreeSet<ReleasedSignature>,
    is_requested: bool,
    is_signed: bool,
    logged_signatures: BTreeSet<ReleasedSignature>,
    last_entry_index: u64,
}

/// One journal's records for one session.
#[derive(Default)]
struct JournalSession {
    item_count: usize,
    /// For each item, the number of `opening` lines minus the number of lines with an outcome. The
    /// lines may be in any order.
    open_attempts: BTreeMap<usize, i64>,
    signatures: BTreeSet<ReleasedSignature>,
}

/// The data of a `signature.released` entry, or of a journal's `released` line.
#[derive(PartialEq, Eq, PartialOrd, Ord, Deserialize)]
struct ReleasedSignature {
    item: usize,
    signature_sha256: Digest,
}

impl JournalCheck {
    /// Reads the journals at `paths`. `exempt_hashes` contains session ids and SHA-256 hashes of
    /// signatures. Each journal is evaluated separately, so that a faulty daemon's lines cannot
    /// cancel out an honest daemon's lines.
    pub(super) fn from_journals(
        paths: &[PathBuf],
        exempt_hashes: &[Digest],
    ) -> anyhow::Result<Self> {
        let mut sessions = BTreeMap::<RequestId, SessionCheck>::new();
        for path in paths {
            for (session, mut journaled) in read_journal(path)? {
                journaled
                    .signatures
                    .retain(|released| !exempt_hashes.contains(&released.signature_sha256));
                let is_exempt = exempt_hashes.contains(&session.to_digest());
                if is_exempt && journaled.signatures.is_empty() {
                    continue;
                }
                let check = sessions.entry(session).or_default();
                check.expected_signatures.extend(journaled.signatures);
                if is_exempt {
                    continue;
                }
                // A party takes part in every signature, so its lines for the items are exhaustive.
                if journaled.open_attempts.is_empty() {
                    check.expected_item_count = check.expected_item_count.max(journaled.item_count);
                }
                let interrupted = journaled.open_attempts.iter().filter(|(_, count)| **count > 0);
                check.interrupted_items.extend(interrupted.map(|(item, _)| *item));
            }
        }
        Ok(Self(sessions))
    }

    pub(super) fn add_entry(&mut self, entry: AuditEntry) -> anyhow::Result<()> {
        let session = entry.get_string("session").and_then(|id| id.parse::<RequestId>().ok());
        let Some(check) = session.and_then(|id| self.0.get_mut(&id)) else { return Ok(()) };
        match &*entry.kind {
            "session.requested" if !check.is_requested => check.is_requested = true,
            "session.signed" if check.is_requested && !check.is_signed => check.is_signed = true,
            "signature.released" if check.is_requested => {
                check.logged_signatures.insert(serde_json::from_value(entry.data.into())?);
            }
            _ => return Ok(()),
        }
        check.last_entry_index = entry.index;
        Ok(())
    }

    /// Checks that the first `witnessed_size` log entries cover every journaled session.
    /// `lagging_members` names the members that have not co-signed the remaining entries.
    pub(super) fn verify_sessions(
        self,
        witnessed_size: u64,
        lagging_members: &str,
    ) -> anyhow::Result<Vec<PartialSession>> {
        let find_sessions = |predicate: &dyn Fn(&SessionCheck) -> bool| {
            Vec::from_iter(self.0.iter().filter(|(_, check)| predicate(check)))
        };
        let omitted = find_sessions(&|check| !check.is_requested);
        if let Some((session, _)) = omitted.first() {
            bail!(
                "the log OMITS {} requests that a daemon helped to sign, such as {session}",
                omitted.len()
            );
        }
        let unlogged = Vec::from_iter(self.0.iter().flat_map(|(session, check)| {
            let unlogged = check.expected_signatures.difference(&check.logged_signatures);
            unlogged.map(move |ReleasedSignature { item, signature_sha256 }| {
                format!("{signature_sha256} for `item` {item} of session {session}")
            })
        }));
        ensure!(
            unlogged.is_empty(),
            "the log OMITS {} signatures that a committee released, with these SHA-256: {}. \
             Give --excuse with the SHA-256 of each one whose loss you accept",
            unlogged.len(),
            format_list(&unlogged)
        );
        let incomplete = find_sessions(&|check| !check.has_every_item());
        ensure!(
            incomplete.is_empty(),
            "a daemon helped to sign these sessions, and the log has NO SIGNATURE for some or all of their items: {}. \
             The host may hold such a signature. Give --excuse for each session that you know to have ended unsigned",
            format_list(incomplete.iter().map(|(session, check)| match check.logged_signatures.len() {
                0 => session.to_string(),
                count => format!(
                    "{session} ({count} are logged; a party's journal shows whether those are all)"
                ),
            }))
        );
        let unwitnessed = find_sessions(&|check| check.last_entry_index >= witnessed_size);
        if let Some((session, _)) = unwitnessed.first() {
            bail!(
                "the entries for {} sessions in the journals, such as {session}, are not co-signed yet by {lagging_members}",
                unwitnessed.len()
            );
        }
        let partial =
            find_sessions(&|check| !check.is_signed && !check.logged_signatures.is_empty());
        let summarize = |(&session, check): (&RequestId, &SessionCheck)| PartialSession {
            session,
            released_count: check.logged_signatures.len(),
        };
        Ok(partial.into_iter().map(summarize).collect())
    }
}

impl SessionCheck {
    fn has_every_item(&self) -> bool {
        let logged_items =
            BTreeSet::from_iter(self.logged_signatures.iter().map(|released| released.item));
        let mut expected_items =
            (0..self.expected_item_count).chain(self.interrupted_items.iter().copied());
        self.is_signed || expected_items.all(|item| logged_items.contains(&item))
    }
}

fn read_journal(path: &Path) -> anyhow::Result<BTreeMap<RequestId, JournalSession>> {
    let mut sessions = BTreeMap::<RequestId, JournalSession>::new();
    for_each_line(path, |line| {
        let (batch_item, open_attempt_change) =
            match serde_json::from_slice::<JournalLine>(line)?.event {
                JournalEvent::Signed { session, subject, .. } => {
                    let item_count =
                        if let SignedPayload::Batch { batch } = subject { batch.len() } else { 1 };
                    sessions.entry(session).or_default().item_count = item_count.max(1);
                    return anyhow::Ok(());
                }
                JournalEvent::Opening(batch_item) => (batch_item, 1),
                JournalEvent::Discarded(batch_item) => (batch_item, -1),
                JournalEvent::Released { batch_item, signature_sha256 } => {
                    let released = ReleasedSignature { item: batch_item.item, signature_sha256 };
                    sessions.entry(batch_item.session).or_default().signatures.insert(released);
                    (batch_item, -1)
                }
                _ => return Ok(()),
            };
        let open_attempts = &mut sessions.entry(batch_item.session).or_default().open_attempts;
        *open_attempts.entry(batch_item.item).or_default() += open_attempt_change;
        Ok(())
    })?;
    Ok(sessions)
}
