//! High and low bits, and hints (FIPS 204, section 7.4).

use crate::{
    Level, Vector,
    field::{self, Q},
    vector,
};

/// The number of low bits that are dropped from t.
const D: i32 = 13;

/// Splits `t` into (t1, t0) (FIPS 204, Algorithm 35).
pub(crate) fn power2round(t: Vector) -> (Vector, Vector) {
    let mut t1 = t.clone();
    let mut t0 = t;
    vector::map_polys(&mut t1.0, |t| (field::add_q_if_negative(t) + (1 << (D - 1)) - 1) >> D);
    vector::combine_polys(&mut t0.0, &t1.0, |t, t1| field::add_q_if_negative(t) - (t1 << D));
    (t1, t0)
}

/// Computes HighBits (FIPS 204, Algorithm 37) as ⌊(δ·w + (q − 1)/2) / q⌋ mod δ, where δ = (q −
/// 1)/2γ2.
pub(crate) fn high_bits(level: Level, mut w: Vector) -> Vector {
    let delta = level.delta();
    vector::map_polys(&mut w.0, |w| {
        let high = field::divide_by_q(delta * field::add_q_if_negative(w) + Q / 2);
        high & ((high - delta) >> 31)
    });
    w
}

/// Returns w − 2γ2·w1, centred. If `w1` is HighBits(w), this is LowBits (FIPS 204, Algorithm 38).
pub(crate) fn low_bits(level: Level, mut w: Vector, w1: &Vector) -> Vector {
    let alpha = 2 * level.gamma2();
    vector::combine_polys(&mut w.0, &w1.0, |w, w1| field::reduce_centred(w - alpha * w1));
    w
}

/// Returns the encoded hint that recovers `w1` from `approximate`, or `None` if the hint has more
/// than ω set bits (FIPS 204, Algorithms 20 and 39).
pub(crate) fn make_hint(level: Level, approximate: Vector, w1: &Vector) -> Option<Vec<u8>> {
    let mut positions = Vec::new();
    let mut ends = Vec::new();
    for (actual, expected) in high_bits(level, approximate).0.iter().zip(w1.0.iter()) {
        positions.extend((0..actual.len()).filter(|&i| actual[i] != expected[i]).map(|i| i as u8));
        if positions.len() > level.omega() {
            return None;
        }
        ends.push(positions.len() as u8);
    }
    positions.resize(level.omega(), 0);
    Some([positions, ends].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A literal implementation of Decompose (FIPS 204, Algorithm 36).
    fn decompose(r: i32, alpha: i32) -> (i32, i32) {
        let r0 = (r + alpha / 2 - 1) % alpha - (alpha / 2 - 1);
        if r - r0 == Q - 1 { (0, r0 - 1) } else { ((r - r0) / alpha, r0) }
    }

    #[test]
    fn decomposes_every_residue_as_fips_204_specifies() {
        for level in [Level::MlDsa44, Level::MlDsa65] {
            for start in (0..Q).step_by(256) {
                let residues = std::array::from_fn(|i| (start + i as i32) % Q);
                let w = Vector::from_coefficients(&[residues]);
                let w1 = high_bits(level, w.clone());
                let w0 = low_bits(level, w, &w1);
                for (i, r) in residues.into_iter().enumerate() {
                    assert_eq!((w1.0[0][i], w0.0[0][i]), decompose(r, 2 * level.gamma2()));
                }
            }
        }
    }
}
