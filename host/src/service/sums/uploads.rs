//! Receiving contributors' messages.

use std::sync::Arc;

use bytes::Bytes;
use manyseal_sums::{Message, ProtocolError, RoundId, VerifiedContribution};
use tokio::task::{JoinError, spawn_blocking};

use super::{ActiveRound, SumService, rounds::report_closed_round};
use crate::{
    service::{Result, ServiceError},
    store::NewMessage,
};

/// The total size of the messages that are received concurrently. A longer message takes the whole budget.
pub(super) const UPLOAD_BUDGET_MIB: usize = 128;

impl SumService {
    /// Reads, verifies and aggregates one message. Submitting the same message again changes nothing.
    ///
    /// `read_body` is called with the cohort's length limit once the upload budget allows. It must return `None` if
    /// the body exceeds that limit.
    pub(crate) async fn submit_message<E: From<ServiceError>>(
        self: &Arc<Self>,
        round_id: RoundId,
        content_length: Option<usize>,
        read_body: impl AsyncFnOnce(usize) -> Result<Option<Bytes>, E>,
    ) -> Result<(), E> {
        let round = self.get_active_round(round_id).await;
        let limit = match &round {
            Ok(round) => round.cohort.compute_max_message_len(),
            Err(_) => self.get_cohort(round_id.cohort).await?.compute_max_message_len(),
        };
        let size_mib = content_length.unwrap_or(limit).min(limit).div_ceil(1 << 20);
        let _permit = self.upload_budget.acquire_many(size_mib.min(UPLOAD_BUDGET_MIB) as u32).await;
        let body = read_body(limit).await?.ok_or_else(|| ServiceError::TooLarge {
            message: format!("a post of this cohort is limited to {limit} bytes"),
            limit,
        })?;
        Ok(self.process_message(round_id, round, body).await?)
    }

    /// `round` is the result of the lookup. It may be an error, because a retry must succeed after the round has
    /// finished.
    async fn process_message(
        self: &Arc<Self>,
        round_id: RoundId,
        round: Result<Arc<ActiveRound>>,
        mut body: Bytes,
    ) -> Result<()> {
        let message = Message::decode_next(&mut body)?;
        if !body.is_empty() {
            return Err(ProtocolError::Malformed.into());
        }
        let step = message.header.step;
        let header = message.header.to_bytes();
        let result = match round {
            // A separate task, so that a client's disconnect cannot leave the message stored but not aggregated.
            Ok(round) => tokio::spawn(self.clone().aggregate_message(round, message))
                .await
                .map_err(report_task_failure)?,
            Err(error) => Err(error),
        };
        match result {
            // The response to an earlier submission of this message may have been lost.
            Err(error) if error.is_conflict() => {
                let row_id = self.get_round(round_id).await?.row_id;
                if self.store.has_message(row_id, step, &header).await? {
                    Ok(())
                } else {
                    Err(error)
                }
            }
            result => result,
        }
    }

    async fn aggregate_message(
        self: Arc<Self>,
        round: Arc<ActiveRound>,
        message: Message,
    ) -> Result<()> {
        let verification = spawn_blocking({
            let round = round.clone();
            move || {
                VerifiedContribution::verify_message(
                    &round.cohort,
                    round.id,
                    round.node_list(),
                    message,
                )
            }
        });
        let contribution = verification.await.map_err(report_task_failure)??;
        let mut guard = round.aggregator.lock().await;
        let aggregator = guard.as_mut().ok_or_else(report_closed_round)?;
        if let Some(admission) = aggregator.admit_contribution(&contribution)? {
            let header = &contribution.message.header;
            let record = NewMessage {
                round: round.row_id,
                step: header.step,
                sender: contribution.contributor_index,
                header: &header.to_bytes(),
                payload: contribution.get_payload_to_store(),
            };
            self.store.save_message(record).await?;
            admission.commit();
            round.message_accepted.notify_one();
            self.site.increment_revision();
        }
        Ok(())
    }
}

fn report_task_failure(error: JoinError) -> ServiceError {
    ServiceError::Unavailable(error.to_string())
}
