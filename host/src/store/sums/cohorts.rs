//! Cohorts.

use manyseal_identity::CohortId;
use manyseal_sums::Cohort;
use sqlx::FromRow;

use crate::store::{Result, Store, StoreError};

/// The columns of a cohort that listings show.
#[derive(FromRow)]
pub(crate) struct CohortRecord {
    /// The cohort's hash.
    pub id: CohortId,
    pub name: String,
    pub protocol: String,
    #[sqlx(rename = "contributors", try_from = "i32")]
    pub contributor_count: u32,
    #[sqlx(rename = "minimum", try_from = "i32")]
    pub min_contributors: u32,
    #[sqlx(rename = "length", try_from = "i32")]
    pub vector_len: u32,
}

impl Store {
    /// Stores `cohort` unless it is stored already, and returns its record in both cases.
    pub(crate) async fn save_cohort(&self, cohort: &Cohort) -> Result<CohortRecord> {
        Ok(sqlx::query_as(
            "INSERT INTO cohorts VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT (id) DO UPDATE SET name = $2 \
             RETURNING id, name, protocol, contributors, minimum, length",
        )
        .bind(cohort.hash())
        .bind(cohort.name.as_str())
        .bind(cohort.protocol.to_string())
        .bind(cohort.contributors.len() as i32)
        .bind(cohort.minimum as i32)
        .bind(cohort.length as i32)
        .bind(cohort.to_json())
        .fetch_one(&self.pool)
        .await?)
    }

    pub(crate) async fn get_cohort(&self, id: CohortId) -> Result<Option<Cohort>> {
        let query = sqlx::query_scalar("SELECT document FROM cohorts WHERE id = $1");
        let json: Option<String> = query.bind(id).fetch_optional(&self.pool).await?;
        json.map(|json| Cohort::from_json(json.as_bytes()).map_err(StoreError::new_invalid_data))
            .transpose()
    }

    /// Returns the newest `limit` cohorts, newest first.
    pub(crate) async fn list_cohorts(&self, limit: usize) -> Result<Vec<CohortRecord>> {
        let query = sqlx::query_as(
            "SELECT id, name, protocol, contributors, minimum, length FROM cohorts ORDER BY created_at DESC LIMIT $1",
        );
        Ok(query.bind(limit as i64).fetch_all(&self.pool).await?)
    }
}
