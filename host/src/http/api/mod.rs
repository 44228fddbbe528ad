//! The handlers of the REST API, whose paths are relative to `/v1`. The doc comments of handlers
//! and of query parameters appear in the OpenAPI document.

mod acknowledgements;
mod approvals;
mod attestation;
mod audit;
mod ceremonies;
mod charters;
mod keys;
mod operations;
mod pairings;
mod sessions;
mod sums;
mod tokens;
mod webhooks;

use actix_web::{
    HttpResponse,
    http::{StatusCode, header},
};
use manyseal_api::{
    Scope::{Admin, Approve, Audit, ManageSums, Sign},
    SessionState,
};
use serde::Serialize;

use super::{auth::RoutePolicy, openapi, routing::Endpoint};

/// The policy for the data against which every user of the appliance verifies the host: keys,
/// charters, acknowledgements and quotes.
const ANY_USER: RoutePolicy =
    RoutePolicy::require_scope(&[Sign, Approve, Audit, Admin, ManageSums]);

/// Returns all endpoints under `/v1`. The router tests paths in this order, so the endpoints of
/// the signing path come first.
pub(super) fn list_endpoints() -> Vec<Endpoint> {
    let groups = [
        sessions::list_endpoints(),
        approvals::list_endpoints(),
        keys::list_endpoints(),
        ceremonies::list_endpoints(),
        charters::list_endpoints(),
        acknowledgements::list_endpoints(),
        pairings::list_endpoints(),
        tokens::list_endpoints(),
        webhooks::list_endpoints(),
        audit::list_endpoints(),
        sums::list_endpoints(),
        attestation::list_endpoints(),
        operations::list_endpoints(),
        openapi::list_endpoints(),
    ];
    groups.into_iter().flatten().collect()
}

/// Builds the response to a POST that created the job at `location`. Its status is 200 if `state`
/// is final, and 202 otherwise.
fn build_job_response(
    state: SessionState,
    location: String,
    body: &impl Serialize,
) -> HttpResponse {
    let status = if state.is_final() { StatusCode::OK } else { StatusCode::ACCEPTED };
    HttpResponse::build(status).insert_header((header::LOCATION, location)).json(body)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use actix_web::App;
    use serde_json::Value;
    use utoipa_actix_web::AppExt;

    use super::*;
    use crate::http::routing::group_by_path;

    fn build_document() -> Value {
        let app = App::new().into_utoipa_app().openapi(openapi::build_base_document());
        let resources = group_by_path(list_endpoints()).into_iter();
        let (_, document) =
            resources.fold(app, |app, resource| app.service(resource)).split_for_parts();
        serde_json::to_value(document).unwrap()
    }

    #[test]
    fn requires_scope_for_every_operation_except_health_probes() {
        let document = build_document();
        let mut operation_ids = BTreeSet::new();
        for (path, item) in document["paths"].as_object().unwrap() {
            for operation in item.as_object().unwrap().values() {
                let description = operation["description"].as_str().unwrap_or_default();
                let requires_scope = description.contains("The token needs the scope `");
                assert_eq!(requires_scope, !path.starts_with("/health/"), "{path}");
                assert!(operation_ids.insert(operation["operationId"].to_string()), "{path}");
            }
        }
        assert!(operation_ids.contains("\"createSession\""));
    }

    #[test]
    fn defines_every_referenced_schema() {
        let document = build_document();
        for reference in document.to_string().split(r##""$ref":"#"##).skip(1) {
            let (pointer, _) = reference.split_once('"').unwrap();
            assert!(document.pointer(pointer).is_some(), "{pointer}");
        }
    }
}
