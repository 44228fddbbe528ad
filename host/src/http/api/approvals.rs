//! The approvers' endpoints.

use actix_web::{
    HttpRequest,
    web::{Data, Json, Payload},
};
use manyseal_api::{
    Inbox,
    Scope::{Approve, Audit, Sign},
    Session, SignedRequestBody,
};
use manyseal_charter::Name;
use manyseal_identity::base64::Base64;
use serde::Deserialize;
use utoipa::IntoParams;

use super::sessions::parse_session_id;
use crate::{
    http::{
        auth::{Authenticated, RoutePolicy},
        extract::read_json,
        problem::Result,
        query::parse_query,
        routing::Endpoint,
        schemas::{Approval, ProblemResponses, SessionPath},
    },
    service::{approvals::ApprovalService, sessions::SessionService},
    store::InboxFilter,
};

const MAX_INBOX_LEN: usize = 200;

pub(super) fn list_endpoints() -> Vec<Endpoint> {
    let require_scope = RoutePolicy::require_scope;
    vec![
        Endpoint::new(__path_get_request, get_request, require_scope(&[Sign, Approve, Audit])),
        Endpoint::new(__path_submit_approval, submit_approval, require_scope(&[Approve])),
        Endpoint::new(__path_get_inbox, get_inbox, require_scope(&[Approve, Audit])),
    ]
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct InboxQuery {
    /// Lists only the sessions whose outcome this approver's vote can still affect
    #[param(value_type = Option<String>)]
    approver: Option<Name>,
}

/// List the sessions that await approval
#[utoipa::path(
    get, path = "/inbox", tag = "approvals", operation_id = "getInbox", params(InboxQuery),
    responses(
        (status = 200, description = "The 200 sessions that expire first", body = Inbox),
        ProblemResponses,
    ),
)]
async fn get_inbox(sessions: Data<SessionService>, request: HttpRequest) -> Result<Json<Inbox>> {
    let InboxQuery { approver } = parse_query(&request)?;
    let filter = approver.as_ref().map_or(InboxFilter::All, InboxFilter::Awaiting);
    let summaries = sessions.list_inbox(filter, 0..MAX_INBOX_LEN).await?;
    let sessions = summaries.into_iter().map(|summary| summary.session.into()).collect();
    Ok(Json(Inbox { sessions }))
}

/// Read a session's request and approvals
#[utoipa::path(
    get, path = "/sessions/{id}/request", tag = "approvals", operation_id = "getRequest",
    params(SessionPath),
    responses(
        (status = 200, description = "The data that the signers verify", body = SignedRequestBody),
        ProblemResponses,
    ),
)]
async fn get_request(
    caller: Authenticated,
    sessions: Data<SessionService>,
    request: HttpRequest,
) -> Result<Json<SignedRequestBody>> {
    let access = caller.to_session_access(&[Approve, Audit]);
    let signed_request = sessions.get_signed_request(parse_session_id(&request)?, access).await?;
    Ok(Json(SignedRequestBody {
        request: Base64(signed_request.body.into()),
        signature: Base64(signed_request.signature.into()),
        approvals: signed_request.approvals,
        no_vetoes: signed_request.no_vetoes,
    }))
}

/// Approve or reject a request
///
/// Repeating a vote changes nothing. A rejection replaces an approval, and cannot be replaced
/// itself. A session in a final state gets 409.
#[utoipa::path(
    post, path = "/sessions/{id}/approvals", tag = "approvals", operation_id = "decide",
    request_body = Approval, params(SessionPath),
    responses(
        (status = 200, description = "The session, with the vote counted", body = Session),
        ProblemResponses,
    ),
)]
async fn submit_approval(
    caller: Authenticated,
    sessions: Data<SessionService>,
    approvals: Data<ApprovalService>,
    request: HttpRequest,
    payload: Payload,
) -> Result<Json<Session>> {
    let access = caller.to_session_access(&[Approve]);
    let id = sessions.get_session(parse_session_id(&request)?, access).await?.id;
    let approval = read_json(&request, payload).await?;
    let session = approvals.submit_approval(id, &approval).await?;
    Ok(Json(sessions.build_report(session).await?.into()))
}
