//! Errors, rendered as HTML pages for browsers and as `application/problem+json` for scripts.

use std::{fmt, iter};

use actix_web::{
    HttpRequest, HttpResponse, ResponseError,
    http::{StatusCode, header},
};
use askama::Template;

use crate::{markup::format_sentence, pages};

#[derive(Debug, Template)]
#[template(path = "error.html")]
pub struct ConsoleError {
    status: StatusCode,
    detail: String,
}

#[derive(Debug)]
pub(crate) enum HandlerError {
    Json(ConsoleError),
    /// Redirects the browser to this path.
    Redirect(String),
    Html(ConsoleError),
}

impl ConsoleError {
    pub fn new(status: StatusCode, detail: impl ToString) -> Self {
        Self { status, detail: detail.to_string() }
    }

    pub fn new_forbidden(detail: impl ToString) -> Self {
        Self::new(StatusCode::FORBIDDEN, detail)
    }

    pub fn new_conflict(detail: impl ToString) -> Self {
        Self::new(StatusCode::CONFLICT, detail)
    }

    pub fn new_unavailable(detail: impl ToString) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, detail)
    }

    pub fn new_not_found(detail: impl ToString) -> Self {
        Self::new(StatusCode::NOT_FOUND, detail)
    }

    pub(crate) fn new_bad_request(detail: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, detail)
    }

    pub(crate) fn new_page_not_found() -> Self {
        Self::new_not_found("there is no such page; the link may be truncated")
    }

    pub(crate) fn into_json_error(self) -> HandlerError {
        HandlerError::Json(self)
    }

    fn get_kind_and_title(&self) -> (&'static str, &'static str) {
        match self.status {
            StatusCode::NOT_FOUND => ("not-found", "Not found"),
            StatusCode::UNAUTHORIZED => ("unauthenticated", "Signed out"),
            StatusCode::FORBIDDEN => ("not-allowed", "Not allowed"),
            StatusCode::CONFLICT => ("conflict", "Too late"),
            status if status.is_server_error() => ("unavailable", "Unavailable just now"),
            _ => ("invalid-request", "That did not work"),
        }
    }

    fn format_detail(&self) -> String {
        format_sentence(&self.detail, iter::empty())
    }

    fn get_title(&self) -> &'static str {
        self.get_kind_and_title().1
    }
}

/// Responds to an unknown path. A client that does not accept HTML gets a JSON problem, as from the
/// REST API.
pub(crate) async fn handle_unknown_route(request: HttpRequest) -> pages::HandlerResult {
    let accepted = request.headers().get(header::ACCEPT).and_then(|value| value.to_str().ok());
    let is_browser = accepted.is_some_and(|types| types.contains("text/html"));
    Err(if is_browser {
        ConsoleError::new_page_not_found().into()
    } else {
        ConsoleError::new_page_not_found().into_json_error()
    })
}

impl ResponseError for ConsoleError {
    fn error_response(&self) -> HttpResponse {
        let mut response = pages::render_page(self);
        *response.status_mut() = self.status;
        response
    }
}

impl From<ConsoleError> for HandlerError {
    fn from(error: ConsoleError) -> Self {
        Self::Html(error)
    }
}

impl fmt::Display for HandlerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Json(error) | Self::Html(error) => f.write_str(&error.detail),
            Self::Redirect(path) => f.write_str(path),
        }
    }
}

impl ResponseError for HandlerError {
    fn error_response(&self) -> HttpResponse {
        match self {
            Self::Html(error) => error.error_response(),
            Self::Redirect(path) => {
                HttpResponse::SeeOther().insert_header((header::LOCATION, &**path)).finish()
            }
            Self::Json(error) => HttpResponse::build(error.status)
                .content_type("application/problem+json")
                .json(manyseal_api::Problem {
                    kind: format!("urn:manyseal:problem:{}", error.get_kind_and_title().0),
                    title: error.get_title().into(),
                    status: error.status.as_u16(),
                    detail: error.format_detail(),
                    field: None,
                    limit: None,
                }),
        }
    }
}
