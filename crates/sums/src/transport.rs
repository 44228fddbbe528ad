//! The transport and ledger interfaces that a contributor needs, and the verification of the
//! messages that the contributor receives.

use std::{collections::BTreeSet, io};

use manyseal_identity::{CohortId, Digest, SigningKey};
use serde::Serialize;

use crate::{
    Cohort, Message, Payloads, ProtocolError, RoundId, RoundResult, SignedHeader, Step,
    assisted::NodeList, kem::KemContext, message::VerifiedHeader, protocol_error::ensure,
};

/// The connection to the host for one round. All returned data is untrusted.
pub trait RoundTransport {
    fn fetch_node_list(&mut self) -> Result<NodeList, Error>;

    fn send_message(&mut self, message: &Message) -> Result<(), Error>;

    /// Waits until `step` has closed, and returns its messages with the payloads for
    /// `contributor_index`.
    fn fetch_messages(
        &mut self,
        step: Step,
        contributor_index: usize,
    ) -> Result<Vec<Message>, Error>;

    /// Waits until the `vector` step of a `homomorphic` round has closed, and returns the sum of
    /// the masked vectors with their headers.
    fn fetch_masked_total(&mut self) -> Result<RoundResult, Error>;
}

/// A contributor's local record of the rounds that it has participated in.
pub trait RoundLedger {
    fn count_rounds(&self, cohort: CohortId) -> io::Result<usize>;

    /// Records `round` durably before returning. Returns false if `round` was already recorded.
    fn record_round(&mut self, round: RoundId) -> io::Result<bool>;
}

/// An in-memory ledger, for a key that does not outlive the process.
impl RoundLedger for BTreeSet<RoundId> {
    fn count_rounds(&self, cohort: CohortId) -> io::Result<usize> {
        Ok(self.iter().filter(|round| round.cohort == cohort).count())
    }

    fn record_round(&mut self, round: RoundId) -> io::Result<bool> {
        Ok(self.insert(round))
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("this key is not a contributor of the cohort")]
    NotAContributor,
    #[error("the vector or the round belongs to another cohort")]
    CohortMismatch,
    #[error("seeds are sent ahead only in `assisted`")]
    NotAssisted,
    #[error("this contributor has taken part in round {0} already")]
    DuplicateContribution(u32),
    #[error("the privacy budget is spent: this contributor has taken part in {0} rounds")]
    BudgetExhausted(u32),
    #[error("the round's enclave cannot be trusted: {0}")]
    Enclave(String),
    #[error("the round cannot be trusted: {0}")]
    Protocol(#[from] ProtocolError),
    #[error("the contributor's ledger failed: {0}")]
    Ledger(#[from] io::Error),
    #[error(transparent)]
    Transport(Box<dyn std::error::Error + Send + Sync>),
}

/// The identity and transport of one contributor in one round.
pub(crate) struct RoundContext<'a> {
    pub cohort: &'a Cohort,
    pub key: &'a SigningKey,
    pub contributor_index: usize,
    pub round: RoundId,
    pub transport: &'a mut dyn RoundTransport,
}

/// A message whose signature by a contributor has been verified for the current step.
pub(crate) struct VerifiedMessage {
    pub contributor_index: usize,
    pub digest: Digest,
    pub message: Message,
}

/// The payload that a fetched message must carry.
#[derive(Clone, Copy)]
pub(crate) struct ExpectedPayload {
    /// The index of the payload's hash in the header.
    pub index: usize,
    pub len: usize,
}

impl RoundContext<'_> {
    pub(crate) fn sign_and_send_message(
        &mut self,
        step: Step,
        metadata: &impl Serialize,
        payload: Vec<u8>,
    ) -> Result<(), Error> {
        let payload_count = self.cohort.get_payload_shape(step).count;
        self.transport.send_message(&Message::new_signed(
            self.key,
            self.round,
            step,
            metadata,
            Payloads { bytes: payload, count: payload_count },
        ))
    }

    /// Returns the verified messages of `step`, ordered by contributor index. Fails if there are
    /// fewer than the cohort's `minimum`.
    pub(crate) fn receive_messages(&mut self, step: Step) -> Result<Vec<VerifiedMessage>, Error> {
        let messages = self.transport.fetch_messages(step, self.contributor_index)?;
        self.verify_received(step, messages)
    }

    /// Returns the first `minimum` messages of `step` whose headers satisfy `predicate`, and
    /// verifies only those. Fails with [`ProtocolError::Disagreement`] if there are fewer.
    pub(crate) fn receive_quorum(
        &mut self,
        step: Step,
        predicate: impl Fn(&SignedHeader) -> bool,
    ) -> Result<Vec<VerifiedMessage>, Error> {
        let mut messages = self.transport.fetch_messages(step, self.contributor_index)?;
        self.cohort.check_quorum(messages.len())?;
        messages.retain(|message| predicate(&message.header));
        messages.truncate(self.cohort.minimum);
        ensure!(messages.len() == self.cohort.minimum, ProtocolError::Disagreement);
        self.verify_received(step, messages)
    }

    fn verify_received(
        &self,
        step: Step,
        messages: Vec<Message>,
    ) -> Result<Vec<VerifiedMessage>, Error> {
        let expected_payload = ExpectedPayload {
            index: if step.has_payload_per_recipient() { self.contributor_index } else { 0 },
            len: self.cohort.get_payload_shape(step).len,
        };
        let expected_payload = step.has_relayed_payloads().then_some(expected_payload);
        Ok(self.cohort.verify_messages(self.round, step, messages, expected_payload)?)
    }

    /// Signs `hash`, and fails unless at least the cohort's `minimum` of contributors have signed the same hash.
    pub(crate) fn confirm_hash(&mut self, step: Step, hash: Digest) -> Result<(), Error> {
        self.sign_and_send_message(step, &hash, Vec::new())?;
        self.receive_quorum(step, |header| header.decode_metadata() == Ok(hash)).map(drop)
    }

    pub(crate) fn build_kem_context(&self, sender: usize, recipient: usize) -> KemContext {
        let [sender, recipient] = [sender, recipient]
            .map(|contributor_index| self.cohort.get_contributor_key(contributor_index));
        KemContext { round: self.round, sender, recipient }
    }
}

impl Cohort {
    /// Verifies the signatures, order and number of `messages`. Each message must carry
    /// `expected_payload`, if there is one.
    pub(crate) fn verify_messages(
        &self,
        round: RoundId,
        step: Step,
        messages: Vec<Message>,
        expected_payload: Option<ExpectedPayload>,
    ) -> Result<Vec<VerifiedMessage>, ProtocolError> {
        let mut verified: Vec<VerifiedMessage> = Vec::new();
        for message in messages {
            let VerifiedHeader { sender, digest } = message.header.verify_signature(round, step)?;
            let contributor_index = self.find_contributor_index(sender)?;
            ensure!(
                verified.last().is_none_or(|last| last.contributor_index < contributor_index),
                ProtocolError::DuplicateOrUnordered
            );
            if let Some(ExpectedPayload { index, len }) = expected_payload {
                message.verify_payload(index, len)?;
            }
            verified.push(VerifiedMessage { contributor_index, digest, message });
        }
        self.check_quorum(verified.len()).map(|()| verified)
    }
}
