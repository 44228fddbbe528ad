//! API tokens and their scopes.

use std::{collections::BTreeSet, num::NonZeroU16};

use jiff::Timestamp;
use manyseal_charter::Name;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    ToSchema,
    strum::Display,
    strum::EnumString,
    strum::VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Scope {
    /// Open, read and cancel one requester's sessions.
    Sign,
    /// Read the sessions that wait for approval, and submit votes.
    Approve,
    /// Read every session, and the audit log.
    Audit,
    /// Read the status and the metrics.
    Monitor,
    /// Submit charters and ceremonies, cancel any session, and manage tokens and webhooks.
    Admin,
    /// Contribute to the private sums of any cohort whose hash the caller knows, and read their
    /// totals.
    Contribute,
    /// Register and list cohorts, open and close rounds, and request the verification of totals.
    #[serde(rename = "convene")]
    #[strum(serialize = "convene")]
    ManageSums,
}

/// The permissions that a token has at the host. The signers still verify every signature.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Grant)]
pub struct TokenGrant {
    /// The token's name. A name is never reused, so that the audit log stays unambiguous.
    #[schema(value_type = String, pattern = "^[A-Za-z0-9._@-]{1,64}$")]
    pub name: Name,
    #[schema(min_items = 1)]
    pub scopes: BTreeSet<Scope>,
    /// The requester whose sessions the token may open and read. Required with the scope `sign`,
    /// and not allowed without that scope.
    #[schema(value_type = Option<String>, pattern = "^[A-Za-z0-9._@-]{1,64}$")]
    pub requester: Option<Name>,
    /// The maximum number of requests per second to each host. The default is the host's
    /// `rate_limit`.
    #[schema(value_type = Option<u16>, minimum = 1, maximum = 65535)]
    pub rate_limit: Option<NonZeroU16>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub expires_at: Option<Timestamp>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Token {
    pub grant: TokenGrant,
    pub revoked: bool,
    /// The bearer token, present only in the response that creates it. The host stores only its
    /// hash.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Tokens)]
pub struct TokenList {
    pub tokens: Vec<Token>,
}
