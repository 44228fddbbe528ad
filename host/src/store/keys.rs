//! Each key's current record, and the faults of its members.

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicBool, Ordering},
};

use bytes::Bytes;
use manyseal_identity::{Fingerprint, KeyId, ProposalId, RecordHash, base64::Base64};
use manyseal_mldsa::PublicKey;
use manyseal_threshold::KeyRecord;
use manyseal_wire::KeyRole;
use sqlx::{FromRow, postgres::PgRow};

use super::{Result, Store};
use crate::sync::lock;

/// Builds a query for [`StoredKey`]s that ends with `$clauses`.
macro_rules! select_keys {
    ($clauses:literal) => {
        sqlx::query_as::<_, StoredKey>(concat!(
            "SELECT id, record, endorsed_by, retired_by, \
             array(SELECT member FROM cheaters WHERE key_id = id AND is_proven) AS faulty_members, \
             array(SELECT member FROM cheaters WHERE key_id = id AND NOT is_proven) AS suspected_members FROM keys ",
            $clauses
        ))
    };
}

pub(crate) struct StoredKey {
    pub id: KeyId,
    pub record: KeyRecord,
    pub encoded_record: Bytes,
    /// The key's latest ceremony that administrators endorsed. A scheduled refresh has no endorsements.
    pub endorsed_by: ProposalId,
    pub retired_by: Option<ProposalId>,
    /// The members with a [`FaultEvidence::Proven`] fault.
    pub faulty_members: Vec<Fingerprint>,
    /// The members with a [`FaultEvidence::Suspected`] fault.
    pub suspected_members: Vec<Fingerprint>,
    public_key: OnceLock<PublicKey>,
    is_outdated: AtomicBool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum FaultEvidence {
    /// The enclave has identified the member as the sender of an invalid share.
    Proven,
    /// A committee has reported the member, but one of the committee's parties could be the faulty one.
    Suspected,
}

#[derive(FromRow)]
struct KeyRow {
    id: KeyId,
    record: Vec<u8>,
    endorsed_by: ProposalId,
    retired_by: Option<ProposalId>,
    faulty_members: Vec<Fingerprint>,
    suspected_members: Vec<Fingerprint>,
}

#[derive(FromRow)]
struct RoleRow {
    id: KeyId,
    #[sqlx(try_from = "i64")]
    epoch: u32,
    is_faulty: bool,
}

impl FromRow<'_, PgRow> for StoredKey {
    fn from_row(row: &PgRow) -> sqlx::Result<Self> {
        let row = KeyRow::from_row(row)?;
        let record = KeyRecord::from_bytes(&row.record)
            .map_err(|error| sqlx::Error::Decode(error.into()))?;
        Ok(Self {
            id: row.id,
            record,
            encoded_record: row.record.into(),
            endorsed_by: row.endorsed_by,
            retired_by: row.retired_by,
            faulty_members: row.faulty_members,
            suspected_members: row.suspected_members,
            public_key: OnceLock::new(),
            is_outdated: AtomicBool::new(false),
        })
    }
}

impl From<RoleRow> for KeyRole {
    fn from(row: RoleRow) -> Self {
        Self { key: row.id, epoch: row.epoch, is_faulty: row.is_faulty }
    }
}

impl StoredKey {
    /// Returns a key that has no faults and is not retired, for tests that have no database.
    #[cfg(test)]
    pub(crate) fn from_record(record: KeyRecord) -> Self {
        Self {
            id: record.compute_key_id(),
            encoded_record: record.to_bytes().into(),
            endorsed_by: record.proposal,
            record,
            retired_by: None,
            faulty_members: Vec::new(),
            suspected_members: Vec::new(),
            public_key: OnceLock::new(),
            is_outdated: AtomicBool::new(false),
        }
    }

    pub(crate) fn public_key(&self) -> &PublicKey {
        self.public_key.get_or_init(|| self.record.to_public_key())
    }

    pub(crate) fn is_retired(&self) -> bool {
        self.retired_by.is_some()
    }

    /// Returns true if the database may have a newer record, in which case the members may have erased their
    /// shares of this one.
    pub(crate) fn is_outdated(&self) -> bool {
        self.is_outdated.load(Ordering::Relaxed)
    }

    pub(super) fn mark_outdated(&self) {
        self.is_outdated.store(true, Ordering::Relaxed);
    }

    fn has_same_state(&self, other: &Self) -> bool {
        self.encoded_record == other.encoded_record
            && self.retired_by == other.retired_by
            && self.faulty_members.len() == other.faulty_members.len()
            && self.suspected_members.len() == other.suspected_members.len()
    }
}

impl Store {
    /// Returns the key from the cache, or else loads and caches it.
    pub(crate) async fn get_key(&self, id: KeyId) -> Result<Option<Arc<StoredKey>>> {
        loop {
            let generation = match lock(&self.key_cache).get(id) {
                Ok(key) => return Ok(Some(key)),
                Err(generation) => generation,
            };
            let query = select_keys!("WHERE id = $1").bind(id);
            let Some(key) = query.fetch_optional(&self.pool).await? else { return Ok(None) };
            if let Some(key) = lock(&self.key_cache).insert(key, generation) {
                return Ok(Some(key));
            }
        }
    }

    /// Removes the key from the cache, and marks the copies that are in use as outdated.
    pub(crate) fn invalidate_cached_key(&self, id: KeyId) {
        lock(&self.key_cache).invalidate(id);
    }

    /// Returns the ids of the cached keys that differ from their rows.
    pub(crate) async fn list_stale_cached_keys(&self) -> Result<Vec<KeyId>> {
        let mut cached_keys = lock(&self.key_cache).to_snapshot();
        let query =
            select_keys!("WHERE id = ANY($1)").bind(Vec::from_iter(cached_keys.keys().copied()));
        for key in query.fetch_all(&self.pool).await? {
            if cached_keys.get(&key.id).is_some_and(|cached| cached.has_same_state(&key)) {
                cached_keys.remove(&key.id);
            }
        }
        Ok(cached_keys.into_keys().collect())
    }

    /// Returns up to `limit` keys whose ids follow `after`, in order of id. It bypasses the cache.
    pub(crate) async fn list_keys(
        &self,
        after: Option<KeyId>,
        limit: usize,
    ) -> Result<Vec<StoredKey>> {
        let lower_bound = after.as_ref().map_or(&[][..], |id| id.as_bytes());
        let query = select_keys!("WHERE id > $1 ORDER BY id LIMIT $2");
        Ok(query.bind(lower_bound).bind(limit as i64).fetch_all(&self.pool).await?)
    }

    /// Returns the ids of the newest `limit` P3+ and P2 keys that are not retired, newest first.
    pub(crate) async fn list_committee_key_ids(&self, limit: usize) -> Result<Vec<KeyId>> {
        let query = sqlx::query_scalar(
            "SELECT id FROM keys WHERE has_committee AND retired_by IS NULL ORDER BY created_at DESC LIMIT $1",
        );
        Ok(query.bind(limit as i64).fetch_all(&self.pool).await?)
    }

    /// Returns the keys that the readiness probe checks, none of which is retired: `key_id` if it is given, and
    /// otherwise one key for each set of daemons among the 100 keys that were dealt last.
    pub(crate) async fn sample_key_ids(&self, key_id: Option<KeyId>) -> Result<Vec<KeyId>> {
        let query = match key_id {
            Some(id) => {
                sqlx::query_scalar("SELECT id FROM keys WHERE id = $1 AND retired_by IS NULL")
                    .bind(id)
            }
            None => sqlx::query_scalar(
                "SELECT DISTINCT ON (daemons, has_committee) id FROM ( \
                     SELECT id, daemons, has_committee FROM keys WHERE retired_by IS NULL ORDER BY dealt_at DESC LIMIT 100 \
                 ) AS latest",
            ),
        };
        Ok(query.fetch_all(&self.pool).await?)
    }

    /// Returns the members' signatures on `key.record`.
    pub(crate) async fn get_certificate(&self, key: &StoredKey) -> Result<Vec<Base64>> {
        let query = sqlx::query_scalar("SELECT certificate FROM ceremonies WHERE id = $1");
        let signatures: Vec<Vec<u8>> =
            query.bind(key.record.proposal).fetch_one(&self.pool).await?;
        Ok(signatures.into_iter().map(Base64).collect())
    }

    /// Records a fault of `member`, unless it has one already or `record_hash` is no key's current record.
    pub(crate) async fn record_fault(
        &self,
        record_hash: RecordHash,
        member: Fingerprint,
        evidence: FaultEvidence,
    ) -> Result<()> {
        let changed_key = sqlx::query_scalar(
            "INSERT INTO cheaters (key_id, member, is_proven) \
             SELECT id, $2, $3 FROM keys WHERE record_hash = $1 ON CONFLICT DO NOTHING RETURNING key_id",
        )
        .bind(record_hash)
        .bind(member)
        .bind(evidence == FaultEvidence::Proven)
        .fetch_optional(&self.pool)
        .await?;
        if let Some(key_id) = changed_key {
            self.invalidate_cached_key(key_id);
        }
        Ok(())
    }

    /// Returns the role of `daemon` in each key that is not retired. The limit keeps the result within one frame.
    pub(crate) async fn list_roles(&self, daemon: Fingerprint) -> Result<Vec<KeyRole>> {
        let rows: Vec<RoleRow> = sqlx::query_as(
            "SELECT id, epoch, EXISTS (SELECT FROM cheaters WHERE key_id = id AND member = $1 AND is_proven) AS is_faulty \
             FROM keys WHERE $1 = ANY(daemons) AND retired_by IS NULL LIMIT 100000",
        )
        .bind(daemon)
        .fetch_all(&self.pool)
        .await?;
        Ok(rows.into_iter().map(KeyRole::from).collect())
    }
}
