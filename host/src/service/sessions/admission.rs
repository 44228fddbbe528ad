//! Admission of a request as a new session, and dry runs of that admission.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use jiff::Timestamp;
use manyseal_api::{TokenGrant, WaitReason};
use manyseal_charter::{Refusal, Request, SignedRequest};
use manyseal_identity::{CharterHash, ProposalId, RequestId};
use manyseal_policy::{ApprovalStatus, PolicyDecision};
use serde_json::json;

use super::{SessionReport, SessionService, access::authorize_requester};
use crate::{
    scheduler::QueuePermit,
    service::{Result, ServiceError},
    store::{NewSession, PolicyEvaluation, SessionRecord, StoredKey},
};

/// A request whose requester matches the caller's token, with a slot in its key's queue.
pub(crate) struct QueuedRequest<'a> {
    request: Request,
    _permit: QueuePermit<'a>,
}

/// The predicted result of a request that would be admitted.
pub(crate) struct DryRunReport {
    pub id: RequestId,
    /// `None` if the request would be signed immediately.
    pub waiting_for: Option<WaitReason>,
}

/// The result of evaluating a request whose signature is valid.
enum Admission {
    Accepted {
        key: Arc<StoredKey>,
        /// Present if the key's rules make the session wait.
        evaluation: Option<PolicyEvaluation>,
        evaluated_at: Timestamp,
    },
    Refused(ServiceError),
}

/// The versions of the cached state on which an admission depends.
#[derive(PartialEq)]
struct CacheVersion {
    charter_hash: CharterHash,
    key_epoch: Option<u32>,
    key_retired_by: Option<ProposalId>,
}

impl SessionService {
    /// Reserves a queue slot for `request`. Fails if `grant` is for another requester, or if the
    /// queue of the request's key is full.
    pub(crate) fn reserve_queue_slot(
        &self,
        grant: &TokenGrant,
        request: Request,
    ) -> Result<QueuedRequest<'_>> {
        authorize_requester(grant, &request.requester)?;
        let permit = self.scheduler.reserve_queue_slot(request.key)?;
        Ok(QueuedRequest { request, _permit: permit })
    }

    /// Stores and schedules a session for `queued`, or finds the session that the same request
    /// created earlier. Then waits up to `timeout` for that session to become final.
    pub(crate) async fn create_session(
        &self,
        queued: QueuedRequest<'_>,
        signature: Bytes,
        timeout: Duration,
    ) -> Result<SessionReport> {
        if self.shutdown.is_draining() {
            let message = "this host is stopping; send the same request again";
            return Err(ServiceError::Unavailable(message.into()));
        }
        let waiter = self.scheduler.watch_job(queued.request.hash());
        let session = self.admit_request(&queued.request, signature).await?;
        // Neither the queue slot nor the request's memory is held during the wait.
        drop(queued);
        self.wait_until_final(session, waiter, timeout).await
    }

    /// Predicts the result of `request` without a signature, and stores nothing.
    pub(crate) async fn dry_run_request(
        &self,
        grant: &TokenGrant,
        request: &Request,
    ) -> Result<DryRunReport> {
        authorize_requester(grant, &request.requester)?;
        let key = self.get_request_key(request).await?;
        let id = request.hash();
        let status =
            self.charters.latest().dry_run(request, &key.record.policy, Timestamp::now())?;
        check_request_signable(&key, &status)?;
        let existing = self.store.find_session_by_request_id(request).await?;
        if existing.is_some_and(|session| session.id != id) {
            return Err(build_duplicate_id_error());
        }
        let waiting_for = match status.describe_unmet_rules() {
            Some(rules) => Some(WaitReason { rules: Some(rules), ..WaitReason::default() }),
            None => self.scheduler.get_signing_progress(id, &key).waiting_for,
        };
        Ok(DryRunReport { id, waiting_for })
    }

    async fn admit_request(&self, request: &Request, signature: Bytes) -> Result<SessionRecord> {
        let refusal = match self.evaluate_with_synchronization(request, &signature).await? {
            Admission::Accepted { key, evaluation, evaluated_at } => {
                let new_session = NewSession {
                    request,
                    request_signature: signature.clone(),
                    evaluation,
                    created_at: evaluated_at,
                };
                if let Some(session) = self.store.create_session(new_session).await? {
                    let signed_request = SignedRequest::new(request.bytes().clone(), signature);
                    self.scheduler.submit_session(&session, &key, signed_request).await?;
                    return Ok(session);
                }
                build_duplicate_id_error()
            }
            Admission::Refused(refusal) => refusal,
        };
        // A retry must find its session even if a new request would be refused, for example
        // after `expires_at`.
        let refusal = match self.store.find_session_by_request_id(request).await? {
            Some(session) if session.id == request.hash() => return Ok(session),
            Some(_) => build_duplicate_id_error(),
            None => refusal,
        };
        self.record_refusal(request, &refusal).await?;
        Err(refusal)
    }

    /// Evaluates `request`, and repeats a failed evaluation if another host has changed the
    /// charter or the key. An acceptance from a stale cache needs no such check, because the
    /// signers refuse the request themselves.
    async fn evaluate_with_synchronization(
        &self,
        request: &Request,
        signature: &[u8],
    ) -> Result<Admission> {
        let cache_version = self.get_cache_version(request).await;
        let admission = self.evaluate_request(request, signature).await;
        if !matches!(admission, Ok(Admission::Accepted { .. })) && self.cluster.has_peers() {
            self.cluster.synchronize().await?;
            if self.get_cache_version(request).await != cache_version {
                return self.evaluate_request(request, signature).await;
            }
        }
        admission
    }

    /// Evaluates `request` under the latest charter. Returns an error instead of
    /// [`Admission::Refused`] for an unauthenticated request, because such a request must neither
    /// reveal an existing session nor add an entry to the audit log.
    async fn evaluate_request(&self, request: &Request, signature: &[u8]) -> Result<Admission> {
        let key = self.get_request_key(request).await?;
        let charter = self.charters.latest();
        let now = Timestamp::now();
        let review = charter.start_review(request, signature, key.id, &key.record.policy, now, now);
        let status = match review {
            Ok(review) => review.compute_status(),
            Err(refusal @ (Refusal::UnknownRequester | Refusal::BadSignature)) => {
                return Err(refusal.into());
            }
            Err(refusal) => return Ok(Admission::Refused(refusal.into())),
        };
        if let Err(refusal) = check_request_signable(&key, &status) {
            return Ok(Admission::Refused(refusal));
        }
        let must_wait = matches!(status.decision, PolicyDecision::Waiting(_));
        let evaluation = must_wait.then(|| PolicyEvaluation::new(status, request, &charter, now));
        Ok(Admission::Accepted { key, evaluation, evaluated_at: now })
    }

    async fn get_cache_version(&self, request: &Request) -> CacheVersion {
        let key = self.store.get_key(request.key).await.ok().flatten();
        CacheVersion {
            charter_hash: self.charters.latest().hash(),
            key_epoch: key.as_ref().map(|key| key.record.epoch),
            key_retired_by: key.and_then(|key| key.retired_by),
        }
    }

    async fn get_request_key(&self, request: &Request) -> Result<Arc<StoredKey>> {
        self.store
            .get_key(request.key)
            .await?
            .ok_or_else(|| ServiceError::new_unknown_id("key", "key"))
    }

    async fn record_refusal(&self, request: &Request, refusal: &ServiceError) -> Result<()> {
        let data = json!({
            "session": request.hash(),
            "key": request.key,
            "requester": request.requester,
            "request_id": request.id,
            "reason": refusal.to_string(),
        });
        Ok(self.store.insert_event("session.refused", &data).await?)
    }
}

/// Fails if `key` is retired, or if `status` shows that its policy can never allow the request.
fn check_request_signable(key: &StoredKey, status: &ApprovalStatus) -> Result<()> {
    if key.is_retired() {
        return Err(ServiceError::new_disallowed_field("key", "`key` is retired"));
    }
    if let PolicyDecision::Denied(reason) = &status.decision {
        let message = format!("policy `{}` can never allow this: {reason}", key.record.policy);
        return Err(ServiceError::PolicyDenied(message));
    }
    Ok(())
}

fn build_duplicate_id_error() -> ServiceError {
    ServiceError::new_conflicting_field("id", "`id` has been used for a request with other bytes")
}
