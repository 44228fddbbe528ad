//! The errors with which a party aborts a round.

use serde::{Deserialize, Serialize};

/// Nodes send these errors and users read them, so no variant holds text that a node could choose.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum ProtocolError {
    #[error("a message is malformed")]
    Malformed,
    #[error("a message is not what its sender signed for this step of this round")]
    InvalidSignature,
    #[error("a message is from a key that the cohort does not list for that")]
    UnknownSender,
    #[error("a contributor appears twice, or out of order")]
    DuplicateOrUnordered,
    #[error("only {present} contributors took part, and the cohort needs {minimum}")]
    TooFewContributors { present: usize, minimum: usize },
    #[error("the round has {present} assisting nodes, and the cohort needs {minimum}")]
    TooFewNodes { present: usize, minimum: usize },
    #[error("the round leaves out the enclave, which adds the cohort's noise")]
    MissingEnclave,
    #[error("the contributors have not all signed the same node keys")]
    NodeKeyMismatch,
    #[error("the participants have not all been shown the same messages")]
    Disagreement,
    #[error("the set has a contributor who has not signed for a vector")]
    MissingVector,
    #[error("the node has been asked to unmask this round before")]
    AlreadyUnmasked,
    #[error("the node does not know the round; it may have been restarted")]
    UnknownRound,
    #[error("the round is not at that step")]
    UnexpectedStep,
    #[error("the contributor has sent something else in this step already")]
    ConflictingMessage,
    #[error("a message cannot be decrypted")]
    Undecryptable,
    #[error("a participant has opened something other than it committed to")]
    CommitmentMismatch,
    #[error("the total is not the sum of what the contributors signed")]
    WrongTotal,
    #[error("the cohort has no proof that others can check")]
    NoProof,
}

/// Returns `$error` from the enclosing function unless `$condition` holds.
macro_rules! ensure {
    ($condition:expr, $error:expr $(,)?) => {
        if !$condition {
            return Err($error.into());
        }
    };
}
pub(crate) use ensure;
