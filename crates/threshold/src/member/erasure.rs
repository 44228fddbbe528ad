//! The only two cases in which a daemon erases a share: a later epoch is complete, or the key is
//! retired.

use jiff::Timestamp;
use manyseal_charter::{Ceremony, Document, Proposal, Refusal, StoredChange};
use manyseal_identity::{KeyId, ProposalId, RecordHash};

use super::{
    CommonState, DkgReceiver, HostIndex, HostSession, KeyStore, KeyStoreEntry, StoredFile,
    epoch_transition::{add_dealing, check_erasure, prune_dealings},
    log_storage_error,
};
use crate::{Certificate, KeyRecord, committee::PartyEvent};

impl<V: KeyStore> CommonState<V> {
    /// Stores `certificate` and erases the earlier epochs. A share is usable without this step, so
    /// a host that withholds the commit cannot cause the loss of the key.
    pub(super) fn commit_record(
        &mut self,
        sessions: &mut [HostSession],
        host: HostIndex,
        document: &Document,
        record: &[u8],
        certificate: &Certificate,
    ) -> Result<(), Refusal> {
        let record = KeyRecord::from_bytes(record).map_err(|_| Refusal::RecordMismatch)?;
        certificate
            .verify_signatures(&record, &self.charter)
            .map_err(|_| Refusal::RecordMismatch)?;
        let key = record.compute_key_id();
        let hash = record.compute_hash();
        let entries = self.key_store.list_entries(key).map_err(log_storage_error)?;
        let record_entries = Vec::from_iter(entries.iter().filter(|entry| entry.record == hash));
        if record_entries.iter().any(|entry| matches!(entry.file, StoredFile::Share(_))) {
            self.key_store
                .store_certificate(record.proposal, certificate)
                .map_err(log_storage_error)?;
        }
        let superseded_record = if record_entries.is_empty() {
            Some(self.check_successor_record(document, &record, &entries)?)
        } else {
            None
        };
        // A removed daemon must still refuse a refresh of the old record, whose other shares may
        // remain.
        if superseded_record.is_some() && !entries.is_empty() {
            add_dealing(&mut self.key_store, key, &record.to_summary())
                .map_err(log_storage_error)?;
        }
        self.erase_earlier_epochs(sessions, key, record.epoch, entries, superseded_record)?;
        self.send_acknowledgement(
            &mut sessions[host.0],
            key,
            record.epoch,
            StoredChange::Erasure(hash),
        );
        Ok(())
    }

    /// Checks a commit at a daemon that has no role in `record`, and returns the old record's hash.
    /// Any two members could sign a record with this public key, so the administrators must have
    /// endorsed the reshare to these members. An amendment revokes that endorsement, in case the
    /// ceremony never ran.
    fn check_successor_record(
        &self,
        document: &Document,
        record: &KeyRecord,
        entries: &[KeyStoreEntry],
    ) -> Result<RecordHash, Refusal> {
        self.charter.require_quorum(document)?;
        let proposal = Proposal::from_document(document).map_err(|_| Refusal::Malformed)?;
        let is_authorized = proposal.charter == self.charter.hash()
            && record.satisfies_proposal(&proposal, document.proposal_id());
        match proposal.ceremony {
            Ceremony::Reshare { record, .. } if is_authorized => {
                check_erasure(&self.key_store, &proposal, document.proposal_id(), record, entries)?;
                Ok(record)
            }
            _ => Err(Refusal::RecordMismatch),
        }
    }

    /// Erases the key that `document` retires. The proposal must be within its validity window, so
    /// that an endorsed but unused proposal cannot erase the key later.
    pub(super) fn retire_key(
        &mut self,
        sessions: &mut [HostSession],
        host: HostIndex,
        document: &Document,
        now: Timestamp,
    ) -> Result<(), Refusal> {
        let proposal = self.charter.approve_proposal(document, now)?;
        let Ceremony::Retire { key, record } = proposal.ceremony else {
            return Err(Refusal::Malformed);
        };
        let entries = self.key_store.list_entries(key).map_err(log_storage_error)?;
        check_erasure(&self.key_store, &proposal, document.proposal_id(), record, &entries)?;
        // A daemon with no entries cannot distinguish a retired record from a record that a reshare
        // has replaced. That daemon acknowledges only if it is a member of an abandoned ceremony.
        let own_id = self.identity.fingerprint();
        let mut abandoned_members =
            proposal.abandoned.iter().flat_map(|ceremony| &ceremony.members);
        if !entries.is_empty() || abandoned_members.any(|participant| participant.key == own_id) {
            self.key_store.mark_retired(record).map_err(log_storage_error)?;
        } else if !self.key_store.is_retired(record).map_err(log_storage_error)? {
            return Err(Refusal::UnknownKey);
        }
        self.erase_earlier_epochs(sessions, key, proposal.epoch, entries, Some(record))?;
        // A later epoch that the proposal does not cover can still sign.
        if !self.key_store.list_entries(key).map_err(log_storage_error)?.is_empty() {
            return Err(Refusal::RecordMismatch);
        }
        self.send_acknowledgement(
            &mut sessions[host.0],
            key,
            proposal.epoch,
            StoredChange::Retirement(record),
        );
        Ok(())
    }

    fn send_acknowledgement(
        &self,
        session: &mut HostSession,
        key: KeyId,
        epoch: u32,
        change: StoredChange,
    ) {
        let acknowledgement = change.sign_acknowledgement(&self.identity);
        session.mpc_party.output.events.push(PartyEvent::Acknowledged {
            key_id: key,
            epoch,
            acknowledgement,
        });
    }

    /// Erases the `entries` before `epoch`, and the state that depends on them in all `sessions`.
    /// The scheduled refreshes of `superseded_record` are erased whatever their epoch, because the
    /// host may have hidden them from the administrators.
    fn erase_earlier_epochs(
        &mut self,
        sessions: &mut [HostSession],
        key: KeyId,
        epoch: u32,
        mut entries: Vec<KeyStoreEntry>,
        superseded_record: Option<RecordHash>,
    ) -> Result<(), Refusal> {
        let mut superseded_entries =
            entries.iter().filter(|entry| Some(entry.record) == superseded_record);
        let origin = superseded_entries.find_map(|entry| self.find_origin_proposal(entry));
        entries.retain(|entry| {
            entry.epoch < epoch || (origin.is_some() && self.find_origin_proposal(entry) == origin)
        });
        // `superseded_record`, or else the latest record, is erased last, so that an interrupted
        // erasure can be repeated.
        entries.sort_by_key(|entry| (Some(entry.record) == superseded_record, entry.epoch));
        for entry in entries {
            for session in &mut *sessions {
                session.sets.retain(|_, set| set.get_record_hash() != entry.record);
            }
            self.key_store.erase_entry(key, &entry).map_err(log_storage_error)?;
            tracing::info!(%key, epoch = entry.epoch, "erased the stored data of an epoch");
        }
        prune_dealings(&mut self.key_store, key, epoch).map_err(log_storage_error)?;
        for session in &mut *sessions {
            session.dkg_receivers.retain(|_, DkgReceiver { params, .. }| {
                params.proposal.epoch >= epoch || params.proposal.get_key_id() != Some(key)
            });
            session.mpc_party.remove_earlier_epochs(key, epoch);
        }
        Ok(())
    }

    /// Returns the hash of the endorsed proposal from which the share in `entry` derives.
    fn find_origin_proposal(&self, entry: &KeyStoreEntry) -> Option<ProposalId> {
        let StoredFile::Share(proposal) = entry.file else { return None };
        Some(self.key_store.load_provenance(proposal).ok()??.endorsed.proposal_id())
    }
}
