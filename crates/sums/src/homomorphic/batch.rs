//! Computes the sums of the contributors' seeds for several rounds. Only the contributors learn the
//! sums.

use bytes::Bytes;
use manyseal_identity::Digest;
use manyseal_random::{Randomness, Seed, StreamPrf};
use manyseal_secret::SecretBuffer;

use super::{
    SHARE_PAYLOAD_LEN,
    bfv::{DEGREE, PAIR_LEN, Poly, PolySampler, RlwePair},
    lwr::DIMENSION,
};
use crate::{
    Error, ProtocolError, Step,
    commitment::commit_to_value,
    kem::{KEM_CIPHERTEXT_LEN, RoundKey},
    protocol_error::ensure,
    transport::{RoundContext, VerifiedMessage},
    words,
};

/// The number of rounds in a batch. Their seeds fill two ciphertexts.
pub(super) const BATCH_ROUND_COUNT: usize = 16;
const BATCH_WORD_COUNT: usize = BATCH_ROUND_COUNT * DIMENSION;

pub(super) struct SeedBatch {
    /// Contributors with equal `id`s have equal seed sums.
    pub id: Digest,
    /// This contributor's seeds for each round, concatenated.
    pub own_seeds: SecretBuffer<u64>,
    /// The sums of all contributors' seeds, in the same layout.
    pub seed_sums: SecretBuffer<u64>,
    /// A secret that every contributor knows and the host does not.
    pub shared_secret: Seed,
}

/// A contributor's key material after all contributors have signed the same keys.
struct BatchKeys {
    secret: Poly,
    joint_key: RlwePair,
    shared_secret: Seed,
    target_key: TargetKey,
    /// The contributors' pads add up to zero.
    pad: SecretBuffer<u64>,
}

/// The key to which the sums are switched. Every contributor derives it, and the host cannot.
struct TargetKey {
    secret: Poly,
    public_key: RlwePair,
}

impl SeedBatch {
    pub(super) fn run_agreement(
        round_context: &mut RoundContext,
        rng: &mut Randomness,
    ) -> Result<Self, Error> {
        let mut sampler = PolySampler::new(&Seed::random(rng));
        let BatchKeys { secret, joint_key, shared_secret, target_key, mut pad } =
            exchange_keys(round_context, &mut sampler, rng)?;
        let own_seeds = SecretBuffer::from_stream(
            BATCH_WORD_COUNT,
            StreamPrf::from_key(&Seed::random(rng)).create_keystream(0),
        );
        // A colluder's malformed ciphertext can make the key-switch shares leak the joint secret,
        // which decrypts every ciphertext. Padding ensures that only padded seeds are exposed.
        words::add_words::<1>(&mut pad, bytemuck::cast_slice(&own_seeds));
        let encrypt = |seeds| sampler.encrypt_message(&joint_key, seeds).to_bytes();
        let ciphertext = Vec::from_iter(pad.chunks(DEGREE).map(encrypt)).concat();
        let commitment = commit_to_value(
            round_context.round,
            round_context.contributor_index,
            Digest::compute(&ciphertext),
        );
        round_context.sign_and_send_message(Step::Commitment, &commitment, Vec::new())?;
        let commitment_messages = round_context.receive_messages(Step::Commitment)?;
        round_context.sign_and_send_message(Step::Ciphertext, &(), ciphertext)?;

        let ciphertexts = round_context.receive_messages(Step::Ciphertext)?;
        for (commitment_message, VerifiedMessage { contributor_index, message, .. }) in
            commitment_messages.iter().zip(&ciphertexts)
        {
            let expected_commitment: Digest =
                commitment_message.message.header.decode_metadata()?;
            let actual_commitment = commit_to_value(
                round_context.round,
                *contributor_index,
                Digest::compute(&message.payload),
            );
            ensure!(expected_commitment == actual_commitment, ProtocolError::CommitmentMismatch);
        }
        round_context.confirm_hash(
            Step::Confirm,
            round_context.round.hash_digests(ciphertexts.iter().map(|verified| verified.digest)),
        )?;
        let sums = sum_ciphertexts(&ciphertexts)?;
        let shares = sums.iter().map(|sum| {
            sampler.generate_switch_share(sum, &secret, &target_key.public_key).to_bytes()
        });
        round_context.sign_and_send_message(Step::Switch, &(), Vec::from_iter(shares).concat())?;
        let switches = round_context.receive_messages(Step::Switch)?;
        let id = round_context
            .round
            .hash_digests(ciphertexts.iter().chain(&switches).map(|verified| verified.digest));
        let shares = sum_ciphertexts(&switches)?;
        let mut seed_sums = SecretBuffer::zero(BATCH_WORD_COUNT);
        for ((seed_sums, sum), shares) in seed_sums.chunks_mut(DEGREE).zip(&sums).zip(&shares) {
            seed_sums.copy_from_slice(&sum.decrypt_switched_ciphertext(shares, &target_key.secret));
        }
        Ok(Self { id, own_seeds, seed_sums, shared_secret })
    }
}

fn sum_ciphertexts(messages: &[VerifiedMessage]) -> Result<Vec<RlwePair>, ProtocolError> {
    let sum = |n| {
        RlwePair::from_encoded_sum(
            messages.iter().map(|verified| &verified.message.payload[n * PAIR_LEN..][..PAIR_LEN]),
        )
    };
    (0..BATCH_WORD_COUNT / DEGREE).map(sum).collect()
}

fn exchange_keys(
    round_context: &mut RoundContext,
    sampler: &mut PolySampler,
    rng: &mut Randomness,
) -> Result<BatchKeys, Error> {
    let context = round_context.round.hash_with_round("sum keys", &[]);
    let a =
        PolySampler::new(&Seed::derive_seed("sum public polynomial", context, [])).sample_uniform();
    let (key, public_key) = RoundKey::generate();
    let secret = sampler.sample_ternary();
    let share = Bytes::copy_from_slice(sampler.generate_key_share(&a, &secret).as_bytes());
    let commitment = commit_to_value(
        round_context.round,
        round_context.contributor_index,
        Digest::compute(&share),
    );
    round_context.sign_and_send_message(Step::Keys, &(public_key, commitment), Vec::new())?;
    let key_metadata = round_context
        .receive_messages(Step::Keys)?
        .into_iter()
        .map(|verified| verified.message.header.decode_metadata::<(Bytes, Digest)>());
    let (public_keys, commitments): (Vec<Bytes>, Vec<Digest>) =
        key_metadata.collect::<Result<_, _>>()?;

    let secret_share = Seed::random(rng);
    let mut pad = SecretBuffer::zero(BATCH_WORD_COUNT);
    let derive_pad = |seed: &Seed| {
        let pad = StreamPrf::from_key(&Seed::derive_seed("sum pad", context, [seed]));
        SecretBuffer::<u8>::from_stream(8 * BATCH_WORD_COUNT, pad.create_keystream(0))
    };
    let mut payloads = vec![0; SHARE_PAYLOAD_LEN * public_keys.len()];
    for (contributor_index, (payload, public_key)) in
        payloads.chunks_mut(SHARE_PAYLOAD_LEN).zip(&public_keys).enumerate()
    {
        payload[KEM_CIPHERTEXT_LEN..][..32].copy_from_slice(secret_share.as_bytes());
        let seed = round_context
            .build_kem_context(round_context.contributor_index, contributor_index)
            .encrypt_in_place(public_key, payload)?;
        words::add_words::<1>(&mut pad, &derive_pad(&seed));
    }
    round_context.sign_and_send_message(Step::Shares, &share, payloads)?;

    let shares = round_context.receive_messages(Step::Shares)?;
    let mut b = Poly::zero();
    let mut secret_shares = Vec::new();
    for (VerifiedMessage { contributor_index, message, .. }, expected_commitment) in
        shares.iter().zip(commitments)
    {
        let share: Bytes = message.header.decode_metadata()?;
        let actual_commitment =
            commit_to_value(round_context.round, *contributor_index, Digest::compute(&share));
        ensure!(expected_commitment == actual_commitment, ProtocolError::CommitmentMismatch);
        b += &Poly::from_bytes(&share)?;
        let (seed, secret_share) = key.decrypt_payload(
            round_context.build_kem_context(*contributor_index, round_context.contributor_index),
            &message.payload,
        )?;
        words::add_words::<-1>(&mut pad, &derive_pad(&seed));
        secret_shares.push(Seed::from_bytes(
            secret_share[..].try_into().map_err(|_| ProtocolError::Malformed)?,
        ));
    }
    let shared_secret = Seed::derive_seed("sum shared", context, &secret_shares);
    let target_key = derive_target_key(&Seed::derive_seed("sum target", context, [&shared_secret]));
    let hashes = shares
        .iter()
        .map(|verified| verified.digest)
        .chain([Digest::compute(&target_key.public_key.to_bytes())]);
    round_context.confirm_hash(Step::Set, round_context.round.hash_digests(hashes))?;
    Ok(BatchKeys { secret, joint_key: RlwePair { b, a }, shared_secret, target_key, pad })
}

fn derive_target_key(seed: &Seed) -> TargetKey {
    let mut sampler = PolySampler::new(seed);
    let a = sampler.sample_uniform();
    let secret = sampler.sample_ternary();
    let public_key = RlwePair { b: sampler.generate_key_share(&a, &secret), a };
    TargetKey { secret, public_key }
}
