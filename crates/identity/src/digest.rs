//! SHA-256 digests. A digest that identifies something has its own type, in `identifier`.

use std::{fmt, str::FromStr};

use aws_lc_rs::digest::{Context, SHA256};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest(pub [u8; 32]);

#[derive(Debug, thiserror::Error)]
#[error("expected 64 hexadecimal digits")]
pub struct InvalidDigest;

impl Digest {
    /// Returns the plain SHA-256 of `bytes`, for values that users also hash with other tools:
    /// requests and public keys. Neither JSON nor DER can start with the prefix that
    /// [`Self::compute_tagged_digest`] hashes, so the inputs of the two functions never collide.
    pub fn compute(bytes: &[u8]) -> Self {
        let mut context = Context::new(&SHA256);
        context.update(bytes);
        Self::from_context(context)
    }

    /// Returns the SHA-256 of `manyseal`, followed by `domain` and each of `parts`, each of which
    /// is prefixed with its length.
    pub fn compute_tagged_digest(domain: &str, parts: &[&[u8]]) -> Self {
        let mut context = Context::new(&SHA256);
        context.update(b"manyseal");
        for part in [domain.as_bytes()].iter().chain(parts) {
            context.update(&(part.len() as u64).to_be_bytes());
            context.update(part);
        }
        Self::from_context(context)
    }

    fn from_context(context: Context) -> Self {
        Self(context.finish().as_ref().try_into().expect("a SHA-256 digest has 32 bytes"))
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&hex::encode(self.0))
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self:.12}")
    }
}

impl FromStr for Digest {
    type Err = InvalidDigest;

    fn from_str(text: &str) -> Result<Self, InvalidDigest> {
        hex::FromHex::from_hex(text).map(Self).map_err(|_| InvalidDigest)
    }
}

impl Serialize for Digest {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            serializer.collect_str(self)
        } else {
            self.0.serialize(serializer)
        }
    }
}

impl<'de> Deserialize<'de> for Digest {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
        } else {
            Deserialize::deserialize(deserializer).map(Self)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn changes_tagged_digest_when_part_boundary_moves() {
        let digest = Digest::compute_tagged_digest("a", &[b"bc", b"d"]);
        assert_ne!(digest, Digest::compute_tagged_digest("a", &[b"b", b"cd"]));
        assert_ne!(digest, Digest::compute_tagged_digest("ab", &[b"c", b"d"]));
        assert_ne!(digest, Digest::compute_tagged_digest("a", &[b"bc", b"d", b""]));
    }
}
