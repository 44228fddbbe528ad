//! Managing bearer tokens.

use actix_web::{
    HttpRequest,
    web::{Data, Json, Payload},
};
use manyseal_api::{
    Scope::{Admin, Audit},
    Token, TokenGrant, TokenList,
};

use crate::{
    http::{
        auth::RoutePolicy,
        bodies::convert_all,
        extract::{parse_path_id, read_json},
        problem::Result,
        routing::Endpoint,
        schemas::ProblemResponses,
    },
    service::tokens::TokenService,
};

pub(super) fn list_endpoints() -> Vec<Endpoint> {
    vec![
        Endpoint::new(__path_create_token, create_token, RoutePolicy::require_scope(&[Admin])),
        Endpoint::new(__path_list_tokens, list_tokens, RoutePolicy::require_scope(&[Admin, Audit])),
        Endpoint::new(__path_revoke_token, revoke_token, RoutePolicy::require_scope(&[Admin])),
    ]
}

/// Create a token
#[utoipa::path(
    post, path = "/tokens", tag = "access", operation_id = "createToken", request_body = TokenGrant,
    responses(
        (status = 200, description = "The token, with its secret", body = Token),
        ProblemResponses,
    ),
)]
async fn create_token(
    tokens: Data<TokenService>,
    request: HttpRequest,
    payload: Payload,
) -> Result<Json<Token>> {
    let grant = read_json(&request, payload).await?;
    Ok(Json(tokens.create_token(grant).await?.into()))
}

/// List the tokens
#[utoipa::path(
    get, path = "/tokens", tag = "access", operation_id = "listTokens",
    responses(
        (
            status = 200, body = TokenList,
            description = "All tokens except the settings file's token",
        ),
        ProblemResponses,
    ),
)]
async fn list_tokens(tokens: Data<TokenService>) -> Result<Json<TokenList>> {
    Ok(Json(TokenList { tokens: convert_all(tokens.list_tokens().await?) }))
}

/// Revoke a token
#[utoipa::path(
    post, path = "/tokens/{name}/revoke", tag = "access", operation_id = "revokeToken",
    params(("name" = String, Path)),
    responses(
        (
            status = 200, body = Token,
            description = "The token, which every host refuses within one second",
        ),
        ProblemResponses,
    ),
)]
async fn revoke_token(tokens: Data<TokenService>, request: HttpRequest) -> Result<Json<Token>> {
    let name = parse_path_id(&request, "name", "token")?;
    Ok(Json(tokens.revoke_token(&name).await?.into()))
}
