//! A session's approvals and no-veto statements, and the host's evaluation of its key's rules.

use bytes::Bytes;
use jiff::Timestamp;
use manyseal_charter::{
    Approval, MAX_APPROVAL_LEN, MAX_APPROVALS, Name, NoVeto, Request, SignedRequest,
};
use manyseal_identity::RequestId;
use manyseal_policy::{ApprovalStatus, PolicySet};
use sqlx::{FromRow, PgExecutor};

use super::{
    SessionRecord,
    record::{query_sessions, session_columns},
};
use crate::store::{
    HostNumber, JobState, Result, Store,
    columns::{SqlTimestamp, decode_json_or_skip, encode_json},
    pool::Transaction,
};

/// A session with every input of its policy evaluation. No signature in it has been verified.
pub(crate) struct SessionDetails {
    pub session: SessionRecord,
    /// The host that owns the session, or that stored its signature.
    pub host_number: HostNumber,
    /// The request's bytes. Empty under [`RequestBytes::Omit`].
    pub body: Bytes,
    /// The requester's signature on `body`. Empty under [`RequestBytes::Omit`].
    pub request_signature: Bytes,
    /// Each approval with the time at which the host received it, oldest first.
    pub approvals: Vec<(Approval, Timestamp)>,
    pub no_vetoes: Vec<NoVeto>,
}

/// Whether a query loads the request's bytes and signature.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum RequestBytes {
    Include,
    Omit,
}

/// The host's evaluation of a request against its key's rules. The signers repeat it themselves.
pub(crate) struct PolicyEvaluation {
    pub status: ApprovalStatus,
    /// The summary of the request that listings show.
    pub synopsis: String,
    pub charter_version: u32,
    pub evaluated_at: Timestamp,
}

/// A lock on a session's row, which blocks all other writes to the row. Dropping it rolls back.
pub(crate) struct SessionLock {
    transaction: Transaction,
    session_id: RequestId,
}

pub(crate) struct SessionUpdate<'a> {
    /// A new approval, which replaces any earlier one from the same approver.
    pub approval: Option<&'a Approval>,
    pub evaluation: &'a PolicyEvaluation,
    /// If present, the session is rejected for this reason.
    pub rejection_reason: Option<&'a str>,
}

#[derive(FromRow)]
struct SessionDetailsRow {
    #[sqlx(flatten)]
    session: SessionRecord,
    host: HostNumber,
    body: Option<Vec<u8>>,
    request_signature: Option<Vec<u8>>,
    approvals: Option<Vec<String>>,
    approval_times: Option<Vec<SqlTimestamp>>,
    no_vetoes: Vec<String>,
}

impl From<SessionDetailsRow> for SessionDetails {
    /// Skips a malformed approval or statement, like one whose signature is invalid.
    fn from(row: SessionDetailsRow) -> Self {
        let approval_times = row.approval_times.into_iter().flatten();
        let approvals =
            row.approvals.iter().flatten().zip(approval_times).filter_map(|(json, received_at)| {
                let approval: Approval = decode_json_or_skip(json)?;
                approval.is_within_limits().then_some((approval, received_at.into()))
            });
        Self {
            session: row.session,
            host_number: row.host,
            body: row.body.unwrap_or_default().into(),
            request_signature: row.request_signature.unwrap_or_default().into(),
            approvals: approvals.collect(),
            no_vetoes: row.no_vetoes.iter().filter_map(|json| decode_json_or_skip(json)).collect(),
        }
    }
}

impl SessionDetails {
    pub(crate) fn into_signed_request(self) -> SignedRequest {
        SignedRequest {
            body: self.body,
            signature: self.request_signature,
            approvals: self.approvals.into_iter().map(|(approval, _)| approval).collect(),
            no_vetoes: self.no_vetoes,
        }
    }
}

impl PolicyEvaluation {
    pub(crate) fn new(
        status: ApprovalStatus,
        request: &Request,
        charter: &PolicySet,
        evaluated_at: Timestamp,
    ) -> Self {
        Self {
            status,
            synopsis: manyseal_policy::summarize_payloads(request),
            charter_version: charter.version,
            evaluated_at,
        }
    }

    /// Returns when the session becomes ready, or `None` if that requires further approvals.
    pub(super) fn compute_ready_time(&self) -> Option<Timestamp> {
        self.status.compute_ready_time(self.evaluated_at)
    }

    /// Returns the approvers in whose inbox the session appears.
    pub(super) fn list_awaited_approvers(&self) -> Vec<&str> {
        self.status.iter_awaited_approvers().map(Name::as_str).collect()
    }
}

impl Store {
    pub(crate) async fn get_session_details(
        &self,
        id: RequestId,
        request_bytes: RequestBytes,
    ) -> Result<Option<SessionDetails>> {
        Ok(select_session_details(&self.pool, &[id], request_bytes).await?.pop())
    }

    /// Locks the session's row, and then reads the session with its request's bytes.
    pub(crate) async fn lock_session(
        &self,
        id: RequestId,
    ) -> Result<Option<(SessionDetails, SessionLock)>> {
        let mut transaction = self.pool.begin().await?;
        let lock = sqlx::query("SELECT FROM sessions WHERE id = $1 FOR NO KEY UPDATE");
        lock.bind(id).execute(&mut *transaction).await?;
        let details =
            select_session_details(&mut *transaction, &[id], RequestBytes::Include).await?.pop();
        Ok(details.map(|details| (details, SessionLock { transaction, session_id: id })))
    }

    /// Returns up to 100 pending, unexpired sessions that were evaluated under a version before `charter_version`.
    pub(crate) async fn list_stale_evaluations(
        &self,
        charter_version: u32,
        now: Timestamp,
    ) -> Result<Vec<RequestId>> {
        let query = sqlx::query_scalar(
            "SELECT id FROM sessions WHERE standing IS NOT NULL AND expires_at > $1 \
             AND state = 'pending' AND reviewed_under < $2 LIMIT 100",
        );
        Ok(query
            .bind(SqlTimestamp(now))
            .bind(i64::from(charter_version))
            .fetch_all(&self.pool)
            .await?)
    }

    /// Returns the sessions that require approval or were cancelled, and that have not expired by `now`. Cancelled
    /// and rejected ones come first, so that a daemon that reconnects refuses them as early as possible.
    pub(crate) async fn list_sessions_for_daemons(&self, now: Timestamp) -> Result<Vec<RequestId>> {
        let query = sqlx::query_scalar(
            "SELECT id FROM sessions WHERE expires_at > $1 AND (standing IS NOT NULL \
                 OR (state = 'cancelled' AND created_at > $1 - interval '8 days')) \
             ORDER BY state NOT IN ('cancelled', 'rejected'), state <> 'pending', expires_at",
        );
        Ok(query.bind(SqlTimestamp(now)).fetch_all(&self.pool).await?)
    }
}

impl SessionLock {
    /// Replaces any earlier statement for the same approver. [`Self::commit`] commits it.
    pub(crate) async fn save_no_veto(&mut self, statement: &NoVeto) -> Result<()> {
        sqlx::query(
            "INSERT INTO no_vetoes VALUES ($1, $2, $3) \
             ON CONFLICT (session_id, approver) DO UPDATE SET statement = $3",
        )
        .bind(self.session_id)
        .bind(statement.approver.as_str())
        .bind(encode_json(statement))
        .execute(&mut *self.transaction)
        .await?;
        Ok(())
    }

    /// Applies `update`, commits, and returns the updated session. The approvals that `update.evaluation` does not
    /// count are deleted, so that they cannot displace others under [`MAX_APPROVALS`].
    pub(crate) async fn commit(self, update: SessionUpdate<'_>) -> Result<SessionRecord> {
        let Self { mut transaction, session_id } = self;
        let SessionUpdate { approval, evaluation, rejection_reason } = update;
        let counted_approvers = evaluation.status.votes.iter().map(|vote| vote.approver.as_str());
        sqlx::query("DELETE FROM approvals WHERE session_id = $1 AND approver <> ALL($2)")
            .bind(session_id)
            .bind(Vec::from_iter(counted_approvers))
            .execute(&mut *transaction)
            .await?;
        if let Some(approval) = approval {
            sqlx::query(
                "INSERT INTO approvals VALUES ($1, $2, $3, $4) \
                 ON CONFLICT (session_id, approver) DO UPDATE SET approval = $3, created_at = $4",
            )
            .bind(session_id)
            .bind(approval.approver.as_str())
            .bind(encode_json(approval))
            .bind(SqlTimestamp(evaluation.evaluated_at))
            .execute(&mut *transaction)
            .await?;
        }
        let state = if rejection_reason.is_some() { JobState::Rejected } else { JobState::Pending };
        let session = query_sessions!(
            "UPDATE sessions SET ready_at = $1, standing = $2, synopsis = $3, awaited = $4, reviewed_under = $5, \
             state = $7, reason = $8, finished_at = CASE WHEN $8 IS NOT NULL THEN now() END WHERE id = $6 RETURNING"
        )
        .bind(evaluation.compute_ready_time().map(SqlTimestamp))
        .bind(encode_json(&evaluation.status))
        .bind(&evaluation.synopsis)
        .bind(evaluation.list_awaited_approvers())
        .bind(i64::from(evaluation.charter_version))
        .bind(session_id)
        .bind(state)
        .bind(rejection_reason)
        .fetch_one(&mut *transaction)
        .await?;
        transaction.commit().await?;
        Ok(session)
    }
}

/// The database is untrusted, so the query limits the number and the length of approvals and statements, and skips
/// an approval whose time [`Timestamp`] cannot represent.
pub(super) async fn select_session_details(
    executor: impl PgExecutor<'_>,
    ids: &[RequestId],
    request_bytes: RequestBytes,
) -> Result<Vec<SessionDetails>> {
    let rows: Vec<SessionDetailsRow> = sqlx::query_as(concat!(
        "SELECT CASE WHEN $2 THEN request END AS body, CASE WHEN $2 THEN request_signature END AS request_signature, \
         host, received.approvals, received.approval_times, \
         ARRAY(SELECT statement FROM no_vetoes WHERE session_id = id AND octet_length(statement) <= $3 LIMIT $4) AS no_vetoes,",
        session_columns!(),
        "FROM sessions, LATERAL ( \
             SELECT array_agg(approval) AS approvals, array_agg(at) AS approval_times FROM ( \
                 SELECT approval, approvals.created_at AS at FROM approvals \
                 WHERE session_id = id AND octet_length(approval) <= $3 AND approvals.created_at BETWEEN 'epoch' AND '9999-01-01' \
                 ORDER BY at LIMIT $4 \
             ) AS oldest \
         ) AS received WHERE id = ANY($1)"
    ))
    .bind(ids)
    .bind(request_bytes == RequestBytes::Include)
    .bind(MAX_APPROVAL_LEN as i32)
    .bind(MAX_APPROVALS as i64)
    .fetch_all(executor)
    .await?;
    Ok(rows.into_iter().map(SessionDetails::from).collect())
}
