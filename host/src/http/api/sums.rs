//! The cohorts and rounds of private sums.

use actix_web::{
    HttpRequest, HttpResponse, HttpResponseBuilder,
    http::header::ContentType,
    web::{Data, Json, Payload},
};
use manyseal_api::{
    CohortList, CohortSummary, OpenRoundRequest, Round, RoundList,
    Scope::{Audit, Contribute, ManageSums},
    TotalAuditRequest, TotalAuditResponse,
};
use manyseal_identity::CohortId;
use manyseal_sums::{Cohort, MAX_COHORT_LEN, RoundId, Step};
use serde::Deserialize;
use utoipa::IntoParams;

use crate::{
    http::{
        auth::RoutePolicy,
        bodies::convert_all,
        extract::{parse_content_length, parse_path_id, parse_wait_timeout, read_body, read_json},
        problem::{Problem, Result},
        query::{ParsedParameter, parse_query},
        routing::Endpoint,
        schemas::{BinaryBody, CohortPath, PreferHeader, ProblemResponses, RoundPath},
    },
    service::sums::{RoundOptions, StepQuery, SumService},
};

const MAX_LISTED_COHORTS: usize = 1000;
const MAX_LISTED_ROUNDS: usize = 200;

pub(super) fn list_endpoints() -> Vec<Endpoint> {
    let manager = RoutePolicy::require_scope(&[ManageSums]);
    let manager_or_auditor = RoutePolicy::require_scope(&[ManageSums, Audit]);
    let contributor = RoutePolicy::require_scope(&[Contribute]);
    let any_participant = RoutePolicy::require_scope(&[Contribute, ManageSums, Audit]);
    vec![
        Endpoint::new(__path_create_cohort, create_cohort, manager),
        Endpoint::new(__path_list_cohorts, list_cohorts, manager_or_auditor),
        Endpoint::new(__path_get_cohort, get_cohort, any_participant),
        Endpoint::new(__path_open_round, open_round, manager),
        Endpoint::new(__path_list_rounds, list_rounds, any_participant),
        Endpoint::new(__path_get_round, get_round, any_participant),
        Endpoint::new(__path_close_round, close_round, manager),
        Endpoint::new(__path_get_roster, get_roster, contributor),
        Endpoint::new(__path_submit_message, submit_message, contributor),
        Endpoint::new(__path_list_messages, list_messages, contributor),
        Endpoint::new(__path_get_masked_total, get_masked_total, contributor),
        Endpoint::new(__path_get_outcome, get_outcome, any_participant),
        Endpoint::new(__path_audit_total, audit_total, manager),
    ]
}

/// Register a cohort
///
/// The body is the file that `manyseal sum create` writes. The call is idempotent.
#[utoipa::path(
    post, path = "/cohorts", tag = "sums", operation_id = "createCohort", request_body = Object,
    responses((status = 200, description = "The cohort", body = CohortSummary), ProblemResponses),
)]
async fn create_cohort(
    sums: Data<SumService>,
    request: HttpRequest,
    payload: Payload,
) -> Result<Json<CohortSummary>> {
    let build_size_problem =
        || Problem::new_too_large("a cohort is limited to 2 MiB", MAX_COHORT_LEN);
    let body =
        read_body(&request, payload, MAX_COHORT_LEN).await?.ok_or_else(build_size_problem)?;
    let cohort = Cohort::from_json(&body).map_err(Problem::new_invalid_request)?;
    if cohort.to_json().len() > MAX_COHORT_LEN {
        return Err(build_size_problem());
    }
    Ok(Json(sums.create_cohort(&cohort).await?.into()))
}

/// List the cohorts
#[utoipa::path(
    get, path = "/cohorts", tag = "sums", operation_id = "listCohorts",
    responses(
        (status = 200, description = "The newest 1,000 cohorts", body = CohortList),
        ProblemResponses,
    ),
)]
async fn list_cohorts(sums: Data<SumService>) -> Result<Json<CohortList>> {
    Ok(Json(CohortList { cohorts: convert_all(sums.list_cohorts(MAX_LISTED_COHORTS).await?) }))
}

/// Read a cohort
#[utoipa::path(
    get, path = "/cohorts/{cohort}", tag = "sums", operation_id = "getCohort", params(CohortPath),
    responses(
        (
            status = 200, body = Object,
            description = "The cohort's document, which the client must check against its hash",
        ),
        ProblemResponses,
    ),
)]
async fn get_cohort(sums: Data<SumService>, request: HttpRequest) -> Result<HttpResponse> {
    let cohort = sums.get_cohort(parse_cohort_id(&request)?).await?;
    Ok(HttpResponse::Ok().content_type(ContentType::json()).body(cohort.to_json()))
}

/// Open a round
#[utoipa::path(
    post, path = "/cohorts/{cohort}/rounds", tag = "sums", operation_id = "openRound",
    params(CohortPath), request_body = OpenRoundRequest,
    responses((status = 200, description = "The round", body = Round), ProblemResponses),
)]
async fn open_round(
    sums: Data<SumService>,
    request: HttpRequest,
    payload: Payload,
) -> Result<Json<Round>> {
    let cohort_id = parse_cohort_id(&request)?;
    let OpenRoundRequest { number, window_seconds, step_seconds } =
        read_json(&request, payload).await?;
    let options = RoundOptions { number, window_seconds, step_seconds };
    Ok(Json(sums.open_round(cohort_id, options).await?.into()))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct RoundQuery {
    /// Lists only the rounds with a lower number
    #[param(maximum = 4294967295_u32)]
    before: Option<u32>,
}

/// List a cohort's rounds
#[utoipa::path(
    get, path = "/cohorts/{cohort}/rounds", tag = "sums", operation_id = "listRounds",
    params(CohortPath, RoundQuery),
    responses(
        (status = 200, description = "Up to 200 rounds, latest first", body = RoundList),
        ProblemResponses,
    ),
)]
async fn list_rounds(sums: Data<SumService>, request: HttpRequest) -> Result<Json<RoundList>> {
    let RoundQuery { before } = parse_query(&request)?;
    let cohort_id = parse_cohort_id(&request)?;
    let rounds = sums.list_rounds(cohort_id, before.unwrap_or(u32::MAX), MAX_LISTED_ROUNDS).await?;
    Ok(Json(RoundList { rounds: convert_all(rounds) }))
}

/// Read a round
#[utoipa::path(
    get, path = "/cohorts/{cohort}/rounds/{round}", tag = "sums", operation_id = "getRound",
    params(RoundPath, PreferHeader),
    responses((status = 200, description = "The round", body = Round), ProblemResponses),
)]
async fn get_round(sums: Data<SumService>, request: HttpRequest) -> Result<Json<Round>> {
    let id = parse_round_id(&request)?;
    Ok(Json(sums.wait_for_round(id, parse_wait_timeout(&request)).await?.into()))
}

/// Close a round to further contributors
///
/// If fewer contributors than the cohort's minimum have joined, the response is 409 and the round
/// stays open.
#[utoipa::path(
    post, path = "/cohorts/{cohort}/rounds/{round}/close", tag = "sums",
    operation_id = "closeRound", params(RoundPath, PreferHeader),
    responses((status = 200, description = "The round", body = Round), ProblemResponses),
)]
async fn close_round(sums: Data<SumService>, request: HttpRequest) -> Result<Json<Round>> {
    sums.close_round(parse_round_id(&request)?).await?;
    get_round(sums, request).await
}

/// Read the keys of an open round's assisting nodes
#[utoipa::path(
    get, path = "/cohorts/{cohort}/rounds/{round}/roster", tag = "sums",
    operation_id = "getRoster", params(RoundPath),
    responses(
        (
            status = 200, description = "The roster", body = BinaryBody,
            content_type = "application/octet-stream",
        ),
        ProblemResponses,
    ),
)]
async fn get_roster(sums: Data<SumService>, request: HttpRequest) -> Result<HttpResponse> {
    let roster = sums.get_roster(parse_round_id(&request)?).await?;
    Ok(build_binary_response().body(roster))
}

/// Submit a contributor's message for the current step
///
/// The call is idempotent.
#[utoipa::path(
    post, path = "/cohorts/{cohort}/rounds/{round}/posts", tag = "sums",
    operation_id = "createPost", params(RoundPath),
    request_body(content = BinaryBody, content_type = "application/octet-stream"),
    responses((status = 204, description = "The message has been counted"), ProblemResponses),
)]
async fn submit_message(
    sums: Data<SumService>,
    request: HttpRequest,
    payload: Payload,
) -> Result<HttpResponse> {
    let id = parse_round_id(&request)?;
    let read_message = async |limit| read_body(&request, payload, limit).await;
    sums.submit_message(id, parse_content_length(&request), read_message).await?;
    Ok(HttpResponse::NoContent().finish())
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct MessageQuery {
    #[param(value_type = String, required = true)]
    step: Option<ParsedParameter<Step>>,
    /// The caller's index among the cohort's contributors, from 0
    #[serde(rename = "seat")]
    #[param(value_type = u32, required = true)]
    contributor_index: Option<usize>,
}

/// Read the messages of a step
///
/// Until the step has closed, the response is 409 `not-yet`.
#[utoipa::path(
    get, path = "/cohorts/{cohort}/rounds/{round}/posts", tag = "sums", operation_id = "listPosts",
    params(RoundPath, MessageQuery, PreferHeader),
    responses(
        (
            status = 200, description = "The messages", body = BinaryBody,
            content_type = "application/octet-stream",
        ),
        ProblemResponses,
    ),
)]
async fn list_messages(sums: Data<SumService>, request: HttpRequest) -> Result<HttpResponse> {
    let MessageQuery {
        step: Some(ParsedParameter(step)),
        contributor_index: Some(contributor_index),
    } = parse_query(&request)?
    else {
        return Err(Problem::new_invalid_request("the parameters `step` and `seat` are required"));
    };
    let query = StepQuery { round_id: parse_round_id(&request)?, step, contributor_index };
    let messages = sums.stream_step_messages(query, parse_wait_timeout(&request)).await?;
    Ok(build_binary_response().streaming(messages))
}

/// Read the masked total of an open `homomorphic` round
///
/// Until the `vector` step has closed, the response is 409 `not-yet`.
#[utoipa::path(
    get, path = "/cohorts/{cohort}/rounds/{round}/masked-total", tag = "sums",
    operation_id = "getMaskedTotal", params(RoundPath, PreferHeader),
    responses(
        (
            status = 200, description = "The sum of the masked vectors, and their signed headers",
            body = BinaryBody, content_type = "application/octet-stream",
        ),
        ProblemResponses,
    ),
)]
async fn get_masked_total(sums: Data<SumService>, request: HttpRequest) -> Result<HttpResponse> {
    let id = parse_round_id(&request)?;
    let total = sums.stream_masked_total(id, parse_wait_timeout(&request)).await?;
    Ok(build_binary_response().streaming(total))
}

/// Read a round's total and its proof
///
/// Until the round has ended, the response is 409 `not-yet`.
#[utoipa::path(
    get, path = "/cohorts/{cohort}/rounds/{round}/outcome", tag = "sums",
    operation_id = "getOutcome", params(RoundPath, PreferHeader),
    responses(
        (
            status = 200, description = "The outcome", body = BinaryBody,
            content_type = "application/octet-stream",
        ),
        ProblemResponses,
    ),
)]
async fn get_outcome(sums: Data<SumService>, request: HttpRequest) -> Result<HttpResponse> {
    let id = parse_round_id(&request)?;
    let outcome = sums.stream_outcome(id, parse_wait_timeout(&request)).await?;
    Ok(build_binary_response().streaming(outcome))
}

/// Have a key's members verify a total's proof
///
/// Members that have verified the proof will sign the total's summary, in an ordinary session with
/// the context `manyseal sum`.
#[utoipa::path(
    post, path = "/cohorts/{cohort}/rounds/{round}/audits", tag = "sums",
    operation_id = "auditTotal", params(RoundPath), request_body = TotalAuditRequest,
    responses(
        (
            status = 200, body = TotalAuditResponse,
            description = "The members that have verified the proof",
        ),
        ProblemResponses,
    ),
)]
async fn audit_total(
    sums: Data<SumService>,
    request: HttpRequest,
    payload: Payload,
) -> Result<Json<TotalAuditResponse>> {
    let TotalAuditRequest { key } = read_json(&request, payload).await?;
    Ok(Json(sums.audit_total(parse_round_id(&request)?, key).await?.into()))
}

fn parse_cohort_id(request: &HttpRequest) -> Result<CohortId> {
    parse_path_id(request, "cohort", "cohort")
}

fn parse_round_id(request: &HttpRequest) -> Result<RoundId> {
    Ok(RoundId {
        cohort: parse_cohort_id(request)?,
        number: parse_path_id(request, "round", "round of this cohort")?,
    })
}

fn build_binary_response() -> HttpResponseBuilder {
    let mut response = HttpResponse::Ok();
    response.content_type(ContentType::octet_stream());
    response
}
