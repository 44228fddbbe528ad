//! Refuses a proposal that starts from an outdated key record.
//!
//! The host chooses the record that administrators see, and can withhold the commit of a later
//! record. A refresh of the older record would then undo a reshare. No daemon can distinguish a
//! withheld ceremony from an interrupted ceremony, so the endorsed proposal must name each later
//! ceremony in `abandoned`.

use std::io;

use manyseal_charter::{CeremonySummary, Proposal, Refusal};
use manyseal_identity::{KeyId, ProposalId, RecordHash};

use super::{KeyStore, KeyStoreEntry, StoredFile, log_storage_error};
use crate::{KeyRecord, ceremony::CeremonyParams};

/// The transition from one record of a key to the next, as a reshare or a retirement proposes it.
#[derive(Clone)]
pub(super) struct EpochTransition {
    key: KeyId,
    previous: CeremonySummary,
    proposed: CeremonySummary,
    abandoned: Vec<CeremonySummary>,
}

/// A committee party's state for one proposal.
#[derive(Default)]
pub(super) struct PartyCeremony {
    pub stored_record_count: usize,
    pub transition: Option<EpochTransition>,
}

impl EpochTransition {
    pub(super) fn new(
        previous: &KeyRecord,
        proposal: &Proposal,
        proposal_hash: ProposalId,
    ) -> Self {
        Self {
            key: previous.compute_key_id(),
            previous: previous.to_summary(),
            proposed: CeremonySummary::new(proposal, proposal_hash),
            abandoned: proposal.abandoned.clone(),
        }
    }

    /// Returns `None` for a generation or an import, which start from no record.
    pub(super) fn from_params(params: &CeremonyParams) -> Option<Self> {
        Some(Self::new(params.previous.as_ref()?, &params.proposal, params.proposal_hash))
    }

    /// Checks the transition against `key_store`. A daemon runs this check before it deals, and
    /// again before it stores a record, because the host can keep one ceremony open while it runs
    /// another.
    pub(super) fn check_ceremony(&self, key_store: &impl KeyStore) -> Result<(), Refusal> {
        for (entry, stored) in self.list_later_records(key_store)? {
            if stored.epoch >= self.proposed.epoch {
                return Err(Refusal::EpochAlreadyUsed);
            }
            if let StoredFile::Share(proposal) = entry.file
                && key_store.is_certified(proposal).map_err(log_storage_error)?
            {
                return Err(Refusal::LaterRecordComplete { epoch: stored.epoch });
            }
        }
        self.check_later_ceremonies_abandoned(key_store)
    }

    /// Fails if the daemon has stored a record, or dealt its share, in a ceremony after
    /// `previous` that the proposal does not abandon.
    fn check_later_ceremonies_abandoned(&self, key_store: &impl KeyStore) -> Result<(), Refusal> {
        let mut later_ceremonies = Vec::new();
        for (entry, stored) in self.list_later_records(key_store)? {
            if !self.is_scheduled_refresh(key_store, &entry, &stored).map_err(log_storage_error)? {
                later_ceremonies.push(stored);
            }
        }
        // A dealing for the proposed terms belongs to an earlier attempt at the same change.
        let dealings = key_store.load_dealings(self.key).map_err(log_storage_error)?.into_iter();
        later_ceremonies.extend(
            dealings.filter(|dealt| self.is_later(dealt) && !dealt.has_same_terms(&self.proposed)),
        );
        later_ceremonies.retain(|later| !self.abandoned.contains(later));
        match later_ceremonies.iter().max_by_key(|later| later.epoch) {
            Some(&CeremonySummary { epoch, proposal, .. }) => {
                Err(Refusal::LaterCeremony { epoch, proposal })
            }
            None => Ok(()),
        }
    }

    /// Records that this member is about to deal for other terms. A reshare can move the key to
    /// daemons that have no role in the old record, and then only the dealers know that the reshare
    /// may have completed.
    pub(super) fn record_dealing(&self, key_store: &mut impl KeyStore) -> io::Result<()> {
        if self.proposed.has_same_terms(&self.previous) {
            return Ok(());
        }
        add_dealing(key_store, self.key, &self.proposed)
    }

    fn is_later(&self, ceremony: &CeremonySummary) -> bool {
        ceremony.epoch > self.previous.epoch && ceremony.proposal != self.proposed.proposal
    }

    fn list_later_records(
        &self,
        key_store: &impl KeyStore,
    ) -> Result<Vec<(KeyStoreEntry, CeremonySummary)>, Refusal> {
        let mut records = Vec::new();
        for entry in key_store.list_entries(self.key).map_err(log_storage_error)? {
            if entry.epoch > self.previous.epoch {
                let stored = load_record(key_store, &entry)?.to_summary();
                if self.is_later(&stored) {
                    records.push((entry, stored));
                }
            }
        }
        Ok(records)
    }

    /// Returns true if `entry` comes from a scheduled refresh, which carries no decision of the
    /// administrators and so can be superseded. A party stores no proposals and compares only the
    /// terms; the members check the endorsements.
    fn is_scheduled_refresh(
        &self,
        key_store: &impl KeyStore,
        entry: &KeyStoreEntry,
        stored: &CeremonySummary,
    ) -> io::Result<bool> {
        let is_unendorsed = match entry.file {
            StoredFile::Share(proposal) => {
                key_store.load_provenance(proposal)?.is_some_and(|provenance| {
                    provenance.refresh.is_some() || provenance.endorsed.endorsements.is_empty()
                })
            }
            StoredFile::CommitteeState(_) => true,
        };
        Ok(is_unendorsed && stored.has_same_terms(&self.previous))
    }
}

/// Checks that `proposal` accounts for the `entries` of its key. The proposal must name one
/// entry, as `superseded_record` or as abandoned, and must abandon each later ceremony.
/// Otherwise an old proposal could erase a key that has since been imported again with a lower
/// epoch, or leave a withheld epoch stored.
pub(super) fn check_erasure(
    key_store: &impl KeyStore,
    proposal: &Proposal,
    proposal_hash: ProposalId,
    superseded_record: RecordHash,
    entries: &[KeyStoreEntry],
) -> Result<(), Refusal> {
    if let Some(entry) = entries.iter().find(|entry| entry.record == superseded_record) {
        let previous = load_record(key_store, entry)?;
        return EpochTransition::new(&previous, proposal, proposal_hash)
            .check_later_ceremonies_abandoned(key_store);
    }
    // A daemon without `superseded_record` does not know that record's epoch, so the latest
    // ceremony known to the daemon must be abandoned. This includes the reshare that removed
    // the daemon, whose summary would otherwise be deleted.
    let key = proposal.get_key_id().ok_or(Refusal::Malformed)?;
    let dealings = key_store.load_dealings(key).map_err(log_storage_error)?;
    if let Some(dealt) = dealings.iter().max_by_key(|dealt| dealt.epoch)
        && entries.iter().all(|entry| entry.epoch < dealt.epoch)
        && dealt.proposal != proposal_hash
        && !proposal.abandoned.contains(dealt)
    {
        return Err(Refusal::LaterCeremony { epoch: dealt.epoch, proposal: dealt.proposal });
    }
    let Some(latest) = entries.iter().max_by_key(|entry| entry.epoch) else { return Ok(()) };
    let latest = load_record(key_store, latest)?.to_summary();
    if proposal.abandoned.contains(&latest) { Ok(()) } else { Err(Refusal::RecordMismatch) }
}

fn load_record(key_store: &impl KeyStore, entry: &KeyStoreEntry) -> Result<KeyRecord, Refusal> {
    let record = match entry.file {
        StoredFile::Share(proposal) => {
            key_store.load_share(proposal).map(|share| share.map(|stored| stored.record))
        }
        StoredFile::CommitteeState(record) => key_store
            .load_committee_state(record)
            .map(|committee_state| committee_state.map(|stored| stored.record)),
    };
    record.map_err(log_storage_error)?.ok_or(Refusal::Storage)
}

pub(super) fn add_dealing(
    key_store: &mut impl KeyStore,
    key: KeyId,
    ceremony: &CeremonySummary,
) -> io::Result<()> {
    let mut dealings = key_store.load_dealings(key)?;
    if dealings.contains(ceremony) {
        return Ok(());
    }
    dealings.push(ceremony.clone());
    key_store.store_dealings(key, &dealings)
}

/// Removes the dealings before `epoch`, at which a commit or a retirement has been executed.
pub(super) fn prune_dealings(
    key_store: &mut impl KeyStore,
    key: KeyId,
    epoch: u32,
) -> io::Result<()> {
    let mut dealings = key_store.load_dealings(key)?;
    let original_count = dealings.len();
    dealings.retain(|dealt| dealt.epoch >= epoch);
    if dealings.len() < original_count { key_store.store_dealings(key, &dealings) } else { Ok(()) }
}

/// Returns true if `key_store` holds `record`, and lists no later ceremony with other terms. Only
/// then do the members of `record` decide whether the key can sign.
pub fn has_current_record(key_store: &impl KeyStore, record: &KeyRecord) -> Result<bool, Refusal> {
    let key = record.compute_key_id();
    let hash = record.compute_hash();
    let summary = record.to_summary();
    let entries = key_store.list_entries(key).map_err(log_storage_error)?;
    let mut ceremonies = key_store.load_dealings(key).map_err(log_storage_error)?;
    for entry in entries.iter().filter(|entry| entry.epoch > record.epoch) {
        ceremonies.push(load_record(key_store, entry)?.to_summary());
    }
    let is_superseded = ceremonies
        .iter()
        .any(|other| other.epoch > record.epoch && !other.has_same_terms(&summary));
    Ok(!is_superseded && entries.iter().any(|entry| entry.record == hash))
}
