//! The host's updates on the requests that a daemon tracks.

use bytes::Bytes;
use jiff::Timestamp;
use manyseal_charter::{Acknowledgement, Approval, Name, NoVeto};
use manyseal_identity::{Fingerprint, RequestId};
use serde::{Deserialize, Serialize};

/// A request that waits for approvals or for a delay, or that was cancelled, with its state as the
/// host reports it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PendingRequest {
    pub id: RequestId,
    /// Present only in the first update on a connection.
    pub request: Option<SignedBody>,
    /// The policy of the request's key, for a daemon that holds no share of that key.
    pub policy: Name,
    pub created_at: Timestamp,
    pub approvals: Vec<ReceivedApproval>,
    pub no_vetoes: Vec<NoVeto>,
    /// Present only if the key has a committee.
    pub input_shares: Option<InputShareProgress>,
    pub terminal_state: Option<TerminalState>,
}

/// The exact bytes of a request, and the requester's signature over them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SignedBody {
    pub body: Bytes,
    pub signature: Bytes,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReceivedApproval {
    pub approval: Approval,
    /// The time at which the host received `approval`.
    pub received_at: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct InputShareProgress {
    /// The number of input shares that the committee requires.
    pub threshold: usize,
    /// The members whose shares the committee holds.
    pub senders: Vec<Fingerprint>,
}

/// The host's report of how a session ended, with the evidence that a daemon can verify.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TerminalState {
    pub state: FinalState,
    pub reason: Option<String>,
    /// The key's encoded record, which is empty if none of the following fields is in use.
    pub record: Bytes,
    /// The signature of the first payload, for a daemon that shows the request to its owner.
    pub first_signature: Option<Bytes>,
    /// The acknowledgements of a cancellation or a veto that this connection has not carried yet.
    pub acknowledgements: Vec<Acknowledgement>,
    /// If true, the host asks for this daemon's acknowledgement.
    pub needs_acknowledgement: bool,
}

/// The states in which a session can end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FinalState {
    Signed,
    Rejected,
    Cancelled,
    Expired,
    Failed,
}

impl TerminalState {
    /// Returns a report of `state`, with no reason and no evidence.
    pub fn new(state: FinalState) -> Self {
        Self {
            state,
            reason: None,
            record: Bytes::new(),
            first_signature: None,
            acknowledgements: Vec::new(),
            needs_acknowledgement: false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{decode_frame, encode_frame};

    #[test]
    fn refuses_terminal_state_that_is_not_final() {
        let mut bytes = encode_frame(&TerminalState::new(FinalState::Failed));
        assert_eq!(decode_frame::<TerminalState>(&bytes).unwrap().state, FinalState::Failed);
        bytes[0] += 1;
        assert!(decode_frame::<TerminalState>(&bytes).is_err());
    }
}
