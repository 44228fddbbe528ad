//! Shared vectors mod q. Linear operations are applied to each additive share locally.

use std::ops::{AddAssign, SubAssign};

use manyseal_mldsa::{NttVector, field};
use manyseal_secret::SecretBuffer;

use crate::{Abort, Engine, ProtocolStep};

/// A party's two additive shares of a vector in the NTT domain.
#[derive(Debug)]
pub struct SharedVector(pub [NttVector; 2]);

impl SharedVector {
    /// Sets each additive share to `vector` / 3, so that the sharing does not depend on a party's
    /// position.
    pub fn from_public(mut vector: NttVector) -> Self {
        vector.multiply_by_scalar(field::invert(3));
        Self([vector.clone(), vector])
    }

    /// Applies a linear map.
    pub fn map(&self, linear: impl Fn(&NttVector) -> NttVector) -> Self {
        Self(self.0.each_ref().map(linear))
    }

    /// Applies a linear map to this vector and another.
    pub fn apply_linear_map(&mut self, other: &Self, linear: impl Fn(&mut NttVector, &NttVector)) {
        self.0.iter_mut().zip(&other.0).for_each(|(share, other)| linear(share, other));
    }
}

impl AddAssign<&Self> for SharedVector {
    fn add_assign(&mut self, other: &Self) {
        self.apply_linear_map(other, |share, other| *share += other);
    }
}

impl SubAssign<&Self> for SharedVector {
    fn sub_assign(&mut self, other: &Self) {
        self.apply_linear_map(other, |share, other| *share -= other);
    }
}

impl Engine {
    /// Returns a shared vector that is uniform mod q and unknown to every party.
    pub fn sample_random_vector(&mut self, poly_count: usize) -> SharedVector {
        SharedVector(self.streams.each_mut().map(|stream| stream.sample_vector(poly_count)))
    }

    pub async fn open_vectors(
        &mut self,
        step: ProtocolStep,
        vectors: Vec<SharedVector>,
    ) -> Result<Vec<NttVector>, Abort> {
        let shares = [0, 1].map(|n| encode_vectors(vectors.iter().map(|vector| &vector.0[n])));
        let missing_share = self.receive_missing_share(step, shares, None).await?;
        let mut rest = &missing_share[..];
        let sums = vectors.into_iter().map(|SharedVector([mut sum, second])| {
            let bytes = rest.split_off(..sum.encoded_len()).ok_or(Abort(step))?;
            sum += &second;
            sum += &NttVector::from_bytes(bytes).map_err(|_| Abort(step))?;
            Ok(sum)
        });
        sums.collect()
    }
}

fn encode_vectors<'a>(vectors: impl Iterator<Item = &'a NttVector> + Clone) -> SecretBuffer<u8> {
    let mut bytes = SecretBuffer::zero(vectors.clone().map(NttVector::encoded_len).sum());
    let mut rest = &mut bytes[..];
    for vector in vectors {
        let (destination, tail) = rest.split_at_mut(vector.encoded_len());
        vector.encode_into(destination);
        rest = tail;
    }
    bytes
}
