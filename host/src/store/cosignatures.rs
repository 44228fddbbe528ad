//! The daemons' co-signatures of the audit log. Each daemon's last one under each charter version is kept.

use manyseal_charter::Cosignature;

use super::{
    Result, Store,
    columns::{JsonText, SqlU64, encode_json},
};

impl Store {
    /// Replaces the daemon's earlier co-signature under the same charter version.
    pub(crate) async fn save_cosignature(&self, cosignature: &Cosignature) -> Result<()> {
        sqlx::query(
            "INSERT INTO cosignatures (daemon, cosignature, charter_version) VALUES ($1, $2, $3) \
             ON CONFLICT (daemon, charter_version) DO UPDATE SET cosignature = $2",
        )
        .bind(cosignature.daemon)
        .bind(encode_json(cosignature))
        .bind(i64::from(cosignature.get_charter_version()))
        .execute(&self.pool)
        .await?;
        Ok(())
    }

    /// Returns each daemon's latest co-signature.
    pub(crate) async fn list_latest_cosignatures(&self) -> Result<Vec<Cosignature>> {
        let rows: Vec<JsonText<Cosignature>> = sqlx::query_scalar(
            "SELECT DISTINCT ON (daemon) cosignature FROM cosignatures ORDER BY daemon, charter_version DESC",
        )
        .fetch_all(&self.pool)
        .await?;
        Ok(rows.into_iter().map(|JsonText(cosignature)| cosignature).collect())
    }

    /// Returns one co-signature from each daemon that covers `entry_index`, made under the latest charter
    /// up to `charter_version`, or else under the earliest after it.
    pub(crate) async fn find_cosignatures_covering(
        &self,
        entry_index: u64,
        charter_version: u32,
    ) -> Result<Vec<Cosignature>> {
        let rows: Vec<JsonText<Cosignature>> = sqlx::query_scalar(
            "SELECT DISTINCT ON (daemon) cosignature FROM cosignatures WHERE (cosignature::json->>'size')::bigint > $1 \
             ORDER BY daemon, greatest(charter_version, $2), charter_version DESC",
        )
        .bind(SqlU64(entry_index))
        .bind(i64::from(charter_version))
        .fetch_all(&self.pool)
        .await?;
        Ok(rows.into_iter().map(|JsonText(cosignature)| cosignature).collect())
    }
}
