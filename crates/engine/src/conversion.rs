//! Conversions between shared bits and shared vectors mod q.
//!
//! An additive share mod q becomes a circuit input without communication: its two holders use its
//! bits as the share with the same index in an XOR sharing whose other two shares are zero.

use manyseal_circuits::{LANES, Q_BITS, Wires, high_bits, sum};
use manyseal_mldsa::{Level, N, Vector, field};
use manyseal_secret::SecretBuffer;

use crate::{Abort, Engine, Neighbour, ProtocolStep, SharedVector, SharedWord};

impl Engine {
    /// Returns the shared bits of all coefficients of `vectors`, reduced to [0, q).
    pub async fn convert_to_bits(
        &mut self,
        vectors: &[&SharedVector],
    ) -> Result<Wires<SharedWord>, Abort> {
        let shares = self.decompose_shares(vectors, Q_BITS, sum::encode_summand);
        sum::CIRCUIT.evaluate_gates(self, &shares.each_ref()).await
    }

    /// Returns FIPS 204's HighBits of all coefficients of `vectors`, as shared bits.
    pub async fn compute_high_bits(
        &mut self,
        level: Level,
        vectors: &[&SharedVector],
    ) -> Result<Wires<SharedWord>, Abort> {
        let divided = |share_index, x| high_bits::divide_share(level, share_index, x);
        let shares = self.decompose_shares(vectors, high_bits::get_input_width(level), divided);
        high_bits::get_circuit(level).evaluate_gates(self, &shares.each_ref()).await
    }

    /// Converts the integers in `bits`, which must be below q, to the coefficients of shared
    /// vectors with `poly_counts` polynomials each.
    ///
    /// Shares 1 and 2 are sampled, and share 0 is computed and opened to its two holders. Each
    /// holder lacks one of the sampled shares, so it learns nothing. The third party knows both
    /// sampled shares, and does not receive share 0.
    pub async fn convert_to_vectors(
        &mut self,
        bits: &Wires<SharedWord>,
        poly_counts: &[usize],
    ) -> Result<Vec<SharedVector>, Abort> {
        assert_eq!(
            bits.word_count() * LANES,
            poly_counts.iter().sum::<usize>() * N,
            "`poly_counts` does not match the size of `bits`"
        );
        let mut vectors = Vec::from_iter(
            poly_counts.iter().map(|&poly_count| self.sample_random_vector(poly_count)),
        );
        let negated =
            |share_index, x: i32| sum::encode_summand(share_index, field::add_q_if_negative(-x));
        let [_, one, two] = self.decompose_shares(&Vec::from_iter(&vectors), Q_BITS, negated);
        let zeroth =
            sum::CIRCUIT.evaluate_gates(self, &[&bits.zero_extend(Q_BITS), &one, &two]).await?;
        let opened =
            self.open_words_except(ProtocolStep::Conversion, zeroth.as_words(), Some(1)).await?;

        if let Some(local_index) =
            self.get_share_indices().iter().position(|&share_index| share_index == 0)
        {
            let values = Wires::new(bits.word_count(), opened).to_values();
            let mut polynomials = values.as_chunks().0;
            for (vector, &poly_count) in vectors.iter_mut().zip(poly_counts) {
                let (coefficients, rest) = polynomials.split_at(poly_count);
                vector.0[local_index] = Vector::from_coefficients(coefficients).ntt();
                polynomials = rest;
            }
        }
        Ok(vectors)
    }

    /// Returns the indices of this party's two additive shares.
    fn get_share_indices(&self) -> [usize; 2] {
        [self.position, Neighbour::Next.get_position(self.position)]
    }

    /// Returns, for each additive share, the shared bits of `prepare(share_index, coefficient)`
    /// over all coefficients of `vectors`.
    fn decompose_shares(
        &self,
        vectors: &[&SharedVector],
        width: usize,
        prepare: impl Fn(usize, i32) -> i32,
    ) -> [Wires<SharedWord>; 3] {
        let share_indices = self.get_share_indices();
        let [first, second] = [0, 1].map(|n| {
            let shares =
                Vec::from_iter(vectors.iter().map(|vector| vector.0[n].clone().inverse_ntt()));
            let mut values = SecretBuffer::concat(shares.iter().map(Vector::coefficients));
            values
                .iter_mut()
                .for_each(|x| *x = prepare(share_indices[n], field::add_q_if_negative(*x)));
            Wires::from_values(&values, width)
        });
        let zero = first.map(|_| 0);
        let select_bits = |is_held, bits| if is_held { bits } else { &zero };
        [0, 1, 2].map(|share_index| {
            SharedWord::from_share_wires([
                select_bits(share_index == share_indices[0], &first),
                select_bits(share_index == share_indices[1], &second),
            ])
        })
    }
}
