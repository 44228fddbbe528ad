//! The stored versions of the charter, and their verified copy in memory.

use std::sync::{Arc, RwLock};

use anyhow::ensure;
use jiff::Timestamp;
use manyseal_charter::Charter;
use manyseal_identity::CharterHash;
use manyseal_policy::PolicySet;

use super::{
    Result, Store, StoreError,
    columns::{DocumentText, SqlTimestamp, SqlU64},
};
use crate::sync::{lock_exclusive, lock_shared};

/// Every charter version that this host has loaded.
pub(crate) struct CharterChain {
    /// Oldest first, and never empty. Each version is a valid amendment of the previous one.
    versions: RwLock<Vec<Arc<PolicySet>>>,
}

impl CharterChain {
    /// Loads the stored chain. An empty database is initialised with `configured`, the charter that the settings
    /// name. Fails if any other database does not contain `configured`.
    pub(crate) async fn load(store: &Store, configured: &Charter) -> anyhow::Result<Self> {
        if store.list_charter_documents().await?.is_empty() {
            store.insert_charter(configured).await?;
        }
        let chain = Self { versions: RwLock::default() };
        chain.reload(store).await?;
        ensure!(
            chain.find_by_hash(configured.hash()).is_some(),
            "the database does not hold the charter that `charter` names; to amend one, use `manyseal charter submit`"
        );
        Ok(chain)
    }

    /// Verifies and appends the versions that have been stored since the last load.
    pub(crate) async fn reload(&self, store: &Store) -> Result<()> {
        let documents = store.list_charter_documents().await?;
        let mut versions = lock_exclusive(&self.versions);
        for DocumentText(document) in documents.iter().skip(versions.len()) {
            let previous = versions.last().map(|previous| &***previous);
            let charter = Charter::verify_next_in_chain(previous, document).map_err(|error| {
                StoreError::new_invalid_data(format!(
                    "a charter in the database is invalid: {error}"
                ))
            })?;
            versions.push(PolicySet::new(charter).into());
        }
        Ok(())
    }

    pub(crate) fn latest(&self) -> Arc<PolicySet> {
        lock_shared(&self.versions).last().expect("`load` found at least one version").clone()
    }

    /// Returns every version, oldest first.
    pub(crate) fn list_versions(&self) -> Vec<Arc<PolicySet>> {
        lock_shared(&self.versions).clone()
    }

    /// Returns the oldest version that satisfies `predicate`.
    pub(crate) fn find(&self, predicate: impl Fn(&Charter) -> bool) -> Option<Arc<PolicySet>> {
        lock_shared(&self.versions).iter().find(|charter| predicate(charter)).cloned()
    }

    pub(crate) fn find_by_hash(&self, hash: CharterHash) -> Option<Arc<PolicySet>> {
        self.find(|charter| charter.hash() == hash)
    }

    /// Returns the version that amends the charter `hash`.
    pub(crate) fn find_successor(&self, hash: CharterHash) -> Option<Arc<PolicySet>> {
        self.find(|charter| charter.previous == Some(hash))
    }
}

impl Store {
    /// Does nothing if a charter of the same version is stored already.
    pub(crate) async fn insert_charter(&self, charter: &Charter) -> Result<()> {
        sqlx::query("INSERT INTO charters (version, document, hash) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING")
            .bind(i64::from(charter.version))
            .bind(charter.document().to_json())
            .bind(charter.hash())
            .execute(&self.pool)
            .await?;
        Ok(())
    }

    /// Returns the last four version numbers that had been stored by `time`, in descending order. A signature
    /// that completed at `time` may have started under any of them.
    pub(crate) async fn list_charter_versions_at(&self, time: Timestamp) -> Result<Vec<u64>> {
        let query = sqlx::query_scalar(
            "SELECT version FROM charters WHERE created_at <= $1 ORDER BY version DESC LIMIT 4",
        );
        let versions: Vec<SqlU64> = query.bind(SqlTimestamp(time)).fetch_all(&self.pool).await?;
        Ok(versions.into_iter().map(|SqlU64(version)| version).collect())
    }

    async fn list_charter_documents(&self) -> Result<Vec<DocumentText>> {
        let query = sqlx::query_scalar("SELECT document FROM charters ORDER BY version");
        Ok(query.fetch_all(&self.pool).await?)
    }
}
