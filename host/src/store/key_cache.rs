//! The in-memory cache of keys, which saves each signature a query.

use std::{collections::HashMap, sync::Arc};

use manyseal_identity::KeyId;

use super::StoredKey;

/// The number of entries at which the unreferenced ones are evicted.
const CAPACITY: usize = 1024;

#[derive(Default)]
pub(super) struct KeyCache {
    keys: HashMap<KeyId, Arc<StoredKey>>,
    generation: Generation,
}

/// Counts the invalidations, so that the result of a query that overlapped one is not cached.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Generation(u64);

impl KeyCache {
    /// Returns the cached key, or else the generation to pass to [`Self::insert`].
    pub(super) fn get(&self, id: KeyId) -> Result<Arc<StoredKey>, Generation> {
        self.keys.get(&id).cloned().ok_or(self.generation)
    }

    /// Caches `key` unless an entry exists, and returns the entry. Returns `None` if any key has been invalidated
    /// since `generation`; the caller must then query again.
    pub(super) fn insert(
        &mut self,
        key: StoredKey,
        generation: Generation,
    ) -> Option<Arc<StoredKey>> {
        if self.keys.len() >= CAPACITY {
            // A referenced key must stay, or `invalidate` could not mark it as outdated.
            self.keys.retain(|_, key| Arc::strong_count(key) > 1);
        }
        if self.generation != generation {
            return None;
        }
        Some(self.keys.entry(key.id).or_insert_with(|| key.into()).clone())
    }

    pub(super) fn invalidate(&mut self, id: KeyId) {
        self.generation.0 += 1;
        if let Some(key) = self.keys.remove(&id) {
            key.mark_outdated();
        }
    }

    pub(super) fn to_snapshot(&self) -> HashMap<KeyId, Arc<StoredKey>> {
        self.keys.clone()
    }
}
