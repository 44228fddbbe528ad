//! Quotes for auditors.

use actix_web::{
    HttpRequest,
    web::{Data, Json},
};
use manyseal_api::Attestation;
use manyseal_identity::Digest;
use serde::Deserialize;
use utoipa::IntoParams;

use super::ANY_USER;
use crate::{
    http::{
        problem::{Problem, Result},
        query::parse_query,
        routing::Endpoint,
        schemas::ProblemResponses,
    },
    service::attestation::AttestationService,
};

pub(super) fn list_endpoints() -> Vec<Endpoint> {
    vec![Endpoint::new(__path_get_attestation, get_attestation, ANY_USER)]
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct AttestationQuery {
    /// 32 random bytes in hexadecimal
    #[param(value_type = String, required = true)]
    nonce: Option<Digest>,
}

/// Get a new quote from the enclave
///
/// `manyseal attest` calls this endpoint and verifies the result. The limit is 10 calls a second.
#[utoipa::path(
    get, path = "/attestation", tag = "status", operation_id = "getAttestation",
    params(AttestationQuery),
    responses(
        (status = 200, description = "The quote and its collateral", body = Attestation),
        ProblemResponses,
    ),
)]
async fn get_attestation(
    service: Data<AttestationService>,
    request: HttpRequest,
) -> Result<Json<Attestation>> {
    let AttestationQuery { nonce } = parse_query(&request)?;
    let nonce = nonce
        .ok_or_else(|| Problem::new_invalid_request("`nonce` is missing").with_field("nonce"))?;
    let attestation = service.attest_enclave(nonce).await?;
    Ok(Json(Attestation {
        channel_key: attestation.channel_key,
        quote: attestation.evidence.quote,
        collateral: attestation.evidence.collateral,
    }))
}
