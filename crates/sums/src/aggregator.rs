//! The host's side of a round. Its checks only ensure liveness of honest rounds; no party's
//! security depends on them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use bytes::Bytes;
use manyseal_identity::Digest;

use crate::{
    Cohort, Message, PayloadShape, Protocol, ProtocolError, RoundId, Step,
    assisted::{ContributionCommitment, MaskSumMetadata, NodeList},
    homomorphic,
    protocol_error::ensure,
    ramp, words,
};

/// Sums the contributions of a round. It stores one vector, regardless of the contributor count.
pub struct Aggregator {
    cohort: Arc<Cohort>,
    step: Step,
    /// The contributors that completed the previous step. `None` in the first step, which is open
    /// to all contributors.
    eligible_indices: Option<BTreeSet<usize>>,
    received_digests: BTreeMap<usize, Digest>,
    /// The distinct batch positions received in the `offer` step.
    offers: BTreeSet<Option<homomorphic::BatchPosition>>,
    sum: Vec<u64>,
    /// In `homomorphic`, replaces `sum` when the `vector` step closes.
    masked_total: Option<Bytes>,
}

/// A message whose signature, shape and payload hashes have been verified.
pub struct VerifiedContribution {
    pub contributor_index: usize,
    pub message: Message,
    digest: Digest,
}

/// Evidence that a contribution is new and allowed in the current step. It borrows the aggregator, so the step cannot
/// close before the commit.
#[must_use]
pub struct Admission<'a> {
    aggregator: &'a mut Aggregator,
    contribution: &'a VerifiedContribution,
}

impl Admission<'_> {
    /// Adds the contribution to the current step.
    pub fn commit(self) {
        let aggregator = self.aggregator;
        let VerifiedContribution { contributor_index, message, digest } = self.contribution;
        match message.header.step {
            Step::Seeds => return,
            Step::Offer => {
                aggregator.offers.insert(homomorphic::read_batch_position(&message.header));
            }
            Step::Vector => {
                aggregator.sum.resize(aggregator.cohort.length, 0);
                words::add_words::<1>(&mut aggregator.sum, &message.payload);
            }
            _ => {}
        }
        aggregator.received_digests.insert(*contributor_index, *digest);
    }
}

impl Cohort {
    /// Returns the shape of a contributor's message for `step`.
    pub fn get_payload_shape(&self, step: Step) -> PayloadShape {
        let contributor_count = self.contributors.len();
        match (&self.protocol, step) {
            (_, Step::Vector) => PayloadShape::single(self.length * self.get_word_size()),
            (Protocol::Ramp, _) => ramp::get_payload_shape(self, step),
            (Protocol::Homomorphic, Step::Shares) => {
                PayloadShape { count: contributor_count, len: homomorphic::SHARE_PAYLOAD_LEN }
            }
            (Protocol::Homomorphic, Step::Ciphertext | Step::Switch) => {
                PayloadShape::single(homomorphic::CIPHERTEXT_LEN)
            }
            _ => PayloadShape::EMPTY,
        }
    }

    pub fn compute_max_message_len(&self) -> usize {
        let shapes =
            [Step::Vector, Step::Shares, Step::Switch].map(|step| self.get_payload_shape(step));
        shapes.into_iter().map(PayloadShape::total_len).max().unwrap_or(0)
            + Message::MAX_HEADER_LEN
            + 8
    }

    /// Returns the steps whose messages follow the total in a [`RoundResult`](crate::RoundResult).
    /// Only stored rounds with a proof of format 1 have `sum` messages.
    pub fn get_proof_steps(&self) -> &'static [Step] {
        match self.protocol {
            Protocol::Assisted(_) => &[Step::Vector, Step::Masks],
            Protocol::Ramp => &[Step::Sum, Step::MaskedShare, Step::Reveal],
            Protocol::Homomorphic => &[Step::Vector, Step::Reveal],
        }
    }
}

impl VerifiedContribution {
    /// Verifies `message`. This is most of the host's work, and needs no lock on the
    /// [`Aggregator`].
    pub fn verify_message(
        cohort: &Cohort,
        round: RoundId,
        node_list: Option<&NodeList>,
        message: Message,
    ) -> Result<Self, ProtocolError> {
        let verified_header = message.header.verify_signature(round, message.header.step)?;
        let contributor_index = cohort.find_contributor_index(verified_header.sender)?;
        let shape = cohort.get_payload_shape(message.header.step);
        ensure!(
            message.header.payload_hashes.len() == shape.count
                && message.payload.len() == shape.total_len(),
            ProtocolError::Malformed
        );
        let hashes = message.split_payloads().map(|payload| Digest::compute(&payload));
        ensure!(
            hashes.eq(message.header.payload_hashes.iter().copied()),
            ProtocolError::InvalidSignature
        );
        if let Some(node_list) = node_list {
            let contribution_commitment =
                ContributionCommitment::from_header(cohort, &message.header)?;
            ensure!(
                contribution_commitment.nodes == node_list.list_node_keys()?,
                ProtocolError::NodeKeyMismatch
            );
        }
        Ok(Self { contributor_index, message, digest: verified_header.digest })
    }

    /// Returns the payload that other parties will fetch. A masked vector is only summed, so its
    /// stored payload is empty.
    pub fn get_payload_to_store(&self) -> &[u8] {
        if self.message.header.step == Step::Vector { &[] } else { &self.message.payload }
    }
}

impl Aggregator {
    pub fn new(cohort: Arc<Cohort>) -> Self {
        let step = match cohort.protocol {
            Protocol::Assisted(_) => Step::Vector,
            Protocol::Ramp => Step::Keys,
            Protocol::Homomorphic => Step::Offer,
        };

        Self {
            cohort,
            step,
            eligible_indices: None,
            received_digests: BTreeMap::new(),
            offers: BTreeSet::new(),
            sum: Vec::new(),
            masked_total: None,
        }
    }

    pub fn step(&self) -> Step {
        self.step
    }

    /// Returns the indices of the contributors that have completed this step, in ascending order.
    pub fn list_contributor_indices(&self) -> Vec<usize> {
        self.received_digests.keys().copied().collect()
    }

    pub fn is_complete(&self) -> bool {
        let eligible_count = self.eligible_indices.as_ref().map(BTreeSet::len);
        self.received_digests.len() == eligible_count.unwrap_or(self.cohort.contributors.len())
    }

    /// Fails if fewer than the cohort's `minimum` of contributors have completed this step.
    pub fn check_quorum(&self) -> Result<(), ProtocolError> {
        self.cohort.check_quorum(self.received_digests.len())
    }

    /// Checks that `contribution` is allowed in this step. Returns `None` if it is redundant, such as a
    /// retransmission. The aggregator is unchanged until the returned [`Admission`] is committed.
    pub fn admit_contribution<'a>(
        &'a mut self,
        contribution: &'a VerifiedContribution,
    ) -> Result<Option<Admission<'a>>, ProtocolError> {
        let VerifiedContribution { contributor_index, message, digest } = contribution;
        let is_early_seeds =
            message.header.step == Step::Seeds && self.cohort.as_assisted().is_some();
        let is_eligible = self
            .eligible_indices
            .as_ref()
            .is_none_or(|indices| indices.contains(contributor_index));
        ensure!(
            is_eligible && (is_early_seeds || message.header.step == self.step),
            ProtocolError::UnexpectedStep
        );
        if let Some(existing_digest) = self.received_digests.get(contributor_index) {
            ensure!(is_early_seeds || existing_digest == digest, ProtocolError::ConflictingMessage);
            return Ok(None);
        }
        Ok(Some(Admission { aggregator: self, contribution }))
    }

    /// Admits and commits `contribution`, for a caller that does not store it in between.
    pub fn add_contribution(
        &mut self,
        contribution: &VerifiedContribution,
    ) -> Result<(), ProtocolError> {
        if let Some(admission) = self.admit_contribution(contribution)? {
            admission.commit();
        }
        Ok(())
    }

    /// Closes the current step. Returns true if another step follows.
    pub fn close_step(&mut self) -> Result<bool, ProtocolError> {
        self.check_quorum()?;
        self.step = match (self.step, &self.cohort.protocol) {
            (Step::Offer, _) if self.offers.len() == 1 && !self.offers.contains(&None) => {
                Step::Vector
            }
            (Step::Offer, _) => Step::Keys,
            (Step::Keys, _) => Step::Shares,
            (Step::Shares, Protocol::Ramp) => Step::MaskedShare,
            (Step::Shares | Step::MaskedShare, _) => Step::Set,
            (Step::Set, Protocol::Ramp) => Step::Reveal,
            (Step::Set, _) => Step::Commitment,
            (Step::Commitment, _) => Step::Ciphertext,
            (Step::Ciphertext, _) => Step::Confirm,
            (Step::Confirm, _) => Step::Switch,
            (Step::Switch, _) => Step::Vector,
            (Step::Vector, Protocol::Homomorphic) => {
                self.masked_total = Some(words::to_bytes(&std::mem::take(&mut self.sum), 8).into());
                Step::Reveal
            }
            _ => return Ok(false),
        };
        self.eligible_indices =
            Some(std::mem::take(&mut self.received_digests).into_keys().collect());
        Ok(true)
    }

    /// The sum of the masked vectors as 64-bit words, once the `vector` step of a `homomorphic` round has closed.
    pub fn masked_total(&self) -> Option<&Bytes> {
        self.masked_total.as_ref()
    }

    /// Subtracts one node's `mask_sum` from `part` of the running sum, in `assisted`.
    pub fn unmask_part(&mut self, part: usize, mask_sum: &Message) -> Result<(), ProtocolError> {
        let values = &mut self.sum[self.cohort.get_part_range(part)];
        ensure!(
            mask_sum.header.decode_metadata::<MaskSumMetadata>()?.part == part,
            ProtocolError::Malformed
        );
        mask_sum.verify_payload(0, values.len() * self.cohort.get_word_size())?;
        words::add_words::<-1>(values, &mask_sum.payload);
        Ok(())
    }

    /// Returns the encoded total for a [`RoundResult`](crate::RoundResult). Only `ramp` needs
    /// `proof`, which holds the messages of [`Cohort::get_proof_steps`].
    pub fn finalize_total(
        &mut self,
        round: RoundId,
        proof: Vec<Message>,
    ) -> Result<Vec<u8>, ProtocolError> {
        if let Some(masked_total) = self.masked_total.take() {
            return Ok(masked_total.into());
        }
        let mut sum = std::mem::take(&mut self.sum);
        match self.cohort.protocol {
            Protocol::Assisted(_) if self.cohort.get_word_size() == 4 => {
                sum.iter_mut().for_each(|word| *word = *word as i32 as u64)
            }
            Protocol::Ramp => {
                let total = ramp::compute_total(&self.cohort, round, proof)?;
                sum = total.units.into_iter().map(i64::cast_unsigned).collect();
            }
            _ => {}
        }
        Ok(words::to_bytes(&sum, 8))
    }
}
