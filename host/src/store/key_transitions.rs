//! The transactions that advance a key to its next record, or retire it.

use manyseal_charter::{Document, Proposal};
use manyseal_identity::{Fingerprint, ProposalId};
use manyseal_threshold::{Certificate, KeyRecord};
use sqlx::FromRow;

use super::{
    CeremonyRecord, Result, Store, acknowledgements::insert_pending_acknowledgements,
    ceremonies::insert_ceremony, pool::Connection,
};

pub(crate) struct CeremonyCompletion<'a> {
    pub record: &'a KeyRecord,
    pub certificate: &'a Certificate,
    /// The key's latest ceremony that administrators endorsed, or `None` to keep the stored value. Only a change of
    /// that value clears the members' recorded faults.
    pub endorsed_by: Option<ProposalId>,
    /// The proposals that `record` derives from, if the database may have lost them.
    pub missing_proposals: &'a [(Proposal, Document)],
}

#[derive(FromRow)]
struct PreviousKeyRow {
    daemons: Vec<Fingerprint>,
    endorsed_by: ProposalId,
}

impl Store {
    /// Marks the ceremony as signed, and makes its record the key's current one unless the key has reached that
    /// epoch. The record is stored even if the ceremony has just expired, because the members hold its shares.
    pub(crate) async fn complete_ceremony(&self, completion: CeremonyCompletion<'_>) -> Result<()> {
        let CeremonyCompletion { record, certificate, endorsed_by, missing_proposals } = completion;
        let key_id = record.compute_key_id();
        let mut transaction = self.pool.begin().await?;
        for (proposal, document) in missing_proposals {
            insert_ceremony(&mut *transaction, proposal, document).await?;
        }
        let previous: Option<PreviousKeyRow> =
            sqlx::query_as("SELECT daemons, endorsed_by FROM keys WHERE id = $1 FOR UPDATE")
                .bind(key_id)
                .fetch_optional(&mut *transaction)
                .await?;
        let previously_endorsed_by = previous.as_ref().map(|previous| previous.endorsed_by);
        let endorsed_by = endorsed_by.or(previously_endorsed_by);
        let mut daemons = Vec::from_iter(record.iter_daemons());
        let upsert = sqlx::query(
            "WITH ceremony AS ( \
                 UPDATE ceremonies SET state = 'signed', reason = NULL, key_id = $2, subject = $2, \
                 record = CASE WHEN id = $1 THEN $4 END, certificate = CASE WHEN id = $1 THEN $5 END, finished_at = now() \
                 WHERE id = $1 OR (id = $9 AND state <> 'signed') \
             ), cleared_faults AS (DELETE FROM cheaters WHERE key_id = $2 AND $11) \
             INSERT INTO keys (id, record_hash, record, has_committee, epoch, policy, endorsed_by, daemons) \
             VALUES ($2, $3, $4, $6, $7, $8, $9, $10) ON CONFLICT (id) DO UPDATE SET \
             record_hash = $3, record = $4, has_committee = $6, epoch = $7, policy = $8, \
             endorsed_by = $9, daemons = $10, retired_by = NULL, dealt_at = now() \
             WHERE keys.epoch < $7",
        )
        .bind(record.proposal)
        .bind(key_id)
        .bind(record.compute_hash())
        .bind(record.to_bytes())
        .bind(Vec::from_iter(certificate.0.iter().map(|signature| &signature.0[..])))
        .bind(record.scheme.committee().is_some())
        .bind(i64::from(record.epoch))
        .bind(record.policy.as_str())
        .bind(endorsed_by)
        .bind(&daemons)
        .bind(endorsed_by != previously_endorsed_by);
        let is_current_record = upsert.execute(&mut *transaction).await?.rows_affected() > 0;
        if is_current_record {
            daemons.extend(previous.into_iter().flat_map(|previous| previous.daemons));
            daemons.extend(list_abandoned_daemons(&mut transaction, record.proposal).await?);
            insert_pending_acknowledgements(&mut transaction, key_id, record.epoch, &daemons)
                .await?;
        }
        transaction.commit().await?;
        self.invalidate_cached_key(key_id);
        Ok(())
    }

    /// Retires the key of `record` at `epoch`, and marks the ceremony `ceremony_id` as signed.
    pub(crate) async fn retire_key(
        &self,
        ceremony_id: ProposalId,
        record: &KeyRecord,
        epoch: u32,
    ) -> Result<()> {
        let key_id = record.compute_key_id();
        let mut transaction = self.pool.begin().await?;
        sqlx::query(
            "WITH key AS (UPDATE keys SET retired_by = $1, epoch = $3 WHERE id = $2) \
             UPDATE ceremonies SET state = 'signed', key_id = $2, finished_at = now() WHERE id = $1",
        )
        .bind(ceremony_id)
        .bind(key_id)
        .bind(i64::from(epoch))
        .execute(&mut *transaction)
        .await?;
        let mut daemons = list_abandoned_daemons(&mut transaction, ceremony_id).await?;
        daemons.extend(record.iter_daemons());
        insert_pending_acknowledgements(&mut transaction, key_id, epoch, &daemons).await?;
        transaction.commit().await?;
        self.invalidate_cached_key(key_id);
        Ok(())
    }
}

/// Returns the daemons of the ceremonies that `ceremony_id` abandons. They may hold shares from those ceremonies.
async fn list_abandoned_daemons(
    connection: &mut Connection,
    ceremony_id: ProposalId,
) -> Result<Vec<Fingerprint>> {
    let query = sqlx::query_as("SELECT * FROM ceremonies WHERE id = $1");
    let ceremony: CeremonyRecord = query.bind(ceremony_id).fetch_one(connection).await?;
    Ok(ceremony.proposal.abandoned.iter().flat_map(|summary| summary.iter_daemons()).collect())
}
