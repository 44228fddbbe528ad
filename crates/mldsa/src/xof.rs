//! SHAKE256, for a single stream or for several streams in parallel.

use keccak::{Backend, BackendClosure, Keccak, ParState1600, State1600};
use manyseal_secret::zeroize_slice;
use shake::{ExtendableOutput, Shake256, Update};

const RATE: usize = 136;

/// Computes FIPS 204's H over the concatenation of `parts`.
pub fn shake256(parts: &[&[u8]], output: &mut [u8]) {
    let mut xof = Shake256::default();
    for part in parts {
        xof.update(part);
    }
    xof.finalize_xof_into(output);
}

/// Five blocks, which cover one polynomial of the nonce.
pub(crate) type XofOutput = [u8; 5 * RATE];

/// Fills `streams[i]` with H(seed ‖ first_index + i), using one SIMD lane for each stream. The
/// `shake` crate has no parallel mode, so this function implements the sponge over the permutation
/// of the `keccak` crate.
pub(crate) fn expand_indexed_streams(seed: &[u8; 64], first_index: u16, streams: &mut [XofOutput]) {
    Keccak::new().with_backend(IndexedStreams { seed, first_index, streams });
}

struct IndexedStreams<'a> {
    seed: &'a [u8; 64],
    first_index: u16,
    streams: &'a mut [XofOutput],
}

impl BackendClosure for IndexedStreams<'_> {
    fn call_once<B: Backend>(self) {
        let mut states = ParState1600::<B>::default();
        let mut index = self.first_index;
        for batch in self.streams.chunks_mut(states.len()) {
            for state in &mut states[..batch.len()] {
                *state = absorb_seed(self.seed, index);
                index = index.wrapping_add(1);
            }
            for block in 0..size_of::<XofOutput>() / RATE {
                match batch.len() {
                    1 => B::get_f1600()(&mut states[0]),
                    _ => B::get_par_f1600()(&mut states),
                }
                for (stream, state) in batch.iter_mut().zip(&states) {
                    let words = stream[block * RATE..][..RATE].as_chunks_mut().0;
                    for (word, lane) in words.iter_mut().zip(state) {
                        *word = lane.to_le_bytes();
                    }
                }
            }
        }
        zeroize_slice(states.as_flattened_mut());
    }
}

/// Returns the state that holds the 66 bytes of `seed` ‖ `index` and SHAKE's padding (FIPS 202,
/// Appendix B.2).
fn absorb_seed(seed: &[u8; 64], index: u16) -> State1600 {
    let mut state = State1600::default();
    for (lane, word) in state.iter_mut().zip(seed.as_chunks().0) {
        *lane = u64::from_le_bytes(*word);
    }
    state[8] = u64::from(index) | 0x1f << 16;
    state[RATE / 8 - 1] = 1 << 63;
    state
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_sequential_shake256_with_parallel_streams() {
        let seed = std::array::from_fn(|i| i as u8);
        for stream_count in 1..=8 {
            let mut streams = vec![[0; 680]; stream_count];
            expand_indexed_streams(&seed, 253, &mut streams);
            for (index, stream) in (253_u16..).zip(streams) {
                let mut expected = [0; 680];
                shake256(&[&seed, &index.to_le_bytes()], &mut expected);
                assert_eq!(stream, expected);
            }
        }
    }
}
