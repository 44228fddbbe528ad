//! One round trip: several signing attempts for a request, and the signers' signature shares.

use std::{iter, time::Duration};

use manyseal_charter::{Participant, Refusal, SignedRequest};
use manyseal_identity::base64::Base64;
use manyseal_mldsa::{AttemptOutcome, NttVector};

use super::task::SigningTask;
use crate::{
    committee::OperationFailure,
    message::{self, MAX_SLOTS_PER_ROUND},
    p1::{BlameEvidence, PresignatureGenerator, SigningAttempt, SlotPool},
    replies::ReplyCollector,
};

/// The approximate time that one signer needs to compute one pair mask for one slot.
const MASK_COMPUTE_NANOSECONDS: u64 = 1250;

pub(super) type SignatureShareReply = Result<Vec<NttVector>, Refusal>;

pub(super) struct Round {
    attempts: Vec<SlotAttempt>,
    pub(super) replies: ReplyCollector<SignatureShareReply>,
    pub(super) sent_at: Duration,
}

struct SlotAttempt {
    slot: u64,
    item_index: usize,
    attempt: SigningAttempt,
}

pub(super) enum RoundOutcome {
    /// The concatenated signatures of all items.
    Signed(Vec<u8>),
    Unfinished,
    Failed(OperationFailure),
    /// The positions of the signers that refused, each with its refusal.
    Refused(Vec<(usize, Refusal)>),
    Tampered(BlameEvidence),
}

impl Round {
    /// Creates a round and consumes its slots from `pool`, regardless of the round's outcome.
    pub(super) fn new(
        task: &SigningTask,
        pool: &mut SlotPool<PresignatureGenerator>,
        slot_count: usize,
        now: Duration,
    ) -> Self {
        let unsigned = task.items.iter().enumerate().filter(|(_, item)| item.signature.is_none());
        let unsigned = Vec::from_iter(unsigned.take(MAX_SLOTS_PER_ROUND));
        // With one attempt for each item, no attempt is wasted.
        let attempts_per_item = (slot_count / unsigned.len()).max(1);
        let items = unsigned.iter().flat_map(|entry| {
            iter::repeat_n(entry, attempts_per_item.min(entry.1.remaining_attempt_count))
        });
        let attempts = items.map(|&(item_index, item)| {
            loop {
                let (slot, presignature) = pool.take_next_slot();
                if let Some(attempt) = presignature.bind_to_message(&item.mu) {
                    break SlotAttempt { slot, item_index, attempt };
                }
            }
        });
        let replies = ReplyCollector::new(task.key.record.threshold);
        Self { attempts: attempts.collect(), replies, sent_at: now }
    }

    /// `signed_request` is the request of `task` in its first round in a set, and otherwise `None`.
    pub(super) fn to_message(
        &self,
        task: &SigningTask,
        signed_request: Option<SignedRequest>,
    ) -> message::SigningRound {
        let challenge = |SlotAttempt { slot, attempt, .. }: &SlotAttempt| {
            (*slot, Base64(attempt.challenge.seed().into()))
        };
        message::SigningRound {
            request: task.hash,
            signed_request,
            challenges: self.attempts.iter().map(challenge).collect(),
        }
    }

    pub(super) fn get_first_slot(&self) -> u64 {
        self.attempts[0].slot
    }

    /// Returns the elapsed time less an estimate of the compute time. In each slot every signer
    /// computes a mask for every other signer, and all signers may share one machine.
    pub(super) fn estimate_network_latency(&self, signer_count: usize, now: Duration) -> Duration {
        let compute_time = Duration::from_nanos(
            MASK_COMPUTE_NANOSECONDS * (signer_count.pow(2) * self.attempts.len()) as u64,
        );
        now.saturating_sub(self.sent_at + compute_time)
    }

    pub(super) fn is_well_formed(
        &self,
        signature_shares: &SignatureShareReply,
        poly_count: usize,
    ) -> bool {
        let Ok(signature_shares) = signature_shares else { return true };
        signature_shares.len() == self.attempts.len()
            && signature_shares.iter().all(|share| share.poly_count() == poly_count)
    }

    /// Evaluates the attempts in order, or returns `None` until every signer has replied. An item's
    /// signature is its first accepted attempt, because choosing among accepted attempts would bias
    /// the signature.
    pub(super) fn combine_shares(
        &mut self,
        task: &mut SigningTask,
        signers: &[Participant],
    ) -> Option<RoundOutcome> {
        let replies = self.replies.take_all()?;
        let refusals =
            replies.iter().enumerate().filter_map(|(i, reply)| Some((i, *reply.as_ref().err()?)));
        let refusals: Vec<_> = refusals.collect();
        if !refusals.is_empty() {
            return Some(RoundOutcome::Refused(refusals));
        }

        let key = &task.key.public;
        for (n, SlotAttempt { slot, item_index, attempt }) in self.attempts.drain(..).enumerate() {
            let item = &mut task.items[item_index];
            let signature_shares = || replies.iter().flatten().map(|shares| &shares[n]);
            if item.signature.is_some() {
                continue;
            }
            match attempt.combine_shares(key, signature_shares()) {
                (AttemptOutcome::Rejected, _) if item.remaining_attempt_count > 1 => {
                    item.remaining_attempt_count -= 1
                }
                (AttemptOutcome::Rejected, _) => {
                    return Some(RoundOutcome::Failed(OperationFailure::AllRejected));
                }
                (AttemptOutcome::Tampered, challenge) => {
                    let signature_shares = signature_shares().cloned().collect();
                    return Some(RoundOutcome::Tampered(BlameEvidence {
                        slot,
                        challenge,
                        signature_shares,
                    }));
                }
                (AttemptOutcome::Accepted(signature), _)
                    if key.public_key().verify_signature(&item.mu, &signature) =>
                {
                    item.signature = Some(signature);
                    let new_signers = Vec::from_iter(
                        signers
                            .iter()
                            .map(|participant| participant.key)
                            .filter(|key| !task.signers.contains(key)),
                    );
                    task.signers.extend(new_signers);
                }
                (AttemptOutcome::Accepted(_), _) => {
                    return Some(RoundOutcome::Failed(OperationFailure::ReleaseCheck));
                }
            }
        }
        let signatures: Option<Vec<_>> =
            task.items.iter().map(|item| item.signature.as_deref()).collect();
        Some(signatures.map_or(RoundOutcome::Unfinished, |all| RoundOutcome::Signed(all.concat())))
    }
}
