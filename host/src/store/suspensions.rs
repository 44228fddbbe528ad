//! Webhooks whose targets have requested a pause, or no further requests.

use std::time::Duration;

use jiff::Timestamp;
use sqlx::FromRow;

use super::{Result, Store, columns::SqlTimestamp};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Suspension {
    Pause(Duration),
    /// Lasts until an operator resumes the webhook.
    Disable,
}

pub(crate) struct SuspensionState {
    /// `None` once the pause has ended by the database's clock.
    pub paused_until: Option<Timestamp>,
    pub disabled_at: Option<Timestamp>,
}

#[derive(Default, FromRow)]
struct SuspensionRow {
    paused_until: Option<SqlTimestamp>,
    disabled_at: Option<SqlTimestamp>,
}

impl SuspensionState {
    pub(crate) fn is_active(&self) -> bool {
        self.paused_until.is_some() || self.disabled_at.is_some()
    }
}

impl Store {
    /// Never shortens or ends an earlier suspension.
    pub(crate) async fn suspend_webhook(
        &self,
        webhook: &str,
        suspension: Suspension,
    ) -> Result<()> {
        let pause_seconds = match suspension {
            Suspension::Pause(duration) => Some(duration.as_secs_f64()),
            Suspension::Disable => None,
        };
        let query = sqlx::query(
            "INSERT INTO webhook_suspensions AS earlier \
             VALUES ($1, now() + make_interval(secs => $2), CASE WHEN $2 IS NULL THEN now() END) \
             ON CONFLICT (webhook) DO UPDATE SET paused_until = greatest(earlier.paused_until, excluded.paused_until), \
             disabled_at = least(earlier.disabled_at, excluded.disabled_at)",
        );
        query.bind(webhook).bind(pause_seconds).execute(&self.pool).await?;
        Ok(())
    }

    pub(crate) async fn resume_webhook(&self, webhook: &str) -> Result<()> {
        let query = sqlx::query("DELETE FROM webhook_suspensions WHERE webhook = $1");
        query.bind(webhook).execute(&self.pool).await?;
        Ok(())
    }

    pub(crate) async fn get_webhook_suspension(&self, webhook: &str) -> Result<SuspensionState> {
        let query = sqlx::query_as(
            "SELECT CASE WHEN paused_until > now() THEN paused_until END AS paused_until, disabled_at \
             FROM webhook_suspensions WHERE webhook = $1",
        );
        let row: SuspensionRow =
            query.bind(webhook).fetch_optional(&self.pool).await?.unwrap_or_default();
        Ok(SuspensionState {
            paused_until: row.paused_until.map(Timestamp::from),
            disabled_at: row.disabled_at.map(Timestamp::from),
        })
    }
}
