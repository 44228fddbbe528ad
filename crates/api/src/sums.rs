//! Private sums.

use jiff::Timestamp;
use manyseal_identity::{CohortId, KeyId};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct CohortSummary {
    /// The cohort's hash, which contributors pin.
    #[schema(value_type = String)]
    pub id: CohortId,
    pub name: String,
    /// `assisted`, `ramp` or `homomorphic`.
    pub protocol: String,
    #[serde(rename = "contributors")]
    pub contributor_count: u32,
    /// The minimum number of contributors to a sum.
    pub minimum: u32,
    /// The number of values in each vector.
    pub length: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Cohorts)]
pub struct CohortList {
    pub cohorts: Vec<CohortSummary>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = NewRound)]
pub struct OpenRoundRequest {
    /// The round's number. The default is the next unused number. An explicit number makes the
    /// request idempotent.
    #[schema(minimum = 1, maximum = 2147483647)]
    pub number: Option<u32>,
    /// The period in which contributors may join, in seconds. The default is 300.
    #[schema(minimum = 1, maximum = 86400)]
    pub window_seconds: Option<u32>,
    /// The timeout of each later step, in seconds, for contributors that have dropped out. The
    /// default is 60.
    #[schema(minimum = 1, maximum = 86400)]
    pub step_seconds: Option<u32>,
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
pub enum RoundState {
    Open,
    Summed,
    Failed,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Round {
    pub cohort: CohortSummary,
    pub number: u32,
    pub state: RoundState,
    /// The current step, or the step at which the round ended.
    pub step: String,
    /// The number of contributors that have completed `step`.
    #[serde(rename = "posted")]
    pub posted_count: u32,
    /// The round's assisting nodes.
    pub nodes: Vec<String>,
    #[schema(value_type = String, format = DateTime)]
    pub opened_at: Timestamp,
    /// The deadline of `step`. The step ends earlier if all contributors complete it.
    #[schema(value_type = String, format = DateTime)]
    pub closes_at: Timestamp,
    /// The reason why the round failed.
    pub reason: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Rounds)]
pub struct RoundList {
    pub rounds: Vec<Round>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = NewAudit)]
pub struct TotalAuditRequest {
    /// The id of the key that will sign the total.
    #[schema(value_type = String, pattern = "^[0-9a-fA-F]{64}$")]
    pub key: KeyId,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[schema(as = Audited)]
pub struct TotalAuditResponse {
    /// The key's members that have checked the proof.
    pub checked_by: Vec<String>,
    /// For each other member, the reason why it has not checked the proof.
    pub problems: Vec<String>,
}
