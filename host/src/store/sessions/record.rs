//! [`SessionRecord`], and its mapping from a row of `sessions`.

use jiff::Timestamp;
use manyseal_identity::{KeyId, RequestId};
use manyseal_policy::{ApprovalStatus, Vote, VoteRecord};
use sqlx::{FromRow, postgres::PgRow};

use crate::store::{
    JobState, TerminalState,
    columns::{SqlTimestamp, decode_json_or_skip},
};

/// Expands to the select list of [`SessionRow`].
macro_rules! session_columns {
    () => {
        " id, state, requester, request_id, key_id, created_at, expires_at, signers, reason, standing, batch_size, \
         CASE WHEN batch_size IS NULL THEN signature END AS signature "
    };
}

/// Builds a query for [`SessionRecord`]s from `$prefix`, their select list, and `$suffix`.
macro_rules! query_sessions {
    ($prefix:literal $(, $suffix:literal)?) => {
        sqlx::query_as::<_, $crate::store::SessionRecord>(concat!(
            $prefix,
            $crate::store::sessions::record::session_columns!(),
            $($suffix)?
        ))
    };
}

pub(super) use {query_sessions, session_columns};

/// The stored state of one signing request.
#[derive(Clone, Debug)]
pub(crate) struct SessionRecord {
    /// The hash of the request's bytes.
    pub id: RequestId,
    pub requester: String,
    /// The `id` that the requester chose.
    pub request_id: String,
    pub key_id: KeyId,
    pub created_at: Timestamp,
    pub expires_at: Timestamp,
    /// The number of items, if the request is a batch.
    pub batch_size: Option<usize>,
    pub phase: SessionPhase,
    /// The host's latest evaluation of the key's rules, if they did not allow the request when it was submitted.
    pub approval_status: Option<ApprovalStatus>,
}

/// A session's phase at the time when its row was read.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum SessionPhase {
    /// The key's rules require further approvals, or a waiting time that has not elapsed.
    AwaitingApproval {
        unmet_rules: String,
    },
    /// The session may be sent to the signers.
    Ready,
    Signed {
        /// `None` for a batch; see [`Store::get_batch_signatures`](crate::store::Store::get_batch_signatures).
        signature: Option<Vec<u8>>,
        /// The names of the members that signed.
        signers: Vec<String>,
    },
    Terminated(TerminalState),
}

#[derive(FromRow)]
struct SessionRow {
    id: RequestId,
    state: JobState,
    requester: String,
    request_id: String,
    key_id: KeyId,
    created_at: SqlTimestamp,
    expires_at: SqlTimestamp,
    signers: Vec<String>,
    reason: Option<String>,
    #[sqlx(rename = "standing")]
    approval_status: Option<String>,
    batch_size: Option<i32>,
    signature: Option<Vec<u8>>,
}

impl FromRow<'_, PgRow> for SessionRecord {
    fn from_row(row: &PgRow) -> sqlx::Result<Self> {
        SessionRow::from_row(row).map(SessionRow::into_record)
    }
}

impl SessionRow {
    fn into_record(self) -> SessionRecord {
        // The status is advisory, so a malformed one must not prevent the session from reaching a final state.
        let approval_status: Option<ApprovalStatus> =
            self.approval_status.as_deref().and_then(decode_json_or_skip);
        let reason = self.reason.unwrap_or_default();
        let phase = match self.state {
            JobState::Pending => (approval_status.as_ref())
                .filter(|status| !status.is_ready(Timestamp::now()))
                .and_then(|status| status.describe_unmet_rules())
                .map_or(SessionPhase::Ready, |unmet_rules| SessionPhase::AwaitingApproval {
                    unmet_rules,
                }),
            JobState::Signed => {
                SessionPhase::Signed { signature: self.signature, signers: self.signers }
            }
            JobState::Rejected => SessionPhase::Terminated(TerminalState::Rejected(reason)),
            JobState::Cancelled => SessionPhase::Terminated(TerminalState::Cancelled(reason)),
            JobState::Expired => SessionPhase::Terminated(TerminalState::Expired(reason)),
            JobState::Failed => SessionPhase::Terminated(TerminalState::Failed(reason)),
        };
        SessionRecord {
            id: self.id,
            requester: self.requester,
            request_id: self.request_id,
            key_id: self.key_id,
            created_at: self.created_at.into(),
            expires_at: self.expires_at.into(),
            batch_size: self.batch_size.map(|size| size as usize),
            phase,
            approval_status,
        }
    }
}

impl SessionRecord {
    pub(crate) fn state(&self) -> JobState {
        match &self.phase {
            SessionPhase::AwaitingApproval { .. } | SessionPhase::Ready => JobState::Pending,
            SessionPhase::Signed { .. } => JobState::Signed,
            SessionPhase::Terminated(terminal_state) => terminal_state.state(),
        }
    }

    pub(crate) fn is_final(&self) -> bool {
        self.state().is_final()
    }

    pub(crate) fn is_ready(&self) -> bool {
        matches!(self.phase, SessionPhase::Ready)
    }

    /// Returns true, in every phase, if the key's rules did not allow the request when it was submitted.
    pub(crate) fn requires_approval(&self) -> bool {
        self.approval_status.is_some()
    }

    /// Returns true if a person has stopped the session, which the daemons then acknowledge.
    pub(crate) fn is_cancelled_or_vetoed(&self) -> bool {
        match self.state() {
            JobState::Cancelled => true,
            JobState::Rejected => self.votes().iter().any(|record| record.vote == Vote::Rejected),
            _ => false,
        }
    }

    pub(crate) fn unmet_rules(&self) -> Option<&str> {
        match &self.phase {
            SessionPhase::AwaitingApproval { unmet_rules } => Some(unmet_rules),
            _ => None,
        }
    }

    /// Returns why the session was terminated, if its row has a reason.
    pub(crate) fn reason(&self) -> Option<&str> {
        match &self.phase {
            SessionPhase::Terminated(terminal_state) => {
                Some(terminal_state.reason()).filter(|reason| !reason.is_empty())
            }
            _ => None,
        }
    }

    pub(crate) fn signers(&self) -> &[String] {
        match &self.phase {
            SessionPhase::Signed { signers, .. } => signers,
            _ => &[],
        }
    }

    /// Returns the votes that count, oldest first.
    pub(crate) fn votes(&self) -> &[VoteRecord] {
        self.approval_status.as_ref().map_or(&[], |status| &status.votes)
    }
}
