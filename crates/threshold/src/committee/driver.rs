//! Starts operations and handles their outcomes.

use std::sync::Arc;

use manyseal_charter::Committee;
use manyseal_identity::{Party, ProposalId};
use manyseal_mldsa::{FullPublicKey, NttVector};

use super::{
    DeclineReason, DeclinedInput, EnrolledKey, MpcParty, OperationFailure, PeerMessage, Progress,
    execution::OperationOutcome,
    instance::InstanceKind,
    message::{DkgMessage, ExecutionLane, Operation, SessionMessage},
    scheduler::Scheduler,
};
use crate::{InstanceId, key::MAX_ATTEMPTS};

impl MpcParty {
    /// Runs the operations of `committee` until they need another message.
    pub(super) fn drive_session(&mut self, committee: Committee) {
        loop {
            let has_ended = self.drive_lane(committee, ExecutionLane::Signing)
                || self.drive_lane(committee, ExecutionLane::Background);
            if !has_ended {
                break;
            }
        }
    }

    /// Returns true if an operation in `lane` has ended, so that another operation can start.
    fn drive_lane(&mut self, committee: Committee, lane: ExecutionLane) -> bool {
        let Some(session) = self.sessions.get(&committee) else { return false };
        if lane == ExecutionLane::Background && !session.is_lane_idle(ExecutionLane::Signing) {
            return false;
        }
        if session.is_lane_idle(lane) {
            self.start_next_operation(committee, lane);
        }
        let session = self.sessions.get_mut(&committee);
        let ended = session.and_then(|session| session.poll_operation(lane, &mut self.output));
        let Some((operation, outcome)) = ended else { return false };
        self.is_dirty = true;
        match outcome {
            Ok(outcome) => self.handle_outcome(committee, operation, outcome),
            Err(reason) => self.abort_session(committee, reason),
        }
        true
    }

    /// Starts the operation that the scheduler selects, at the leader, or else the one that the leader has proposed.
    fn start_next_operation(&mut self, committee: Committee, lane: ExecutionLane) {
        let Some(session) = self.sessions.get_mut(&committee) else { return };
        let pools = session.pools.clone();
        let operation = if session.position.is_leader() {
            if !self.is_dirty {
                return;
            }
            let scheduler = Scheduler {
                instance_table: &self.instance_table,
                committee,
                pools: &pools,
                declined: &self.declined,
                now: self.clock.get(),
                is_delivering: self.is_delivering,
            };
            let Some(operation) = scheduler.schedule_next(lane) else { return };
            session
                .broadcast_message(&SessionMessage::Operation(operation.clone()), &mut self.output);
            operation
        } else {
            let Some(operation) = session.dequeue_operation(lane) else { return };
            operation
        };
        let validated = self.validate_operation(&operation, committee, &pools);
        if let Err(reason) = validated {
            self.record_declined_operation(&operation, reason);
        }
        // A declined operation also starts, so that the other parties learn of the decline.
        if let Some(session) = self.sessions.get_mut(&committee) {
            session.start_operation(operation, validated.ok());
        }
    }

    fn record_declined_operation(&mut self, operation: &Operation, reason: DeclineReason) {
        let instance =
            operation.get_instance_id().and_then(|id| self.instance_table.instances.get(&id));
        let subject =
            instance.map_or(operation.get_subject_id(), |instance| instance.job_id.to_digest());
        self.record_decline(
            DeclinedInput::Operation { name: operation.get_name(), subject },
            reason,
        );
    }

    fn handle_outcome(
        &mut self,
        committee: Committee,
        operation: Operation,
        outcome: OperationOutcome,
    ) {
        if matches!(outcome, OperationOutcome::NotAgreed) {
            self.record_declined_operation(&operation, DeclineReason::NoAgreement);
        }
        match (outcome, operation) {
            (OperationOutcome::Declined | OperationOutcome::NotAgreed, operation)
                if self.is_leader(committee) =>
            {
                self.declined.insert(operation.get_subject_id());
            }
            (
                OperationOutcome::Signed { request, signature },
                Operation::Sign { instance_id, item, signers, .. },
            ) => {
                let instance = self.instance_table.instances.get_mut(&instance_id);
                // If the request has ended meanwhile, the host must still log the signature.
                let signers = instance
                    .as_ref()
                    .map_or_else(Vec::new, |instance| instance.get_member_keys(&signers));
                let signed = Progress::Signed { item, signature: signature.into(), signers };
                self.output.report_progress(request.into(), signed.clone());
                if let Some(instance) = instance {
                    instance.store_signature(item, signed);
                    self.is_delivering |= instance.is_signed();
                }
            }
            (OperationOutcome::AllRejected, Operation::Sign { instance_id, attempt_count, .. }) => {
                if let Some(instance) = self.instance_table.instances.get_mut(&instance_id)
                    && let InstanceKind::Sign { used_attempt_count, .. } = &mut instance.kind
                {
                    *used_attempt_count += attempt_count;
                    if *used_attempt_count >= MAX_ATTEMPTS {
                        self.fail_instance(instance_id, OperationFailure::AllRejected);
                    }
                }
            }
            (
                OperationOutcome::Failed(failure),
                Operation::Sign { instance_id, .. } | Operation::Enrol(instance_id),
            ) => self.fail_instance(instance_id, failure),
            (
                OperationOutcome::Dealt { key, dealings },
                operation @ Operation::Deal(proposal_id),
            ) => {
                if let Err(reason) = self.distribute_dealings(proposal_id, key, dealings) {
                    self.record_declined_operation(&operation, reason);
                }
            }
            (OperationOutcome::Enrolled { record, mac_state }, Operation::Enrol(instance_id)) => {
                self.instance_table.instances.remove(&instance_id);
                self.enrolled.push(EnrolledKey { instance_id, record: *record, mac_state });
            }
            _ => {}
        }
    }

    fn fail_instance(&mut self, instance_id: InstanceId, failure: OperationFailure) {
        if let Some(instance) = self.instance_table.instances.remove(&instance_id) {
            self.output.report_progress(instance.job_id, Progress::Failed(failure));
        }
    }

    /// Sends each member its dealing and starts the enrolment. The party retains no share of the
    /// dealt key, and continues from the shares that the members enrol.
    fn distribute_dealings(
        &mut self,
        proposal_id: ProposalId,
        key: Arc<FullPublicKey>,
        dealings: Vec<[NttVector; 2]>,
    ) -> Result<(), DeclineReason> {
        let pending = self
            .instance_table
            .proposals
            .remove(&proposal_id)
            .ok_or(DeclineReason::UnknownProposal)?;
        let key_id = manyseal_charter::compute_key_id(key.public_key());
        for (participant, shares) in pending.proposal.members.iter().zip(dealings) {
            let message = DkgMessage::Dealing { key_id, shares };
            self.output.messages.push((
                Party::Daemon(participant.key),
                PeerMessage::Ceremony { proposal_id, message },
            ));
        }
        self.start_enrolment(proposal_id, key_id.to_digest(), pending, key);
        Ok(())
    }
}
