//! A deterministic in-memory network for tests and benchmarks. It panics instead of returning
//! errors.
//!
//! A [`Simulator`] plays the hosts: it owns the message queue, the routing and the clock. The
//! [`Node`] types determine what travels through the queue. [`PlaintextSimulator`] connects this
//! crate's state machines directly, and the testbed supplies nodes with TLS and attestation.

mod commands;
mod node;
mod plaintext;

use std::{collections::VecDeque, mem, time::Duration};

use jiff::Timestamp;
use manyseal_charter::{Proposal, fixture::Fixture};
use manyseal_identity::{Fingerprint, Party};
use manyseal_mldsa::Level;
pub use node::{Monitor, Node, NodeContext, Packet};
pub use plaintext::{Message, PlaintextEnclave, PlaintextSimulator};

use crate::{CoordinatorReport, HostIndex, committee::PartyEvent};

/// The simulated time after which [`Simulator::collect_reports`] panics.
const REPORT_TIMEOUT: Duration = Duration::from_secs(300);

type Interceptor<M> = Box<dyn FnMut(Packet<M>) -> Vec<Packet<M>>>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DeliveryOrder {
    Fifo,
    /// Delivers a daemon's responses before all queued packets. Few signature shares are then in
    /// memory at once, so cache misses do not distort a benchmark.
    ResponsesFirst,
}

/// Daemons of type `D` and one enclave of type `E` for each host. The daemons' node indices start
/// at 0, in the order of the fixture's members and then its parties. The enclave has the next index.
pub struct Simulator<D: Node, E, O = ()> {
    pub fixture: Fixture,
    /// The latest ceremony's proposal, which identifies the committee.
    pub proposal: Proposal,
    pub daemons: Vec<D>,
    /// Indexed by [`HostIndex`].
    pub enclaves: Vec<E>,
    pub queue: VecDeque<Packet<D::Message>>,
    pub delivery_order: DeliveryOrder,
    pub elapsed: Duration,
    /// The offset by which each daemon's clock is ahead.
    pub clock_skews: Vec<Duration>,
    /// The time that elapses for each packet from a daemon to an enclave.
    pub reply_latency: Duration,
    pub monitor: O,
    /// If true, `log` receives every delivered packet that a node has sent.
    pub is_logging: bool,
    pub log: Vec<Packet<D::Message>>,
    /// Each event, with the node index of its sender.
    pub events: Vec<(usize, PartyEvent)>,
    /// The coordinators' reports, except for fault reports.
    pub reports: Vec<CoordinatorReport>,
    /// The sorted node indices of the faulty signers in each fault report.
    pub fault_reports: Vec<Vec<usize>>,
    keys: Vec<Fingerprint>,
    interceptor: Option<Interceptor<D::Message>>,
    /// Makes the ids of requests and proposals unique.
    sequence_number: u64,
}

impl<D: Node, E: Node<Message = D::Message>, O: Monitor<D::Message>> Simulator<D, E, O> {
    /// Creates a simulator with `enclaves` and no daemons.
    pub fn new(fixture: Fixture, enclaves: Vec<E>) -> Self {
        Self {
            proposal: fixture.build_proposal(Level::MlDsa65, 2),
            fixture,
            daemons: Vec::new(),
            enclaves,
            queue: VecDeque::new(),
            delivery_order: DeliveryOrder::Fifo,
            elapsed: Duration::ZERO,
            clock_skews: Vec::new(),
            reply_latency: Duration::ZERO,
            monitor: O::default(),
            is_logging: false,
            log: Vec::new(),
            events: Vec::new(),
            reports: Vec::new(),
            fault_reports: Vec::new(),
            keys: Vec::new(),
            interceptor: None,
            sequence_number: 0,
        }
    }

    /// Adds `daemon`, and returns its node index. The queue must be empty, because the enclave's
    /// node index changes.
    pub fn add_daemon(&mut self, key: Fingerprint, daemon: D) -> usize {
        assert!(self.queue.is_empty(), "a daemon was added while packets were queued");
        self.keys.push(key);
        self.clock_skews.push(Duration::ZERO);
        self.daemons.push(daemon);
        self.daemons.len() - 1
    }

    pub fn get_time(&self) -> Timestamp {
        self.fixture.now + self.elapsed
    }

    pub fn get_enclave_index(&self) -> usize {
        self.daemons.len()
    }

    /// Returns the daemons' fingerprints, in the order of their node indices.
    pub fn keys(&self) -> &[Fingerprint] {
        &self.keys
    }

    pub fn get_party(&self, node_index: usize) -> Party {
        self.keys.get(node_index).map_or(Party::Enclave, |&key| Party::Daemon(key))
    }

    pub fn find_node_index(&self, party: Party) -> usize {
        match party {
            Party::Enclave => self.get_enclave_index(),
            Party::Daemon(key) => self.find_daemon_index(key),
        }
    }

    pub fn find_daemon_index(&self, key: Fingerprint) -> usize {
        self.keys.iter().position(|known| *known == key).expect("`key` belongs to a daemon")
    }

    /// Makes `interceptor` map each packet that leaves the queue to the packets that are delivered.
    pub fn set_interceptor(
        &mut self,
        interceptor: impl FnMut(Packet<D::Message>) -> Vec<Packet<D::Message>> + 'static,
    ) {
        self.interceptor = Some(Box::new(interceptor));
    }

    /// Sets an interceptor that lets `filter` modify each packet, or drop it by returning `false`.
    pub fn set_filter(
        &mut self,
        mut filter: impl FnMut(&mut Packet<D::Message>) -> bool + 'static,
    ) {
        self.set_interceptor(move |mut packet| {
            Vec::from_iter(filter(&mut packet).then_some(packet))
        });
    }

    pub fn clear_interceptor(&mut self) {
        self.interceptor = None;
    }

    pub fn clear_logs(&mut self) {
        self.events.clear();
        self.log.clear();
    }

    /// Queues a message that originates at `host`.
    pub fn enqueue_message(&mut self, host: HostIndex, to: usize, message: D::Message) {
        self.queue.push_back(Packet::from_host(host, to, message));
    }

    /// Delivers `packet` without passing it to the interceptor, and queues the responses.
    pub fn deliver_packet(&mut self, packet: Packet<D::Message>) {
        self.monitor.record_delivery(&packet);
        if packet.from != packet.to {
            if self.is_logging {
                self.log.push(packet.clone());
            }
            if packet.to == self.get_enclave_index() {
                self.elapsed += self.reply_latency;
            }
        }
        let from = self.get_party(packet.from);
        self.run_node(packet.host, packet.to, |node, context| {
            node.handle_message(from, packet.message, context)
        });
    }

    /// Passes the first queued packet through the interceptor, and delivers the result. Returns
    /// `false` if the queue is empty.
    pub fn deliver_next(&mut self) -> bool {
        let Some(packet) = self.queue.pop_front() else { return false };
        match &mut self.interceptor {
            None => self.deliver_packet(packet),
            Some(interceptor) => {
                for packet in interceptor(packet) {
                    self.deliver_packet(packet);
                }
            }
        }
        true
    }

    /// Delivers one communication round: the queued packets, but not their responses. Requires
    /// [`DeliveryOrder::Fifo`]. Returns `false` if the queue is empty.
    pub fn deliver_round(&mut self) -> bool {
        let packet_count = self.queue.len();
        for _ in 0..packet_count {
            self.deliver_next();
        }
        packet_count > 0
    }

    /// Delivers packets until `is_done` returns true or the queue is empty.
    pub fn deliver_until(&mut self, is_done: impl Fn(&Self) -> bool) {
        while !is_done(self) && self.deliver_next() {}
    }

    pub fn run_until_idle(&mut self) {
        while self.deliver_next() {}
    }

    /// Advances the clock by `duration`, and then runs each node's timers once.
    pub fn advance_clock(&mut self, duration: Duration) {
        self.elapsed += duration;
        for host in (0..self.enclaves.len()).map(HostIndex) {
            for node_index in 0..=self.daemons.len() {
                self.run_node(host, node_index, |node, context| node.advance_timers(context));
            }
        }
    }

    /// Advances the clock by one second, and delivers the resulting packets.
    pub fn run_one_second(&mut self) {
        self.advance_clock(Duration::from_secs(1));
        self.run_until_idle();
    }

    /// Runs until there are `report_count` reports, and removes and returns all reports. The clock
    /// advances by one second whenever the queue is empty.
    pub fn collect_reports(&mut self, report_count: usize) -> Vec<CoordinatorReport> {
        let deadline = self.elapsed + REPORT_TIMEOUT;
        self.run_until_idle();
        while self.reports.len() < report_count {
            assert!(
                self.elapsed < deadline,
                "fewer than {report_count} requests ended in {REPORT_TIMEOUT:?} of simulated time"
            );
            self.run_one_second();
        }
        mem::take(&mut self.reports)
    }

    /// Queues the pending output of a node whose state the caller has changed directly.
    pub fn flush_node(&mut self, host: HostIndex, node_index: usize) {
        self.run_node(host, node_index, |_, _| ());
    }

    /// Applies `action` to a node, and collects the node's output.
    fn run_node(
        &mut self,
        host: HostIndex,
        node_index: usize,
        action: impl FnOnce(&mut dyn Node<Message = D::Message>, &mut NodeContext<D::Message>),
    ) {
        let clock_skew = self.clock_skews.get(node_index).copied().unwrap_or_default();
        let now = self.get_time() + clock_skew;
        let mut context = NodeContext::new(host, now, self.elapsed);
        let node: &mut dyn Node<Message = D::Message> = match self.daemons.get_mut(node_index) {
            Some(daemon) => daemon,
            None => &mut self.enclaves[host.0],
        };
        action(node, &mut context);
        node.flush_output(&mut context);
        if node.has_crashed() {
            return;
        }

        let is_prioritized = self.delivery_order == DeliveryOrder::ResponsesFirst
            && node_index != self.get_enclave_index();
        for (position, (to, message)) in context.messages.into_iter().enumerate() {
            let packet = Packet { host, from: node_index, to: self.find_node_index(to), message };
            self.monitor.record_output(&packet, now);
            self.queue.insert(if is_prioritized { position } else { self.queue.len() }, packet);
        }
        self.events.extend(context.events.into_iter().map(|event| (node_index, event)));
        for report in context.reports {
            if let CoordinatorReport::FaultReport { faulty_signers, .. } = report {
                let mut indices =
                    Vec::from_iter(faulty_signers.iter().map(|&key| self.find_daemon_index(key)));
                indices.sort_unstable();
                self.fault_reports.push(indices);
            } else {
                self.reports.push(report);
            }
        }
    }
}
