//! A committee party's side of profiles P3+ and P2.
//!
//! The leader opens a *session* and proposes one *operation* at a time. The leader only synchronizes
//! the three parties. A faulty leader can stop progress, as any party can.

mod admission;
mod decline;
mod driver;
mod enclave;
mod execution;
mod host_interface;
mod input_check;
mod input_shares;
mod instance;
mod instance_table;
mod key_agreement;
pub(crate) mod message;
mod pools;
mod rate_limiter;
mod release;
mod scheduler;
mod session;
mod validation;

use std::{
    cell::Cell,
    collections::{BTreeMap, BTreeSet},
    mem,
    rc::Rc,
};

pub use decline::{DeclineReason, DeclineReport, DeclinedInput};
pub use enclave::EnclaveParty;
pub use host_interface::{HostCommand, OperationFailure, PartyEvent, PartyOutput, Progress};
pub(crate) use instance::{KeyContext, SigningPredicate};
pub use instance_table::{MAX_LOAD, MAX_PROPOSALS, compute_load};
use jiff::Timestamp;
use manyseal_charter::{Committee, Refusal};
pub use manyseal_engine::{Abort, ProtocolStep};
use manyseal_identity::{Digest, Party, RecordHash};
pub use message::PeerMessage;
pub use pools::{ATTEMPTS_PER_SIGNATURE, MAX_KEYS};
pub use release::{BatchItem, ReleaseStep};

use crate::{InstanceId, KeyRecord, MpcSessionId, Randomness, Seed, p3::MacState};
use decline::DeclineAggregator;
use execution::AbortReason;
use instance_table::InstanceTable;
use message::{SessionMessage, derive_session_id};
use rate_limiter::AbortRateLimiter;
use session::MpcSession;

/// The state of one party in all of its committees.
pub(crate) struct MpcParty {
    own_id: Party,
    pub(crate) rng: Randomness,
    /// The current time, which is shared with the operations in progress.
    clock: Rc<Cell<Timestamp>>,
    instance_table: InstanceTable,
    sessions: BTreeMap<Committee, MpcSession>,
    abort_limiter: AbortRateLimiter,
    release_queue: release::ReleaseQueue,
    /// The subject ids of the operations that the leader does not propose again before the next tick.
    declined: BTreeSet<Digest>,
    decline_aggregator: DeclineAggregator,
    /// The size of each pool, as last reported to the host.
    reported_pool_sizes: BTreeMap<RecordHash, usize>,
    /// True if state that affects the scheduler or the reports to the host has changed.
    is_dirty: bool,
    may_open_sessions: bool,
    is_delivering: bool,
    enrolled: Vec<EnrolledKey>,
    pub(crate) output: PartyOutput,
}

/// The result of an enrolment, which has not been stored or sent to the members yet.
struct EnrolledKey {
    instance_id: InstanceId,
    record: KeyRecord,
    mac_state: Option<MacState>,
}

impl MpcParty {
    /// Creates the party for one host. A daemon has `host_count` such parties, one for each host.
    pub(crate) fn new(own_id: Party, rng: Randomness, host_count: usize) -> Self {
        Self {
            own_id,
            rng,
            clock: Rc::default(),
            instance_table: InstanceTable::default(),
            sessions: BTreeMap::new(),
            abort_limiter: AbortRateLimiter::new(host_count),
            release_queue: Rc::default(),
            declined: BTreeSet::new(),
            decline_aggregator: DeclineAggregator::default(),
            reported_pool_sizes: BTreeMap::new(),
            is_dirty: false,
            may_open_sessions: false,
            is_delivering: false,
            enrolled: Vec::new(),
            output: PartyOutput::default(),
        }
    }

    /// Handles a message from the channel to another party or to a member.
    pub(crate) fn handle_message(&mut self, from: Party, peer_message: PeerMessage) {
        let result = match (peer_message, from) {
            (PeerMessage::InputShare(input_share), Party::Daemon(member)) => {
                self.handle_input_share(member, input_share)
            }
            (PeerMessage::OpenSession { nonce, committee }, _)
                if committee.get_leader() == from =>
            {
                self.handle_open_session(nonce, committee)
            }
            (PeerMessage::Session { session_id, message }, _) => {
                self.handle_session_message(from, session_id, message)
            }
            _ => Err(DeclineReason::UnexpectedMessage),
        };
        if let Err(reason) = result {
            self.record_decline(DeclinedInput::Message { sender: from }, reason);
        }
    }

    /// Queues a rate-limited report for [`PartyOutput::declines`].
    pub(crate) fn record_decline(&mut self, input: DeclinedInput, reason: DeclineReason) {
        self.decline_aggregator.record_decline(input, reason);
    }

    /// Replaces the session of `committee` with the one that its leader opens, or else tells the leader
    /// to close that session.
    fn handle_open_session(
        &mut self,
        nonce: Digest,
        committee: Committee,
    ) -> Result<(), DeclineReason> {
        self.close_session(committee);
        let required = self.instance_table.list_required_committees(self.clock.get());
        let result = if required.contains(&committee) {
            self.join_session(nonce, committee)
        } else {
            Err(DeclineReason::SessionNotRequired)
        };
        if result.is_err() {
            let session_id = derive_session_id(nonce, committee);
            let close = PeerMessage::Session { session_id, message: SessionMessage::Close };
            self.output.messages.push((committee.get_leader(), close));
        }
        result
    }

    fn handle_session_message(
        &mut self,
        from: Party,
        session_id: MpcSessionId,
        session_message: SessionMessage,
    ) -> Result<(), DeclineReason> {
        let mut sessions = self.sessions.iter_mut().filter(|(_, session)| session.id == session_id);
        let (&committee, neighbour, session) = sessions
            .find_map(|(committee, session)| {
                Some((committee, session.find_neighbour(from)?, session))
            })
            .ok_or(DeclineReason::UnknownSession)?;
        let result = match session_message {
            SessionMessage::SeedShare(seed_share) => {
                let was_open = session.is_open();
                session.handle_seed_share(neighbour, seed_share, &mut self.output);
                if !was_open {
                    self.check_all_inputs(committee);
                }
                Ok(())
            }
            SessionMessage::Receipt { instance_id, member_index, receipt } => {
                return self.handle_receipt(
                    committee,
                    neighbour,
                    instance_id,
                    member_index,
                    receipt,
                );
            }
            SessionMessage::Close => {
                self.close_session(committee);
                Ok(())
            }
            SessionMessage::Operation(operation) => session.enqueue_operation(neighbour, operation),
            SessionMessage::Round { lane, message } => {
                session.handle_round_message(neighbour, lane, message)
            }
        };
        if let Err(abort) = result {
            self.abort_session(committee, abort.into());
        }
        Ok(())
    }

    /// Closes the sessions that include `peer`, whose channel has closed and may have lost
    /// messages.
    pub(crate) fn handle_peer_disconnect(&mut self, peer: Party) {
        self.retain_sessions(|_, session| session.find_neighbour(peer).is_none());
    }

    /// Erases all pools and seeds. The input shares of open requests are kept, because their
    /// senders may be offline for days.
    pub(crate) fn handle_host_disconnect(&mut self, now: Timestamp) {
        self.instance_table.remove_expired(now);
        self.retain_sessions(|_, _| false);
        self.instance_table.active_keys.clear();
        self.output = PartyOutput::default();
    }

    /// Erases all pools, seeds and input shares.
    pub(crate) fn clear_state(&mut self) {
        self.retain_sessions(|_, _| false);
        self.instance_table = InstanceTable::default();
    }

    /// Expires instances and sessions. The caller must call this method about once per second.
    pub(crate) fn advance_timers(&mut self, now: Timestamp) {
        self.instance_table.remove_expired(now);
        self.sessions.values_mut().for_each(MpcSession::advance_timers);
        self.retain_sessions(|_, session| !session.has_expired());
        self.decline_aggregator.advance_timers();
        self.abort_limiter.advance_timers();
        self.declined.clear();
        self.may_open_sessions = true;
        self.is_dirty = true;
        self.is_delivering = false;
    }

    /// Processes all inputs since the previous call. `store_record` persists a new key's record and
    /// MAC state, and the record is sent to the members only after `store_record` succeeds.
    pub(crate) fn process_pending_inputs(
        &mut self,
        now: Timestamp,
        mut store_record: impl FnMut(&KeyRecord, Option<&MacState>) -> Result<(), Refusal>,
    ) -> PartyOutput {
        self.clock.set(now);
        if mem::take(&mut self.may_open_sessions) {
            self.open_sessions();
        }
        for committee in Vec::from_iter(self.sessions.keys().copied()) {
            self.drive_session(committee);
        }
        for EnrolledKey { instance_id, record, mac_state } in mem::take(&mut self.enrolled) {
            match store_record(&record, mac_state.as_ref()) {
                Ok(()) => self.output.distribute_record(instance_id, &record),
                Err(refusal) => {
                    self.output.report_progress(record.proposal.into(), Progress::Refused(refusal))
                }
            }
        }
        if mem::take(&mut self.is_dirty) {
            self.report_received_inputs();
            self.report_pool_sizes();
        }
        self.output.declines.extend(self.decline_aggregator.take_reports());
        mem::take(&mut self.output)
    }

    fn is_leader(&self, committee: Committee) -> bool {
        committee.get_leader() == self.own_id
    }

    fn open_sessions(&mut self) {
        let required = self.instance_table.list_required_committees(self.clock.get());
        self.retain_sessions(|committee, _| required.contains(committee));
        for committee in required {
            if self.is_leader(committee) && !self.sessions.contains_key(&committee) {
                let nonce = Digest(*Seed::random(&mut self.rng).0);
                if let Err(reason) = self.join_session(nonce, committee) {
                    self.record_decline(DeclinedInput::SessionOpening, reason);
                }
            }
        }
    }

    fn join_session(&mut self, nonce: Digest, committee: Committee) -> Result<(), DeclineReason> {
        let position = committee.find_position(self.own_id).ok_or(DeclineReason::NotOnCommittee)?;
        if !self.abort_limiter.is_allowed(committee) {
            return Err(DeclineReason::RateLimited);
        }
        let session = MpcSession::new(nonce, committee, position, &mut self.rng, &mut self.output);
        self.sessions.insert(committee, session);
        Ok(())
    }

    fn abort_session(&mut self, committee: Committee, reason: AbortReason) {
        if let AbortReason::ProtocolViolation(abort) = reason {
            tracing::error!(%abort, "a committee party has violated the protocol; all pools are discarded");
            self.output.events.push(PartyEvent::Alarm { committee, reason: abort });
            self.abort_limiter.record_alarm(committee);
        }
        self.close_session(committee);
    }

    fn retain_sessions(&mut self, should_retain: impl Fn(&Committee, &MpcSession) -> bool) {
        let ended =
            self.sessions.iter().filter(|(committee, session)| !should_retain(committee, session));
        for committee in Vec::from_iter(ended.map(|(&committee, _)| committee)) {
            self.close_session(committee);
        }
    }

    fn close_session(&mut self, committee: Committee) {
        if let Some(session) = self.sessions.remove(&committee) {
            if session.is_busy() {
                tracing::warn!("a committee session closed while an operation was in progress");
                self.abort_limiter.record_interruption(committee);
            }
            session.broadcast_message(&SessionMessage::Close, &mut self.output);
            let instances = self
                .instance_table
                .instances
                .values_mut()
                .filter(|instance| instance.committee == committee);
            instances.for_each(|instance| instance.input_shares.clear_receipts());
            self.is_dirty = true;
        }
    }

    fn report_pool_sizes(&mut self) {
        let leader_sessions = self.sessions.values().filter(|session| session.position.is_leader());
        let pools = BTreeMap::from_iter(
            leader_sessions.flat_map(|session| session.pools.list_pool_sizes()),
        );
        let emptied = self.reported_pool_sizes.keys().filter(|record| !pools.contains_key(record));
        self.output.events.extend(
            emptied
                .map(|&record| PartyEvent::PoolSize { record_hash: record, presignature_count: 0 }),
        );
        let changed =
            pools.iter().filter(|&(record, len)| self.reported_pool_sizes.get(record) != Some(len));
        self.output.events.extend(changed.map(|(&record, &len)| PartyEvent::PoolSize {
            record_hash: record,
            presignature_count: len,
        }));
        self.reported_pool_sizes = pools;
    }
}
