//! Each webhook's queue of audit log entries.

use std::{ops::Range, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sqlx::{FromRow, PgExecutor};

use super::{
    Result, Store,
    columns::{SqlTimestamp, SqlU64, impl_text_column},
};

/// The entries that the webhook `name` receives.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Subscription {
    pub name: String,
    /// SQL `LIKE` patterns for the event type.
    pub event_patterns: Vec<String>,
    pub requester: Option<String>,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString, strum::IntoStaticStr,
)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum DeliveryState {
    Pending,
    Delivered,
    Failed,
}

impl_text_column!(DeliveryState);

#[derive(FromRow)]
pub(crate) struct DeliveryRecord {
    /// The entry's index in the audit log.
    #[sqlx(try_from = "i64")]
    pub index: u64,
    #[sqlx(rename = "kind")]
    pub event_type: String,
    pub state: DeliveryState,
    #[sqlx(rename = "attempts", try_from = "i32")]
    pub attempt_count: u32,
    pub last_result: Option<String>,
    /// When a pending delivery is due or its lease expires, and otherwise when the delivery ended.
    #[sqlx(try_from = "SqlTimestamp")]
    pub at: Timestamp,
}

/// A delivery that this host may attempt.
#[derive(FromRow)]
pub(crate) struct LeasedDelivery {
    #[sqlx(try_from = "i64")]
    pub index: u64,
    /// The entry's JSON line.
    pub entry: String,
    /// Includes the attempt that the lease is for.
    #[sqlx(rename = "attempts", try_from = "i32")]
    pub attempt_count: u32,
}

pub(crate) struct AttemptOutcome<'a> {
    pub state: DeliveryState,
    /// The time until the next attempt, if `state` is pending.
    pub retry_delay: Duration,
    /// The response's status, or the request's error.
    pub description: &'a str,
}

pub(crate) struct DeliveryQuery {
    pub state: Option<DeliveryState>,
    pub before_index: u64,
    pub limit: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ReplayFilter {
    All,
    OnlyFailed,
}

/// Enqueues the entries in `indexes` that match `subscription` and `filter`, and returns their number.
pub(super) async fn enqueue_deliveries(
    executor: impl PgExecutor<'_>,
    subscription: &Subscription,
    indexes: Range<u64>,
    filter: ReplayFilter,
) -> Result<u64> {
    let result = sqlx::query(
        "INSERT INTO deliveries (webhook, index) SELECT $1, index FROM log \
         WHERE index >= $2 AND index < $3 AND kind LIKE ANY($4) AND ($5::text IS NULL OR requester = $5) \
         AND (NOT $6 OR index IN (SELECT index FROM deliveries WHERE webhook = $1 AND state = 'failed')) \
         ON CONFLICT (webhook, index) DO UPDATE SET state = 'pending', attempts = 0, at = now()",
    )
    .bind(&subscription.name)
    .bind(SqlU64(indexes.start))
    .bind(SqlU64(indexes.end))
    .bind(&subscription.event_patterns)
    .bind(&subscription.requester)
    .bind(filter == ReplayFilter::OnlyFailed)
    .execute(executor)
    .await?;
    Ok(result.rows_affected())
}

impl Store {
    /// Enqueues the matching entries in `indexes`, whether or not they were delivered before. Returns their number.
    pub(crate) async fn replay_entries(
        &self,
        subscription: &Subscription,
        indexes: Range<u64>,
        filter: ReplayFilter,
    ) -> Result<u64> {
        enqueue_deliveries(&self.pool.with_bulk_timeout(), subscription, indexes, filter).await
    }

    /// Returns up to `limit` due deliveries, which no host leases again until `lease_duration` has passed.
    pub(crate) async fn lease_deliveries(
        &self,
        webhook: &str,
        limit: usize,
        lease_duration: Duration,
    ) -> Result<Vec<LeasedDelivery>> {
        let query = sqlx::query_as(
            "UPDATE deliveries SET attempts = attempts + 1, at = now() + $3 WHERE webhook = $1 AND index = ANY(array( \
                 SELECT index FROM deliveries WHERE webhook = $1 AND state = 'pending' AND at <= now() \
                 ORDER BY at LIMIT $2 FOR UPDATE SKIP LOCKED \
             )) RETURNING index, attempts, (SELECT entry FROM log WHERE log.index = deliveries.index)",
        );
        Ok(query
            .bind(webhook)
            .bind(limit as i64)
            .bind(lease_duration)
            .fetch_all(&self.pool)
            .await?)
    }

    /// Does nothing if a replay has reset the delivery since it was leased.
    pub(crate) async fn record_delivery_attempt(
        &self,
        webhook: &str,
        delivery: &LeasedDelivery,
        outcome: AttemptOutcome<'_>,
    ) -> Result<()> {
        // sqlx refuses to encode an interval that has a fraction of a microsecond.
        let retry_delay = Duration::new(
            outcome.retry_delay.as_secs(),
            outcome.retry_delay.subsec_micros() * 1000,
        );
        sqlx::query(
            "UPDATE deliveries SET state = $4, at = now() + $5, last_result = $6 \
             WHERE webhook = $1 AND index = $2 AND attempts = $3",
        )
        .bind(webhook)
        .bind(SqlU64(delivery.index))
        .bind(delivery.attempt_count as i32)
        .bind(outcome.state)
        .bind(retry_delay)
        .bind(outcome.description)
        .execute(&self.pool)
        .await?;
        Ok(())
    }

    /// Deletes the records of deliveries that succeeded more than 7 days ago.
    pub(crate) async fn delete_old_deliveries(&self, webhook: &str) -> Result<()> {
        // The limit keeps a backlog from timing out at every attempt.
        sqlx::query(
            "DELETE FROM deliveries WHERE webhook = $1 AND state = 'delivered' AND index = ANY(array( \
                 SELECT index FROM deliveries WHERE webhook = $1 AND state = 'delivered' \
                 AND at < now() - '7 days'::interval LIMIT 1000000))",
        )
        .bind(webhook)
        .execute(&self.pool.with_bulk_timeout())
        .await?;
        Ok(())
    }

    pub(crate) async fn count_deliveries(
        &self,
        webhook: &str,
        state: DeliveryState,
    ) -> Result<u64> {
        let query =
            sqlx::query_scalar("SELECT count(*) FROM deliveries WHERE webhook = $1 AND state = $2");
        let SqlU64(count) =
            query.bind(webhook).bind(state).fetch_one(&self.pool.with_bulk_timeout()).await?;
        Ok(count)
    }

    /// Returns the deliveries that match `query`, in descending order of index.
    pub(crate) async fn list_deliveries(
        &self,
        webhook: &str,
        query: DeliveryQuery,
    ) -> Result<Vec<DeliveryRecord>> {
        Ok(sqlx::query_as(
            "SELECT deliveries.*, kind FROM deliveries JOIN log USING (index) \
             WHERE webhook = $1 AND ($2::text IS NULL OR state = $2) AND index < $3 ORDER BY index DESC LIMIT $4",
        )
        .persistent(false)
        .bind(webhook)
        .bind(query.state)
        .bind(SqlU64(query.before_index))
        .bind(query.limit as i64)
        .fetch_all(&self.pool)
        .await?)
    }
}
