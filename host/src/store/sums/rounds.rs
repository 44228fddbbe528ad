//! The rounds of a cohort.

use std::ops::Range;

use bytes::Bytes;
use jiff::Timestamp;
use manyseal_identity::CohortId;
use manyseal_sums::{RoundId, Step};
use sqlx::FromRow;

use super::CohortRecord;
use crate::store::{
    Result, Store,
    columns::{SqlTimestamp, impl_text_column},
};

/// Builds a query for [`RoundRecord`]s that ends with `$clauses`.
macro_rules! select_rounds {
    ($clauses:literal) => {
        sqlx::query_as::<_, RoundRecord>(concat!(
            "SELECT r.id AS row_id, c.id, name, protocol, contributors, minimum, length, number, state, step, nodes, \
             reason, opened_at, closes_at, \
             coalesce(posted, (SELECT count(*) FROM posts WHERE round = r.id AND step = r.step))::integer AS message_count \
             FROM rounds r JOIN cohorts c ON c.id = cohort ",
            $clauses
        ))
    };
}

/// The primary key of a row of `rounds`.
#[derive(Clone, Copy, Debug, PartialEq, sqlx::Type)]
#[sqlx(transparent, no_pg_array)]
pub(crate) struct RoundRowId(i64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum RoundState {
    Open,
    Summed,
    Failed,
}

impl_text_column!(RoundState);

#[derive(FromRow)]
pub(crate) struct RoundRecord {
    pub row_id: RoundRowId,
    #[sqlx(flatten)]
    pub cohort: CohortRecord,
    #[sqlx(try_from = "i32")]
    pub number: u32,
    pub state: RoundState,
    /// The current step, or the one in which the round ended.
    pub step: String,
    /// The number of messages that were received in `step`.
    #[sqlx(try_from = "i32")]
    pub message_count: u32,
    /// The names of the assisting nodes.
    pub nodes: Vec<String>,
    #[sqlx(try_from = "SqlTimestamp")]
    pub opened_at: Timestamp,
    /// The deadline of `step`.
    #[sqlx(try_from = "SqlTimestamp")]
    pub closes_at: Timestamp,
    /// Why the round failed.
    pub reason: Option<String>,
}

/// An open round that is assigned to this host, or to a host that has no lease.
#[derive(FromRow)]
pub(crate) struct OrphanCandidate {
    #[sqlx(rename = "id")]
    pub row_id: RoundRowId,
    cohort: CohortId,
    #[sqlx(try_from = "i32")]
    number: u32,
}

#[derive(Clone, Copy)]
pub(crate) struct ScheduledStep {
    pub step: Step,
    pub closes_at: Timestamp,
}

pub(crate) struct StepClosure<'a> {
    pub step: Step,
    /// The indexes of the contributors whose messages in `step` were aggregated.
    pub accepted_senders: &'a [usize],
    /// `None` after the last step.
    pub next_step: Option<ScheduledStep>,
}

#[derive(Clone, Copy)]
pub(crate) enum RoundOutcome<'a> {
    Summed {
        total: &'a [u8],
        /// The steps whose messages prove `total`.
        proof_steps: &'a [Step],
    },
    Failed {
        reason: &'a str,
    },
}

impl OrphanCandidate {
    pub(crate) fn round_id(&self) -> RoundId {
        RoundId { cohort: self.cohort, number: self.number }
    }
}

impl Store {
    pub(crate) async fn get_round(&self, id: RoundId) -> Result<Option<RoundRecord>> {
        let query = select_rounds!("WHERE cohort = $1 AND number = $2");
        Ok(query.bind(id.cohort).bind(i64::from(id.number)).fetch_optional(&self.pool).await?)
    }

    /// Returns up to `limit` of the cohort's rounds below `before_number`, in descending order of number.
    pub(crate) async fn list_cohort_rounds(
        &self,
        cohort_id: CohortId,
        before_number: u32,
        limit: usize,
    ) -> Result<Vec<RoundRecord>> {
        let query =
            select_rounds!("WHERE cohort = $1 AND number < $2 ORDER BY number DESC LIMIT $3");
        let query = query.bind(cohort_id).bind(i64::from(before_number)).bind(limit as i64);
        Ok(query.fetch_all(&self.pool).await?)
    }

    /// Returns a page of the rounds of all cohorts, newest first.
    pub(crate) async fn list_latest_rounds(
        &self,
        offset: usize,
        limit: usize,
    ) -> Result<Vec<RoundRecord>> {
        let query = select_rounds!("ORDER BY r.id DESC OFFSET $1 LIMIT $2");
        Ok(query.bind(offset as i64).bind(limit as i64).fetch_all(&self.pool).await?)
    }

    pub(crate) async fn list_orphan_candidates(&self) -> Result<Vec<OrphanCandidate>> {
        let query = sqlx::query_as(
            "SELECT id, cohort, number FROM rounds \
             WHERE state = 'open' AND (host = $1 OR host NOT IN (SELECT number FROM hosts))",
        );
        Ok(query.bind(self.host_number()).fetch_all(&self.pool).await?)
    }

    /// Opens a round at this host. Returns `None` if another host has opened a round with the same `id`.
    pub(crate) async fn insert_round(
        &self,
        id: RoundId,
        first_step: ScheduledStep,
        node_names: &[String],
    ) -> Result<Option<RoundRowId>> {
        Ok(sqlx::query_scalar(
            "INSERT INTO rounds (cohort, number, host, step, nodes, closes_at) VALUES ($1, $2, $3, $4, $5, $6) \
             ON CONFLICT DO NOTHING RETURNING id",
        )
        .bind(id.cohort)
        .bind(id.number as i32)
        .bind(self.host_number())
        .bind(first_step.step.to_string())
        .bind(node_names)
        .bind(SqlTimestamp(first_step.closes_at))
        .fetch_optional(&self.pool)
        .await?)
    }

    /// Deletes the step's messages that were stored but not aggregated, and starts the next step if there is one.
    pub(crate) async fn close_step(
        &self,
        round: RoundRowId,
        closure: StepClosure<'_>,
    ) -> Result<()> {
        sqlx::query(
            "WITH unaccepted AS (DELETE FROM posts WHERE round = $1 AND step = $2 AND sender <> ALL($3)) \
             UPDATE rounds SET step = coalesce($4, step), closes_at = coalesce($5, now()) WHERE id = $1",
        )
        .bind(round)
        .bind(closure.step.to_string())
        .bind(Vec::from_iter(closure.accepted_senders.iter().map(|&index| index as i32)))
        .bind(closure.next_step.map(|next| next.step.to_string()))
        .bind(closure.next_step.map(|next| SqlTimestamp(next.closes_at)))
        .execute(&self.pool.with_bulk_timeout())
        .await?;
        Ok(())
    }

    /// Stores `outcome`, and deletes the messages that are not part of its proof. Does nothing unless the round
    /// is open.
    pub(crate) async fn finish_round(
        &self,
        round: RoundRowId,
        outcome: RoundOutcome<'_>,
    ) -> Result<()> {
        let (total, proof_steps, reason) = match outcome {
            RoundOutcome::Summed { total, proof_steps } => (Some(total), proof_steps, None),
            RoundOutcome::Failed { reason } => (None, &[][..], Some(reason)),
        };
        sqlx::query(
            "WITH finished AS ( \
                 UPDATE rounds r SET state = CASE WHEN $2 IS NULL THEN 'failed' ELSE 'summed' END, total = $2, reason = $4, \
                 posted = (SELECT count(*) FROM posts WHERE round = $1 AND step = r.step) \
                 WHERE id = $1 AND state = 'open' RETURNING id \
             ) DELETE FROM posts USING finished WHERE round = id AND step <> ALL($3)",
        )
        .bind(round)
        .bind(total)
        .bind(Vec::from_iter(proof_steps.iter().map(Step::to_string)))
        .bind(reason)
        .execute(&self.pool.with_bulk_timeout())
        .await?;
        Ok(())
    }

    /// Returns the bytes in `byte_range` of a summed round's total. The range may extend past the total's end.
    pub(crate) async fn read_total(
        &self,
        round: RoundRowId,
        byte_range: Range<usize>,
    ) -> Result<Bytes> {
        let bytes: Vec<u8> = sqlx::query_scalar(
            "SELECT substring(total FROM $2 + 1 FOR $3) FROM rounds WHERE id = $1",
        )
        .bind(round)
        .bind(byte_range.start as i32)
        .bind(byte_range.len() as i32)
        .fetch_one(&self.pool.with_bulk_timeout())
        .await?;
        Ok(bytes.into())
    }
}
