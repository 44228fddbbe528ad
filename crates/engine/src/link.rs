//! Communication rounds. In each round, a party sends one message to each neighbour and waits for
//! one message from each neighbour.

use std::{cell::RefCell, collections::VecDeque, future::poll_fn, rc::Rc, task::Poll};

use manyseal_secret::SecretBuffer;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// An honest neighbour cannot start a round before it has this party's message of the previous
/// round.
const MAX_QUEUED_MESSAGES: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Neighbour {
    Previous,
    Next,
}

impl Neighbour {
    pub const BOTH: [Self; 2] = [Self::Previous, Self::Next];

    /// Returns the position of this neighbour of the party at `position`.
    pub fn get_position(self, position: usize) -> usize {
        (position + 2 - self as usize) % 3
    }
}

/// The purpose of a round.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ProtocolStep {
    /// The hash of the operation and its inputs.
    View,
    /// Each party's decision whether to execute the operation.
    Consent,
    /// Shares of unverified triples.
    Product,
    /// Confirms that the sender has received all messages of the earlier rounds.
    Barrier,
    Coin,
    /// Opened triples, and triples masked by others in their bucket.
    Sacrifice,
    /// The check that each bucket is consistent.
    Bucket,
    /// The operands of AND gates, masked by triples.
    And,
    /// An additive share mod q, opened only to its two holders.
    Conversion,
    Candidates,
    PublicKey,
    Parity,
    W1,
    /// The masked values of z and A·z.
    Masked,
    Accept,
    Z,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RoundMessage {
    pub step: ProtocolStep,
    #[serde(serialize_with = "write_bytes", deserialize_with = "read_bytes")]
    pub bytes: SecretBuffer<u8>,
}

/// One of the other two parties has violated the protocol. The abort does not identify which party.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("a party sent a wrong message in the step {0:?}")]
pub struct Abort(pub ProtocolStep);

/// The message queues between an engine and its caller, which transfers the messages over private,
/// ordered channels.
#[derive(Clone, Default)]
pub struct Link(Rc<RefCell<MessageQueues>>);

#[derive(Default)]
struct MessageQueues {
    incoming: [VecDeque<RoundMessage>; 2],
    outgoing: Vec<(Neighbour, RoundMessage)>,
}

impl Link {
    pub fn deliver_message(&self, from: Neighbour, message: RoundMessage) -> Result<(), Abort> {
        let queue = &mut self.0.borrow_mut().incoming[from as usize];
        if queue.len() >= MAX_QUEUED_MESSAGES {
            return Err(Abort(message.step));
        }
        queue.push_back(message);
        Ok(())
    }

    pub fn take_outgoing(&self) -> Vec<(Neighbour, RoundMessage)> {
        std::mem::take(&mut self.0.borrow_mut().outgoing)
    }

    /// Runs one round. Aborts unless both replies have `step` and `expected_lens`, so that two
    /// honest parties cannot diverge into different computations.
    pub(crate) async fn exchange_messages(
        &self,
        step: ProtocolStep,
        outgoing: [SecretBuffer<u8>; 2],
        expected_lens: [usize; 2],
    ) -> Result<[SecretBuffer<u8>; 2], Abort> {
        let messages = outgoing.map(|bytes| RoundMessage { step, bytes });
        self.0.borrow_mut().outgoing.extend(Neighbour::BOTH.into_iter().zip(messages));
        let received = poll_fn(|_| {
            let [previous, next] = &mut self.0.borrow_mut().incoming;
            if !next.is_empty()
                && let Some(from_previous) = previous.pop_front()
                && let Some(from_next) = next.pop_front()
            {
                Poll::Ready([from_previous, from_next])
            } else {
                Poll::Pending
            }
        });
        let received = received.await;
        let is_expected =
            |(message, len): (&RoundMessage, _)| (message.step, message.bytes.len()) == (step, len);
        check_abort_condition(received.iter().zip(expected_lens).all(is_expected), step)?;
        Ok(received.map(|message| message.bytes))
    }
}

pub(crate) fn check_abort_condition(condition: bool, step: ProtocolStep) -> Result<(), Abort> {
    if condition { Ok(()) } else { Err(Abort(step)) }
}

fn write_bytes<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(bytes)
}

fn read_bytes<'de, D: Deserializer<'de>>(deserializer: D) -> Result<SecretBuffer<u8>, D::Error> {
    Ok(SecretBuffer::concat([<&[u8]>::deserialize(deserializer)?]))
}
