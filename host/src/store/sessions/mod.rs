//! Signing sessions: reading one, and terminating it.

mod approvals;
mod group_commit;
mod listings;
mod queue;
mod record;
mod released_signatures;
mod writes;

use manyseal_charter::Request;
use manyseal_identity::{KeyId, RequestId};

use self::record::query_sessions;
pub(crate) use self::{
    approvals::{PolicyEvaluation, RequestBytes, SessionDetails, SessionLock, SessionUpdate},
    listings::{InboxFilter, SessionCursor, SessionFilter, SessionSummary},
    queue::{ReadySession, ReadySessionQuery},
    record::{SessionPhase, SessionRecord},
    released_signatures::ReleasedItems,
    writes::NewSession,
};
pub(super) use self::{
    group_commit::GroupCommitter,
    writes::{SessionCompletion, SessionInsert},
};
use super::{JobState, Result, Store, TerminalState, columns::SqlU64};

impl Store {
    pub(crate) async fn get_session(&self, id: RequestId) -> Result<Option<SessionRecord>> {
        let query = query_sessions!("SELECT", "FROM sessions WHERE id = $1");
        Ok(query.bind(id).fetch_optional(&self.pool).await?)
    }

    /// Returns the session that has the `requester` and the `id` of `request`. Its request may have other bytes.
    pub(crate) async fn find_session_by_request_id(
        &self,
        request: &Request,
    ) -> Result<Option<SessionRecord>> {
        let query =
            query_sessions!("SELECT", "FROM sessions WHERE requester = $1 AND request_id = $2");
        Ok(query
            .bind(request.requester.as_str())
            .bind(&request.id)
            .fetch_optional(&self.pool)
            .await?)
    }

    /// Returns the signature of each item if `session` is a signed batch. Otherwise returns none, without a query.
    /// [`SessionRecord`] omits these signatures, because they can take megabytes.
    pub(crate) async fn get_batch_signatures(
        &self,
        session: &SessionRecord,
    ) -> Result<Vec<Vec<u8>>> {
        let (Some(batch_size), JobState::Signed) = (session.batch_size, session.state()) else {
            return Ok(Vec::new());
        };
        let query = sqlx::query_scalar("SELECT signature FROM sessions WHERE id = $1");
        let concatenated: Vec<u8> = query.bind(session.id).fetch_one(&self.pool).await?;
        let signature_len = (concatenated.len() / batch_size.max(1)).max(1);
        Ok(concatenated.chunks(signature_len).map(Vec::from).collect())
    }

    /// Returns the first `signature_len` bytes of a signed session's signatures.
    pub(crate) async fn get_first_signature(
        &self,
        id: RequestId,
        signature_len: usize,
    ) -> Result<Option<Vec<u8>>> {
        let query =
            sqlx::query_scalar("SELECT substring(signature FOR $2) FROM sessions WHERE id = $1");
        Ok(query.bind(id).bind(signature_len as i32).fetch_one(&self.pool).await?)
    }

    /// Returns the updated session, or `None` if it was in a final state already.
    pub(crate) async fn terminate_session(
        &self,
        id: RequestId,
        terminal_state: &TerminalState,
    ) -> Result<Option<SessionRecord>> {
        let query = query_sessions!(
            "UPDATE sessions SET state = $2, reason = $3, finished_at = now() \
             WHERE id = $1 AND state = 'pending' RETURNING"
        );
        let query = query.bind(id).bind(terminal_state.state()).bind(terminal_state.reason());
        Ok(query.fetch_optional(&self.pool).await?)
    }

    /// Counts the pending sessions of all hosts.
    pub(crate) async fn count_open_sessions(&self) -> Result<u64> {
        let query = sqlx::query_scalar("SELECT count(*) FROM sessions WHERE state = 'pending'");
        let SqlU64(count) = query.fetch_one(&self.pool).await?;
        Ok(count)
    }

    /// Returns the ids of the key's pending sessions, at all hosts.
    pub(crate) async fn list_open_session_ids(&self, key_id: KeyId) -> Result<Vec<RequestId>> {
        let query =
            sqlx::query_scalar("SELECT id FROM sessions WHERE state = 'pending' AND key_id = $1");
        Ok(query.bind(key_id).fetch_all(&self.pool).await?)
    }
}
