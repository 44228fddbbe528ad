//! Streaming a round's messages and totals to clients, as length-prefixed frames.

use std::{ops::Range, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use manyseal_sums::{Cohort, Protocol, RoundId, Step, write_frame};
use tokio::time::Instant;

use super::{
    ActiveRound, SumService,
    rounds::{SummedRound, report_closed_round},
};
use crate::{
    service::{Result, ServiceError},
    store::{self, MessageQuery, RoundRowId},
};

/// The encoded length of one element of a total.
pub(super) const ELEMENT_LEN: usize = 8;
/// The approximate number of bytes that one query reads.
const PAGE_BYTES: usize = 4 << 20;
/// The header length that is assumed in sizing a page.
const ESTIMATED_HEADER_LEN: usize = 32 << 10;

pub(crate) struct StepQuery {
    pub round_id: RoundId,
    pub step: Step,
    /// The reader's index in the cohort.
    pub contributor_index: usize,
}

impl SumService {
    /// Waits up to `timeout` for the step to close, and streams its messages, each with the ciphertext for the reader.
    ///
    /// The last step closes with the round, so the steps of the proof stay readable once the round is summed.
    pub(crate) async fn stream_step_messages(
        &self,
        query: StepQuery,
        timeout: Duration,
    ) -> Result<impl Stream<Item = store::Result<Bytes>> + use<>> {
        let StepQuery { round_id, step, contributor_index } = query;
        if let Some(round) = self.find_active_round(round_id) {
            check_contributor_index(&round.cohort, contributor_index)?;
        }
        let (row_id, cohort) = match self.wait_for_step(round_id, step, timeout).await {
            Ok(round) => (round.row_id, round.cohort.clone()),
            Err(error) if error.is_conflict() => {
                let SummedRound { row_id, cohort } =
                    self.wait_for_summed_round(round_id, Duration::ZERO).await?;
                if !cohort.get_proof_steps().contains(&step) {
                    return Err(error);
                }
                (row_id, cohort.into())
            }
            Err(error) => return Err(error),
        };
        check_contributor_index(&cohort, contributor_index)?;
        let payload_len =
            if step.has_relayed_payloads() { cohort.get_payload_shape(step).len } else { 0 };
        let payload_start =
            if step.has_payload_per_recipient() { contributor_index * payload_len } else { 0 };
        Ok(self.stream_messages(row_id, step, payload_start..payload_start + payload_len))
    }

    /// Streams the sum of the masked vectors of an open `homomorphic` round, and then the vectors' headers.
    pub(crate) async fn stream_masked_total(
        &self,
        round_id: RoundId,
        timeout: Duration,
    ) -> Result<impl Stream<Item = store::Result<Bytes>> + use<>> {
        if !matches!(self.get_active_round(round_id).await?.cohort.protocol, Protocol::Homomorphic)
        {
            return Err(ServiceError::new_not_found(
                "only a `homomorphic` round has a masked total",
            ));
        }
        let round = self.wait_for_step(round_id, Step::Vector, timeout).await?;
        let total = round
            .aggregator
            .lock()
            .await
            .as_ref()
            .and_then(|aggregator| aggregator.masked_total().cloned());
        let total = total.ok_or_else(report_closed_round)?;
        let total_frame = stream::iter([Ok(encode_frame_len(total.len())), Ok(total)]);
        Ok(total_frame.chain(self.stream_messages(round.row_id, Step::Vector, 0..0)))
    }

    /// Waits up to `timeout` for the round to be summed, and streams its total and then its proof.
    pub(crate) async fn stream_outcome(
        &self,
        round_id: RoundId,
        timeout: Duration,
    ) -> Result<impl Stream<Item = store::Result<Bytes>> + use<>> {
        let SummedRound { row_id, cohort } = self.wait_for_summed_round(round_id, timeout).await?;
        let total_len = ELEMENT_LEN * cohort.length;
        let store = self.store.clone();
        let total_pages = stream::iter((0..total_len).step_by(PAGE_BYTES)).then(move |start| {
            let store = store.clone();
            async move { store.read_total(row_id, start..start + PAGE_BYTES).await }
        });
        let proof_steps = Vec::from_iter(cohort.get_proof_steps().iter().map(|&step| {
            // Masked vectors are aggregated and never stored.
            let payload_len =
                if step == Step::Vector { 0 } else { cohort.get_payload_shape(step).len };
            self.stream_messages(row_id, step, 0..payload_len)
        }));
        let total_frame = stream::iter([Ok(encode_frame_len(total_len))]).chain(total_pages);
        Ok(total_frame.chain(stream::iter(proof_steps).flatten()))
    }

    /// Returns the active round once `step` has closed. Fails with [`ServiceError::NotReady`] after `timeout`, and
    /// with [`ServiceError::Conflict`] if the round has finished.
    async fn wait_for_step(
        &self,
        round_id: RoundId,
        step: Step,
        timeout: Duration,
    ) -> Result<Arc<ActiveRound>> {
        let round = self.get_active_round(round_id).await?;
        if !round.wait_until_step_closed(step, Instant::now() + timeout).await {
            self.get_active_round(round_id).await?;
            return Err(ServiceError::NotReady("the step has not closed".into()));
        }
        Ok(round)
    }

    /// Streams two frames for each message of `step`: its header, and `payload_range` of its payload.
    fn stream_messages(
        &self,
        round: RoundRowId,
        step: Step,
        payload_range: Range<usize>,
    ) -> impl Stream<Item = store::Result<Bytes>> + use<> {
        let limit = (PAGE_BYTES / (payload_range.len() + ESTIMATED_HEADER_LEN)).max(1);
        let store = self.store.clone();
        stream::try_unfold(Some(0), move |cursor| {
            let store = store.clone();
            let payload_range = payload_range.clone();
            async move {
                let Some(first_sender) = cursor else { return Ok(None) };
                let query = MessageQuery { round, step, first_sender, limit, payload_range };
                let messages = store.list_messages(query).await?;
                let mut page = Vec::new();
                for message in &messages {
                    write_frame(&message.header, &mut page);
                    write_frame(&message.payload, &mut page);
                }
                let next_cursor = messages.get(limit - 1).map(|last| last.next_cursor);
                Ok((!page.is_empty()).then(|| (page.into(), next_cursor)))
            }
        })
    }
}

fn check_contributor_index(cohort: &Cohort, index: usize) -> Result<()> {
    if index >= cohort.contributors.len() {
        return Err(ServiceError::new_invalid_field("seat", "the cohort has no such `seat`"));
    }
    Ok(())
}

fn encode_frame_len(len: usize) -> Bytes {
    Bytes::copy_from_slice(&(len as u32).to_be_bytes())
}
