//! The `assisted` protocol, based on e-SeaFL and Beskar: each contributor masks its vector with one
//! seed for each assisting node.

mod commitment;
mod helper;
mod masks;
mod metadata;
mod node;
mod proof_verifier;
#[cfg(feature = "contributor")]
mod sender;

pub use helper::{
    Helper, HelperCommand, HelperOutput, HelperRequest, HelperResponse, MAX_OPEN_ROUNDS,
    MAX_WINDOW, NodeRole,
};
pub use metadata::{ContributionCommitment, MaskSumMetadata, NodeKey, NodeList};
pub(crate) use proof_verifier::ProofVerifier;
pub use proof_verifier::TotalSummary;
#[cfg(feature = "contributor")]
pub(crate) use sender::VectorSender;
