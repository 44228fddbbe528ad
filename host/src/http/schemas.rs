//! OpenAPI descriptions of the bodies and parameters that the handlers parse by other means. The
//! doc comments of these types appear in the OpenAPI document.
#![expect(dead_code, reason = "most of these types exist only for their schemas")]

use manyseal_api::Problem;
use utoipa::{IntoParams, IntoResponses, ToSchema};

/// Either `message`, with or without `context`, or `mu` alone, or a `batch` of such items.
/// Base64 may be URL-safe or unpadded.
#[derive(ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct SignRequest {
    #[schema(pattern = "^sign$", example = "sign")]
    r#type: String,
    /// The requester's own unique id for this request.
    #[schema(min_length = 1, max_length = 255)]
    id: String,
    /// The requester's name in the charter.
    requester: String,
    /// The key's id.
    #[schema(pattern = "^[0-9a-fA-F]{64}$")]
    key: String,
    /// Up to 1 MiB, in base64.
    message: Option<String>,
    /// FIPS 204's context string: up to 255 bytes, in base64.
    context: Option<String>,
    /// FIPS 204's external μ: 64 bytes, in base64.
    mu: Option<String>,
    /// The batch is allowed and approved as a whole. Its messages are limited to 1 MiB in total.
    #[schema(min_items = 1, max_items = 1000)]
    batch: Option<Vec<BatchItem>>,
    /// The request's creation time, at most 5 minutes ahead of the signers' clocks. Always send
    /// `issued_at`: without it, a request that is refused for a distant `expires_at` becomes valid
    /// 7 days before that time.
    #[schema(format = DateTime)]
    issued_at: Option<String>,
    /// The time after which the signers refuse the request. It is at most 7 days after `issued_at`,
    /// or after the current time if `issued_at` is absent.
    #[schema(format = DateTime)]
    expires_at: String,
    /// Up to 1000 bytes of text, which approvers see attributed to the requester. The key does not
    /// sign the note.
    note: Option<String>,
}

/// The fields have the same meaning as in a request for one signature.
#[derive(ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Item)]
struct BatchItem {
    message: Option<String>,
    context: Option<String>,
    mu: Option<String>,
}

/// An approver's vote. The signed statement is `manyseal <verdict> <session id>`, a line feed, and
/// the reason.
#[derive(ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Approval {
    /// The approver's name in the charter.
    approver: String,
    #[schema(pattern = "^(approve|reject)$")]
    verdict: String,
    /// Up to 1000 bytes.
    #[schema(nullable = false)]
    reason: Option<String>,
    proof: Proof,
}

#[derive(ToSchema)]
#[serde(deny_unknown_fields)]
struct Proof {
    /// In base64: a key file's signature over the statement, or a passkey's over its assertion.
    signature: String,
    webauthn: Option<Assertion>,
}

/// Both fields are in base64. The challenge is the SHA-256 of the statement.
#[derive(ToSchema)]
#[serde(deny_unknown_fields)]
struct Assertion {
    authenticator_data: String,
    client_data: String,
}

/// A charter or a proposal, as the file that `manyseal endorse` signs.
#[derive(ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Endorsed)]
pub(super) struct EndorsedDocument {
    format: u32,
    #[schema(pattern = "^(charter|proposal)$")]
    r#type: String,
    /// JSON, in base64.
    body: String,
    endorsements: Vec<Endorsement>,
}

#[derive(ToSchema)]
#[serde(deny_unknown_fields)]
struct Endorsement {
    /// The fingerprint of an administrator's key.
    key: String,
    signature: String,
}

#[derive(IntoParams)]
#[into_params(parameter_in = Header)]
pub(super) struct PreferHeader {
    /// `wait=<seconds>` delays the response until the state is final, for up to 300 seconds.
    #[param(rename = "Prefer", example = "wait=5", nullable = false)]
    prefer: Option<String>,
}

#[derive(IntoParams)]
#[into_params(parameter_in = Path)]
pub(super) struct SessionPath {
    /// The session's id.
    id: String,
}

#[derive(IntoParams)]
#[into_params(parameter_in = Path)]
pub(super) struct CohortPath {
    /// The cohort's hash.
    cohort: String,
}

#[derive(IntoParams)]
#[into_params(parameter_in = Path)]
pub(super) struct RoundPath {
    /// The cohort's hash.
    cohort: String,
    /// The round's number.
    round: u32,
}

/// The manual's page on the protocols of private sums specifies the format.
#[derive(ToSchema)]
#[schema(as = Binary, value_type = String, format = Binary)]
pub(super) struct BinaryBody(Vec<u8>);

#[derive(serde::Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum LogFormat {
    Jsonl,
    Csv,
}

#[derive(IntoResponses)]
pub(super) enum ProblemResponses {
    /// The request is invalid or is refused
    #[response(status = "4XX", content_type = "application/problem+json")]
    ClientError(Problem),
    /// The database or the enclave is unavailable; send the same request again
    #[response(status = 503, content_type = "application/problem+json")]
    Unavailable(Problem),
}
