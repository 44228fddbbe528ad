//! The audit log and receipts.

use std::{fmt::Display, num::NonZeroU16};

use actix_web::{
    HttpRequest, HttpResponse,
    web::{Data, Json},
};
use manyseal_api::{
    LogHead, MAX_ENTRIES, ProblemType, Receipt,
    Scope::{Audit, Sign},
};
use manyseal_audit::{CsvHeader, format_csv};
use serde::Deserialize;
use utoipa::IntoParams;

use super::sessions::parse_session_id;
use crate::{
    http::{
        auth::{Authenticated, RoutePolicy},
        extract::parse_wait_timeout,
        problem::{Problem, Result},
        query::{PageLimits, parse_query},
        routing::Endpoint,
        schemas::{LogFormat, PreferHeader, ProblemResponses, SessionPath},
    },
    service::{audit::AuditService, sessions::SessionService},
};

const PAGE_LIMITS: PageLimits =
    PageLimits { default_len: MAX_ENTRIES as usize, max_len: MAX_ENTRIES as usize };

pub(super) fn list_endpoints() -> Vec<Endpoint> {
    vec![
        Endpoint::new(__path_get_receipt, get_receipt, RoutePolicy::require_scope(&[Sign, Audit])),
        Endpoint::new(__path_list_entries, list_entries, RoutePolicy::require_scope(&[Audit])),
        Endpoint::new(__path_get_log_head, get_log_head, RoutePolicy::require_scope(&[Audit])),
    ]
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct EntryQuery {
    /// The first index, 0 by default
    from: Option<u64>,
    /// 2,000 by default
    #[param(value_type = Option<u32>, minimum = 1, maximum = 2000)]
    limit: Option<usize>,
    format: Option<LogFormat>,
}

/// Read the audit log
///
/// Each line of JSON is a leaf of the Merkle tree, and has `index`, `type`, `timestamp` and `data`.
/// CSV has a header only when `from` is 0, so that pages can be concatenated.
#[utoipa::path(
    get, path = "/audit/entries", tag = "audit", operation_id = "listEntries", params(EntryQuery),
    responses(
        (
            status = 200, description = "The entries",
            content((String = "application/jsonl"), (String = "text/csv")),
        ),
        ProblemResponses,
    ),
)]
async fn list_entries(audit: Data<AuditService>, request: HttpRequest) -> Result<HttpResponse> {
    let query: EntryQuery = parse_query(&request)?;
    let start = query.from.unwrap_or(0);
    let page_len = PAGE_LIMITS.resolve_len(query.limit)?;
    let lines = audit.list_entries(start..start.saturating_add(page_len as u64)).await?;
    match query.format.unwrap_or(LogFormat::Jsonl) {
        LogFormat::Jsonl => {
            let body = String::from_iter(lines.iter().flat_map(|line| [line, "\n"]));
            Ok(HttpResponse::Ok().content_type("application/jsonl").body(body))
        }
        LogFormat::Csv => {
            let entries = lines.iter().map(|line| serde_json::from_str(line));
            let entries = entries.collect::<Result<Vec<_>, _>>().map_err(report_corrupt_log)?;
            let header = if start == 0 { CsvHeader::Include } else { CsvHeader::Omit };
            let body = format_csv(entries, header).map_err(report_corrupt_log)?;
            Ok(HttpResponse::Ok().content_type("text/csv; charset=utf-8").body(body))
        }
    }
}

fn report_corrupt_log(error: impl Display) -> Problem {
    Problem::new(ProblemType::Conflict, format!("the audit log is corrupt: {error}"))
}

/// Read the audit log's size and the daemons' co-signatures
#[utoipa::path(
    get, path = "/audit/head", tag = "audit", operation_id = "getLogHead",
    responses((status = 200, description = "The log's head", body = LogHead), ProblemResponses),
)]
async fn get_log_head(audit: Data<AuditService>) -> Result<Json<LogHead>> {
    Ok(Json(audit.get_log_head().await?.into()))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct ReceiptQuery {
    /// The number of members that must have co-signed, which is the highest threshold of your
    /// keys. The default is all members
    #[param(value_type = Option<u16>, minimum = 1, maximum = 65535)]
    witnesses: Option<NonZeroU16>,
}

/// Get a signature's receipt
///
/// The receipt exists once every member has co-signed a log that contains the signature, which
/// takes one or two seconds while the members are online. Until then the response is 409
/// `not-yet`, whose detail names the missing members.
#[utoipa::path(
    get, path = "/sessions/{id}/receipt", tag = "audit", operation_id = "getReceipt",
    params(SessionPath, ReceiptQuery, PreferHeader),
    responses((status = 200, description = "The receipt", body = Receipt), ProblemResponses),
)]
async fn get_receipt(
    caller: Authenticated,
    sessions: Data<SessionService>,
    audit: Data<AuditService>,
    request: HttpRequest,
) -> Result<Json<Receipt>> {
    let ReceiptQuery { witnesses } = parse_query(&request)?;
    let highest_threshold = witnesses.map(|count| count.get().into());
    let access = caller.to_session_access(&[Audit]);
    let session = sessions.get_session(parse_session_id(&request)?, access).await?;
    let timeout = parse_wait_timeout(&request);
    Ok(Json(audit.wait_for_receipt(&session, highest_threshold, timeout).await?))
}
