//! Reading keys, and republishing their records.

use actix_web::{
    HttpRequest,
    web::{Data, Json, Payload},
};
use manyseal_api::{Key, KeyPage, KeyPublication, Scope::Admin};
use manyseal_charter::MAX_DOCUMENT_LEN;
use manyseal_identity::KeyId;
use serde::Deserialize;
use utoipa::IntoParams;

use super::ANY_USER;
use crate::{
    http::{
        auth::RoutePolicy,
        extract::{parse_path_id, read_json_with_limit},
        problem::Result,
        query::parse_query,
        routing::Endpoint,
        schemas::ProblemResponses,
    },
    service::keys::KeyService,
};

pub(super) fn list_endpoints() -> Vec<Endpoint> {
    let administrator = RoutePolicy::require_scope(&[Admin]);
    vec![
        Endpoint::new(__path_list_keys, list_keys, ANY_USER),
        Endpoint::new(__path_get_key, get_key, ANY_USER),
        Endpoint::new(__path_republish_record, republish_record, administrator),
    ]
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct KeyQuery {
    /// The `next` value of the previous page
    #[param(value_type = Option<String>)]
    after: Option<KeyId>,
}

/// List the keys
#[utoipa::path(
    get, path = "/keys", tag = "keys", operation_id = "listKeys", params(KeyQuery),
    responses((status = 200, description = "Up to 200 keys", body = KeyPage), ProblemResponses),
)]
async fn list_keys(keys: Data<KeyService>, request: HttpRequest) -> Result<Json<KeyPage>> {
    let KeyQuery { after } = parse_query(&request)?;
    Ok(Json(keys.list_keys(after).await?.into()))
}

/// Read a key
#[utoipa::path(
    get, path = "/keys/{key}", tag = "keys", operation_id = "getKey",
    params(("key" = String, Path, description = "The key's id")),
    responses((status = 200, description = "The key", body = Key), ProblemResponses),
)]
async fn get_key(keys: Data<KeyService>, request: HttpRequest) -> Result<Json<Key>> {
    let id = parse_path_id(&request, "key", "key")?;
    Ok(Json(keys.describe_key(id).await?.into()))
}

/// Republish a key's record
///
/// Use this call after the database was restored from a backup that predates the key's last
/// ceremony. A record whose epoch is not higher than the stored epoch changes nothing.
#[utoipa::path(
    post, path = "/records", tag = "keys", operation_id = "republishRecord",
    request_body = KeyPublication,
    responses((status = 200, description = "The key", body = Key), ProblemResponses),
)]
async fn republish_record(
    keys: Data<KeyService>,
    request: HttpRequest,
    payload: Payload,
) -> Result<Json<Key>> {
    let publication = read_json_with_limit(&request, payload, MAX_DOCUMENT_LEN).await?;
    let id = keys.republish_record(publication).await?;
    Ok(Json(keys.describe_key(id).await?.into()))
}
