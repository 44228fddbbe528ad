//! Execution of one operation. No presignature is consumed and no value is opened until all three
//! parties have agreed on the operation.

use std::{cell::Cell, rc::Rc, sync::Arc};

use jiff::Timestamp;
use manyseal_charter::{CommitteePosition, Proposal};
use manyseal_engine::{Abort, Engine, SharedVector};
use manyseal_identity::{Digest, RecordHash, RequestId};
use manyseal_mldsa::{ChallengeInput, FullPublicKey, Mu, NttVector};

use super::{
    OperationFailure,
    instance::{KeyContext, SigningPredicate},
    pools::{PresignaturePools, REFILL_BATCH_SIZE},
    release::{BatchItem, ReleaseQueue, ReleaseStep},
};
use crate::{
    KeyRecord,
    p3::{self, MacState, PARALLEL_ATTEMPT_COUNT},
    shamir::collect_indices,
};

/// An operation that this party has validated, with the inputs that the execution needs.
pub(super) struct ValidatedOperation {
    pub input: OperationInput,
    /// For each neighbour, a hash of the state that this party and the neighbour must have in
    /// common, in addition to the operation itself.
    pub views: [Digest; 2],
}

pub(super) enum OperationInput {
    Sign(Box<SigningOperation>),
    Trim { record: RecordHash, count: usize },
    Refill(Rc<KeyContext>),
    Deal(Rc<Proposal>),
    Enrol { record: Box<KeyRecord>, key: Arc<FullPublicKey>, shares: Vec<SharedVector> },
}

pub(super) struct SigningOperation {
    pub request: RequestId,
    /// Present if this party has a journal and the request has several items.
    pub journal: Option<(BatchItem, ReleaseQueue)>,
    pub key_context: Rc<KeyContext>,
    pub mu: Mu,
    pub s1: SharedVector,
    pub attempt_count: usize,
    pub is_permitted: SigningPredicate,
    pub clock: Rc<Cell<Timestamp>>,
}

pub(super) enum OperationOutcome {
    /// This party declined the operation.
    Declined,
    /// This party consented, and another party declined or has a different view.
    NotAgreed,
    Done,
    Signed {
        request: RequestId,
        signature: Vec<u8>,
    },
    AllRejected,
    Failed(OperationFailure),
    Dealt {
        key: Arc<FullPublicKey>,
        dealings: Vec<[NttVector; 2]>,
    },
    Enrolled {
        record: Box<KeyRecord>,
        mac_state: Option<MacState>,
    },
}

/// The reason why a party aborted an operation. An abort closes the session.
pub(super) enum AbortReason {
    ProtocolViolation(Abort),
    /// The request's validity window closed, or the request was vetoed.
    PermissionRevoked,
}

impl From<Abort> for AbortReason {
    fn from(abort: Abort) -> Self {
        Self::ProtocolViolation(abort)
    }
}

impl ValidatedOperation {
    pub(super) async fn execute_operation(
        validated: Option<Self>,
        operation_id: Digest,
        mut engine: Engine,
        pools: PresignaturePools,
    ) -> Result<OperationOutcome, AbortReason> {
        let bind_view =
            |view: Digest| Digest::compute_tagged_digest("view", &[&operation_id.0, &view.0]);
        let is_agreed = engine
            .agree_on_views(validated.as_ref().map(|validated| validated.views.map(bind_view)))
            .await?;
        let Some(Self { input, .. }) = validated else { return Ok(OperationOutcome::Declined) };
        if !is_agreed {
            return Ok(OperationOutcome::NotAgreed);
        }
        let engine = &mut engine;
        Ok(match input {
            OperationInput::Sign(signing) => signing.sign_item(engine, &pools).await?,
            OperationInput::Trim { record, count } => {
                pools.take_presignatures(record, count);
                OperationOutcome::Done
            }
            OperationInput::Refill(key_context) => {
                refill_pool(engine, &key_context, &pools).await?
            }
            OperationInput::Deal(proposal) => {
                let (key, s1) = p3::generate_key(engine, proposal.level).await?;
                let dealings = p3::deal_shares(
                    engine,
                    &s1,
                    proposal.threshold,
                    &collect_indices(&proposal.members),
                );
                OperationOutcome::Dealt { key: key.into(), dealings }
            }
            OperationInput::Enrol { mut record, key, shares } => {
                let statement = record.to_possession_statement();
                let indices = collect_indices(&record.members);
                record.proof = p3::verify_enrolment(
                    engine,
                    &key,
                    &statement,
                    record.threshold,
                    &indices,
                    &shares,
                )
                .await?;
                match record.proof {
                    Some(_) => OperationOutcome::Enrolled {
                        record,
                        mac_state: MacState::from_enrolled_shares(engine, &shares),
                    },
                    None => OperationOutcome::Failed(OperationFailure::Enrolment),
                }
            }
        })
    }
}

impl SigningOperation {
    async fn sign_item(
        self: Box<Self>,
        engine: &mut Engine,
        pools: &PresignaturePools,
    ) -> Result<OperationOutcome, AbortReason> {
        let record = self.key_context.key.hash;
        let key = &self.key_context.key.public;
        let record_step = |step| {
            if let Some((batch_item, queue)) = &self.journal {
                queue.borrow_mut().push((*batch_item, step));
            }
        };
        let may_release = || {
            if !(self.is_permitted)(self.clock.get()) {
                return Err(AbortReason::PermissionRevoked);
            }
            record_step(ReleaseStep::Opening);
            Ok(())
        };
        let input = ChallengeInput::Signature(&self.mu);
        for used_count in (0..self.attempt_count).step_by(PARALLEL_ATTEMPT_COUNT) {
            let presignatures = pools.take_presignatures(
                record,
                PARALLEL_ATTEMPT_COUNT.min(self.attempt_count - used_count),
            );
            match p3::run_signing_attempts(engine, key, input, &self.s1, presignatures, may_release)
                .await?
            {
                Some(signature) if key.public_key().verify_signature(&self.mu, &signature) => {
                    record_step(ReleaseStep::Released(Digest::compute(&signature)));
                    return Ok(OperationOutcome::Signed { request: self.request, signature });
                }
                Some(_) => return Ok(OperationOutcome::Failed(OperationFailure::ReleaseCheck)),
                None => record_step(ReleaseStep::Discarded),
            }
        }
        Ok(OperationOutcome::AllRejected)
    }
}

/// Adds `REFILL_BATCH_SIZE` presignatures to the key's pool. The leader adds them last, after a
/// barrier, so that the leader never schedules presignatures that the other parties lack.
async fn refill_pool(
    engine: &mut Engine,
    key_context: &KeyContext,
    pools: &PresignaturePools,
) -> Result<OperationOutcome, Abort> {
    let mut presignatures =
        p3::generate_presignatures(engine, &key_context.key.public, REFILL_BATCH_SIZE).await?;
    if engine.position() != CommitteePosition::Leader.to_index() {
        pools.add_presignatures(key_context.key.hash, std::mem::take(&mut presignatures));
    }
    engine.wait_at_barrier().await?;
    pools.add_presignatures(key_context.key.hash, presignatures);
    Ok(OperationOutcome::Done)
}
