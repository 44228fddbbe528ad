//! Computes the total of a `ramp` round from the signed messages of its proof.

use manyseal_identity::Digest;
use serde::{Deserialize, Serialize};

use super::{key_sharing, sharing};
use crate::{
    Cohort, Message, ProtocolError, RoundId, Step, TotalVerification,
    commitment::{MaskKey, commit_to_value},
    protocol_error::ensure,
    transport::{ExpectedPayload, VerifiedMessage},
};

/// The metadata of a `masked-share` message.
#[derive(Serialize, Deserialize)]
pub(super) struct MaskedShareMetadata {
    /// The hash of the dealings that the share is the sum of.
    pub dealings_hash: Digest,
    pub key_commitment: Digest,
}

/// The metadata of a `reveal` message.
#[derive(Serialize, Deserialize)]
pub(super) struct RevealMetadata {
    /// The indices of the contributors whose vectors are in the total.
    pub dealer_indices: Vec<usize>,
    /// The contributor indices of the t masked shares that determine the total. `selection_hash` is
    /// the hash of their headers.
    pub selected_indices: Vec<usize>,
    pub selection_hash: Digest,
}

/// The metadata of a `sum` message, which occurs only in proofs of format 1.
#[derive(Deserialize)]
struct Format1Metadata {
    _dealings_hash: Digest,
    dealer_indices: Vec<usize>,
    /// Each contributor's commitment to its share of the sum.
    share_commitments: Vec<(usize, Digest)>,
}

pub(crate) struct ProvenTotal {
    pub dealer_indices: Vec<usize>,
    pub units: Vec<i64>,
    pub verification: TotalVerification,
}

/// Verifies the messages of [`Cohort::get_proof_steps`], and interpolates the total.
///
/// Only a cohort of format 1 can have a proof of format 1. Such a proof needs t signatures on `sum`
/// messages, which this release never signs.
pub(crate) fn compute_total(
    cohort: &Cohort,
    round: RoundId,
    mut messages: Vec<Message>,
) -> Result<ProvenTotal, ProtocolError> {
    if cohort.format == 1
        && messages.first().is_some_and(|message| message.header.step == Step::Sum)
    {
        return compute_format_1_total(cohort, round, messages);
    }
    let masked_share_count =
        messages.iter().take_while(|message| message.header.step == Step::MaskedShare).count();
    let reveals =
        verify_step_messages(cohort, round, Step::Reveal, messages.split_off(masked_share_count))?;
    let mut masked_shares = verify_step_messages(cohort, round, Step::MaskedShare, messages)?;

    // One of these t signers is honest, and has seen t signatures on `selection_hash` before it revealed anything.
    let reveals = find_quorum(cohort, &reveals)?;
    let metadata: RevealMetadata = reveals[0].message.header.decode_metadata()?;
    masked_shares.retain(|share| metadata.selected_indices.contains(&share.contributor_index));
    let selection_hash = round.hash_digests(masked_shares.iter().map(|share| share.digest));
    ensure!(
        masked_shares.len() == cohort.minimum && selection_hash == metadata.selection_hash,
        ProtocolError::Disagreement
    );

    let keys = key_sharing::reconstruct_keys(cohort, &list_payloads(&reveals));
    let mut shares = Vec::new();
    for (VerifiedMessage { contributor_index, message, .. }, key) in
        masked_shares.into_iter().zip(&keys)
    {
        let MaskedShareMetadata { key_commitment, .. } = message.header.decode_metadata()?;
        let mut share = message.payload.to_vec();
        MaskKey::from_opening(round, contributor_index, key, key_commitment)?
            .apply_mask(&mut share, |a, b| a ^ b);
        shares.push((contributor_index, share));
    }
    let shares = Vec::from_iter(
        shares.iter().map(|(contributor_index, share)| (*contributor_index, &share[..])),
    );
    let units = sharing::reconstruct_vector(cohort, &shares);
    cohort.check_total_range(&units)?;
    let verification = TotalVerification::for_fixed_shares(cohort);
    Ok(ProvenTotal { dealer_indices: metadata.dealer_indices, units, verification })
}

fn compute_format_1_total(
    cohort: &Cohort,
    round: RoundId,
    messages: Vec<Message>,
) -> Result<ProvenTotal, ProtocolError> {
    let shares = verify_step_messages(cohort, round, Step::Sum, messages)?;
    let shares = find_quorum(cohort, &shares)?;
    let Format1Metadata { dealer_indices, share_commitments, .. } =
        shares[0].message.header.decode_metadata()?;
    for VerifiedMessage { contributor_index, message, .. } in &shares {
        let commitment =
            commit_to_value(round, *contributor_index, message.header.payload_hashes[0]);
        ensure!(
            share_commitments.contains(&(*contributor_index, commitment)),
            ProtocolError::CommitmentMismatch
        );
    }
    // With spare shares, the host chose which t count after it had seen them.
    let verification = if cohort.minimum == cohort.contributors.len() {
        TotalVerification::for_fixed_shares(cohort)
    } else {
        TotalVerification::HostSelectedShares { share_count: cohort.minimum }
    };
    let units = sharing::reconstruct_vector(cohort, &list_payloads(&shares));
    Ok(ProvenTotal { dealer_indices, units, verification })
}

fn verify_step_messages(
    cohort: &Cohort,
    round: RoundId,
    step: Step,
    messages: Vec<Message>,
) -> Result<Vec<VerifiedMessage>, ProtocolError> {
    let expected_payload = ExpectedPayload { index: 0, len: cohort.get_payload_shape(step).len };
    cohort.verify_messages(round, step, messages, Some(expected_payload))
}

/// Returns the first t messages that have identical metadata.
fn find_quorum<'a>(
    cohort: &Cohort,
    messages: &'a [VerifiedMessage],
) -> Result<Vec<&'a VerifiedMessage>, ProtocolError> {
    let find_matches = |first: &VerifiedMessage| {
        let matches = messages
            .iter()
            .filter(|other| other.message.header.metadata == first.message.header.metadata);
        let matches = Vec::from_iter(matches.take(cohort.minimum));
        (matches.len() == cohort.minimum).then_some(matches)
    };
    messages.iter().find_map(find_matches).ok_or(ProtocolError::Disagreement)
}

fn list_payloads<'a>(messages: &[&'a VerifiedMessage]) -> Vec<(usize, &'a [u8])> {
    messages
        .iter()
        .map(|verified| (verified.contributor_index, &verified.message.payload[..]))
        .collect()
}
