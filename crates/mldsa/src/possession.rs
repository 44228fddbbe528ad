//! Proofs of possession: ML-DSA's signing algorithm with a challenge hash that no signature uses.
//!
//! A signature has c̃ = H(μ ‖ w1), and a requester may choose any 64 bytes as μ. A proof has
//! c̃ = H(`DOMAIN` ‖ statement ‖ w1), whose prefix has 60 bytes. The length of w1 is fixed for a key, so the
//! two inputs never coincide: no request yields a proof, and no proof verifies as a signature.

use crate::{Challenge, FullPublicKey, Mu, N, Vector, bit_pack, rounding};

const DOMAIN: &[u8] = b"manyseal proof of possession";
const _: () = assert!(DOMAIN.len() + size_of::<PossessionStatement>() != size_of::<Mu>());

/// The hash of the data that the proof binds. That data must include the public key.
pub type PossessionStatement = [u8; 32];

/// The input to the challenge hash other than w1.
#[derive(Clone, Copy)]
pub enum ChallengeInput<'a> {
    Signature(&'a Mu),
    Possession(&'a PossessionStatement),
}

impl<'a> From<&'a Mu> for ChallengeInput<'a> {
    fn from(mu: &'a Mu) -> Self {
        Self::Signature(mu)
    }
}

impl<'a> ChallengeInput<'a> {
    /// Returns the bytes that precede w1 in the hash input, as two slices.
    pub(crate) fn to_prefix(self) -> [&'a [u8]; 2] {
        match self {
            Self::Signature(mu) => [&[], mu],
            Self::Possession(statement) => [DOMAIN, statement],
        }
    }
}

impl FullPublicKey {
    /// Returns true if `proof` was computed with this key's s1 for `statement`.
    ///
    /// With all of t, w1 is HighBits(A·z − c·t). The verifier derives the challenge from that w1, repeats the
    /// signer's checks and encoding (FIPS 204, Algorithm 7), and requires the same bytes. That accepts a subset
    /// of what Algorithm 8 would accept with the same challenge hash.
    #[must_use]
    pub fn verify_possession(&self, statement: &PossessionStatement, proof: &[u8]) -> bool {
        let level = self.level();
        if proof.len() != level.signature_len() {
            return false;
        }
        let (seed, packed_z) = proof.split_at(level.challenge_len());
        let poly_len = N / 8 * (level.gamma1().ilog2() as usize + 1);
        let mut z = vec![[0; N]; level.l()];
        for (poly, packed) in z.iter_mut().zip(packed_z.chunks(poly_len)) {
            let mut padded = [0; 680];
            padded[..poly_len].copy_from_slice(packed);
            bit_pack::unpack_y(level, &padded, poly);
        }
        let z = Vector::from_coefficients(&z).ntt();

        let mut w = self.multiply_by_a(&z);
        Challenge::from_seed(level, seed.to_vec()).add_product(&mut w, &self.minus_t);
        let w1 = rounding::high_bits(level, w.inverse_ntt());
        let challenge = Challenge::derive(level, ChallengeInput::Possession(statement), &w1);
        self.finalize_signature(&w1, &challenge, z).is_some_and(|encoded| encoded == proof)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{AttemptOutcome, Level, NttVector, expand_mask};

    const STATEMENT: PossessionStatement = [7; 32];

    fn sign_input(key: &FullPublicKey, s1: &NttVector, input: ChallengeInput) -> Vec<u8> {
        let sign_once = |attempt| {
            let mut z = expand_mask(key.level(), &[attempt; 64], 0).ntt();
            let commitment = key.commit_to_nonce(&z);
            let challenge = commitment.derive_challenge(input);
            challenge.add_product(&mut z, s1);
            match key.finish_attempt(commitment, &challenge, z) {
                AttemptOutcome::Accepted(encoded) => Some(encoded),
                _ => None,
            }
        };
        (0..=u8::MAX).find_map(sign_once).unwrap()
    }

    #[test]
    fn verifies_only_unaltered_proof_for_matching_key_and_statement() {
        for level in Level::ALL {
            let (key, s1) = FullPublicKey::generate(level, &[1; 32]);
            let proof = sign_input(&key, &s1, ChallengeInput::Possession(&STATEMENT));
            assert!(key.verify_possession(&STATEMENT, &proof));
            assert!(!key.verify_possession(&[8; 32], &proof));
            assert!(!key.verify_possession(&STATEMENT, &proof[1..]));
            assert!(
                !FullPublicKey::generate(level, &[2; 32]).0.verify_possession(&STATEMENT, &proof)
            );
            for index in (0..proof.len()).step_by(97).chain([proof.len() - 1]) {
                let mut altered = proof.clone();
                altered[index] ^= 1;
                assert!(!key.verify_possession(&STATEMENT, &altered), "{level}, byte {index}");
            }
        }
    }

    #[test]
    fn refuses_signature_as_proof_and_proof_as_signature() {
        for level in Level::ALL {
            let (key, s1) = FullPublicKey::generate(level, &[1; 32]);
            let proof = sign_input(&key, &s1, ChallengeInput::Possession(&STATEMENT));
            for mu in [[DOMAIN, &STATEMENT, &[0; 4]], [&[0; 4], DOMAIN, &STATEMENT]] {
                let mu: Mu = mu.concat().try_into().unwrap();
                let signature = sign_input(&key, &s1, ChallengeInput::Signature(&mu));
                assert!(key.public_key().verify_signature(&mu, &signature));
                assert!(!key.verify_possession(&STATEMENT, &signature));
                assert!(!key.public_key().verify_signature(&mu, &proof));
            }
        }
    }

    /// With s1 = s2 = 0, the response equals y, so a proof can be valid except for the norm of z.
    #[test]
    fn refuses_proof_with_oversized_z() {
        let level = Level::MlDsa65;
        let key =
            FullPublicKey::from_secrets(level, [1; 32], &NttVector::zero(5), &NttVector::zero(6));
        let count_valid_proofs = |max_coefficient: i32| {
            let is_valid = |variant: &i32| {
                let mut z = [[*variant; N]; 5];
                z[0][0] = max_coefficient;
                let z = Vector::from_coefficients(&z);
                let commitment = key.commit_to_nonce(&z.clone().ntt());
                let mut proof = commitment
                    .derive_challenge(ChallengeInput::Possession(&STATEMENT))
                    .seed()
                    .to_vec();
                bit_pack::pack_z(level, &z, &mut proof);
                proof.extend([0; 55 + 6]);
                key.verify_possession(&STATEMENT, &proof)
            };
            (0..32).filter(is_valid).count()
        };
        assert!(count_valid_proofs(level.z_bound() - 1) > 0);
        assert_eq!(count_valid_proofs(level.z_bound()), 0);
    }
}
