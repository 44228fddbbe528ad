//! Applying the schema migrations.
//!
//! A migration of a large database can take any time, so it has no deadline. A second connection checks
//! instead that the server is still executing it.

use std::time::Duration;

use anyhow::bail;
use sqlx::{Connection, Executor, PgConnection, Result};
use tokio::time::sleep;

use super::pool::{
    Pool, QUERY_TIMEOUT, SERVER_TIMEOUTS_SQL, SESSION_LOCK_TIMEOUT_SQL, run_with_timeout,
};

const POLL_INTERVAL: Duration = Duration::from_secs(2);

/// Brings the schema up to date. Fails if the server loses the session that runs the migrations.
pub(super) async fn run_migrations(pool: &Pool) -> anyhow::Result<()> {
    let (mut connection, backend_pid) =
        run_with_timeout(QUERY_TIMEOUT, open_connection(pool)).await?;
    let migrator = sqlx::migrate!("../migrations");
    tokio::select! {
        biased;
        result = migrator.run(&mut connection) => result?,
        () = wait_until_session_is_lost(pool, backend_pid) => {
            bail!("the connection that was applying the migrations stopped responding; start the host again")
        }
    }
    Ok(run_with_timeout(QUERY_TIMEOUT, connection.close()).await?)
}

/// Returns a connection with no `statement_timeout` of the host's, and the process id of its backend.
async fn open_connection(pool: &Pool) -> Result<(PgConnection, i32)> {
    let mut connection = PgConnection::connect_with(&pool.connect_options()).await?;
    connection.execute(SERVER_TIMEOUTS_SQL).await?;
    connection.execute(SESSION_LOCK_TIMEOUT_SQL).await?;
    let query = sqlx::query_scalar("SELECT pg_backend_pid()");
    let backend_pid = query.fetch_one(&mut connection).await?;
    Ok((connection, backend_pid))
}

/// Returns once the server reports that the backend `backend_pid` is gone, or has been idle for longer than
/// [`QUERY_TIMEOUT`]. A poll that fails proves neither, and is repeated.
async fn wait_until_session_is_lost(pool: &Pool, backend_pid: i32) {
    let sql = "SELECT NOT EXISTS ( \
                   SELECT FROM pg_stat_activity WHERE pid = $1 AND application_name = current_setting('application_name') \
                   AND (state LIKE 'idle%' AND state_change < now() - $2) IS NOT TRUE)";
    loop {
        sleep(POLL_INTERVAL).await;
        let query = sqlx::query_scalar(sql).bind(backend_pid).bind(QUERY_TIMEOUT);
        if matches!(query.fetch_one(pool).await, Ok(true)) {
            return;
        }
    }
}
