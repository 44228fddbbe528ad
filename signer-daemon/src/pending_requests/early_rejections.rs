//! Rejections by this daemon's owners of requests that the daemon does not hold as open.
//!
//! Without these, a host could withhold a request until the owner has tried to reject it, and only
//! then deliver the request to start the veto period.

use std::{collections::HashMap, io};

use jiff::{SignedDuration, Timestamp};
use manyseal_charter::Approval;
use manyseal_identity::RequestId;
use serde::{Deserialize, Serialize};

use super::{REQUESTS_DIRECTORY, format_file_name};
use crate::Store;

pub(super) const EXTENSION: &str = "rejections";
/// The request's window is unknown, so this is far longer than any window.
const RETENTION: SignedDuration = SignedDuration::from_hours(30 * 24);

/// The contents of the file `requests/<id>.rejections`.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct StoredRejections {
    stored_at: Timestamp,
    rejections: Vec<Approval>,
}

pub(super) struct EarlyRejections {
    store: Store,
    by_request: HashMap<RequestId, StoredRejections>,
}

impl EarlyRejections {
    pub(super) fn from_store(store: Store) -> io::Result<Self> {
        let mut by_request = HashMap::new();
        for request in store.list_file_hashes(REQUESTS_DIRECTORY, EXTENSION)? {
            if let Some(json) = store.read_file(&format_file_name(request, EXTENSION))? {
                by_request.insert(request, serde_json::from_slice(&json)?);
            }
        }
        Ok(Self { store, by_request })
    }

    pub(super) fn get_rejections(&self, request: RequestId) -> &[Approval] {
        self.by_request.get(&request).map_or(&[], |stored| &stored.rejections)
    }

    /// Stores `rejection` durably, replacing an earlier one by the same approver. The caller must
    /// have verified `rejection`.
    pub(super) fn add_rejection(
        &mut self,
        request: RequestId,
        rejection: Approval,
        now: Timestamp,
    ) -> io::Result<()> {
        let stored = self.by_request.entry(request).or_default();
        stored.stored_at = now;
        stored.rejections.retain(|earlier| earlier.approver != rejection.approver);
        stored.rejections.push(rejection);
        self.store.replace_file(&format_file_name(request, EXTENSION), &serde_json::to_vec(stored)?)
    }

    pub(super) fn remove_expired_rejections(&mut self, now: Timestamp) {
        let is_expired = |_: &RequestId, stored: &mut StoredRejections| {
            now.duration_since(stored.stored_at) > RETENTION
        };
        for (request, _) in self.by_request.extract_if(is_expired) {
            if let Err(error) = self.store.remove_file(&format_file_name(request, EXTENSION)) {
                tracing::error!(%request, %error, "cannot remove an expired rejection");
            }
        }
    }
}
