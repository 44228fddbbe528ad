//! Buffers for secrets, which are zeroized at the speed of `memset`. The `zeroize` crate's own types store one
//! element at a time, which is too slow for vectors of shares.

use std::{
    fmt,
    ops::{Deref, DerefMut},
};

use bytemuck::{Pod, Zeroable};

/// Overwrites `secret` with zeros, in a way that the compiler cannot remove.
#[inline(always)]
pub fn zeroize_slice<T: Copy + Zeroable>(secret: &mut [T]) {
    bytemuck::fill_zeroes(secret);
    zeroize::optimization_barrier(secret);
}

/// A buffer that is zeroized on drop, and redacted in `Debug` output. Unlike a `Vec`, it leaves no copy of its
/// contents in memory when it grows or shrinks.
#[derive(Clone)]
pub struct SecretBuffer<T: Copy + Zeroable>(Vec<T>);

impl<T: Copy + Zeroable> SecretBuffer<T> {
    pub fn zero(len: usize) -> Self {
        Self(vec![T::zeroed(); len])
    }

    pub fn with_capacity(capacity: usize) -> Self {
        Self(Vec::with_capacity(capacity))
    }

    /// Returns the concatenation of `slices`.
    pub fn concat<'a>(slices: impl IntoIterator<Item = &'a [T], IntoIter: Clone>) -> Self
    where
        T: 'a,
    {
        let slices = slices.into_iter();
        let mut buffer = Vec::with_capacity(slices.clone().map(<[T]>::len).sum());
        slices.for_each(|slice| buffer.extend_from_slice(slice));
        Self(buffer)
    }

    pub fn from_exact_iter(items: impl ExactSizeIterator<Item = T>) -> Self {
        let mut buffer = Vec::with_capacity(items.len());
        buffer.extend(items);
        Self(buffer)
    }

    /// Makes room for at least `additional` more items. A reallocation zeroizes the old allocation.
    #[inline]
    pub fn reserve(&mut self, additional: usize) {
        let required_capacity = self.0.len() + additional;
        if required_capacity > self.0.capacity() {
            let mut larger = Vec::with_capacity(required_capacity + self.0.capacity());
            larger.extend_from_slice(&self.0);
            *self = Self(larger);
        }
    }

    #[inline]
    pub fn extend_from_slice(&mut self, items: &[T]) {
        self.reserve(items.len());
        self.0.extend_from_slice(items);
    }

    /// Zeroizes and removes the items after the first `len`.
    pub fn truncate(&mut self, len: usize) {
        zeroize_slice(self.0.get_mut(len..).unwrap_or_default());
        self.0.truncate(len);
    }
}

impl<T: Pod> SecretBuffer<T> {
    /// Returns `len` items whose bytes are written by one call to `write_bytes`.
    pub fn from_stream(len: usize, write_bytes: impl FnOnce(&mut [u8])) -> Self {
        let mut buffer = Self::zero(len);
        write_bytes(bytemuck::cast_slice_mut(&mut buffer));
        buffer
    }
}

impl<T: Copy + Zeroable> Default for SecretBuffer<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Copy + Zeroable> Deref for SecretBuffer<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T: Copy + Zeroable> DerefMut for SecretBuffer<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.0
    }
}

impl<T: Copy + Zeroable> Drop for SecretBuffer<T> {
    fn drop(&mut self) {
        zeroize_slice(&mut self.0);
    }
}

impl<T: Copy + Zeroable> fmt::Debug for SecretBuffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<{} items, redacted>", self.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn zeroizes_every_item() {
        let mut items = [[7_i32; 256]; 3];
        zeroize_slice(&mut items);
        assert_eq!(items, [[0; 256]; 3]);
    }

    #[test]
    fn keeps_items_when_growing_and_truncating() {
        let mut buffer = SecretBuffer::with_capacity(2);
        buffer.extend_from_slice(&[1_u8, 2]);
        buffer.extend_from_slice(&[3, 4, 5]);
        buffer.truncate(9);
        assert_eq!(*buffer, [1, 2, 3, 4, 5]);
        buffer.truncate(3);
        assert_eq!(*buffer, [1, 2, 3]);
    }

    #[test]
    fn redacts_items_in_debug_output() {
        assert_eq!(
            format!("{:?}", SecretBuffer::concat([&[77_u8, 78][..]])),
            "<2 items, redacted>"
        );
    }
}
