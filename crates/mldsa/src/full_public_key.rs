//! A public key with all of t, and key generation.

use zeroize::Zeroizing;

use crate::{
    Level, MalformedVector, NttVector, PublicKey, bit_pack,
    product::{R, add_inner_product},
    rounding, sample,
    xof::shake256,
};

/// ρ and the complete vector t, expanded for signing. The security of ML-DSA does not depend on
/// hiding the low bits of t, and with those bits a signature can be computed from s1 alone: w −
/// c·s2 = A·z − c·t.
pub struct FullPublicKey {
    rho: [u8; 32],
    pub(crate) matrix: Matrix,
    t: NttVector,
    pub(crate) minus_t: NttVector,
    pub(crate) t0: NttVector,
    public_key: PublicKey,
}

impl FullPublicKey {
    /// Returns the key and NTT(s1) (FIPS 204, Algorithm 6).
    pub fn generate(level: Level, seed: &[u8; 32]) -> (Self, NttVector) {
        let mut expanded = Zeroizing::new([0; 96]);
        shake256(&[seed, &[level.k() as u8, level.l() as u8]], &mut *expanded);
        let rho = std::array::from_fn(|i| expanded[i]);
        let s1 = sample::sample_short_vector(level, &expanded[32..], 0, level.l()).ntt();
        let s2 = sample::sample_short_vector(level, &expanded[32..], level.l(), level.k()).ntt();
        (Self::from_secrets(level, rho, &s1, &s2), s1)
    }

    /// Returns the key with t = A·s1 + s2.
    pub(crate) fn from_secrets(
        level: Level,
        rho: [u8; 32],
        s1: &NttVector,
        s2: &NttVector,
    ) -> Self {
        let matrix = Matrix::expand_a(level, &rho);
        let mut t = matrix.multiply_vector(s1);
        t += s2;
        Self::from_parts(level, rho, matrix, t)
    }

    pub fn new(level: Level, rho: [u8; 32], t: NttVector) -> Result<Self, MalformedVector> {
        if t.poly_count() != level.k() {
            return Err(MalformedVector);
        }
        Ok(Self::from_parts(level, rho, Matrix::expand_a(level, &rho), t))
    }

    fn from_parts(level: Level, rho: [u8; 32], matrix: Matrix, t: NttVector) -> Self {
        let public_key = PublicKey::from_t(level, &rho, &t);
        let t0 = rounding::power2round(t.clone().inverse_ntt()).1.ntt();
        let mut minus_t = t.clone();
        minus_t.multiply_by_scalar(-1);
        Self { rho, matrix, t, minus_t, t0, public_key }
    }

    pub fn level(&self) -> Level {
        self.public_key.level()
    }

    pub fn rho(&self) -> &[u8; 32] {
        &self.rho
    }

    /// Returns NTT(t).
    pub fn t(&self) -> &NttVector {
        &self.t
    }

    pub fn public_key(&self) -> &PublicKey {
        &self.public_key
    }
}

impl PublicKey {
    /// Encodes the public key for `rho` and `t` (FIPS 204, Algorithm 22).
    ///
    /// # Panics
    /// Panics if `t` does not have `level.k()` polynomials.
    pub fn from_t(level: Level, rho: &[u8; 32], t: &NttVector) -> Self {
        let (t1, _) = rounding::power2round(t.clone().inverse_ntt());
        let mut encoded = rho.to_vec();
        bit_pack::pack_coefficients::<10>(&t1, |c| c, &mut encoded);
        Self::from_bytes(level, &encoded).expect("t has k polynomials")
    }
}

/// The rows of Â in Montgomery form (scaled by 2³²), so that each inner product needs only one
/// Montgomery reduction.
pub(crate) struct Matrix(Vec<NttVector>);

impl Matrix {
    /// Samples Â from `rho` (FIPS 204, Algorithm 32).
    fn expand_a(level: Level, rho: &[u8; 32]) -> Self {
        let rows = (0..level.k() as u8).map(|row_index| {
            // Declassified: ρ is part of the public key.
            let mut row = sample::sample_matrix_row(level, rho, row_index);
            row.multiply_by_scalar(R);
            row
        });
        Self(rows.collect())
    }

    pub(crate) fn multiply_vector(&self, vector: &NttVector) -> NttVector {
        let mut product = NttVector::zero(self.0.len());
        for (row, sum) in self.0.iter().zip(product.0.iter_mut()) {
            add_inner_product(sum, &row.0, &vector.0);
        }
        product
    }
}
