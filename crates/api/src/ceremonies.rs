use jiff::Timestamp;
use manyseal_identity::{KeyId, ProposalId, base64::Base64};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{SessionState, WaitReason};

/// A key ceremony. Its `state` is `signed` once every member has signed the key's new record, or
/// the key is retired.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Ceremony {
    /// The proposal's hash.
    #[schema(value_type = String)]
    pub id: ProposalId,
    /// The proposal, with its endorsements.
    #[schema(value_type = Object)]
    pub proposal: manyseal_charter::Document,
    #[schema(pattern = "^(generate|import|reshare|retire)$")]
    pub kind: String,
    /// Whether the ceremony is a refresh that the charter's schedule triggered.
    pub scheduled: bool,
    pub epoch: u32,
    pub state: SessionState,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    #[schema(value_type = String, format = DateTime)]
    pub expires_at: Timestamp,
    /// The key's id, once the id is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub key: Option<KeyId>,
    /// The members that have stored their new share, while the ceremony is running.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stored_by: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waiting_for: Option<WaitReason>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The resulting key record, in base64.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub record: Option<Base64>,
    /// Each member's signature on `record`, in base64.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schema(value_type = Vec<String>)]
    pub certificate: Vec<Base64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Ceremonies)]
pub struct CeremonyList {
    pub ceremonies: Vec<Ceremony>,
}
