//! The two writes on the path of every signature. Both use group commit.

use bytes::Bytes;
use jiff::Timestamp;
use manyseal_charter::Request;
use manyseal_identity::{KeyId, RequestId};

use super::{
    PolicyEvaluation, SessionRecord,
    group_commit::{SessionQuery, SessionWrite},
    record::query_sessions,
};
use crate::store::{
    HostNumber, Result, Store,
    columns::{SqlTimestamp, encode_json},
};

pub(crate) struct NewSession<'a> {
    pub request: &'a Request,
    pub request_signature: Bytes,
    /// `None` if the key's rules allow the request immediately.
    pub evaluation: Option<PolicyEvaluation>,
    pub created_at: Timestamp,
}

pub(in crate::store) struct SessionInsert {
    id: RequestId,
    requester: String,
    request_id: String,
    key_id: KeyId,
    body: Bytes,
    request_signature: Bytes,
    created_at: Timestamp,
    expires_at: Timestamp,
    batch_size: Option<i32>,
    evaluation: Option<PolicyEvaluation>,
}

pub(in crate::store) struct SessionCompletion {
    id: RequestId,
    signature: Bytes,
    /// The signers' names, joined by commas. A name cannot contain a comma.
    signers: String,
}

impl Store {
    /// Returns the stored session, or `None` if the requester has used the request's `id` before.
    pub(crate) async fn create_session(
        &self,
        session: NewSession<'_>,
    ) -> Result<Option<SessionRecord>> {
        let NewSession { request, request_signature, evaluation, created_at } = session;
        let insert = SessionInsert {
            id: request.hash(),
            requester: request.requester.to_string(),
            request_id: request.id.clone(),
            key_id: request.key,
            body: request.bytes().clone(),
            request_signature,
            created_at,
            expires_at: request.expires_at,
            batch_size: request.payloads.batch_len().map(|size| size as i32),
            evaluation,
        };
        self.session_inserts.commit_write(insert, self.host_number()).await
    }

    /// Stores `signature`, which for a batch is the concatenation of the items' signatures. Returns the signed
    /// session, or `None` if it was in a final state already.
    pub(crate) async fn complete_session(
        &self,
        id: RequestId,
        signature: Bytes,
        signers: &[String],
    ) -> Result<Option<SessionRecord>> {
        let completion = SessionCompletion { id, signature, signers: signers.join(",") };
        self.session_completions.commit_write(completion, self.host_number()).await
    }
}

/// Returns one column of `rows`, as the array that `unnest` takes.
fn collect_column<'a, R, T>(rows: &'a [R], get_value: impl Fn(&'a R) -> T) -> Vec<T> {
    rows.iter().map(get_value).collect()
}

impl SessionInsert {
    fn compute_ready_time(&self) -> Option<Timestamp> {
        match &self.evaluation {
            Some(evaluation) => evaluation.compute_ready_time(),
            None => Some(Timestamp::UNIX_EPOCH),
        }
    }
}

impl SessionWrite for SessionInsert {
    fn session_id(&self) -> RequestId {
        self.id
    }

    /// The session's id determines both fields, so this key orders the locks of both unique indexes.
    fn lock_order_key(&self) -> impl Ord {
        (&self.requester, &self.request_id)
    }

    fn payload_len(&self) -> usize {
        self.body.len() + self.request_signature.len()
    }

    fn build_query(rows: &[Self], host_number: HostNumber) -> SessionQuery<'_> {
        query_sessions!(
            "INSERT INTO sessions (id, requester, request_id, key_id, request, request_signature, created_at, expires_at, \
             batch_size, ready_at, standing, synopsis, reviewed_under, awaited, host) \
             SELECT unnest($1), unnest($2), unnest($3), unnest($4), unnest($5), unnest($6), unnest($7), unnest($8), \
             unnest($9), unnest($10), unnest($11), unnest($12), unnest($13), string_to_array(unnest($14), ','), $15 \
             ON CONFLICT DO NOTHING RETURNING"
        )
        .bind(collect_column(rows, |row| row.id))
        .bind(collect_column(rows, |row| &*row.requester))
        .bind(collect_column(rows, |row| &*row.request_id))
        .bind(collect_column(rows, |row| row.key_id))
        .bind(collect_column(rows, |row| &*row.body))
        .bind(collect_column(rows, |row| &*row.request_signature))
        .bind(collect_column(rows, |row| SqlTimestamp(row.created_at)))
        .bind(collect_column(rows, |row| SqlTimestamp(row.expires_at)))
        .bind(collect_column(rows, |row| row.batch_size))
        .bind(collect_column(rows, |row| row.compute_ready_time().map(SqlTimestamp)))
        .bind(collect_column(rows, |row| Some(encode_json(&row.evaluation.as_ref()?.status))))
        .bind(collect_column(rows, |row| Some(&*row.evaluation.as_ref()?.synopsis)))
        .bind(collect_column(rows, |row| Some(i64::from(row.evaluation.as_ref()?.charter_version))))
        .bind(collect_column(rows, |row| Some(row.evaluation.as_ref()?.list_awaited_approvers().join(","))))
        .bind(host_number)
    }
}

impl SessionWrite for SessionCompletion {
    fn session_id(&self) -> RequestId {
        self.id
    }

    fn lock_order_key(&self) -> impl Ord {
        self.id
    }

    fn payload_len(&self) -> usize {
        self.signature.len()
    }

    fn build_query(rows: &[Self], host_number: HostNumber) -> SessionQuery<'_> {
        // With `state = 'pending'`, the planner could scan the index of all pending sessions.
        query_sessions!(
            "UPDATE sessions SET state = 'signed', signature = new_signature, signers = string_to_array(signer_names, ','), \
             host = $4, finished_at = now() FROM unnest($1, $2, $3) AS completion (session_id, new_signature, signer_names) \
             WHERE id = session_id AND state IS NOT DISTINCT FROM 'pending' RETURNING"
        )
        .bind(collect_column(rows, |row| row.id))
        .bind(collect_column(rows, |row| &*row.signature))
        .bind(collect_column(rows, |row| &*row.signers))
        .bind(host_number)
    }
}
