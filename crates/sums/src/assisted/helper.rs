//! Handles one host's requests to an assisting node, which is the enclave or a daemon.

use std::{collections::BTreeMap, sync::Arc};

use bytes::Bytes;
use jiff::{SignedDuration, Timestamp};
use manyseal_identity::{Digest, SigningKey};
use manyseal_random::Randomness;
use serde::{Deserialize, Serialize};

use super::{
    ProofVerifier, TotalSummary,
    node::{CollectingNode, UnmaskingNode},
};
use crate::{
    Cohort, Message, Payloads, ProtocolError, RoundId, SignedHeader, Step, cohort::MAX_NODES,
    message, protocol_error::ensure,
};

/// The maximum number of open rounds at one host. A node tracks twice as many, and then evicts a
/// finished round or else the least recently used round.
pub const MAX_OPEN_ROUNDS: usize = 16;
/// The maximum duration of a round's first step.
pub const MAX_WINDOW: SignedDuration = SignedDuration::from_hours(24);
const ROUND_IDLE_TIMEOUT: SignedDuration = SignedDuration::from_hours(25);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HelperRequest {
    pub round: RoundId,
    pub command: HelperCommand,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum HelperCommand {
    /// Opens a round for the cohort with this JSON. The response is the node's KEM key.
    Open(Bytes),
    /// Delivers the headers of contributors' `seeds` and `vector` messages as they arrive.
    AddContributions(Vec<SignedHeader>),
    /// Closes the round with the contributor indices to unmask, in ascending order. The response is
    /// the node's commitment for the first part.
    Close(Vec<usize>),
    /// Delivers every node's commitment for the next part. The response is that part's mask sum.
    Unmask(Vec<Digest>),
    /// Starts a signer's verification of a total, for the cohort with this JSON.
    BeginVerification(Bytes),
    VerifyContributions(Vec<SignedHeader>),
    /// Delivers the next part of the total, and each node's signed header for that part.
    VerifyPart {
        total: Bytes,
        headers: Vec<SignedHeader>,
    },
    Discard,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HelperResponse {
    pub result: Result<Option<Message>, ProtocolError>,
}

/// The outcome of one request.
pub struct HelperOutput {
    pub response: HelperResponse,
    /// The summary of the total whose proof the request completed. It stays in the node.
    pub proven_summary: Option<TotalSummary>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum NodeRole {
    /// Serves any cohort that has an attestation policy, and adds central noise.
    Enclave,
    /// Serves only cohorts that list its key.
    Daemon,
}

pub struct Helper {
    identity: SigningKey,
    role: NodeRole,
    rng: Randomness,
    rounds: BTreeMap<RoundId, RoundEntry>,
}

struct RoundEntry {
    phase: RoundPhase,
    last_used_at: Timestamp,
}

/// The effect of a command that succeeded.
struct PhaseTransition {
    next_phase: RoundPhase,
    message: Option<Message>,
    proven_summary: Option<TotalSummary>,
}

enum RoundPhase {
    Collecting(CollectingNode),
    Unmasking(UnmaskingNode),
    Verifying(Box<ProofVerifier>),
    Finished,
}

impl PhaseTransition {
    fn new(next_phase: RoundPhase) -> Self {
        Self { next_phase, message: None, proven_summary: None }
    }

    fn with_message(self, message: Message) -> Self {
        Self { message: Some(message), ..self }
    }
}

impl HelperRequest {
    pub fn to_bytes(&self) -> Vec<u8> {
        message::encode_value(self)
    }
}

impl HelperResponse {
    pub fn to_bytes(&self) -> Vec<u8> {
        message::encode_value(self)
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self, ProtocolError> {
        message::decode_value(bytes)
    }
}

impl HelperOutput {
    fn from_error(error: ProtocolError) -> Self {
        Self { response: HelperResponse { result: Err(error) }, proven_summary: None }
    }
}

impl HelperCommand {
    /// Builds `Unmask` from the nodes' latest `responses`, in the order of the node list.
    pub fn from_unmask_responses<'a>(responses: impl IntoIterator<Item = &'a Message>) -> Self {
        Self::Unmask(responses.into_iter().filter_map(Message::read_next_commitment).collect())
    }
}

impl Helper {
    pub fn new(identity: SigningKey, role: NodeRole, rng: Randomness) -> Self {
        Self { identity, role, rng, rounds: BTreeMap::new() }
    }

    /// Decodes the output of [`HelperRequest::to_bytes`], and handles that request.
    pub fn handle_encoded_request(&mut self, bytes: &[u8], now: Timestamp) -> HelperOutput {
        match message::decode_value(bytes) {
            Ok(request) => self.handle_request(request, now),
            Err(error) => HelperOutput::from_error(error),
        }
    }

    pub fn handle_request(&mut self, request: HelperRequest, now: Timestamp) -> HelperOutput {
        let HelperRequest { round, command } = request;
        let phase = self.rounds.remove(&round).map(|entry| entry.phase);
        match self.apply_command(round, phase, command) {
            Ok(PhaseTransition { next_phase, message, proven_summary }) => {
                self.insert_round(round, next_phase, now);
                HelperOutput { response: HelperResponse { result: Ok(message) }, proven_summary }
            }
            Err(error) => {
                self.insert_round(round, RoundPhase::Finished, now);
                HelperOutput::from_error(error)
            }
        }
    }

    /// Stores `phase` for `round`. If the table is full, first evicts a finished round, or else the least recently
    /// used round.
    fn insert_round(&mut self, round: RoundId, phase: RoundPhase, now: Timestamp) {
        let get_eviction_key =
            |entry: &RoundEntry| (!matches!(entry.phase, RoundPhase::Finished), entry.last_used_at);
        if self.rounds.len() >= 2 * MAX_OPEN_ROUNDS
            && let Some((&evicted, _)) =
                self.rounds.iter().min_by_key(|(_, entry)| get_eviction_key(entry))
        {
            self.rounds.remove(&evicted);
        }
        self.rounds.insert(round, RoundEntry { phase, last_used_at: now });
    }

    /// Erases rounds whose last request differs from `now` by at least `ROUND_IDLE_TIMEOUT`, in
    /// either direction, because the clock may have jumped backwards.
    pub fn expire_rounds(&mut self, now: Timestamp) {
        self.rounds
            .retain(|_, entry| now.duration_since(entry.last_used_at).abs() < ROUND_IDLE_TIMEOUT);
    }

    /// Applies `command` to `phase`. Any error erases the round's state. Reopening the round
    /// generates a new KEM key, which no earlier contribution refers to.
    fn apply_command(
        &mut self,
        round: RoundId,
        phase: Option<RoundPhase>,
        command: HelperCommand,
    ) -> Result<PhaseTransition, ProtocolError> {
        let phase = match (phase, command) {
            (_, HelperCommand::Open(json)) => {
                let cohort = parse_cohort(&json, round)?;
                let assisted = cohort.as_assisted().ok_or(ProtocolError::UnexpectedStep)?;
                let is_listed = assisted.has_daemon(self.identity.fingerprint());
                ensure!(
                    is_listed || (self.role == NodeRole::Enclave && assisted.enclave.is_some()),
                    ProtocolError::UnknownSender
                );
                let (node, key) = CollectingNode::open_round(cohort, round, &self.identity);
                return Ok(PhaseTransition::new(RoundPhase::Collecting(node)).with_message(key));
            }
            (Some(RoundPhase::Collecting(mut node)), HelperCommand::AddContributions(headers)) => {
                headers.iter().try_for_each(|header| node.add_contribution(header))?;
                RoundPhase::Collecting(node)
            }
            (Some(RoundPhase::Collecting(node)), HelperCommand::Close(contributor_indices)) => {
                let mut node = node.close_round(&contributor_indices, self.role)?;
                let commitment = node.commit_to_next_part(&mut self.rng);
                let message = Message::new_signed(
                    &self.identity,
                    round,
                    Step::Commitment,
                    &commitment,
                    Payloads::default(),
                );
                return Ok(PhaseTransition::new(RoundPhase::Unmasking(node)).with_message(message));
            }
            (Some(RoundPhase::Unmasking(mut node)), HelperCommand::Unmask(commitments)) => {
                ensure!(commitments.len() <= MAX_NODES, ProtocolError::Malformed);
                let mask_sum = node.reveal_next_part(commitments, &self.identity, &mut self.rng);
                let next_phase = if node.is_finished() {
                    RoundPhase::Finished
                } else {
                    RoundPhase::Unmasking(node)
                };
                return Ok(PhaseTransition::new(next_phase).with_message(mask_sum));
            }
            (_, HelperCommand::BeginVerification(json)) => RoundPhase::Verifying(
                ProofVerifier::new(parse_cohort(&json, round)?, round, &mut self.rng)?.into(),
            ),
            (
                Some(RoundPhase::Verifying(mut verifier)),
                HelperCommand::VerifyContributions(headers),
            ) => {
                headers.iter().try_for_each(|header| verifier.add_contribution(header))?;
                RoundPhase::Verifying(verifier)
            }
            (
                Some(RoundPhase::Verifying(mut verifier)),
                HelperCommand::VerifyPart { total, headers },
            ) => {
                verifier.add_part(&total, &headers)?;
                if verifier.is_complete() {
                    let proven_summary = Some(verifier.finish_verification()?);
                    return Ok(PhaseTransition {
                        proven_summary,
                        ..PhaseTransition::new(RoundPhase::Finished)
                    });
                }
                RoundPhase::Verifying(verifier)
            }
            (_, HelperCommand::Discard) => RoundPhase::Finished,
            (
                Some(RoundPhase::Unmasking(_) | RoundPhase::Finished),
                HelperCommand::Close(_) | HelperCommand::Unmask(_),
            ) => {
                return Err(ProtocolError::AlreadyUnmasked);
            }
            (Some(_), _) => return Err(ProtocolError::UnexpectedStep),
            (None, _) => return Err(ProtocolError::UnknownRound),
        };
        Ok(PhaseTransition::new(phase))
    }
}

fn parse_cohort(json: &[u8], round: RoundId) -> Result<Arc<Cohort>, ProtocolError> {
    let cohort = Cohort::from_json(json).ok().filter(|cohort| cohort.hash() == round.cohort);
    cohort.map(Arc::new).ok_or(ProtocolError::Malformed)
}
