//! Standard public keys: RFC 9881 encodings, the computation of μ, and signature verification.

use std::{fmt, io, sync::OnceLock};

use der::{
    Decode, Encode,
    asn1::{BitStringRef, ObjectIdentifier},
};
use ml_dsa::{MlDsa44, MlDsa65, MlDsa87, MlDsaParams, Signature, VerifyingKey};
use shake::{ExtendableOutput, Shake256, Update};
use spki::{AlgorithmIdentifierRef, SubjectPublicKeyInfoRef};

use crate::{Level, xof::shake256};

pub const MAX_CONTEXT_LEN: usize = 255;

/// The message representative μ. Signing and verification depend on a message only through μ.
pub type Mu = [u8; 64];

type Verifier = Box<dyn Fn(&Mu, &[u8]) -> bool + Send + Sync>;

pub struct PublicKey {
    level: Level,
    encoded: Vec<u8>,
    pub(crate) tr: [u8; 64],
    verifier: OnceLock<Verifier>,
}

#[derive(Debug, thiserror::Error)]
pub enum InvalidPublicKey {
    #[error("expected one PEM block that begins with -----BEGIN PUBLIC KEY-----")]
    NotPem,
    #[error("the key is not a SubjectPublicKeyInfo: {0}")]
    NotSpki(der::Error),
    #[error("the key's algorithm is {0}, which is not ML-DSA")]
    UnsupportedAlgorithm(ObjectIdentifier),
    #[error("the key has the wrong length for {0}")]
    WrongLength(Level),
}

#[derive(Debug, thiserror::Error)]
#[error("the context has {0} bytes, and the limit is {MAX_CONTEXT_LEN}")]
pub struct ContextTooLong(usize);

impl Level {
    /// Returns the algorithm identifier (RFC 9881, section 2).
    pub(crate) fn to_oid(self) -> ObjectIdentifier {
        ObjectIdentifier::new_unwrap(match self {
            Self::MlDsa44 => "2.16.840.1.101.3.4.3.17",
            Self::MlDsa65 => "2.16.840.1.101.3.4.3.18",
            Self::MlDsa87 => "2.16.840.1.101.3.4.3.19",
        })
    }
}

impl PublicKey {
    pub fn from_bytes(level: Level, encoded: &[u8]) -> Result<Self, InvalidPublicKey> {
        if encoded.len() != 32 + 320 * level.k() {
            return Err(InvalidPublicKey::WrongLength(level));
        }
        let mut tr = [0; 64];
        shake256(&[encoded], &mut tr);
        Ok(Self { level, encoded: encoded.to_vec(), tr, verifier: OnceLock::new() })
    }

    pub fn from_pem(text: &[u8]) -> Result<Self, InvalidPublicKey> {
        let blocks = pem::parse_many(text).map_err(|_| InvalidPublicKey::NotPem)?;
        let block = match &blocks[..] {
            [block] if block.tag() == "PUBLIC KEY" => block,
            _ => return Err(InvalidPublicKey::NotPem),
        };
        Self::from_der(block.contents())
    }

    /// Parses a DER-encoded SubjectPublicKeyInfo.
    pub fn from_der(der: &[u8]) -> Result<Self, InvalidPublicKey> {
        let spki = SubjectPublicKeyInfoRef::from_der(der).map_err(InvalidPublicKey::NotSpki)?;
        let oid = spki.algorithm.oid;
        let level = Level::ALL.into_iter().find(|level| level.to_oid() == oid);
        let level = level.ok_or(InvalidPublicKey::UnsupportedAlgorithm(oid))?;
        Self::from_bytes(level, spki.subject_public_key.raw_bytes())
    }

    pub fn level(&self) -> Level {
        self.level
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.encoded
    }

    /// Returns the DER-encoded SubjectPublicKeyInfo.
    pub fn to_der(&self) -> Vec<u8> {
        let algorithm = AlgorithmIdentifierRef { oid: self.level.to_oid(), parameters: None };
        BitStringRef::from_bytes(&self.encoded)
            .and_then(|subject_public_key| {
                SubjectPublicKeyInfoRef { algorithm, subject_public_key }.to_der()
            })
            .expect("a public key is far below DER's limits")
    }

    pub fn to_pem(&self) -> String {
        let config = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
        pem::encode_config(&pem::Pem::new("PUBLIC KEY", self.to_der()), config)
    }

    /// Returns a hasher that computes μ for a pure signature (FIPS 204, Algorithms 2 and 7).
    pub fn create_mu_hasher(&self, context: &[u8]) -> Result<MuHasher, ContextTooLong> {
        let len = u8::try_from(context.len()).map_err(|_| ContextTooLong(context.len()))?;
        Ok(MuHasher(Shake256::default().chain(self.tr).chain([0, len]).chain(context)))
    }

    pub fn compute_mu(&self, context: &[u8], message: &[u8]) -> Result<Mu, ContextTooLong> {
        Ok(MuHasher(self.create_mu_hasher(context)?.0.chain(message)).into_mu())
    }

    /// Verifies `signature` on `mu` with the `ml-dsa` crate (FIPS 204, Algorithm 8).
    #[must_use]
    pub fn verify_signature(&self, mu: &Mu, signature: &[u8]) -> bool {
        self.verifier.get_or_init(|| match self.level {
            Level::MlDsa44 => build_verifier::<MlDsa44>(&self.encoded),
            Level::MlDsa65 => build_verifier::<MlDsa65>(&self.encoded),
            Level::MlDsa87 => build_verifier::<MlDsa87>(&self.encoded),
        })(mu, signature)
    }

    /// Returns true if `signatures` has exactly one valid signature for each of `mus`, in order.
    #[must_use]
    pub fn verify_signatures<'a>(
        &self,
        mus: &[Mu],
        signatures: impl ExactSizeIterator<Item = &'a [u8]>,
    ) -> bool {
        mus.len() == signatures.len()
            && mus
                .iter()
                .zip(signatures)
                .all(|(mu, signature)| self.verify_signature(mu, signature))
    }
}

fn build_verifier<P: MlDsaParams>(encoded: &[u8]) -> Verifier
where
    VerifyingKey<P>: Send + Sync + 'static,
{
    let key = VerifyingKey::<P>::decode(encoded.try_into().expect("the length was checked"));
    Box::new(move |mu, signature| {
        Signature::try_from(signature).is_ok_and(|signature| key.verify_mu(mu.into(), &signature))
    })
}

impl fmt::Debug for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.to_pem())
    }
}

/// Computes μ incrementally over a message that is supplied through [`io::Write`].
pub struct MuHasher(Shake256);

impl MuHasher {
    pub fn into_mu(self) -> Mu {
        let mut mu = [0; 64];
        self.0.finalize_xof_into(&mut mu);
        mu
    }
}

impl io::Write for MuHasher {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
