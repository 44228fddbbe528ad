//! Compares each circuit with plaintext arithmetic.

use std::convert::Infallible;

use futures_util::FutureExt;
use manyseal_circuits::*;
use manyseal_mldsa::{Level, field::Q};
use manyseal_secret::SecretBuffer;
use rand::{RngExt, SeedableRng, rngs::StdRng};

#[derive(Default)]
struct PlaintextMultiplier {
    and_count: usize,
}

impl Multiplier for PlaintextMultiplier {
    type Word = u64;
    type Error = Infallible;

    async fn multiply_words(
        &mut self,
        x: &[u64],
        y: &[u64],
    ) -> Result<SecretBuffer<u64>, Infallible> {
        self.and_count += x.len();
        Ok(SecretBuffer::from_exact_iter(x.iter().zip(y).map(|(x, y)| x & y)))
    }
}

fn build_wires(values: impl Iterator<Item = i32>, width: usize) -> Wires<u64> {
    let mut values = Vec::from_iter(values);
    values.resize(values.len().next_multiple_of(LANES), 0);
    Wires::from_values(&values, width)
}

fn evaluate_circuit(circuit: &Circuit, inputs: &[&Wires<u64>]) -> Wires<u64> {
    let mut multiplier = PlaintextMultiplier::default();
    let Ok(outputs) = circuit.evaluate_gates(&mut multiplier, inputs).now_or_never().unwrap();
    assert_eq!(multiplier.and_count, circuit.count_and_gates() * outputs.word_count());
    outputs
}

/// Returns the residues within 1 of zero, q/2, each power of two, and q minus each power of two.
fn list_edge_values() -> Vec<i32> {
    let powers = (0..23).flat_map(|n| [1 << n, Q - (1 << n)]).chain([0, Q / 2]);
    powers.flat_map(|x| [x - 1, x, x + 1]).map(|x| x.rem_euclid(Q)).collect()
}

#[test]
fn slices_each_bit_into_its_wire_and_lane() {
    let mut rng = StdRng::seed_from_u64(1);
    let values = Vec::from_iter((0..3 * LANES).map(|_| rng.random_range(0..1 << 29)));
    let wires = Wires::from_values(&values, 29);
    for (bit, wire) in wires.iter().enumerate() {
        for (n, value) in values.iter().enumerate() {
            assert_eq!((wire[n / LANES] >> (n % LANES) & 1) as i32, value >> bit & 1);
        }
    }
    assert_eq!(*wires.zero_extend(31).to_values(), *values);
    let pieces = Vec::from_iter(wires.split_evenly(3));
    assert_eq!(*pieces[1].to_values(), values[LANES..2 * LANES]);
    assert_eq!(*Wires::concat(&Vec::from_iter(&pieces)).to_values(), *values);
}

#[test]
fn sums_mod_q_for_edge_summands_and_partial_sums() {
    let edge_values = list_edge_values();
    let mut rng = StdRng::seed_from_u64(2);
    let mut cases = Vec::new();
    for &a in &edge_values {
        for &b in &edge_values {
            cases.extend(edge_values.iter().map(|&c| [a, b, c]));
            let first = rng.random_range(0..Q);
            cases.push([first, a - first, b - a].map(|x| x.rem_euclid(Q)));
        }
    }
    let inputs = [0, 1, 2]
        .map(|n| build_wires(cases.iter().map(|case| sum::encode_summand(n, case[n])), Q_BITS));
    for (case, sum) in
        cases.iter().zip(evaluate_circuit(&sum::CIRCUIT, &inputs.each_ref()).to_values().iter())
    {
        assert_eq!(*sum, case.iter().sum::<i32>() % Q, "{case:?}");
    }
}

/// A literal implementation of the high part of Decompose (FIPS 204, Algorithm 36).
fn high_bits(r: i32, alpha: i32) -> i32 {
    let r0 = (r + alpha / 2 - 1) % alpha - (alpha / 2 - 1);
    if r - r0 == Q - 1 { 0 } else { (r - r0) / alpha }
}

#[test]
fn matches_fips_204_high_bits_for_all_residues_and_boundary_splits() {
    let edge_values = list_edge_values();
    let mut rng = StdRng::seed_from_u64(3);
    for level in [Level::MlDsa44, Level::MlDsa65] {
        let alpha = 2 * level.gamma2();
        let check_splits = |splits: Vec<[i32; 3]>| {
            let to_shares = |[w, b, c]: [i32; 3]| [(w - b - c).rem_euclid(Q), b, c];
            let inputs = [0, 1, 2].map(|n| {
                let divided =
                    splits.iter().map(|&s| high_bits::divide_share(level, n, to_shares(s)[n]));
                build_wires(divided, high_bits::get_input_width(level))
            });
            let actual =
                evaluate_circuit(high_bits::get_circuit(level), &inputs.each_ref()).to_values();
            for (split, actual) in splits.iter().zip(actual.iter()) {
                assert_eq!(*actual, high_bits(split[0], alpha), "{level} {split:?}");
            }
        };
        for start in (0..Q).step_by(1 << 16) {
            let mut split = |w| [w, rng.random_range(0..Q), rng.random_range(0..Q)];
            check_splits((start..Q.min(start + (1 << 16))).map(&mut split).collect());
        }
        let boundaries = (0..level.delta()).map(|n| n * alpha + alpha / 2).chain([Q - 1]);
        for w in boundaries.flat_map(|w| [w - 1, w, (w + 1) % Q]) {
            check_splits(
                edge_values
                    .iter()
                    .flat_map(|&b| edge_values.iter().map(move |&c| [w, b, c]))
                    .collect(),
            );
        }
    }
}

#[test]
fn accepts_exactly_values_below_bound_for_any_mask() {
    let mut rng = StdRng::seed_from_u64(4);
    for bound in Level::ALL.into_iter().flat_map(|level| [level.z_bound(), level.r0_bound()]) {
        let list_neighbours = |x: i32| (x - 9..=x + 9).map(|x| x.rem_euclid(Q));
        let mut masks = list_edge_values();
        masks.extend([bound, -bound, 2 * bound, -2 * bound].into_iter().flat_map(list_neighbours));
        masks.extend((0..300).map(|_| rng.random_range(0..Q)));
        let mut secrets = Vec::from_iter([bound, -bound].into_iter().flat_map(list_neighbours));
        secrets.extend(list_edge_values().into_iter().flat_map(|x| [x, x + bound, x - bound]));
        let cases = masks.iter().flat_map(|&m| secrets.iter().map(move |x| (x.rem_euclid(Q), m)));
        let cases = Vec::from_iter(cases);

        let digits = evaluate_circuit(
            &interval::DIGITS_CIRCUIT,
            &[&build_wires(cases.iter().map(|case| case.1), Q_BITS)],
        );
        let masked = Vec::from_iter(cases.iter().map(|(x, m)| (x + m + Q / 2) % Q - Q / 2));
        let [start, stop] = interval::compute_endpoints(&masked, bound)
            .map(|end| build_wires(end.into_iter(), interval::ENDPOINT_BITS));
        let actual = evaluate_circuit(&interval::CIRCUIT, &[&digits, &start, &stop]).to_values();
        for (&(x, mask), actual) in cases.iter().zip(actual.iter()) {
            assert_eq!(*actual == 1, x.min(Q - x) < bound, "{x} under {mask}, against {bound}");
        }
    }
}

#[test]
fn rejects_exactly_candidates_above_twice_eta() {
    for level in Level::ALL {
        let candidates = 0..1 << candidate::get_input_width(level);
        let actual = evaluate_circuit(
            &candidate::build_circuit(level),
            &[&build_wires(candidates.clone(), candidate::get_input_width(level))],
        );
        let accepted = candidates.filter(|&value| actual.to_values()[value as usize] == 0);
        assert!(accepted.eq(0..=2 * level.eta()));
    }
}

#[test]
fn clears_group_conjunction_for_any_single_zero_bit() {
    for word_count in [32, 44, 60] {
        let lane_count = word_count * LANES;
        let mut bits = vec![u64::MAX; (lane_count + 1) * word_count];
        (0..lane_count)
            .for_each(|lane| bits[lane * word_count + lane / LANES] ^= 1 << (lane % LANES));
        let mut multiplier = PlaintextMultiplier::default();
        let Ok(actual) = conjunction::evaluate_groups(&mut multiplier, &bits, lane_count + 1)
            .now_or_never()
            .unwrap();
        assert_eq!(*actual, *[vec![0; lane_count], vec![1]].concat());
        assert_eq!(
            multiplier.and_count,
            conjunction::count_and_words(word_count) * (lane_count + 1)
        );
    }
}

/// `docs/committee.md` quotes these gate counts and depths.
#[test]
fn matches_documented_gate_counts_and_depths() {
    let high_bits = [Level::MlDsa65, Level::MlDsa44].map(high_bits::get_circuit);
    let circuits =
        [&*sum::CIRCUIT, high_bits[0], high_bits[1], &interval::DIGITS_CIRCUIT, &interval::CIRCUIT];
    let sizes = circuits.map(|circuit| (circuit.count_and_gates(), circuit.get_and_depth()));
    assert_eq!(sizes, [(77, 68), (87, 28), (107, 40), (29, 2), (22, 3)]);
}
