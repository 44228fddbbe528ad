//! Remote procedure calls to the enclave and the daemons, over the relay.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Context, ensure};
use manyseal_identity::{Fingerprint, Party};
use manyseal_sums::{
    Message, RoundId, SignedHeader,
    assisted::{HelperCommand, HelperRequest, HelperResponse},
};
use manyseal_wire::{HEARTBEAT_TIMEOUT, SumRequest, SumResponse};
use tokio::{
    sync::oneshot,
    time::{Instant, sleep, timeout},
};

use crate::{
    relay::Relay,
    store::{CharterChain, MessageRecord},
    sync::lock,
};

/// Bounds the time for which one call keeps a node from signing.
pub(super) const MAX_HEADERS_PER_CALL: usize = 16;
/// How long a call waits for a node that is reconnecting.
const SEND_TIMEOUT: Duration = HEARTBEAT_TIMEOUT;
const SEND_RETRY_DELAY: Duration = Duration::from_millis(100);
/// The reply timeout of [`HelperCommand::Open`].
const OPEN_REPLY_TIMEOUT: Duration = HEARTBEAT_TIMEOUT;
/// The reply timeout of every other call.
const REPLY_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) struct NodeClient {
    relay: Arc<Relay>,
    charters: Arc<CharterChain>,
    /// Keyed by the node and the request's id.
    pending_calls: Mutex<HashMap<(Party, u64), oneshot::Sender<SumResponse>>>,
}

impl NodeClient {
    pub(super) fn new(relay: Arc<Relay>, charters: Arc<CharterChain>) -> Self {
        Self { relay, charters, pending_calls: Mutex::default() }
    }

    /// Returns the name of `node` in the current charter.
    pub(super) fn get_name(&self, node: Party) -> String {
        self.charters.latest().get_party_name(node)
    }

    pub(super) fn is_connected(&self, daemon: Fingerprint) -> bool {
        self.relay.lock().is_connected(daemon)
    }

    /// Sends `command` to `node`, and returns the message in its reply. An error's context is the node's name.
    pub(super) async fn call_node(
        &self,
        node: Party,
        round: RoundId,
        command: HelperCommand,
    ) -> anyhow::Result<Option<Message>> {
        let request = HelperRequest { round, command };
        self.send_request(node, request).await.with_context(|| self.get_name(node))
    }

    /// Completes the call that `reply` belongs to. An unsolicited reply is dropped.
    pub(super) fn handle_reply(&self, node: Party, reply: SumResponse) {
        if let Some(sender) = lock(&self.pending_calls).remove(&(node, reply.id)) {
            sender.send(reply).ok();
        }
    }

    async fn send_request(
        &self,
        node: Party,
        request: HelperRequest,
    ) -> anyhow::Result<Option<Message>> {
        let id = rand::random();
        let encoded_request = SumRequest { id, payload: request.to_bytes().into() };
        let (sender, receiver) = oneshot::channel();
        {
            let mut pending_calls = lock(&self.pending_calls);
            pending_calls.retain(|_, sender| !sender.is_closed());
            pending_calls.insert((node, id), sender);
        }
        let send_deadline = Instant::now() + SEND_TIMEOUT;
        while !self.relay.lock().send_sum_request(node, encoded_request.clone()) {
            ensure!(Instant::now() < send_deadline, "the node is offline");
            sleep(SEND_RETRY_DELAY).await;
        }
        let reply_timeout = if matches!(request.command, HelperCommand::Open(_)) {
            OPEN_REPLY_TIMEOUT
        } else {
            REPLY_TIMEOUT
        };
        let reply = (timeout(reply_timeout, receiver).await.ok())
            .with_context(|| format!("the node sent no reply within {reply_timeout:?}"))??;
        let payload = reply.payload.inspect_err(|reason| {
tracing::warn!(node = self.get_name(node), %reason, "a node refused a request for a private sum");
})?;
        Ok(HelperResponse::from_bytes(&payload)?.result?)
    }
}

pub(super) fn decode_headers(messages: &[MessageRecord]) -> anyhow::Result<Vec<SignedHeader>> {
    Ok(messages
        .iter()
        .map(|message| SignedHeader::from_bytes(&message.header))
        .collect::<Result<_, _>>()?)
}
