//! Charter amendments that are collecting endorsements.

use manyseal_charter::{Document, Endorsement};
use manyseal_identity::{CharterHash, Fingerprint, base64::Base64};
use sqlx::FromRow;

use super::{Result, Store, columns::DocumentText};

#[derive(FromRow)]
struct AmendmentRow {
    document: DocumentText,
    keys: Vec<Fingerprint>,
    signatures: Vec<Vec<u8>>,
}

impl From<AmendmentRow> for Document {
    fn from(row: AmendmentRow) -> Self {
        let endorsements = (row.keys.into_iter().zip(row.signatures))
            .map(|(key, signature)| Endorsement { key, signature: Base64(signature) });
        Self { endorsements: endorsements.collect(), ..row.document.0 }
    }
}

impl Store {
    /// Stores `document` as an amendment of the charter `previous`, and adds its endorsements to the stored ones.
    pub(crate) async fn save_amendment(
        &self,
        document: &Document,
        previous: CharterHash,
    ) -> Result<()> {
        let unendorsed = Document { endorsements: Vec::new(), ..document.clone() };
        let (keys, signatures): (Vec<_>, Vec<_>) = (document.endorsements.iter())
            .map(|endorsement| (endorsement.key, &endorsement.signature.0[..]))
            .unzip();
        sqlx::query(
            "WITH amendment AS (INSERT INTO amendments (id, previous, document) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING) \
             INSERT INTO endorsements SELECT $1, * FROM unnest($4::bytea[], $5::bytea[]) ON CONFLICT DO NOTHING",
        )
        .bind(document.compute_hash())
        .bind(previous)
        .bind(unendorsed.to_json())
        .bind(keys)
        .bind(signatures)
        .execute(&self.pool)
        .await?;
        Ok(())
    }

    /// Returns the amendment `hash` of the charter `previous`, with all of its endorsements.
    pub(crate) async fn get_amendment(
        &self,
        previous: CharterHash,
        hash: CharterHash,
    ) -> Result<Option<Document>> {
        Ok(self.select_amendments(previous, Some(hash), 1).await?.pop())
    }

    /// Returns the newest `limit` amendments of the charter `previous`.
    pub(crate) async fn list_amendments(
        &self,
        previous: CharterHash,
        limit: usize,
    ) -> Result<Vec<Document>> {
        self.select_amendments(previous, None, limit).await
    }

    async fn select_amendments(
        &self,
        previous: CharterHash,
        hash: Option<CharterHash>,
        limit: usize,
    ) -> Result<Vec<Document>> {
        let rows: Vec<AmendmentRow> = sqlx::query_as(
            "SELECT document, array_agg(key) AS keys, array_agg(signature) AS signatures \
             FROM amendments JOIN endorsements ON amendment_id = id WHERE previous = $1 AND coalesce(id = $2, true) \
             GROUP BY id ORDER BY created_at DESC LIMIT $3",
        )
        .bind(previous)
        .bind(hash)
        .bind(limit as i64)
        .fetch_all(&self.pool)
        .await?;
        Ok(rows.into_iter().map(Document::from).collect())
    }
}
