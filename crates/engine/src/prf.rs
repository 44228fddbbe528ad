//! The PRF: AES-256-CTR.

use aes::{
    Aes256Enc,
    cipher::{KeyIvInit, StreamCipher},
};
use ctr::Ctr64LE;
use manyseal_mldsa::NttVector;
use manyseal_secret::SecretBuffer;

/// A keystream that never repeats or rewinds.
pub struct Prf(Ctr64LE<Aes256Enc>);

impl Prf {
    pub fn new(key: &[u8; 32]) -> Self {
        Self(Ctr64LE::new(key.into(), &[0; 16].into()))
    }

    pub fn fill_bytes(&mut self, bytes: &mut [u8]) {
        self.0.write_keystream(bytes);
    }

    /// Returns `poly_count` polynomials with coefficients uniform mod q.
    pub fn sample_vector(&mut self, poly_count: usize) -> NttVector {
        NttVector::sample_uniform(poly_count, |bytes| self.fill_bytes(bytes))
    }

    pub(crate) fn sample_words(&mut self, count: usize) -> SecretBuffer<[u8; 8]> {
        let mut words = SecretBuffer::<[u8; 8]>::zero(count);
        self.fill_bytes(words.as_flattened_mut());
        words
    }

    /// Applies a Fisher–Yates shuffle to `items`. All parties must compute the same permutation,
    /// which a library's shuffle does not guarantee across versions.
    pub(crate) fn shuffle_slice<T>(&mut self, items: &mut [T]) {
        let mut words = [[0; 8]; 512];
        for start in (0..items.len()).step_by(words.len()) {
            self.fill_bytes(words.as_flattened_mut());
            for (n, word) in (start..items.len()).zip(&words) {
                // With 64 random bits and far fewer than 2³² indices, the bias is negligible.
                let other = (u128::from(u64::from_le_bytes(*word)) * (n as u128 + 1)) >> 64;
                items.swap(n, other as usize);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn shuffles_into_uniform_permutations() {
        let (mut prf, mut counts) = (Prf::new(&[1; 32]), BTreeMap::<_, f64>::new());
        for _ in 0..24_000 {
            let mut order = [0, 1, 2, 3];
            prf.shuffle_slice(&mut order);
            *counts.entry(order).or_default() += 1.0;
        }
        let chi_squared: f64 = counts.values().map(|n| (n - 1000.0).powi(2) / 1000.0).sum();
        assert!(counts.len() == 24 && chi_squared < 23.0 + 4.0 * 6.8, "χ² = {chi_squared}");
    }
}
