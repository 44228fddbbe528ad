//! The parts of the OpenAPI document that belong to no endpoint, and the routes that serve it.

use actix_web::{
    HttpResponse,
    web::{self, Data},
};
use utoipa::{
    OpenApi,
    openapi::{
        self,
        security::{Http, HttpAuthScheme, SecurityScheme},
    },
};
use utoipa_swagger_ui::{Config, SwaggerUi};

use super::{auth::RoutePolicy, routing::Endpoint, schemas::LogFormat};

#[derive(OpenApi)]
#[openapi(
    info(title = "Manyseal", description = "Threshold ML-DSA (FIPS 204) signing."),
    components(schemas(manyseal_api::Problem, LogFormat)),
    security(("token" = [])),
)]
struct BaseDocument;

/// Returns a document without paths. Registering an endpoint adds its path and its schemas.
pub(super) fn build_base_document() -> openapi::OpenApi {
    let mut document = BaseDocument::openapi();
    document.info.license = None;
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("token", bearer);
    document
}

pub(super) fn list_endpoints() -> Vec<Endpoint> {
    vec![Endpoint::new_undocumented("/openapi.json", get_document, RoutePolicy::Public)]
}

pub(super) fn register_swagger_ui(config: &mut web::ServiceConfig) {
    // By default, Swagger UI sends the document's URL to a validator on the internet.
    let ui_config = Config::from("/v1/openapi.json").validator_url("none");
    config
        .service(web::redirect("/docs", "/docs/"))
        .service(SwaggerUi::new("/docs/{_:.*}").config(ui_config));
}

async fn get_document(document: Data<openapi::OpenApi>) -> HttpResponse {
    HttpResponse::Ok().json(document.get_ref())
}
