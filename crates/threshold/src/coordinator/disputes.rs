//! Pairs of members that failed to agree on a pairwise seed.
//!
//! Either member of a pair may be faulty, so neither can be excluded. Two honest members never
//! disagree, so a dispute-free set of T members exists if T members are honest, and a faulty member
//! can abort a set only once for each peer.

use std::collections::BTreeSet;

use manyseal_charter::Participant;
use manyseal_identity::Fingerprint;

#[derive(Default)]
pub(super) struct DisputeGraph(pub(super) BTreeSet<(Fingerprint, Fingerprint)>);

impl DisputeGraph {
    /// Selects `count` of at most 64 `participants` with no dispute between any two, preferring
    /// earlier ones.
    pub(super) fn select_undisputed_signers(
        &self,
        participants: &[Participant],
        count: usize,
    ) -> Option<Vec<Participant>> {
        let is_disputed = |a: &Participant, b: &Participant| {
            self.0.contains(&(a.key, b.key)) || self.0.contains(&(b.key, a.key))
        };
        let compute_adjacency =
            |a| participants.iter().rfold(0, |bits, b| bits << 1 | u64::from(is_disputed(a, b)));
        let adjacency: Vec<u64> = participants.iter().map(compute_adjacency).collect();
        let all_candidates = participants.iter().fold(0, |bits, _| bits << 1 | 1);
        Some(
            iter_set_bits(find_independent_set(&adjacency, all_candidates, count)?)
                .map(|n| participants[n])
                .collect(),
        )
    }
}

fn iter_set_bits(set: u64) -> impl Iterator<Item = usize> {
    (0..64).filter(move |n| set >> n & 1 == 1)
}

/// Returns a bit set of `count` non-adjacent `candidates`. The search is exact, because faulty
/// members could make a greedy search fail repeatedly.
fn find_independent_set(adjacency: &[u64], candidates: u64, count: usize) -> Option<u64> {
    if count == 0 {
        return Some(0);
    }
    if (candidates.count_ones() as usize) < count {
        return None;
    }
    let degree = |n: &usize| (adjacency[*n] & candidates).count_ones();
    let search_including = |n: usize| {
        Some(
            find_independent_set(adjacency, candidates & !adjacency[n] & !(1 << n), count - 1)?
                | 1 << n,
        )
    };
    let search_excluding =
        |n: usize| find_independent_set(adjacency, candidates & !(1 << n), count);
    // A vertex of degree 0 or 1 can always replace its neighbour in a solution.
    if let Some(n) = iter_set_bits(candidates).find(|n| degree(n) <= 1) {
        return search_including(n);
    }
    let n = iter_set_bits(candidates).max_by_key(degree)?;
    // If every vertex has degree 2, the graph consists of cycles, and any one vertex can be
    // omitted.
    search_excluding(n).or_else(|| if degree(&n) > 2 { search_including(n) } else { None })
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    #[test]
    fn matches_brute_force_independent_set_search() {
        let mut rng = StdRng::seed_from_u64(1);
        for _ in 0..300 {
            let mut adjacency = [0_u64; 10];
            for _ in 0..rng.random_range(0..30) {
                let a = rng.random_range(0..10);
                let step = rng.random_range(1..10);
                adjacency[a] |= 1 << ((a + step) % 10);
                adjacency[(a + step) % 10] |= 1 << a;
            }
            let is_independent = |set: &u64| iter_set_bits(*set).all(|n| adjacency[n] & set == 0);
            let largest = (0..1024).filter(is_independent).map(u64::count_ones).max().unwrap();
            let found = find_independent_set(&adjacency, 1023, largest as usize).unwrap();
            assert!(is_independent(&found) && found.count_ones() == largest);
            assert_eq!(find_independent_set(&adjacency, 1023, largest as usize + 1), None);
        }
    }
}
