//! Reading keys, with the availability of their members and committees.

mod republication;

use std::sync::Arc;

use manyseal_charter::Document;
use manyseal_identity::{KeyId, Party, base64::Base64};

use super::{Result, ServiceError};
use crate::{
    scheduler::Scheduler,
    store::{CharterChain, Store, StoredKey},
};

const PAGE_LEN: usize = 200;

pub(crate) struct KeyService {
    pub store: Arc<Store>,
    pub charters: Arc<CharterChain>,
    pub scheduler: Arc<Scheduler>,
}

/// One page of keys, ordered by id.
pub(crate) struct KeyPage {
    pub keys: Vec<StoredKey>,
    /// The id of the last key, if the page is full.
    pub next_cursor: Option<KeyId>,
}

/// A key with the proof of its record and the current state of its parties.
pub(crate) struct KeyReport {
    pub key: Arc<StoredKey>,
    /// The latest proposal that the administrators endorsed for the key.
    pub proposal: Document,
    /// Each member's signature on the key record.
    pub certificate: Vec<Base64>,
    pub members: Vec<MemberStatus>,
    pub committee: Vec<PartyStatus>,
    /// The approximate number of precomputed signatures, if the key has a committee.
    pub ready_signature_count: Option<usize>,
    /// The names of the daemons that have not acknowledged the record or the retirement.
    pub unacknowledged_daemons: Vec<String>,
}

pub(crate) struct PartyStatus {
    pub name: String,
    pub is_available: bool,
}

pub(crate) struct MemberStatus {
    pub party: PartyStatus,
    pub is_faulty: bool,
    pub is_suspected: bool,
}

impl KeyService {
    /// Returns the page of keys whose ids follow `after`.
    pub(crate) async fn list_keys(&self, after: Option<KeyId>) -> Result<KeyPage> {
        let keys = self.store.list_keys(after, PAGE_LEN).await?;
        let next_cursor = keys.get(PAGE_LEN - 1).map(|last| last.id);
        Ok(KeyPage { keys, next_cursor })
    }

    pub(crate) async fn describe_key(&self, id: KeyId) -> Result<KeyReport> {
        let build_not_found_error = || ServiceError::new_unknown_id("key", "key");
        let key = self.store.get_key(id).await?.ok_or_else(build_not_found_error)?;
        let unacknowledged_daemons = self.store.list_unacknowledged_daemons(id).await?;
        let endorsed_ceremony =
            self.store.get_ceremony(key.endorsed_by).await?.ok_or_else(build_not_found_error)?;
        let certificate = self.store.get_certificate(&key).await?;

        let charter = self.charters.latest();
        let get_party_status = |party| PartyStatus {
            name: charter.get_party_name(party),
            is_available: self.scheduler.is_party_available(party, &key),
        };
        let members = key.record.members.iter().map(|member| MemberStatus {
            party: get_party_status(Party::Daemon(member.key)),
            is_faulty: key.faulty_members.contains(&member.key),
            is_suspected: key.suspected_members.contains(&member.key),
        });
        let committee =
            key.record.scheme.committee().into_iter().flat_map(|committee| committee.to_parties());
        Ok(KeyReport {
            proposal: endorsed_ceremony.document,
            certificate,
            members: members.collect(),
            committee: committee.map(get_party_status).collect(),
            ready_signature_count: self.scheduler.count_ready_signatures(&key),
            unacknowledged_daemons: unacknowledged_daemons
                .into_iter()
                .map(|daemon| charter.get_daemon_name(daemon))
                .collect(),
            key,
        })
    }
}
