//! Creating and reading key ceremonies.

use actix_web::{
    HttpRequest, HttpResponse,
    web::{Data, Json, Payload},
};
use manyseal_api::{Ceremony, CeremonyList, Scope::Admin};

use super::{ANY_USER, build_job_response};
use crate::{
    http::{
        auth::RoutePolicy,
        bodies::convert_all,
        extract::{parse_path_id, parse_wait_timeout, read_document},
        problem::Result,
        routing::Endpoint,
        schemas::{EndorsedDocument, PreferHeader, ProblemResponses},
    },
    service::ceremonies::CeremonyService,
};

pub(super) fn list_endpoints() -> Vec<Endpoint> {
    let administrator = RoutePolicy::require_scope(&[Admin]);
    vec![
        Endpoint::new(__path_create_ceremony, create_ceremony, administrator),
        Endpoint::new(__path_get_ceremony, get_ceremony, ANY_USER),
        Endpoint::new(__path_list_ceremonies, list_ceremonies, ANY_USER),
    ]
}

/// Generate, import, reshare or retire a key
///
/// The body is a proposal from `manyseal key` that a quorum of administrators has endorsed.
/// Repeating the same proposal returns the same ceremony.
#[utoipa::path(
    post, path = "/ceremonies", tag = "keys", operation_id = "createCeremony",
    request_body = EndorsedDocument, params(PreferHeader),
    responses(
        (status = 200, description = "The ceremony, in a final state", body = Ceremony),
        (status = 202, description = "The ceremony, stored and not yet final", body = Ceremony),
        ProblemResponses,
    ),
)]
async fn create_ceremony(
    ceremonies: Data<CeremonyService>,
    request: HttpRequest,
    payload: Payload,
) -> Result<HttpResponse> {
    let id = ceremonies.create_ceremony(&read_document(&request, payload).await?).await?;
    let timeout = parse_wait_timeout(&request);
    let ceremony = Ceremony::from(ceremonies.wait_for_ceremony(id, timeout).await?);
    Ok(build_job_response(ceremony.state, format!("/v1/ceremonies/{id}"), &ceremony))
}

/// Read a ceremony
#[utoipa::path(
    get, path = "/ceremonies/{id}", tag = "keys", operation_id = "getCeremony",
    params(("id" = String, Path, description = "The proposal's hash"), PreferHeader),
    responses((status = 200, description = "The ceremony", body = Ceremony), ProblemResponses),
)]
async fn get_ceremony(
    ceremonies: Data<CeremonyService>,
    request: HttpRequest,
) -> Result<Json<Ceremony>> {
    let id = parse_path_id(&request, "id", "ceremony")?;
    Ok(Json(ceremonies.wait_for_ceremony(id, parse_wait_timeout(&request)).await?.into()))
}

/// List a key's ceremonies
///
/// The list has the latest 20 ceremonies and the ceremony that completed epoch 1, highest epoch
/// first. The key need not exist, for example after an interrupted import.
#[utoipa::path(
    get, path = "/keys/{key}/ceremonies", tag = "keys", operation_id = "listCeremonies",
    params(("key" = String, Path, description = "The key's id")),
    responses(
        (status = 200, description = "The ceremonies", body = CeremonyList),
        ProblemResponses,
    ),
)]
async fn list_ceremonies(
    ceremonies: Data<CeremonyService>,
    request: HttpRequest,
) -> Result<Json<CeremonyList>> {
    let key_id = parse_path_id(&request, "key", "key")?;
    Ok(Json(CeremonyList { ceremonies: convert_all(ceremonies.list_ceremonies(key_id).await?) }))
}
