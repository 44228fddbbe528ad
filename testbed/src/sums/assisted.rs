//! The assisting nodes of `assisted`, for a caller that acts as the host.

use jiff::Timestamp;
use manyseal_attestation::{Binding, simulated::SimulatedPlatform};
use manyseal_identity::{Fingerprint, SigningKey};
use manyseal_sums::{
    Aggregator, AssistedParams, Error, Helper, Message, NodeRole, Protocol, ProtocolError, RoundId,
    RoundResult, RoundTransport, Step,
    assisted::{HelperCommand, HelperOutput, HelperRequest, NodeList},
};

use super::{CohortFixture, build_name, create_seeded_rng, derive_key};

/// A set of assisting nodes. Node 0 is the enclave.
pub struct HelperNodes {
    helpers: Vec<Helper>,
    pub keys: Vec<SigningKey>,
    pub platform: SimulatedPlatform,
    /// The open round. `selected_indices` holds its nodes, in the order of the node list.
    round: Option<RoundId>,
    pub selected_indices: Vec<usize>,
}

/// Whether the contributors of a cohort commit to their vectors.
#[derive(Clone, Copy, PartialEq)]
pub enum ProofMode {
    WithProof,
    WithoutProof,
}

/// A transport that only records the sent messages.
pub struct RecordingTransport {
    pub node_list: NodeList,
    pub messages: Vec<Message>,
}

impl HelperNodes {
    pub fn new(node_count: usize) -> Self {
        let keys = Vec::from_iter((0..node_count).map(|n| derive_key(&build_name("node", n))));
        let create_helper = |(index, key): (u64, &SigningKey)| {
            let role = if index == 0 { NodeRole::Enclave } else { NodeRole::Daemon };
            Helper::new(key.clone(), role, create_seeded_rng(index))
        };
        let helpers = (0..).zip(&keys).map(create_helper).collect();
        let platform = SimulatedPlatform::new_random().unwrap();
        Self { helpers, keys, platform, round: None, selected_indices: Vec::new() }
    }

    /// Returns the `assisted` protocol for these nodes, with three nodes required in each round.
    pub fn build_protocol(&self, proof_mode: ProofMode) -> Protocol {
        let daemons = self
            .keys
            .iter()
            .enumerate()
            .skip(1)
            .map(|(n, key)| (build_name("node", n), key.fingerprint()));
        let enclave = Some(self.platform.create_policy());
        Protocol::Assisted(AssistedParams {
            enclave,
            daemons: daemons.collect(),
            corrupt_node_count: 2,
            has_proof: proof_mode == ProofMode::WithProof,
        })
    }

    pub fn send_request(&mut self, node_index: usize, command: HelperCommand) -> HelperOutput {
        let request = HelperRequest { round: self.round.unwrap(), command };
        self.helpers[node_index].handle_request(request, Timestamp::now())
    }

    /// Like [`Self::send_request`], and returns only the result that the host receives.
    pub fn send_command(
        &mut self,
        node_index: usize,
        command: HelperCommand,
    ) -> Result<Option<Message>, ProtocolError> {
        self.send_request(node_index, command).response.result
    }

    pub fn broadcast_command(
        &mut self,
        command: &HelperCommand,
    ) -> Result<Vec<Message>, ProtocolError> {
        let results = self
            .selected_indices
            .clone()
            .into_iter()
            .map(|node_index| self.send_command(node_index, command.clone()));
        Ok(results.collect::<Result<Vec<_>, _>>()?.into_iter().flatten().collect())
    }

    pub fn open_round(
        &mut self,
        fixture: &CohortFixture,
        round_number: u32,
        selected_indices: &[usize],
    ) -> RecordingTransport {
        self.round = Some(fixture.get_round_id(round_number));
        self.selected_indices = selected_indices.into();
        self.selected_indices.sort_by_key(|&node_index| self.keys[node_index].fingerprint());
        let keys =
            self.broadcast_command(&HelperCommand::Open(fixture.cohort.to_json().into())).unwrap();
        let binding = Binding {
            channel_key: self.keys[0].fingerprint(),
            nonce: fixture.cohort.hash().to_digest(),
        };
        let evidence = self.platform.create_evidence(&binding, Timestamp::now()).ok();
        RecordingTransport {
            node_list: NodeList {
                key_headers: keys.into_iter().map(|response| response.header).collect(),
                evidence,
            },
            messages: Vec::new(),
        }
    }

    /// Aggregates and unmasks the recorded messages as an honest host does.
    pub fn finish_round(
        &mut self,
        fixture: &CohortFixture,
        RecordingTransport { node_list, messages }: RecordingTransport,
    ) -> Result<RoundResult, ProtocolError> {
        let round = self.round.unwrap();
        let mut aggregator = Aggregator::new(fixture.cohort.clone());
        for message in &messages {
            let contribution = manyseal_sums::VerifiedContribution::verify_message(
                &fixture.cohort,
                round,
                Some(&node_list),
                message.clone(),
            )?;
            aggregator.add_contribution(&contribution)?;
            self.broadcast_command(&HelperCommand::AddContributions(vec![message.header.clone()]))?;
        }
        let mut messages = Vec::from_iter(
            messages.into_iter().filter(|message| message.header.step == Step::Vector),
        );
        messages.sort_by_key(|message| {
            fixture
                .cohort
                .find_contributor_index(Fingerprint::from_der(&message.header.key))
                .unwrap()
        });
        let mut responses =
            self.broadcast_command(&HelperCommand::Close(aggregator.list_contributor_indices()))?;
        for part in 0..fixture.cohort.count_parts() {
            responses =
                self.broadcast_command(&HelperCommand::from_unmask_responses(&responses))?;
            responses.iter().try_for_each(|mask_sum| aggregator.unmask_part(part, mask_sum))?;
            messages.extend(responses.clone());
        }
        Ok(RoundResult { total: aggregator.finalize_total(round, Vec::new())?.into(), messages })
    }
}

impl RoundTransport for RecordingTransport {
    fn fetch_node_list(&mut self) -> Result<NodeList, Error> {
        Ok(self.node_list.clone())
    }

    fn send_message(&mut self, message: &Message) -> Result<(), Error> {
        self.messages.push(message.clone());
        Ok(())
    }

    fn fetch_messages(&mut self, step: Step, _: usize) -> Result<Vec<Message>, Error> {
        panic!("in `assisted` a contributor does not wait for {step}")
    }

    fn fetch_masked_total(&mut self) -> Result<RoundResult, Error> {
        panic!("in `assisted` a contributor does not wait for the total")
    }
}
