//! Verifies the proof of honest aggregation incrementally, so that a signer can verify it too.

use std::sync::Arc;

use aws_lc_rs::digest::{Context, SHA256};
use curve25519_dalek::{RistrettoPoint, Scalar, ristretto::CompressedRistretto};
use manyseal_identity::{CohortId, Digest, Fingerprint};
use manyseal_random::{Randomness, Seed};
use serde::Serialize;

use super::{
    ContributionCommitment, MaskSumMetadata, NodeKey,
    commitment::{Generators, compute_blinding_term},
    masks,
};
use crate::{
    Cohort, NoiseMode, ProtocolError, RoundId, SignedHeader, Step, protocol_error::ensure, words,
};

/// The statement that a threshold key signs, as JSON, with
/// [`TOTAL_CONTEXT`](manyseal_charter::TOTAL_CONTEXT).
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct TotalSummary {
    pub cohort: CohortId,
    pub round: u32,
    #[serde(rename = "contributors")]
    pub contributor_count: usize,
    /// The hash of the contributors' names in order, each followed by a line feed.
    pub names_sha256: Digest,
    /// The hash of the total's units, encoded as little-endian 64-bit integers.
    pub total_sha256: Digest,
}

impl TotalSummary {
    pub fn to_json(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("`TotalSummary` has only string keys")
    }
}

/// Verifies all parts of a total in one batch, with a secret random weight for each part.
pub(crate) struct ProofVerifier {
    cohort: Arc<Cohort>,
    round: RoundId,
    contributor_indices: Vec<usize>,
    contribution_digests: Vec<Digest>,
    nodes: Vec<NodeKey>,
    enclave: Option<Fingerprint>,
    next_part: usize,
    total_hasher: Context,
    /// `None` if the cohort has no proof.
    commitment_check: Option<CommitmentCheck>,
}

struct CommitmentCheck {
    generators: Generators,
    weight_seed: Seed,
    /// The sum of each part's commitments.
    commitments: Vec<RistrettoPoint>,
    /// `committed` is the weighted sum of the commitments without their blinders, and `opened` is
    /// the weighted sum of the values that they must open to.
    committed: RistrettoPoint,
    opened: Vec<Scalar>,
}

impl CommitmentCheck {
    fn new(cohort: &Cohort, rng: &mut Randomness) -> Self {
        let generators = Generators::new(cohort);
        Self {
            weight_seed: Seed::random(rng),
            commitments: vec![RistrettoPoint::default(); cohort.count_parts()],
            committed: RistrettoPoint::default(),
            opened: vec![Scalar::ZERO; generators.len()],
            generators,
        }
    }
}

fn decompress_point(bytes: [u8; 32]) -> Result<RistrettoPoint, ProtocolError> {
    CompressedRistretto(bytes).decompress().ok_or(ProtocolError::Malformed)
}

impl ProofVerifier {
    pub(crate) fn new(
        cohort: Arc<Cohort>,
        round: RoundId,
        rng: &mut Randomness,
    ) -> Result<Self, ProtocolError> {
        let has_proof = cohort.as_assisted().ok_or(ProtocolError::NoProof)?.has_proof;
        let commitment_check =
            if has_proof { Some(CommitmentCheck::new(&cohort, rng)) } else { None };
        Ok(Self {
            cohort,
            round,
            contributor_indices: Vec::new(),
            contribution_digests: Vec::new(),
            nodes: Vec::new(),
            enclave: None,
            next_part: 0,
            total_hasher: Context::new(&SHA256),
            commitment_check,
        })
    }

    pub(crate) fn contributor_indices(&self) -> &[usize] {
        &self.contributor_indices
    }

    pub(crate) fn node_count(&self) -> usize {
        self.nodes.len()
    }

    pub(crate) fn is_complete(&self) -> bool {
        self.next_part == self.cohort.count_parts()
    }

    /// Verifies and adds one contributor's `vector` header. No quote is needed: all contributors
    /// sign the same node keys, and the honest contributors have verified those keys.
    pub(crate) fn add_contribution(&mut self, header: &SignedHeader) -> Result<(), ProtocolError> {
        ensure!(self.next_part == 0, ProtocolError::UnexpectedStep);
        let verified_header = header.verify_signature(self.round, Step::Vector)?;
        let contributor_index = self.cohort.find_contributor_index(verified_header.sender)?;
        let contribution_commitment = ContributionCommitment::from_header(&self.cohort, header)?;
        ensure!(
            self.contributor_indices.last().is_none_or(|&last| last < contributor_index),
            ProtocolError::DuplicateOrUnordered
        );
        if self.contributor_indices.is_empty() {
            self.enclave = self.cohort.check_nodes(&contribution_commitment.nodes)?;
            self.nodes.clone_from(&contribution_commitment.nodes);
        }
        ensure!(self.nodes == contribution_commitment.nodes, ProtocolError::NodeKeyMismatch);
        let sums = self
            .commitment_check
            .iter_mut()
            .flat_map(|commitment_check| &mut commitment_check.commitments);
        for (sum, commitment) in sums.zip(contribution_commitment.commitments) {
            *sum += decompress_point(commitment)?;
        }
        self.contributor_indices.push(contributor_index);
        self.contribution_digests.push(verified_header.digest);
        Ok(())
    }

    /// Adds the next part of the total, with one header from each node. Every node has signed the
    /// set of contributions, so a colluder cannot have added a contribution after seeing the total.
    pub(crate) fn add_part(
        &mut self,
        total: &[u8],
        headers: &[SignedHeader],
    ) -> Result<(), ProtocolError> {
        self.cohort.check_quorum(self.contributor_indices.len())?;
        let part = self.next_part;
        let set_hash = self.round.hash_digests(self.contribution_digests.iter().copied());
        let has_expected_len =
            !self.is_complete() && total.len() == 8 * self.cohort.get_part_range(part).len();
        ensure!(has_expected_len && headers.len() == self.nodes.len(), ProtocolError::Malformed);
        let values = Vec::from_iter(words::read_words(total).map(u64::cast_signed));
        self.cohort.check_total_range(&values)?;

        let mut blinder = Scalar::ZERO;
        let mut noise = RistrettoPoint::default();
        let node_metadata = headers
            .iter()
            .map(SignedHeader::decode_metadata)
            .collect::<Result<Vec<MaskSumMetadata>, _>>()?;
        let compute_commitment = |(metadata, node_key): (&MaskSumMetadata, &NodeKey)| {
            metadata.opening.compute_commitment(self.round, node_key.node, part)
        };
        let expected_commitments =
            Vec::from_iter(node_metadata.iter().zip(&self.nodes).map(compute_commitment));
        for ((header, metadata), NodeKey { node, .. }) in
            headers.iter().zip(node_metadata).zip(&self.nodes)
        {
            ensure!(
                header.verify_signature(self.round, Step::Masks)?.sender == *node,
                ProtocolError::NodeKeyMismatch
            );
            ensure!(
                (metadata.set_hash, metadata.part) == (set_hash, part),
                ProtocolError::Disagreement
            );
            ensure!(
                metadata.node_commitments == expected_commitments,
                ProtocolError::CommitmentMismatch
            );
            let adds_noise =
                self.enclave == Some(*node) && self.cohort.has_noise(NoiseMode::Central);
            ensure!(
                metadata.opening.noise.is_some() == (adds_noise && self.commitment_check.is_some()),
                ProtocolError::Malformed
            );
            blinder += Scalar::from_bytes_mod_order(metadata.opening.blinder);
            noise += metadata.opening.noise.map(decompress_point).transpose()?.unwrap_or_default();
        }
        if let Some(commitment_check) = &mut self.commitment_check {
            let weight = masks::derive_blinder(part, [&commitment_check.weight_seed]);
            commitment_check.committed += weight
                * (commitment_check.commitments[part] + noise
                    - compute_blinding_term(part, blinder));
            let scalars = commitment_check.generators.pack_scalars(&values);
            commitment_check
                .opened
                .iter_mut()
                .zip(scalars.iter())
                .for_each(|(sum, scalar)| *sum += weight * scalar);
        }
        self.total_hasher.update(total);
        self.next_part += 1;
        Ok(())
    }

    pub(crate) fn finish_verification(self) -> Result<TotalSummary, ProtocolError> {
        ensure!(self.is_complete(), ProtocolError::Malformed);
        let CommitmentCheck { generators, committed, opened, .. } =
            self.commitment_check.ok_or(ProtocolError::NoProof)?;
        ensure!(generators.multiply_vartime(&opened) == committed, ProtocolError::WrongTotal);
        let hash = self.total_hasher.finish().as_ref().try_into().expect("SHA-256 gives 32 bytes");
        let RoundId { cohort, number: round } = self.round;
        let names = String::from_iter(
            self.cohort
                .list_names(&self.contributor_indices)
                .iter()
                .map(|name| format!("{name}\n")),
        );
        let names_sha256 = Digest::compute(names.as_bytes());
        let total_sha256 = Digest(hash);
        Ok(TotalSummary {
            cohort,
            round,
            contributor_count: self.contributor_indices.len(),
            names_sha256,
            total_sha256,
        })
    }
}
