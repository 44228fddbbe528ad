//! Marks secrets as undefined memory, so that valgrind reports each branch and memory address that
//! depends on a secret. `scripts/constant-time` runs the tests that use this module.

use crabgrind::memcheck::{MemState, mark_memory, vbits};

const VALGRIND_REQUIRED: &str = "this test must run under valgrind";

pub fn mark_secret<T>(values: &mut [T]) {
    mark_memory(values.as_mut_ptr().cast(), size_of_val(values), MemState::Undefined)
        .expect(VALGRIND_REQUIRED);
}

pub fn mark_public<T>(values: &mut [T]) {
    mark_memory(values.as_mut_ptr().cast(), size_of_val(values), MemState::Defined)
        .expect(VALGRIND_REQUIRED);
}

/// Panics unless valgrind has propagated a secret's taint to `values`. Without this check, a test
/// could pass only because the taint was lost.
#[track_caller]
pub fn assert_secret<T>(values: &[T]) {
    let mut undefined_bits = vec![0; size_of_val(values)];
    vbits(values.as_ptr().cast(), &mut undefined_bits).expect(VALGRIND_REQUIRED);
    assert!(
        undefined_bits.iter().filter(|&&bits| bits != 0).count() > undefined_bits.len() / 8,
        "valgrind did not propagate the secret's taint to `values`"
    );
}
