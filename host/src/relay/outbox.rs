//! The queue of outgoing frames of one connection.

use std::{collections::HashMap, sync::Arc};

use manyseal_identity::Party;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

/// The number of bytes that may be queued under one [`ByteBudgetKind`]. A sender that floods a connection
/// therefore loses only its own frames.
const BUDGET_LEN: usize = 16 << 20;
/// The cost of a frame in addition to its payload, which bounds the number of empty frames.
const FRAME_OVERHEAD: usize = 1 << 10;

/// The byte budget that a queued frame is charged to.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum ByteBudgetKind {
    Host,
    Party(Party),
}

struct QueuedFrame<F> {
    frame: F,
    /// Returns the frame's cost to its budget when it is dropped.
    _permit: OwnedSemaphorePermit,
}

/// The sending half of the queue. Dropping it detaches the connection.
pub(super) struct Outbox<F> {
    sender: mpsc::UnboundedSender<QueuedFrame<F>>,
    budgets: HashMap<ByteBudgetKind, Arc<Semaphore>>,
}

/// The receiving half of the queue, which the connection's task owns.
pub(super) struct OutboxReceiver<F>(mpsc::UnboundedReceiver<QueuedFrame<F>>);

impl<F> Outbox<F> {
    pub(super) fn new() -> (Self, OutboxReceiver<F>) {
        let (sender, receiver) = mpsc::unbounded_channel();
        (Self { sender, budgets: HashMap::new() }, OutboxReceiver(receiver))
    }

    /// Queues `frame`, whose payload has about `len` bytes. Returns false if `budget` is exhausted
    /// or the connection has ended.
    pub(super) fn push(&mut self, budget: ByteBudgetKind, frame: F, len: usize) -> bool {
        let available =
            self.budgets.entry(budget).or_insert_with(|| Semaphore::new(BUDGET_LEN).into());
        let Ok(permit) = available.clone().try_acquire_many_owned((len + FRAME_OVERHEAD) as u32)
        else {
            tracing::debug!(len, "dropped a frame, because its outbox budget is exhausted");
            return false;
        };
        self.sender.send(QueuedFrame { frame, _permit: permit }).is_ok()
    }
}

impl<F> OutboxReceiver<F> {
    /// Waits for the next frame. Returns `None` once the outbox is dropped and the queue is empty.
    pub(super) async fn recv(&mut self) -> Option<F> {
        self.0.recv().await.map(|queued| queued.frame)
    }

    pub(super) fn try_recv(&mut self) -> Option<F> {
        self.0.try_recv().ok().map(|queued| queued.frame)
    }

    /// Returns true if this is still the current connection of its party. The result is stable
    /// only while the relay is locked.
    pub(super) fn is_attached(&self) -> bool {
        !self.0.is_closed()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limits_only_the_flooding_sender_until_its_frames_are_received() {
        let (mut outbox, mut receiver) = Outbox::new();
        let flooder = ByteBudgetKind::Party(Party::Enclave);
        let queued_count = (0..1000).filter(|_| outbox.push(flooder, (), 1 << 20)).count();
        assert_eq!(queued_count, 15);
        assert!(outbox.push(ByteBudgetKind::Host, (), 1 << 20));
        assert_eq!(receiver.try_recv(), Some(()));
        assert!(outbox.push(flooder, (), 1 << 20));
    }
}
