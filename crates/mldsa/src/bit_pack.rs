//! Fixed-width packing of coefficients (FIPS 204, Algorithms 16 to 19). Every width in use is even,
//! so four coefficients fill whole bytes.

use crate::{Level, Vector, vector::Poly};

/// Appends `f(coefficient)` to `output` for each coefficient, packed in `BITS` bits.
pub(crate) fn pack_coefficients<const BITS: usize>(
    vector: &Vector,
    f: impl Fn(i32) -> i32,
    output: &mut Vec<u8>,
) {
    let groups = vector.coefficients().as_chunks::<4>().0;
    let start = output.len();
    output.resize(start + groups.len() * BITS / 2, 0);
    for (group, bytes) in groups.iter().zip(output[start..].chunks_exact_mut(BITS / 2)) {
        let [a, b, c, d] = group.map(|c| u64::from(f(c) as u32));
        let word = u128::from(a | b << BITS) | u128::from(c | d << BITS) << (2 * BITS);
        bytes.copy_from_slice(&word.to_le_bytes()[..BITS / 2]);
    }
}

/// Returns w1Encode(`w1`) (FIPS 204, Algorithm 28).
pub(crate) fn pack_w1(level: Level, w1: &Vector) -> Vec<u8> {
    let mut output = Vec::new();
    match level {
        Level::MlDsa44 => pack_coefficients::<6>(w1, |c| c, &mut output),
        Level::MlDsa65 | Level::MlDsa87 => pack_coefficients::<4>(w1, |c| c, &mut output),
    }
    output
}

/// Appends BitPack(z, γ1 − 1, γ1) to `output`.
pub(crate) fn pack_z(level: Level, z: &Vector, output: &mut Vec<u8>) {
    let gamma1 = level.gamma1();
    match level {
        Level::MlDsa44 => pack_coefficients::<18>(z, |c| gamma1 - c, output),
        Level::MlDsa65 | Level::MlDsa87 => pack_coefficients::<20>(z, |c| gamma1 - c, output),
    }
}

/// Writes BitUnpack(bytes, γ1 − 1, γ1) to `y`. The loop reads whole 32-bit words, so `bytes` is
/// longer than the packed data.
pub(crate) fn unpack_y(level: Level, bytes: &[u8; 680], y: &mut Poly) {
    fn unpack_coefficients<const BITS: usize>(bytes: &[u8; 680], y: &mut Poly) {
        for (n, group) in y.as_chunks_mut::<4>().0.iter_mut().enumerate() {
            for (i, c) in group.iter_mut().enumerate() {
                let offset = n * (BITS / 2) + i * BITS / 8;
                let word = i32::from_le_bytes(std::array::from_fn(|byte| bytes[offset + byte]));
                *c = (1 << (BITS - 1)) - ((word >> (i * BITS % 8)) & ((1 << BITS) - 1));
            }
        }
    }
    match level {
        Level::MlDsa44 => unpack_coefficients::<18>(bytes, y),
        Level::MlDsa65 | Level::MlDsa87 => unpack_coefficients::<20>(bytes, y),
    }
}
