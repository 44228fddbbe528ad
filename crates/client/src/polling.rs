//! Polls a session or a ceremony until it reaches a final state.

use std::{thread, time::Duration};

use jiff::{SignedDuration, Timestamp};
use manyseal_api::{Ceremony, Session, SessionState, WaitReason};
use manyseal_identity::JobId;
use serde::de::DeserializeOwned;

use crate::{Client, Error, Result};

/// The wait of the first request, which is short so that the caller soon learns the wait reason.
pub(crate) const INITIAL_WAIT: Duration = Duration::from_secs(1);
const POLL_WAIT: Duration = Duration::from_secs(5);
/// The time after a session's expiry for which the client continues to poll it.
const EXPIRY_GRACE_PERIOD: SignedDuration = SignedDuration::from_secs(30);

/// A session or a ceremony.
pub(crate) trait PolledResource: DeserializeOwned {
    /// The path segment between `/v1` and the resource's id.
    const COLLECTION: &str;

    fn get_progress(&self) -> Progress<'_>;
}

pub(crate) struct Progress<'a> {
    id: JobId,
    state: SessionState,
    wait_reason: Option<&'a WaitReason>,
    failure_reason: Option<&'a str>,
}

impl PolledResource for Session {
    const COLLECTION: &str = "sessions";

    fn get_progress(&self) -> Progress<'_> {
        Progress {
            id: self.id.into(),
            state: self.state,
            wait_reason: self.waiting_for.as_ref(),
            failure_reason: self.reason.as_deref(),
        }
    }
}

impl PolledResource for Ceremony {
    const COLLECTION: &str = "ceremonies";

    fn get_progress(&self) -> Progress<'_> {
        Progress {
            id: self.id.into(),
            state: self.state,
            wait_reason: self.waiting_for.as_ref(),
            failure_reason: self.reason.as_deref(),
        }
    }
}

impl Client {
    /// Polls `resource` until it is signed, and calls `on_wait` whenever its wait reason changes.
    /// Fails if it reaches another final state, or `EXPIRY_GRACE_PERIOD` after `expires_at`.
    pub(crate) fn wait_until_signed<R: PolledResource>(
        &self,
        mut resource: R,
        expires_at: Timestamp,
        mut on_wait: impl FnMut(JobId, &WaitReason),
    ) -> Result<R> {
        let mut reported_reason = None;
        loop {
            let Progress { id, state, wait_reason, failure_reason } = resource.get_progress();
            if state == SessionState::Signed {
                return Ok(resource);
            }
            if state.is_final() || Timestamp::now().duration_since(expires_at) > EXPIRY_GRACE_PERIOD
            {
                return Err(Error::Ended { id, state, reason: failure_reason.map(String::from) });
            }
            if wait_reason != reported_reason.as_ref() {
                reported_reason = wait_reason.cloned();
                if let Some(wait_reason) = wait_reason {
                    on_wait(id, wait_reason);
                }
            }
            match self.http.get_json(&format!("/v1/{}/{id}", R::COLLECTION), POLL_WAIT) {
                Ok(latest) => resource = latest,
                Err(error) if error.is_transient() => thread::sleep(INITIAL_WAIT),
                Err(error) => return Err(error),
            }
        }
    }
}
