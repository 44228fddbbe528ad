//! A daemon's side of the protocols. The daemon trusts its charter and its clock, and in P1 the
//! attested enclave.

mod ceremony;
mod dkg_receiver;
mod epoch_transition;
mod erasure;
mod host_session;
mod input_share;
mod key_store;
mod memory_key_store;
mod party;
mod review;
mod schedule;
mod signer;
mod totals;

use std::{collections::BTreeMap, io, rc::Rc, sync::Arc};

use jiff::{SignedDuration, Timestamp};
pub use key_store::{
    CommitteeKeyState, JournalEntry, KeyShare, KeyStore, KeyStoreEntry, ShareProvenance, StoredFile,
};
use manyseal_charter::{Charter, Document, Refusal};
use manyseal_identity::{Fingerprint, KeyId, Party, ProposalId, RequestId, SigningKey};
use manyseal_mldsa::NttVector;
use manyseal_policy::{LocalRequestState, PolicySet};

use crate::{
    Randomness, SigningSetId, ToEnclave, ToMember, ToPeer,
    message::{SetReply, SetRequest},
    p1::SigningSet,
};
use dkg_receiver::DkgReceiver;
pub use epoch_transition::has_current_record;
pub use host_session::HostIndex;
use host_session::HostSession;
pub use memory_key_store::MemoryKeyStore;
use schedule::AdmittedRefresh;
use signer::Signer;
pub use totals::VerifiedTotals;

/// Exceeds the enclave's idle timeout, so that normally the enclave closes an idle set.
const IDLE_TIMEOUT: SignedDuration = SignedDuration::from_secs(90);
/// An enclave has at most one busy set for each request in progress.
const MAX_SETS: usize = 2 * crate::MAX_JOBS;

#[derive(Clone, Debug)]
pub enum OutgoingMessage {
    Enclave(ToEnclave),
    Peer(Fingerprint, ToPeer),
}

/// Returns a member's local state for the request with the given hash.
type RequestStateLookup = Rc<dyn Fn(RequestId) -> Option<LocalRequestState>>;

/// A daemon's protocol state. A computation party also uses this type, and holds no key shares.
///
/// Each method that handles input takes the `host` through which the input arrived, and uses only
/// that host's session. Three operations affect every session: an amendment, an erasure, and the
/// start of a ceremony, which cancels the same ceremony at the other hosts.
pub struct Member<V> {
    common: CommonState<V>,
    /// Indexed by [`HostIndex`].
    sessions: Vec<HostSession>,
}

/// The state that all hosts share: the charter, the key shares and the limits on ceremonies.
struct CommonState<V> {
    identity: SigningKey,
    charter: Arc<PolicySet>,
    key_store: V,
    lookup_request_state: RequestStateLookup,
    totals: VerifiedTotals,
    rng: Randomness,
    imported_secret: Option<ImportedSecret>,
    /// The ceremonies in which this daemon is a committee party, keyed by proposal hash.
    party_ceremonies: BTreeMap<ProposalId, epoch_transition::PartyCeremony>,
    /// The scheduled refresh that was admitted for each key in the last day.
    scheduled_refreshes: BTreeMap<KeyId, AdmittedRefresh>,
}

/// The secret of a key that is being imported from this machine.
struct ImportedSecret {
    proposal: ProposalId,
    s1: NttVector,
}

impl<V: KeyStore> Member<V> {
    /// Creates a member with one host.
    pub fn new(identity: SigningKey, charter: Charter, key_store: V, rng: Randomness) -> Self {
        let common = CommonState {
            identity,
            charter: PolicySet::new(charter).into(),
            key_store,
            lookup_request_state: Rc::new(|_| None),
            totals: VerifiedTotals::default(),
            rng,
            imported_secret: None,
            party_ceremonies: BTreeMap::new(),
            scheduled_refreshes: BTreeMap::new(),
        };
        Self { common, sessions: Vec::new() }.with_host_count(1)
    }

    /// Replaces the sessions with an empty session for each of `host_count` hosts.
    pub fn with_host_count(mut self, host_count: usize) -> Self {
        self.sessions =
            HostSession::create_all(host_count, self.common.get_own_id(), &self.common.rng);
        self
    }

    pub fn get_host_count(&self) -> usize {
        self.sessions.len()
    }

    /// Sets the source of local request state. Without a source, the member treats every request as
    /// new, so no waiting time ever elapses.
    pub fn set_request_state_lookup(
        &mut self,
        lookup_request_state: impl Fn(RequestId) -> Option<LocalRequestState> + 'static,
    ) {
        self.common.lookup_request_state = Rc::new(lookup_request_state);
    }

    /// Configures a key owner's machine, whose only role is to deal `s1` for `proposal`.
    pub fn with_imported_secret(mut self, proposal: ProposalId, s1: NttVector) -> Self {
        self.common.imported_secret = Some(ImportedSecret { proposal, s1 });
        self
    }

    /// Returns true if `daemon` is in the charter, or is a dealer in a ceremony that is in progress
    /// through `host`.
    pub fn is_known_peer(&self, host: HostIndex, daemon: Fingerprint) -> bool {
        let has_dealer =
            |receiver: &DkgReceiver| receiver.params.dealers.contains(&Party::Daemon(daemon));
        self.common.charter.find_daemon(daemon).is_some()
            || self.sessions[host.0].dkg_receivers.values().any(has_dealer)
    }

    pub fn identity(&self) -> &SigningKey {
        &self.common.identity
    }

    pub fn charter(&self) -> &Arc<PolicySet> {
        &self.common.charter
    }

    pub fn totals_mut(&mut self) -> &mut VerifiedTotals {
        &mut self.common.totals
    }

    /// Permanently adopts the next charter, and drops all work that the old charter authorised, on
    /// every host.
    pub fn apply_amendment(&mut self, document: &Document) -> io::Result<()> {
        let next = self.common.charter.apply_amendment(document).map_err(io::Error::other)?;
        self.common.key_store.store_charter(&next)?;
        self.common.charter = PolicySet::new(next).into();
        for session in &mut self.sessions {
            session.sets.clear();
            session.dkg_receivers.clear();
            session.mpc_party.clear_state();
        }
        Ok(())
    }

    /// Handles a P1 message from the channel to the attested enclave of `host`.
    pub fn handle_enclave_message(
        &mut self,
        host: HostIndex,
        message: ToMember,
        now: Timestamp,
    ) -> Vec<OutgoingMessage> {
        let session = &mut self.sessions[host.0];
        let (id, request) = match message {
            ToMember::Open(set) => return self.common.join_set(session, set, now),
            ToMember::Set { set_id: id, request } => (id, request),
        };
        let reply = match request {
            SetRequest::Close => {
                session.sets.remove(&id);
                return Vec::new();
            }
            SetRequest::Blame => session.sets.remove(&id).and_then(Signer::open_pair_seeds),
            SetRequest::Sign(round) => {
                let request_state = self.common.get_request_state(round.request);
                let set = session.sets.get_mut(&id);
                set.and_then(|set| set.sign_round(round, &mut self.common, &request_state, now))
            }
        };
        vec![reply.map_or_else(|| session.close_set(id), |reply| build_enclave_reply(id, reply))]
    }

    /// Handles a P1 message from the channel to the member `peer`.
    pub fn handle_seed_offer(
        &mut self,
        host: HostIndex,
        peer: Fingerprint,
        offer: ToPeer,
    ) -> Vec<OutgoingMessage> {
        let set = self.sessions[host.0].sets.get_mut(&offer.set);
        set.map(|set| set.handle_offer(peer, offer)).unwrap_or_default()
    }

    /// Erases the state that depends on the closed channel to `peer`.
    pub fn handle_peer_disconnect(&mut self, host: HostIndex, peer: Party) {
        let session = &mut self.sessions[host.0];
        // The P1 nonce state is valid only for one channel to one enclave.
        if peer == Party::Enclave {
            session.sets.clear();
        }
        session.mpc_party.handle_peer_disconnect(peer);
    }

    /// Handles the loss of all channels through `host`. The caller must repeat this call until the
    /// host reconnects, because [`Self::advance_timers`] is not called during that time.
    pub fn handle_host_disconnect(&mut self, host: HostIndex, now: Timestamp) {
        let session = &mut self.sessions[host.0];
        session.sets.clear();
        session.dkg_receivers.clear();
        self.common.remove_ended_instances(session);
        session.mpc_party.handle_host_disconnect(now);
    }

    /// Erases idle state, also if the clock has jumped backwards. The caller must call this method
    /// about once per second for each connected host.
    pub fn advance_timers(&mut self, host: HostIndex, now: Timestamp) {
        let session = &mut self.sessions[host.0];
        let is_recent = |time: Timestamp| now.duration_since(time).abs() < IDLE_TIMEOUT;
        session.sets.retain(|_, set| is_recent(set.last_used_at));
        session.dkg_receivers.retain(|_, receiver| is_recent(receiver.started_at));
        self.common.remove_ended_instances(session);
        session.mpc_party.advance_timers(now);
    }

    /// Precomputes one nonce share. Returns `false` if all pools for `host` are full.
    pub fn precompute_nonce_share(&mut self, host: HostIndex) -> bool {
        for set in self.sessions[host.0].sets.values_mut() {
            if set.precompute_nonce_share() {
                return true;
            }
        }
        false
    }

    #[cfg(test)]
    pub(crate) fn key_store(&self) -> &V {
        &self.common.key_store
    }

    #[cfg(feature = "simulator")]
    pub(crate) fn key_store_mut(&mut self) -> &mut V {
        &mut self.common.key_store
    }

    #[cfg(test)]
    pub(crate) fn get_mpc_party(&self, host: HostIndex) -> &crate::committee::MpcParty {
        &self.sessions[host.0].mpc_party
    }

    #[cfg(test)]
    pub(crate) fn get_mpc_party_mut(&mut self, host: HostIndex) -> &mut crate::committee::MpcParty {
        &mut self.sessions[host.0].mpc_party
    }
}

impl<V: KeyStore> CommonState<V> {
    fn get_own_id(&self) -> Party {
        Party::Daemon(self.identity.fingerprint())
    }

    fn get_request_state(&self, request: RequestId) -> LocalRequestState {
        (self.lookup_request_state)(request).unwrap_or_default()
    }

    /// Removes from `session` the instances of requests that any host has reported as ended.
    fn remove_ended_instances(&self, session: &mut HostSession) {
        session
            .mpc_party
            .remove_ended(|job_id| self.get_request_state(job_id.to_request_id()).has_ended);
    }

    fn join_set(
        &mut self,
        session: &mut HostSession,
        set: SigningSet,
        now: Timestamp,
    ) -> Vec<OutgoingMessage> {
        let id = set.compute_id();
        if session.sets.contains_key(&id) || session.sets.len() >= MAX_SETS {
            return vec![session.close_set(id)];
        }
        let own_id = self.identity.fingerprint();
        let joined = self.load_share(set.proposal).and_then(|key_share| {
            let key_share = key_share.ok_or(Refusal::UnknownKey)?;
            Signer::join_set(set, own_id, key_share, &self.charter, &mut self.rng, now)
        });
        match joined {
            Ok((signer, messages)) => {
                session.sets.insert(id, signer);
                messages
            }
            Err(refusal) => {
                tracing::warn!(%refusal, "refused to join a signing set");
                vec![build_enclave_reply(id, SetReply::Joined(Err(refusal)))]
            }
        }
    }

    fn load_share(&self, proposal: ProposalId) -> Result<Option<KeyShare>, Refusal> {
        self.key_store.load_share(proposal).map_err(log_storage_error)
    }
}

fn build_enclave_reply(set: SigningSetId, reply: SetReply) -> OutgoingMessage {
    OutgoingMessage::Enclave(ToEnclave::Set { set_id: set, reply })
}

fn log_storage_error(error: io::Error) -> Refusal {
    tracing::error!(%error, "the store failed");
    Refusal::Storage
}
