//! Sending a total's proof to a key's members, which sign only totals that they have verified.

use std::time::Duration;

use futures_util::future::join_all;
use manyseal_identity::{KeyId, Party};
use manyseal_sums::{ProtocolError, RoundId, Step, assisted::HelperCommand};

use super::{
    SumService,
    downloads::ELEMENT_LEN,
    node_client::{MAX_HEADERS_PER_CALL, decode_headers},
    rounds::SummedRound,
};
use crate::{
    service::{Result, ServiceError},
    store::MessageQuery,
};

#[derive(Default)]
pub(crate) struct AuditReport {
    /// The names of the members that have verified the proof.
    pub verified_by: Vec<String>,
    /// For each other member, its name and the reason.
    pub failures: Vec<String>,
}

impl SumService {
    /// Sends the proof of a summed `assisted` round to each connected member of `key_id`.
    pub(crate) async fn audit_total(
        &self,
        round_id: RoundId,
        key_id: KeyId,
    ) -> Result<AuditReport> {
        let round = self.wait_for_summed_round(round_id, Duration::ZERO).await?;
        let key = self
            .store
            .get_key(key_id)
            .await?
            .ok_or_else(|| ServiceError::new_unknown_id("key", "key"))?;
        if !round.cohort.as_assisted().is_some_and(|assisted| assisted.has_proof) {
            return Err(ProtocolError::NoProof.into());
        }
        let _audit_guard = self.audit_lock.lock().await;
        let (connected, offline): (Vec<_>, Vec<_>) = key
            .record
            .members
            .iter()
            .map(|member| member.key)
            .partition(|&member| self.nodes.is_connected(member));
        let transfers = connected
            .iter()
            .map(|&member| self.send_proof(Party::Daemon(member), round_id, &round));
        let results = join_all(transfers).await;

        let get_name = |member| self.nodes.get_name(Party::Daemon(member));
        let mut report = AuditReport::default();
        for (member, result) in connected.into_iter().zip(results) {
            match result {
                Ok(()) => report.verified_by.push(get_name(member)),
                Err(error) => report.failures.push(format!("{error:#}")),
            }
        }
        report.failures.extend(
            offline.into_iter().map(|member| format!("{}: the node is offline", get_name(member))),
        );
        Ok(report)
    }

    /// Sends the cohort, the contributors' commitments, and then each part of the total with the nodes' masks for it.
    async fn send_proof(
        &self,
        member: Party,
        round_id: RoundId,
        round: &SummedRound,
    ) -> anyhow::Result<()> {
        let SummedRound { row_id, cohort } = round;
        let call_member = |command| self.nodes.call_node(member, round_id, command);
        let list_headers = |step, first_sender, limit| {
            self.store.list_messages(MessageQuery {
                round: *row_id,
                step,
                first_sender,
                limit,
                payload_range: 0..0,
            })
        };
        call_member(HelperCommand::BeginVerification(cohort.to_json().into())).await?;
        let mut first_sender = 0;
        loop {
            let commitments =
                list_headers(Step::Vector, first_sender, MAX_HEADERS_PER_CALL).await?;
            let Some(last) = commitments.last() else { break };
            first_sender = last.next_cursor;
            call_member(HelperCommand::VerifyContributions(decode_headers(&commitments)?)).await?;
        }
        let node_count =
            cohort.as_assisted().map_or(0, |assisted| assisted.get_required_node_count());
        for part in 0..cohort.count_parts() {
            let elements = cohort.get_part_range(part);
            let total = self
                .store
                .read_total(*row_id, ELEMENT_LEN * elements.start..ELEMENT_LEN * elements.end)
                .await?;
            let masks = list_headers(Step::Masks, part * node_count, node_count).await?;
            call_member(HelperCommand::VerifyPart { total, headers: decode_headers(&masks)? })
                .await?;
        }
        Ok(())
    }
}
