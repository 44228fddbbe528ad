//! The storage layer: all of the host's SQL, and the records that it reads and writes.
//!
//! Every write is atomic, and is durable before its method returns. This layer imports no other.

mod acknowledgements;
mod amendments;
mod attestation;
mod audit_log;
mod ceremonies;
mod charters;
mod columns;
mod cosignatures;
mod deliveries;
mod error;
mod hosts;
mod invitations;
mod job_state;
mod key_cache;
mod key_transitions;
mod keys;
mod leases;
mod migration;
mod notifications;
mod pairings;
mod pool;
mod sessions;
mod sums;
mod suspensions;
mod tokens;

use std::sync::{Arc, Mutex, atomic::AtomicI32};

use sqlx::postgres::PgConnectOptions;

pub(crate) use self::{
    acknowledgements::PendingAcknowledgement,
    attestation::CollateralRecord,
    audit_log::MAX_EVENTS_PER_APPEND,
    ceremonies::{CeremonyRecord, DueRefresh, RefreshQuery},
    charters::CharterChain,
    deliveries::{
        AttemptOutcome, DeliveryQuery, DeliveryRecord, DeliveryState, LeasedDelivery, ReplayFilter,
        Subscription,
    },
    error::{Result, StoreError},
    hosts::{HostLease, HostNumber, HostRecord, LEASE_DURATION},
    invitations::AcceptedInvitation,
    job_state::{JobState, TerminalState},
    key_transitions::CeremonyCompletion,
    keys::{FaultEvidence, StoredKey},
    leases::SessionTransfer,
    notifications::{Notification, Topic},
    pairings::PairingRecord,
    sessions::{
        InboxFilter, NewSession, PolicyEvaluation, ReadySession, ReadySessionQuery, ReleasedItems,
        RequestBytes, SessionCursor, SessionDetails, SessionFilter, SessionLock, SessionPhase,
        SessionRecord, SessionSummary, SessionUpdate,
    },
    sums::{
        CohortRecord, MessageQuery, MessageRecord, NewMessage, RoundOutcome, RoundRecord,
        RoundRowId, RoundState, ScheduledStep, StepClosure,
    },
    suspensions::Suspension,
    tokens::{TokenFilter, TokenRecord},
};
use self::{
    key_cache::KeyCache,
    pool::{FailoverSignal, Pool},
    sessions::{GroupCommitter, SessionCompletion, SessionInsert},
};

const MAX_CONNECTIONS: u32 = 12;
const MAX_GROUP_COMMIT_CONNECTIONS: u32 = 4;

/// The planner settings for group commits. Planning each statement would cost more than executing it, and a
/// generic plan that was made while the table was empty must still use the index.
const GROUP_COMMIT_PLANNER_SQL: &str = "SET plan_cache_mode = force_generic_plan; \
    SET enable_seqscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off";

pub(crate) struct Store {
    pool: Pool,
    session_inserts: Arc<GroupCommitter<SessionInsert>>,
    session_completions: Arc<GroupCommitter<SessionCompletion>>,
    key_cache: Mutex<KeyCache>,
    host_number: AtomicI32,
}

impl Store {
    /// Connects to the database, and applies the pending migrations.
    pub(crate) async fn open(options: PgConnectOptions) -> anyhow::Result<Self> {
        // Notifications carry this name, by which a host recognises those that its own writes caused.
        let application_name = format!("manyseal-{:016x}", rand::random::<u64>());
        let options = options.application_name(&application_name);
        let failover = FailoverSignal::new();
        let pool = Pool::new(options.clone(), MAX_CONNECTIONS, "", failover.clone());
        migration::run_migrations(&pool).await?;

        let group_commit_pool =
            Pool::new(options, MAX_GROUP_COMMIT_CONNECTIONS, GROUP_COMMIT_PLANNER_SQL, failover);
        Ok(Self {
            pool,
            session_inserts: GroupCommitter::new(group_commit_pool.clone()),
            session_completions: GroupCommitter::new(group_commit_pool),
            key_cache: Mutex::default(),
            host_number: AtomicI32::new(1),
        })
    }

    /// Returns true while one of this host's writes may still commit although its caller has received an error.
    pub(crate) fn has_in_doubt_write(&self) -> bool {
        self.pool.has_recently_lost_reply()
    }

    /// Waits for the running queries, and refuses later ones.
    pub(crate) async fn close(&self) {
        self.pool.close().await;
    }
}
