//! Evaluates a key's Cedar rules: whether they allow a request and, if not yet, what it needs.
//! `docs/policies.md` gives the language.
//!
//! The host, the consoles and the command line use this crate to explain a decision. Each member
//! uses it to authorize a request.

mod amendment;
mod approval_status;
mod cedar_input;
mod diff;
mod evaluation;
mod explain;
mod policy_set;
mod preset;
mod references;
mod rules;
mod vote;

pub use amendment::check_rules;
pub use approval_status::{
    ApprovalRequirement, ApprovalStatus, MissingNoVetoes, PolicyDecision, UnmetRule, Vote,
    VoteRecord, VoteRight,
};
pub use cedar_input::summarize_payloads;
pub use diff::{Clause, ClauseKind, DiffLine, DiffLineKind, DiffSummary, diff_charters};
pub use evaluation::Evaluation;
pub use policy_set::{
    AuthorizedRequest, InputShareAuthorization, LocalRequestState, PolicySet, RequestReview,
};
pub use preset::{BoundedDuration, PolicyPreset, QuorumSpec};
pub use rules::{InvalidRules, Rules};
pub use vote::{InvalidApproval, verify_vote};
