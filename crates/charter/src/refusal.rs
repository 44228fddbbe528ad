//! The reasons for which a member or a party refuses a request or a proposal.

use jiff::Timestamp;
use manyseal_identity::ProposalId;
use serde::{Deserialize, Serialize};

/// A refusal is relayed from signers to the requester, so it contains no text that a signer could
/// choose.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Refusal {
    #[error("the request or proposal is malformed")]
    Malformed,
    #[error("`requester` is not in the charter")]
    UnknownRequester,
    #[error("`Manyseal-Signature` is not the requester's signature over the body's exact bytes")]
    BadSignature,
    #[error("`requester` may not use this key")]
    RequesterNotAllowed,
    #[error("this key's policy does not allow `mu`; send `message`")]
    MuNotAllowed,
    #[error("`key` is not a key that this member holds a share of")]
    UnknownKey,
    #[error("`policy` is not in the charter")]
    UnknownPolicy,
    #[error("`members` lists a key that is not in the charter")]
    UnknownMember,
    #[error("`expires_at` is {expires_at}, and the clock here reads {now:.3}")]
    Expired { expires_at: Timestamp, now: Timestamp },
    #[error("`expires_at` is {expires_at}, over 7 days after the clock here, which reads {now:.3}")]
    WindowTooLong { expires_at: Timestamp, now: Timestamp },
    #[error(
        "`expires_at` is {expires_at}, and must be within the 7 days after `issued_at`, which is {issued_at}"
    )]
    InvalidWindow { issued_at: Timestamp, expires_at: Timestamp },
    #[error(
        "`issued_at` is {issued_at}, over 5 minutes after the clock here, which reads {now:.3}"
    )]
    IssuedInFuture { issued_at: Timestamp, now: Timestamp },
    #[error("the charter expired at {expires_at}, and the clock here reads {now:.3}")]
    CharterExpired { expires_at: Timestamp, now: Timestamp },
    #[error("`charter` is not the charter that is in force here")]
    CharterMismatch,
    #[error("{endorsed} of the {quorum} `endorsements` that the charter needs are there")]
    NoQuorum { endorsed: usize, quorum: usize },
    #[error("the proposal has already been executed; make a new proposal")]
    AlreadyExecuted,
    #[error("the key record does not match the proposal or the share")]
    RecordMismatch,
    #[error("the member's store cannot be read or written; see `manyseal signer status` there")]
    Storage,
    #[error("the key's rules can never allow this request")]
    Denied,
    #[error("the approvals that verify are not enough for the key's rules")]
    NotApproved,
    #[error("the waiting time runs from {first_seen:.0}, when this member first saw the request")]
    WaitingTimeNotElapsed { first_seen: Timestamp },
    #[error(
        "the waiting time needs a no-veto statement from the daemon of each approver who may veto"
    )]
    NoVetoMissing,
    #[error("this member received a rejection after it authorized the request")]
    RejectedAfterAuthorization,
    #[error("this member has been told that the request has ended")]
    RequestEnded,
    #[error("the key has another profile")]
    ProfileMismatch,
    #[error("`committee` lists a party that is not in the charter")]
    UnknownParty,
    #[error("this party has no record of the key; restore its directory from a backup")]
    UnknownRecord,
    #[error("too many requests are open here")]
    TooManyRequests,
    #[error(
        "this member has signed a record of this key for that epoch or a later one; make a new proposal"
    )]
    EpochAlreadyUsed,
    #[error(
        "this daemon took part in a ceremony for epoch {epoch}, which is later than the proposal's `record`. \
         If that ceremony completed, run `manyseal key republish`; if it was interrupted, propose again with \
         `--abandon {proposal}`"
    )]
    LaterCeremony { epoch: u32, proposal: ProposalId },
    #[error(
        "this member holds every member's signature on epoch {epoch}, which is later than the proposal's \
         `record` and cannot be abandoned; run `manyseal key republish`"
    )]
    LaterRecordComplete { epoch: u32 },
    #[error(
        "nobody has endorsed the proposal, and it is not a refresh that the schedule calls for"
    )]
    NotScheduled,
    #[error(
        "`context` is that of a private sum, and this member has not checked that total's proof"
    )]
    UncheckedTotal,
    #[error("a key whose policy allows `mu` cannot sign a private sum; use another key")]
    TotalWithMuAllowed,
}

impl Refusal {
    /// Returns true if the key's rules may allow the request later, after more approvals or a
    /// waiting time.
    pub fn is_pending_on_rules(self) -> bool {
        matches!(
            self,
            Self::NotApproved
                | Self::WaitingTimeNotElapsed { .. }
                | Self::NoVetoMissing
                | Self::RejectedAfterAuthorization
        )
    }
}
