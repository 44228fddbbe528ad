//! The votes that are cast on this machine, which the daemon stores before any host sees them.

use std::io;

use jiff::Timestamp;
use manyseal_charter::{Approval, Refusal, VoteChoice};
use manyseal_identity::RequestId;
use manyseal_policy::{InvalidApproval, verify_vote};

use super::{PendingRequestStore, StoredRequest, votes::StoredVote};

/// The reason for which [`PendingRequestStore::record_vote`] failed.
#[derive(Debug, thiserror::Error)]
pub enum VoteError {
    #[error("this daemon has no such request")]
    UnknownRequest,
    #[error("this request has ended")]
    RequestEnded,
    /// The charter does not admit the request.
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    InvalidVote(#[from] InvalidApproval),
    /// The vote is an approval, and the rules deny the request for this reason.
    #[error("the rules refuse the request: {0}")]
    Denied(String),
    #[error(transparent)]
    Storage(#[from] io::Error),
}

impl PendingRequestStore {
    /// Verifies and stores an owner's vote. It remains undelivered until a host confirms it.
    pub fn record_vote(
        &mut self,
        id: RequestId,
        approval: Approval,
        now: Timestamp,
    ) -> Result<(), VoteError> {
        let entry = self.entries.get(&id).filter(|entry| entry.is_open(now)).cloned();
        let Some(mut entry) = entry else { return self.record_early_rejection(id, approval, now) };
        let stored_request = StoredRequest::read_file(&self.store, id)?;
        entry.validate_vote(&self.charter, &stored_request, &approval, now)?;
        let vote = StoredVote::from_owner(approval, now);
        entry.merge_votes(&self.charter, &stored_request, [vote], Vec::new(), now);
        Ok(self.save_entry(entry)?)
    }

    /// Stores an owner's rejection of a request that is not open here. For a request that is known
    /// to have ended, it returns an error but still stores the rejection, because the terminal
    /// state is only reported by the host.
    fn record_early_rejection(
        &mut self,
        id: RequestId,
        approval: Approval,
        now: Timestamp,
    ) -> Result<(), VoteError> {
        let is_owner_rejection = approval.vote == VoteChoice::Reject
            && self.list_owners().contains(&approval.approver)
            && verify_vote(&self.charter, id, &approval).is_ok();
        if is_owner_rejection {
            self.early_rejections.add_rejection(id, approval, now)?;
        }
        if self.entries.contains_key(&id) {
            Err(VoteError::RequestEnded)
        } else if is_owner_rejection {
            Ok(())
        } else {
            Err(VoteError::UnknownRequest)
        }
    }

    /// Returns the votes on open requests that no host has confirmed.
    pub fn iter_undelivered_votes(
        &self,
        now: Timestamp,
    ) -> impl Iterator<Item = (RequestId, &Approval)> {
        let open_entries = self.entries.iter().filter(move |(_, entry)| entry.is_open(now));
        open_entries
            .flat_map(|(id, entry)| entry.iter_undelivered_votes().map(|approval| (*id, approval)))
    }
}
