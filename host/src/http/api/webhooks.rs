//! Inspecting webhooks, resuming them, and replaying their deliveries.

use actix_web::{
    HttpRequest,
    web::{Data, Json, Payload},
};
use manyseal_api::{
    DeliveryPage, DeliveryState, ReplayRequest, ReplayResponse, Scope::Admin, Webhook, WebhookList,
};
use serde::Deserialize;
use utoipa::IntoParams;

use crate::{
    http::{
        auth::RoutePolicy,
        bodies::convert_all,
        extract::read_json,
        problem::{Problem, Result},
        query::{PageLimits, parse_query},
        routing::Endpoint,
        schemas::ProblemResponses,
    },
    service::{
        ServiceError,
        webhooks::{self, WebhookService},
    },
    store::{DeliveryQuery, ReplayFilter},
};

const PAGE_LIMITS: PageLimits = PageLimits { default_len: 50, max_len: 200 };
const MAX_REPLAY_COUNT: u32 = 100_000;

pub(super) fn list_endpoints() -> Vec<Endpoint> {
    let administrator = RoutePolicy::require_scope(&[Admin]);
    vec![
        Endpoint::new(__path_list_webhooks, list_webhooks, administrator),
        Endpoint::new(__path_list_deliveries, list_deliveries, administrator),
        Endpoint::new(__path_replay_deliveries, replay_deliveries, administrator),
        Endpoint::new(__path_resume_webhook, resume_webhook, administrator),
    ]
}

/// List the webhooks
///
/// Only the host's settings file defines webhooks.
#[utoipa::path(
    get, path = "/webhooks", tag = "webhooks", operation_id = "listWebhooks",
    responses((status = 200, description = "The webhooks", body = WebhookList), ProblemResponses),
)]
async fn list_webhooks(webhooks: Data<WebhookService>) -> Result<Json<WebhookList>> {
    Ok(Json(WebhookList { webhooks: convert_all(webhooks.list_statuses().await?) }))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct DeliveryPageQuery {
    state: Option<DeliveryState>,
    /// 50 by default
    #[param(value_type = Option<u32>, minimum = 1, maximum = 200)]
    limit: Option<usize>,
    /// The `next` value of the previous page
    before: Option<u64>,
}

/// List a webhook's deliveries
///
/// Successful deliveries are listed for 7 days.
#[utoipa::path(
    get, path = "/webhooks/{name}/deliveries", tag = "webhooks", operation_id = "listDeliveries",
    params(("name" = String, Path), DeliveryPageQuery),
    responses((status = 200, description = "A page", body = DeliveryPage), ProblemResponses),
)]
async fn list_deliveries(
    webhooks: Data<WebhookService>,
    request: HttpRequest,
) -> Result<Json<DeliveryPage>> {
    let webhook = resolve_webhook(&webhooks, &request)?;
    let page: DeliveryPageQuery = parse_query(&request)?;
    let page_len = PAGE_LIMITS.resolve_len(page.limit)?;
    let query = DeliveryQuery {
        state: page.state.map(Into::into),
        before_index: page.before.unwrap_or(u64::MAX),
        limit: page_len,
    };
    let deliveries = webhooks.list_deliveries(webhook, query).await?;
    let next = deliveries.get(page_len - 1).map(|last| last.index);
    Ok(Json(DeliveryPage { deliveries: convert_all(deliveries), next }))
}

/// Resend entries of the audit log
///
/// Any entry that the webhook subscribes to can be sent, even if it predates the webhook.
#[utoipa::path(
    post, path = "/webhooks/{name}/replay", tag = "webhooks", operation_id = "replayDeliveries",
    request_body = ReplayRequest, params(("name" = String, Path)),
    responses(
        (status = 200, description = "The number of queued deliveries", body = ReplayResponse),
        ProblemResponses,
    ),
)]
async fn replay_deliveries(
    webhooks: Data<WebhookService>,
    request: HttpRequest,
    payload: Payload,
) -> Result<Json<ReplayResponse>> {
    let webhook = resolve_webhook(&webhooks, &request)?;
    let ReplayRequest { from, count, only_failed } = read_json(&request, payload).await?;
    let count = count.unwrap_or(1);
    if !(1..=MAX_REPLAY_COUNT).contains(&count) {
        let detail = format!("`count` must be from 1 to {MAX_REPLAY_COUNT}, not {count}");
        return Err(Problem::new_invalid_request(detail).with_field("count"));
    }
    let range = from..from.saturating_add(count.into());
    let filter = if only_failed { ReplayFilter::OnlyFailed } else { ReplayFilter::All };
    Ok(Json(ReplayResponse {
        queued_count: webhooks.replay_entries(webhook, range, filter).await?,
    }))
}

/// Resume a webhook
///
/// This call ends the suspension that follows a 410 or a `Retry-After` from the webhook's target.
/// The host then sends the pending deliveries.
#[utoipa::path(
    post, path = "/webhooks/{name}/resume", tag = "webhooks", operation_id = "resumeWebhook",
    params(("name" = String, Path)),
    responses((status = 200, description = "The webhook", body = Webhook), ProblemResponses),
)]
async fn resume_webhook(
    webhooks: Data<WebhookService>,
    request: HttpRequest,
) -> Result<Json<Webhook>> {
    let webhook = resolve_webhook(&webhooks, &request)?;
    Ok(Json(webhooks.resume_webhook(webhook).await?.into()))
}

/// Returns the webhook that the path parameter `name` identifies.
fn resolve_webhook<'a>(
    webhooks: &'a WebhookService,
    request: &HttpRequest,
) -> Result<&'a webhooks::Webhook> {
    let webhook = webhooks.find_webhook(request.match_info().query("name"));
    webhook.ok_or_else(|| ServiceError::new_unknown_id("name", "webhook").into())
}
