//! Expands seeds into masks and blinders.

use curve25519_dalek::Scalar;
use manyseal_random::{Seed, StreamPrf};
use manyseal_secret::SecretBuffer;
use zeroize::Zeroizing;

use crate::{Cohort, words};

/// The mask of a part is PRF stream `part`, and its blinder is stream `part` plus this offset.
const BLINDER_STREAM_OFFSET: u64 = 1 << 32;

/// Adds `SIGN` times each seed's mask for `part` to `values`.
pub(super) fn add_part_masks<'a, const SIGN: i64>(
    cohort: &Cohort,
    part: usize,
    values: &mut [u64],
    seeds: impl IntoIterator<Item = &'a Seed>,
) {
    let mut bytes = SecretBuffer::zero(values.len() * cohort.get_word_size());
    for seed in seeds {
        StreamPrf::from_key(seed).create_keystream(part as u64)(&mut bytes);
        words::add_words::<SIGN>(values, &bytes);
    }
}

/// Adds `SIGN` times each seed's mask to every part of `vector`.
pub(super) fn add_vector_masks<const SIGN: i64>(
    cohort: &Cohort,
    vector: &mut [u64],
    seeds: &[Seed],
) {
    for part in 0..cohort.count_parts() {
        add_part_masks::<SIGN>(cohort, part, &mut vector[cohort.get_part_range(part)], seeds);
    }
}

pub(super) fn derive_blinder<'a>(part: usize, seeds: impl IntoIterator<Item = &'a Seed>) -> Scalar {
    let mut wide = Zeroizing::new([0; 64]);
    let derive_scalar = |seed| {
        StreamPrf::from_key(seed).create_keystream(BLINDER_STREAM_OFFSET + part as u64)(&mut *wide);
        Scalar::from_bytes_mod_order_wide(&wide)
    };
    seeds.into_iter().map(derive_scalar).sum()
}
