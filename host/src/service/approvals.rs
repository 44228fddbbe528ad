//! Votes, no-veto statements and cancellations. A session waits until its key's rules allow it,
//! and is rejected as soon as they can no longer be met.

use std::sync::Arc;

use futures_util::future::LocalBoxFuture;
use jiff::Timestamp;
use manyseal_charter::{Approval, NoVeto, Refusal, Request};
use manyseal_identity::RequestId;
use manyseal_policy::{ApprovalStatus, PolicyDecision, PolicySet, RequestReview, Vote};

use super::{Result, ServiceError, sessions::build_unknown_session_error};
use crate::{
    cluster::Cluster,
    relay::{ApprovalListener, Relay},
    scheduler::{PolicyEvaluator, Scheduler},
    store::{
        CharterChain, JobState, PolicyEvaluation, SessionDetails, SessionLock, SessionRecord,
        SessionUpdate, Store, StoredKey, TerminalState,
    },
};

pub(crate) struct ApprovalService {
    pub store: Arc<Store>,
    pub charters: Arc<CharterChain>,
    pub cluster: Arc<Cluster>,
    pub relay: Arc<Relay>,
    pub scheduler: Arc<Scheduler>,
}

/// A session whose row is locked until `lock` is committed or dropped.
struct LockedSession {
    key: Arc<StoredKey>,
    details: SessionDetails,
    lock: SessionLock,
}

impl ApprovalService {
    /// Counts `approval` for the session `id`, and returns the updated session.
    pub(crate) async fn submit_approval(
        &self,
        id: RequestId,
        approval: &Approval,
    ) -> Result<SessionRecord> {
        let LockedSession { key, details, lock } = self.lock_session(id).await?;
        let charter = self.charters.latest();
        let now = Timestamp::now();
        let state = match details.session.state() {
            JobState::Pending if now >= details.session.expires_at => JobState::Expired,
            state => state,
        };
        if state.is_final() {
            self.request_acknowledgements(&details.session);
            // A retry must succeed even if its first attempt made the session final.
            let is_retry = details.approvals.iter().any(|(stored, _)| stored == approval);
            return if is_retry {
                Ok(details.session)
            } else {
                Err(build_final_state_error(state))
            };
        }
        let (request, mut review) = verify_stored_session(&charter, &key, &details, now)?;
        if !review.count_vote(approval, now)? {
            return Ok(details.session);
        }
        let evaluation = PolicyEvaluation::new(review.compute_status(), &request, &charter, now);
        let session = self.commit_evaluation(lock, Some(approval), &evaluation).await?;
        if details.host_number == self.store.host_number() {
            self.scheduler.resume_session(&session, &key).await;
        }
        Ok(session)
    }

    /// Cancels the session `id`. Fails if the session has reached another final state.
    pub(crate) async fn cancel_session(&self, id: RequestId) -> Result<SessionRecord> {
        let cancelled = TerminalState::Cancelled("the session was cancelled".into());
        self.scheduler.end_session(id, &cancelled).await?;
        let session = self.store.get_session(id).await?.ok_or_else(build_unknown_session_error)?;
        self.request_acknowledgements(&session);
        match session.state() {
            JobState::Cancelled => Ok(session),
            state => Err(build_final_state_error(state)),
        }
    }

    /// Stores a daemon's no-veto `statement`, if the session `id` is open and the statement counts.
    async fn submit_no_veto(&self, id: RequestId, statement: &NoVeto) -> Result<()> {
        let LockedSession { key, details, mut lock } = self.lock_session(id).await?;
        if details.session.is_final() {
            return Ok(());
        }
        let charter = self.charters.latest();
        let now = Timestamp::now();
        let (request, mut review) = verify_stored_session(&charter, &key, &details, now)?;
        if !review.count_no_veto(statement) {
            return Ok(());
        }
        lock.save_no_veto(statement).await?;
        let evaluation = PolicyEvaluation::new(review.compute_status(), &request, &charter, now);
        let session = self.commit_evaluation(lock, None, &evaluation).await?;
        if details.host_number == self.store.host_number() {
            self.scheduler.resume_session(&session, &key).await;
        }
        Ok(())
    }

    /// Evaluates the session `id` under the latest charter, after an amendment or after the
    /// signers have disagreed with the stored evaluation.
    async fn refresh_evaluation(&self, id: RequestId) -> Result<()> {
        let LockedSession { key, details, lock } = self.lock_session(id).await?;
        if details.session.is_final() {
            return Ok(());
        }
        let charter = self.charters.latest();
        let now = Timestamp::now();
        match verify_stored_session(&charter, &key, &details, now) {
            Ok((request, review)) => {
                let evaluation =
                    PolicyEvaluation::new(review.compute_status(), &request, &charter, now);
                self.commit_evaluation(lock, None, &evaluation).await?;
            }
            // The scheduler expires the session.
            Err(Refusal::Expired { .. }) => {}
            Err(refusal) => {
                drop(lock);
                let rejected = TerminalState::Rejected(refusal.to_string());
                self.scheduler.end_session(id, &rejected).await?;
            }
        }
        Ok(())
    }

    /// Makes every host ask its daemons for the acknowledgements that `session` lacks, if the
    /// session is cancelled or vetoed.
    fn request_acknowledgements(&self, session: &SessionRecord) {
        if session.is_cancelled_or_vetoed() {
            self.relay.notify_session_changed(session.id);
            self.cluster.publish_session_changed(session.id);
        }
    }

    /// Reads the key before locking the row, so that no task waits for a second database
    /// connection while it holds the first.
    async fn lock_session(&self, id: RequestId) -> Result<LockedSession> {
        let session = self.store.get_session(id).await?.ok_or_else(build_unknown_session_error)?;
        let key =
            self.store.get_key(session.key_id).await?.ok_or_else(build_unknown_session_error)?;
        let (details, lock) =
            self.store.lock_session(id).await?.ok_or_else(build_unknown_session_error)?;
        Ok(LockedSession { key, details, lock })
    }

    /// Stores `evaluation` and any new `approval`, and publishes the change. Rejects the session
    /// if `evaluation` denies it.
    async fn commit_evaluation(
        &self,
        lock: SessionLock,
        approval: Option<&Approval>,
        evaluation: &PolicyEvaluation,
    ) -> Result<SessionRecord> {
        let rejection_reason = format_rejection_reason(&evaluation.status);
        let update =
            SessionUpdate { approval, evaluation, rejection_reason: rejection_reason.as_deref() };
        let session = lock.commit(update).await?;
        self.scheduler.publish_session(&session);
        Ok(session)
    }
}

impl ApprovalListener for ApprovalService {
    fn handle_approval<'a>(
        &'a self,
        id: RequestId,
        approval: &'a Approval,
    ) -> LocalBoxFuture<'a, anyhow::Result<()>> {
        Box::pin(async move {
            self.submit_approval(id, approval)
                .await
                .inspect_err(ServiceError::log_database_failure)?;
            Ok(())
        })
    }

    fn handle_no_veto<'a>(
        &'a self,
        id: RequestId,
        statement: &'a NoVeto,
    ) -> LocalBoxFuture<'a, anyhow::Result<()>> {
        Box::pin(async move {
            let result = self.submit_no_veto(id, statement).await;
            Ok(result.inspect_err(ServiceError::log_database_failure)?)
        })
    }
}

impl PolicyEvaluator for ApprovalService {
    fn reevaluate_session(&self, id: RequestId) -> LocalBoxFuture<'_, anyhow::Result<()>> {
        Box::pin(async move {
            let result = self.refresh_evaluation(id).await;
            Ok(result.inspect_err(ServiceError::log_database_failure)?)
        })
    }
}

/// Verifies the stored request, approvals and no-veto statements in `details`, as the signers do.
fn verify_stored_session<'a>(
    charter: &'a PolicySet,
    key: &StoredKey,
    details: &SessionDetails,
    now: Timestamp,
) -> Result<(Request, RequestReview<'a>), Refusal> {
    let request = Request::parse(details.body.clone()).map_err(|_| Refusal::Malformed)?;
    let mut review = charter.start_review(
        &request,
        &details.request_signature,
        key.id,
        &key.record.policy,
        details.session.created_at,
        now,
    )?;
    review.count_votes(
        details.approvals.iter().map(|(approval, received_at)| (approval, *received_at)),
    );
    review.count_no_vetoes(&details.no_vetoes);
    Ok((request, review))
}

/// Returns the rejecting votes and the policy's reason as one text, if `status` is a denial.
fn format_rejection_reason(status: &ApprovalStatus) -> Option<String> {
    let PolicyDecision::Denied(policy_reason) = &status.decision else { return None };
    let rejections = status.votes.iter().filter(|record| record.vote == Vote::Rejected);
    let reasons = rejections.map(|record| match manyseal_content::escape_text(&record.reason) {
        reason if reason.is_empty() => format!("{} rejected it", record.approver),
        reason => format!("{} rejected it ({reason})", record.approver),
    });
    Some(Vec::from_iter(reasons.chain([policy_reason.clone()])).join(", and "))
}

fn build_final_state_error(state: JobState) -> ServiceError {
    ServiceError::new_conflict(format!("the session is {state} already"))
}
