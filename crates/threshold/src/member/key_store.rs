//! The storage interface for a member's shares and related state.

use std::io;

use jiff::Timestamp;
use manyseal_charter::{CeremonySummary, Charter, Document, Name, Request};
use manyseal_identity::{Fingerprint, KeyId, ProposalId, RecordHash};
use manyseal_mldsa::NttVector;
use serde::{Deserialize, Serialize};

use crate::{Certificate, KeyRecord, MacState};

/// A share and the record that its holder signed for it.
#[derive(Clone, Debug)]
pub struct KeyShare {
    pub record: KeyRecord,
    pub share: NttVector,
}

impl KeyShare {
    /// Returns true if `share` matches the hash that `record` lists for `member`.
    pub fn belongs_to(&self, member: Fingerprint) -> bool {
        self.record
            .find_participant(member)
            .is_some_and(|participant| self.record.has_share(participant, &self.share))
    }
}

/// The proposals from which a share derives. A daemon needs them to republish the share's record to
/// a host.
#[derive(Clone, Serialize, Deserialize)]
pub struct ShareProvenance {
    /// The latest proposal that administrators endorsed.
    pub endorsed: Document,
    /// The scheduled refresh that produced the share after `endorsed`, if any.
    pub refresh: Option<Document>,
}

/// The state that a committee party stores for one key record.
#[derive(Clone)]
pub struct CommitteeKeyState {
    pub record: KeyRecord,
    /// Present only at the two MAC key holders.
    pub mac_state: Option<MacState>,
}

/// The metadata of one file that a daemon has stored for a key.
#[derive(Clone, Debug)]
pub struct KeyStoreEntry {
    pub file: StoredFile,
    pub record: RecordHash,
    pub epoch: u32,
    pub policy: Name,
    pub needs_enclave: bool,
    pub stored_at: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StoredFile {
    /// A [`KeyShare`], identified by its proposal hash.
    Share(ProposalId),
    /// A [`CommitteeKeyState`], identified by its record hash.
    CommitteeState(RecordHash),
}

impl KeyStoreEntry {
    pub fn new(file: StoredFile, record: &KeyRecord, stored_at: Timestamp) -> Self {
        Self {
            file,
            record: record.compute_hash(),
            epoch: record.epoch,
            policy: record.policy.clone(),
            needs_enclave: record.scheme.needs_enclave(),
            stored_at,
        }
    }
}

/// An action with a key, which a daemon writes to its journal before performing the action.
pub enum JournalEntry<'a> {
    /// Signing this request, with the approvers whose approvals the daemon has verified.
    Sign(&'a Request, Vec<Name>),
    /// A committee party's step towards the signature of one item of a batch.
    Release(crate::committee::BatchItem, crate::committee::ReleaseStep),
    /// Dealing the daemon's share of `key` in the ceremony for `proposal`.
    Deal { key: KeyId, proposal: ProposalId },
}

/// A daemon's persistent storage. Shares are keyed by the hash of the proposal that produced them,
/// and a stored share is never modified.
pub trait KeyStore {
    fn load_share(&self, proposal: ProposalId) -> io::Result<Option<KeyShare>>;

    /// Stores `key_share` durably. Fails if its proposal already has a share.
    fn create_share(&mut self, key_share: &KeyShare) -> io::Result<()>;

    fn load_provenance(&self, proposal: ProposalId) -> io::Result<Option<ShareProvenance>>;

    fn store_provenance(
        &mut self,
        proposal: ProposalId,
        provenance: &ShareProvenance,
    ) -> io::Result<()>;

    fn store_certificate(
        &mut self,
        proposal: ProposalId,
        certificate: &Certificate,
    ) -> io::Result<()>;

    /// Returns true if [`Self::store_certificate`] has stored a certificate for `proposal`.
    fn is_certified(&self, proposal: ProposalId) -> io::Result<bool>;

    /// Returns the reshares with new terms for which this member has dealt its share of `key`, and
    /// the reshare that removed this daemon from the key, if any.
    fn load_dealings(&self, key: KeyId) -> io::Result<Vec<CeremonySummary>>;

    /// Durably replaces the list of dealings for `key`.
    fn store_dealings(&mut self, key: KeyId, dealings: &[CeremonySummary]) -> io::Result<()>;

    /// Durably records that a retirement of `record` is erasing this daemon's files.
    fn mark_retired(&mut self, record: RecordHash) -> io::Result<()>;

    fn is_retired(&self, record: RecordHash) -> io::Result<bool>;

    /// Returns an entry for each share and committee state that is stored for the key id `key`.
    fn list_entries(&self, key: KeyId) -> io::Result<Vec<KeyStoreEntry>>;

    fn erase_entry(&mut self, key: KeyId, entry: &KeyStoreEntry) -> io::Result<()>;

    /// Returns the committee state for the record hash `record`.
    fn load_committee_state(&self, record: RecordHash) -> io::Result<Option<CommitteeKeyState>>;

    /// Stores `committee_state` durably.
    fn store_committee_state(&mut self, committee_state: &CommitteeKeyState) -> io::Result<()>;

    /// Stores the member's next charter durably.
    fn store_charter(&mut self, charter: &Charter) -> io::Result<()>;

    /// Appends `journal_entry` to the journal. On failure, the caller must not perform the action.
    fn append_to_journal(&mut self, journal_entry: JournalEntry) -> io::Result<()>;
}
