//! Run-time choice of vector instructions.

/// Compiles the block once for each instruction set, and runs the fastest version that this
/// processor supports. The block is ordinary Rust, so the portable path has the same source.
/// Functions that the block calls must be `#[inline(always)]` to be compiled for the same
/// instruction set.
#[macro_export]
macro_rules! vectorised {
    ($body:block) => {
        fearless_simd::dispatch!($crate::detect_instruction_set(), _simd => $body)
    };
}
pub(crate) use vectorised;

#[inline]
pub fn detect_instruction_set() -> fearless_simd::Level {
    #[cfg(test)]
    if tests::PORTABLE.get() {
        return fearless_simd::Level::baseline();
    }
    fearless_simd::Level::new()
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use crate::{AttemptOutcome, FullPublicKey, Level, expand_mask};

    thread_local!(pub static PORTABLE: Cell<bool> = const { Cell::new(false) });

    fn generate_signature(level: Level) -> Vec<u8> {
        let (key, s1) = FullPublicKey::generate(level, &[7; 32]);
        let mut attempts = (0..).map(|n| {
            let mut z = expand_mask(level, &[9; 64], n * 8).ntt();
            let commitment = key.commit_to_nonce(&z);
            let challenge = commitment.derive_challenge(&[1; 64]);
            challenge.add_product(&mut z, &s1);
            key.finish_attempt(commitment, &challenge, z)
        });
        let signature = attempts.find_map(|outcome| match outcome {
            AttemptOutcome::Accepted(signature) => Some(signature),
            AttemptOutcome::Rejected => None,
            AttemptOutcome::Tampered => panic!("an honest attempt was reported as tampered"),
        });
        assert!(key.public_key().verify_signature(&[1; 64], signature.as_ref().unwrap()));
        signature.unwrap()
    }

    #[test]
    fn produces_same_signature_on_portable_and_simd_paths() {
        let simd_signatures = Level::ALL.map(generate_signature);
        PORTABLE.set(true);
        assert_eq!(Level::ALL.map(generate_signature), simd_signatures);
    }
}
