//! The status, the metrics and the health probes.

use actix_web::{
    HttpRequest, HttpResponse,
    web::{Data, Json},
};
use manyseal_api::{
    ApplianceStatus,
    Scope::{Admin, Approve, Audit, ManageSums, Monitor, Sign},
};
use manyseal_identity::KeyId;
use serde::Deserialize;
use utoipa::IntoParams;

use crate::{
    http::{
        auth::RoutePolicy, problem::Result, query::parse_query, routing::Endpoint,
        schemas::ProblemResponses,
    },
    service::{metrics::MetricsService, readiness::ReadinessService, status::StatusService},
};

pub(super) fn list_endpoints() -> Vec<Endpoint> {
    // Synchronization needs the database, and these calls must work while the database is down.
    let unsynchronized = RoutePolicy::require_scope_unsynchronized;
    let status_scopes = &[Sign, Approve, Audit, Admin, Monitor, ManageSums];
    vec![
        Endpoint::new(__path_get_status, get_status, unsynchronized(status_scopes)),
        Endpoint::new(__path_get_metrics, get_metrics, unsynchronized(&[Monitor])),
        Endpoint::new(__path_check_liveness, check_liveness, RoutePolicy::Public),
        Endpoint::new(__path_check_readiness, check_readiness, RoutePolicy::Public),
    ]
}

/// Read the connection status and the warnings
#[utoipa::path(
    get, path = "/status", tag = "status", operation_id = "getStatus",
    responses(
        (
            status = 200, body = ApplianceStatus,
            description = "The status of the appliance's components",
        ),
        ProblemResponses,
    ),
)]
async fn get_status(status: Data<StatusService>) -> Json<ApplianceStatus> {
    Json(status.get_status().into())
}

/// Read the metrics
#[utoipa::path(
    get, path = "/metrics", tag = "operations", operation_id = "getMetrics",
    responses(
        (
            status = 200, description = "The metrics, for Prometheus", body = String,
            content_type = "application/openmetrics-text",
        ),
        ProblemResponses,
    ),
)]
async fn get_metrics(status: Data<StatusService>, metrics: Data<MetricsService>) -> HttpResponse {
    let body = metrics.encode_metrics(&status.get_status()).await;
    HttpResponse::Ok()
        .content_type("application/openmetrics-text; version=1.0.0; charset=utf-8")
        .body(body)
}

/// Check that the process responds
#[utoipa::path(
    get, path = "/health/live", tag = "operations", operation_id = "getLiveness", security(()),
    responses((status = 204, description = "The process responds")),
)]
async fn check_liveness() -> HttpResponse {
    HttpResponse::NoContent().finish()
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct ReadinessQuery {
    /// The key to check. By default, the probe succeeds if the host can sign with any key
    #[param(value_type = Option<String>, pattern = "^[0-9a-fA-F]{64}$")]
    key: Option<KeyId>,
}

/// Check that the host can sign
///
/// Signing requires the database, progress in every background task, an unexpired charter, and
/// enough of a key's daemons and its enclave.
#[utoipa::path(
    get, path = "/health/ready", tag = "operations", operation_id = "getReadiness", security(()),
    params(ReadinessQuery),
    responses((status = 204, description = "The host can sign"), ProblemResponses),
)]
async fn check_readiness(
    readiness: Data<ReadinessService>,
    request: HttpRequest,
) -> Result<HttpResponse> {
    let ReadinessQuery { key } = parse_query(&request)?;
    readiness.check_readiness(key).await?;
    Ok(HttpResponse::NoContent().finish())
}
