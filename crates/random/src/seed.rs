//! Secret seeds.

use std::fmt;

use manyseal_identity::Digest;
use serde::{Deserialize, Serialize};

use crate::Randomness;

/// A 32-byte secret. The bytes are boxed, so that a move leaves no copy in memory.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Seed(pub Box<[u8; 32]>);

impl Seed {
    pub fn from_bytes(bytes: &[u8; 32]) -> Self {
        let mut seed = Self::default();
        seed.0.copy_from_slice(bytes);
        seed
    }

    pub fn as_bytes(&self) -> &[u8; 32] {
        &self.0
    }

    pub fn random(rng: &mut Randomness) -> Self {
        let mut seed = Self::default();
        rng.fill_bytes(&mut *seed.0);
        seed
    }

    /// Derives a seed for `purpose` and `context`, which is secret if any of `seeds` is secret.
    pub fn derive_seed<'a>(
        purpose: &str,
        context: Digest,
        seeds: impl IntoIterator<Item = &'a Self>,
    ) -> Self {
        let mut parts = vec![&context.0[..]];
        parts.extend(seeds.into_iter().map(|seed| &seed.0[..]));
        Self(Digest::compute_tagged_digest(purpose, &parts).0.into())
    }
}

impl Drop for Seed {
    fn drop(&mut self) {
        manyseal_secret::zeroize_slice(&mut *self.0);
    }
}

impl fmt::Debug for Seed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<seed, redacted>")
    }
}
