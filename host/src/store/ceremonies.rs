//! Key ceremonies.

use jiff::Timestamp;
use manyseal_charter::{Document, Name, Proposal};
use manyseal_identity::{KeyId, ProposalId, base64::Base64};
use sqlx::{FromRow, PgExecutor, postgres::PgRow};

use super::{
    JobState, Result, Store, TerminalState,
    columns::{DocumentText, SqlTimestamp},
};

pub(crate) struct CeremonyRecord {
    pub id: ProposalId,
    /// The proposal as it was submitted, with its endorsements.
    pub document: Document,
    /// The parsed body of `document`.
    pub proposal: Proposal,
    pub state: JobState,
    /// Why the ceremony is rejected, expired or failed.
    pub reason: Option<String>,
    /// The key that the proposal names, or that the ceremony has generated.
    pub key_id: Option<KeyId>,
    pub created_at: Timestamp,
    pub expires_at: Timestamp,
    /// The key record that the ceremony produced.
    pub encoded_record: Option<Vec<u8>>,
    /// Each member's signature on `encoded_record`.
    pub certificate: Vec<Base64>,
}

/// Selects the keys under `policy` whose shares were dealt before `dealt_before`, and that have neither a pending
/// ceremony nor an unsuccessful one that was created after `attempted_before`.
pub(crate) struct RefreshQuery<'a> {
    pub policy: &'a Name,
    pub dealt_before: Timestamp,
    pub attempted_before: Timestamp,
}

pub(crate) struct DueRefresh {
    pub key_id: KeyId,
    /// The epoch to propose, which exceeds that of every ceremony of the key.
    pub next_epoch: u32,
}

#[derive(FromRow)]
struct CeremonyRow {
    id: ProposalId,
    proposal: DocumentText,
    subject: Option<KeyId>,
    state: JobState,
    reason: Option<String>,
    created_at: SqlTimestamp,
    expires_at: SqlTimestamp,
    record: Option<Vec<u8>>,
    certificate: Option<Vec<Vec<u8>>>,
}

impl FromRow<'_, PgRow> for CeremonyRecord {
    fn from_row(row: &PgRow) -> sqlx::Result<Self> {
        let row = CeremonyRow::from_row(row)?;
        let DocumentText(document) = row.proposal;
        let proposal = Proposal::from_document(&document)
            .map_err(|error| sqlx::Error::Decode(error.into()))?;
        Ok(Self {
            id: row.id,
            document,
            proposal,
            state: row.state,
            reason: row.reason,
            key_id: row.subject,
            created_at: row.created_at.into(),
            expires_at: row.expires_at.into(),
            encoded_record: row.record,
            certificate: row.certificate.into_iter().flatten().map(Base64).collect(),
        })
    }
}

impl CeremonyRecord {
    /// Returns true for a refresh that a host proposed on the charter's schedule, which has no endorsements.
    pub(crate) fn is_scheduled(&self) -> bool {
        self.document.endorsements.is_empty()
    }
}

impl Store {
    /// Does nothing if `document` is stored already.
    pub(crate) async fn create_ceremony(
        &self,
        proposal: &Proposal,
        document: &Document,
    ) -> Result<()> {
        insert_ceremony(&self.pool, proposal, document).await
    }

    pub(crate) async fn get_ceremony(&self, id: ProposalId) -> Result<Option<CeremonyRecord>> {
        let query = sqlx::query_as("SELECT * FROM ceremonies WHERE id = $1");
        Ok(query.bind(id).fetch_optional(&self.pool).await?)
    }

    /// Returns the ceremony that completed `epoch` of the key.
    pub(crate) async fn get_completed_ceremony(
        &self,
        key_id: KeyId,
        epoch: u32,
    ) -> Result<Option<CeremonyRecord>> {
        let query = sqlx::query_as(
            "SELECT * FROM ceremonies WHERE subject = $1 AND epoch = $2 AND state = 'signed'",
        );
        Ok(query.bind(key_id).bind(i64::from(epoch)).fetch_optional(&self.pool).await?)
    }

    /// Returns the key's ceremony with the highest epoch below `epoch_limit` that had completed by `time`.
    pub(crate) async fn find_completed_ceremony_at(
        &self,
        key_id: KeyId,
        time: Timestamp,
        epoch_limit: u32,
    ) -> Result<Option<CeremonyRecord>> {
        let query = sqlx::query_as(
            "SELECT * FROM ceremonies WHERE subject = $1 AND state = 'signed' AND finished_at <= $2 AND epoch < $3 \
             ORDER BY epoch DESC LIMIT 1",
        );
        let query = query.bind(key_id).bind(SqlTimestamp(time)).bind(i64::from(epoch_limit));
        Ok(query.fetch_optional(&self.pool).await?)
    }

    /// Returns the key's latest 20 ceremonies, its latest 20 that produced a record, and the one that completed
    /// epoch 1, in descending order of epoch.
    pub(crate) async fn list_key_ceremonies(&self, key_id: KeyId) -> Result<Vec<CeremonyRecord>> {
        let query = sqlx::query_as(
            "(SELECT * FROM ceremonies WHERE subject = $1 ORDER BY epoch DESC, created_at DESC LIMIT 20) \
             UNION (SELECT * FROM ceremonies WHERE subject = $1 AND record IS NOT NULL ORDER BY epoch DESC LIMIT 20) \
             UNION (SELECT * FROM ceremonies WHERE subject = $1 AND epoch = 1 AND state = 'signed') \
             ORDER BY epoch DESC, created_at DESC",
        );
        Ok(query.bind(key_id).fetch_all(&self.pool).await?)
    }

    /// Returns the 64 pending ceremonies that expire first.
    pub(crate) async fn list_pending_ceremonies(&self) -> Result<Vec<CeremonyRecord>> {
        let query = sqlx::query_as(
            "SELECT * FROM ceremonies WHERE state = 'pending' ORDER BY expires_at LIMIT 64",
        );
        Ok(query.fetch_all(&self.pool).await?)
    }

    /// Does nothing if the ceremony is in a final state already.
    pub(crate) async fn terminate_ceremony(
        &self,
        id: ProposalId,
        terminal_state: &TerminalState,
    ) -> Result<()> {
        sqlx::query(
            "UPDATE ceremonies SET state = $2, reason = $3, finished_at = now() WHERE id = $1 AND state = 'pending'",
        )
        .bind(id)
        .bind(terminal_state.state())
        .bind(terminal_state.reason())
        .execute(&self.pool)
        .await?;
        Ok(())
    }

    /// Returns up to 8 keys that match `query`, and none while 16 or more ceremonies are pending.
    pub(crate) async fn list_due_refreshes(
        &self,
        query: RefreshQuery<'_>,
    ) -> Result<Vec<DueRefresh>> {
        let rows: Vec<(KeyId, i64)> = sqlx::query_as(
            "SELECT keys.id, latest.epoch FROM keys, LATERAL ( \
                 SELECT max(epoch) AS epoch, bool_or(state = 'pending' OR (state <> 'signed' AND created_at > $3)) AS is_busy \
                 FROM ceremonies WHERE subject = keys.id \
             ) AS latest WHERE policy = $1 AND retired_by IS NULL AND dealt_at < $2 AND NOT is_busy \
             AND (SELECT count(*) FROM ceremonies WHERE state = 'pending') < 16 ORDER BY dealt_at LIMIT 8",
        )
        .bind(query.policy.as_str())
        .bind(SqlTimestamp(query.dealt_before))
        .bind(SqlTimestamp(query.attempted_before))
        .fetch_all(&self.pool)
        .await?;
        let refreshes = rows.into_iter().map(|(key_id, highest_epoch)| DueRefresh {
            key_id,
            next_epoch: (highest_epoch as u32).saturating_add(1),
        });
        Ok(refreshes.collect())
    }
}

pub(super) async fn insert_ceremony(
    executor: impl PgExecutor<'_>,
    proposal: &Proposal,
    document: &Document,
) -> Result<()> {
    sqlx::query(
        "INSERT INTO ceremonies (id, proposal, expires_at, subject, epoch) VALUES ($1, $2, $3, $4, $5) \
         ON CONFLICT DO NOTHING",
    )
    .bind(document.compute_hash())
    .bind(document.to_json())
    .bind(SqlTimestamp(proposal.expires_at))
    .bind(proposal.get_key_id())
    .bind(i64::from(proposal.epoch))
    .execute(executor)
    .await?;
    Ok(())
}
