//! The request check that every member, and every party that has a charter, performs independently.

use jiff::Timestamp;
use manyseal_charter::{MAX_APPROVALS, Name, Refusal, Request, SignedRequest};
use manyseal_identity::KeyId;
use manyseal_policy::{LocalRequestState, PolicySet, RequestReview};

/// Counts the votes in `signed`, and the rejections already stored in `request_state`.
pub(super) fn review_request<'a>(
    charter: &'a PolicySet,
    request: &Request,
    signed: &SignedRequest,
    key: KeyId,
    policy: &Name,
    request_state: &LocalRequestState,
    now: Timestamp,
) -> Result<RequestReview<'a>, Refusal> {
    if request_state.has_ended {
        return Err(Refusal::RequestEnded);
    }
    let first_seen = request_state.first_seen.unwrap_or(now);
    let mut review =
        charter.start_review(request, &signed.signature, key, policy, first_seen, now)?;
    let approvals =
        request_state.rejections.iter().chain(signed.approvals.iter().take(MAX_APPROVALS));
    review.count_votes(approvals.map(|approval| (approval, now)));
    review.count_no_vetoes(signed.no_vetoes.iter().take(MAX_APPROVALS));
    Ok(review)
}
