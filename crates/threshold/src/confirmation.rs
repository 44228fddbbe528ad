//! Determines which daemons must acknowledge a change to a key.

use manyseal_charter::{
    Acknowledgement, AcknowledgementQuorum, Ceremony, CharterTerms, Confirmation, Document,
    Proposal, StoredChange,
};
use manyseal_identity::{CharterHash, ProposalId, RecordHash};

use crate::KeyRecord;

#[derive(Debug, thiserror::Error)]
pub enum ErasureQuorumError {
    #[error("proposal {0} generates or imports a key, so it erases no shares")]
    NothingErased(ProposalId),
    #[error(
        "the host does not list key record {0}, so its members' acknowledgements cannot be counted"
    )]
    MissingNamedRecord(RecordHash),
    #[error("the host lists no complete record for proposal {0}")]
    MissingNewRecord(ProposalId),
}

/// The erasure that a reshare or a retirement requires. The quorums depend only on the proposal and
/// on the records that the proposal's hashes identify, so the host cannot choose whose
/// acknowledgements count.
pub struct ExpectedErasure {
    pub change: StoredChange,
    /// The hash of the charter under which the acknowledgements verify.
    pub charter: CharterHash,
    /// The epoch of the record that the proposal replaces or retires.
    pub epoch: u32,
    quorum: AcknowledgementQuorum,
    /// An abandoned ceremony may have completed, so its members must acknowledge too.
    abandoned_quorums: Vec<AcknowledgementQuorum>,
}

impl KeyRecord {
    /// Returns the quorum for a veto or a cancellation: N - T + 1 members, or one daemon on the
    /// committee.
    pub fn build_blocking_quorum(&self) -> AcknowledgementQuorum {
        AcknowledgementQuorum {
            members: self.members.iter().map(|participant| participant.key).collect(),
            threshold: self.threshold,
            blocking_parties: self.scheme.iter_committee_daemons().collect(),
            ..AcknowledgementQuorum::default()
        }
    }
}

impl ExpectedErasure {
    /// `encoded_records` may come from the host. `latest` is the latest charter that the caller knows.
    pub fn new<'a>(
        document: &Document,
        encoded_records: impl Iterator<Item = &'a [u8]>,
        latest: &CharterTerms,
    ) -> Result<Self, ErasureQuorumError> {
        let hash = document.proposal_id();
        let proposal = Proposal::from_document(document)
            .map_err(|_| ErasureQuorumError::NothingErased(hash))?;
        let (Ceremony::Reshare { record: named_hash, .. }
        | Ceremony::Retire { record: named_hash, .. }) = proposal.ceremony
        else {
            return Err(ErasureQuorumError::NothingErased(hash));
        };
        let records =
            Vec::from_iter(encoded_records.filter_map(|bytes| KeyRecord::from_bytes(bytes).ok()));
        let named = records.iter().find(|record| record.compute_hash() == named_hash);
        let named = named.ok_or(ErasureQuorumError::MissingNamedRecord(named_hash))?;

        let mut quorum = named.build_blocking_quorum();
        // T shares determine the key without any committee, so a party's acknowledgement cannot
        // replace the members'. A party also does not observe a reshare that replaces it, whereas T
        // of the members do.
        let parties = std::mem::take(&mut quorum.blocking_parties);
        let change = if let Ceremony::Retire { .. } = proposal.ceremony {
            quorum.other_daemons = parties;
            StoredChange::Retirement(named_hash)
        } else {
            let new = records.iter().find(|record| record.satisfies_proposal(&proposal, hash));
            let new = new.ok_or(ErasureQuorumError::MissingNewRecord(hash))?;
            // A removed party that keeps the old record could later confirm a veto alone.
            (quorum.required_daemons, quorum.other_daemons) =
                parties.into_iter().partition(|&party| {
                    !new.includes_daemon(party) && latest.find_daemon(party).is_some()
                });
            StoredChange::Erasure(new.compute_hash())
        };
        let abandoned_quorums = proposal.abandoned.iter().map(|abandoned| AcknowledgementQuorum {
            members: abandoned.members.iter().map(|participant| participant.key).collect(),
            threshold: abandoned.threshold,
            ..AcknowledgementQuorum::default()
        });
        Ok(Self {
            change,
            charter: proposal.charter,
            epoch: named.epoch,
            quorum,
            abandoned_quorums: abandoned_quorums.collect(),
        })
    }

    /// Returns the count for the named record, unless only an abandoned ceremony's count is too low.
    /// `charter` must be the one with the hash [`Self::charter`].
    pub fn count_acknowledgements(
        &self,
        acknowledgements: &[Acknowledgement],
        charter: &CharterTerms,
    ) -> Confirmation {
        // A daemon's acknowledgement of a record's retirement replaces that of its erasure, and implies it.
        let accepted =
            [self.change, StoredChange::Retirement(self.change.get_subject_hash().into())];
        let count = |quorum: &AcknowledgementQuorum| {
            quorum.verify_and_count(acknowledgements, |change| accepted.contains(&change), charter)
        };
        let named = count(&self.quorum);
        let abandoned = self
            .abandoned_quorums
            .iter()
            .map(count)
            .find(|confirmation| !confirmation.is_effective());
        abandoned.filter(|_| named.is_effective()).unwrap_or(named)
    }
}
