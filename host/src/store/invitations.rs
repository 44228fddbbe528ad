//! Invitations for new approvers.

use jiff::Timestamp;
use manyseal_charter::Invitation;
use manyseal_identity::{Digest, Passkey};

use super::{
    Result, Store,
    columns::{JsonText, SqlTimestamp, encode_json},
};

pub(crate) struct AcceptedInvitation {
    pub invitation: Invitation,
    pub passkey: Passkey,
}

/// Returns the row's id. The token of an invitation link is never stored.
fn hash_token(token: Digest) -> Digest {
    Digest::compute_tagged_digest("invitation", &[&token.0])
}

impl Store {
    pub(crate) async fn insert_invitation(
        &self,
        token: Digest,
        invitation: &Invitation,
        expires_at: Timestamp,
    ) -> Result<()> {
        sqlx::query("INSERT INTO invitations (id, invitation, expires_at) VALUES ($1, $2, $3)")
            .bind(hash_token(token))
            .bind(encode_json(invitation))
            .bind(SqlTimestamp(expires_at))
            .execute(&self.pool)
            .await?;
        Ok(())
    }

    /// Returns `None` if the invitation does not exist, has been accepted, or has expired by `now`.
    pub(crate) async fn get_unused_invitation(
        &self,
        token: Digest,
        now: Timestamp,
    ) -> Result<Option<Invitation>> {
        let invitation: Option<JsonText<Invitation>> = sqlx::query_scalar(
            "SELECT invitation FROM invitations WHERE id = $1 AND passkey IS NULL AND expires_at > $2",
        )
        .bind(hash_token(token))
        .bind(SqlTimestamp(now))
        .fetch_optional(&self.pool)
        .await?;
        Ok(invitation.map(|JsonText(invitation)| invitation))
    }

    /// Stores `passkey` until `expires_at`. Returns false if the invitation has been accepted before.
    pub(crate) async fn accept_invitation(
        &self,
        token: Digest,
        passkey: &Passkey,
        expires_at: Timestamp,
    ) -> Result<bool> {
        let result = sqlx::query("UPDATE invitations SET passkey = $2, expires_at = $3 WHERE id = $1 AND passkey IS NULL")
            .bind(hash_token(token))
            .bind(encode_json(passkey))
            .bind(SqlTimestamp(expires_at))
            .execute(&self.pool)
            .await?;
        Ok(result.rows_affected() == 1)
    }

    /// Returns the accepted invitations that have not expired by `now`, newest first.
    pub(crate) async fn list_accepted_invitations(
        &self,
        now: Timestamp,
    ) -> Result<Vec<AcceptedInvitation>> {
        let rows: Vec<(JsonText<Invitation>, JsonText<Passkey>)> = sqlx::query_as(
            "SELECT invitation, passkey FROM invitations WHERE passkey IS NOT NULL AND expires_at > $1 \
             ORDER BY expires_at DESC",
        )
        .bind(SqlTimestamp(now))
        .fetch_all(&self.pool)
        .await?;
        let accepted = (rows.into_iter()).map(|(JsonText(invitation), JsonText(passkey))| {
            AcceptedInvitation { invitation, passkey }
        });
        Ok(accepted.collect())
    }
}
