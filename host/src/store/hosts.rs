//! The hosts that share this database, and the lease that each holds on its number.

use std::{fmt, io, sync::atomic::Ordering, time::Duration};

use sqlx::{
    Executor, FromRow,
    postgres::{PgListener, PgPoolOptions},
};

use super::{
    Notification, Result, Store,
    notifications::CHANNEL,
    pool::{SERVER_TIMEOUTS_SQL, SESSION_LOCK_TIMEOUT_SQL, run_with_timeout},
};

/// How long the peers wait for a host that hangs or is partitioned from the database.
pub(crate) const LEASE_DURATION: Duration = Duration::from_secs(3);
/// The deadline for acquiring the lease, and for each renewal. It exceeds the server's idle timeout in
/// [`SESSION_LOCK_TIMEOUT_SQL`], so a host that rejoins finds the lock on its number released.
const LEASE_OPERATION_TIMEOUT: Duration = Duration::from_secs(6);
/// The first key of each host's advisory lock. The second key is the host's number.
const HOST_LOCK_NAMESPACE: i32 = 0x7365_616c;

/// Identifies a host among those that share the database.
#[derive(Clone, Copy, Debug, PartialEq, Eq, sqlx::Type)]
#[sqlx(transparent, no_pg_array)]
pub(crate) struct HostNumber(pub i32);

#[derive(FromRow)]
pub(crate) struct HostRecord {
    pub number: HostNumber,
    pub address: Option<String>,
    /// The bytes that the host last passed to [`HostLease::renew`].
    #[sqlx(rename = "bulletin")]
    pub encoded_state: Vec<u8>,
}

/// The connection that holds the advisory lock on this host's number, and that receives notifications.
///
/// Dropping it makes sqlx send `UNLISTEN` in a separate task. On an unresponsive connection, that task and its
/// socket remain until the kernel's TCP retransmission timeout.
pub(crate) struct HostLease {
    listener: PgListener,
    number: HostNumber,
    application_name: String,
    /// The state that was last written.
    encoded_state: Vec<u8>,
}

impl fmt::Display for HostNumber {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl Store {
    pub(crate) fn host_number(&self) -> HostNumber {
        HostNumber(self.host_number.load(Ordering::Relaxed))
    }

    /// Locks this host's previous number, or else the lowest free one. A restarted host therefore still owns its
    /// sessions.
    pub(crate) async fn acquire_host_lease(&self) -> Result<HostLease> {
        Ok(run_with_timeout(LEASE_OPERATION_TIMEOUT, self.lock_host_number()).await?)
    }

    async fn lock_host_number(&self) -> sqlx::Result<HostLease> {
        let pool_options = PgPoolOptions::new()
            .max_connections(1)
            .max_lifetime(None)
            .acquire_timeout(LEASE_DURATION);
        let connect_options = (*self.pool.connect_options()).clone();
        let application_name =
            connect_options.get_application_name().unwrap_or_default().to_owned();
        let mut listener =
            PgListener::connect_with(&pool_options.connect_lazy_with(connect_options)).await?;
        listener.eager_reconnect(false);
        listener.execute(SERVER_TIMEOUTS_SQL).await?;
        listener.execute(SESSION_LOCK_TIMEOUT_SQL).await?;
        listener.listen(CHANNEL).await?;

        let mut number = self.host_number();
        let mut fallback_numbers = (1..).map(HostNumber);
        while !try_lock_number(&mut listener, number).await? {
            number = fallback_numbers.next().expect("the range is unbounded");
        }
        sqlx::query("DELETE FROM hosts WHERE number = $1")
            .bind(number)
            .execute(&mut listener)
            .await?;
        self.host_number.store(number.0, Ordering::Relaxed);
        // That write reached the primary. Older connections may lead to a standby or to an unreachable server.
        self.pool.discard_connections();
        Ok(HostLease { listener, number, application_name, encoded_state: Vec::new() })
    }
}

async fn try_lock_number(listener: &mut PgListener, number: HostNumber) -> sqlx::Result<bool> {
    let query = sqlx::query_scalar("SELECT pg_try_advisory_lock($1, $2)");
    query.bind(HOST_LOCK_NAMESPACE).bind(number).fetch_one(listener).await
}

impl HostLease {
    /// Extends this lease and publishes `encoded_state`, evicts the hosts whose lock is released or whose lease
    /// has expired, and returns the remaining peers.
    pub(crate) async fn renew(&mut self, encoded_state: Vec<u8>) -> Result<Vec<HostRecord>> {
        let renewal = async {
            self.extend_lease(encoded_state).await?;
            self.evict_and_list_peers().await
        };
        Ok(run_with_timeout(LEASE_OPERATION_TIMEOUT, renewal).await?)
    }

    /// Waits for the next relevant notification. This method is cancel safe.
    pub(crate) async fn receive_notification(&mut self) -> Result<Notification> {
        loop {
            let Some(received) = self.listener.try_recv().await? else {
                return Err(sqlx::Error::Io(io::ErrorKind::ConnectionReset.into()).into());
            };
            if let Some(notification) =
                Notification::parse_payload(received.payload(), &self.application_name)
            {
                return Ok(notification);
            }
        }
    }

    async fn extend_lease(&mut self, encoded_state: Vec<u8>) -> sqlx::Result<()> {
        if encoded_state == self.encoded_state {
            let update = sqlx::query("UPDATE hosts SET expires_at = now() + $2 WHERE number = $1");
            let result =
                update.bind(self.number).bind(LEASE_DURATION).execute(&mut self.listener).await?;
            if result.rows_affected() > 0 {
                return Ok(());
            }
        }
        sqlx::query(
            "INSERT INTO hosts VALUES ($1, inet_client_addr(), $3, now() + $2) \
             ON CONFLICT (number) DO UPDATE SET bulletin = $3, expires_at = now() + $2",
        )
        .bind(self.number)
        .bind(LEASE_DURATION)
        .bind(&encoded_state)
        .execute(&mut self.listener)
        .await?;
        self.encoded_state = encoded_state;
        Ok(())
    }

    async fn evict_and_list_peers(&mut self) -> sqlx::Result<Vec<HostRecord>> {
        sqlx::query_as(
            "WITH evicted AS ( \
                 DELETE FROM hosts WHERE CASE WHEN number <> $2 \
                 THEN expires_at < now() OR pg_try_advisory_xact_lock_shared($1, number) END RETURNING number \
             ) SELECT number, host(address) AS address, bulletin FROM hosts \
             WHERE number <> $2 AND number NOT IN (SELECT number FROM evicted) ORDER BY number",
        )
        .bind(HOST_LOCK_NAMESPACE)
        .bind(self.number)
        .fetch_all(&mut self.listener)
        .await
    }
}
