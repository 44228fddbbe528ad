//! Parses externally generated private keys (RFC 9881, section 6).

use der::{
    Decode, Tag, Tagged,
    asn1::{AnyRef, ObjectIdentifier},
};
use pkcs8::PrivateKeyInfoRef;
use zeroize::Zeroizing;

use crate::{FullPublicKey, Level, NttVector, Vector, vector::SecretPolys, xof::shake256};

/// The number of bits in a coefficient of t0.
const D: usize = 13;

#[derive(Debug, thiserror::Error)]
pub enum InvalidPrivateKey {
    #[error("expected one PEM block that begins with -----BEGIN PRIVATE KEY-----")]
    NotPem,
    #[error("the key is encrypted; decrypt it first, as with `openssl pkey`")]
    Encrypted,
    #[error("the key is not PKCS#8 as specified in RFC 9881")]
    Malformed,
    #[error("the key's algorithm is {0}, which is not ML-DSA")]
    UnsupportedAlgorithm(ObjectIdentifier),
    #[error("the key is damaged: {0}")]
    Inconsistent(&'static str),
}

impl From<der::Error> for InvalidPrivateKey {
    fn from(_: der::Error) -> Self {
        Self::Malformed
    }
}

impl FullPublicKey {
    /// Parses a PEM private key that holds a seed, an expanded key, or both. Returns the full
    /// public key and NTT(s1).
    pub fn from_private_pem(text: &[u8]) -> Result<(Self, NttVector), InvalidPrivateKey> {
        let mut blocks = pem::parse_many(text).map_err(|_| InvalidPrivateKey::NotPem)?;
        let der = Zeroizing::new(match Vec::from_iter(blocks.iter().map(pem::Pem::tag))[..] {
            ["PRIVATE KEY"] => blocks.remove(0).into_contents(),
            ["ENCRYPTED PRIVATE KEY"] => return Err(InvalidPrivateKey::Encrypted),
            _ => return Err(InvalidPrivateKey::NotPem),
        });
        Self::from_pkcs8(&der)
    }

    /// Parses unencrypted PKCS#8 in DER, and returns the same values as [`Self::from_private_pem`].
    pub fn from_pkcs8(der: &[u8]) -> Result<(Self, NttVector), InvalidPrivateKey> {
        let info = PrivateKeyInfoRef::from_der(der)?;
        let level = Level::ALL.into_iter().find(|level| level.to_oid() == info.algorithm.oid);
        let level = level.ok_or(InvalidPrivateKey::UnsupportedAlgorithm(info.algorithm.oid))?;

        let choice = AnyRef::from_der(info.private_key.as_bytes())?;
        let parse_seed = |bytes: &[u8]| {
            bytes.try_into().map(Zeroizing::new).map_err(|_| InvalidPrivateKey::Malformed)
        };
        match choice.tag() {
            Tag::ContextSpecific { constructed: false, number } if number.value() == 0 => {
                Ok(Self::generate(level, &*parse_seed(choice.value())?))
            }
            Tag::OctetString => Self::from_expanded(level, choice.value()),
            Tag::Sequence => {
                let parts = choice.sequence(|reader| {
                    der::Result::Ok([AnyRef::decode(reader)?, AnyRef::decode(reader)?])
                });
                let [first, second] = parts?.map(|part| part.value());
                let seed = parse_seed(first)?;
                let (key, s1) = Self::from_expanded(level, second)?;
                let (generated, generated_s1) = Self::generate(level, &seed);
                let mut stream = Zeroizing::new([0; 128]);
                shake256(&[&*seed, &[level.k() as u8, level.l() as u8]], &mut *stream);
                let is_consistent = (key.rho(), key.t(), &s1)
                    == (generated.rho(), generated.t(), &generated_s1)
                    && stream[96..] == second[32..64];
                check_key_consistency(is_consistent, "the seed and the expanded key do not match")
                    .map(|()| (key, s1))
            }
            _ => Err(InvalidPrivateKey::Malformed),
        }
    }

    /// Decodes an expanded private key (FIPS 204, Algorithm 25), and checks every field that is
    /// derived from s1 and s2.
    pub fn from_expanded(level: Level, key: &[u8]) -> Result<(Self, NttVector), InvalidPrivateKey> {
        let width = (2 * level.eta()).ilog2() as usize + 1;
        let (rho, rest) = key.split_first_chunk().ok_or(InvalidPrivateKey::Malformed)?;
        if rest.len() != 96 + 32 * (width * (level.l() + level.k()) + D * level.k()) {
            return Err(InvalidPrivateKey::Malformed);
        }
        let (tr, rest) = rest[32..].split_at(64);
        let (s1, rest) = rest.split_at(32 * width * level.l());
        let (s2, t0) = rest.split_at(32 * width * level.k());
        let [s1, s2] = [s1, s2].map(|bytes| bit_unpack(bytes, width, level.eta()));
        check_key_consistency(
            s1.compute_infinity_norm().max(s2.compute_infinity_norm()) <= level.eta(),
            "a coefficient is out of range",
        )?;

        let s1 = s1.ntt();
        let key = Self::from_secrets(level, *rho, &s1, &s2.ntt());
        check_key_consistency(key.public_key().tr == tr, "the hash of its public key is wrong")?;
        check_key_consistency(
            key.t0 == bit_unpack(t0, D, 1 << (D - 1)).ntt(),
            "t0 does not match s1 and s2",
        )?;
        Ok((key, s1))
    }

    /// Returns true if `s1` is this key's secret, which holds if `s1` and t − A·s1 are both short.
    pub fn has_secret(&self, s1: &NttVector) -> bool {
        s1.poly_count() == self.level().l() && {
            let mut s2 = self.t().clone();
            s2 -= &self.multiply_by_a(s1);
            s1.clone()
                .inverse_ntt()
                .compute_infinity_norm()
                .max(s2.inverse_ntt().compute_infinity_norm())
                <= self.level().eta()
        }
    }
}

fn check_key_consistency(condition: bool, reason: &'static str) -> Result<(), InvalidPrivateKey> {
    if condition { Ok(()) } else { Err(InvalidPrivateKey::Inconsistent(reason)) }
}

/// Unpacks coefficients of `width` bits (FIPS 204, Algorithm 19).
fn bit_unpack(bytes: &[u8], width: usize, upper_bound: i32) -> Vector {
    let mut polys = SecretPolys::zero(bytes.len() / (32 * width));
    let read_bit = |n: usize| i32::from(bytes[n / 8] >> (n % 8) & 1);
    for (n, coefficient) in polys.as_flattened_mut().iter_mut().enumerate() {
        *coefficient = upper_bound - (0..width).map(|b| read_bit(n * width + b) << b).sum::<i32>();
    }
    Vector(polys)
}
