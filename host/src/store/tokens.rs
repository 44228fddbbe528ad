//! API tokens. Only the hash of a token's secret is stored.

use manyseal_api::TokenGrant;
use manyseal_charter::Name;
use manyseal_identity::Digest;
use sqlx::FromRow;

use super::{
    Result, Store,
    columns::{JsonText, encode_json},
};

#[derive(FromRow)]
pub(crate) struct TokenRecord {
    pub hash: Digest,
    /// Its JSON is both the stored format and the data of the token's audit events.
    #[sqlx(rename = "terms", try_from = "JsonText<TokenGrant>")]
    pub grant: TokenGrant,
    pub is_revoked: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum TokenFilter {
    All,
    Unrevoked,
}

impl From<JsonText<TokenGrant>> for TokenGrant {
    fn from(JsonText(grant): JsonText<TokenGrant>) -> Self {
        grant
    }
}

impl Store {
    /// Returns false if another token has, or once had, the name `grant.name`.
    pub(crate) async fn insert_token(&self, grant: &TokenGrant, hash: Digest) -> Result<bool> {
        let result = sqlx::query(
            "INSERT INTO tokens (name, hash, terms) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING",
        )
        .bind(grant.name.as_str())
        .bind(hash)
        .bind(encode_json(grant))
        .execute(&self.pool)
        .await?;
        Ok(result.rows_affected() == 1)
    }

    /// Returns `None` if no token has that `name`. Revoking a token again changes nothing.
    pub(crate) async fn revoke_token(&self, name: &Name) -> Result<Option<TokenRecord>> {
        let query = sqlx::query_as(
            "UPDATE tokens SET revoked_at = coalesce(revoked_at, now()) WHERE name = $1 RETURNING *, true AS is_revoked",
        );
        Ok(query.bind(name.as_str()).fetch_optional(&self.pool).await?)
    }

    /// Returns the tokens that match `filter`, in order of name.
    pub(crate) async fn list_tokens(&self, filter: TokenFilter) -> Result<Vec<TokenRecord>> {
        let query = sqlx::query_as(
            "SELECT *, revoked_at IS NOT NULL AS is_revoked FROM tokens WHERE $1 OR revoked_at IS NULL ORDER BY name",
        );
        Ok(query.bind(filter == TokenFilter::All).fetch_all(&self.pool).await?)
    }
}
