//! Vectors of polynomials in the NTT domain: key shares, masks and signature shares.

use std::ops::{AddAssign, SubAssign};

use manyseal_secret::zeroize_slice;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use zeroize::Zeroizing;

use crate::{
    N, UniformSum, Vector,
    field::{self, Q, ShoupFactor},
    ntt,
    simd::vectorised,
    vector::{self, Poly, SecretPolys},
};

/// A polynomial is encoded as 192 little-endian words. Word i holds value i in its low three bytes.
/// The top bytes of words i, 64 + i and 128 + i hold value 192 + i, lowest byte first. Unlike three
/// bytes in a row, this needs no shuffling across vector lanes.
pub(crate) type EncodedPoly = [[u8; 4]; 3 * QUARTER];
const QUARTER: usize = N / 4;
const ENCODED_LEN: usize = size_of::<EncodedPoly>();
const MAX_POLY_COUNT: usize = 8;

/// A vector of polynomials in the NTT domain, in FIPS 204's order, with values in [0, q).
#[derive(Clone, Debug)]
pub struct NttVector(pub(crate) SecretPolys);

#[derive(Debug, thiserror::Error)]
#[error("not a vector of polynomials mod q")]
pub struct MalformedVector;

impl NttVector {
    pub fn zero(poly_count: usize) -> Self {
        Self(SecretPolys::zero(poly_count))
    }

    pub fn poly_count(&self) -> usize {
        self.0.len()
    }

    pub fn inverse_ntt(mut self) -> Vector {
        ntt::transform_inverse(&mut self.0);
        Vector(self.0)
    }

    /// Multiplies by a public scalar.
    pub fn multiply_by_scalar(&mut self, scalar: i32) {
        let scalar = ShoupFactor::new(scalar);
        vector::map_polys(&mut self.0, |a| field::reduce_canonical(scalar.multiply(a)));
    }

    /// Adds `other` times a public scalar.
    pub fn add_scaled(&mut self, other: &Self, scalar: i32) {
        let scalar = ShoupFactor::new(scalar);
        vector::combine_polys(&mut self.0, &other.0, |a, b| {
            field::reduce_wide(a + scalar.multiply(b))
        });
    }

    /// Returns the dot product of all values of `self` and `other`, mod q.
    pub fn compute_dot_product(&self, other: &Self) -> i32 {
        assert_eq!(
            self.poly_count(),
            other.poly_count(),
            "`self` and `other` must have the same number of polynomials"
        );
        let pairs = self.0.as_flattened().iter().zip(other.0.as_flattened());
        (pairs.map(|(a, b)| *a as u32 as u64 * *b as u32 as u64).sum::<u64>() % Q as u64) as i32
    }

    /// Samples a vector that is uniform mod q. `stream` must fill its argument with uniform bytes.
    pub fn sample_uniform(poly_count: usize, stream: impl FnMut(&mut [u8])) -> Self {
        let mut sum = UniformSum::new(Self::zero(poly_count));
        sum.add_mask(stream);
        sum.into_vector()
    }

    pub fn encoded_len(&self) -> usize {
        self.poly_count() * ENCODED_LEN
    }

    pub fn to_bytes(&self) -> Zeroizing<Vec<u8>> {
        let mut bytes = Zeroizing::new(vec![0; self.encoded_len()]);
        self.encode_into(&mut bytes);
        bytes
    }

    /// Encodes the vector into `bytes`, whose length must be [`Self::encoded_len`].
    pub fn encode_into(&self, bytes: &mut [u8]) {
        vectorised!({
            for (poly, encoded) in self.0.iter().zip(bytemuck::cast_slice_mut(bytes)) {
                encode_poly(poly, encoded);
            }
        });
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self, MalformedVector> {
        let encoded: &[EncodedPoly] =
            bytemuck::try_cast_slice(bytes).map_err(|_| MalformedVector)?;
        if !(1..=MAX_POLY_COUNT).contains(&encoded.len()) {
            return Err(MalformedVector);
        }
        let mut vector = Self::zero(encoded.len());
        let polys = vector.0.iter_mut();
        let max_value = vectorised!({
            let mut max_value = 0;
            for (poly, encoded) in polys.zip(encoded) {
                max_value = max_value.max(decode_poly(encoded, poly, (1 << 24) - 1));
            }
            max_value
        });
        // Declassified: whether the encoding is well formed.
        if max_value < Q { Ok(vector) } else { Err(MalformedVector) }
    }
}

#[inline(always)]
fn encode_poly(poly: &Poly, encoded: &mut EncodedPoly) {
    for quarter in 0..3 {
        for i in 0..QUARTER {
            let top = (poly[3 * QUARTER + i] >> (8 * quarter)) << 24;
            encoded[quarter * QUARTER + i] = (poly[quarter * QUARTER + i] | top).to_le_bytes();
        }
    }
}

/// Decodes `encoded` into `poly`, ANDs each value with `mask`, and returns the maximum value.
#[inline(always)]
pub(crate) fn decode_poly(encoded: &EncodedPoly, poly: &mut Poly, mask: i32) -> i32 {
    let word = |quarter: usize, i: usize| u32::from_le_bytes(encoded[quarter * QUARTER + i]);
    let (direct, last) = poly.split_at_mut(3 * QUARTER);
    let mut max_value = 0;
    for (value, bytes) in direct.iter_mut().zip(encoded) {
        *value = i32::from_le_bytes(*bytes) & mask;
        max_value = max_value.max(*value);
    }
    for (i, value) in last.iter_mut().enumerate() {
        *value = (word(0, i) >> 24 | word(1, i) >> 24 << 8 | word(2, i) >> 24 << 16) as i32 & mask;
        max_value = max_value.max(*value);
    }
    max_value
}

impl AddAssign<&Self> for NttVector {
    fn add_assign(&mut self, other: &Self) {
        vector::combine_polys(&mut self.0, &other.0, |a, b| field::add_q_if_negative(a + b - Q));
    }
}

impl SubAssign<&Self> for NttVector {
    fn sub_assign(&mut self, other: &Self) {
        vector::combine_polys(&mut self.0, &other.0, |a, b| field::add_q_if_negative(a - b));
    }
}

/// The comparison runs in constant time.
impl PartialEq for NttVector {
    fn eq(&self, other: &Self) -> bool {
        let pairs = self.0.as_flattened().iter().zip(other.0.as_flattened());
        self.poly_count() == other.poly_count()
            && pairs.fold(0, |difference, (a, b)| difference | (a ^ b)) == 0
    }
}

impl Serialize for NttVector {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut buffer = [0; MAX_POLY_COUNT * ENCODED_LEN];
        let bytes = &mut buffer[..self.encoded_len()];
        self.encode_into(bytes);
        let result = serializer.serialize_bytes(bytes);
        zeroize_slice(bytes);
        result
    }
}

impl<'de> Deserialize<'de> for NttVector {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_bytes(<&[u8]>::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng, rngs::StdRng};

    use super::*;

    fn sample_vector(rng: &mut StdRng) -> NttVector {
        NttVector::sample_uniform(7, |bytes| rng.fill_bytes(bytes))
    }

    #[test]
    fn round_trips_through_byte_encoding() {
        let vector = sample_vector(&mut StdRng::seed_from_u64(3));
        assert_eq!(NttVector::from_bytes(&vector.to_bytes()).unwrap(), vector);
    }

    #[test]
    fn refuses_unreduced_value_or_wrong_length() {
        for position in 0..N {
            let mut vector = NttVector::zero(2);
            vector.0[1][position] = Q;
            assert!(NttVector::from_bytes(&vector.to_bytes()).is_err());
        }
        for len in [0, 1, 767, 769, 9 * 768] {
            assert!(NttVector::from_bytes(&vec![0; len]).is_err());
        }
    }

    #[test]
    fn samples_values_uniformly_mod_q() {
        let mut rng = StdRng::seed_from_u64(4);
        // With 1,023 bins, reducing the rejected values mod q would double the count of bin 0.
        let mut bins = [0.0_f64; 1023];
        for _ in 0..200 {
            for &value in sample_vector(&mut rng).0.as_flattened() {
                bins[(i64::from(value) * 1023 / i64::from(Q)) as usize] += 1.0;
            }
        }
        let mean = bins.iter().sum::<f64>() / 1023.0;
        let chi_squared: f64 = bins.iter().map(|n| (n - mean).powi(2) / mean).sum();
        assert!(chi_squared < 1022.0 + 4.0 * 45.2, "χ² = {chi_squared}");
    }
}
