//! Group commit: the writes that arrive while a statement is running share the next statement.

use std::{
    collections::{HashMap, VecDeque},
    mem,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use manyseal_identity::RequestId;
use sqlx::{Postgres, postgres::PgArguments, query::QueryAs};
use tokio::{sync::oneshot, time::sleep};

use super::SessionRecord;
use crate::{
    store::{
        HostNumber, Result, StoreError,
        pool::{PING_AFTER_IDLE, Pool, PooledConnection},
    },
    sync::lock,
};

/// A group takes no further writes once their payloads total this many bytes.
const MAX_GROUP_BYTES: usize = 1 << 20;
/// A group of at least this many writes indicates that more are arriving.
const LINGER_THRESHOLD: usize = 6;
/// How long the next group then waits for them.
const LINGER_DURATION: Duration = Duration::from_millis(4);

pub(super) type SessionQuery<'a> = QueryAs<'a, Postgres, SessionRecord, PgArguments>;
type ResultSender = oneshot::Sender<Result<Option<SessionRecord>>>;

/// A write to one session's row.
pub(in crate::store) trait SessionWrite: Sized + Send + Sync + 'static {
    fn session_id(&self) -> RequestId;

    /// The key by which a group is sorted. Two hosts that lock rows in the same order cannot deadlock.
    fn lock_order_key(&self) -> impl Ord;

    fn payload_len(&self) -> usize;

    /// Builds the statement that applies `writes` and returns the sessions that it changed.
    fn build_query(writes: &[Self], host_number: HostNumber) -> SessionQuery<'_>;
}

pub(in crate::store) struct GroupCommitter<W> {
    pool: Pool,
    state: Mutex<CommitterState<W>>,
}

struct CommitterState<W> {
    queue: VecDeque<(W, ResultSender)>,
    /// True while a task runs [`GroupCommitter::drain_queue`].
    is_draining: bool,
    /// Retained between statements, because returning it to the pool would cost a round trip each time.
    idle_connection: Option<IdleConnection>,
}

struct IdleConnection {
    connection: PooledConnection,
    last_used_at: Instant,
}

impl<W: SessionWrite> GroupCommitter<W> {
    pub(in crate::store) fn new(pool: Pool) -> Arc<Self> {
        let state =
            CommitterState { queue: VecDeque::new(), is_draining: false, idle_connection: None };
        Arc::new(Self { pool, state: state.into() })
    }

    /// Returns the changed session once `write` has committed, or `None` if it changed no row.
    pub(super) async fn commit_write(
        self: &Arc<Self>,
        write: W,
        host_number: HostNumber,
    ) -> Result<Option<SessionRecord>> {
        let (sender, receiver) = oneshot::channel();
        let was_draining = {
            let mut state = lock(&self.state);
            state.queue.push_back((write, sender));
            mem::replace(&mut state.is_draining, true)
        };
        if !was_draining {
            // A separate task, so that cancelling one caller does not cancel the other callers' writes.
            tokio::spawn(self.clone().drain_queue(host_number));
        }
        receiver.await.unwrap_or_else(|_| Err(sqlx::Error::WorkerCrashed.into()))
    }

    async fn drain_queue(self: Arc<Self>, host_number: HostNumber) {
        while let Some((writes, senders)) = self.take_group() {
            match self.execute_group(&writes, host_number).await {
                Ok(sessions) => {
                    let mut sessions: HashMap<_, _> =
                        sessions.into_iter().map(|session| (session.id, session)).collect();
                    for (write, sender) in writes.iter().zip(senders) {
                        sender.send(Ok(sessions.remove(&write.session_id()))).ok();
                    }
                }
                Err(error) => {
                    // One invalid write fails its whole group, and the other writes can succeed in a later one.
                    let error = if writes.len() > 1 {
                        StoreError::Retryable(error.into())
                    } else {
                        error.into()
                    };
                    for sender in senders {
                        sender.send(Err(error.clone())).ok();
                    }
                }
            }
            if writes.len() >= LINGER_THRESHOLD {
                sleep(LINGER_DURATION).await;
            }
        }
    }

    /// Dequeues the next group, in lock order. If the queue is empty, clears `is_draining` and returns `None`.
    fn take_group(&self) -> Option<(Vec<W>, Vec<ResultSender>)> {
        let mut state = lock(&self.state);
        let mut group = Vec::new();
        let mut group_bytes = 0;
        while group_bytes < MAX_GROUP_BYTES
            && let Some((write, sender)) = state.queue.pop_front()
        {
            group_bytes += write.payload_len();
            group.push((write, sender));
        }
        group.sort_by(|(left, _), (right, _)| left.lock_order_key().cmp(&right.lock_order_key()));
        state.is_draining = !group.is_empty();
        state.is_draining.then(|| group.into_iter().unzip())
    }

    async fn execute_group(
        &self,
        writes: &[W],
        host_number: HostNumber,
    ) -> sqlx::Result<Vec<SessionRecord>> {
        let idle_connection = lock(&self.state).idle_connection.take();
        let mut connection =
            match idle_connection.filter(|idle| idle.last_used_at.elapsed() < PING_AFTER_IDLE) {
                Some(idle) => idle.connection,
                None => self.pool.acquire().await?,
            };
        let sessions = W::build_query(writes, host_number).fetch_all(&mut *connection).await?;
        lock(&self.state).idle_connection =
            Some(IdleConnection { connection, last_used_at: Instant::now() });
        Ok(sessions)
    }
}
