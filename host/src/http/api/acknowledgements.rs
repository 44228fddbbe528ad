//! Listing the daemons' acknowledgements.

use actix_web::{
    HttpRequest,
    web::{Data, Json},
};
use manyseal_api::AcknowledgementList;

use super::ANY_USER;
use crate::{
    http::{extract::parse_path_id, problem::Result, routing::Endpoint, schemas::ProblemResponses},
    service::acknowledgements::AcknowledgementService,
};

pub(super) fn list_endpoints() -> Vec<Endpoint> {
    vec![Endpoint::new(__path_list_acknowledgements, list_acknowledgements, ANY_USER)]
}

/// List the daemons' acknowledgements of a change
///
/// A daemon signs an acknowledgement when it has durably stored a charter version, an erasure, a
/// retirement, a veto or a cancellation. Only acknowledgements that you verify prove that a change
/// has reached the daemons.
#[utoipa::path(
    get, path = "/acknowledgements/{subject}", tag = "acknowledgements",
    operation_id = "listAcknowledgements",
    params((
        "subject" = String, Path,
        description = "The hash of a charter or a key record, or a session's id",
    )),
    responses(
        (status = 200, description = "At most one for each daemon", body = AcknowledgementList),
        ProblemResponses,
    ),
)]
async fn list_acknowledgements(
    service: Data<AcknowledgementService>,
    request: HttpRequest,
) -> Result<Json<AcknowledgementList>> {
    let subject = parse_path_id(&request, "subject", "charter, key record or session")?;
    Ok(Json(AcknowledgementList {
        acknowledgements: service.list_acknowledgements(subject).await?,
    }))
}
