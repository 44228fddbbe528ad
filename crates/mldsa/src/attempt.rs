//! One pass of the signing loop (FIPS 204, Algorithm 7), with the response z computed elsewhere.

use std::slice;

use zeroize::Zeroizing;

use crate::{
    ChallengeInput, FullPublicKey, Level, NttVector, Vector, bit_pack, field, ntt,
    product::{R, add_inner_product},
    rounding, sample, vector,
    vector::Poly,
    xof::shake256,
};

/// Decompose(A·y). A commitment and its signature together reveal the private key, so this type
/// cannot be copied or serialised.
pub struct Commitment {
    level: Level,
    w1: Vector,
    w0: Vector,
}

impl Commitment {
    pub fn derive_challenge<'a>(&self, input: impl Into<ChallengeInput<'a>>) -> Challenge {
        Challenge::derive(self.level, input.into(), &self.w1)
    }
}

/// The challenge seed c̃ and the challenge polynomial NTT(c).
pub struct Challenge {
    seed: Vec<u8>,
    /// NTT(c) in Montgomery form (scaled by 2³²). The reduction of each product removes the factor.
    c: Box<Poly>,
}

impl Challenge {
    pub fn derive(level: Level, input: ChallengeInput, w1: &Vector) -> Self {
        let mut seed = vec![0; level.challenge_len()];
        let [domain, message] = input.to_prefix();
        shake256(&[domain, message, &Zeroizing::new(bit_pack::pack_w1(level, w1))], &mut seed);
        // Declassified: c̃ is sent to the signers.
        Self::from_seed(level, seed)
    }

    pub fn from_seed(level: Level, seed: Vec<u8>) -> Self {
        let mut c = Box::new(sample::sample_in_ball(level, &seed, R));
        ntt::transform_forward(slice::from_mut(&mut c));
        Self { seed, c }
    }

    /// Returns c̃.
    pub fn seed(&self) -> &[u8] {
        &self.seed
    }

    pub fn is_invertible(&self) -> bool {
        !self.c.contains(&0)
    }

    /// Returns c⁻¹·`vector`. The challenge must be invertible.
    pub fn divide_vector(&self, vector: &NttVector) -> NttVector {
        let r_squared = field::mul(R, R);
        let inverse = self.c.map(|c| field::mul(field::invert(c), r_squared));
        let mut quotient = NttVector::zero(vector.poly_count());
        add_product(&mut quotient, &inverse, vector);
        quotient
    }

    /// Adds c·vector to `sum`.
    pub fn add_product(&self, sum: &mut NttVector, vector: &NttVector) {
        add_product(sum, &self.c, vector);
    }
}

/// Adds poly·vector·2⁻³² to `sum`.
fn add_product(sum: &mut NttVector, poly: &Poly, vector: &NttVector) {
    assert_eq!(
        sum.poly_count(),
        vector.poly_count(),
        "`sum` and `vector` must have the same number of polynomials"
    );
    for (sum, other) in sum.0.iter_mut().zip(vector.0.iter()) {
        add_inner_product(sum, slice::from_ref(poly), slice::from_ref(other));
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum AttemptOutcome {
    /// The encoded signature.
    Accepted(Vec<u8>),
    Rejected,
    /// The response is not y + c·s1.
    Tampered,
}

impl FullPublicKey {
    /// Commits to the nonce NTT(y).
    pub fn commit_to_nonce(&self, y: &NttVector) -> Commitment {
        let level = self.level();
        let w = self.matrix.multiply_vector(y).inverse_ntt();
        let w1 = rounding::high_bits(level, w.clone());
        let w0 = rounding::low_bits(level, w, &w1);
        Commitment { level, w1, w0 }
    }

    /// Checks the response `z`, given as NTT(z), and consumes `commitment`.
    ///
    /// The tamper check runs first and returns the same result for both of its bounds. Without that
    /// check, a signer could offset z and learn about the secret from which attempts are accepted.
    pub fn finish_attempt(
        &self,
        commitment: Commitment,
        challenge: &Challenge,
        z: NttVector,
    ) -> AttemptOutcome {
        let Commitment { level, w1, mut w0 } = commitment;
        let gamma1 = level.gamma1();
        let beta = level.beta();
        let r0 = self.compute_r0(self.matrix.multiply_vector(&z), challenge, &w1);
        let z = z.inverse_ntt();
        vector::combine_polys(&mut w0.0, &r0.0, |w0, r0| field::reduce_centred(w0 - r0));

        let margin =
            (gamma1 + beta - z.compute_infinity_norm()) | (beta - w0.compute_infinity_norm());
        // Declassified: the signers learn that fault attribution begins.
        if margin < 0 {
            return AttemptOutcome::Tampered;
        }
        self.encode_signature(&w1, challenge, &z, r0)
            .map_or(AttemptOutcome::Rejected, AttemptOutcome::Accepted)
    }

    /// Returns A·`vector`.
    pub fn multiply_by_a(&self, vector: &NttVector) -> NttVector {
        self.matrix.multiply_vector(vector)
    }

    /// Returns A·z − c·t − 2γ2·w1, where `a_z` is NTT(A·z).
    pub fn compute_r0(&self, mut a_z: NttVector, challenge: &Challenge, w1: &Vector) -> Vector {
        challenge.add_product(&mut a_z, &self.minus_t);
        rounding::low_bits(self.level(), a_z.inverse_ntt(), w1)
    }

    /// Returns the encoded signature for the response NTT(z), or `None` if FIPS 204 rejects z.
    pub fn finalize_signature(
        &self,
        w1: &Vector,
        challenge: &Challenge,
        z: NttVector,
    ) -> Option<Vec<u8>> {
        let r0 = self.compute_r0(self.matrix.multiply_vector(&z), challenge, w1);
        self.encode_signature(w1, challenge, &z.inverse_ntt(), r0)
    }

    fn encode_signature(
        &self,
        w1: &Vector,
        challenge: &Challenge,
        z: &Vector,
        r0: Vector,
    ) -> Option<Vec<u8>> {
        let level = self.level();
        let gamma2 = self.level().gamma2();
        let excess = (z.compute_infinity_norm() - level.z_bound())
            & (r0.compute_infinity_norm() - level.r0_bound());
        // Declassified: whether an attempt is accepted, but not which bound it exceeded.
        if excess >= 0 {
            return None;
        }

        // From here on z is independent of the secret, and the rest follows from public values.
        let mut ct0 = NttVector::zero(level.k());
        challenge.add_product(&mut ct0, &self.t0);
        let ct0 = ct0.inverse_ntt();
        if ct0.compute_infinity_norm() >= gamma2 {
            return None;
        }
        let mut approximate = r0;
        vector::combine_polys(&mut approximate.0, &ct0.0, |r0, ct0| r0 + ct0);
        vector::combine_polys(&mut approximate.0, &w1.0, |low, w1| {
            field::reduce_centred(low + 2 * gamma2 * w1)
        });
        // Declassified: the hint is a function of z and public values.
        let hint = rounding::make_hint(level, approximate, w1)?;
        let mut signature = challenge.seed.clone();
        bit_pack::pack_z(level, z, &mut signature);
        signature.extend(hint);
        Some(signature)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::expand_mask;

    #[test]
    fn detects_response_off_by_one_in_any_polynomial() {
        for level in Level::ALL {
            let (key, s1) = FullPublicKey::generate(level, &[1; 32]);
            for poly_index in 0..level.l() {
                let mut z = expand_mask(level, &[poly_index as u8; 64], 0).ntt();
                let commitment = key.commit_to_nonce(&z);
                let challenge = commitment.derive_challenge(&[2; 64]);
                challenge.add_product(&mut z, &s1);
                let mut z = z.inverse_ntt();
                z.0[poly_index][17] += 1;
                assert_eq!(
                    key.finish_attempt(commitment, &challenge, z.ntt()),
                    AttemptOutcome::Tampered
                );
            }
        }
    }

    /// With s1 = s2 = 0, the response equals y and the hint is empty, so the test can construct
    /// signatures that are valid except for the norm of z.
    #[test]
    fn refuses_signature_with_oversized_z() {
        let level = Level::MlDsa65;
        let zero = NttVector::zero;
        let key = FullPublicKey::from_secrets(level, [1; 32], &zero(5), &zero(6));
        let bound = level.gamma1() - level.beta();
        for (coefficient, is_valid) in [(bound - 1, true), (bound, false), (-bound, false)] {
            let z = Vector::from_coefficients(&[[coefficient; 256]; 5]);
            let mut signature =
                key.commit_to_nonce(&z.clone().ntt()).derive_challenge(&[2; 64]).seed;
            bit_pack::pack_z(level, &z, &mut signature);
            signature.extend([0; 55 + 6]);
            assert_eq!(key.public_key().verify_signature(&[2; 64], &signature), is_valid);
        }
    }

    #[test]
    fn inverts_multiplication_by_challenge() {
        let (_, s1) = FullPublicKey::generate(Level::MlDsa65, &[1; 32]);
        let challenge = Challenge::from_seed(Level::MlDsa65, vec![3; 48]);
        let mut product = NttVector::zero(5);
        challenge.add_product(&mut product, &s1);
        assert_eq!(challenge.divide_vector(&product), s1);
    }
}
