//! Collects one reply from each of several parties.

pub(crate) struct ReplyCollector<T>(Vec<Option<T>>);

impl<T> ReplyCollector<T> {
    pub(crate) fn new(party_count: usize) -> Self {
        Self((0..party_count).map(|_| None).collect())
    }

    /// Stores `reply`, unless the party at `position` has already replied.
    pub(crate) fn insert(&mut self, position: usize, reply: T) {
        self.0[position].get_or_insert(reply);
    }

    pub(crate) fn get(&self, position: usize) -> Option<&T> {
        self.0[position].as_ref()
    }

    pub(crate) fn iter_missing_positions(&self) -> impl Iterator<Item = usize> {
        (0..self.0.len()).filter(|&position| self.0[position].is_none())
    }

    /// Removes and returns all replies, or returns `None` while any reply is missing.
    pub(crate) fn take_all(&mut self) -> Option<Vec<T>> {
        if self.iter_missing_positions().next().is_some() {
            return None;
        }
        self.0.iter_mut().map(Option::take).collect()
    }
}
