//! Acknowledging a cancellation or a veto.
//!
//! A host could collect a signature and then report the request as cancelled. A daemon therefore
//! acknowledges only a request to which its journal shows no contribution. The journal can be long,
//! so a dedicated thread reads it.

use std::{
    collections::HashSet,
    io, iter,
    path::{Path, PathBuf},
    sync::{Arc, mpsc},
    thread,
};

use jiff::{SignedDuration, Timestamp};
use manyseal_charter::{Request, StoredChange};
use manyseal_identity::{Digest, SigningKey};
use manyseal_wire::DaemonToHost;

use crate::{
    journal::{self, JournalEvent},
    shared_state::SharedState,
};

/// The most queued acknowledgements. Further ones are dropped until the host requests them again.
const QUEUE_CAPACITY: usize = 4096;
/// Covers the skew that `issued_at` may have, and a clock that was set back.
const CLOCK_MARGIN: SignedDuration = SignedDuration::from_hours(1);

/// The acknowledgement of a terminal state that is durably stored, so that the daemon makes no
/// further contribution to the request.
#[derive(Debug)]
pub struct PendingAcknowledgement {
    pub change: StoredChange,
    /// No daemon can have authorized the request before this time.
    earliest_contribution: Timestamp,
}

impl PendingAcknowledgement {
    pub(crate) fn new(change: StoredChange, request: &Request) -> Self {
        let earliest = request.get_window_start().checked_sub(CLOCK_MARGIN);
        Self { change, earliest_contribution: earliest.unwrap_or(Timestamp::MIN) }
    }
}

/// Spawns the thread that sends acknowledgements to the host at `host_index`. `directory` is the
/// daemon's data directory, which contains the journal.
pub(crate) fn spawn_acknowledgement_thread(
    shared_state: Arc<SharedState>,
    host_index: usize,
    identity: SigningKey,
    directory: PathBuf,
) -> mpsc::SyncSender<PendingAcknowledgement> {
    let (sender, queue) = mpsc::sync_channel(QUEUE_CAPACITY);
    thread::spawn(move || {
        while let Ok(first) = queue.recv() {
            let batch = iter::once(first).chain(queue.try_iter().take(QUEUE_CAPACITY)).collect();
            match remove_contributed_acknowledgements(batch, &directory) {
                Ok(batch) => {
                    for PendingAcknowledgement { change, .. } in batch {
                        let frame =
                            DaemonToHost::Acknowledgement(change.sign_acknowledgement(&identity));
                        shared_state.hosts[host_index].send_frame_blocking(frame);
                    }
                }
                Err(error) => {
                    tracing::error!(%error, "cannot read the journal to acknowledge a cancellation")
                }
            }
        }
    });
    sender
}

/// Removes from `batch` each acknowledgement for whose request the journal in `directory` shows a
/// contribution, and returns the remainder.
fn remove_contributed_acknowledgements(
    mut batch: Vec<PendingAcknowledgement>,
    directory: &Path,
) -> io::Result<Vec<PendingAcknowledgement>> {
    let earliest = batch.iter().map(|pending| pending.earliest_contribution).min();
    let mut uncontributed =
        HashSet::<Digest>::from_iter(batch.iter().map(|pending| pending.change.get_subject_hash()));
    for line in journal::read_lines(directory)? {
        let line = match line {
            // A daemon contributes only after the whole line is written.
            Err(error) if error.kind() == io::ErrorKind::InvalidData => continue,
            line => line?,
        };
        if Some(line.at) < earliest || uncontributed.is_empty() {
            break;
        }
        if let JournalEvent::Signed { session, .. } = line.event
            && uncontributed.remove(&session.to_digest())
        {
            tracing::warn!(request = %session, "the host reports as stopped a request to which this daemon has contributed");
        }
    }
    batch.retain(|pending| uncontributed.contains(&pending.change.get_subject_hash()));
    Ok(batch)
}
