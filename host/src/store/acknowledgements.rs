//! The acknowledgements that daemons have signed, and those that are pending.

use manyseal_charter::Acknowledgement;
use manyseal_identity::{Digest, Fingerprint, KeyId};
use sqlx::FromRow;

use super::{
    Result, Store,
    columns::{decode_json_or_skip, encode_json},
    pool::Connection,
};

/// A row of `duties`: `daemon` has not yet acknowledged that it has stored `epoch` of the key and erased its
/// older shares.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromRow)]
pub(crate) struct PendingAcknowledgement {
    pub daemon: Fingerprint,
    pub key_id: KeyId,
    #[sqlx(try_from = "i64")]
    pub epoch: u32,
}

impl Store {
    /// Replaces the daemon's earlier acknowledgement of the same subject.
    pub(crate) async fn save_acknowledgement(
        &self,
        acknowledgement: &Acknowledgement,
    ) -> Result<()> {
        sqlx::query(
            "INSERT INTO acknowledgements VALUES ($1, $2, $3) \
             ON CONFLICT (subject, daemon) DO UPDATE SET acknowledgement = $3",
        )
        .bind(acknowledgement.change.get_subject_hash())
        .bind(acknowledgement.daemon)
        .bind(encode_json(acknowledgement))
        .execute(&self.pool)
        .await?;
        Ok(())
    }

    /// Returns the acknowledgements of `subject`, the hash of a charter, a key record or a request. Their
    /// signatures are unverified. A malformed row is skipped, like one whose signature is invalid.
    pub(crate) async fn list_acknowledgements(
        &self,
        subject: Digest,
    ) -> Result<Vec<Acknowledgement>> {
        let query =
            sqlx::query_scalar("SELECT acknowledgement FROM acknowledgements WHERE subject = $1");
        let rows: Vec<String> = query.bind(subject).fetch_all(&self.pool).await?;
        Ok(rows.iter().filter_map(|json| decode_json_or_skip(json)).collect())
    }

    /// Returns a random sample of up to 512 acknowledgements that are pending from `daemons`.
    pub(crate) async fn list_pending_acknowledgements(
        &self,
        daemons: &[Fingerprint],
    ) -> Result<Vec<PendingAcknowledgement>> {
        let query = sqlx::query_as(
            "SELECT * FROM duties WHERE daemon = ANY($1) ORDER BY random() LIMIT 512",
        );
        Ok(query.bind(daemons).fetch_all(&self.pool).await?)
    }

    /// Returns the daemons from which an acknowledgement for `key_id` is pending.
    pub(crate) async fn list_unacknowledged_daemons(
        &self,
        key_id: KeyId,
    ) -> Result<Vec<Fingerprint>> {
        let query = sqlx::query_scalar("SELECT daemon FROM duties WHERE key_id = $1");
        Ok(query.bind(key_id).fetch_all(&self.pool).await?)
    }

    /// Does nothing if an acknowledgement of a later epoch has become pending since.
    pub(crate) async fn clear_pending_acknowledgement(
        &self,
        pending: PendingAcknowledgement,
    ) -> Result<()> {
        sqlx::query("DELETE FROM duties WHERE daemon = $1 AND key_id = $2 AND epoch <= $3")
            .bind(pending.daemon)
            .bind(pending.key_id)
            .bind(i64::from(pending.epoch))
            .execute(&self.pool)
            .await?;
        Ok(())
    }
}

/// Records that an acknowledgement of `epoch` is pending from each of `daemons`, which may contain duplicates.
pub(super) async fn insert_pending_acknowledgements(
    connection: &mut Connection,
    key_id: KeyId,
    epoch: u32,
    daemons: &[Fingerprint],
) -> Result<()> {
    sqlx::query(
        "INSERT INTO duties SELECT DISTINCT unnest($1::bytea[]), $2, $3 \
         ON CONFLICT (daemon, key_id) DO UPDATE SET epoch = $3",
    )
    .bind(daemons)
    .bind(key_id)
    .bind(i64::from(epoch))
    .execute(connection)
    .await?;
    Ok(())
}
