//! The number of each key's sessions that wait for its signers, so that a request beyond the limit
//! is refused without a query.

use std::{collections::HashMap, num::NonZeroUsize, sync::Mutex};

use manyseal_identity::KeyId;

use crate::sync::lock;

pub(super) struct QueueLimits {
    limit: usize,
    lengths: Mutex<HashMap<KeyId, QueueLength>>,
}

#[derive(Default)]
struct QueueLength {
    /// An estimate of the ready sessions in the database, which each poll corrects.
    stored_count: usize,
    /// The number of live [`QueuePermit`]s.
    reserved_count: usize,
}

/// A slot in a key's queue, which is held until its request has been stored or refused.
pub(crate) struct QueuePermit<'a> {
    limits: &'a QueueLimits,
    key_id: KeyId,
}

#[derive(Debug, thiserror::Error)]
#[error("{limit} sessions of this key are waiting to be signed; send it again later")]
pub(crate) struct QueueFull {
    pub limit: usize,
}

impl QueueLimits {
    pub(super) fn new(limit: NonZeroUsize) -> Self {
        Self { limit: limit.get(), lengths: Mutex::default() }
    }

    pub(super) fn reserve_slot(&self, key_id: KeyId) -> Result<QueuePermit<'_>, QueueFull> {
        let mut lengths = lock(&self.lengths);
        let length = lengths.entry(key_id).or_default();
        if length.stored_count + length.reserved_count >= self.limit {
            return Err(QueueFull { limit: self.limit });
        }
        length.reserved_count += 1;
        Ok(QueuePermit { limits: self, key_id })
    }

    pub(super) fn increment_stored_count(&self, key_id: KeyId) {
        lock(&self.lengths).entry(key_id).or_default().stored_count += 1;
    }

    pub(super) fn decrement_stored_count(&self, key_id: KeyId) {
        if let Some(length) = lock(&self.lengths).get_mut(&key_id) {
            length.stored_count = length.stored_count.saturating_sub(1);
        }
    }

    /// Replaces all estimates with `counts`, which come from the database.
    pub(super) fn set_stored_counts(&self, counts: &[(KeyId, usize)]) {
        let mut lengths = lock(&self.lengths);
        lengths.retain(|_, length| {
            length.stored_count = 0;
            length.reserved_count > 0
        });
        for &(key_id, count) in counts {
            lengths.entry(key_id).or_default().stored_count = count;
        }
    }
}

impl Drop for QueuePermit<'_> {
    fn drop(&mut self) {
        if let Some(length) = lock(&self.limits.lengths).get_mut(&self.key_id) {
            length.reserved_count -= 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_stored_sessions_and_permits_against_each_key_separately() {
        let limits = QueueLimits::new(NonZeroUsize::new(2).unwrap());
        let key_id = KeyId::from([1; 32]);
        let permit = limits.reserve_slot(key_id).unwrap();
        limits.set_stored_counts(&[(key_id, 1)]);
        assert!(limits.reserve_slot(key_id).is_err());
        assert!(limits.reserve_slot(KeyId::from([2; 32])).is_ok());

        drop(permit);
        assert!(limits.reserve_slot(key_id).is_ok());
        limits.increment_stored_count(key_id);
        assert!(limits.reserve_slot(key_id).is_err());
        limits.decrement_stored_count(key_id);
        assert!(limits.reserve_slot(key_id).is_ok());
    }
}
