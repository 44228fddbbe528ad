//! A daemon's record of each use of its keys, as JSON Lines in one file for each month.

mod writer;

use std::{io, path::Path};

use jiff::Timestamp;
use manyseal_charter::{Checkpoint, Name, Payload, Payloads};
use manyseal_identity::{CharterHash, Digest, KeyId, ProposalId, RequestId, base64::Base64};
use manyseal_threshold::{
    JournalEntry,
    committee::{BatchItem, ReleaseStep},
};
use rev_lines::RawRevLines;
use serde::{Deserialize, Serialize};
pub(crate) use writer::Journal;

const FORMAT: u32 = 1;
const JOURNAL_DIRECTORY: &str = "journal";

#[derive(Serialize, Deserialize)]
pub struct JournalLine {
    format: u32,
    pub at: Timestamp,
    #[serde(flatten)]
    pub event: JournalEvent,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "lowercase")]
pub enum JournalEvent {
    /// The daemon contributed to a request. It cannot know whether a signature resulted.
    Signed {
        session: RequestId,
        key: KeyId,
        requester: Name,
        id: String,
        #[serde(flatten)]
        subject: SignedPayload,
        #[serde(skip_serializing_if = "Option::is_none")]
        note: Option<String>,
        approvers: Vec<Name>,
    },
    /// The daemon, as a party, is about to let the committee open a signature for this batch item.
    Opening(BatchItem),
    /// The presignatures of an `opening` line were all rejected.
    Discarded(BatchItem),
    /// The presignatures of an `opening` line produced this signature.
    Released {
        #[serde(flatten)]
        batch_item: BatchItem,
        signature_sha256: Digest,
    },
    Dealt {
        key: KeyId,
        proposal: ProposalId,
    },
    Stored {
        key: KeyId,
        epoch: u32,
    },
    Erased {
        key: KeyId,
        epoch: u32,
    },
    Adopted {
        charter: CharterHash,
        version: u32,
    },
    /// The host's audit log `shown` does not extend the checkpoint `seen` that was co-signed here.
    Alarm {
        seen: Checkpoint,
        shown: Checkpoint,
    },
    /// The owner has cleared the alarm and accepted a new audit log.
    Accepted,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub enum SignedPayload {
    Message { message_sha256: Digest, context: Base64 },
    Mu { mu: Base64 },
    Batch { batch: Vec<SignedPayload> },
}

impl From<&Payload> for SignedPayload {
    fn from(payload: &Payload) -> Self {
        match payload {
            Payload::Mu(mu) => Self::Mu { mu: Base64(mu.into()) },
            Payload::Message { message, context } => Self::Message {
                message_sha256: Digest::compute(message),
                context: Base64(context.clone()),
            },
        }
    }
}

impl From<JournalEntry<'_>> for JournalEvent {
    fn from(entry: JournalEntry) -> Self {
        match entry {
            JournalEntry::Deal { key, proposal } => Self::Dealt { key, proposal },
            JournalEntry::Release(batch_item, ReleaseStep::Opening) => Self::Opening(batch_item),
            JournalEntry::Release(batch_item, ReleaseStep::Discarded) => {
                Self::Discarded(batch_item)
            }
            JournalEntry::Release(batch_item, ReleaseStep::Released(signature_sha256)) => {
                Self::Released { batch_item, signature_sha256 }
            }
            JournalEntry::Sign(request, approvers) => Self::Signed {
                session: request.hash(),
                key: request.key,
                requester: request.requester.clone(),
                id: request.id.clone(),
                subject: match &request.payloads {
                    Payloads::Single(payload) => payload.into(),
                    Payloads::Batch(items) => SignedPayload::Batch {
                        batch: items.iter().map(SignedPayload::from).collect(),
                    },
                },
                note: request.note.clone(),
                approvers,
            },
        }
    }
}

/// Reads the journal in `directory`, newest line first. A line that a crash or a full disk
/// truncated yields an error, and iteration continues with the remaining lines.
pub fn read_lines(directory: &Path) -> io::Result<impl Iterator<Item = io::Result<JournalLine>>> {
    let directory = directory.join(JOURNAL_DIRECTORY);
    let mut monthly_files = Vec::new();
    if directory.exists() {
        for entry in fs_err::read_dir(directory)? {
            monthly_files.push(entry?.path());
        }
    }
    monthly_files.retain(|path| path.extension().is_some_and(|extension| extension == "jsonl"));
    monthly_files.sort_by(|a, b| b.cmp(a));
    let monthly_files =
        monthly_files.into_iter().map(fs_err::File::open).collect::<io::Result<Vec<_>>>()?;
    Ok(monthly_files.into_iter().flat_map(|file| {
        let error_message = format!(
            "{}: a line is incomplete, damaged or not of format {FORMAT}",
            file.path().display()
        );
        let lines = RawRevLines::new(file)
            .filter(|line| !line.as_ref().is_ok_and(|line| line.trim_ascii().is_empty()));
        lines.map(move |line| {
            let line = serde_json::from_slice::<JournalLine>(&line?)
                .ok()
                .filter(|line| line.format == FORMAT);
            line.ok_or_else(|| io::Error::new(io::ErrorKind::InvalidData, error_message.clone()))
        })
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Asserts that the line with the name and fields in `event` encodes to the same JSON.
    fn assert_round_trip(event: &str) {
        let stored = format!(r#"{{"format":1,"at":"2030-01-31T09:30:00Z","event":{event}}}"#);
        let line: JournalLine = serde_json::from_str(&stored).unwrap();
        assert_eq!(serde_json::to_string(&line).unwrap(), stored);
    }

    #[test]
    fn round_trips_batch_item_lines_in_stored_format() {
        let [session, key, signature] = ["aa", "bb", "cc"].map(|byte| byte.repeat(32));
        let fields = format!(r#""session":"{session}","key":"{key}","item":7"#);
        for event in [
            format!(r#""opening",{fields}"#),
            format!(r#""discarded",{fields}"#),
            format!(r#""released",{fields},"signature_sha256":"{signature}""#),
        ] {
            assert_round_trip(&event);
        }
    }

    #[test]
    fn round_trips_charter_and_witness_lines_in_stored_format() {
        let hash = "aa".repeat(32);
        for event in [
            format!(r#""adopted","charter":"{hash}","version":2"#),
            format!(
                r#""alarm","seen":{{"size":9,"root":"{hash}"}},"shown":{{"size":5,"root":"{hash}"}}"#
            ),
            r#""accepted""#.into(),
        ] {
            assert_round_trip(&event);
        }
    }

    #[test]
    fn round_trips_signed_lines_in_stored_format() {
        let hash = "aa".repeat(32);
        let fields =
            format!(r#""signed","session":"{hash}","key":"{hash}","requester":"ci","id":"7""#);
        let message = format!(r#""message_sha256":"{hash}","context":"cGF5""#);
        let mu = r#""mu":"bXU=""#;
        for payload in [
            format!(r#"{message},"note":"text""#),
            mu.into(),
            format!(r#""batch":[{{{message}}},{{{mu}}}]"#),
        ] {
            assert_round_trip(&format!(r#"{fields},{payload},"approvers":["ana"]"#));
        }
    }
}
