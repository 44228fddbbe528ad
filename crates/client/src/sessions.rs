//! The endpoints for signing sessions.

use std::time::Duration;

use jiff::Timestamp;
use manyseal_api::{DryRunResult, Session, SessionPage, WaitReason};
use manyseal_charter::{RequestParams, SignedRequest};
use manyseal_identity::{JobId, RequestId, SigningKey};
use manyseal_mldsa::PublicKey;

use crate::{Client, Error, Result, http::append_query, polling::INITIAL_WAIT, to_invalid_error};

impl Client {
    /// Opens a session, or returns the existing session for the same request bytes. The response is
    /// not verified.
    pub fn submit_request(&self, request: &SignedRequest, wait: Duration) -> Result<Session> {
        self.http.post_body("/v1/sessions", &request.body, Some(&request.signature), wait)
    }

    /// Fetches the session `id`, with a long-poll timeout of `wait`. The response is not verified.
    pub fn fetch_session(&self, id: RequestId, wait: Duration) -> Result<Session> {
        self.http.get_json(&format!("/v1/sessions/{id}"), wait)
    }

    /// Lists the sessions that match `filters`, the query parameters of `GET /v1/sessions`. The
    /// response is not verified.
    pub fn list_sessions(&self, filters: &[(&str, &str)]) -> Result<SessionPage> {
        self.http.get_json(&append_query("/v1/sessions", filters), Duration::ZERO)
    }

    pub fn submit_dry_run(&self, params: &RequestParams) -> Result<DryRunResult> {
        self.http.post_body("/v1/dry-runs", &params.to_bytes(), None, Duration::ZERO)
    }

    pub fn cancel_session(&self, id: RequestId) -> Result<Session> {
        self.http.post_json(&format!("/v1/sessions/{id}/cancel"), &())
    }

    /// Submits a request, waits for its signatures, and verifies them. Retries while the queue is
    /// full or the host restarts.
    ///
    /// `params.issued_at` is required. This function does not set that field, because another call
    /// with the same `params` must send the same bytes.
    pub fn request_signatures(
        &self,
        params: &RequestParams,
        requester: &SigningKey,
        key: &PublicKey,
        on_wait: impl FnMut(JobId, &WaitReason),
    ) -> Result<(Session, Vec<Vec<u8>>)> {
        if params.issued_at.is_none() {
            return Err(Error::Invalid(
                "set `issued_at` to the time at which the request was made".into(),
            ));
        }
        let mus = params.payloads.compute_mus(key).map_err(to_invalid_error)?;
        let request = params.sign_request(requester);
        let initial_state = loop {
            match self.submit_request(&request, INITIAL_WAIT) {
                Err(Error::Refused(problem))
                    if problem.status == 429 && Timestamp::now() < params.expires_at =>
                {
                    // An earlier attempt may have opened the session.
                    match self.fetch_session(RequestId::from_body(&request.body), Duration::ZERO) {
                        Ok(session) => break session,
                        Err(_) => std::thread::sleep(INITIAL_WAIT),
                    }
                }
                other => break other?,
            }
        };
        let session = self.wait_until_signed(initial_state, params.expires_at, on_wait)?;
        let signatures =
            Vec::from_iter(session.collect_signatures().into_iter().map(|signature| signature.0));
        if !key.verify_signatures(&mus, signatures.iter().map(Vec::as_slice)) {
            return Err(Error::UntrustedResponse("the signature does not verify".into()));
        }
        Ok((session, signatures))
    }
}
