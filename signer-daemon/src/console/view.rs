//! A stored request as the daemon's console shows it, with caveats on unverified host reports.

use std::io;

use jiff::Timestamp;
use manyseal_api::SessionState;
use manyseal_charter::{Confirmation, VoteChoice};
use manyseal_console::{OutcomeSource, RequestDetails, RequestSummary};
use manyseal_identity::RequestId;

use crate::{
    PendingRequestStore, StoredSummary,
    pending_requests::{OutcomeEvidence, RequestEntry},
};

impl From<&StoredSummary> for RequestSummary {
    fn from(summary: &StoredSummary) -> Self {
        let StoredSummary {
            id,
            state,
            requester,
            request_id,
            key,
            policy,
            created_at,
            expires_at,
            reason,
            synopsis,
            approval_status,
        } = summary.clone();
        Self {
            id,
            state,
            requester,
            request_id,
            key,
            policy,
            created_at,
            expires_at,
            reason,
            synopsis,
            approval_status,
        }
    }
}

/// Returns the page data for the request `id`, or `None` if `requests` has no entry for it.
pub fn load_request_details(
    requests: &PendingRequestStore,
    id: RequestId,
    now: Timestamp,
) -> io::Result<Option<RequestDetails>> {
    let Some(entry) = requests.get_entry(id) else { return Ok(None) };
    let mut summary = RequestSummary::from(&entry.summary);
    let outcome_source = if entry.is_outcome_unknown(now) {
        // The page accepts no vote in a final state, and shows `Unknown` as the state's name.
        summary.state = SessionState::Expired;
        OutcomeSource::Unknown
    } else if entry.evidence == OutcomeEvidence::Signature {
        OutcomeSource::VerifiedSignature
    } else {
        OutcomeSource::Host
    };
    let confirmation = entry.evidence.count_acknowledgements(requests.charter());
    Ok(Some(RequestDetails {
        caveats: list_caveats(entry, confirmation.as_ref(), now),
        summary,
        request: requests.load_request(id)?,
        signers: Vec::new(),
        waiting_for: None,
        input_shares: entry.input_shares.clone(),
        outcome_source,
        confirmation,
    }))
}

fn list_caveats(
    entry: &RequestEntry,
    confirmation: Option<&Confirmation>,
    now: Timestamp,
) -> Vec<String> {
    let mut caveats = Vec::new();
    let state = entry.summary.state;
    for vote in entry.iter_undelivered_votes() {
        let noun = if vote.vote == VoteChoice::Reject { "rejection" } else { "approval" };
        let subject = format!("The {noun} by {}", vote.approver);
        caveats.push(if entry.is_open(now) {
                format!("{subject} is stored here, and the host has not confirmed it yet. This daemon keeps sending it.")
            } else {
                format!("{subject} was stored here, but the host never confirmed it, so the other signers may not have received it.")
            });
    }
    if entry.is_open(now) && entry.iter_rejections().next().is_some() {
        caveats.push("This daemon holds a rejection, but no other daemon has acknowledged it. The request may still be signed.".into());
    }
    if state == SessionState::Signed && entry.iter_rejections().next().is_some() {
        caveats.push("A rejection is listed, but it did not stop the request: it did not reach enough signers in time, or the rules do not make it a veto.".into());
    }
    if state.is_final()
        && state != SessionState::Signed
        && !confirmation.is_some_and(Confirmation::is_effective)
    {
        caveats.push("This daemon cannot verify that no signature was made. Ask the requester before you approve the same message again.".into());
    }
    if !entry.holds_share {
        caveats.push("This daemon holds no share of this key. It has checked the message and the key's id, but only the host reports which policy governs the key.".into());
    }
    caveats
}
