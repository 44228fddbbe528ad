//! Endpoints, each of which yields both its route and its OpenAPI operation.

use std::future::ready;

use actix_web::{
    FromRequest, Handler, HttpResponse, Responder, ResponseError, Route,
    dev::{AppService, HttpServiceFactory},
    http::{Method, header},
    middleware::from_fn,
    web,
};
use manyseal_api::ProblemType;
use utoipa::openapi::{
    RefOr,
    path::{HttpMethod, Paths},
    schema::Schema,
};
use utoipa_actix_web::OpenApiFactory;

use super::{auth::RoutePolicy, problem::Problem};

type NamedSchema = (String, RefOr<Schema>);

/// One method of one path, with its handler and its access policy.
pub(super) struct Endpoint {
    path: String,
    method: Method,
    route: Route,
    openapi_paths: Paths,
    openapi_schemas: Vec<NamedSchema>,
}

/// All endpoints of one path. It responds to any other method with 405.
pub(super) struct ApiResource {
    path: String,
    endpoints: Vec<Endpoint>,
}

impl Endpoint {
    /// Creates an endpoint with the method and the path of `operation`, which is the type that
    /// `#[utoipa::path]` generates for `handler`. The operation's description states `policy`.
    pub(super) fn new<O, A>(
        operation: O,
        handler: impl Handler<A, Output: Responder + 'static>,
        policy: RoutePolicy,
    ) -> Self
    where
        O: utoipa::Path + OpenApiFactory,
        A: FromRequest + 'static,
    {
        let path = O::path();
        let method = match O::methods()[..] {
            [HttpMethod::Get] => Method::GET,
            [HttpMethod::Post] => Method::POST,
            _ => panic!("the operation of {path} must have one method, either GET or POST"),
        };
        let mut openapi_paths = operation.paths();
        for item in openapi_paths.paths.values_mut() {
            for operation in item.get.iter_mut().chain(&mut item.post) {
                policy.document_scopes(operation);
            }
        }
        let mut openapi_schemas = Vec::new();
        operation.schemas(&mut openapi_schemas);
        let route = build_route(method.clone(), handler, policy);
        Self { path, method, route, openapi_paths, openapi_schemas }
    }

    /// Creates a GET endpoint that the OpenAPI document omits.
    pub(super) fn new_undocumented<A: FromRequest + 'static>(
        path: &str,
        handler: impl Handler<A, Output: Responder + 'static>,
        policy: RoutePolicy,
    ) -> Self {
        Self {
            path: path.into(),
            method: Method::GET,
            route: build_route(Method::GET, handler, policy),
            openapi_paths: Paths::new(),
            openapi_schemas: Vec::new(),
        }
    }
}

impl From<Endpoint> for ApiResource {
    fn from(endpoint: Endpoint) -> Self {
        Self { path: endpoint.path.clone(), endpoints: vec![endpoint] }
    }
}

impl HttpServiceFactory for ApiResource {
    fn register(self, config: &mut AppService) {
        let methods = self.endpoints.iter().map(|endpoint| endpoint.method.as_str());
        let allowed_methods = Vec::from_iter(methods).join(", ");
        // The resource's name is the `route` label of the metrics.
        let mut resource = web::resource(&self.path)
            .name(&self.path)
            .default_service(web::to(move || ready(reject_method(&allowed_methods))));
        for endpoint in self.endpoints {
            resource = resource.route(endpoint.route);
        }
        resource.register(config);
    }
}

impl OpenApiFactory for ApiResource {
    fn paths(&self) -> Paths {
        let mut paths = Paths::new();
        for endpoint in &self.endpoints {
            paths.merge(endpoint.openapi_paths.clone());
        }
        paths
    }

    fn schemas(&self, schemas: &mut Vec<NamedSchema>) {
        for endpoint in &self.endpoints {
            schemas.extend_from_slice(&endpoint.openapi_schemas);
        }
    }
}

/// Groups `endpoints` into one resource per path, in the order of each path's first endpoint.
pub(super) fn group_by_path(endpoints: Vec<Endpoint>) -> Vec<ApiResource> {
    let mut resources = Vec::<ApiResource>::new();
    for endpoint in endpoints {
        match resources.iter_mut().find(|resource| resource.path == endpoint.path) {
            Some(resource) => resource.endpoints.push(endpoint),
            None => resources.push(endpoint.into()),
        }
    }
    resources
}

pub(super) async fn reject_unknown_path() -> HttpResponse {
    Problem::new(ProblemType::NotFound, "there is no such path; see /v1/openapi.json")
        .error_response()
}

fn reject_method(allowed_methods: &str) -> impl Responder + use<> {
    let detail = format!("this path accepts only {allowed_methods}");
    Problem::new(ProblemType::MethodNotAllowed, detail)
        .error_response()
        .customize()
        .insert_header((header::ALLOW, allowed_methods))
}

fn build_route<A: FromRequest + 'static>(
    method: Method,
    handler: impl Handler<A, Output: Responder + 'static>,
    policy: RoutePolicy,
) -> Route {
    web::method(method)
        .to(handler)
        .wrap(from_fn(move |request, next| policy.enforce(request, next)))
}
