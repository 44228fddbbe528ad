//! One party's session with the other two parties of a committee: the pairwise seeds, the
//! presignature pools and the operations in progress. Dropping the session erases all of this
//! state.

use std::{
    pin::Pin,
    task::{Context, Poll, Waker},
};

use manyseal_charter::{Committee, CommitteePosition};
use manyseal_engine::{Abort, Engine, Link, Neighbour, ProtocolStep, RoundMessage};
use manyseal_identity::{Digest, Party};

use super::{
    PartyOutput, PeerMessage,
    execution::{AbortReason, OperationOutcome, ValidatedOperation},
    key_agreement::PairwiseKeyAgreement,
    message::{ExecutionLane, Operation, SessionMessage, derive_session_id},
    pools::PresignaturePools,
};
use crate::{MpcSessionId, Randomness, Seed};

/// The maximum number of ticks without a message while an operation is in progress.
const MESSAGE_TIMEOUT_TICKS: u32 = 10;
const OPEN_TIMEOUT_TICKS: u32 = 2;
/// The number of ticks after which pools and seeds are replaced. The leader closes the session
/// between two signatures, and the followers close it `GRACE_PERIOD_TICKS` later.
const LIFETIME_TICKS: u32 = 3600;
const GRACE_PERIOD_TICKS: u32 = 60;

type OperationFuture = Pin<Box<dyn Future<Output = Result<OperationOutcome, AbortReason>>>>;

pub(super) struct MpcSession {
    pub id: MpcSessionId,
    pub position: CommitteePosition,
    pub pools: PresignaturePools,
    parties: [Party; 3],
    key_agreements: [PairwiseKeyAgreement; 2],
    lanes: [LaneState; 2],
    ticks_since_message: u32,
    age_ticks: u32,
}

#[derive(Default)]
struct LaneState {
    link: Link,
    /// The next operation. The leader is at most one operation ahead of a follower.
    queued: Option<Operation>,
    running: Option<RunningOperation>,
    started_count: u64,
}

struct RunningOperation {
    operation: Operation,
    future: OperationFuture,
}

impl MpcSession {
    /// Each follower first sends its seed share to the leader, and sends to the other follower only
    /// after the leader has replied. A party therefore receives no message for a session before
    /// joining it.
    pub(super) fn new(
        nonce: Digest,
        committee: Committee,
        position: CommitteePosition,
        rng: &mut Randomness,
        output: &mut PartyOutput,
    ) -> Self {
        let mut session = Self {
            id: derive_session_id(nonce, committee),
            position,
            pools: PresignaturePools::default(),
            parties: committee.to_parties(),
            key_agreements: [(); 2].map(|()| PairwiseKeyAgreement::new(rng)),
            lanes: Default::default(),
            ticks_since_message: 0,
            age_ticks: 0,
        };
        match session.find_neighbour(committee.get_leader()) {
            Some(leader) => session.send_seed_share(leader, output),
            None => {
                for follower in
                    [CommitteePosition::SecondMacKeyHolder, CommitteePosition::ThirdParty]
                {
                    output.messages.push((
                        committee.get_party(follower),
                        PeerMessage::OpenSession { nonce, committee },
                    ));
                }
            }
        }
        session
    }

    fn get_position_of(&self, neighbour: Neighbour) -> CommitteePosition {
        CommitteePosition::ALL[neighbour.get_position(self.position.to_index())]
    }

    fn get_party(&self, neighbour: Neighbour) -> Party {
        self.parties[self.get_position_of(neighbour).to_index()]
    }

    pub(super) fn find_neighbour(&self, party: Party) -> Option<Neighbour> {
        Neighbour::BOTH.into_iter().find(|&neighbour| self.get_party(neighbour) == party)
    }

    pub(super) fn send_message(
        &self,
        to: Neighbour,
        session_message: SessionMessage,
        output: &mut PartyOutput,
    ) {
        output.messages.push((
            self.get_party(to),
            PeerMessage::Session { session_id: self.id, message: session_message },
        ));
    }

    pub(super) fn broadcast_message(
        &self,
        session_message: &SessionMessage,
        output: &mut PartyOutput,
    ) {
        Neighbour::BOTH
            .into_iter()
            .for_each(|neighbour| self.send_message(neighbour, session_message.clone(), output));
    }

    pub(super) fn is_open(&self) -> bool {
        self.key_agreements.iter().all(PairwiseKeyAgreement::has_remote_share)
    }

    pub(super) fn handle_seed_share(
        &mut self,
        from: Neighbour,
        seed_share: Seed,
        output: &mut PartyOutput,
    ) {
        self.key_agreements[from as usize].store_remote_share(seed_share);
        if self.is_open() || self.get_position_of(from).is_leader() {
            for neighbour in Neighbour::BOTH {
                self.send_seed_share(neighbour, output);
                self.key_agreements[neighbour as usize].derive_chain_keys(self.id, neighbour);
            }
        }
    }

    fn send_seed_share(&mut self, to: Neighbour, output: &mut PartyOutput) {
        if let Some(seed_share) = self.key_agreements[to as usize].take_local_share() {
            self.send_message(to, SessionMessage::SeedShare(seed_share), output);
        }
    }

    /// Returns true if an operation is in progress in any lane.
    pub(super) fn is_busy(&self) -> bool {
        self.lanes.iter().any(|lane_state| lane_state.running.is_some())
    }

    pub(super) fn enqueue_operation(
        &mut self,
        from: Neighbour,
        operation: Operation,
    ) -> Result<(), Abort> {
        let is_from_leader = self.get_position_of(from).is_leader();
        let queued = &mut self.lanes[operation.get_lane() as usize].queued;
        if !is_from_leader || queued.replace(operation).is_some() {
            return Err(Abort(ProtocolStep::View));
        }
        Ok(())
    }

    pub(super) fn handle_round_message(
        &mut self,
        from: Neighbour,
        lane: ExecutionLane,
        message: RoundMessage,
    ) -> Result<(), Abort> {
        self.ticks_since_message = 0;
        self.lanes[lane as usize].link.deliver_message(from, message)
    }

    pub(super) fn is_lane_idle(&self, lane: ExecutionLane) -> bool {
        self.is_open() && self.lanes[lane as usize].running.is_none()
    }

    pub(super) fn dequeue_operation(&mut self, lane: ExecutionLane) -> Option<Operation> {
        self.lanes[lane as usize].queued.take()
    }

    /// Starts `operation` with its own PRF keys, which are bound to the session id, the operation's
    /// sequence number and all of its fields.
    pub(super) fn start_operation(
        &mut self,
        operation: Operation,
        validated: Option<ValidatedOperation>,
    ) {
        let lane_state = &mut self.lanes[operation.get_lane() as usize];
        lane_state.started_count += 1;
        let encoded = postcard::to_vec(&(lane_state.started_count, &operation))
            .expect("`Operation` serialization is infallible");
        let id = Digest::compute_tagged_digest("plan", &[&self.id.0, &encoded]);
        let keys = self
            .key_agreements
            .each_mut()
            .map(|agreement| agreement.derive_next_key(operation.get_lane(), id));
        let engine = Engine::new(
            self.position.to_index(),
            lane_state.link.clone(),
            [&keys[0].0, &keys[1].0],
        );
        let future = Box::pin(ValidatedOperation::execute_operation(
            validated,
            id,
            engine,
            self.pools.clone(),
        ));
        lane_state.running = Some(RunningOperation { operation, future });
        self.ticks_since_message = 0;
    }

    /// Runs the operation in `lane` on the received messages, and returns the operation with its
    /// result if it has ended.
    pub(super) fn poll_operation(
        &mut self,
        lane: ExecutionLane,
        output: &mut PartyOutput,
    ) -> Option<(Operation, Result<OperationOutcome, AbortReason>)> {
        let lane_state = &mut self.lanes[lane as usize];
        let polled = lane_state
            .running
            .as_mut()?
            .future
            .as_mut()
            .poll(&mut Context::from_waker(Waker::noop()));
        let ended = match polled {
            Poll::Ready(outcome) => {
                lane_state.running.take().map(|running| (running.operation, outcome))
            }
            Poll::Pending => None,
        };
        for (to, message) in lane_state.link.take_outgoing() {
            self.send_message(to, SessionMessage::Round { lane, message }, output);
        }
        ended
    }

    /// Counts one tick.
    pub(super) fn advance_timers(&mut self) {
        let is_waiting = self.is_busy() || !self.is_open();
        self.ticks_since_message = if is_waiting { self.ticks_since_message + 1 } else { 0 };
        self.age_ticks += 1;
    }

    /// Returns true if the session has timed out or has exceeded its lifetime.
    pub(super) fn has_expired(&self) -> bool {
        let timeout_ticks = if self.is_open() { MESSAGE_TIMEOUT_TICKS } else { OPEN_TIMEOUT_TICKS };
        let may_end = self.position.is_leader() && self.is_lane_idle(ExecutionLane::Signing);
        let lifetime_ticks = LIFETIME_TICKS + if may_end { 0 } else { GRACE_PERIOD_TICKS };
        self.ticks_since_message > timeout_ticks || self.age_ticks > lifetime_ticks
    }
}
