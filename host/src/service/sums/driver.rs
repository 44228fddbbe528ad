//! The task that advances one round through its steps, and stores its outcome.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use futures_util::future::{join_all, try_join_all};
use jiff::Timestamp;
use manyseal_sums::{
    Aggregator, Message, Protocol, ProtocolError, SignedHeader, Step, assisted::HelperCommand,
};
use tokio::time::{Instant, sleep, sleep_until};

use super::{
    ActiveRound, SumService,
    node_client::{MAX_HEADERS_PER_CALL, decode_headers},
};
use crate::{
    store::{MessageQuery, NewMessage, RoundOutcome, ScheduledStep, StepClosure},
    sync::lock,
};

/// Lets messages accumulate, so that each call to the assisting nodes carries several.
const BATCHING_DELAY: Duration = Duration::from_millis(10);
const STORE_RETRY_DELAY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub(super) struct StepTimeouts {
    pub first_step: Duration,
    pub later_steps: Duration,
}

struct RoundDriver<'a> {
    service: &'a SumService,
    round: &'a ActiveRound,
    /// The arrival cursor of the first message that has not been forwarded to the assisting nodes.
    forward_cursor: usize,
}

impl SumService {
    pub(super) async fn drive_round(
        self: Arc<Self>,
        round: Arc<ActiveRound>,
        timeouts: StepTimeouts,
    ) {
        let driver = RoundDriver { service: &self, round: &round, forward_cursor: 0 };
        let total = driver.compute_total(timeouts).await.map_err(|error| format!("{error:#}"));
        round.aggregator.lock().await.take();
        let outcome = match &total {
            Ok(total) => {
                RoundOutcome::Summed { total, proof_steps: round.cohort.get_proof_steps() }
            }
            Err(reason) => RoundOutcome::Failed { reason },
        };
        // The nodes unmask a round only once, so `total` cannot be recomputed.
        while let Err(error) = self.store.finish_round(round.row_id, outcome).await {
            tracing::error!(%error, "cannot store the outcome of a round; retrying");
            sleep(STORE_RETRY_DELAY).await;
        }
        lock(&self.active_rounds).remove(&round.id);
        round.progress.send_modify(|progress| progress.is_finished = true);
        self.site.increment_revision();
        if total.is_err() {
            let parties = round.node_parties().iter();
            join_all(
                parties.map(|&node| self.nodes.call_node(node, round.id, HelperCommand::Discard)),
            )
            .await;
        }
    }
}

impl RoundDriver<'_> {
    async fn compute_total(mut self, timeouts: StepTimeouts) -> anyhow::Result<Vec<u8>> {
        let round = self.round;
        let mut deadline = Instant::now() + timeouts.first_step;
        let (mut aggregator, contributors) = loop {
            self.collect_messages(deadline).await?;
            let mut guard = round.aggregator.lock().await;
            let aggregator = guard.as_mut().context("the round has ended")?;
            let step = aggregator.step();
            let contributors = aggregator.list_contributor_indices();
            let has_next_step = aggregator.close_step()?;
            let next_step = has_next_step.then(|| ScheduledStep {
                step: aggregator.step(),
                closes_at: Timestamp::now() + timeouts.later_steps,
            });
            let closure = StepClosure { step, accepted_senders: &contributors, next_step };
            self.service.store.close_step(round.row_id, closure).await?;
            round.progress.send_modify(|progress| progress.closed_steps.push(step));
            self.service.site.increment_revision();
            deadline = Instant::now() + timeouts.later_steps;
            if let Some(aggregator) = guard.take_if(|_| !has_next_step) {
                break (aggregator, contributors);
            }
        };
        self.forward_headers().await?;
        if round.nodes.is_some() {
            self.unmask_total(&mut aggregator, contributors).await?;
        }
        let proof = self.load_ramp_proof().await?;
        let round_id = round.id;
        Ok(tokio::task::spawn_blocking(move || aggregator.finalize_total(round_id, proof))
            .await??)
    }

    /// Returns once every expected contributor has sent its message for the current step, at `deadline`, or when
    /// the first step is closed on request.
    async fn collect_messages(&mut self, deadline: Instant) -> anyhow::Result<()> {
        let round = self.round;
        let is_first_step = round.is_in_first_step();
        while !round.aggregator.lock().await.as_ref().is_none_or(Aggregator::is_complete) {
            self.forward_headers().await?;
            tokio::select! {
                biased;
                () = sleep_until(deadline) => break,
                () = round.close_requested.notified(), if is_first_step => break,
                () = round.message_accepted.notified() => {}
            }
            if round.nodes.is_some() {
                sleep(BATCHING_DELAY).await;
            }
        }
        Ok(())
    }

    /// Sends the assisting nodes the headers of new messages. The nodes verify signatures and derive masks while
    /// the round is open, which shortens the unmasking.
    async fn forward_headers(&mut self) -> anyhow::Result<()> {
        if self.round.nodes.is_none() {
            return Ok(());
        }
        loop {
            let messages = (self.service.store)
                .list_headers_by_arrival(
                    self.round.row_id,
                    self.forward_cursor,
                    MAX_HEADERS_PER_CALL,
                )
                .await?;
            let Some(last) = messages.last() else { return Ok(()) };
            self.forward_cursor = last.next_cursor;
            self.call_all_nodes(HelperCommand::AddContributions(decode_headers(&messages)?))
                .await?;
        }
    }

    /// Removes the nodes' masks for `contributors` from the sum, and stores the masks' headers as part of the proof.
    async fn unmask_total(
        &self,
        aggregator: &mut Aggregator,
        contributors: Vec<usize>,
    ) -> anyhow::Result<()> {
        let parties = self.round.node_parties();
        let mut replies = self.call_all_nodes(HelperCommand::Close(contributors)).await?;
        for part in 0..self.round.cohort.count_parts() {
            replies = self
                .call_all_nodes(HelperCommand::from_unmask_responses(replies.iter().flatten()))
                .await?;
            let mut headers = Vec::new();
            for (&node, reply) in parties.iter().zip(&replies) {
                let header = (reply.as_ref().ok_or(ProtocolError::Malformed))
                    .and_then(|masks| aggregator.unmask_part(part, masks).map(|()| &masks.header))
                    .with_context(|| self.service.nodes.get_name(node))?;
                headers.push(header.to_bytes());
            }
            let writes = headers.iter().enumerate().map(|(node_index, header)| {
                self.service.store.save_message(NewMessage {
                    round: self.round.row_id,
                    step: Step::Masks,
                    sender: part * parties.len() + node_index,
                    header,
                    payload: &[],
                })
            });
            try_join_all(writes).await?;
        }
        Ok(())
    }

    /// Returns the messages from which a `ramp` total is interpolated, and none in the other protocols.
    async fn load_ramp_proof(&self) -> anyhow::Result<Vec<Message>> {
        let cohort = &self.round.cohort;
        let mut proof = Vec::new();
        if !matches!(cohort.protocol, Protocol::Ramp) {
            return Ok(proof);
        }
        for &step in cohort.get_proof_steps() {
            let query = MessageQuery {
                round: self.round.row_id,
                step,
                first_sender: 0,
                limit: cohort.contributors.len(),
                payload_range: 0..cohort.get_payload_shape(step).len,
            };
            for record in self.service.store.list_messages(query).await? {
                proof.push(Message {
                    header: SignedHeader::from_bytes(&record.header)?,
                    payload: record.payload.into(),
                });
            }
        }
        Ok(proof)
    }

    async fn call_all_nodes(&self, command: HelperCommand) -> anyhow::Result<Vec<Option<Message>>> {
        let parties = self.round.node_parties().iter();
        try_join_all(
            parties.map(|&node| self.service.nodes.call_node(node, self.round.id, command.clone())),
        )
        .await
    }
}
