//! The listeners through which the relay reports to the layers above it.
//!
//! The relay does not hold its lock while it calls a listener, except for [`ChangeListener`]. It
//! runs each returned future in a separate task on the connection's thread, so a slow query never
//! blocks a connection.

use futures_util::future::{BoxFuture, LocalBoxFuture};
use manyseal_charter::{Approval, Cosignature, Invitation, Name, NoVeto};
use manyseal_identity::{Digest, Fingerprint, Party, Passkey, RequestId, VerifyingKey};
use manyseal_threshold::{CoordinatorReport, committee::PartyEvent};
use manyseal_wire::{CheckpointUpdate, SumResponse};

use crate::store::{self, StoredKey};

/// Receives a signal whenever state that users can see has changed.
pub(crate) trait ChangeListener: Send + Sync {
    /// Must not block or lock the relay, because its caller may hold that lock.
    fn handle_change(&self);
}

/// Receives the events that concern sessions and ceremonies.
pub(crate) trait JobListener: Send + Sync {
    /// Called when a new enclave has connected.
    fn handle_enclave_connected(&self);

    /// Called when a daemon has accepted the enclave or reported its charter.
    fn handle_daemon_ready(&self);

    /// Called with the enclave's report on a P1 job.
    fn handle_report(&self, report: CoordinatorReport);

    /// Called with an event from a committee's party or a key's member. `event` is unverified.
    fn handle_party_event(&self, sender: Party, event: PartyEvent);

    /// Returns the key with `fingerprint` if a pending import names it as the owner. An owner may
    /// log in although no charter lists it.
    fn find_import_owner(&self, fingerprint: Fingerprint) -> Option<VerifyingKey>;

    /// Returns the members whose input shares for session `id` the committee holds, or `None` if
    /// signing with `key` uses no input shares.
    fn list_input_share_senders(&self, id: RequestId, key: &StoredKey) -> Option<Vec<Fingerprint>>;
}

/// Receives the votes and no-veto statements from daemons' consoles. The relay logs any error.
pub(crate) trait ApprovalListener: Send + Sync {
    fn handle_approval<'a>(
        &'a self,
        id: RequestId,
        approval: &'a Approval,
    ) -> LocalBoxFuture<'a, anyhow::Result<()>>;

    fn handle_no_veto<'a>(
        &'a self,
        id: RequestId,
        statement: &'a NoVeto,
    ) -> LocalBoxFuture<'a, anyhow::Result<()>>;
}

/// Receives the invitations that people open at daemons' consoles.
pub(crate) trait InvitationListener: Send + Sync {
    /// Looks up the invitation with `token` for the console of `daemon`, and accepts it if
    /// `passkey` is given. The relay sends the result, or the error's text, to the daemon.
    fn handle_invitation<'a>(
        &'a self,
        token: Digest,
        daemon: &'a Name,
        passkey: Option<Passkey>,
    ) -> LocalBoxFuture<'a, Result<Invitation, String>>;
}

/// Supplies the audit log's checkpoints, and receives the daemons' responses to them.
pub(crate) trait AuditLogListener: Send + Sync {
    /// Returns the log's size as this host last read it, without a query.
    fn cached_log_size(&self) -> u64;

    /// Returns the latest checkpoint with a consistency proof from size `since`, or `None` if the
    /// log is empty.
    fn get_checkpoint_update(
        &self,
        since: u64,
    ) -> BoxFuture<'_, store::Result<Option<CheckpointUpdate>>>;

    /// Called with a co-signature that the relay has requested. `cosignature` is unverified.
    fn handle_cosignature<'a>(
        &'a self,
        cosignature: &'a Cosignature,
    ) -> BoxFuture<'a, store::Result<()>>;

    /// Returns true if the latest response from `daemon` reported a fork or a rollback.
    fn has_alarm(&self, daemon: Fingerprint) -> bool;

    fn raise_alarm(&self, daemon: Fingerprint);

    fn clear_alarm(&self, daemon: Fingerprint);
}

/// Receives the replies of the nodes that assist in a private sum.
pub(crate) trait SumListener: Send + Sync {
    fn handle_sum_reply(&self, node: Party, reply: SumResponse);
}
