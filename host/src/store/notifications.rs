//! The PostgreSQL notifications that hosts exchange.
//!
//! A payload is `<topic>,<id>,<sender>`, where `<sender>` is the `application_name` of the host that caused it.

use manyseal_identity::Digest;

use super::{Result, Store};

pub(super) const CHANNEL: &str = "manyseal";

/// The schema's triggers publish most topics, so the serialised names must not change.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display, strum::EnumString)]
pub(crate) enum Topic {
    /// A host has joined or left.
    #[strum(serialize = "roster")]
    MembershipChanged,
    #[strum(serialize = "charter")]
    CharterAdded,
    #[strum(serialize = "key")]
    KeyChanged,
    /// A member of the key has been recorded as faulty or suspected.
    #[strum(serialize = "cheater")]
    FaultRecorded,
    #[strum(serialize = "tokens")]
    TokensChanged,
    #[strum(serialize = "cosignature")]
    CosignatureStored,
    #[strum(serialize = "proposal")]
    CeremonyCreated,
    #[strum(serialize = "closed")]
    CeremonyFinished,
    /// A session that requires approval has changed, or an acknowledgement of the id has been stored.
    #[strum(serialize = "case")]
    SessionChanged,
    /// Data that only the console displays has changed.
    #[strum(serialize = "page")]
    ConsoleDataChanged,
    #[strum(serialize = "ended")]
    SessionFinished,
    #[strum(serialize = "work")]
    SessionsTransferred,
    /// A host sends a barrier to itself. When it arrives, so have the notifications of all earlier commits.
    #[strum(serialize = "mark")]
    Barrier,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Notification {
    pub topic: Topic,
    /// All zeros if `topic` has no id.
    pub id: Digest,
}

impl Notification {
    /// Returns `None` if `payload` is malformed or irrelevant to the host named `receiver`. A host has applied its
    /// own changes already, and only its own barriers concern it.
    pub(super) fn parse_payload(payload: &str, receiver: &str) -> Option<Self> {
        let (topic, rest) = payload.split_once(',')?;
        let (id, sender) = rest.split_once(',')?;
        let topic = topic.parse().ok()?;
        let is_relevant = (sender == receiver) == (topic == Topic::Barrier);
        is_relevant.then(|| Self { topic, id: id.parse().unwrap_or(Digest([0; 32])) })
    }
}

impl Store {
    /// Sends `notifications` to every host, in one transaction.
    pub(crate) async fn publish_notifications(&self, notifications: &[Notification]) -> Result<()> {
        let prefixes =
            notifications.iter().map(|Notification { topic, id }| format!("{topic},{id},"));
        sqlx::query(
            "SELECT pg_notify($1, prefix || current_setting('application_name')) FROM unnest($2::text[]) AS prefix",
        )
        .bind(CHANNEL)
        .bind(Vec::from_iter(prefixes))
        .execute(&self.pool)
        .await?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn receives_peer_changes_and_only_own_barriers() {
        let id = Digest([7; 32]);
        let parse_topic = |topic, sender| {
            let notification =
                Notification::parse_payload(&format!("{topic},{id},{sender}"), "local");
            notification.map(|notification| notification.topic)
        };
        assert_eq!(parse_topic("key", "peer"), Some(Topic::KeyChanged));
        assert_eq!(parse_topic("key", "local"), None);
        assert_eq!(parse_topic("mark", "local"), Some(Topic::Barrier));
        assert_eq!(parse_topic("mark", "peer"), None);
        assert_eq!(parse_topic("unknown", "peer"), None);
    }

    #[test]
    fn parses_empty_id_as_zeros() {
        let expected = Notification { topic: Topic::CharterAdded, id: Digest([0; 32]) };
        assert_eq!(Notification::parse_payload("charter,,peer", "local"), Some(expected));
    }
}
