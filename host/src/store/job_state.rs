//! The stored state of a job, which is a session or a ceremony.

use manyseal_identity::{Digest, JobId};

use super::{Result, Store, columns::impl_text_column};

/// The SQL domain `work_state`. The REST API's `signing` is not stored: it is a pending job that is running.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString, strum::IntoStaticStr,
)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum JobState {
    Pending,
    Signed,
    Rejected,
    Cancelled,
    Expired,
    Failed,
}

impl_text_column!(JobState);

/// A final state other than `signed`, with the reason that callers are shown.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum TerminalState {
    Rejected(String),
    Cancelled(String),
    Expired(String),
    Failed(String),
}

impl JobState {
    pub(crate) fn is_final(self) -> bool {
        self != Self::Pending
    }
}

impl TerminalState {
    pub(crate) fn state(&self) -> JobState {
        match self {
            Self::Rejected(_) => JobState::Rejected,
            Self::Cancelled(_) => JobState::Cancelled,
            Self::Expired(_) => JobState::Expired,
            Self::Failed(_) => JobState::Failed,
        }
    }

    pub(crate) fn reason(&self) -> &str {
        let (Self::Rejected(reason)
        | Self::Cancelled(reason)
        | Self::Expired(reason)
        | Self::Failed(reason)) = self;
        reason
    }
}

impl Store {
    /// Returns those of `job_ids` whose session or ceremony is in a final state.
    pub(crate) async fn list_finished_jobs(&self, job_ids: &[JobId]) -> Result<Vec<JobId>> {
        if job_ids.is_empty() {
            return Ok(Vec::new());
        }
        let query = sqlx::query_scalar(
            "SELECT id FROM sessions WHERE id = ANY($1) AND state <> 'pending' \
             UNION ALL SELECT id FROM ceremonies WHERE id = ANY($1) AND state <> 'pending'",
        );
        let digests = Vec::from_iter(job_ids.iter().map(|id| id.to_digest()));
        let finished: Vec<Digest> = query.bind(digests).fetch_all(&self.pool).await?;
        Ok(finished.into_iter().map(JobId::from).collect())
    }
}
