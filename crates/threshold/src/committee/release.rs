//! A party's journal of the signatures that it helps to open for a batch.
//!
//! A committee releases a batch item by item, so the request's own journal line does not say which signatures
//! exist if the batch ends early. Each record is written before the messages of the same step are sent.

use std::{cell::RefCell, rc::Rc};

use manyseal_charter::Refusal;
use manyseal_identity::{Digest, KeyId, RequestId};
use serde::{Deserialize, Serialize};

use super::{MpcParty, PartyOutput, PeerMessage, Progress};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct BatchItem {
    pub session: RequestId,
    pub key: KeyId,
    /// Its index in the batch.
    pub item: usize,
}

#[derive(Clone, Copy, Debug)]
pub enum ReleaseStep {
    /// The party is about to send its share of the accept bits, after which another party can obtain a signature.
    Opening,
    /// Those attempts were all rejected, so they gave no signature.
    Discarded,
    /// Those attempts gave the signature with this SHA-256.
    Released(Digest),
}

/// The steps of running operations that are not in the journal yet.
pub(super) type ReleaseQueue = Rc<RefCell<Vec<(BatchItem, ReleaseStep)>>>;

impl MpcParty {
    /// Passes each queued step to `write`. If a write fails, removes the session messages from
    /// `output`, closes the sessions and refuses the request.
    pub(crate) fn write_releases_to_journal(
        &mut self,
        output: &mut PartyOutput,
        mut write: impl FnMut(BatchItem, ReleaseStep) -> Result<(), Refusal>,
    ) {
        for (batch_item, step) in self.release_queue.take() {
            if let Err(refusal) = write(batch_item, step) {
                output.messages.retain(|(_, peer_message)| {
                    !matches!(peer_message, PeerMessage::Session { .. })
                });
                output.report_progress(batch_item.session.into(), Progress::Refused(refusal));
                self.remove_ended(|job_id| job_id == batch_item.session.into());
                // The next call of `process_pending_inputs` notifies the other parties.
                self.retain_sessions(|_, _| false);
            }
        }
    }
}
