//! Wraps liboqs as an independent verifier and as the performance baseline.

use manyseal_mldsa::Level;
use oqs::sig::{Algorithm, Sig};

pub struct Liboqs(pub Sig);

impl Liboqs {
    pub fn new(level: Level) -> Self {
        oqs::init();
        let algorithm = match level {
            Level::MlDsa44 => Algorithm::MlDsa44,
            Level::MlDsa65 => Algorithm::MlDsa65,
            Level::MlDsa87 => Algorithm::MlDsa87,
        };
        Self(Sig::new(algorithm).unwrap())
    }

    pub fn verify_signature(
        &self,
        public_key: &[u8],
        message: &[u8],
        context: &[u8],
        signature: &[u8],
    ) -> bool {
        let key = self.0.public_key_from_bytes(public_key).unwrap();
        let signature = self.0.signature_from_bytes(signature).unwrap();
        self.0.verify_with_ctx_str(message, signature, context, key).is_ok()
    }
}
