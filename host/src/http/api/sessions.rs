//! Creating, reading, listing and cancelling sessions.

use std::{fmt, str::FromStr};

use actix_web::{
    HttpRequest, HttpResponse,
    web::{Data, Json, Payload},
};
use bytes::Bytes;
use jiff::Timestamp;
use manyseal_api::{
    DryRunResult, SIGNATURE_HEADER,
    Scope::{Admin, Approve, Audit, Sign},
    Session, SessionPage, SessionState,
};
use manyseal_charter::{InvalidRequest, MAX_REQUEST_LEN, Name, Request};
use manyseal_identity::{KeyId, RequestId, base64};
use serde::Deserialize;
use utoipa::IntoParams;

use super::build_job_response;
use crate::{
    http::{
        auth::{Authenticated, RoutePolicy},
        bodies::convert_all,
        extract::{parse_path_id, parse_wait_timeout, read_body},
        problem::{Problem, Result},
        query::{PageLimits, ParsedParameter, parse_query},
        routing::Endpoint,
        schemas::{PreferHeader, ProblemResponses, SessionPath, SignRequest},
    },
    service::{approvals::ApprovalService, sessions::SessionService},
    store::{SessionCursor, SessionFilter},
};

const PAGE_LIMITS: PageLimits = PageLimits { default_len: 50, max_len: 200 };

pub(super) fn list_endpoints() -> Vec<Endpoint> {
    // The calls of the signing path do not wait for the other hosts' notifications.
    let unsynchronized = RoutePolicy::require_scope_unsynchronized;
    let synchronized = RoutePolicy::require_scope;
    vec![
        Endpoint::new(__path_create_session, create_session, unsynchronized(&[Sign])),
        Endpoint::new(__path_list_sessions, list_sessions, unsynchronized(&[Sign, Audit])),
        Endpoint::new(__path_get_session, get_session, unsynchronized(&[Sign, Approve, Audit])),
        Endpoint::new(__path_cancel_session, cancel_session, synchronized(&[Sign, Admin])),
        Endpoint::new(__path_dry_run_request, dry_run_request, synchronized(&[Sign])),
    ]
}

/// Request a signature
///
/// Repeating the same bytes returns the same session. Different bytes with the same `id` get 409.
#[utoipa::path(
    post, path = "/sessions", tag = "sessions", operation_id = "createSession",
    request_body = SignRequest,
    params(
        (
            "Manyseal-Signature" = String, Header,
            description = "The requester's signature over the body's exact bytes, in base64",
        ),
        PreferHeader,
    ),
    responses(
        (status = 200, description = "The session, in a final state", body = Session),
        (status = 202, description = "The session, stored and not yet final", body = Session),
        ProblemResponses,
    ),
)]
async fn create_session(
    caller: Authenticated,
    sessions: Data<SessionService>,
    request: HttpRequest,
    payload: Payload,
) -> Result<HttpResponse> {
    let signing_request = read_signing_request(&request, payload).await?;
    let queued = sessions.reserve_queue_slot(&caller.grant, signing_request)?;
    let signature = parse_signature_header(&request)?;
    let timeout = parse_wait_timeout(&request);
    let session = Session::from(sessions.create_session(queued, signature, timeout).await?);
    Ok(build_job_response(session.state, format!("/v1/sessions/{}", session.id), &session))
}

/// Read a session
#[utoipa::path(
    get, path = "/sessions/{id}", tag = "sessions", operation_id = "getSession",
    params(SessionPath, PreferHeader),
    responses((status = 200, description = "The session", body = Session), ProblemResponses),
)]
async fn get_session(
    caller: Authenticated,
    sessions: Data<SessionService>,
    request: HttpRequest,
) -> Result<Json<Session>> {
    let id = parse_session_id(&request)?;
    let access = caller.to_session_access(&[Approve, Audit]);
    Ok(Json(sessions.wait_for_session(id, access, parse_wait_timeout(&request)).await?.into()))
}

/// Cancel a session
///
/// The call is idempotent. A session in another final state gets 409. The response shows only the
/// host's state; `/v1/acknowledgements/{subject}` shows which daemons have stored the cancellation.
#[utoipa::path(
    post, path = "/sessions/{id}/cancel", tag = "sessions", operation_id = "cancelSession",
    params(SessionPath),
    responses(
        (status = 200, description = "The cancelled session", body = Session),
        ProblemResponses,
    ),
)]
async fn cancel_session(
    caller: Authenticated,
    sessions: Data<SessionService>,
    approvals: Data<ApprovalService>,
    request: HttpRequest,
) -> Result<Json<Session>> {
    let access = caller.to_session_access(&[Admin]);
    let session = sessions.get_session(parse_session_id(&request)?, access).await?;
    Ok(Json(approvals.cancel_session(session.id).await?.into()))
}

/// Evaluate a request without signing it
///
/// The call must have no `Manyseal-Signature`, because a malicious host could execute a signed
/// request. The host stores nothing.
#[utoipa::path(
    post, path = "/dry-runs", tag = "sessions", operation_id = "dryRun", request_body = SignRequest,
    responses(
        (status = 200, description = "The request would be accepted", body = DryRunResult),
        ProblemResponses,
    ),
)]
async fn dry_run_request(
    caller: Authenticated,
    sessions: Data<SessionService>,
    request: HttpRequest,
    payload: Payload,
) -> Result<Json<DryRunResult>> {
    if request.headers().contains_key(SIGNATURE_HEADER) {
        let detail =
            "a dry run must not be signed, because anyone who has a signed request can submit it";
        return Err(Problem::new_invalid_request(detail).with_field(SIGNATURE_HEADER));
    }
    let signing_request = read_signing_request(&request, payload).await?;
    Ok(Json(sessions.dry_run_request(&caller.grant, &signing_request).await?.into()))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct SessionQuery {
    /// `pending` and `signing` both match all open sessions
    state: Option<SessionState>,
    #[param(value_type = Option<String>)]
    requester: Option<Name>,
    #[param(value_type = Option<String>)]
    request_id: Option<ParsedParameter<String>>,
    #[param(value_type = Option<String>, pattern = "^[0-9a-fA-F]{64}$")]
    key: Option<KeyId>,
    /// The inclusive lower bound of `created_at`
    #[param(value_type = Option<String>, format = DateTime)]
    from: Option<Timestamp>,
    /// The exclusive upper bound of `created_at`
    #[param(value_type = Option<String>, format = DateTime)]
    until: Option<Timestamp>,
    /// 50 by default
    #[param(value_type = Option<u32>, minimum = 1, maximum = 200)]
    limit: Option<usize>,
    /// The `next` value of the previous page
    #[param(value_type = Option<String>)]
    cursor: Option<ParsedParameter<PageCursor>>,
}

/// List sessions
///
/// A token that is bound to a requester lists only that requester's sessions. `request_id` finds a
/// session by the id that its requester assigned.
#[utoipa::path(
    get, path = "/sessions", tag = "sessions", operation_id = "listSessions", params(SessionQuery),
    responses(
        (status = 200, description = "A page, newest first", body = SessionPage),
        ProblemResponses,
    ),
)]
async fn list_sessions(
    caller: Authenticated,
    sessions: Data<SessionService>,
    request: HttpRequest,
) -> Result<Json<SessionPage>> {
    let query: SessionQuery = parse_query(&request)?;
    let page_len = PAGE_LIMITS.resolve_len(query.limit)?;
    let filter = SessionFilter {
        state: query.state.map(Into::into),
        requester: query.requester,
        key_id: query.key,
        id: query.request_id.map(|ParsedParameter(id)| id),
        from: query.from,
        until: query.until,
        before: query.cursor.map(|ParsedParameter(PageCursor(cursor))| cursor),
    };
    let page = sessions.list_sessions(&caller.grant, filter, page_len).await?;
    Ok(Json(SessionPage {
        sessions: convert_all(page.sessions),
        next: page.next_cursor.map(|cursor| PageCursor(cursor).to_string()),
    }))
}

/// The text form of a cursor: `<created_at in microseconds>.<id>` of a page's last session.
struct PageCursor(SessionCursor);

impl fmt::Display for PageCursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0.created_at.as_microsecond(), self.0.id)
    }
}

impl FromStr for PageCursor {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let cursor = text.split_once('.').and_then(|(microseconds, id)| {
            let created_at = Timestamp::from_microsecond(microseconds.parse().ok()?).ok()?;
            Some(SessionCursor { created_at, id: id.parse().ok()? })
        });
        cursor.map(Self).ok_or("expected the `next` value of a page")
    }
}

pub(super) fn parse_session_id(request: &HttpRequest) -> Result<RequestId> {
    parse_path_id(request, "id", "session")
}

async fn read_signing_request(request: &HttpRequest, payload: Payload) -> Result<Request> {
    let body = read_body(request, payload, MAX_REQUEST_LEN).await?;
    Ok(Request::parse(body.ok_or(InvalidRequest::BodyTooLarge)?)?)
}

fn parse_signature_header(request: &HttpRequest) -> Result<Bytes> {
    let mut values = request.headers().get_all(SIGNATURE_HEADER);
    let signature = match (values.next(), values.next()) {
        (None, _) => Err(format!("`{SIGNATURE_HEADER}` is missing")),
        (Some(value), None) => base64::decode_text(&String::from_utf8_lossy(value.as_bytes()))
            .map_err(|error| format!("`{SIGNATURE_HEADER}` is {error}")),
        (Some(_), Some(_)) => Err(format!("`{SIGNATURE_HEADER}` appears twice")),
    };
    signature
        .map(Bytes::from)
        .map_err(|detail| Problem::new_invalid_request(detail).with_field(SIGNATURE_HEADER))
}
