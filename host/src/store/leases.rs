//! The assignment of sessions and ceremonies to hosts.
//!
//! Two hosts may briefly both run the same job. The result that is committed first is kept.

use manyseal_identity::{Digest, KeyId, ProposalId, RequestId};

use super::{HostNumber, Result, Store};

/// Selects pending sessions of this host to reassign to `destination`.
pub(crate) struct SessionTransfer {
    pub key_id: KeyId,
    /// `None` selects the key's 256 sessions that expire first.
    pub session_id: Option<RequestId>,
    pub destination: HostNumber,
}

impl Store {
    /// Reassigns to this host the 256 first-expiring sessions of hosts that have no lease. Returns true if there
    /// were any.
    pub(crate) async fn adopt_orphaned_sessions(&self) -> Result<bool> {
        let query = sqlx::query(
            "UPDATE sessions SET host = $1 WHERE id = ANY(array( \
                 SELECT id FROM sessions WHERE state = 'pending' AND host <> $1 AND host NOT IN (SELECT number FROM hosts) \
                 ORDER BY expires_at LIMIT 256 FOR NO KEY UPDATE SKIP LOCKED))",
        );
        Ok(query.bind(self.host_number()).execute(&self.pool).await?.rows_affected() > 0)
    }

    /// Returns the keys that have a pending session at this host.
    pub(crate) async fn list_keys_with_local_sessions(&self) -> Result<Vec<KeyId>> {
        let query = sqlx::query_scalar(
            "SELECT DISTINCT key_id FROM sessions WHERE state = 'pending' AND host = $1",
        );
        Ok(query.bind(self.host_number()).fetch_all(&self.pool).await?)
    }

    /// Returns true if any session was reassigned.
    pub(crate) async fn transfer_sessions(&self, transfer: SessionTransfer) -> Result<bool> {
        let result = sqlx::query(
            "UPDATE sessions SET host = $2 WHERE id = ANY(array( \
                 SELECT id FROM sessions WHERE state = 'pending' AND host = $1 AND key_id = $3 AND coalesce(id = $4, true) \
                 ORDER BY expires_at LIMIT 256 FOR NO KEY UPDATE SKIP LOCKED))",
        )
        .bind(self.host_number())
        .bind(transfer.destination)
        .bind(transfer.key_id)
        .bind(transfer.session_id)
        .execute(&self.pool)
        .await?;
        Ok(result.rows_affected() > 0)
    }

    /// Acquires or keeps the lease on `subject`, which is the ceremony's key, or else its proposal. Returns false if
    /// the ceremony is not pending or another host holds that lease.
    pub(crate) async fn acquire_ceremony_lease(
        &self,
        ceremony_id: ProposalId,
        subject: Digest,
    ) -> Result<bool> {
        let result = sqlx::query(
            "INSERT INTO chairs SELECT $3, number FROM hosts, ceremonies WHERE number = $1 AND id = $2 AND state = 'pending' \
             ON CONFLICT (subject) DO UPDATE SET host = $1 WHERE chairs.host = $1",
        )
        .bind(self.host_number())
        .bind(ceremony_id)
        .bind(subject)
        .execute(&self.pool)
        .await?;
        Ok(result.rows_affected() > 0)
    }

    /// Releases this host's ceremony leases, except those on `retained_subjects`.
    pub(crate) async fn release_ceremony_leases(&self, retained_subjects: &[Digest]) -> Result<()> {
        let query = sqlx::query("DELETE FROM chairs WHERE host = $1 AND subject <> ALL($2)");
        query.bind(self.host_number()).bind(retained_subjects).execute(&self.pool).await?;
        Ok(())
    }
}
