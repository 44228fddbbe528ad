//! Charters, amendments and invitations.

use actix_web::{
    HttpRequest, HttpResponse,
    web::{Data, Json, Payload},
};
use manyseal_api::{
    AmendmentList, InvitationRequest, OneTimeLink,
    Scope::{Admin, Audit},
};
use manyseal_charter::{Document, Invitation};

use super::ANY_USER;
use crate::{
    http::{
        auth::RoutePolicy,
        extract::{parse_path_id, read_document, read_json},
        problem::Result,
        routing::Endpoint,
        schemas::{EndorsedDocument, ProblemResponses},
    },
    service::{
        charters::{AmendmentStatus, CharterService},
        invitations::InvitationService,
    },
};

pub(super) fn list_endpoints() -> Vec<Endpoint> {
    let require_scope = RoutePolicy::require_scope;
    vec![
        Endpoint::new(__path_amend_charter, amend_charter, require_scope(&[Admin])),
        Endpoint::new(__path_get_charter, get_charter, ANY_USER),
        Endpoint::new(__path_list_amendments, list_amendments, require_scope(&[Admin, Audit])),
        Endpoint::new(__path_create_invitation, create_invitation, require_scope(&[Admin])),
    ]
}

/// Amend the charter
///
/// The body is the next version, with at least one current administrator's endorsement. The host
/// collects endorsements until it has a quorum of both the current and the new administrators.
/// Each signer verifies the quorums itself, and `/v1/acknowledgements/{subject}` shows which
/// signers have adopted the charter.
#[utoipa::path(
    post, path = "/charters", tag = "charters", operation_id = "amendCharter",
    request_body = EndorsedDocument,
    responses(
        (status = 200, description = "The adopted charter", body = EndorsedDocument),
        (
            status = 202, body = EndorsedDocument,
            description = "The amendment with its endorsements, which are not a quorum yet",
        ),
        ProblemResponses,
    ),
)]
async fn amend_charter(
    charters: Data<CharterService>,
    request: HttpRequest,
    payload: Payload,
) -> Result<HttpResponse> {
    Ok(match charters.submit_amendment(read_document(&request, payload).await?).await? {
        AmendmentStatus::Adopted(document) => HttpResponse::Ok().json(document),
        AmendmentStatus::Pending(document) => HttpResponse::Accepted().json(document),
    })
}

/// Read a version of the charter
#[utoipa::path(
    get, path = "/charters/{version}", tag = "charters", operation_id = "getCharter",
    params(("version" = u32, Path, description = "The first version is 1")),
    responses(
        (status = 200, description = "The charter", body = EndorsedDocument),
        ProblemResponses,
    ),
)]
async fn get_charter(
    charters: Data<CharterService>,
    request: HttpRequest,
) -> Result<Json<Document>> {
    let version = parse_path_id(&request, "version", "charter")?;
    Ok(Json(charters.get_charter(version)?.document().clone()))
}

/// List the amendments that await endorsements
#[utoipa::path(
    get, path = "/amendments", tag = "charters", operation_id = "listAmendments",
    responses(
        (
            status = 200, body = AmendmentList,
            description = "Up to 10 drafts, and 10 from invitations",
        ),
        ProblemResponses,
    ),
)]
async fn list_amendments(charters: Data<CharterService>) -> Result<Json<AmendmentList>> {
    Ok(Json(AmendmentList { amendments: charters.list_amendments().await? }))
}

/// Invite an approver
///
/// The person who opens the link creates a passkey. `/v1/amendments` then lists an amendment that
/// adds the passkey, for the administrators to endorse.
#[utoipa::path(
    post, path = "/invitations", tag = "charters", operation_id = "invite",
    request_body = InvitationRequest,
    responses((status = 200, description = "The link", body = OneTimeLink), ProblemResponses),
)]
async fn create_invitation(
    invitations: Data<InvitationService>,
    request: HttpRequest,
    payload: Payload,
) -> Result<Json<OneTimeLink>> {
    let InvitationRequest { name, groups, daemon, daemon_port } =
        read_json(&request, payload).await?;
    let invitation = Invitation { name, groups, daemon };
    Ok(Json(invitations.create_invitation(&invitation, daemon_port).await?.into()))
}
