//! The cache of Intel's collateral, and the quotes that receipts include.

use jiff::Timestamp;
use manyseal_api::TimestampedQuote;
use manyseal_identity::Digest;
use sqlx::FromRow;

use super::{
    HostNumber, Result, Store,
    columns::{JsonText, SqlTimestamp, encode_json},
};

#[derive(FromRow)]
pub(crate) struct CollateralRecord {
    /// The collateral that Intel enforces now, as JSON.
    pub current: String,
    /// The collateral that Intel has announced and will enforce later, if the service provides it.
    pub early: Option<String>,
    #[sqlx(try_from = "SqlTimestamp")]
    pub fetched_at: Timestamp,
}

impl Store {
    /// Returns the cached collateral of `platform`, the hash of a quote's certification data.
    pub(crate) async fn get_collateral(
        &self,
        platform: Digest,
    ) -> Result<Option<CollateralRecord>> {
        let query = sqlx::query_as("SELECT * FROM collateral WHERE platform = $1");
        Ok(query.bind(platform).fetch_optional(&self.pool).await?)
    }

    pub(crate) async fn save_collateral(
        &self,
        platform: Digest,
        collateral: &CollateralRecord,
    ) -> Result<()> {
        sqlx::query(
            "INSERT INTO collateral (platform, current, early, fetched_at) VALUES ($1, $2, $3, $4) \
             ON CONFLICT (platform) DO UPDATE SET current = $2, early = $3, fetched_at = $4",
        )
        .bind(platform)
        .bind(&collateral.current)
        .bind(&collateral.early)
        .bind(SqlTimestamp(collateral.fetched_at))
        .execute(&self.pool)
        .await?;
        Ok(())
    }

    /// Stores a quote of this host's enclave, in the format in which receipts include it.
    pub(crate) async fn insert_quote(
        &self,
        mrenclave: Digest,
        quote: &TimestampedQuote,
    ) -> Result<()> {
        sqlx::query("INSERT INTO quotes (mrenclave, quoted, host) VALUES ($1, $2, $3)")
            .bind(mrenclave)
            .bind(encode_json(quote))
            .bind(self.host_number())
            .execute(&self.pool)
            .await?;
        Ok(())
    }

    /// Returns the last quote that the host `host_number` had stored by `time`.
    pub(crate) async fn find_quote_at(
        &self,
        host_number: HostNumber,
        time: Timestamp,
    ) -> Result<Option<TimestampedQuote>> {
        let quote: Option<JsonText<TimestampedQuote>> = sqlx::query_scalar(
            "SELECT quoted FROM quotes WHERE created_at <= $1 AND host = $2 ORDER BY created_at DESC LIMIT 1",
        )
        .bind(SqlTimestamp(time))
        .bind(host_number)
        .fetch_optional(&self.pool)
        .await?;
        Ok(quote.map(|JsonText(quote)| quote))
    }
}
