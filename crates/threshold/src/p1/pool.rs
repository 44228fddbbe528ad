//! Nonce material for numbered slots, precomputed and returned at most once.

use std::collections::VecDeque;

/// The number of precomputed slots, which covers all rounds of a request with a probability of 95%.
const PRECOMPUTED_SLOT_COUNT: usize = 16;

pub(crate) trait SlotGenerator {
    type Material;

    fn compute_material(&self, slot: u64) -> Self::Material;
}

/// The only access to a slot's material. `next_slot` never decreases, so no slot is reused.
pub(crate) struct SlotPool<S: SlotGenerator> {
    generator: S,
    next_slot: u64,
    ready: VecDeque<S::Material>,
}

impl<S: SlotGenerator> SlotPool<S> {
    pub(crate) fn new(generator: S) -> Self {
        Self { generator, next_slot: 0, ready: VecDeque::new() }
    }

    /// Consumes `slot` and every earlier slot. Returns `None` if `slot` was already consumed.
    pub(crate) fn take_slot(&mut self, slot: u64) -> Option<S::Material> {
        let skipped_count = slot.checked_sub(self.next_slot)?;
        self.next_slot = slot.checked_add(1)?;
        self.ready.drain(..skipped_count.min(self.ready.len() as u64) as usize);
        Some(self.ready.pop_front().unwrap_or_else(|| self.generator.compute_material(slot)))
    }

    pub(crate) fn take_next_slot(&mut self) -> (u64, S::Material) {
        let slot = self.next_slot;
        (slot, self.take_slot(slot).expect("a set uses fewer than 2⁶⁴ slots"))
    }

    /// Precomputes one more slot. Returns `false` if `PRECOMPUTED_SLOT_COUNT` slots are ready.
    pub(crate) fn precompute_slot(&mut self) -> bool {
        if self.ready.len() >= PRECOMPUTED_SLOT_COUNT {
            return false;
        }
        let Some(slot) = self.next_slot.checked_add(self.ready.len() as u64) else { return false };
        self.ready.push_back(self.generator.compute_material(slot));
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct SlotNumberGenerator;

    impl SlotGenerator for SlotNumberGenerator {
        type Material = u64;

        fn compute_material(&self, slot: u64) -> u64 {
            slot
        }
    }

    #[test]
    fn returns_each_slot_once_in_ascending_order() {
        let mut pool = SlotPool::new(SlotNumberGenerator);
        for slot in [0, 1, 5, 21, 22, 1000, u64::MAX - 1] {
            while pool.precompute_slot() {}
            assert_eq!(pool.take_slot(slot), Some(slot));
            assert_eq!(pool.take_slot(slot), None);
            assert_eq!(pool.take_slot(slot / 2), None);
        }
        assert_eq!(pool.take_slot(u64::MAX), None);
    }
}
