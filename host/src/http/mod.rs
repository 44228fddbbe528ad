//! The HTTP layer: the REST API, the console's backend, and the daemons' WebSocket endpoint.
//!
//! It is the only layer that knows status codes, and the only layer that converts records to REST
//! bodies. To add an endpoint, write its handler in a module of [`api`], and add the handler with
//! its [`auth::RoutePolicy`] to that module's `list_endpoints`.

mod api;
mod auth;
mod bodies;
mod console;
mod extract;
mod metrics;
mod openapi;
mod problem;
mod query;
mod routing;
mod schemas;
mod websocket;

use std::sync::Arc;

use actix_web::{
    App,
    dev::{ServiceFactory, ServiceRequest, ServiceResponse},
    middleware::from_fn,
    web::{self, Data},
};
use auth::Authenticator;
use console::ConsoleBackend;
use manyseal_console::ConsoleSite;
use utoipa_actix_web::{AppExt, scope};

use crate::{
    cluster::Cluster, metrics::Metrics, relay::RelayServer, service::Services, shutdown::Shutdown,
};

/// The handles from which each worker builds its application.
#[derive(Clone)]
pub(crate) struct AppState {
    pub services: Services,
    pub relay_server: Arc<RelayServer>,
    pub cluster: Arc<Cluster>,
    pub site: Arc<ConsoleSite>,
    pub metrics: Arc<Metrics>,
    pub shutdown: Arc<Shutdown>,
}

/// Builds one worker's application. Each service is registered separately, so the parameters of a
/// handler name the services that it uses.
pub(crate) fn build_app(
    state: AppState,
) -> App<
    impl ServiceFactory<
        ServiceRequest,
        Config = (),
        Response = ServiceResponse,
        Error = actix_web::Error,
        InitError = (),
    >,
> {
    let AppState { services, relay_server, cluster, site, metrics, shutdown } = state;
    let authenticator = Authenticator { tokens: services.tokens.clone(), cluster, shutdown };
    let console = ConsoleBackend { site, services: services.clone() };

    let api_scope = routing::group_by_path(api::list_endpoints())
        .into_iter()
        .fold(scope("/v1"), |api_scope, resource| api_scope.service(resource))
        .default_service(web::to(routing::reject_unknown_path))
        .wrap(from_fn(metrics::record_call));
    let (app, document) = App::new()
        .into_utoipa_app()
        .openapi(openapi::build_base_document())
        .service(websocket::build_resource())
        .service(api_scope)
        .split_for_parts();

    app.app_data(Data::new(authenticator))
        .app_data(Data::new(console))
        .app_data(Data::new(document))
        .app_data(Data::from(metrics))
        .app_data(Data::from(relay_server))
        .configure(|config| register_services(config, services))
        .configure(openapi::register_swagger_ui)
        // The console matches every path, so it is registered last.
        .service(manyseal_console::build_host_console::<ConsoleBackend>())
}

fn register_services(config: &mut web::ServiceConfig, services: Services) {
    config
        .app_data(Data::from(services.acknowledgements))
        .app_data(Data::from(services.approvals))
        .app_data(Data::from(services.attestation))
        .app_data(Data::from(services.audit))
        .app_data(Data::from(services.ceremonies))
        .app_data(Data::from(services.charters))
        .app_data(Data::from(services.invitations))
        .app_data(Data::from(services.keys))
        .app_data(Data::from(services.metrics))
        .app_data(Data::from(services.pairings))
        .app_data(Data::from(services.readiness))
        .app_data(Data::from(services.sessions))
        .app_data(Data::from(services.status))
        .app_data(Data::from(services.sums))
        .app_data(Data::from(services.tokens))
        .app_data(Data::from(services.webhooks));
}
