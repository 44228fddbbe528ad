//! The contributor's side of the `assisted` protocol.

use bytes::Bytes;
use jiff::{SignedDuration, Timestamp};
use manyseal_attestation::Binding;
use manyseal_identity::Fingerprint;
use manyseal_random::Seed;
use manyseal_secret::SecretBuffer;

use super::{ContributionCommitment, NodeList, commitment::Generators, masks};
use crate::{
    Cohort, Error, ProtocolError, RoundId, Step, kem::KemContext, transport::RoundContext, words,
};

/// Equals the interval at which a daemon re-attests the enclave.
const ATTESTATION_VALIDITY: SignedDuration = SignedDuration::from_hours(1);

#[derive(Default)]
pub(crate) struct VectorSender {
    attested_enclave: Option<CachedAttestation>,
    pending_seeds: Option<RoundSeeds>,
    generators: Option<Generators>,
}

/// The result of verifying the enclave's quote.
#[derive(Clone, Copy)]
struct CachedAttestation {
    channel_key: Fingerprint,
    valid_until: Timestamp,
}

/// The seeds and masks for one vector. Sending the vector consumes them.
pub(crate) struct RoundSeeds {
    round: RoundId,
    contribution_commitment: ContributionCommitment,
    seeds: Vec<Seed>,
    masks: SecretBuffer<u64>,
}

impl VectorSender {
    pub(crate) fn send_seeds(
        &mut self,
        round_context: &mut RoundContext,
        now: Timestamp,
    ) -> Result<(), Error> {
        round_context.cohort.as_assisted().ok_or(Error::NotAssisted)?;
        let seeds = self.take_or_generate_seeds(round_context, now)?;
        round_context.sign_and_send_message(
            Step::Seeds,
            &self.pending_seeds.insert(seeds).contribution_commitment,
            Vec::new(),
        )
    }

    /// Returns the seeds that were sent in advance for this round, or else generates new seeds.
    pub(crate) fn take_or_generate_seeds(
        &mut self,
        round_context: &mut RoundContext,
        now: Timestamp,
    ) -> Result<RoundSeeds, Error> {
        if let Some(seeds) = self.pending_seeds.take_if(|seeds| seeds.round == round_context.round)
        {
            return Ok(seeds);
        }
        let node_list = round_context.transport.fetch_node_list()?;
        let round = round_context.round;
        let sender = round_context.key.fingerprint();
        let nodes = node_list.list_node_keys()?;
        if let Some(enclave) = round_context.cohort.check_nodes(&nodes)? {
            self.attest_enclave(round_context.cohort, &node_list, enclave, now)?;
        }
        let encapsulations = node_list.key_headers.iter().map(|header| {
            let recipient = header.verify_signature(round, Step::NodeKey)?.sender;
            KemContext { round, sender, recipient }
                .encapsulate_seed(&header.decode_metadata::<Bytes>()?)
        });
        let (kem_ciphertexts, seeds): (Vec<_>, Vec<_>) =
            encapsulations.collect::<Result<_, ProtocolError>>()?;
        let mut masks = SecretBuffer::zero(round_context.cohort.length);
        masks::add_vector_masks::<1>(round_context.cohort, &mut masks, &seeds);
        Ok(RoundSeeds {
            round,
            contribution_commitment: ContributionCommitment {
                nodes,
                kem_ciphertexts,
                commitments: Vec::new(),
            },
            seeds,
            masks,
        })
    }

    fn attest_enclave(
        &mut self,
        cohort: &Cohort,
        node_list: &NodeList,
        channel_key: Fingerprint,
        now: Timestamp,
    ) -> Result<(), Error> {
        if self
            .attested_enclave
            .is_some_and(|cached| cached.channel_key == channel_key && now < cached.valid_until)
        {
            return Ok(());
        }
        let policy = cohort.as_assisted().and_then(|assisted| assisted.enclave.as_ref());
        let (policy, evidence) =
            policy.zip(node_list.evidence.as_ref()).ok_or(ProtocolError::UnknownSender)?;
        let binding = Binding { channel_key, nonce: cohort.hash().to_digest() };
        let enclave = policy.attest_enclave(evidence, binding, now).map_err(Error::Enclave)?;
        let valid_until = enclave.report().valid_until.min(now + ATTESTATION_VALIDITY);
        self.attested_enclave = Some(CachedAttestation { channel_key, valid_until });
        Ok(())
    }

    pub(crate) fn send_vector(
        &mut self,
        round_context: &mut RoundContext,
        RoundSeeds { mut contribution_commitment, seeds, mut masks, .. }: RoundSeeds,
        values: &[i64],
    ) -> Result<(), Error> {
        let cohort = round_context.cohort;
        if cohort.as_assisted().is_some_and(|assisted| assisted.has_proof) {
            let generators = self.generators.get_or_insert_with(|| Generators::new(cohort));
            let commit_to_part = |part| {
                generators.commit_to_part(
                    part,
                    masks::derive_blinder(part, &seeds),
                    &values[cohort.get_part_range(part)],
                )
            };
            contribution_commitment.commitments =
                (0..cohort.count_parts()).map(commit_to_part).collect();
        }
        words::add_words::<1>(&mut masks, bytemuck::cast_slice(values));
        round_context.sign_and_send_message(
            Step::Vector,
            &contribution_commitment,
            words::to_bytes(&masks, cohort.get_word_size()),
        )
    }
}
