//! The requests that wait for approvals or a waiting time. This daemon verifies each and stores it
//! until its window closes. The host can add to this state, but cannot revoke a rejection or a
//! terminal state, or start a waiting time early.

mod early_rejections;
mod entry;
mod host_updates;
mod no_veto;
mod outcome;
mod owner_votes;
#[cfg(test)]
mod snapshot_tests;
mod stored_request;
mod votes;

use std::{
    collections::{HashMap, HashSet},
    io,
    sync::Arc,
};

use early_rejections::EarlyRejections;
pub(crate) use entry::RequestEntry;
pub use entry::StoredSummary;
pub use host_updates::UpdateEffects;
use jiff::Timestamp;
use manyseal_charter::{Name, Request};
use manyseal_identity::RequestId;
use manyseal_policy::{LocalRequestState, PolicySet};
use no_veto::Uptime;
pub(crate) use outcome::OutcomeEvidence;
pub use owner_votes::VoteError;
pub(crate) use stored_request::StoredRequest;

use crate::Store;

pub(crate) const REQUESTS_DIRECTORY: &str = "requests";

pub struct PendingRequestStore {
    store: Store,
    charter: Arc<PolicySet>,
    entries: HashMap<RequestId, RequestEntry>,
    /// The entries whose last write failed.
    unsaved: HashSet<RequestId>,
    early_rejections: EarlyRejections,
    uptime: Uptime,
    /// The time at which the daemon was restored from a backup, if it was.
    restored_at: Option<Timestamp>,
}

fn format_file_name(id: RequestId, extension: &str) -> String {
    format!("{REQUESTS_DIRECTORY}/{id}.{extension}")
}

impl PendingRequestStore {
    pub fn open(store: Store, charter: Arc<PolicySet>, now: Timestamp) -> io::Result<Self> {
        store.create_subdirectory(REQUESTS_DIRECTORY)?;
        let restoration = store.load_restoration().map_err(io::Error::other)?;
        let mut entries = HashMap::new();
        for id in store.list_file_hashes(REQUESTS_DIRECTORY, stored_request::EXTENSION)? {
            match RequestEntry::read_file(&store, id)? {
                Some(entry) => _ = entries.insert(id, entry),
                None => StoredRequest::remove_file(&store, id)?,
            }
        }
        let mut requests = Self {
            early_rejections: EarlyRejections::from_store(store.clone())?,
            store,
            charter: charter.clone(),
            entries,
            unsaved: HashSet::new(),
            uptime: Uptime::new(now),
            restored_at: restoration.map(|restoration| restoration.restored_at),
        };
        requests.apply_charter(&charter, now);
        Ok(requests)
    }

    pub fn get_local_state(&self, id: RequestId) -> Option<LocalRequestState> {
        if let Some(entry) = self.entries.get(&id) {
            return Some(entry.to_local_state());
        }
        match self.early_rejections.get_rejections(id) {
            [] => None,
            rejections => Some(LocalRequestState {
                rejections: rejections.into(),
                ..LocalRequestState::default()
            }),
        }
    }

    pub(crate) fn get_entry(&self, id: RequestId) -> Option<&RequestEntry> {
        self.entries.get(&id)
    }

    /// Reads the body of the request `id` from disk.
    pub(crate) fn load_request(&self, id: RequestId) -> io::Result<Request> {
        Ok(StoredRequest::read_file(&self.store, id)?.request)
    }

    pub(crate) fn charter(&self) -> &Arc<PolicySet> {
        &self.charter
    }

    /// Re-evaluates every open request under `charter`. Returns the requests on which an owner has
    /// gained the right to vote.
    pub(crate) fn apply_charter(
        &mut self,
        charter: &Arc<PolicySet>,
        now: Timestamp,
    ) -> Vec<StoredSummary> {
        self.charter = charter.clone();
        let owners = self.list_owners();
        let mut summaries = Vec::new();
        for (id, entry) in self.entries.iter_mut().filter(|(_, entry)| entry.is_open(now)) {
            let updated = StoredRequest::read_file(&self.store, *id).and_then(|stored_request| {
                entry.merge_votes(charter, &stored_request, [], Vec::new(), now);
                if entry.start_veto_periods(&owners, now) {
                    summaries.push(entry.summary.clone());
                    entry.write_file(&self.store)?;
                }
                Ok(())
            });
            if let Err(error) = updated {
                tracing::error!(request = %id, %error, "cannot review a stored request");
            }
        }
        summaries
    }

    pub(crate) fn iter_open_requests(
        &self,
        now: Timestamp,
    ) -> impl Iterator<Item = &StoredSummary> {
        self.entries.values().filter(move |entry| entry.is_open(now)).map(|entry| &entry.summary)
    }

    pub fn remove_expired_entries(&mut self, now: Timestamp) {
        self.early_rejections.remove_expired_rejections(now);
        let expired = self.entries.values().filter(|entry| entry.is_past_retention(now));
        for id in Vec::from_iter(expired.map(|entry| entry.summary.id)) {
            self.remove_entry(id);
        }
    }

    /// Returns the approvers on whose workstation this daemon runs.
    fn list_owners(&self) -> Vec<Name> {
        self.charter.find_daemon_owners(self.store.identity().fingerprint()).cloned().collect()
    }

    /// Updates `entry` in memory, even if the write to disk fails. `Ok` means that it is durable.
    fn save_entry(&mut self, entry: RequestEntry) -> io::Result<()> {
        let id = entry.summary.id;
        let is_saved = !self.unsaved.contains(&id) && self.entries.get(&id) == Some(&entry);
        let saved = if is_saved { Ok(()) } else { entry.write_file(&self.store) };
        match saved {
            Ok(()) => self.unsaved.remove(&id),
            Err(_) => self.unsaved.insert(id),
        };
        self.entries.insert(id, entry);
        saved
    }

    fn remove_entry(&mut self, id: RequestId) {
        self.entries.remove(&id);
        self.unsaved.remove(&id);
        if let Err(error) = RequestEntry::remove_file(&self.store, id)
            .and(StoredRequest::remove_file(&self.store, id))
        {
            tracing::error!(request = %id, %error, "cannot remove the files of a request");
        }
    }
}
