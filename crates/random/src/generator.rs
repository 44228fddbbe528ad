//! The random number generator that a state machine takes as an argument.

use std::{cell::RefCell, rc::Rc};

/// A cryptographic random number generator. Clones share the same source.
#[derive(Clone)]
pub struct Randomness(Rc<RefCell<dyn rand::CryptoRng>>);

impl Randomness {
    pub fn new(source: impl rand::CryptoRng + 'static) -> Self {
        Self(Rc::new(RefCell::new(source)))
    }

    pub fn fill_bytes(&mut self, bytes: &mut [u8]) {
        self.0.borrow_mut().fill_bytes(bytes);
    }
}

/// Returns a generator that reads every seed from the operating system, so that a memory snapshot
/// contains no generator state.
pub fn create_system_rng() -> Randomness {
    Randomness::new(rand::rand_core::UnwrapErr(rand::rngs::SysRng))
}
