//! Collects the signers' seeds and seed hashes while a signing set opens.

use manyseal_charter::Refusal;
use manyseal_identity::Digest;

use super::{ExclusionReason, set::SetAbort};
use crate::{Seed, p1::SigningSet, replies::ReplyCollector};

pub(super) struct SeedExchange {
    mask_seeds: ReplyCollector<Result<Seed, Refusal>>,
    /// The hash that signer i reports for its seed with signer j, at index i·T + j. The diagonal
    /// entries are initialized in advance.
    hashes: ReplyCollector<Option<Digest>>,
    signer_count: usize,
}

/// The seeds and seed hashes that the signers of an open set have committed to.
pub(super) struct CommittedSeeds {
    /// The seed that each signer shares with the enclave, indexed by position.
    pub(super) mask_seeds: Vec<Seed>,
    hashes: Vec<Option<Digest>>,
}

impl SeedExchange {
    pub(super) fn new(signer_count: usize) -> Self {
        let mut hashes = ReplyCollector::new(signer_count * signer_count);
        for position in 0..signer_count {
            hashes.insert(position * signer_count + position, None);
        }
        Self { mask_seeds: ReplyCollector::new(signer_count), hashes, signer_count }
    }

    pub(super) fn store_mask_seed(&mut self, position: usize, seed: Result<Seed, Refusal>) {
        self.mask_seeds.insert(position, seed);
    }

    pub(super) fn store_pair_hash(&mut self, position: usize, peer: usize, hash: Digest) {
        if peer < self.signer_count {
            self.hashes.insert(position * self.signer_count + peer, Some(hash));
        }
    }

    /// Returns the seeds or the reason for the failure, or `None` while replies are outstanding.
    pub(super) fn take_outcome(
        &mut self,
        set: &SigningSet,
    ) -> Option<Result<CommittedSeeds, SetAbort>> {
        if self.mask_seeds.iter_missing_positions().next().is_some() {
            return None;
        }
        let has_refusal =
            (0..self.signer_count).any(|i| matches!(self.mask_seeds.get(i), Some(Err(_))));
        if !has_refusal && self.hashes.iter_missing_positions().next().is_some() {
            return None;
        }
        let abort = self.diagnose_failure(set);
        if has_refusal || !abort.disputes.is_empty() {
            return Some(Err(abort));
        }
        let mask_seeds = self.mask_seeds.take_all()?.into_iter().flatten().collect();
        Some(Ok(CommittedSeeds { mask_seeds, hashes: self.hashes.take_all()? }))
    }

    /// Returns the signers that have not joined or, if all have joined, each pair whose hashes are
    /// missing or different.
    pub(super) fn diagnose_failure(&self, set: &SigningSet) -> SetAbort {
        let mut abort = SetAbort::default();
        for (i, participant) in set.signers.iter().enumerate() {
            let exclusion_reason = match self.mask_seeds.get(i) {
                Some(Ok(_)) => continue,
                Some(Err(refusal)) => ExclusionReason::Refused(*refusal),
                None => ExclusionReason::Unavailable,
            };
            abort.exclusions.insert(participant.key, exclusion_reason);
        }
        if abort.exclusions.is_empty() {
            let get_reported_hash = |i: usize, j: usize| self.hashes.get(i * self.signer_count + j);
            for (i, participant) in set.signers.iter().enumerate() {
                let disputed_peers = (0..i).filter(|&j| {
                    get_reported_hash(i, j).is_none()
                        || get_reported_hash(i, j) != get_reported_hash(j, i)
                });
                abort
                    .disputes
                    .extend(disputed_peers.map(|j| (participant.key, set.signers[j].key)));
            }
        }
        abort
    }
}

impl CommittedSeeds {
    /// Returns true if `seeds` match the pair seed hashes that the signer at `position` and its
    /// peers sent.
    pub(super) fn verify_opening(&self, set: &SigningSet, position: usize, seeds: &[Seed]) -> bool {
        let id = set.compute_id();
        let committed = set
            .iter_peers(position)
            .map(|peer| self.hashes[position * self.mask_seeds.len() + peer]);
        committed.eq(seeds.iter().map(|seed| Some(SigningSet::hash_pair_seed(id, seed))))
    }
}
