//! Parsing of path parameters, headers and request bodies.

use std::{str::FromStr, time::Duration};

use actix_web::{HttpRequest, http::header, web::Payload};
use bytes::Bytes;
use manyseal_api::{ProblemType, parse_wait_preference};
use manyseal_charter::{Document, MAX_APPROVAL_LEN, MAX_DOCUMENT_LEN, strip_byte_order_mark};
use serde::de::DeserializeOwned;

use super::problem::{Problem, Result};
use crate::service::ServiceError;

/// The minimum time that a client has to send a body.
const MIN_BODY_TIMEOUT_SECONDS: u64 = 60;
/// The upload rate from which the timeout of a long body is computed. Only the vectors of a
/// private sum are long enough to exceed the minimum timeout.
const MIN_UPLOAD_BYTES_PER_SECOND: u64 = 256 << 10;

/// Returns the duration in `Prefer: wait=<seconds>` (RFC 7240), or zero if there is none.
pub(super) fn parse_wait_timeout(request: &HttpRequest) -> Duration {
    let values = request.headers().get_all("Prefer").filter_map(|value| value.to_str().ok());
    parse_wait_preference(values).unwrap_or_default()
}

pub(super) fn parse_content_length(request: &HttpRequest) -> Option<usize> {
    request.headers().get(header::CONTENT_LENGTH)?.to_str().ok()?.parse().ok()
}

/// Parses the path parameter `name` as the id of a resource of the type `resource_type`. A
/// malformed id is reported as not found, exactly like an unknown id.
pub(super) fn parse_path_id<T: FromStr>(
    request: &HttpRequest,
    name: &'static str,
    resource_type: &str,
) -> Result<T> {
    let value = request.match_info().query(name);
    value.parse().map_err(|_| ServiceError::new_unknown_id(name, resource_type).into())
}

/// Reads the body. Returns `None` if it exceeds `limit` bytes, and reads nothing if
/// `Content-Length` already shows that.
pub(super) async fn read_body(
    request: &HttpRequest,
    payload: Payload,
    limit: usize,
) -> Result<Option<Bytes>> {
    let content_length = parse_content_length(request).unwrap_or(0);
    if content_length > limit {
        return Ok(None);
    }
    let seconds = MIN_BODY_TIMEOUT_SECONDS.max(content_length as u64 / MIN_UPLOAD_BYTES_PER_SECOND);
    match tokio::time::timeout(Duration::from_secs(seconds), payload.to_bytes_limited(limit)).await
    {
        Ok(Ok(body)) => body.map(Some).map_err(Problem::new_invalid_request),
        Ok(Err(_limit_exceeded)) => Ok(None),
        Err(_elapsed) => {
            let detail = format!("the body must arrive within {seconds} seconds");
            Err(Problem::new(ProblemType::Timeout, detail))
        }
    }
}

/// Reads a body that is a charter or a proposal.
pub(super) async fn read_document(request: &HttpRequest, payload: Payload) -> Result<Document> {
    let body = read_body(request, payload, MAX_DOCUMENT_LEN).await?.ok_or_else(|| {
        Problem::new_too_large("a charter or a proposal is limited to 2 MiB", MAX_DOCUMENT_LEN)
    })?;
    Document::from_json(&body).map_err(Problem::new_invalid_request)
}

/// Reads a JSON body of up to [`MAX_APPROVAL_LEN`] bytes.
pub(super) async fn read_json<T: DeserializeOwned>(
    request: &HttpRequest,
    payload: Payload,
) -> Result<T> {
    read_json_with_limit(request, payload, MAX_APPROVAL_LEN).await
}

/// Reads a JSON body of up to `limit` bytes.
pub(super) async fn read_json_with_limit<T: DeserializeOwned>(
    request: &HttpRequest,
    payload: Payload,
    limit: usize,
) -> Result<T> {
    let body = read_body(request, payload, limit).await?.ok_or_else(|| {
        Problem::new_too_large(format!("this body is limited to {} KiB", limit >> 10), limit)
    })?;
    serde_json::from_slice(strip_byte_order_mark(&body)).map_err(Problem::new_invalid_request)
}
