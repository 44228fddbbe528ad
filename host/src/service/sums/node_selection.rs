//! Selecting the assisting nodes of a new round.

use anyhow::{Context, anyhow};
use bytes::Bytes;
use jiff::Timestamp;
use manyseal_attestation::{Binding, Evidence};
use manyseal_identity::{Digest, Party};
use manyseal_sums::{
    Cohort, NoiseMode, RoundId,
    assisted::{HelperCommand, NodeList},
};
use rand::seq::SliceRandom;

use super::{SumService, active_round::AssistingNodes};
use crate::service::{Result, ServiceError};

impl SumService {
    /// Opens `round_id` at as many nodes as the cohort requires: the enclave if it passes the cohort's attestation
    /// policy, and then connected daemons in random order. Returns `None` unless the protocol is `assisted`.
    pub(super) async fn select_nodes(
        &self,
        cohort: &Cohort,
        round_id: RoundId,
    ) -> Result<Option<AssistingNodes>> {
        let Some(assisted) = cohort.as_assisted() else { return Ok(None) };
        let evidence = match self.attest_enclave(cohort).await {
            Err(error) if cohort.has_noise(NoiseMode::Central) => {
                return Err(ServiceError::Unavailable(format!(
                    "the cohort's noise needs the enclave: {error:#}"
                )));
            }
            result => result.ok(),
        };
        let connected_daemons =
            assisted.daemons.values().copied().filter(|&daemon| self.nodes.is_connected(daemon));
        let mut candidates = Vec::from_iter(connected_daemons.map(Party::Daemon));
        candidates.shuffle(&mut rand::rng());
        if evidence.is_some() {
            candidates.insert(0, Party::Enclave);
        }

        let cohort_json = Bytes::from(cohort.to_json());
        let required_count = assisted.get_required_node_count();
        let mut selected = Vec::new();
        for node in candidates {
            if selected.len() >= required_count {
                break;
            }
            if let Ok(Some(key_message)) =
                self.nodes.call_node(node, round_id, HelperCommand::Open(cohort_json.clone())).await
            {
                selected.push((key_message.header, node));
            }
        }
        if selected.len() < required_count {
            let enclave = assisted.enclave.as_ref().map(|_| Party::Enclave);
            let listed_nodes =
                enclave.into_iter().chain(assisted.daemons.values().copied().map(Party::Daemon));
            let unavailable =
                listed_nodes.filter(|node| selected.iter().all(|(_, party)| party != node));
            return Err(ServiceError::Unavailable(format!(
                "{} of the cohort's nodes are online, and a round needs {required_count}; unavailable: {}",
                selected.len(),
                Vec::from_iter(unavailable.map(|node| self.nodes.get_name(node))).join(", ")
            )));
        }
        selected.sort_by_key(|(header, _)| Digest::compute(&header.key));
        let (keys, parties) = selected.into_iter().unzip();
        Ok(Some(AssistingNodes { node_list: NodeList { key_headers: keys, evidence }, parties }))
    }

    /// Returns evidence that is bound to the cohort's hash and satisfies the cohort's attestation policy.
    async fn attest_enclave(&self, cohort: &Cohort) -> anyhow::Result<Evidence> {
        let policy = (cohort.as_assisted().and_then(|assisted| assisted.enclave.as_ref()))
            .context("the cohort names no enclave")?;
        let nonce = cohort.hash().to_digest();
        let attestation =
            self.attestor.attest_enclave(nonce).await.map_err(|error| anyhow!("{error}"))?;
        let binding = Binding { channel_key: attestation.channel_key, nonce };
        policy
            .attest_enclave(&attestation.evidence, binding, Timestamp::now())
            .map_err(anyhow::Error::msg)?;
        Ok(attestation.evidence)
    }
}
