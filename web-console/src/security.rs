//! Middleware that refuses cross-site requests, and restricts pages to the console's own assets.

use actix_web::{
    ResponseError,
    body::BoxBody,
    dev::{ServiceRequest, ServiceResponse},
    http::{
        Method,
        header::{self, HeaderName, HeaderValue},
    },
    middleware::Next,
    web,
};

use crate::{ApprovalBackend, ConsoleError, ConsoleSite};

const SECURITY_HEADERS: [(HeaderName, &str); 6] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         form-action 'self'; base-uri 'none'; frame-ancestors 'none'; \
         require-trusted-types-for 'script'; trusted-types 'none'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "same-origin"),
    (header::CROSS_ORIGIN_OPENER_POLICY, "same-origin"),
    (header::CROSS_ORIGIN_RESOURCE_POLICY, "same-origin"),
    (header::CACHE_CONTROL, "no-store"),
];

pub(crate) async fn enforce_same_origin<B: ApprovalBackend>(
    backend: web::Data<B>,
    request: ServiceRequest,
    next: Next<BoxBody>,
) -> actix_web::Result<ServiceResponse> {
    let mut response = match find_origin_violation(backend.get_site(), &request) {
        Some(error) if request.method() == Method::GET => {
            request.into_response(error.error_response())
        }
        Some(error) => request.into_response(error.into_json_error().error_response()),
        None => next.call(request).await?,
    };
    for (name, value) in SECURITY_HEADERS {
        if !response.headers().contains_key(&name) {
            response.headers_mut().insert(name, HeaderValue::from_static(value));
        }
    }
    Ok(response)
}

/// Returns an error if `request` is cross-site or has the wrong `Host`. Non-browser clients send
/// none of the other headers, and have no cookie that a cross-site request could abuse.
fn find_origin_violation(site: &ConsoleSite, request: &ServiceRequest) -> Option<ConsoleError> {
    let get_header = |name| request.headers().get(name).map(|value| value.to_str().unwrap_or("?"));
    // Any site can resolve its own name to loopback (DNS rebinding), so a daemon checks `Host`. For
    // the host's console, the reverse proxy is responsible for that check.
    let has_wrong_host = site.daemon.is_some() && get_header("Host") != Some(site.get_authority());
    let is_navigation =
        request.method() == Method::GET && get_header("Sec-Fetch-Dest") == Some("document");
    let is_cross_site = get_header("Origin").is_some_and(|origin| origin != site.origin())
        || !(is_navigation
            || matches!(get_header("Sec-Fetch-Site"), None | Some("same-origin" | "none")));
    (has_wrong_host || is_cross_site).then(|| {
        ConsoleError::new_forbidden(format!(
            "this console accepts requests only from its own pages, at {}",
            site.origin()
        ))
    })
}
