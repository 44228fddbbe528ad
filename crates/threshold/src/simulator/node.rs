//! The interfaces between a simulator and its nodes and monitor.

use std::time::Duration;

use jiff::Timestamp;
use manyseal_identity::Party;

use crate::{
    CoordinatorReport, HostIndex, SigningJob,
    committee::{HostCommand, PartyEvent},
};

/// A message in transit through `host`. `from` and `to` are node indices, which are equal if the
/// message originates at the host.
#[derive(Clone, Debug)]
pub struct Packet<M> {
    pub host: HostIndex,
    pub from: usize,
    pub to: usize,
    pub message: M,
}

impl<M> Packet<M> {
    pub fn from_host(host: HostIndex, to: usize, message: M) -> Self {
        Self { host, from: to, to, message }
    }
}

/// A simulated daemon or enclave.
pub trait Node {
    /// `From<SigningJob>` gives the message that submits a P1 job to an enclave.
    type Message: Clone + From<HostCommand> + From<SigningJob>;

    fn handle_message(
        &mut self,
        from: Party,
        message: Self::Message,
        context: &mut NodeContext<Self::Message>,
    );

    fn advance_timers(&mut self, context: &mut NodeContext<Self::Message>);

    /// Moves all pending output to `context`. The simulator calls this method after each input.
    fn flush_output(&mut self, context: &mut NodeContext<Self::Message>);

    /// Returns true if the simulator must discard the node's output.
    fn has_crashed(&self) -> bool {
        false
    }
}

/// A node's host and clocks for one input, and the output that the input causes.
pub struct NodeContext<M> {
    pub host: HostIndex,
    pub now: Timestamp,
    pub uptime: Duration,
    /// Each message, with its recipient.
    pub messages: Vec<(Party, M)>,
    pub events: Vec<PartyEvent>,
    pub reports: Vec<CoordinatorReport>,
}

impl<M> NodeContext<M> {
    pub fn new(host: HostIndex, now: Timestamp, uptime: Duration) -> Self {
        Self { host, now, uptime, messages: Vec::new(), events: Vec::new(), reports: Vec::new() }
    }
}

/// Observes packets, to check invariants or to count traffic.
pub trait Monitor<M>: Default {
    /// Called before a node receives `packet`.
    fn record_delivery(&mut self, _packet: &Packet<M>) {}

    /// Called when a node sends `packet`, before the interceptor can change it. `now` is the
    /// sender's time.
    fn record_output(&mut self, _packet: &Packet<M>, _now: Timestamp) {}
}

impl<M> Monitor<M> for () {}
