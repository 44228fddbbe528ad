//! The `ramp` protocol, based on FSSA: contributors deal shares to each other, and the host
//! interpolates the sums of the shares.
//!
//! t is the cohort's `minimum`, and t − d is its `colluder_count`.

pub(crate) mod field;
mod key_sharing;
mod proof;
mod sharing;

use bytes::Bytes;
use manyseal_identity::Fingerprint;
use manyseal_random::{Randomness, Seed};
use manyseal_secret::SecretBuffer;
use zeroize::Zeroizing;

use crate::{
    Cohort, Error, PayloadShape, Step,
    commitment::MaskKey,
    kem::{ENCRYPTION_OVERHEAD, KEM_CIPHERTEXT_LEN, RoundKey},
    transport::{RoundContext, VerifiedMessage},
    words,
};
pub(crate) use proof::compute_total;
use proof::{MaskedShareMetadata, RevealMetadata};

/// A share of the sum in a proof of format 1 ends with a salt of this length.
const FORMAT_1_SALT_LEN: usize = 32;

pub(crate) fn get_payload_shape(cohort: &Cohort, step: Step) -> PayloadShape {
    let share_len = get_share_len(cohort);
    let key_share_len = get_key_share_len(cohort);
    match step {
        Step::Shares => PayloadShape {
            count: cohort.contributors.len(),
            len: share_len + key_share_len + ENCRYPTION_OVERHEAD,
        },
        Step::MaskedShare => PayloadShape::single(share_len),
        Step::Reveal => PayloadShape::single(cohort.minimum * key_share_len),
        Step::Sum => PayloadShape::single(share_len + FORMAT_1_SALT_LEN),
        _ => PayloadShape::EMPTY,
    }
}

fn get_share_len(cohort: &Cohort) -> usize {
    8 * cohort.length.div_ceil(sharing::count_packed_secrets(cohort))
}

fn get_key_share_len(cohort: &Cohort) -> usize {
    8 * key_sharing::count_polynomials(cohort)
}

pub(crate) fn contribute_vector(
    round_context: &mut RoundContext,
    values: &[i64],
    rng: &mut Randomness,
) -> Result<(), Error> {
    let (round_key, public_key) = RoundKey::generate();
    round_context.sign_and_send_message(Step::Keys, &public_key, Vec::new())?;
    let public_keys = round_context.receive_messages(Step::Keys)?;

    let mask_key = MaskKey::generate(round_context.round, round_context.contributor_index, rng);
    round_context.sign_and_send_message(
        Step::Shares,
        &(),
        deal_encrypted_shares(round_context, &public_keys, values, &mask_key, rng),
    )?;
    let dealings = round_context.receive_messages(Step::Shares)?;

    let share_len = get_share_len(round_context.cohort);
    let mut sum = SecretBuffer::zero(share_len / 8);
    let mut key_shares = vec![None; round_context.cohort.contributors.len()];
    for VerifiedMessage { contributor_index, message, .. } in &dealings {
        let (_, plaintext) = round_key.decrypt_payload(
            round_context.build_kem_context(*contributor_index, round_context.contributor_index),
            &message.payload,
        )?;
        let (share, key_share) = plaintext.split_at(share_len);
        for (sum, share) in sum.iter_mut().zip(words::read_words(share)) {
            *sum = field::reduce_wide(u128::from(*sum + (share & field::P)));
        }
        key_shares[*contributor_index] = Some(Zeroizing::new(key_share.to_vec()));
    }
    let dealings_hash =
        round_context.round.hash_digests(dealings.iter().map(|dealing| dealing.digest));
    let mut masked_share = words::to_bytes(&sum, 8);
    mask_key.apply_mask(&mut masked_share, |a, b| a ^ b);
    let metadata = MaskedShareMetadata { dealings_hash, key_commitment: mask_key.to_commitment() };
    round_context.sign_and_send_message(Step::MaskedShare, &metadata, masked_share)?;

    // Exactly t shares are selected, so the host has no spare share to choose once it can read them.
    let cohort = round_context.cohort;
    let selection = round_context.receive_quorum(Step::MaskedShare, |header| {
        let contributor_index = cohort.find_contributor_index(Fingerprint::from_der(&header.key));
        contributor_index.is_ok_and(|contributor_index| key_shares[contributor_index].is_some())
            && header
                .decode_metadata::<MaskedShareMetadata>()
                .is_ok_and(|metadata| metadata.dealings_hash == dealings_hash)
    })?;
    let selection_hash =
        round_context.round.hash_digests(selection.iter().map(|share| share.digest));
    // Two selections with t signatures each have more than t − d signers in common. One of those is
    // honest, and an honest contributor signs only one selection.
    round_context.confirm_hash(Step::Set, selection_hash)?;

    let selected_indices = Vec::from_iter(selection.iter().map(|share| share.contributor_index));
    let selected_key_shares =
        selected_indices.iter().flat_map(|&contributor_index| &key_shares[contributor_index]);
    let payload = selected_key_shares.flat_map(|share| share.iter().copied()).collect();
    let dealer_indices = dealings.iter().map(|dealing| dealing.contributor_index).collect();
    round_context.sign_and_send_message(
        Step::Reveal,
        &RevealMetadata { dealer_indices, selected_indices, selection_hash },
        payload,
    )
}

/// Returns each contributor's shares of `values` and of `mask_key`, encrypted for that contributor.
/// The payload of a contributor without a usable public key is all zeros.
fn deal_encrypted_shares(
    round_context: &RoundContext,
    public_keys: &[VerifiedMessage],
    values: &[i64],
    mask_key: &MaskKey,
    rng: &mut Randomness,
) -> Vec<u8> {
    let cohort = round_context.cohort;
    let PayloadShape { count: contributor_count, len: payload_len } =
        get_payload_shape(cohort, Step::Shares);
    let mut payloads = vec![0; contributor_count * payload_len];
    let mut write_share = |contributor_index: usize, offset: usize, share: u64| {
        payloads[contributor_index * payload_len + KEM_CIPHERTEXT_LEN + offset..][..8]
            .copy_from_slice(&share.to_le_bytes());
    };
    sharing::deal_shares(
        cohort,
        values,
        &Seed::random(rng),
        |contributor_index, polynomial, share| {
            write_share(contributor_index, 8 * polynomial, share);
        },
    );
    let key_offset = get_share_len(cohort);
    key_sharing::deal_key(
        cohort,
        mask_key,
        &Seed::random(rng),
        |contributor_index, polynomial, share| {
            write_share(contributor_index, key_offset + 8 * polynomial, share);
        },
    );
    let mut keys = public_keys.iter().peekable();
    for (contributor_index, payload) in payloads.chunks_mut(payload_len).enumerate() {
        let key: Option<Bytes> = keys
            .next_if(|key| key.contributor_index == contributor_index)
            .and_then(|key| key.message.header.decode_metadata().ok());
        let kem_context =
            round_context.build_kem_context(round_context.contributor_index, contributor_index);
        let is_encrypted = match key {
            Some(key) => kem_context.encrypt_in_place(&key, payload).is_ok(),
            None => false,
        };
        if !is_encrypted {
            payload.fill(0);
        }
    }
    payloads
}
