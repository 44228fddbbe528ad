//! Ramp shares of a [`MaskKey`], from which any t contributors recover the key of one that has dropped out.

use manyseal_random::Seed;
use manyseal_secret::SecretBuffer;

use super::sharing;
use crate::{Cohort, commitment::MaskKey};

/// The number of key bytes in one field element.
const LIMB_LEN: usize = 7;
const LIMB_COUNT: usize = 32_usize.div_ceil(LIMB_LEN);

/// Returns the number of polynomials that carry one key.
pub(super) fn count_polynomials(cohort: &Cohort) -> usize {
    LIMB_COUNT.div_ceil(sharing::count_packed_secrets(cohort))
}

/// Calls `write_share` with the contributor index, the polynomial index and the share, for each
/// share of `key`.
pub(super) fn deal_key(
    cohort: &Cohort,
    key: &MaskKey,
    seed: &Seed,
    write_share: impl FnMut(usize, usize, u64),
) {
    let mut limbs = SecretBuffer::<i64>::zero(LIMB_COUNT);
    for (limb, bytes) in limbs.iter_mut().zip(key.as_bytes().chunks(LIMB_LEN)) {
        bytemuck::bytes_of_mut(limb)[..bytes.len()].copy_from_slice(bytes);
    }
    sharing::deal_shares(cohort, &limbs, seed, write_share);
}

/// Reconstructs t keys from the payloads of t contributors. Each payload holds that contributor's
/// shares of all the keys, concatenated.
///
/// Wrong shares give wrong keys, so the caller must compare each key with its commitment.
pub(super) fn reconstruct_keys(cohort: &Cohort, shares: &[(usize, &[u8])]) -> Vec<[u8; 32]> {
    let limbs_per_polynomial = LIMB_COUNT.min(sharing::count_packed_secrets(cohort));
    let polynomials_per_key = count_polynomials(cohort);
    let limbs = sharing::interpolate_secrets(
        shares,
        cohort.minimum * polynomials_per_key,
        limbs_per_polynomial,
    );
    let join_limbs = |limbs: &[i64]| {
        std::array::from_fn(|index| limbs[index / LIMB_LEN].to_le_bytes()[index % LIMB_LEN])
    };
    limbs.chunks(polynomials_per_key * limbs_per_polynomial).map(join_limbs).collect()
}
