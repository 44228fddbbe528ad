//! The Merkle tree of RFC 6962. Each entry is stored with its leaf hash, followed by the hashes of
//! the subtrees that it completes.

use std::{cell::RefCell, collections::HashMap};

use manyseal_charter::Checkpoint;
use manyseal_identity::Digest;
use tlog_tiles::{
    Hash, HashReader, check_record, check_tree, record_hash, split_stored_hash_index,
    stored_hash_index,
};

/// A subset of a Merkle tree's hashes. A method that needs a missing hash returns `None`.
#[derive(Default)]
pub struct PartialMerkleTree {
    hashes: HashMap<u64, Hash>,
    requested_indices: RefCell<Vec<u64>>,
}

impl HashReader for PartialMerkleTree {
    fn read_hashes(&self, indices: &[u64]) -> Result<Vec<Hash>, tlog_tiles::Error> {
        self.requested_indices.borrow_mut().extend(indices);
        indices
            .iter()
            .map(|hash_index| {
                self.hashes.get(hash_index).copied().ok_or(tlog_tiles::Error::IndexesNotInTree)
            })
            .collect()
    }
}

impl PartialMerkleTree {
    /// Returns the indices of the entries whose stored hashes `compute` reads.
    pub fn list_required_entries<T>(compute: impl Fn(&Self) -> T) -> Vec<u64> {
        let nodes = Self::default();
        compute(&nodes);
        let indices = nodes.requested_indices.into_inner().into_iter().map(split_stored_hash_index);
        indices.map(|(level, n)| ((n + 1) << level) - 1).collect()
    }

    pub fn insert_stored_hashes(&mut self, index: u64, stored: &[u8]) {
        self.hashes.extend(
            (stored_hash_index(0, index)..).zip(stored.as_chunks().0.iter().copied().map(Hash)),
        );
    }

    /// Appends `entry` at `index`, and returns the hashes to store with it. The tree retains only
    /// the hashes that the next entry and the root need.
    pub fn append_entry(&mut self, index: u64, entry: &[u8]) -> Option<Vec<u8>> {
        self.requested_indices.get_mut().clear();
        let hashes = tlog_tiles::stored_hashes(index, entry, self).ok()?;
        for hash_index in self.requested_indices.get_mut().drain(..) {
            self.hashes.remove(&hash_index);
        }
        self.hashes.insert(stored_hash_index(0, index) + hashes.len() as u64 - 1, *hashes.last()?);
        Some(hashes.iter().flat_map(|hash| hash.0).collect())
    }

    pub fn compute_checkpoint(&self, size: u64) -> Option<Checkpoint> {
        Some(Checkpoint { size, root: Digest(tlog_tiles::tree_hash(size, self).ok()?.0) })
    }

    pub fn prove_inclusion(&self, index: u64, size: u64) -> Option<Vec<Digest>> {
        tlog_tiles::prove_record(size, index, self).ok().map(to_digests)
    }

    pub fn prove_consistency(&self, old_size: u64, new_size: u64) -> Option<Vec<Digest>> {
        tlog_tiles::prove_tree(new_size, old_size, self).ok().map(to_digests)
    }
}

pub fn verify_inclusion(log: Checkpoint, index: u64, entry: &[u8], proof: &[Digest]) -> bool {
    check_record(&to_tlog_hashes(proof), log.size, Hash(log.root.0), index, record_hash(entry))
        .is_ok()
}

/// Returns true if `proof` shows that the log at `old` is a prefix of the log at `new`.
pub fn verify_consistency(old: Checkpoint, new: Checkpoint, proof: &[Digest]) -> bool {
    check_tree(&to_tlog_hashes(proof), new.size, Hash(new.root.0), old.size, Hash(old.root.0))
        .is_ok()
}

fn to_digests(proof: Vec<Hash>) -> Vec<Digest> {
    proof.into_iter().map(|hash| Digest(hash.0)).collect()
}

fn to_tlog_hashes(proof: &[Digest]) -> Vec<Hash> {
    proof.iter().map(|digest| Hash(digest.0)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn proves_inclusion_and_consistency_from_stored_hashes_only() {
        let mut tree = PartialMerkleTree::default();
        let mut stored = Vec::new();
        let mut checkpoints = Vec::new();
        for n in 0..40 {
            stored.push(tree.append_entry(n, &[n as u8]).unwrap());
            checkpoints.push(tree.compute_checkpoint(n + 1).unwrap());
            assert_eq!(tree.hashes.len() as u32, (n + 1).count_ones());
        }
        assert_eq!(checkpoints[0].root, Digest::compute(&[0, 0]));
        let compute_proof = |compute: &dyn Fn(&PartialMerkleTree) -> Option<Vec<Digest>>| {
            let mut nodes = PartialMerkleTree::default();
            for index in PartialMerkleTree::list_required_entries(compute) {
                nodes.insert_stored_hashes(index, &stored[index as usize]);
            }
            compute(&nodes).unwrap()
        };
        for (new, old) in checkpoints
            .iter()
            .flat_map(|&new| checkpoints[..new.size as usize].iter().map(move |&old| (new, old)))
        {
            let index = old.size - 1;
            let forked = Checkpoint { root: Digest([1; 32]), ..old };
            let proof = compute_proof(&|nodes| nodes.prove_inclusion(index, new.size));
            assert!(
                verify_inclusion(new, index, &[index as u8], &proof)
                    && !verify_inclusion(new, index, b"other", &proof)
            );
            let proof = compute_proof(&|nodes| nodes.prove_consistency(old.size, new.size));
            assert!(
                verify_consistency(old, new, &proof) && !verify_consistency(forked, new, &proof)
            );
            assert_eq!(verify_consistency(new, old, &proof), old == new);
            assert!(!verify_consistency(old, Checkpoint { size: u64::MAX, ..new }, &proof));
        }
    }
}
