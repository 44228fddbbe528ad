//! Webhooks.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// A webhook target from the host's settings.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Webhook {
    pub name: String,
    /// The scheme, host and port of the target's URL. The rest of the URL may be secret.
    pub origin: String,
    pub events: Vec<String>,
    pub requester: Option<String>,
    /// The number of deliveries that are still being attempted.
    #[serde(rename = "pending")]
    pub pending_count: u64,
    /// The number of deliveries that have failed permanently.
    #[serde(rename = "failed")]
    pub failed_count: u64,
    /// Present if the target has responded with status 410. Deliveries stay pending until the
    /// webhook is resumed.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub disabled_at: Option<Timestamp>,
    /// Present while deliveries are paused at the target's request, such as by `Retry-After`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub paused_until: Option<Timestamp>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Webhooks)]
pub struct WebhookList {
    pub webhooks: Vec<Webhook>,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    ToSchema,
    strum::Display,
    strum::EnumString,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum DeliveryState {
    Pending,
    Delivered,
    Failed,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Delivery {
    /// The index of the audit log entry that is the delivery's body.
    pub index: u64,
    #[serde(rename = "type")]
    pub kind: String,
    pub state: DeliveryState,
    #[serde(rename = "attempts")]
    pub attempt_count: u32,
    /// The HTTP status or the error of the last attempt.
    pub last_result: Option<String>,
    /// The time of the next attempt or, once the delivery has ended, of the last attempt.
    #[schema(value_type = String, format = DateTime)]
    pub at: Timestamp,
}

/// One page of deliveries, newest first.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Deliveries)]
pub struct DeliveryPage {
    pub deliveries: Vec<Delivery>,
    /// If present, pass this value as `before` to get the next page.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<u64>,
}

/// A range of the audit log's entries.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Replay)]
pub struct ReplayRequest {
    pub from: u64,
    /// The number of entries, up to 100,000. The default is 1.
    #[schema(minimum = 1, maximum = 100000)]
    pub count: Option<u32>,
    /// Whether to replay only the entries whose delivery has failed permanently.
    #[serde(default)]
    pub only_failed: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Replayed)]
pub struct ReplayResponse {
    #[serde(rename = "queued")]
    pub queued_count: u64,
}
