//! The scheduler's queries. The pending rows of `sessions` are its queue.

use std::collections::HashMap;

use jiff::Timestamp;
use manyseal_charter::SignedRequest;
use manyseal_identity::{KeyId, RequestId};
use sqlx::FromRow;

use super::{
    RequestBytes, SessionRecord, approvals::select_session_details, record::query_sessions,
};
use crate::store::{
    Result, Store,
    columns::{SqlTimestamp, SqlU64},
};

/// Selects this host's sessions of `key_ids` that are ready at `now`, except `excluded_ids`.
pub(crate) struct ReadySessionQuery<'a> {
    pub key_ids: &'a [KeyId],
    pub excluded_ids: &'a [RequestId],
    pub limit: usize,
    pub now: Timestamp,
}

#[derive(Clone, Copy, Debug, FromRow)]
pub(crate) struct ReadySession {
    pub id: RequestId,
    pub key_id: KeyId,
    /// The total bytes of the request, its signature, its approvals and its no-veto statements.
    #[sqlx(try_from = "i64")]
    pub request_size: usize,
}

impl Store {
    /// Returns up to 500 of this host's pending sessions that have expired by `now`.
    pub(crate) async fn list_expired_sessions(&self, now: Timestamp) -> Result<Vec<SessionRecord>> {
        let query = query_sessions!(
            "SELECT",
            "FROM sessions WHERE state = 'pending' AND expires_at <= $1 AND host = $2 LIMIT 500"
        );
        Ok(query.bind(SqlTimestamp(now)).bind(self.host_number()).fetch_all(&self.pool).await?)
    }

    /// Returns each key that has sessions that are ready at `now`, with their number at all hosts.
    pub(crate) async fn count_ready_sessions(&self, now: Timestamp) -> Result<Vec<(KeyId, usize)>> {
        let query = sqlx::query_as(
            "SELECT key_id, count(*) FROM sessions WHERE state = 'pending' AND ready_at <= $1 GROUP BY key_id",
        );
        let rows: Vec<(KeyId, SqlU64)> =
            query.bind(SqlTimestamp(now)).fetch_all(&self.pool).await?;
        Ok(rows.into_iter().map(|(key_id, SqlU64(count))| (key_id, count as usize)).collect())
    }

    /// Returns the sessions that match `query`, in order of expiry.
    pub(crate) async fn list_ready_sessions(
        &self,
        query: ReadySessionQuery<'_>,
    ) -> Result<Vec<ReadySession>> {
        Ok(sqlx::query_as(
            "SELECT id, key_id, length(request) + length(request_signature) + \
             (SELECT coalesce(sum(octet_length(approval)), 0) FROM approvals WHERE session_id = id) + \
             (SELECT coalesce(sum(octet_length(statement)), 0) FROM no_vetoes WHERE session_id = id) AS request_size \
             FROM sessions \
             WHERE state = 'pending' AND ready_at <= $4 AND key_id = ANY($1) AND id <> ALL($2) AND host = $5 \
             ORDER BY expires_at LIMIT $3",
        )
        .bind(query.key_ids)
        .bind(query.excluded_ids)
        .bind(query.limit as i64)
        .bind(SqlTimestamp(query.now))
        .bind(self.host_number())
        .fetch_all(&self.pool)
        .await?)
    }

    /// Returns up to `limit` of this host's pending P3+ and P2 sessions for which a member may send its input
    /// share: those that are ready at `now` or have a vote. The order is round-robin over the keys, with each key's
    /// ready sessions first.
    pub(crate) async fn list_committee_sessions(
        &self,
        limit: usize,
        now: Timestamp,
    ) -> Result<Vec<SessionRecord>> {
        let query = query_sessions!(
            "SELECT",
            "FROM sessions WHERE state = 'pending' AND host = $3 AND key_id IN (SELECT id FROM keys WHERE has_committee) \
             AND (ready_at <= $2 OR EXISTS (SELECT FROM approvals WHERE session_id = id)) \
             ORDER BY row_number() OVER ( \
                 PARTITION BY key_id ORDER BY coalesce(ready_at <= $2, false) DESC, expires_at \
             ) LIMIT $1"
        );
        let query = query.bind(limit as i64).bind(SqlTimestamp(now)).bind(self.host_number());
        Ok(query.fetch_all(&self.pool).await?)
    }

    /// Returns the request of each session in `ids` that is still pending.
    pub(crate) async fn get_pending_requests(
        &self,
        ids: &[RequestId],
    ) -> Result<HashMap<RequestId, SignedRequest>> {
        if ids.is_empty() {
            return Ok(HashMap::new());
        }
        let sessions = select_session_details(&self.pool, ids, RequestBytes::Include).await?;
        let pending = sessions.into_iter().filter(|details| !details.session.is_final());
        Ok(pending.map(|details| (details.session.id, details.into_signed_request())).collect())
    }
}
