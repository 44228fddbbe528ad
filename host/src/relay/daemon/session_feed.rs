//! Sending a daemon the sessions that wait for approvals or for a waiting time. The daemon needs
//! them to show them to its owner, to measure waiting times by its own clock, and to store and
//! acknowledge a veto or a cancellation.

use std::{
    cell::RefCell,
    collections::{HashMap, HashSet, VecDeque},
    convert::Infallible,
};

use jiff::Timestamp;
use manyseal_charter::StoredChange;
use manyseal_identity::{Digest, Fingerprint, RequestId};
use manyseal_wire::{
    FinalState, HEARTBEAT_INTERVAL, HostToDaemon, InputShareProgress, PendingRequest,
    ReceivedApproval, SignedBody, TerminalState,
};
use tokio::{sync::mpsc, time::sleep};

use crate::{
    relay::{RelayError, RelayServer, SessionChange},
    store::{self, JobState, RequestBytes, SessionDetails, SessionRecord, StoredKey},
};

const MAX_QUEUED_OUTCOME_QUERIES: usize = 64;

/// The state that the reader of a daemon's connection shares with the connection's feed.
pub(super) struct FeedHandle {
    /// The subjects of the acknowledgements that the host has requested. Other acknowledgements
    /// are dropped, so that no daemon can overload the database.
    expected_acknowledgements: RefCell<HashSet<Digest>>,
    outcome_queries: mpsc::Sender<RequestId>,
}

/// Sends session updates on one connection.
pub(super) struct SessionFeed<'a> {
    server: &'a RelayServer,
    daemon: Fingerprint,
    sink: actix_ws::Session,
    handle: &'a FeedHandle,
    /// The sessions whose request bytes have been sent on this connection.
    sent_sessions: HashMap<RequestId, SentSession>,
    /// The sessions to send while no change is pending.
    backlog: VecDeque<RequestId>,
}

struct SentSession {
    expires_at: Timestamp,
    /// The daemons whose acknowledgements have been sent on this connection.
    acknowledged_by: HashSet<Fingerprint>,
}

/// The reason why a daemon receives a session's updates.
#[derive(Clone, Copy, PartialEq)]
enum Subscriber {
    /// The daemon has an owner who is an approver, so it also receives the evidence of an outcome.
    ApproverConsole,
    /// The daemon has no such owner, and is a member or a party of the session's key.
    KeyParticipant,
}

impl FeedHandle {
    /// Also returns the receiver to pass to [`SessionFeed::send_updates`].
    pub(super) fn new() -> (Self, mpsc::Receiver<RequestId>) {
        let (outcome_queries, receiver) = mpsc::channel(MAX_QUEUED_OUTCOME_QUERIES);
        (Self { expected_acknowledgements: RefCell::default(), outcome_queries }, receiver)
    }

    pub(super) fn expect_acknowledgement(&self, subject: Digest) {
        self.expected_acknowledgements.borrow_mut().insert(subject);
    }

    /// Returns true once for each expected `subject`.
    pub(super) fn take_expected_acknowledgement(&self, subject: Digest) -> bool {
        self.expected_acknowledgements.borrow_mut().remove(&subject)
    }

    /// Makes the feed send session `id`. If the queue is full, the daemon repeats its query later.
    pub(super) fn query_outcome(&self, id: RequestId) {
        self.outcome_queries.try_send(id).ok();
    }
}

impl<'a> SessionFeed<'a> {
    pub(super) fn new(
        server: &'a RelayServer,
        daemon: Fingerprint,
        sink: actix_ws::Session,
        handle: &'a FeedHandle,
    ) -> Self {
        let sent_sessions = HashMap::new();
        Self { server, daemon, sink, handle, sent_sessions, backlog: VecDeque::new() }
    }

    /// Sends updates until the connection fails. A session is read only when the socket has
    /// capacity for it, so a slow daemon costs no memory.
    pub(super) async fn send_updates(
        mut self,
        mut outcome_queries: mpsc::Receiver<RequestId>,
    ) -> Result<Infallible, RelayError> {
        let mut changes = self.server.relay.session_changes.subscribe();
        let mut change = SessionChange::All;
        loop {
            change = match self.apply_change(change).await {
                Ok(())
                    if changes.is_empty()
                        && let Some(id) = self.backlog.pop_front() =>
                {
                    SessionChange::One(id)
                }
                Ok(()) => tokio::select! {
                    change = changes.recv() => change.unwrap_or(SessionChange::All),
                    Some(id) = outcome_queries.recv() => SessionChange::One(id),
                },
                Err(RelayError::Store(_)) => {
                    sleep(HEARTBEAT_INTERVAL).await;
                    SessionChange::All
                }
                Err(error) => return Err(error),
            };
        }
    }

    /// Sends one session, or refills the backlog with all sessions.
    async fn apply_change(&mut self, change: SessionChange) -> Result<(), RelayError> {
        self.wait_for_latest_charter().await;
        let now = Timestamp::now();
        let SessionChange::One(id) = change else {
            self.backlog = self.server.store.list_sessions_for_daemons(now).await?.into();
            return Ok(());
        };
        if self.backlog.is_empty() {
            self.sent_sessions.retain(|_, sent| now < sent.expires_at);
        }
        let Some(update) = self.build_update(id).await? else { return Ok(()) };
        for part in manyseal_wire::encode_fragments(&update, HostToDaemon::PendingRequests) {
            self.sink.binary(part).await?;
        }
        Ok(())
    }

    /// Under an outdated charter, the daemon would refuse a new requester's request, whose bytes
    /// are sent only once.
    async fn wait_for_latest_charter(&self) {
        let RelayServer { relay, charters, .. } = self.server;
        while relay.lock().get_charter_hash(self.daemon) != Some(charters.latest().hash()) {
            sleep(HEARTBEAT_INTERVAL / 20).await;
        }
    }

    /// Returns `None` if session `id` does not exist, or if the daemon is no [`Subscriber`] of it.
    async fn build_update(&mut self, id: RequestId) -> store::Result<Option<PendingRequest>> {
        let store = &self.server.store;
        let charter = self.server.charters.latest();
        let Some(details) = store.get_session_details(id, RequestBytes::Omit).await? else {
            return Ok(None);
        };
        let SessionDetails { session, approvals, no_vetoes, .. } = details;
        let Some(key) = store.get_key(session.key_id).await? else { return Ok(None) };
        let subscriber = if charter.find_daemon_owners(self.daemon).next().is_some() {
            Subscriber::ApproverConsole
        } else if key.record.includes_daemon(self.daemon) {
            Subscriber::KeyParticipant
        } else {
            return Ok(None);
        };

        let is_admissible =
            session.state() != JobState::Signed && Timestamp::now() < session.expires_at;
        let request = if is_admissible && !self.sent_sessions.contains_key(&id) {
            let details = store.get_session_details(id, RequestBytes::Include).await?;
            details.map(|details| SignedBody {
                body: details.body,
                signature: details.request_signature,
            })
        } else {
            None
        };
        let terminal_state = self.build_terminal_state(&session, &key, subscriber).await?;

        let sent = self.sent_sessions.entry(id).or_insert_with(|| SentSession {
            expires_at: session.expires_at,
            acknowledged_by: HashSet::new(),
        });
        let acknowledgements = terminal_state.iter().flat_map(|state| &state.acknowledgements);
        sent.acknowledged_by.extend(acknowledgements.map(|acknowledgement| acknowledgement.daemon));
        let share_senders = self.server.jobs.list_input_share_senders(id, &key);
        Ok(Some(PendingRequest {
            id,
            request,
            policy: key.record.policy.clone(),
            created_at: session.created_at,
            approvals: approvals
                .into_iter()
                .map(|(approval, received_at)| ReceivedApproval { approval, received_at })
                .collect(),
            no_vetoes,
            input_shares: share_senders
                .map(|senders| InputShareProgress { threshold: key.record.threshold, senders }),
            terminal_state,
        }))
    }

    /// Returns `None` while `session` is open.
    async fn build_terminal_state(
        &self,
        session: &SessionRecord,
        key: &StoredKey,
        subscriber: Subscriber,
    ) -> store::Result<Option<TerminalState>> {
        let final_state = match session.state() {
            JobState::Pending => return Ok(None),
            JobState::Signed => FinalState::Signed,
            JobState::Rejected => FinalState::Rejected,
            JobState::Cancelled => FinalState::Cancelled,
            JobState::Expired => FinalState::Expired,
            JobState::Failed => FinalState::Failed,
        };
        let store = &self.server.store;
        let includes_evidence = subscriber == Subscriber::ApproverConsole;
        let mut state = TerminalState {
            reason: session.reason().map(String::from),
            ..TerminalState::new(final_state)
        };
        if session.state() == JobState::Signed && includes_evidence {
            let signature_len = key.record.level.signature_len();
            state.first_signature =
                store.get_first_signature(session.id, signature_len).await?.map(Into::into);
            state.record = key.encoded_record.clone();
        }
        if session.is_cancelled_or_vetoed() {
            let subject = session.id.to_digest();
            let change = StoredChange::Cancellation {
                request: session.id,
                record: key.record.compute_hash(),
            };
            let mut stored = store.list_acknowledgements(subject).await?;
            stored.retain(|acknowledgement| acknowledgement.change == change);
            state.needs_acknowledgement = key.record.includes_daemon(self.daemon)
                && stored.iter().all(|acknowledgement| acknowledgement.daemon != self.daemon);
            if state.needs_acknowledgement {
                self.handle.expect_acknowledgement(subject);
            }
            if includes_evidence {
                if let Some(sent) = self.sent_sessions.get(&session.id) {
                    stored.retain(|stored| !sent.acknowledged_by.contains(&stored.daemon));
                }
                state.acknowledgements = stored;
            }
            state.record = key.encoded_record.clone();
        }
        Ok(Some(state))
    }
}
