//! The audit log, and the `events` outbox from which its entries are appended.

use std::ops::Range;

use jiff::Timestamp;
use manyseal_audit::{AuditEntry, PartialMerkleTree};
use manyseal_identity::RequestId;
use serde_json::{Map, Value};
use sqlx::FromRow;

use super::{
    ReplayFilter, Result, Store, StoreError, Subscription,
    columns::{JsonText, SqlTimestamp, SqlU64, encode_json},
    deliveries::enqueue_deliveries,
    pool::Connection,
};

pub(crate) const MAX_EVENTS_PER_APPEND: usize = 2000;
/// The key of the advisory lock that a host holds while it appends.
const APPEND_LOCK_KEY: i64 = 0x6d61_6e79_7365_616c;

pub(crate) struct AppendOutcome {
    /// The log's size after the append.
    pub log_size: u64,
    /// The type of each appended entry.
    pub event_types: Vec<String>,
}

#[derive(FromRow)]
struct EventRow {
    kind: String,
    #[sqlx(try_from = "SqlTimestamp")]
    at: Timestamp,
    data: JsonText<Map<String, Value>>,
}

#[derive(FromRow)]
struct HashesRow {
    #[sqlx(try_from = "i64")]
    index: u64,
    hashes: Vec<u8>,
}

/// New rows of `log`, with one vector for each column, as `unnest` takes them.
#[derive(Default)]
struct LogColumns {
    event_types: Vec<String>,
    requesters: Vec<Option<String>>,
    signed_sessions: Vec<Option<RequestId>>,
    lines: Vec<String>,
    hashes: Vec<Vec<u8>>,
}

impl EventRow {
    fn into_entry(self, index: u64) -> AuditEntry {
        let JsonText(mut data) = self.data;
        data.retain(|_, value| !value.is_null());
        AuditEntry { index, kind: self.kind, timestamp: self.at, data }
    }
}

impl LogColumns {
    /// Adds the row of `entry`, and appends the entry to the Merkle tree `nodes`.
    fn push_entry(&mut self, entry: AuditEntry, nodes: &mut PartialMerkleTree) -> Result<()> {
        let line = encode_json(&entry);
        let hashes = nodes.append_entry(entry.index, line.as_bytes()).ok_or_else(|| {
            StoreError::new_invalid_data(format!(
                "the audit log has a gap before index {}",
                entry.index
            ))
        })?;
        let signed_session = entry.get_string("session").filter(|_| entry.kind == "session.signed");
        self.signed_sessions.push(signed_session.and_then(|id| id.parse().ok()));
        self.requesters.push(entry.get_string("requester").map(String::from));
        self.event_types.push(entry.kind);
        self.lines.push(line);
        self.hashes.push(hashes);
        Ok(())
    }
}

impl Store {
    /// Adds an event that changes no row to the outbox. Triggers add all other events.
    pub(crate) async fn insert_event(&self, event_type: &str, data: &Value) -> Result<()> {
        sqlx::query("INSERT INTO events (kind, data) VALUES ($1, $2::json)")
            .bind(event_type)
            .bind(data.to_string())
            .execute(&self.pool)
            .await?;
        Ok(())
    }

    /// Moves up to [`MAX_EVENTS_PER_APPEND`] of the oldest events to the log, and enqueues their deliveries for
    /// the matching `subscriptions`, in one transaction.
    pub(crate) async fn append_events(
        &self,
        subscriptions: &[Subscription],
    ) -> Result<AppendOutcome> {
        let (SqlU64(log_size), first_event): (SqlU64, Option<i64>) = sqlx::query_as(
            "SELECT (SELECT coalesce(max(index) + 1, 0) FROM log), (SELECT min(serial) FROM events)",
        )
        .fetch_one(&self.pool)
        .await?;
        if first_event.is_none() {
            return Ok(AppendOutcome { log_size, event_types: Vec::new() });
        }

        let mut transaction = self.pool.begin().await?;
        let lock = sqlx::query("SELECT pg_advisory_xact_lock($1)").bind(APPEND_LOCK_KEY);
        lock.execute(&mut *transaction).await?;
        let old_size = select_log_size(&mut transaction).await?;
        let mut nodes =
            load_nodes(&mut transaction, |nodes| nodes.compute_checkpoint(old_size)).await?;
        let events: Vec<EventRow> = sqlx::query_as(
            "WITH taken AS ( \
                 DELETE FROM events WHERE serial = ANY(array(SELECT serial FROM events ORDER BY serial LIMIT $1)) RETURNING * \
             ) SELECT kind, at, data::text FROM taken ORDER BY serial",
        )
        .bind(MAX_EVENTS_PER_APPEND as i64)
        .fetch_all(&mut *transaction)
        .await?;

        let new_size = old_size + events.len() as u64;
        let mut columns = LogColumns::default();
        for (index, event) in (old_size..).zip(events) {
            columns.push_entry(event.into_entry(index), &mut nodes)?;
        }
        sqlx::query(
            "INSERT INTO log SELECT $1 + n - 1, kind, requester, signed, entry, hashes \
             FROM unnest($2::text[], $3::text[], $4::bytea[], $5::text[], $6::bytea[]) \
             WITH ORDINALITY AS new (kind, requester, signed, entry, hashes, n)",
        )
        .bind(SqlU64(old_size))
        .bind(&columns.event_types)
        .bind(columns.requesters)
        .bind(columns.signed_sessions)
        .bind(columns.lines)
        .bind(columns.hashes)
        .execute(&mut *transaction)
        .await?;
        for subscription in subscriptions {
            enqueue_deliveries(
                &mut *transaction,
                subscription,
                old_size..new_size,
                ReplayFilter::All,
            )
            .await?;
        }
        transaction.commit().await?;
        Ok(AppendOutcome { log_size: new_size, event_types: columns.event_types })
    }

    pub(crate) async fn get_log_size(&self) -> Result<u64> {
        select_log_size(&mut *self.pool.acquire().await?).await
    }

    /// Returns the size that the log will have once every event that is stored by now has been appended.
    pub(crate) async fn count_entries_and_events(&self) -> Result<u64> {
        let query = sqlx::query_scalar(
            "SELECT (SELECT coalesce(max(index) + 1, 0) FROM log) + (SELECT count(*) FROM events)",
        );
        let SqlU64(count) = query.fetch_one(&self.pool).await?;
        Ok(count)
    }

    /// Runs `compute`, which derives roots or proofs, on the log's Merkle tree. Only the hashes that it reads
    /// are loaded.
    pub(crate) async fn query_merkle_tree<T>(
        &self,
        compute: impl Fn(&PartialMerkleTree) -> T,
    ) -> Result<T> {
        let nodes = load_nodes(&mut *self.pool.acquire().await?, &compute).await?;
        Ok(compute(&nodes))
    }

    /// Returns the JSON line of each entry whose index is in `indexes`.
    pub(crate) async fn list_log_entries(&self, indexes: Range<u64>) -> Result<Vec<String>> {
        let query = sqlx::query_scalar(
            "SELECT entry FROM log WHERE index >= $1 AND index < $2 ORDER BY index",
        );
        Ok(query
            .bind(SqlU64(indexes.start))
            .bind(SqlU64(indexes.end))
            .fetch_all(&self.pool)
            .await?)
    }

    /// Returns the JSON line of the `session.signed` entry of `session_id`, once it has been appended.
    pub(crate) async fn find_signature_entry(
        &self,
        session_id: RequestId,
    ) -> Result<Option<String>> {
        let query = sqlx::query_scalar("SELECT entry FROM log WHERE signed = $1 LIMIT 1");
        Ok(query.bind(session_id).fetch_optional(&self.pool).await?)
    }
}

async fn select_log_size(connection: &mut Connection) -> Result<u64> {
    let query = sqlx::query_scalar("SELECT coalesce(max(index) + 1, 0) FROM log");
    let SqlU64(log_size) = query.fetch_one(connection).await?;
    Ok(log_size)
}

/// Loads the Merkle tree's nodes that `compute` reads.
async fn load_nodes<T>(
    connection: &mut Connection,
    compute: impl Fn(&PartialMerkleTree) -> T,
) -> Result<PartialMerkleTree> {
    let indexes =
        Vec::from_iter(PartialMerkleTree::list_required_entries(compute).into_iter().map(SqlU64));
    let query = sqlx::query_as("SELECT index, hashes FROM log WHERE index = ANY($1)");
    let rows: Vec<HashesRow> = query.bind(indexes).fetch_all(connection).await?;
    let mut nodes = PartialMerkleTree::default();
    for row in rows {
        nodes.insert_stored_hashes(row.index, &row.hashes);
    }
    Ok(nodes)
}
