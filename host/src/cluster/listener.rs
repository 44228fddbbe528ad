//! The interface through which the cluster layer calls the layers above it.

use std::collections::BTreeMap;

use manyseal_identity::{JobId, KeyId, ProposalId, RequestId};

use super::{JobStatus, Presence};
use crate::store::{self, Subscription};

/// A change that a lease renewal has detected.
#[derive(Clone, Copy, Debug)]
pub(crate) enum MembershipEvent {
    /// A peer has joined or left.
    PeersChanged,
    /// The members that have responded to a peer's job have changed.
    PeerJobProgressed,
    /// This host has reconnected to the database under another number.
    HostNumberChanged,
}

/// A change that another host has made, or may have made.
#[derive(Clone, Copy, Debug)]
pub(crate) enum ClusterEvent {
    CharterAdded,
    /// The key has a new record or is retired. The listener must invalidate its cache entry.
    KeyChanged(KeyId),
    TokensChanged,
    CosignatureStored,
    CeremonyCreated,
    CeremonyFinished(ProposalId),
    /// A session that requires approval has changed, or has a new acknowledgement.
    SessionChanged(RequestId),
    SessionFinished(RequestId),
    /// Sessions may have been reassigned to this host.
    SessionsTransferred,
    /// Data that only the console displays has changed.
    ConsoleDataChanged,
    /// Jobs may have finished without a notification, so the listener must query those that it awaits.
    JobPollDue,
}

/// The synchronous methods run on the task that renews the lease, and must not block.
pub(crate) trait ClusterListener: Send + Sync + 'static {
    fn get_presence(&self) -> Presence;

    fn list_job_statuses(&self) -> BTreeMap<JobId, JobStatus>;

    fn list_subscriptions(&self) -> Vec<Subscription>;

    fn handle_membership_event(&self, event: MembershipEvent);

    /// Events are handled one at a time, in commit order. After an error the cluster discards its queued events and
    /// resynchronises, so handling an event must be idempotent.
    fn handle_event(&self, event: ClusterEvent) -> impl Future<Output = store::Result<()>> + Send;
}
