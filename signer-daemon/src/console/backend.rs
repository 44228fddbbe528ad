//! The console's data source, which converts the daemon's types and errors to the console's.

use std::sync::Arc;

use jiff::Timestamp;
use manyseal_charter::{Approval, Invitation, Name};
use manyseal_console::{
    ApprovalBackend, ConsoleError, ConsoleSite, Inbox, PAGE_LEN, RequestDetails, RequestSummary,
};
use manyseal_identity::{Digest, Passkey, RequestId};
use manyseal_policy::{ApprovalStatus, PolicySet};
use manyseal_wire::{DaemonToHost, HEARTBEAT_TIMEOUT};

use super::load_request_details;
use crate::{StoredSummary, VoteError, host_handle::HostHandle, shared_state::SharedState};

pub(super) struct DaemonBackend {
    pub site: Arc<ConsoleSite>,
    pub shared_state: Arc<SharedState>,
}

impl ApprovalBackend for DaemonBackend {
    fn get_site(&self) -> &ConsoleSite {
        &self.site
    }

    fn get_charter(&self) -> Arc<PolicySet> {
        self.shared_state.lock_requests().charter().clone()
    }

    fn is_disconnected(&self) -> bool {
        !self.shared_state.hosts.iter().any(HostHandle::is_connected)
    }

    async fn load_inbox(&self, viewer: &Name, skip: usize) -> Result<Inbox, ConsoleError> {
        let requests = self.shared_state.lock_requests();
        let mut summaries = Vec::from_iter(requests.iter_open_requests(Timestamp::now()));
        summaries.sort_by_key(|summary| (summary.expires_at, summary.id));
        let (awaiting_viewer, others) = summaries.into_iter().partition(|summary| {
            summary.approval_status.as_ref().is_some_and(|status| awaits_viewer(status, viewer))
        });
        let collect_page = |summaries: Vec<&StoredSummary>| {
            summaries.into_iter().skip(skip).take(PAGE_LEN + 1).map(RequestSummary::from).collect()
        };
        Ok(Inbox { awaiting_viewer: collect_page(awaiting_viewer), others: collect_page(others) })
    }

    async fn load_request(&self, id: RequestId) -> Result<Option<RequestDetails>, ConsoleError> {
        load_request_details(&self.shared_state.lock_requests(), id, Timestamp::now())
            .map_err(ConsoleError::new_unavailable)
    }

    async fn submit_vote(&self, id: RequestId, approval: Approval) -> Result<(), ConsoleError> {
        Ok(self.shared_state.submit_vote(id, approval)?)
    }

    async fn resolve_invitation(
        &self,
        token: Digest,
        passkey: Option<Passkey>,
    ) -> Result<Invitation, ConsoleError> {
        let response = self.shared_state.choose_host().query_invitation(
            token,
            DaemonToHost::Invitation { token, passkey: passkey.map(Box::new) },
        );
        let response =
            tokio::time::timeout(HEARTBEAT_TIMEOUT, response).await.ok().and_then(Result::ok);
        let response = response.ok_or_else(|| {
            ConsoleError::new_unavailable("this daemon cannot reach the host; try again")
        })?;
        response.map_err(|message| {
            ConsoleError::new_not_found(format!("the host reports: {message:.200}"))
        })
    }
}

/// Returns true if the inbox lists a request with `status` as waiting for `viewer`.
fn awaits_viewer(status: &ApprovalStatus, viewer: &Name) -> bool {
    // The host's timestamps can make a request appear decided while its waiting time is still
    // running.
    let has_not_voted = status.rights.contains_key(viewer) && status.get_vote(viewer).is_none();
    status.iter_awaited_approvers().any(|name| name == viewer)
        || (status.get_unmet_rules().is_empty() && has_not_voted)
}

impl From<VoteError> for ConsoleError {
    fn from(error: VoteError) -> Self {
        match error {
            VoteError::UnknownRequest => Self::new_not_found(error),
            VoteError::RequestEnded => Self::new_conflict(error),
            VoteError::Refused(_) | VoteError::InvalidVote(_) | VoteError::Denied(_) => {
                Self::new_forbidden(error)
            }
            VoteError::Storage(_) => Self::new_unavailable(error),
        }
    }
}
