//! RFC 9457 problems, and the mapping of every lower layer's errors to them.

use std::fmt;

use actix_web::{
    HttpResponse, ResponseError,
    http::{StatusCode, header},
};
use manyseal_api::{ProblemType, SIGNATURE_HEADER};
use manyseal_charter::{InvalidRequest, MAX_BATCH_LEN, MAX_MESSAGE_LEN, MAX_REASON_LEN, Refusal};
use manyseal_console::ConsoleError;
use manyseal_policy::InvalidApproval;
use manyseal_sums::ProtocolError;

use crate::{service::ServiceError, store::StoreError};

pub(super) type Result<T, E = Problem> = std::result::Result<T, E>;

#[derive(Debug)]
pub(super) struct Problem {
    problem_type: ProblemType,
    detail: String,
    field: Option<String>,
    limit: Option<usize>,
}

fn get_status_code(problem_type: ProblemType) -> StatusCode {
    match problem_type {
        ProblemType::InvalidRequest | ProblemType::InvalidWindow => StatusCode::BAD_REQUEST,
        ProblemType::Unauthenticated => StatusCode::UNAUTHORIZED,
        ProblemType::OutOfScope
        | ProblemType::BadSignature
        | ProblemType::NotAllowed
        | ProblemType::Denied => StatusCode::FORBIDDEN,
        ProblemType::NotFound => StatusCode::NOT_FOUND,
        ProblemType::MethodNotAllowed => StatusCode::METHOD_NOT_ALLOWED,
        ProblemType::Timeout => StatusCode::REQUEST_TIMEOUT,
        ProblemType::Conflict | ProblemType::NotYet => StatusCode::CONFLICT,
        ProblemType::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        ProblemType::TooManyRequests => StatusCode::TOO_MANY_REQUESTS,
        ProblemType::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
    }
}

fn get_title(problem_type: ProblemType) -> &'static str {
    match problem_type {
        ProblemType::InvalidRequest => "The request is malformed",
        ProblemType::InvalidWindow => "The window is not open or is too long",
        ProblemType::Unauthenticated => "The bearer token is missing or invalid",
        ProblemType::OutOfScope => "The token does not authorize this call",
        ProblemType::BadSignature => "The signature does not verify",
        ProblemType::NotAllowed => "The charter does not allow this",
        ProblemType::Denied => "The key's rules can never allow this",
        ProblemType::NotFound => "The resource does not exist",
        ProblemType::MethodNotAllowed => "The method is not allowed",
        ProblemType::Timeout => "Reading the request body timed out",
        ProblemType::Conflict => "The request conflicts with the resource's state",
        ProblemType::NotYet => "The resource is not ready yet",
        ProblemType::TooLarge => "The request is too large",
        ProblemType::TooManyRequests => "The rate is too high",
        ProblemType::Unavailable => "A component of the appliance is unavailable",
    }
}

impl Problem {
    pub(super) fn new(problem_type: ProblemType, detail: impl ToString) -> Self {
        Self { problem_type, detail: detail.to_string(), field: None, limit: None }
    }

    pub(super) fn new_invalid_request(detail: impl ToString) -> Self {
        Self::new(ProblemType::InvalidRequest, detail)
    }

    pub(super) fn new_too_large(detail: impl ToString, limit: usize) -> Self {
        Self { limit: Some(limit), ..Self::new(ProblemType::TooLarge, detail) }
    }

    /// Names the body field, header or parameter that caused the problem.
    pub(super) fn with_field(self, field: &str) -> Self {
        Self { field: Some(field.into()), ..self }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.detail)
    }
}

impl ResponseError for Problem {
    fn status_code(&self) -> StatusCode {
        get_status_code(self.problem_type)
    }

    fn error_response(&self) -> HttpResponse {
        let mut response = HttpResponse::build(self.status_code());
        match self.problem_type {
            ProblemType::Unauthenticated => {
                response.insert_header((header::WWW_AUTHENTICATE, "Bearer"));
            }
            ProblemType::Unavailable | ProblemType::TooManyRequests | ProblemType::NotYet => {
                response.insert_header((header::RETRY_AFTER, "1"));
            }
            _ => {}
        }
        response.content_type("application/problem+json").json(manyseal_api::Problem {
            kind: self.problem_type.to_urn(),
            title: get_title(self.problem_type).into(),
            status: self.status_code().as_u16(),
            detail: self.detail.clone(),
            field: self.field.clone(),
            limit: self.limit,
        })
    }
}

impl From<ServiceError> for Problem {
    fn from(error: ServiceError) -> Self {
        error.log_database_failure();
        let (problem_type, field) = classify_error(&error);
        Self {
            problem_type,
            detail: error.to_string(),
            field: field.map(Into::into),
            limit: get_exceeded_limit(&error),
        }
    }
}

impl From<StoreError> for Problem {
    fn from(error: StoreError) -> Self {
        ServiceError::from(error).into()
    }
}

impl From<InvalidRequest> for Problem {
    fn from(error: InvalidRequest) -> Self {
        ServiceError::from(error).into()
    }
}

impl From<ServiceError> for ConsoleError {
    fn from(error: ServiceError) -> Self {
        let problem = Problem::from(error);
        Self::new(problem.status_code(), problem.detail)
    }
}

/// Returns the problem type of `error`, and the field that caused it.
fn classify_error(error: &ServiceError) -> (ProblemType, Option<&str>) {
    match error {
        ServiceError::Store(_) | ServiceError::Cluster(_) | ServiceError::Unavailable(_) => {
            (ProblemType::Unavailable, None)
        }
        ServiceError::Unauthenticated => (ProblemType::Unauthenticated, Some("Authorization")),
        ServiceError::MissingScope(_) => (ProblemType::OutOfScope, Some("Authorization")),
        ServiceError::RequesterMismatch => (ProblemType::OutOfScope, Some("requester")),
        ServiceError::InvalidArgument { field, .. } => (ProblemType::InvalidRequest, *field),
        ServiceError::NotFound { field, .. } => (ProblemType::NotFound, *field),
        ServiceError::NotAllowed { field, .. } => (ProblemType::NotAllowed, *field),
        ServiceError::PolicyDenied(_) => (ProblemType::Denied, None),
        ServiceError::Conflict { field, .. } => (ProblemType::Conflict, *field),
        ServiceError::NotReady(_) => (ProblemType::NotYet, None),
        ServiceError::TooLarge { .. } => (ProblemType::TooLarge, None),
        ServiceError::LimitExceeded { field, .. } => (ProblemType::TooManyRequests, *field),
        ServiceError::InvalidRequest(error) => classify_invalid_request(error),
        ServiceError::Refused(refusal) => classify_refusal(refusal),
        ServiceError::InvalidApproval(error) => classify_invalid_approval(error),
        ServiceError::Sum(ProtocolError::Malformed) => (ProblemType::InvalidRequest, None),
        ServiceError::Sum(ProtocolError::InvalidSignature) => (ProblemType::BadSignature, None),
        ServiceError::Sum(ProtocolError::UnknownSender) => (ProblemType::NotAllowed, None),
        ServiceError::Sum(_) => (ProblemType::Conflict, None),
    }
}

fn classify_invalid_request(error: &InvalidRequest) -> (ProblemType, Option<&str>) {
    match error {
        InvalidRequest::NotJson(_) => (ProblemType::InvalidRequest, None),
        InvalidRequest::Field { field, .. } => (ProblemType::InvalidRequest, Some(field)),
        InvalidRequest::MessageTooLarge | InvalidRequest::BodyTooLarge => {
            (ProblemType::TooLarge, Some("message"))
        }
        InvalidRequest::TooManyItems | InvalidRequest::BatchTooLarge => {
            (ProblemType::TooLarge, Some("batch"))
        }
    }
}

fn classify_refusal(refusal: &Refusal) -> (ProblemType, Option<&'static str>) {
    match refusal {
        Refusal::BadSignature => (ProblemType::BadSignature, Some(SIGNATURE_HEADER)),
        Refusal::Expired { .. } | Refusal::WindowTooLong { .. } | Refusal::InvalidWindow { .. } => {
            (ProblemType::InvalidWindow, Some("expires_at"))
        }
        Refusal::IssuedInFuture { .. } => (ProblemType::InvalidWindow, Some("issued_at")),
        Refusal::UnknownRequester | Refusal::RequesterNotAllowed => {
            (ProblemType::NotAllowed, Some("requester"))
        }
        Refusal::MuNotAllowed => (ProblemType::NotAllowed, Some("mu")),
        Refusal::UnknownPolicy => (ProblemType::NotAllowed, Some("policy")),
        Refusal::UnknownMember => (ProblemType::NotAllowed, Some("members")),
        Refusal::UnknownParty => (ProblemType::NotAllowed, Some("committee")),
        Refusal::CharterMismatch => (ProblemType::NotAllowed, Some("charter")),
        Refusal::NoQuorum { .. } => (ProblemType::NotAllowed, Some("endorsements")),
        _ => (ProblemType::NotAllowed, None),
    }
}

fn classify_invalid_approval(error: &InvalidApproval) -> (ProblemType, Option<&'static str>) {
    match error {
        InvalidApproval::TooLong => (ProblemType::TooLarge, Some("reason")),
        InvalidApproval::BadProof(_) => (ProblemType::BadSignature, Some("proof")),
        InvalidApproval::AlreadyRejected(_) => (ProblemType::Conflict, Some("verdict")),
        _ => (ProblemType::NotAllowed, Some("approver")),
    }
}

fn get_exceeded_limit(error: &ServiceError) -> Option<usize> {
    match error {
        ServiceError::TooLarge { limit, .. } | ServiceError::LimitExceeded { limit, .. } => {
            Some(*limit)
        }
        ServiceError::InvalidRequest(
            InvalidRequest::MessageTooLarge
            | InvalidRequest::BodyTooLarge
            | InvalidRequest::BatchTooLarge,
        ) => Some(MAX_MESSAGE_LEN),
        ServiceError::InvalidRequest(InvalidRequest::TooManyItems) => Some(MAX_BATCH_LEN),
        ServiceError::InvalidApproval(InvalidApproval::TooLong) => Some(MAX_REASON_LEN),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn maps_service_errors_to_status_field_and_limit() {
        let cases: [(ServiceError, _, _, _); _] = [
            (ServiceError::Unauthenticated, 401, Some("Authorization"), None),
            (ServiceError::new_unknown_id("key", "key"), 404, Some("key"), None),
            (ServiceError::NotReady("the round is open".into()), 409, None, None),
            (Refusal::BadSignature.into(), 403, Some(SIGNATURE_HEADER), None),
            (InvalidRequest::TooManyItems.into(), 413, Some("batch"), Some(MAX_BATCH_LEN)),
            (InvalidApproval::TooLong.into(), 413, Some("reason"), Some(MAX_REASON_LEN)),
            (ProtocolError::Malformed.into(), 400, None, None),
        ];
        for (error, status, field, limit) in cases {
            let problem = Problem::from(error);
            let actual = (problem.status_code().as_u16(), problem.field.as_deref(), problem.limit);
            assert_eq!(actual, (status, field, limit), "{problem}");
        }
    }
}
