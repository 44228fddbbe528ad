//! Vectors of polynomials in coefficient representation.

use manyseal_secret::SecretBuffer;

use crate::{N, NttVector, field, ntt, simd::vectorised};

pub(crate) type Poly = [i32; N];

pub(crate) type SecretPolys = SecretBuffer<Poly>;

/// Replaces each value `a` of `polys` with `f(a, b)`, where `b` is the corresponding value of `others`.
pub(crate) fn combine_polys(polys: &mut [Poly], others: &[Poly], f: impl Fn(i32, i32) -> i32) {
    assert_eq!(polys.len(), others.len(), "`polys` and `others` must have the same length");
    vectorised!({ combine_slices(polys.as_flattened_mut(), others.as_flattened(), f) });
}

/// Replaces each value `a` of `polys` with `f(a)`.
pub(crate) fn map_polys(polys: &mut [Poly], f: impl Fn(i32) -> i32) {
    vectorised!({ map_slice(polys.as_flattened_mut(), f) });
}

// These loops are separate functions because only a `&mut` parameter tells the compiler that
// `values` does not alias the captures of `f`. Without that guarantee, the loops are not
// vectorised.

#[inline(always)]
fn combine_slices(values: &mut [i32], others: &[i32], f: impl Fn(i32, i32) -> i32) {
    for (a, b) in values.iter_mut().zip(others) {
        *a = f(*a, *b);
    }
}

#[inline(always)]
fn map_slice(values: &mut [i32], f: impl Fn(i32) -> i32) {
    for a in values {
        *a = f(*a);
    }
}

/// A vector of polynomials with coefficients in (−q/2, q/2).
#[derive(Clone, Debug)]
pub struct Vector(pub(crate) SecretPolys);

impl Vector {
    pub fn from_coefficients(polys: &[[i32; N]]) -> Self {
        let mut vector = SecretPolys::zero(polys.len());
        vector.copy_from_slice(polys);
        map_polys(&mut vector, |c| field::reduce_centred(c % field::Q));
        Self(vector)
    }

    pub fn coefficients(&self) -> &[i32] {
        self.0.as_flattened()
    }

    pub fn ntt(mut self) -> NttVector {
        ntt::transform_forward(&mut self.0);
        NttVector(self.0)
    }

    pub fn compute_infinity_norm(&self) -> i32 {
        let coefficients = self.coefficients();
        vectorised!({
            let mut norm = 0;
            for c in coefficients {
                norm = norm.max(c.abs());
            }
            norm
        })
    }
}
