//! Verification of a signed vote, independently of any key's rules.

use manyseal_charter::{Approval, ApprovalOrigin, CharterTerms, MAX_REASON_LEN, Name, VoteChoice};
use manyseal_identity::RequestId;

use crate::Vote;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidApproval {
    #[error("`reason` is limited to {MAX_REASON_LEN} bytes, and `proof` to 5000")]
    TooLong,
    #[error("`{0}` is not an approver in the charter")]
    UnknownApprover(Name),
    #[error("`proof` is not by a key of `{0}`, for this request, this verdict and this reason")]
    BadProof(Name),
    #[error("`{0}` made this request, and so cannot vote on it")]
    OwnRequest(Name),
    #[error("this key's rules do not let `{0}` vote")]
    NoVoteRight(Name),
    #[error("this key's rules let `{0}` reject a request, but not approve one")]
    RejectOnly(Name),
    #[error("this key's rules count `{0}` only from a daemon's console or from `manyseal approve`")]
    NotLocal(Name),
    #[error("`{0}` has rejected this request, which cannot be withdrawn")]
    AlreadyRejected(Name),
}

/// Checks that `approval` is within the size limits, and is signed for `request` by an approver in
/// `terms`. It does not check that any rule counts the vote.
pub fn verify_vote(
    terms: &CharterTerms,
    request: RequestId,
    approval: &Approval,
) -> Result<Vote, InvalidApproval> {
    let Approval { approver: name, vote: choice, reason, proof } = approval;
    if !approval.is_within_limits() {
        return Err(InvalidApproval::TooLong);
    }
    let approver =
        terms.approvers.get(name).ok_or_else(|| InvalidApproval::UnknownApprover(name.clone()))?;
    let (_, origin) = approver
        .verify_proof(choice.to_statement(request, reason), proof)
        .ok_or_else(|| InvalidApproval::BadProof(name.clone()))?;
    Ok(match (choice, origin) {
        (VoteChoice::Reject, _) => Vote::Rejected,
        (VoteChoice::Approve, ApprovalOrigin::Local) => Vote::ApprovedLocally,
        (VoteChoice::Approve, ApprovalOrigin::Hosted) => Vote::ApprovedAtHost,
    })
}
