//! The connection pool, which gives every query a deadline.
//!
//! sqlx sets no TCP keepalive and no timeout on a query or a ping, so a connection that a failover has
//! left unresponsive would block its caller forever. These types never expose an sqlx connection: a query can run only
//! through their [`Executor`] implementations, which apply the deadline.

mod executor;

use std::{
    io, mem,
    ops::{Deref, DerefMut},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use futures_util::FutureExt;
use sqlx::{
    Connection as _, Executor, PgConnection, PgPool, Postgres, Result,
    pool::{PoolConnection, PoolConnectionMetadata},
    postgres::{PgConnectOptions, PgPoolOptions},
};
use tokio::{runtime::Handle, sync::watch, time::timeout};

use crate::sync::lock;

/// The deadline of an ordinary query. It bounds the time to recover from a silent failover.
pub(super) const QUERY_TIMEOUT: Duration = Duration::from_secs(8);
/// The deadline of a query that runs through [`Pool::with_bulk_timeout`].
const BULK_QUERY_TIMEOUT: Duration = Duration::from_secs(120);
/// The server cancels a slow statement this long before the deadline, so that only an unresponsive
/// connection reaches the deadline.
const STATEMENT_TIMEOUT_MARGIN: Duration = Duration::from_secs(1);
const PING_TIMEOUT: Duration = Duration::from_secs(1);
const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(3);
/// A connection that has been idle for at least this long is pinged before it is used.
pub(super) const PING_AFTER_IDLE: Duration = Duration::from_secs(1);
/// The SQLSTATE of a write on a primary that has been demoted to a standby.
const READ_ONLY_SQL_TRANSACTION: &str = "25006";

/// Makes the server end a session whose client has hung or become unreachable, which releases that session's locks.
pub(super) const SERVER_TIMEOUTS_SQL: &str = "SET idle_in_transaction_session_timeout = '5s'; \
     SET tcp_user_timeout = '10s'; SET tcp_keepalives_idle = 5; SET tcp_keepalives_interval = 1";

/// For a session outside the pool that holds an advisory lock and is never idle for long. PostgreSQL 13 lacks
/// the setting, which then matches no row.
pub(super) const SESSION_LOCK_TIMEOUT_SQL: &str =
    "SELECT set_config(name, '5s', false) FROM pg_settings WHERE name = 'idle_session_timeout'";

/// Overrides `synchronous_commit = off`, set now or later, under which the server would acknowledge a commit
/// before flushing it and break the API's durability guarantee. Any stricter setting is kept.
const DURABILITY_SQL: &str = "SELECT set_config('synchronous_commit', \
     replace(current_setting('synchronous_commit'), 'off', 'on'), false)";

/// The time at which a failover was last detected, shared by all pools of one database. Connections that are older
/// are discarded instead of reused.
#[derive(Clone, Debug)]
pub(super) struct FailoverSignal {
    detected_at: watch::Sender<Instant>,
    /// When a query last failed without a reply from the server, which may have committed it all the same.
    reply_lost_at: Arc<Mutex<Option<Instant>>>,
}

#[derive(Clone, Debug)]
pub(super) struct Pool {
    connections: PgPool,
    failover: FailoverSignal,
    query_timeout: Duration,
}

#[derive(Debug)]
pub(super) struct Connection {
    inner: PoolConnection<Postgres>,
    deadline: Deadline,
    is_in_transaction: bool,
}

/// Enforces the timeout on the queries of one connection.
#[derive(Debug)]
struct Deadline {
    query_timeout: Duration,
    failover: FailoverSignal,
    /// Subscribed when the connection was acquired.
    failover_receiver: watch::Receiver<Instant>,
    /// True if the connection must be closed without a round trip, and not returned to the pool.
    is_broken: bool,
}

/// Returns its connection to the pool when it is dropped. The field is `None` only during that drop.
pub(super) struct PooledConnection(Option<Connection>);

/// Rolls back if it is dropped before [`Self::commit`].
pub(super) struct Transaction(PooledConnection);

/// Runs `operation`, and fails with [`io::ErrorKind::TimedOut`] if it takes longer than `limit`.
pub(super) async fn run_with_timeout<T>(
    limit: Duration,
    operation: impl Future<Output = Result<T>>,
) -> Result<T> {
    timeout(limit, operation).await.unwrap_or_else(|_| {
        let message = format!("no response within {limit:?}");
        Err(io::Error::new(io::ErrorKind::TimedOut, message).into())
    })
}

impl FailoverSignal {
    pub(super) fn new() -> Self {
        Self { detected_at: watch::Sender::new(Instant::now()), reply_lost_at: Arc::default() }
    }

    /// Discards the existing connections, and fails the queries that are running on them.
    fn cancel_queries(&self) {
        self.detected_at.send_replace(Instant::now());
    }

    /// Discards the existing connections, but lets their running queries finish.
    fn discard_connections(&self) {
        self.detected_at.send_if_modified(|time| {
            *time = Instant::now();
            false
        });
    }

    fn is_stale(&self, connection: &PoolConnectionMetadata) -> bool {
        connection.age > self.detected_at.borrow().elapsed()
    }
}

impl Pool {
    /// Connects lazily. Each new connection first runs the statements in `session_sql`.
    pub(super) fn new(
        options: PgConnectOptions,
        max_connections: u32,
        session_sql: &'static str,
        failover: FailoverSignal,
    ) -> Self {
        let acquire_failover = failover.clone();
        let connections = PgPoolOptions::new()
            .max_connections(max_connections)
            // It also bounds connecting, `after_connect` and `before_acquire`.
            .acquire_timeout(ACQUIRE_TIMEOUT)
            .test_before_acquire(false)
            .before_acquire(move |connection, metadata| {
                let is_stale = acquire_failover.is_stale(&metadata);
                Box::pin(async move {
                    Ok(!is_stale
                        && (metadata.idle_for < PING_AFTER_IDLE
                            || run_with_timeout(PING_TIMEOUT, connection.ping()).await.is_ok()))
                })
            })
            .after_connect(move |connection, _| {
                Box::pin(async move {
                    connection.execute(DURABILITY_SQL).await?;
                    connection.execute(SERVER_TIMEOUTS_SQL).await?;
                    set_statement_timeout(connection, QUERY_TIMEOUT).await?;
                    connection.execute(session_sql).await.map(drop)
                })
            })
            .connect_lazy_with(options);
        Self { connections, failover, query_timeout: QUERY_TIMEOUT }
    }

    /// Returns a handle to the same connections for queries that move or delete up to hundreds of megabytes.
    /// A failover ends these as early as any other query, because the background tasks detect it.
    pub(super) fn with_bulk_timeout(&self) -> Self {
        Self { query_timeout: BULK_QUERY_TIMEOUT, ..self.clone() }
    }

    /// Makes every pool of this database open new connections, because the existing ones may lead to a former
    /// primary.
    pub(super) fn discard_connections(&self) {
        self.failover.discard_connections();
    }

    /// Returns true if a query has lost its reply so recently that the server could still be executing it.
    pub(super) fn has_recently_lost_reply(&self) -> bool {
        lock(&self.failover.reply_lost_at).is_some_and(|at| at.elapsed() < QUERY_TIMEOUT)
    }

    pub(super) fn connect_options(&self) -> Arc<PgConnectOptions> {
        self.connections.connect_options()
    }

    pub(super) async fn acquire(&self) -> Result<PooledConnection> {
        let inner = self.connections.acquire().await?;
        let deadline = Deadline {
            query_timeout: self.query_timeout,
            failover: self.failover.clone(),
            failover_receiver: self.failover.detected_at.subscribe(),
            is_broken: false,
        };
        let mut connection =
            PooledConnection(Some(Connection { inner, deadline, is_in_transaction: false }));
        if self.query_timeout != QUERY_TIMEOUT {
            let Connection { inner, deadline, .. } = &mut *connection;
            deadline.run_query(set_statement_timeout(inner, self.query_timeout)).await?;
        }
        Ok(connection)
    }

    pub(super) async fn begin(&self) -> Result<Transaction> {
        let mut connection = self.acquire().await?;
        // Set first, so that a caller that is cancelled during `BEGIN` also rolls back.
        connection.is_in_transaction = true;
        connection.execute("BEGIN").await?;
        Ok(Transaction(connection))
    }

    /// Waits for the running queries, and refuses later ones.
    pub(super) async fn close(&self) {
        self.connections.close().await;
    }
}

async fn set_statement_timeout(
    connection: &mut PgConnection,
    query_timeout: Duration,
) -> Result<()> {
    let milliseconds = (query_timeout - STATEMENT_TIMEOUT_MARGIN).as_millis().to_string();
    let query = sqlx::query("SELECT set_config('statement_timeout', $1, false)");
    query.bind(milliseconds).execute(connection).await.map(drop)
}

impl Deadline {
    /// Runs `query` until it completes, it times out, or another connection detects a failover.
    async fn run_query<T>(&mut self, query: impl Future<Output = Result<T>>) -> Result<T> {
        let result = tokio::select! {
            biased;
            result = run_with_timeout(self.query_timeout, query) => result,
            _ = self.failover_receiver.changed() => {
                let message = "cancelled, because another connection has detected a database failure";
                Err(io::Error::new(io::ErrorKind::ConnectionAborted, message).into())
            }
        };
        match &result {
            Err(sqlx::Error::Io(error)) => {
                self.is_broken = true;
                *lock(&self.failover.reply_lost_at) = Some(Instant::now());
                if error.kind() == io::ErrorKind::TimedOut {
                    self.failover.cancel_queries();
                }
            }
            Err(sqlx::Error::Database(error))
                if error.code().as_deref() == Some(READ_ONLY_SQL_TRANSACTION) =>
            {
                self.failover.discard_connections();
            }
            _ => {}
        }
        result
    }
}

impl Connection {
    fn needs_reset(&self) -> bool {
        self.is_in_transaction || self.deadline.query_timeout != QUERY_TIMEOUT
    }

    /// Rolls back an open transaction, and restores the ordinary `statement_timeout`.
    async fn reset(&mut self) -> Result<()> {
        if mem::take(&mut self.is_in_transaction) {
            self.inner.execute("ROLLBACK").await?;
        }
        if mem::replace(&mut self.deadline.query_timeout, QUERY_TIMEOUT) != QUERY_TIMEOUT {
            set_statement_timeout(&mut self.inner, QUERY_TIMEOUT).await?;
        }
        Ok(())
    }
}

impl Drop for PooledConnection {
    fn drop(&mut self) {
        let Some(mut connection) = self.0.take() else { return };
        match Handle::try_current().ok().filter(|_| !connection.deadline.is_broken) {
            None => drop(connection.inner.detach()),
            Some(runtime) if connection.needs_reset() => {
                // It counts as broken until the reset succeeds, also if the task never runs.
                connection.deadline.is_broken = true;
                let mut connection = Self(Some(connection));
                runtime.spawn(async move {
                    let result = run_with_timeout(PING_TIMEOUT, connection.reset()).await;
                    connection.deadline.is_broken = result.is_err();
                });
            }
            Some(runtime) => {
                // A connection would otherwise keep buffers as large as the largest row that it has carried.
                connection.inner.shrink_buffers();
                // sqlx's own `Drop` spawns this future, which pings, with no timeout. Cancelling the future
                // closes the connection and frees its slot in the pool.
                let release = connection.inner.return_to_pool();
                runtime.spawn(run_with_timeout(PING_TIMEOUT, release.map(Ok)));
            }
        }
    }
}

impl Deref for PooledConnection {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        self.0.as_ref().expect("only `drop` takes the connection")
    }
}

impl DerefMut for PooledConnection {
    fn deref_mut(&mut self) -> &mut Connection {
        self.0.as_mut().expect("only `drop` takes the connection")
    }
}

impl Transaction {
    pub(super) async fn commit(mut self) -> Result<()> {
        self.execute("COMMIT").await?;
        self.is_in_transaction = false;
        Ok(())
    }
}

impl Deref for Transaction {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.0
    }
}

impl DerefMut for Transaction {
    fn deref_mut(&mut self) -> &mut Connection {
        &mut self.0
    }
}
