//! Signing sessions: creating, reading, listing and awaiting them.

mod access;
mod admission;

use std::{sync::Arc, time::Duration};

pub(crate) use access::SessionAccess;
pub(crate) use admission::DryRunReport;
use jiff::Timestamp;
use manyseal_api::TokenGrant;
use manyseal_charter::{Name, Request, SignedRequest};
use manyseal_identity::RequestId;

use super::{Result, ServiceError};
use crate::{
    cluster::Cluster,
    scheduler::{Scheduler, SessionProgress, Waiter},
    shutdown::Shutdown,
    store::{
        CharterChain, InboxFilter, RequestBytes, SessionCursor, SessionFilter, SessionRecord,
        SessionSummary, Store,
    },
};

pub(crate) struct SessionService {
    pub store: Arc<Store>,
    pub charters: Arc<CharterChain>,
    pub cluster: Arc<Cluster>,
    pub scheduler: Arc<Scheduler>,
    pub shutdown: Arc<Shutdown>,
}

/// A session's record, with the data that the record does not hold.
pub(crate) struct SessionReport {
    pub session: SessionRecord,
    /// The scheduler's in-memory state, while the session is open.
    pub progress: Option<SessionProgress>,
    /// The signatures of a signed batch. Listings leave this field empty.
    pub batch_signatures: Vec<Vec<u8>>,
}

/// One page of sessions, newest first.
pub(crate) struct SessionPage {
    pub sessions: Vec<SessionReport>,
    /// The cursor of the next page, if there is a next page.
    pub next_cursor: Option<SessionCursor>,
}

/// A session's summary, with the name of the policy that governs its key.
pub(crate) struct SessionOverview {
    pub summary: SessionSummary,
    pub policy: Name,
}

impl SessionService {
    /// Returns the session `id`. Fails with [`ServiceError::NotFound`] if `access` excludes it.
    pub(crate) async fn get_session(
        &self,
        id: RequestId,
        access: SessionAccess<'_>,
    ) -> Result<SessionRecord> {
        let session = self.store.get_session(id).await?;
        session.filter(|session| access.can_read(session)).ok_or_else(build_unknown_session_error)
    }

    /// Returns the session `id` once it is final, or in its current state after `timeout`.
    pub(crate) async fn wait_for_session(
        &self,
        id: RequestId,
        access: SessionAccess<'_>,
        timeout: Duration,
    ) -> Result<SessionReport> {
        let waiter = self.scheduler.watch_job(id);
        let session = self.get_session(id, access).await?;
        self.wait_until_final(session, waiter, timeout).await
    }

    /// Returns the request of the session `id`, with its approvals and no-veto statements.
    pub(crate) async fn get_signed_request(
        &self,
        id: RequestId,
        access: SessionAccess<'_>,
    ) -> Result<SignedRequest> {
        self.get_session(id, access).await?;
        let details = self.store.get_session_details(id, RequestBytes::Include).await?;
        Ok(details.ok_or_else(build_unknown_session_error)?.into_signed_request())
    }

    /// Returns the parsed request and the report of the session `id`, without an access check.
    /// Fails if the stored request does not hash to `id`.
    pub(crate) async fn find_verified_request(
        &self,
        id: RequestId,
    ) -> Result<Option<(Request, SessionReport)>> {
        let Some(details) = self.store.get_session_details(id, RequestBytes::Include).await? else {
            return Ok(None);
        };
        let request = Request::parse(details.body).ok().filter(|request| request.hash() == id);
        let request = request.ok_or_else(|| {
            let message = "the request's bytes in the database do not match the session's id";
            ServiceError::Unavailable(message.into())
        })?;
        Ok(Some((request, self.build_report(details.session).await?)))
    }

    /// Returns up to `page_len` of the sessions that match `filter` and that `grant` may list.
    /// `filter.id` matches only the id that the requester assigned.
    pub(crate) async fn list_sessions(
        &self,
        grant: &TokenGrant,
        mut filter: SessionFilter,
        page_len: usize,
    ) -> Result<SessionPage> {
        filter.requester = access::restrict_requester(grant, filter.requester)?;
        let mut summaries = self.store.list_sessions(&filter, page_len + 1).await?;
        let has_next_page = summaries.len() > page_len;
        summaries.truncate(page_len);
        let next_cursor = summaries
            .last()
            .filter(|_| has_next_page)
            .map(|last| SessionCursor { created_at: last.session.created_at, id: last.session.id });
        let mut sessions = Vec::new();
        for SessionSummary { session, .. } in summaries {
            // The store also compares `filter.id` with the session's id, for the console.
            if filter.id.as_ref().is_none_or(|id| *id == session.request_id) {
                sessions.push(self.build_report(session).await?);
            }
        }
        Ok(SessionPage { sessions, next_cursor })
    }

    /// Returns up to `limit` sessions that match `filter`, newest first, without an access check.
    pub(crate) async fn search_history(
        &self,
        filter: &SessionFilter,
        limit: usize,
    ) -> Result<Vec<SessionSummary>> {
        Ok(self.store.list_sessions(filter, limit).await?)
    }

    /// Returns the open sessions that required approval and match `filter`, ordered by expiry.
    /// `range` selects the rows of that list.
    pub(crate) async fn list_inbox(
        &self,
        filter: InboxFilter<'_>,
        range: std::ops::Range<usize>,
    ) -> Result<Vec<SessionSummary>> {
        Ok(self.store.list_inbox(filter, range, Timestamp::now()).await?)
    }

    /// Returns the overview of the session `id`, without an access check.
    pub(crate) async fn find_overview(&self, id: RequestId) -> Result<Option<SessionOverview>> {
        let summary = self.store.get_session_summary(id).await?;
        Ok(self.build_overviews(summary).await?.pop())
    }

    /// Adds the policy name to each of `summaries`, and omits a session whose key is not stored.
    pub(crate) async fn build_overviews(
        &self,
        summaries: impl IntoIterator<Item = SessionSummary>,
    ) -> Result<Vec<SessionOverview>> {
        let mut overviews = Vec::new();
        for summary in summaries {
            if let Some(key) = self.store.get_key(summary.session.key_id).await? {
                overviews.push(SessionOverview { summary, policy: key.record.policy.clone() });
            }
        }
        Ok(overviews)
    }

    /// Adds the scheduler's progress to `session`, but not the signatures of a batch.
    pub(crate) async fn build_report(&self, session: SessionRecord) -> Result<SessionReport> {
        let progress = self.scheduler.get_session_progress(&session).await?;
        Ok(SessionReport { session, progress, batch_signatures: Vec::new() })
    }

    /// Waits up to `timeout` for `session` to become final, and returns its complete report.
    /// `waiter` must have been created before `session` was read, or it could miss the outcome.
    async fn wait_until_final(
        &self,
        mut session: SessionRecord,
        waiter: Waiter<'_>,
        timeout: Duration,
    ) -> Result<SessionReport> {
        if !session.is_final() && !timeout.is_zero() {
            session = match waiter.wait_for_outcome(timeout).await {
                Some(final_session) => final_session,
                None => self.store.get_session(session.id).await?.unwrap_or(session),
            };
        }
        let batch_signatures = self.store.get_batch_signatures(&session).await?;
        Ok(SessionReport { batch_signatures, ..self.build_report(session).await? })
    }
}

pub(super) fn build_unknown_session_error() -> ServiceError {
    ServiceError::new_unknown_id("id", "session")
}
