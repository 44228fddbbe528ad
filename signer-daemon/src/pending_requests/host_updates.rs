//! Verification and storage of a host's updates of a request.

use std::io;

use anyhow::{Context, ensure};
use jiff::Timestamp;
use manyseal_api::{InputShareStatus, SessionState};
use manyseal_charter::{Name, Request};
use manyseal_identity::KeyId;
use manyseal_threshold::KeyStore;
use manyseal_wire::{FinalState, InputShareProgress, PendingRequest, SignedBody};

use super::{
    PendingRequestStore, RequestEntry, StoredRequest, entry::KeyPolicySource, votes::StoredVote,
};
use crate::cancellation::PendingAcknowledgement;

/// The limits apply to each requester, so that one requester cannot evict another's requests.
const MAX_ENTRIES_PER_REQUESTER: usize = 4096;
const MAX_BYTES_PER_REQUESTER: usize = 128 << 20;

/// The actions that the caller of [`PendingRequestStore::apply_host_update`] must take.
#[derive(Debug, Default)]
pub struct UpdateEffects {
    /// If true, an owner of this daemon has just gained the right to vote, and must be notified.
    pub awaits_owner: bool,
    pub acknowledgement: Option<PendingAcknowledgement>,
}

impl PendingRequestStore {
    /// Verifies and stores the host's `update` of a request.
    pub fn apply_host_update(
        &mut self,
        mut update: PendingRequest,
        now: Timestamp,
    ) -> anyhow::Result<UpdateEffects> {
        let id = update.id;
        let input_shares = update.input_shares.take();
        let effects = self.store_update(update, now);
        if let Some(entry) = self.entries.get_mut(&id)
            && let Some(InputShareProgress { threshold, senders }) = input_shares
        {
            let members =
                self.charter.members.iter().filter(|(_, key)| senders.contains(&key.fingerprint()));
            let received = members.map(|(name, _)| name.to_string()).collect();
            entry.input_shares =
                Some(InputShareStatus { threshold, received, missing: Vec::new() });
        }
        effects
    }

    fn store_update(
        &mut self,
        mut update: PendingRequest,
        now: Timestamp,
    ) -> anyhow::Result<UpdateEffects> {
        let terminal_state = update.terminal_state.take();

        let mut effects = UpdateEffects::default();
        let (mut entry, stored_request) =
            match (self.entries.get(&update.id), update.request.take()) {
                (Some(entry), _)
                    if terminal_state.is_none()
                        && (entry.summary.state.is_final()
                            || entry.contains_all(&update.approvals, &update.no_vetoes)) =>
                {
                    return Ok(effects);
                }
                (Some(entry), _) if entry.summary.state.is_final() => (entry.clone(), None),
                (Some(entry), _) => {
                    (entry.clone(), Some(StoredRequest::read_file(&self.store, update.id)?))
                }
                (None, Some(SignedBody { body, signature })) => {
                    let stored_request =
                        StoredRequest { request: Request::parse(body)?, signature };
                    (self.admit_request(&update, &stored_request, now)?, Some(stored_request))
                }
                (None, None) => return Ok(effects),
            };
        if let Some(stored_request) = stored_request {
            let early_rejections = self.early_rejections.get_rejections(update.id).iter();
            let owner_votes =
                early_rejections.map(|rejection| StoredVote::from_owner(rejection.clone(), now));
            let host_votes = update
                .approvals
                .into_iter()
                .map(|received| StoredVote::from_host(received.approval, received.received_at));
            let votes = owner_votes.chain(host_votes);
            entry.merge_votes(&self.charter, &stored_request, votes, update.no_vetoes, now);
            if let Some(terminal_state) = &terminal_state {
                let state = to_session_state(terminal_state.state);
                entry.set_final_state(state, terminal_state.reason.as_deref(), now);
            }
            effects.awaits_owner = entry.start_veto_periods(&self.list_owners(), now);
        }
        // The terminal state is stored even if its evidence is malformed.
        let verified = terminal_state.map_or(Ok(None), |terminal_state| {
            self.verify_terminal_state(&mut entry, &terminal_state)
        });
        self.save_entry(entry)?;
        effects.acknowledgement = verified?;
        Ok(effects)
    }

    /// Verifies a request that has no entry yet, stores its body, and returns its new entry.
    fn admit_request(
        &mut self,
        update: &PendingRequest,
        stored_request: &StoredRequest,
        now: Timestamp,
    ) -> anyhow::Result<RequestEntry> {
        let StoredRequest { request, signature } = stored_request;
        ensure!(
            request.hash() == update.id,
            "the hash of the request body differs from the request id {}",
            update.id
        );
        let policy = match self.find_key_policy(request.key)? {
            Some(name) => KeyPolicySource::Stored(name),
            None => KeyPolicySource::ReportedByHost(update.policy.clone()),
        };
        self.charter.admit_request(request, signature, request.key, policy.name(), now)?;
        self.evict_entries(request, now)?;
        stored_request.write_file(&self.store)?;
        let mut entry = RequestEntry::new(request, &policy, update.created_at, now);
        entry.predates_restoration =
            self.restored_at.is_some_and(|restored_at| request.get_window_start() < restored_at);
        Ok(entry)
    }

    /// Returns the policy of `key`, if this daemon holds a share of it or is on its committee.
    fn find_key_policy(&self, key: KeyId) -> io::Result<Option<Name>> {
        let latest = self.store.list_entries(key)?.into_iter().max_by_key(|entry| entry.epoch);
        Ok(latest.map(|entry| entry.policy))
    }

    /// Evicts the oldest evictable entries of the same requester until `request` fits its limits.
    fn evict_entries(&mut self, request: &Request, now: Timestamp) -> anyhow::Result<()> {
        let requester = request.requester.as_str();
        loop {
            let entries =
                self.entries.values().filter(|entry| entry.summary.requester == requester);
            let stored_bytes: usize = entries.clone().map(|entry| entry.body_len).sum();
            if entries.clone().count() < MAX_ENTRIES_PER_REQUESTER
                && stored_bytes + request.bytes().len() <= MAX_BYTES_PER_REQUESTER
            {
                return Ok(());
            }
            let evictable =
                entries.filter(|entry| entry.is_evictable(now)).map(|entry| &entry.summary);
            let oldest = evictable.min_by_key(|summary| (summary.created_at, summary.id));
            let oldest = oldest.with_context(|| {
                format!(
                    "requester `{requester}` already has {MAX_ENTRIES_PER_REQUESTER} requests or {} MiB stored on this daemon",
                    MAX_BYTES_PER_REQUESTER >> 20
                )
            })?;
            self.remove_entry(oldest.id);
        }
    }
}

fn to_session_state(state: FinalState) -> SessionState {
    match state {
        FinalState::Signed => SessionState::Signed,
        FinalState::Rejected => SessionState::Rejected,
        FinalState::Cancelled => SessionState::Cancelled,
        FinalState::Expired => SessionState::Expired,
        FinalState::Failed => SessionState::Failed,
    }
}
