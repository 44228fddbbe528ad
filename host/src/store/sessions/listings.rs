//! Filtered listings of sessions.

use std::ops::Range;

use jiff::Timestamp;
use manyseal_charter::Name;
use manyseal_identity::{KeyId, RequestId};
use sqlx::{FromRow, Postgres, QueryBuilder};

use super::{SessionRecord, record::session_columns};
use crate::store::{JobState, Result, Store, columns::SqlTimestamp};

const SELECT_SUMMARIES_WHERE: &str =
    concat!("SELECT", session_columns!(), ", synopsis FROM sessions WHERE ");

#[derive(FromRow)]
pub(crate) struct SessionSummary {
    #[sqlx(flatten)]
    pub session: SessionRecord,
    /// Present if the session requires approval.
    pub synopsis: Option<String>,
}

/// A session must match every field that is present.
#[derive(Default)]
pub(crate) struct SessionFilter {
    pub state: Option<JobState>,
    pub requester: Option<Name>,
    pub key_id: Option<KeyId>,
    /// Matches either the session's id or the `id` that the requester chose.
    pub id: Option<String>,
    /// The inclusive lower bound of `created_at`.
    pub from: Option<Timestamp>,
    /// The exclusive upper bound of `created_at`.
    pub until: Option<Timestamp>,
    pub before: Option<SessionCursor>,
}

/// The sort key of the last session of the previous page.
#[derive(Clone, Copy)]
pub(crate) struct SessionCursor {
    pub created_at: Timestamp,
    pub id: RequestId,
}

/// Selects sessions by whether they await an approver's vote.
#[derive(Clone, Copy)]
pub(crate) enum InboxFilter<'a> {
    All,
    Awaiting(&'a Name),
    NotAwaiting(&'a Name),
}

impl Store {
    /// Returns the `rows` of the pending sessions that require approval, match `filter` and have not expired by
    /// `now`, in order of expiry.
    pub(crate) async fn list_inbox(
        &self,
        filter: InboxFilter<'_>,
        rows: Range<usize>,
        now: Timestamp,
    ) -> Result<Vec<SessionSummary>> {
        let mut query = QueryBuilder::new(SELECT_SUMMARIES_WHERE);
        query.push("state = 'pending' AND standing IS NOT NULL AND expires_at > ");
        query.push_bind(SqlTimestamp(now));
        match filter {
            InboxFilter::All => {}
            InboxFilter::Awaiting(approver) => {
                query.push(" AND awaited @> ").push_bind(vec![approver.as_str()]);
            }
            InboxFilter::NotAwaiting(approver) => {
                query.push(" AND NOT awaited @> ").push_bind(vec![approver.as_str()]);
            }
        }
        query.push(" ORDER BY expires_at OFFSET ").push_bind(rows.start as i64);
        self.fetch_summaries(query, rows.len()).await
    }

    /// Returns up to `limit` sessions that match `filter`, newest first.
    pub(crate) async fn list_sessions(
        &self,
        filter: &SessionFilter,
        limit: usize,
    ) -> Result<Vec<SessionSummary>> {
        let SessionFilter { state, requester, key_id, id, from, until, before } = filter;
        let mut query = QueryBuilder::new(SELECT_SUMMARIES_WHERE);
        query.push("true");
        if let Some(state) = state {
            // A literal, unlike a parameter, lets the planner use the partial indexes on `state`.
            query.push(format_args!(" AND state = '{state}'"));
        }
        if let Some(requester) = requester {
            query.push(" AND requester = ").push_bind(requester.as_str());
        }
        if let Some(key_id) = key_id {
            query.push(" AND key_id = ").push_bind(key_id);
        }
        if let Some(id) = id {
            query.push(" AND (id = ").push_bind(id.parse::<RequestId>().ok());
            query.push(" OR request_id = ").push_bind(id).push(")");
        }
        if let Some(from) = from {
            query.push(" AND created_at >= ").push_bind(SqlTimestamp(*from));
        }
        if let Some(until) = until {
            query.push(" AND created_at < ").push_bind(SqlTimestamp(*until));
        }
        if let Some(cursor) = before {
            query.push(" AND (created_at, id) < (").push_bind(SqlTimestamp(cursor.created_at));
            query.push(", ").push_bind(cursor.id).push(")");
        }
        query.push(" ORDER BY created_at DESC, id DESC");
        self.fetch_summaries(query, limit).await
    }

    pub(crate) async fn get_session_summary(
        &self,
        id: RequestId,
    ) -> Result<Option<SessionSummary>> {
        let mut query = QueryBuilder::new(SELECT_SUMMARIES_WHERE);
        query.push("id = ").push_bind(id);
        Ok(self.fetch_summaries(query, 1).await?.pop())
    }

    /// The statement is not cached, because the best plan depends on the selectivity of the bound values.
    async fn fetch_summaries(
        &self,
        mut query: QueryBuilder<Postgres>,
        limit: usize,
    ) -> Result<Vec<SessionSummary>> {
        query.push(" LIMIT ").push_bind(limit as i64);
        Ok(query.build_query_as().persistent(false).fetch_all(&self.pool).await?)
    }
}
