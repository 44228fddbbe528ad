//! The endpoints for approvers.

use std::time::Duration;

use manyseal_api::{
    Inbox, InvitationRequest, OneTimeLink, Session, SignInChallenge, SignInRequest,
    SignedRequestBody,
};
use manyseal_charter::{Approval, Name, SignedRequest};
use manyseal_identity::{Proof, RequestId, SigningKey, Statement, base64::Base64};

use crate::{Client, Error, Result};

impl Client {
    /// Returns the sessions that wait for approval, filtered by `approver` if given. The response
    /// is not verified.
    pub fn fetch_inbox(&self, approver: Option<&Name>) -> Result<Vec<Session>> {
        let query = approver.map(|name| format!("?approver={name}")).unwrap_or_default();
        Ok(self.http.get_json::<Inbox>(&format!("/v1/inbox{query}"), Duration::ZERO)?.sessions)
    }

    /// Fetches the request whose bytes have the hash `id`, and checks that hash. The accompanying
    /// signatures are not verified.
    pub fn fetch_signed_request(&self, id: RequestId) -> Result<SignedRequest> {
        let SignedRequestBody { request, signature, approvals, no_vetoes } =
            self.http.get_json(&format!("/v1/sessions/{id}/request"), Duration::ZERO)?;
        if RequestId::from_body(&request.0) != id {
            return Err(Error::UntrustedResponse(format!("the body is not request {id}")));
        }
        Ok(SignedRequest {
            approvals,
            no_vetoes,
            ..SignedRequest::new(request.0.into(), signature.0.into())
        })
    }

    pub fn submit_vote(&self, id: RequestId, approval: &Approval) -> Result<Session> {
        self.http.post_json(&format!("/v1/sessions/{id}/approvals"), approval)
    }

    pub fn create_invitation(&self, invite: &InvitationRequest) -> Result<OneTimeLink> {
        self.http.post_json("/v1/invitations", invite)
    }

    /// Returns a link that signs a browser in to the console as the owner of `key`.
    pub fn create_sign_in_link(&self, key: &SigningKey) -> Result<OneTimeLink> {
        let SignInChallenge { origin, nonce } = self.http.post_json("/sign-in/challenge", &())?;
        let proof = Proof::from_key_file(key, Statement::SignIn { origin: &origin, nonce });
        self.http.post_json(
            "/sign-in",
            &SignInRequest { nonce, credential: Base64(key.fingerprint().0.into()), proof },
        )
    }
}
