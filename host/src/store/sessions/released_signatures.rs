//! Signatures that are logged separately from their session's outcome.

use manyseal_identity::RequestId;

use crate::store::{Result, Store};

/// The items of a request that a released byte string signs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ReleasedItems {
    /// The concatenated signatures of all items, which are of equal length.
    All,
    /// The signature of the item at this index.
    One(usize),
}

impl Store {
    /// Adds a `signature.released` event for each signature in `signatures`. Skips a signature that has such an
    /// event already, or that is stored as the session's outcome.
    pub(crate) async fn insert_released_signatures(
        &self,
        session_id: RequestId,
        signatures: &[u8],
        items: ReleasedItems,
    ) -> Result<()> {
        let (first_item, item_count) = match items {
            ReleasedItems::All => (0, None),
            ReleasedItems::One(index) => (index as i32, Some(1_i32)),
        };
        sqlx::query(
            "INSERT INTO released_signatures \
             SELECT id, $3 + n, sha256(substring($2::bytea FROM n * signature_len + 1 FOR signature_len)) \
             FROM sessions, \
             LATERAL (SELECT coalesce($4, batch_size, 1) AS item_count) AS items, \
             LATERAL (SELECT octet_length($2::bytea) / item_count AS signature_len) AS lengths, \
             generate_series(0, item_count - 1) AS n \
             WHERE id = $1 AND signature IS DISTINCT FROM $2::bytea ORDER BY n ON CONFLICT DO NOTHING",
        )
        .bind(session_id)
        .bind(signatures)
        .bind(first_item)
        .bind(item_count)
        .execute(&self.pool)
        .await?;
        Ok(())
    }
}
