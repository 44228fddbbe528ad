//! The `[webhooks.<name>]` settings. They are the only source of a webhook's URL; no API call can set one.

use manyseal_charter::Name;
use manyseal_identity::base64;
use serde::Deserialize;
use url::Url;

const EVENT_TYPES: [&str; 24] = [
    "session.requested",
    "session.refused",
    "session.verdict",
    "session.signed",
    "session.rejected",
    "session.cancelled",
    "session.expired",
    "session.failed",
    "signature.released",
    "ceremony.proposed",
    "ceremony.completed",
    "ceremony.rejected",
    "ceremony.expired",
    "ceremony.failed",
    "charter.adopted",
    "key.retired",
    "member.accused",
    "enclave.attested",
    "token.created",
    "token.revoked",
    "cohort.created",
    "round.opened",
    "round.summed",
    "round.failed",
];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct WebhookTarget {
    pub url: WebhookUrl,
    pub secret: WebhookSecret,
    /// If empty, the webhook receives every event type.
    #[serde(default)]
    pub events: Vec<EventPattern>,
    /// If present, the webhook receives only the events of this requester's sessions.
    pub requester: Option<Name>,
}

/// An `https` URL, or an `http` URL on loopback.
#[derive(Deserialize)]
#[serde(try_from = "Url")]
pub(crate) struct WebhookUrl(pub Url);

/// The key with which deliveries are signed.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct WebhookSecret(pub Vec<u8>);

/// An event type, or a prefix of one followed by `*`.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct EventPattern(pub String);

impl TryFrom<Url> for WebhookUrl {
    type Error = &'static str;

    fn try_from(url: Url) -> Result<Self, Self::Error> {
        if url.scheme() == "https" || (url.scheme() == "http" && manyseal_api::is_loopback(&url)) {
            Ok(Self(url))
        } else {
            Err("a webhook needs an https address, or an http one on loopback")
        }
    }
}

impl TryFrom<String> for WebhookSecret {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let key = text.strip_prefix("whsec_").and_then(|encoded| base64::decode_text(encoded).ok());
        key.filter(|key| (24..=64).contains(&key.len())).map(Self).ok_or(
            "expected whsec_ and then 24 to 64 bytes in base64, as from `openssl rand -base64 32`",
        )
    }
}

impl TryFrom<String> for EventPattern {
    type Error = String;

    fn try_from(pattern: String) -> Result<Self, Self::Error> {
        let matches_any_type = match pattern.strip_suffix('*') {
            Some(prefix) => EVENT_TYPES.iter().any(|event_type| event_type.starts_with(prefix)),
            None => EVENT_TYPES.contains(&pattern.as_str()),
        };
        if matches_any_type {
            Ok(Self(pattern))
        } else {
            Err(format!("expected one of {}, or a pattern like session.*", EVENT_TYPES.join(", ")))
        }
    }
}
