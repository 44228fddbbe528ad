//! FIPS 204's samplers.

use manyseal_secret::zeroize_slice;
use shake::{ExtendableOutput, Shake128, Shake256, Update, XofReader};

use crate::{
    Level, N, NttVector, Vector, bit_pack,
    field::Q,
    vector::{Poly, SecretPolys},
    xof,
};

/// Samples one row of Â (FIPS 204, Algorithms 30 and 32).
pub(crate) fn sample_matrix_row(level: Level, rho: &[u8; 32], row: u8) -> NttVector {
    let mut polys = SecretPolys::zero(level.l());
    for (column, poly) in (0..).zip(polys.iter_mut()) {
        let mut xof = Shake128::default().chain(rho).chain([column, row]).finalize_xof();
        let mut block = [0; 168];
        let mut filled_count = 0;
        while filled_count < N {
            xof.read(&mut block);
            for &[a, b, c] in block.as_chunks().0 {
                let candidate = i32::from_le_bytes([a, b, c & 0x7f, 0]);
                if candidate < Q && filled_count < N {
                    poly[filled_count] = candidate;
                    filled_count += 1;
                }
            }
        }
    }
    NttVector(polys)
}

/// Samples `poly_count` polynomials of s1 ‖ s2, starting at `first_index` (FIPS 204, Algorithms 31
/// and 33).
pub(crate) fn sample_short_vector(
    level: Level,
    seed: &[u8],
    first_index: usize,
    poly_count: usize,
) -> Vector {
    let eta = level.eta();
    let candidate_count = if eta == 2 { 15 } else { 9 };
    let mut polys = SecretPolys::zero(poly_count);
    for (poly_index, poly) in (first_index as u16..).zip(polys.iter_mut()) {
        let mut xof =
            Shake256::default().chain(seed).chain(poly_index.to_le_bytes()).finalize_xof();
        let mut filled_count = 0;
        while filled_count < N {
            let byte = i32::from(read_byte(&mut xof));
            for nibble in [byte & 15, byte >> 4] {
                // Declassified: a value that is discarded.
                if nibble < candidate_count && filled_count < N {
                    // Computes `nibble` mod 5 without a division.
                    let value = if eta == 2 { nibble - 5 * ((nibble * 13) >> 6) } else { nibble };
                    poly[filled_count] = eta - value;
                    filled_count += 1;
                }
            }
        }
    }
    Vector(polys)
}

/// Samples the nonce y (FIPS 204, Algorithm 34).
pub fn expand_mask(level: Level, seed: &[u8; 64], kappa: u16) -> Vector {
    let mut streams = vec![[0; size_of::<xof::XofOutput>()]; level.l()];
    xof::expand_indexed_streams(seed, kappa, &mut streams);
    let mut y = SecretPolys::zero(level.l());
    for (poly, stream) in y.iter_mut().zip(&streams) {
        bit_pack::unpack_y(level, stream, poly);
    }
    zeroize_slice(streams.as_flattened_mut());
    Vector(y)
}

/// Samples the challenge c, multiplied by `scale` (FIPS 204, Algorithm 29).
pub(crate) fn sample_in_ball(level: Level, seed: &[u8], scale: i32) -> Poly {
    let mut xof = Shake256::default().chain(seed).finalize_xof();
    let mut block = [0; 136];
    xof.read(&mut block);
    let mut signs = u64::from_le_bytes(std::array::from_fn(|i| block[i]));
    let mut bytes = block[8..].iter().copied();
    let mut c = [0; N];
    let mut i = N - level.tau();
    while i < N {
        let j = usize::from(bytes.next().unwrap_or_else(|| read_byte(&mut xof)));
        if j <= i {
            c[i] = c[j];
            c[j] = scale * (1 - 2 * (signs & 1) as i32);
            signs >>= 1;
            i += 1;
        }
    }
    c
}

fn read_byte(xof: &mut impl XofReader) -> u8 {
    let mut byte = [0];
    xof.read(&mut byte);
    byte[0]
}
