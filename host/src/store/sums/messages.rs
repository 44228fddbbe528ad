//! The messages of a round, in the table `posts`. Each has a signed header and a payload.

use std::ops::Range;

use manyseal_sums::Step;
use sqlx::FromRow;

use super::RoundRowId;
use crate::store::{Result, Store};

#[derive(FromRow)]
pub(crate) struct MessageRecord {
    /// The start of the page that follows this message, in the query that returned it.
    #[sqlx(try_from = "i64")]
    pub next_cursor: usize,
    pub header: Vec<u8>,
    /// The requested range of the payload.
    pub payload: Vec<u8>,
}

pub(crate) struct NewMessage<'a> {
    pub round: RoundRowId,
    pub step: Step,
    /// A contributor's index, or a sequence number for the assisting nodes' messages.
    pub sender: usize,
    pub header: &'a [u8],
    pub payload: &'a [u8],
}

/// Selects up to `limit` messages of one step, in order of sender, starting at `first_sender`.
pub(crate) struct MessageQuery {
    pub round: RoundRowId,
    pub step: Step,
    pub first_sender: usize,
    pub limit: usize,
    /// The bytes of each payload to load.
    pub payload_range: Range<usize>,
}

impl Store {
    /// Replaces the sender's earlier message in the same step.
    pub(crate) async fn save_message(&self, message: NewMessage<'_>) -> Result<()> {
        sqlx::query(
            "INSERT INTO posts (round, step, sender, note, bulk) VALUES ($1, $2, $3, $4, $5) \
             ON CONFLICT (round, step, sender) DO UPDATE SET serial = DEFAULT, note = $4, bulk = $5",
        )
        .bind(message.round)
        .bind(message.step.to_string())
        .bind(message.sender as i32)
        .bind(message.header)
        .bind(message.payload)
        .execute(&self.pool.with_bulk_timeout())
        .await?;
        Ok(())
    }

    /// Returns true if a message with exactly this `header` is stored for `step`.
    pub(crate) async fn has_message(
        &self,
        round: RoundRowId,
        step: Step,
        header: &[u8],
    ) -> Result<bool> {
        let query = sqlx::query_scalar(
            "SELECT EXISTS (SELECT FROM posts WHERE round = $1 AND step = $2 AND note = $3)",
        );
        Ok(query.bind(round).bind(step.to_string()).bind(header).fetch_one(&self.pool).await?)
    }

    pub(crate) async fn list_messages(&self, query: MessageQuery) -> Result<Vec<MessageRecord>> {
        Ok(sqlx::query_as(
            "SELECT sender + 1::bigint AS next_cursor, note AS header, substring(bulk FROM $5 + 1 FOR $6) AS payload \
             FROM posts WHERE round = $1 AND step = $2 AND sender >= $3 ORDER BY sender LIMIT $4",
        )
        .bind(query.round)
        .bind(query.step.to_string())
        .bind(query.first_sender as i64)
        .bind(query.limit as i64)
        .bind(query.payload_range.start as i32)
        .bind(query.payload_range.len() as i32)
        .fetch_all(&self.pool.with_bulk_timeout())
        .await?)
    }

    /// Returns up to `limit` messages of any step, without their payloads, in order of arrival from `cursor` on.
    pub(crate) async fn list_headers_by_arrival(
        &self,
        round: RoundRowId,
        cursor: usize,
        limit: usize,
    ) -> Result<Vec<MessageRecord>> {
        let query = sqlx::query_as(
            "SELECT serial + 1 AS next_cursor, note AS header, ''::bytea AS payload \
             FROM posts WHERE round = $1 AND serial >= $2 ORDER BY serial LIMIT $3",
        );
        Ok(query.bind(round).bind(cursor as i64).bind(limit as i64).fetch_all(&self.pool).await?)
    }
}
