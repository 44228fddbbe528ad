//! The state of an assisting node in one round. The node collects seeds, and then reveals the sum
//! of the masks of one set of contributors.

use std::{collections::BTreeMap, sync::Arc};

use manyseal_identity::{Digest, Fingerprint, SigningKey};
use manyseal_random::{Randomness, Seed};
use manyseal_secret::SecretBuffer;
use zeroize::Zeroizing;

use super::{
    ContributionCommitment, MaskSumMetadata, NodeKey, NodeRole, commitment::Generators, masks,
    metadata::BlinderOpening,
};
use crate::{
    Cohort, Message, NoiseMode, Payloads, ProtocolError, RoundId, SignedHeader, Step,
    kem::{KemContext, RoundKey},
    message,
    protocol_error::ensure,
    words,
};

/// Masks for longer vectors are computed on demand, which bounds a node's memory use.
const MAX_PRECOMPUTED_LENGTH: usize = 1 << 17;

pub(super) struct CollectingNode {
    cohort: Arc<Cohort>,
    round: RoundId,
    own_node_key: NodeKey,
    key: RoundKey,
    entries: BTreeMap<usize, SeedEntry>,
    /// The sum of the masks of all `entries`, if the length is at most `MAX_PRECOMPUTED_LENGTH`.
    precomputed_sum: Option<SecretBuffer<u64>>,
}

struct SeedEntry {
    /// The hash of the KEM ciphertext that `seed` was decapsulated from.
    kem_ciphertext_hash: Digest,
    seed: Seed,
    /// `None` until the contributor has signed a vector.
    signed_hashes: Option<SignedHashes>,
}

struct SignedHashes {
    /// The hash of the contributor's `vector` header.
    header: Digest,
    /// The hash of the node keys in that header.
    node_keys: Digest,
}

/// The mask sum of all contributors that sent seeds.
struct PrecomputedSum {
    words: SecretBuffer<u64>,
    /// The seeds of the contributors outside the set, whose masks must be subtracted.
    excluded_seeds: Vec<Seed>,
}

/// A node after the round has closed. Its KEM key has been erased.
pub(super) struct UnmaskingNode {
    cohort: Arc<Cohort>,
    round: RoundId,
    own_fingerprint: Fingerprint,
    set_hash: Digest,
    next_part: usize,
    member_seeds: Vec<Seed>,
    precomputed_sum: Option<PrecomputedSum>,
    adds_noise: bool,
    generators: Option<Generators>,
    /// The opening of the node's commitment for `next_part`.
    opening: BlinderOpening,
    noise: Option<Zeroizing<Vec<i64>>>,
}

impl CollectingNode {
    /// Generates the round's KEM key. Returns the node and the signed message with the public key.
    pub(super) fn open_round(
        cohort: Arc<Cohort>,
        round: RoundId,
        identity: &SigningKey,
    ) -> (Self, Message) {
        let (key, public_key) = RoundKey::generate();
        let own_node_key =
            NodeKey { node: identity.fingerprint(), key_hash: Digest::compute(&public_key) };
        let precomputed_sum =
            (cohort.length <= MAX_PRECOMPUTED_LENGTH).then(|| SecretBuffer::zero(cohort.length));
        let message =
            Message::new_signed(identity, round, Step::NodeKey, &public_key, Payloads::default());
        (
            Self { cohort, round, own_node_key, key, entries: BTreeMap::new(), precomputed_sum },
            message,
        )
    }

    /// Processes a `seeds` or `vector` header. After a contributor's first `vector` header, later
    /// headers of that contributor are ignored.
    pub(super) fn add_contribution(&mut self, header: &SignedHeader) -> Result<(), ProtocolError> {
        let step = if header.step == Step::Seeds { Step::Seeds } else { Step::Vector };
        let verified_header = header.verify_signature(self.round, step)?;
        let contributor_index = self.cohort.find_contributor_index(verified_header.sender)?;
        let contribution_commitment = ContributionCommitment::from_header(&self.cohort, header)?;
        let node_index =
            contribution_commitment.nodes.iter().position(|node| *node == self.own_node_key);
        let kem_ciphertext = &contribution_commitment.kem_ciphertexts
            [node_index.ok_or(ProtocolError::NodeKeyMismatch)?];
        let hash = Digest::compute(kem_ciphertext);
        let existing_entry = self.entries.get(&contributor_index);
        if existing_entry.is_some_and(|existing_entry| {
            existing_entry.signed_hashes.is_some() || step == Step::Seeds
        }) {
            return Ok(());
        }
        if existing_entry.is_none_or(|existing_entry| existing_entry.kem_ciphertext_hash != hash) {
            let kem_context = KemContext {
                round: self.round,
                sender: verified_header.sender,
                recipient: self.own_node_key.node,
            };
            self.replace_seed(
                contributor_index,
                hash,
                self.key.decapsulate_seed(kem_context, kem_ciphertext)?,
            );
        }
        let hashes = SignedHashes {
            header: verified_header.digest,
            node_keys: Digest::compute(&message::encode_value(&contribution_commitment.nodes)),
        };
        self.entries
            .entry(contributor_index)
            .and_modify(|entry| entry.signed_hashes = (step == Step::Vector).then_some(hashes));
        Ok(())
    }

    fn replace_seed(&mut self, contributor_index: usize, kem_ciphertext_hash: Digest, seed: Seed) {
        let old_seed = self.entries.remove(&contributor_index).map(|entry| entry.seed);
        if let Some(precomputed_sum) = &mut self.precomputed_sum {
            masks::add_vector_masks::<1>(
                &self.cohort,
                precomputed_sum,
                std::slice::from_ref(&seed),
            );
            if let Some(old_seed) = old_seed {
                masks::add_vector_masks::<-1>(&self.cohort, precomputed_sum, &[old_seed]);
            }
        }
        self.entries.insert(
            contributor_index,
            SeedEntry { kem_ciphertext_hash, seed, signed_hashes: None },
        );
    }

    /// Fixes the set of contributors to unmask. Consumes the node and its key, even on error.
    pub(super) fn close_round(
        mut self,
        contributor_indices: &[usize],
        role: NodeRole,
    ) -> Result<UnmaskingNode, ProtocolError> {
        ensure!(
            contributor_indices.is_sorted_by(|a, b| a < b),
            ProtocolError::DuplicateOrUnordered
        );
        self.cohort.check_quorum(contributor_indices.len())?;
        let mut member_seeds = Vec::new();
        let mut hashes = Vec::new();
        for contributor_index in contributor_indices {
            let entry =
                self.entries.remove(contributor_index).ok_or(ProtocolError::MissingVector)?;
            hashes.push(entry.signed_hashes.ok_or(ProtocolError::MissingVector)?);
            member_seeds.push(entry.seed);
        }
        ensure!(
            hashes.iter().all(|signed| signed.node_keys == hashes[0].node_keys),
            ProtocolError::NodeKeyMismatch
        );
        let excluded_seeds = Vec::from_iter(self.entries.into_values().map(|entry| entry.seed));
        Ok(UnmaskingNode {
            set_hash: self.round.hash_digests(hashes.iter().map(|signed| signed.header)),
            precomputed_sum: self
                .precomputed_sum
                .filter(|_| excluded_seeds.len() < member_seeds.len())
                .map(|words| PrecomputedSum { words, excluded_seeds }),
            member_seeds,
            cohort: self.cohort,
            round: self.round,
            own_fingerprint: self.own_node_key.node,
            next_part: 0,
            adds_noise: role == NodeRole::Enclave,
            generators: None,
            opening: BlinderOpening::default(),
            noise: None,
        })
    }
}

impl UnmaskingNode {
    pub(super) fn is_finished(&self) -> bool {
        self.next_part == self.cohort.count_parts()
    }

    /// Fixes the blinder and the noise of the next part, and returns the commitment to them.
    pub(super) fn commit_to_next_part(&mut self, rng: &mut Randomness) -> Digest {
        let cohort = &*self.cohort;
        let part = self.next_part;
        let len = cohort.get_part_range(part).len();
        self.noise =
            if self.adds_noise { cohort.sample_noise(NoiseMode::Central, len, rng) } else { None };
        if cohort.as_assisted().is_some_and(|assisted| assisted.has_proof) {
            let mut blinder = masks::derive_blinder(part, &self.member_seeds);
            let noise = self.noise.as_ref().map(|noise| {
                let noise_blinder = masks::derive_blinder(part, [&Seed::random(rng)]);
                blinder += noise_blinder;
                self.generators.get_or_insert_with(|| Generators::new(cohort)).commit_to_part(
                    part,
                    noise_blinder,
                    noise,
                )
            });
            self.opening = BlinderOpening { blinder: blinder.to_bytes(), noise };
        }
        self.opening.compute_commitment(self.round, self.own_fingerprint, part)
    }

    /// Returns the signed mask sum of the next part. Each part is revealed only once, because the
    /// host could otherwise average out the noise.
    pub(super) fn reveal_next_part(
        &mut self,
        commitments: Vec<Digest>,
        identity: &SigningKey,
        rng: &mut Randomness,
    ) -> Message {
        let cohort = &*self.cohort;
        let part = self.next_part;
        let mut sum = SecretBuffer::zero(cohort.get_part_range(part).len());
        match &self.precomputed_sum {
            Some(PrecomputedSum { words, excluded_seeds }) => {
                sum.copy_from_slice(&words[cohort.get_part_range(part)]);
                masks::add_part_masks::<-1>(cohort, part, &mut sum, excluded_seeds);
            }
            None => masks::add_part_masks::<1>(cohort, part, &mut sum, &self.member_seeds),
        }
        if let Some(noise) = self.noise.take() {
            words::add_words::<-1>(&mut sum, bytemuck::cast_slice(&noise));
        }
        let payload = words::to_bytes(&sum, cohort.get_word_size());
        let opening = self.opening;
        self.next_part += 1;
        let next_commitment =
            if self.is_finished() { None } else { Some(self.commit_to_next_part(rng)) };
        let metadata = MaskSumMetadata {
            set_hash: self.set_hash,
            part,
            opening,
            node_commitments: commitments,
            next_commitment,
        };
        Message::new_signed(identity, self.round, Step::Masks, &metadata, Payloads::single(payload))
    }
}
