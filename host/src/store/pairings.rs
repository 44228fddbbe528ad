//! Pairings, through which a new daemon submits its application. A pairing's id is the hash of its token.

use jiff::Timestamp;
use manyseal_identity::Digest;
use sqlx::FromRow;

use super::{Result, Store, columns::SqlTimestamp};

#[derive(FromRow)]
pub(crate) struct PairingRecord {
    #[sqlx(try_from = "SqlTimestamp")]
    pub expires_at: Timestamp,
    /// Encrypted under the pairing's token.
    pub application: Option<Vec<u8>>,
}

impl Store {
    /// Creates the pairing `id`, valid for one day, unless it exists. Also deletes the other expired pairings.
    pub(crate) async fn create_pairing(&self, id: Digest) -> Result<()> {
        let query = sqlx::query(
            "WITH expired AS (DELETE FROM pairings WHERE expires_at < now() AND id <> $1) \
             INSERT INTO pairings (id, expires_at) VALUES ($1, now() + '1 day') ON CONFLICT DO NOTHING",
        );
        query.bind(id).execute(&self.pool).await?;
        Ok(())
    }

    /// Returns `None` if the pairing does not exist or has expired.
    pub(crate) async fn get_pairing(&self, id: Digest) -> Result<Option<PairingRecord>> {
        let query = sqlx::query_as("SELECT * FROM pairings WHERE id = $1 AND expires_at > now()");
        Ok(query.bind(id).fetch_optional(&self.pool).await?)
    }

    /// Returns false if the pairing does not exist, has expired, or has an application already.
    pub(crate) async fn save_pairing_application(
        &self,
        id: Digest,
        application: &[u8],
    ) -> Result<bool> {
        let query = sqlx::query(
            "UPDATE pairings SET application = $2 WHERE id = $1 AND application IS NULL AND expires_at > now()",
        );
        Ok(query.bind(id).bind(application).execute(&self.pool).await?.rows_affected() == 1)
    }
}
