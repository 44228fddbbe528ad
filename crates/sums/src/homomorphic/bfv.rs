//! The subset of multi-party BFV that a sum needs (Mouchet, Troncoso-Pastoriza, Bossuat and
//! Hubaux), mod 2¹²⁸.
//!
//! The noise in the sum of 64 ciphertexts under the joint key has a deviation of 2¹⁴·⁴, and so
//! stays below 2¹⁸. The sum of 64 flooding noise terms of up to 2⁷² stays below half of Δ = 2⁸⁰.

use std::ops::AddAssign;

use manyseal_random::{Seed, StreamPrf};
use manyseal_secret::SecretBuffer;

use super::lwr::SEED_BITS;
use crate::{ProtocolError, protocol_error::ensure};

pub(super) const DEGREE: usize = 8192;
const POLY_LEN: usize = 16 * DEGREE;
pub(super) const PAIR_LEN: usize = 2 * POLY_LEN;
const DELTA_BITS: u32 = 128 - SEED_BITS;
const FLOOD_BITS: u32 = 72;

pub(super) struct Poly {
    coefficients: SecretBuffer<u128>,
}

/// A public key or a ciphertext (b, a). b + a·s is a small error for a key, and Δ·m plus a small
/// error for a ciphertext.
pub(super) struct RlwePair {
    pub b: Poly,
    pub a: Poly,
}

/// Samples polynomials from one seed, with a separate PRF stream for each polynomial.
pub(super) struct PolySampler {
    prf: StreamPrf,
    sampled_count: u64,
}

impl PolySampler {
    pub(super) fn new(seed: &Seed) -> Self {
        Self { prf: StreamPrf::from_key(seed), sampled_count: 0 }
    }

    fn sample_poly(&mut self, transform: impl Fn(u128) -> u128) -> Poly {
        self.sampled_count += 1;
        let mut coefficients =
            SecretBuffer::from_stream(DEGREE, self.prf.create_keystream(self.sampled_count));
        for value in coefficients.iter_mut() {
            *value = transform(*value);
        }
        Poly { coefficients }
    }

    pub(super) fn sample_uniform(&mut self) -> Poly {
        self.sample_poly(|bits| bits)
    }

    pub(super) fn sample_ternary(&mut self) -> Poly {
        self.sample_poly(|bits| (((bits >> 2) * 3) >> 126).wrapping_sub(1))
    }

    /// Samples a centred binomial error with a standard deviation of 3.24.
    fn sample_error(&mut self) -> Poly {
        let count_ones = |bits: u128| u128::from((bits & ((1 << 21) - 1)).count_ones());
        self.sample_poly(|bits| count_ones(bits).wrapping_sub(count_ones(bits >> 21)))
    }

    fn sample_flooding_noise(&mut self) -> Poly {
        self.sample_poly(|bits| (bits as i128 >> (127 - FLOOD_BITS)) as u128)
    }

    /// Returns b of the public key (b, a) for `secret`, or a share of b if `secret` is a share.
    pub(super) fn generate_key_share(&mut self, a: &Poly, secret: &Poly) -> Poly {
        let mut b = a.multiply(secret);
        b.coefficients.iter_mut().for_each(|value| *value = value.wrapping_neg());
        b += &self.sample_error();
        b
    }

    pub(super) fn encrypt_message(&mut self, public_key: &RlwePair, message: &[u64]) -> RlwePair {
        let u = self.sample_ternary();
        let mut pair = RlwePair { b: public_key.b.multiply(&u), a: public_key.a.multiply(&u) };
        pair += &RlwePair { b: self.sample_error(), a: self.sample_error() };
        for (value, &plaintext) in pair.b.coefficients.iter_mut().zip(message) {
            *value = value.wrapping_add(u128::from(plaintext) << DELTA_BITS);
        }
        pair
    }

    /// Returns the share of `secret` in switching `ciphertext` to the key `target`.
    pub(super) fn generate_switch_share(
        &mut self,
        ciphertext: &RlwePair,
        secret: &Poly,
        target: &RlwePair,
    ) -> RlwePair {
        let mut share = self.encrypt_message(target, &[]);
        share.b += &ciphertext.a.multiply(secret);
        share.b += &self.sample_flooding_noise();
        share
    }
}

impl Poly {
    pub(super) fn zero() -> Self {
        Self { coefficients: SecretBuffer::zero(DEGREE) }
    }

    fn multiply(&self, other: &Self) -> Self {
        let mut wide = SecretBuffer::zero(2 * DEGREE);
        let mut scratch = SecretBuffer::zero(4 * DEGREE);
        multiply_karatsuba(&mut wide, &self.coefficients, &other.coefficients, &mut scratch);
        let (low, high) = wide.split_at(DEGREE);
        let differences = low.iter().zip(high).map(|(low, high)| low.wrapping_sub(*high));
        Self { coefficients: SecretBuffer::from_exact_iter(differences) }
    }

    pub(super) fn as_bytes(&self) -> &[u8] {
        bytemuck::cast_slice(&self.coefficients)
    }

    pub(super) fn from_bytes(bytes: &[u8]) -> Result<Self, ProtocolError> {
        ensure!(bytes.len() == POLY_LEN, ProtocolError::Malformed);
        let coefficients =
            SecretBuffer::from_stream(DEGREE, |buffer| buffer.copy_from_slice(bytes));
        Ok(Self { coefficients })
    }
}

impl AddAssign<&Self> for Poly {
    fn add_assign(&mut self, other: &Self) {
        add_coefficients(&mut self.coefficients, &other.coefficients);
    }
}

fn add_coefficients(sum: &mut [u128], terms: &[u128]) {
    sum.iter_mut().zip(terms).for_each(|(sum, term)| *sum = sum.wrapping_add(*term));
}

/// Writes a·b to `product`. A batch needs only 15 products, so no NTT is required and the modulus
/// can be a power of two.
fn multiply_karatsuba(product: &mut [u128], a: &[u128], b: &[u128], scratch: &mut [u128]) {
    let len = a.len();
    let half = a.len() / 2;
    if len <= 16 {
        product.fill(0);
        for (n, a) in a.iter().enumerate() {
            product[n..]
                .iter_mut()
                .zip(b)
                .for_each(|(sum, b)| *sum = sum.wrapping_add(a.wrapping_mul(*b)));
        }
        return;
    }
    let (low, high) = product.split_at_mut(len);
    let (own_scratch, scratch) = scratch.split_at_mut(2 * len);
    multiply_karatsuba(low, &a[..half], &b[..half], scratch);
    multiply_karatsuba(high, &a[half..], &b[half..], scratch);
    let (folded, middle) = own_scratch.split_at_mut(len);
    for (folded, factor) in folded.chunks_mut(half).zip([a, b]) {
        folded.copy_from_slice(&factor[..half]);
        add_coefficients(folded, &factor[half..]);
    }
    multiply_karatsuba(middle, &folded[..half], &folded[half..], scratch);
    for ((middle, low), high) in middle.iter_mut().zip(&*low).zip(&*high) {
        *middle = middle.wrapping_sub(*low).wrapping_sub(*high);
    }
    add_coefficients(&mut product[half..], middle);
}

impl RlwePair {
    pub(super) fn to_bytes(&self) -> Vec<u8> {
        [self.b.as_bytes(), self.a.as_bytes()].concat()
    }

    pub(super) fn from_encoded_sum<'a>(
        encoded_pairs: impl Iterator<Item = &'a [u8]>,
    ) -> Result<Self, ProtocolError> {
        let mut sum = Self { b: Poly::zero(), a: Poly::zero() };
        for bytes in encoded_pairs {
            let (b, a) = bytes.split_at_checked(POLY_LEN).ok_or(ProtocolError::Malformed)?;
            sum += &Self { b: Poly::from_bytes(b)?, a: Poly::from_bytes(a)? };
        }
        Ok(sum)
    }

    /// Decrypts this ciphertext, given the sum of all switch `shares` and the target key's
    /// `secret`.
    pub(super) fn decrypt_switched_ciphertext(
        &self,
        shares: &Self,
        secret: &Poly,
    ) -> SecretBuffer<u64> {
        let mut noisy = shares.a.multiply(secret);
        noisy += &shares.b;
        noisy += &self.b;
        let round = |value: &u128| (value.wrapping_add(1 << (DELTA_BITS - 1)) >> DELTA_BITS) as u64;
        SecretBuffer::from_exact_iter(noisy.coefficients.iter().map(round))
    }
}

impl AddAssign<&Self> for RlwePair {
    fn add_assign(&mut self, other: &Self) {
        self.b += &other.b;
        self.a += &other.a;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compute_infinity_norm(poly: &Poly) -> u128 {
        poly.coefficients.iter().map(|&value| (value as i128).unsigned_abs()).max().unwrap()
    }

    #[test]
    fn multiplies_with_negacyclic_wraparound() {
        let mut sampler = PolySampler::new(&Seed::from_bytes(&[2; 32]));
        let a = sampler.sample_uniform();
        let b = sampler.sample_uniform();
        let product = a.multiply(&b);
        for index in [0, 1, 4095, 4096, DEGREE - 1] {
            let term = |n: usize| {
                a.coefficients[n].wrapping_mul(b.coefficients[(DEGREE + index - n) % DEGREE])
            };
            let signed =
                (0..DEGREE).map(|n| if n > index { term(n).wrapping_neg() } else { term(n) });
            assert_eq!(product.coefficients[index], signed.fold(0, u128::wrapping_add));
        }
    }

    #[test]
    fn decrypts_64_party_sum_with_40_bit_flooding_margin() {
        let mut sampler = PolySampler::new(&Seed::from_bytes(&[1; 32]));
        let a = sampler.sample_uniform();
        let mut b = Poly::zero();
        let mut joint_secret = Poly::zero();
        let secrets = Vec::from_iter((0..64).map(|_| sampler.sample_ternary()));
        for secret in &secrets {
            b += &sampler.generate_key_share(&a, secret);
            joint_secret += secret;
        }
        let key = RlwePair { b, a };
        let max_plaintext = (1 << SEED_BITS) - 1;
        let encoded_pairs = Vec::from_iter(
            (0..64).map(|_| sampler.encrypt_message(&key, &[max_plaintext]).to_bytes()),
        );
        let sum = RlwePair::from_encoded_sum(encoded_pairs.iter().map(Vec::as_slice)).unwrap();
        let mut noise = sum.a.multiply(&joint_secret);
        noise += &sum.b;
        noise.coefficients[0] = 0;
        assert!(
            compute_infinity_norm(&noise) < 1 << 18
                && compute_infinity_norm(&sampler.sample_flooding_noise()) > 1 << (18 + 40)
        );

        let a = sampler.sample_uniform();
        let secret = sampler.sample_ternary();
        let target = RlwePair { b: sampler.generate_key_share(&a, &secret), a };
        let shares = Vec::from_iter(secrets.iter().map(|secret_share| {
            sampler.generate_switch_share(&sum, secret_share, &target).to_bytes()
        }));
        let plaintext = sum.decrypt_switched_ciphertext(
            &RlwePair::from_encoded_sum(shares.iter().map(Vec::as_slice)).unwrap(),
            &secret,
        );
        assert_eq!(plaintext[0], (64 * max_plaintext) & max_plaintext);
        assert!(plaintext[1..].iter().all(|&value| value == 0));
    }
}
