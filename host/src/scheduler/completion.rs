//! Storing the outcomes of jobs, and removing finished jobs from every backend.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use manyseal_identity::{Fingerprint, KeyId, ProposalId, RecordHash, RequestId};

use super::{
    context::Context,
    outcome::{JobOutcome, SessionSignature},
};
use crate::store::{self, FaultEvidence, ReleasedItems, SessionRecord, StoredKey, TerminalState};

const RELEASE_RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// Stores `outcome` unless session `id` is already final, and closes the session.
pub(super) async fn store_session_outcome(
    context: &Context,
    id: RequestId,
    outcome: JobOutcome<SessionSignature>,
) -> store::Result<()> {
    match outcome {
        JobOutcome::Completed(signature) => complete_session(context, id, signature).await,
        JobOutcome::Terminated(state) => terminate_session(context, id, &state).await,
    }
}

async fn complete_session(
    context: &Context,
    id: RequestId,
    SessionSignature { bytes, signers }: SessionSignature,
) -> store::Result<()> {
    let charter = context.charters.latest();
    let names = Vec::from_iter(signers.into_iter().map(|signer| charter.get_daemon_name(signer)));
    let result = context.store.complete_session(id, bytes.clone(), &names).await;
    if !matches!(result, Ok(Some(_))) {
        log_released_signatures(context, id, ReleasedItems::All, bytes);
    }
    close_session(context, id, result?);
    Ok(())
}

pub(super) async fn terminate_session(
    context: &Context,
    id: RequestId,
    state: &TerminalState,
) -> store::Result<()> {
    close_session(context, id, context.store.terminate_session(id, state).await?);
    Ok(())
}

/// Removes session `id`, whose final state is in the database, and wakes its waiters. `session` is
/// given if this host stored that state.
pub(super) fn close_session(context: &Context, id: RequestId, session: Option<SessionRecord>) {
    if let Some(session) = &session {
        notify_subscribers(context, session);
        context.cluster.publish_session_finished(id);
        context.queue_limits.decrement_stored_count(session.key_id);
    }
    remove_committee_job(context, id);
    context.p1.lock().mark_ended(id);
    context.waiters.wake_waiters(id.into(), session);
}

/// Notifies the consoles and the daemons, which show only sessions that require approval.
pub(super) fn notify_subscribers(context: &Context, session: &SessionRecord) {
    if session.requires_approval() {
        context.relay.notify_change();
        context.relay.notify_session_changed(session.id);
    }
}

/// Makes the committee of session `id`, if there is one, erase the session's input shares.
pub(super) fn remove_committee_job(context: &Context, id: RequestId) {
    let mut connections = context.relay.lock();
    let mut state = context.committees.lock();
    if state.cancel_job(id, &mut connections) && state.needs_refill() {
        context.committees.wake();
    }
}

/// Removes ceremony `id`, whose final state is in the database, and wakes its waiters.
pub(super) fn close_ceremony(context: &Context, id: ProposalId) {
    let mut connections = context.relay.lock();
    context.ceremonies.lock().cancel_job(id, &mut connections);
    drop(connections);
    context.waiters.wake_waiters(id.into(), None);
    context.relay.notify_change();
    context.ceremonies.wake();
}

/// Closes the ceremony `ceremony_id`, which has given `key_id` a new record or has retired it.
pub(super) async fn close_key_ceremony(
    context: &Context,
    key_id: KeyId,
    ceremony_id: ProposalId,
) -> store::Result<()> {
    close_ceremony(context, ceremony_id);
    replace_key(context, key_id, context.store.get_key(key_id).await?.as_ref());
    Ok(())
}

/// Discards the pool and the input shares of key `id`, which are bound to its previous record.
/// `key` is its current state.
pub(super) fn replace_key(context: &Context, id: KeyId, key: Option<&Arc<StoredKey>>) {
    let charter_hash = context.charters.latest().hash();
    let mut connections = context.relay.lock();
    context.committees.lock().replace_key(id, key, &mut connections, charter_hash);
    context.committees.wake();
}

/// Stores that `member` of the key with `record_hash` sent an invalid share.
pub(super) async fn record_fault(
    context: &Context,
    record_hash: RecordHash,
    member: Fingerprint,
    evidence: FaultEvidence,
) {
    let signer = context.charters.latest().get_daemon_name(member);
    let message = match evidence {
        FaultEvidence::Proven => "a signer is proven to have sent an invalid share",
        FaultEvidence::Suspected => "a signer is suspected of sending an invalid share",
    };
    tracing::error!(signer, record = %record_hash, "{message}");
    if let Err(error) = context.store.record_fault(record_hash, member, evidence).await {
        tracing::error!(signer, %error, "cannot store a fault report");
    }
}

/// Adds to the audit log the `signatures` that no `session.signed` event covers: the items of a
/// committee's batch, which arrive one at a time, and any signature that arrives after its session
/// has ended. No party sends them again, so a task retries until the database has them.
pub(super) fn log_released_signatures(
    context: &Context,
    id: RequestId,
    items: ReleasedItems,
    signatures: Bytes,
) {
    let store = context.store.clone();
    tokio::spawn(async move {
        while let Err(error) = store.insert_released_signatures(id, &signatures, items).await {
            tracing::warn!(session = %id, %error, "cannot log a released signature; retrying");
            tokio::time::sleep(RELEASE_RETRY_INTERVAL).await;
        }
    });
}
