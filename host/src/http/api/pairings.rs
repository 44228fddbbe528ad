//! Pairing of new daemons.

use actix_web::{
    HttpRequest,
    web::{Data, Json, Payload},
};
use manyseal_api::{Pairing, PairingOffer, Scope::Admin};

use crate::{
    http::{
        auth::RoutePolicy,
        extract::{parse_path_id, read_json},
        problem::Result,
        routing::Endpoint,
        schemas::ProblemResponses,
    },
    service::pairings::PairingService,
};

pub(super) fn list_endpoints() -> Vec<Endpoint> {
    let administrator = RoutePolicy::require_scope(&[Admin]);
    vec![
        Endpoint::new(__path_create_pairing, create_pairing, administrator),
        Endpoint::new(__path_get_pairing, get_pairing, administrator),
    ]
}

/// Create a pairing for a new daemon
///
/// `manyseal pair` calls this endpoint. One daemon can then submit its application within a day.
#[utoipa::path(
    post, path = "/pairings", tag = "charters", operation_id = "offerPairing",
    request_body = PairingOffer,
    responses((status = 200, description = "The pairing", body = Pairing), ProblemResponses),
)]
async fn create_pairing(
    pairings: Data<PairingService>,
    request: HttpRequest,
    payload: Payload,
) -> Result<Json<Pairing>> {
    let PairingOffer { id } = read_json(&request, payload).await?;
    Ok(Json(pairings.create_pairing(id).await?.into()))
}

/// Read a pairing
#[utoipa::path(
    get, path = "/pairings/{id}", tag = "charters", operation_id = "getPairing",
    params(("id" = String, Path, description = "The hash of the pairing token")),
    responses(
        (status = 200, description = "The pairing, until it expires", body = Pairing),
        ProblemResponses,
    ),
)]
async fn get_pairing(
    pairings: Data<PairingService>,
    request: HttpRequest,
) -> Result<Json<Pairing>> {
    let id = parse_path_id(&request, "id", "pairing")?;
    Ok(Json(pairings.get_pairing(id).await?.into()))
}
