//! Ephemeral ML-KEM-768 keys for one round, and hybrid encryption to those keys.

use aws_lc_rs::{
    aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey},
    kem::{DecapsulationKey, EncapsulationKey, ML_KEM_768, SharedSecret},
};
use bytes::Bytes;
use manyseal_identity::Fingerprint;
use manyseal_random::Seed;
use zeroize::Zeroizing;

use crate::{ProtocolError, RoundId};

pub(crate) const KEM_CIPHERTEXT_LEN: usize = 1088;
/// The bytes that encryption adds to a payload: the KEM ciphertext and the GCM tag.
pub(crate) const ENCRYPTION_OVERHEAD: usize = KEM_CIPHERTEXT_LEN + 16;

/// A decapsulation key that exists only in memory, and can be neither copied nor serialised.
pub(crate) struct RoundKey(DecapsulationKey);

/// The context that a seed is bound to. A KEM ciphertext that another sender copies yields a
/// different seed.
#[derive(Clone, Copy)]
pub(crate) struct KemContext {
    pub round: RoundId,
    pub sender: Fingerprint,
    pub recipient: Fingerprint,
}

impl KemContext {
    fn derive_seed(self, secret: &SharedSecret) -> Seed {
        let context = self.round.hash_with_round("sum route", &[&self.sender.0, &self.recipient.0]);
        let secret = secret.as_ref().try_into().expect("ML-KEM gives 32 bytes");
        Seed::derive_seed("sum seed", context, [&Seed::from_bytes(secret)])
    }

    /// Returns a KEM ciphertext for `public_key`, and the seed that it encapsulates.
    pub(crate) fn encapsulate_seed(
        self,
        public_key: &[u8],
    ) -> Result<(Bytes, Seed), ProtocolError> {
        let key =
            EncapsulationKey::new(&ML_KEM_768, public_key).map_err(|_| ProtocolError::Malformed)?;
        let (kem_ciphertext, secret) = key.encapsulate().map_err(|_| ProtocolError::Malformed)?;
        Ok((Bytes::copy_from_slice(kem_ciphertext.as_ref()), self.derive_seed(&secret)))
    }

    /// Encrypts `payload` in place. The plaintext must be preceded by `KEM_CIPHERTEXT_LEN` reserved
    /// bytes and followed by 16 reserved bytes for the tag.
    pub(crate) fn encrypt_in_place(
        self,
        public_key: &[u8],
        payload: &mut [u8],
    ) -> Result<Seed, ProtocolError> {
        let (kem_ciphertext, seed) = self.encapsulate_seed(public_key)?;
        let len = payload.len() - ENCRYPTION_OVERHEAD;
        let (kem_buffer, rest) = payload.split_at_mut(KEM_CIPHERTEXT_LEN);
        let (plaintext, tag_buffer) = rest.split_at_mut(len);
        let (key, nonce) = self.derive_cipher(&seed);
        let tag = key.seal_in_place_separate_tag(nonce, Aad::empty(), plaintext);
        kem_buffer.copy_from_slice(&kem_ciphertext);
        tag_buffer
            .copy_from_slice(tag.expect("a payload is below the length limit of GCM").as_ref());
        Ok(seed)
    }

    /// Derives the AEAD key from `seed`. Each key encrypts only one payload, so the nonce is fixed.
    fn derive_cipher(self, seed: &Seed) -> (LessSafeKey, Nonce) {
        let key = Seed::derive_seed("sum parcel", self.round.cohort.to_digest(), [seed]);
        let key = UnboundKey::new(&AES_256_GCM, key.as_bytes())
            .expect("a seed has the 32 bytes of an AES-256 key");
        (LessSafeKey::new(key), Nonce::assume_unique_for_key([0; 12]))
    }
}

impl RoundKey {
    /// Returns a new decapsulation key and its encoded public key.
    pub(crate) fn generate() -> (Self, Bytes) {
        let key = DecapsulationKey::generate(&ML_KEM_768).expect("ML-KEM key generation succeeds");
        let public_key = key.encapsulation_key().and_then(|public_key| public_key.key_bytes());
        (
            Self(key),
            Bytes::copy_from_slice(
                public_key.expect("a generated key has an encapsulation key").as_ref(),
            ),
        )
    }

    pub(crate) fn decapsulate_seed(
        &self,
        kem_context: KemContext,
        kem_ciphertext: &[u8],
    ) -> Result<Seed, ProtocolError> {
        Ok(kem_context.derive_seed(
            &self.0.decapsulate(kem_ciphertext.into()).map_err(|_| ProtocolError::Malformed)?,
        ))
    }

    pub(crate) fn decrypt_payload(
        &self,
        kem_context: KemContext,
        payload: &[u8],
    ) -> Result<(Seed, Zeroizing<Vec<u8>>), ProtocolError> {
        let (kem_ciphertext, ciphertext) =
            payload.split_at_checked(KEM_CIPHERTEXT_LEN).ok_or(ProtocolError::Malformed)?;
        let seed = self.decapsulate_seed(kem_context, kem_ciphertext)?;
        let mut plaintext = Zeroizing::new(ciphertext.to_vec());
        let (key, nonce) = kem_context.derive_cipher(&seed);
        let decrypted = key.open_in_place(nonce, Aad::empty(), &mut plaintext);
        let len = decrypted.map_err(|_| ProtocolError::Undecryptable)?.len();
        plaintext.truncate(len);
        Ok((seed, plaintext))
    }
}
