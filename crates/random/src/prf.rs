//! The PRF: AES-256-CTR.

use aes::{
    Aes256Enc,
    cipher::{InnerIvInit, KeyInit, StreamCipher},
};
use ctr::{Ctr64LE, CtrCore};

use crate::Seed;

/// A keyed PRF that yields an independent keystream for each 64-bit index.
pub struct StreamPrf(Aes256Enc);

impl StreamPrf {
    #[inline]
    pub fn from_key(key: &Seed) -> Self {
        Self(Aes256Enc::new(key.as_bytes().into()))
    }

    /// Returns a function that writes the next bytes of keystream `index`. Each input block is the counter followed
    /// by `index`, both little-endian, so two keystreams never overlap.
    #[inline]
    pub fn create_keystream(&self, index: u64) -> impl FnMut(&mut [u8]) {
        let counter = (u128::from(index) << 64).to_le_bytes();
        let mut cipher = Ctr64LE::from_core(CtrCore::inner_iv_init(&self.0, &counter.into()));
        move |bytes| cipher.write_keystream(bytes)
    }
}
