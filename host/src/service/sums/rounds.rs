//! Opening, reading and closing rounds.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use manyseal_identity::CohortId;
use manyseal_sums::{
    Aggregator, Cohort, RoundId,
    assisted::{MAX_OPEN_ROUNDS, MAX_WINDOW},
};
use tokio::time::{Instant, sleep_until};

use super::{ActiveRound, SumService, driver::StepTimeouts};
use crate::{
    service::{Result, ServiceError},
    store::{self, RoundOutcome, RoundRecord, RoundRowId, RoundState, ScheduledStep},
    sync::lock,
};

const DEFAULT_WINDOW_SECONDS: u32 = 300;
const DEFAULT_STEP_SECONDS: u32 = 60;
/// How often a waiting request reads a round that another host owns.
const POLL_INTERVAL: Duration = Duration::from_millis(250);

pub(crate) struct RoundOptions {
    /// Defaults to the cohort's highest round number plus one.
    pub number: Option<u32>,
    /// The timeout of the first step, in which contributors join.
    pub window_seconds: Option<u32>,
    /// The timeout of each later step.
    pub step_seconds: Option<u32>,
}

pub(super) struct SummedRound {
    pub row_id: RoundRowId,
    pub cohort: Cohort,
}

impl SumService {
    /// Opens a round at this host. If the cohort has a round of that number already, returns it unchanged.
    pub(crate) async fn open_round(
        self: &Arc<Self>,
        cohort_id: CohortId,
        options: RoundOptions,
    ) -> Result<RoundRecord> {
        let timeouts = StepTimeouts {
            first_step: validate_timeout(
                "window_seconds",
                options.window_seconds.unwrap_or(DEFAULT_WINDOW_SECONDS),
            )?,
            later_steps: validate_timeout(
                "step_seconds",
                options.step_seconds.unwrap_or(DEFAULT_STEP_SECONDS),
            )?,
        };
        let cohort = Arc::new(self.get_cohort(cohort_id).await?);
        let _open_guard = self.open_lock.lock().await;
        let latest = self.store.list_cohort_rounds(cohort.hash(), u32::MAX, 1).await?.pop();
        let number = options.number.unwrap_or(latest.map_or(0, |round| round.number) + 1);
        if !(1..=i32::MAX as u32).contains(&number) {
            return Err(ServiceError::new_invalid_field("number", "`number` is from 1 to 2³¹ − 1"));
        }
        let id = RoundId { cohort: cohort.hash(), number };
        if let Some(existing) = self.store.get_round(id).await? {
            return Ok(existing);
        }
        if lock(&self.active_rounds).len() >= MAX_OPEN_ROUNDS {
            let message = format!(
                "{MAX_OPEN_ROUNDS} rounds are open at this host; try again when one has ended"
            );
            return Err(ServiceError::LimitExceeded {
                field: None,
                message,
                limit: MAX_OPEN_ROUNDS,
            });
        }

        let nodes = self.select_nodes(&cohort, id).await?;
        let node_names = Vec::from_iter(
            nodes.iter().flat_map(|nodes| &nodes.parties).map(|&node| self.nodes.get_name(node)),
        );
        let aggregator = Aggregator::new(cohort.clone());
        let first_step = ScheduledStep {
            step: aggregator.step(),
            closes_at: Timestamp::now() + timeouts.first_step,
        };
        if let Some(row_id) = self.store.insert_round(id, first_step, &node_names).await? {
            let round = Arc::new(ActiveRound {
                id,
                row_id,
                cohort,
                nodes,
                aggregator: Some(aggregator).into(),
                progress: Default::default(),
                message_accepted: Default::default(),
                close_requested: Default::default(),
            });
            lock(&self.active_rounds).insert(id, round.clone());
            tokio::spawn(self.clone().drive_round(round, timeouts));
            self.site.increment_revision();
        }
        self.get_round(id).await
    }

    /// Closes the first step, so that no further contributor can join. Fails while fewer than the cohort's minimum
    /// have joined, and changes nothing after the first step.
    pub(crate) async fn close_round(&self, id: RoundId) -> Result<()> {
        if self.get_round(id).await?.state == RoundState::Summed {
            return Ok(());
        }
        let round = self.get_active_round(id).await?;
        if let Some(aggregator) = round.aggregator.lock().await.as_ref()
            && round.is_in_first_step()
        {
            aggregator.check_quorum()?;
            round.close_requested.notify_one();
        }
        Ok(())
    }

    /// Returns the round once it has finished, or after `timeout`.
    pub(crate) async fn wait_for_round(
        &self,
        id: RoundId,
        timeout: Duration,
    ) -> Result<RoundRecord> {
        let deadline = Instant::now() + timeout;
        loop {
            match self.find_active_round(id) {
                Some(round) => round.wait_until_finished(deadline).await,
                None => self.fail_orphaned_rounds().await?,
            }
            let record = self.get_round(id).await?;
            if record.state != RoundState::Open || Instant::now() >= deadline {
                return Ok(record);
            }
            sleep_until(deadline.min(Instant::now() + POLL_INTERVAL)).await;
        }
    }

    /// Returns up to `limit` of the cohort's rounds below `before_number`, in descending order of number.
    pub(crate) async fn list_rounds(
        &self,
        cohort_id: CohortId,
        before_number: u32,
        limit: usize,
    ) -> Result<Vec<RoundRecord>> {
        let cohort = self.get_cohort(cohort_id).await?;
        self.fail_orphaned_rounds().await?;
        Ok(self.store.list_cohort_rounds(cohort.hash(), before_number, limit).await?)
    }

    /// Returns a page of the rounds of all cohorts, newest first.
    pub(crate) async fn list_latest_rounds(
        &self,
        offset: usize,
        limit: usize,
    ) -> Result<Vec<RoundRecord>> {
        self.fail_orphaned_rounds().await?;
        Ok(self.store.list_latest_rounds(offset, limit).await?)
    }

    /// Returns the encoded roster of an open `assisted` round.
    pub(crate) async fn get_roster(&self, id: RoundId) -> Result<Vec<u8>> {
        let round = self.get_active_round(id).await?;
        let node_list = round
            .node_list()
            .ok_or_else(|| ServiceError::new_not_found("only an `assisted` round has nodes"))?;
        Ok(node_list.to_bytes())
    }

    pub(super) async fn get_round(&self, id: RoundId) -> Result<RoundRecord> {
        self.store
            .get_round(id)
            .await?
            .ok_or_else(|| ServiceError::new_unknown_id("round", "round of this cohort"))
    }

    /// Returns the round if it is open at this host. Otherwise the error reports its stored state.
    pub(super) async fn get_active_round(&self, id: RoundId) -> Result<Arc<ActiveRound>> {
        if let Some(round) = self.find_active_round(id) {
            return Ok(round);
        }
        let record = self.wait_for_round(id, Duration::ZERO).await?;
        Err(match record.state {
            RoundState::Open => ServiceError::Unavailable("the round is at another host".into()),
            RoundState::Summed => ServiceError::new_conflict("the round has been summed"),
            RoundState::Failed => report_failed_round(record),
        })
    }

    /// Fails with [`ServiceError::NotReady`] if the round is still open after `timeout`.
    pub(super) async fn wait_for_summed_round(
        &self,
        id: RoundId,
        timeout: Duration,
    ) -> Result<SummedRound> {
        let record = self.wait_for_round(id, timeout).await?;
        match record.state {
            RoundState::Open => Err(ServiceError::NotReady("the round is still open".into())),
            RoundState::Summed => {
                Ok(SummedRound { row_id: record.row_id, cohort: self.get_cohort(id.cohort).await? })
            }
            RoundState::Failed => Err(report_failed_round(record)),
        }
    }

    /// Fails the open rounds whose running sum was lost when their host's process exited.
    async fn fail_orphaned_rounds(&self) -> store::Result<()> {
        // A round that is being opened is in the database before it is in `active_rounds`.
        let Ok(_open_guard) = self.open_lock.try_lock() else { return Ok(()) };
        for candidate in self.store.list_orphan_candidates().await? {
            if self.find_active_round(candidate.round_id()).is_none() {
                self.store
                    .finish_round(
                        candidate.row_id,
                        RoundOutcome::Failed { reason: "the round's host stopped" },
                    )
                    .await?;
                self.site.increment_revision();
            }
        }
        Ok(())
    }
}

fn validate_timeout(field: &'static str, seconds: u32) -> Result<Duration> {
    let timeout = Duration::from_secs(seconds.into());
    let max_timeout = MAX_WINDOW.unsigned_abs();
    if timeout.is_zero() || timeout > max_timeout {
        return Err(ServiceError::new_invalid_field(
            field,
            format!("`{field}` is from 1 to {}", max_timeout.as_secs()),
        ));
    }
    Ok(timeout)
}

fn report_failed_round(record: RoundRecord) -> ServiceError {
    ServiceError::new_conflict(format!(
        "the round has failed: {}",
        record.reason.unwrap_or_default()
    ))
}

/// Returns the error for a round whose last step has closed, and whose outcome is not stored yet.
pub(super) fn report_closed_round() -> ServiceError {
    ServiceError::new_conflict("the round has closed")
}
