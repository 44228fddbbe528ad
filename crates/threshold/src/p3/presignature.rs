//! One iteration of FIPS 204's signing loop, on secret-shared values.

use manyseal_circuits::{LANES, Wires, conjunction, interval};
use manyseal_engine::{Abort, Engine, ProtocolStep, SharedVector, SharedWord, Triples};
use manyseal_mldsa::{Challenge, ChallengeInput, FullPublicKey, Level, N, NttVector, Vector};
use manyseal_secret::SecretBuffer;

/// The number of attempts that run in the same rounds. A larger value wastes presignatures, and a
/// smaller value adds rounds.
pub(crate) const PARALLEL_ATTEMPT_COUNT: usize = 5;

#[cfg(test)]
thread_local! {
    /// Overrides FIPS 204's ρ″, and counts the nonces that each position has derived from that
    /// seed.
    pub(crate) static INJECTED_NONCE_SEED: std::cell::Cell<Option<([u8; 64], [usize; 3])>> = Default::default();
}

/// A party's share of the message-independent data of one attempt. A presignature cannot be cloned
/// or serialised, and an attempt consumes it.
pub(crate) struct Presignature {
    y: SharedVector,
    w1: Wires<SharedWord>,
    /// The masks for z and for A·z.
    masks: [SharedVector; 2],
    mask_digits: Wires<SharedWord>,
    triples: Triples,
}

#[cfg(test)]
impl Presignature {
    /// Returns this party's additive shares of y and of the two masks.
    pub(crate) fn clone_shares(&self) -> [[NttVector; 2]; 3] {
        [&self.y, &self.masks[0], &self.masks[1]].map(|vector| vector.0.clone())
    }
}

/// Generates `count` presignatures for `key`, without revealing any secret value.
pub(crate) async fn generate_presignatures(
    engine: &mut Engine,
    key: &FullPublicKey,
    count: usize,
) -> Result<Vec<Presignature>, Abort> {
    let level = key.level();
    let bits = sample_nonce_bits(engine, level, count);
    let ys = subtract_from_constant(
        level.gamma1(),
        engine.convert_to_vectors(&bits, &vec![level.l(); count]).await?,
    );
    let ws = Vec::from_iter(ys.iter().map(|y| y.map(|share| key.multiply_by_a(share))));
    let w1s = engine.compute_high_bits(level, &Vec::from_iter(&ws)).await?;

    let masks = (0..count)
        .map(|_| [level.l(), level.k()].map(|poly_count| engine.sample_random_vector(poly_count)));
    let masks = Vec::from_iter(masks);
    let mask_bits = engine.convert_to_bits(&Vec::from_iter(masks.as_flattened())).await?;
    let digits = interval::DIGITS_CIRCUIT.evaluate_gates(engine, &[&mask_bits]).await?;

    let word_count = digits.word_count() / count;
    let and_count =
        interval::CIRCUIT.count_and_gates() * word_count + conjunction::count_and_words(word_count);
    let mut presignatures = Vec::new();
    let pieces =
        ys.into_iter().zip(w1s.split_evenly(count)).zip(masks).zip(digits.split_evenly(count));
    for (((y, w1), masks), mask_digits) in pieces {
        presignatures.push(Presignature {
            y,
            w1,
            masks,
            mask_digits,
            triples: engine.take_triples(and_count).await?,
        });
    }
    Ok(presignatures)
}

/// Samples the bits of γ1 − y, which is uniform on [0, 2γ1) exactly as in FIPS 204's ExpandMask.
fn sample_nonce_bits(engine: &mut Engine, level: Level, count: usize) -> Wires<SharedWord> {
    let width = level.gamma1().ilog2() as usize + 1;
    #[cfg(test)]
    if let Some((seed, mut drawn_counts)) = INJECTED_NONCE_SEED.get() {
        let attempt_indices =
            drawn_counts[engine.position()]..drawn_counts[engine.position()] + count;
        drawn_counts[engine.position()] = attempt_indices.end;
        INJECTED_NONCE_SEED.set(Some((seed, drawn_counts)));
        let ys = attempt_indices
            .map(|n| manyseal_mldsa::expand_mask(level, &seed, (n * level.l()) as u16));
        let ys = ys.flat_map(|y| y.coefficients().to_vec());
        return Wires::from_values(&Vec::from_iter(ys.map(|y| level.gamma1() - y)), width)
            .map(SharedWord::from);
    }
    engine.sample_random_wires(width, count * level.l() * N / LANES)
}

/// Replaces each coefficient x of `vectors` with `constant` − x.
pub(super) fn subtract_from_constant(
    constant: i32,
    vectors: Vec<SharedVector>,
) -> Vec<SharedVector> {
    let subtract = |vector: SharedVector| {
        let constants = Vector::from_coefficients(&vec![[constant; N]; vector.0[0].poly_count()]);
        let mut difference = SharedVector::from_public(constants.ntt());
        difference -= &vector;
        difference
    };
    vectors.into_iter().map(subtract).collect()
}

/// Consumes `presignatures` for one message, and returns the first signature that FIPS 204 accepts,
/// because choosing among accepted attempts would bias the signature. If `may_release` fails, no
/// party can open a signature.
pub(crate) async fn run_signing_attempts<E: From<Abort>>(
    engine: &mut Engine,
    key: &FullPublicKey,
    input: ChallengeInput<'_>,
    s1: &SharedVector,
    presignatures: Vec<Presignature>,
    may_release: impl Fn() -> Result<(), E>,
) -> Result<Option<Vec<u8>>, E> {
    let level = key.level();
    let w1s =
        Wires::concat(&Vec::from_iter(presignatures.iter().map(|presignature| &presignature.w1)));
    let w1s =
        Wires::new(w1s.word_count(), engine.open_words(ProtocolStep::W1, w1s.as_words()).await?)
            .to_values();
    let w1s = w1s.as_chunks().0.chunks(level.k()).map(Vector::from_coefficients);
    let digits = Wires::concat(&Vec::from_iter(
        presignatures.iter().map(|presignature| &presignature.mask_digits),
    ));

    let mut responses = Vec::new();
    let mut masked = Vec::new();
    for (presignature, w1) in presignatures.into_iter().zip(w1s) {
        let mut z = presignature.y;
        let [mut masked_z, mut masked_a_z] = presignature.masks;
        let challenge = Challenge::derive(level, input, &w1);
        z.apply_linear_map(s1, |y, s1| challenge.add_product(y, s1));
        masked_z += &z;
        // A·z is computed from z, not from w, so a wrong share fails the r0 check and its z is
        // never opened.
        masked_a_z += &z.map(|share| key.multiply_by_a(share));
        masked.extend([masked_z, masked_a_z]);
        responses.push(CandidateResponse { w1, challenge, z });
        engine.add_triples(presignature.triples);
    }
    let [from, until] = compute_mask_intervals(
        key,
        &responses,
        engine.open_vectors(ProtocolStep::Masked, masked).await?,
    );

    let is_small = interval::CIRCUIT.evaluate_gates(engine, &[&digits, &from, &until]).await?;
    let accepted =
        conjunction::evaluate_groups(engine, is_small.as_words(), responses.len()).await?;
    // The other parties cannot open any z before they have this party's share of the accept bits.
    may_release()?;
    let accepted = engine.open_words(ProtocolStep::Accept, &accepted).await?;

    for (response, _) in responses.into_iter().zip(accepted.iter()).filter(|(_, bit)| **bit == 1) {
        let z = engine.open_vectors(ProtocolStep::Z, vec![response.z]).await?.remove(0);
        if let Some(signature) = key.finalize_signature(&response.w1, &response.challenge, z) {
            return Ok(Some(signature));
        }
    }
    Ok(None)
}

struct CandidateResponse {
    w1: Vector,
    challenge: Challenge,
    z: SharedVector,
}

/// Returns, for each coefficient of each z and r0, the interval of mask values for which the
/// coefficient is within its bound.
fn compute_mask_intervals(
    key: &FullPublicKey,
    responses: &[CandidateResponse],
    masked: Vec<NttVector>,
) -> [Wires<SharedWord>; 2] {
    let level = key.level();
    let masked = masked.into_iter().enumerate().map(|(n, masked)| match &responses[n / 2] {
        _ if n % 2 == 0 => (masked.inverse_ntt(), level.z_bound()),
        CandidateResponse { w1, challenge, .. } => {
            (key.compute_r0(masked, challenge, w1), level.r0_bound())
        }
    });
    let ends =
        masked.map(|(masked, bound)| interval::compute_endpoints(masked.coefficients(), bound));
    let ends = Vec::from_iter(ends);
    [0, 1].map(|n| {
        let all = SecretBuffer::concat(ends.iter().map(|ends| &ends[n][..]));
        Wires::from_values(&all, interval::ENDPOINT_BITS).map(SharedWord::from)
    })
}
