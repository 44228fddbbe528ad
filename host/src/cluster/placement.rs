//! Reassigning sessions to a host that can sign them.
//!
//! A session stays with the host that admitted it unless a peer has a higher [`Capability`] for its key, so that
//! its input shares accumulate at one committee.

use std::{
    collections::BTreeMap,
    mem,
    time::{Duration, Instant},
};

use manyseal_charter::Scheme;
use manyseal_identity::{KeyId, RequestId};
use rand::seq::IteratorRandom;

use super::{Capability, Cluster, Presence};
use crate::{
    store::{self, LEASE_DURATION, Notification, SessionTransfer, StoredKey, Topic},
    sync::lock,
};

/// How long a peer must have had the higher capability before a P1 key's sessions move. A daemon's connections to
/// different hosts do not open or close at the same instant.
const P1_TRANSFER_DELAY: Duration = Duration::from_secs(1);
/// The same for a key with a committee, which loses its input shares in a transfer.
const COMMITTEE_TRANSFER_DELAY: Duration = LEASE_DURATION;

/// The keys for which a peer has a higher capability than this host, with the time since which it has.
pub(super) type TransferCandidates = BTreeMap<KeyId, Instant>;

impl Cluster {
    /// Takes over sessions of hosts that have lost their lease. Returns true if there were any.
    pub(crate) async fn adopt_orphaned_sessions(&self) -> store::Result<bool> {
        // After a database restart the peers need time to rejoin, or their committees' input shares would be lost.
        let is_peer_list_settled =
            lock(&self.listening_since).is_some_and(|since| since.elapsed() > LEASE_DURATION / 2);
        Ok(is_peer_list_settled && self.store.adopt_orphaned_sessions().await?)
    }

    /// Transfers the sessions of each key for which a peer has had a higher capability than `local_presence` for
    /// the transfer delay. Returns true if any session was transferred.
    pub(crate) async fn rebalance_sessions(
        &self,
        local_presence: &Presence,
    ) -> store::Result<bool> {
        let peers = self.peers();
        let mut candidates = mem::take(&mut *lock(&self.transfer_candidates));
        if peers.iter().all(|peer| peer.state.presence == *local_presence) {
            return Ok(false);
        }
        for key_id in self.store.list_keys_with_local_sessions().await? {
            candidates.entry(key_id).or_insert_with(Instant::now);
        }
        let mut has_transferred = false;
        for (key_id, since) in candidates {
            let Some(key) = self.store.get_key(key_id).await? else { continue };
            let local_capability = local_presence.get_capability(&key);
            let exceeds_local = |capability| capability > local_capability;
            if !peers.iter().any(|peer| exceeds_local(peer.state.presence.get_capability(&key))) {
                continue;
            }
            lock(&self.transfer_candidates).insert(key_id, since);
            let delay = match key.record.scheme {
                Scheme::P1 => P1_TRANSFER_DELAY,
                Scheme::P3(_) | Scheme::P2(_) => COMMITTEE_TRANSFER_DELAY,
            };
            if since.elapsed() > delay {
                has_transferred |= self.transfer_to_peer(&key, None, exceeds_local).await?;
            }
        }
        Ok(has_transferred)
    }

    /// Transfers a session that has stalled at this host to a peer that can sign it, if there is one. The fault may
    /// be in this host's enclave or network.
    pub(crate) async fn transfer_stalled_session(
        &self,
        key: &StoredKey,
        session_id: RequestId,
    ) -> store::Result<()> {
        self.transfer_to_peer(key, Some(session_id), |capability| {
            capability == Capability::CanSign
        })
        .await?;
        Ok(())
    }

    /// Transfers `session_id`, or else a batch of the key's sessions, to a random peer whose capability satisfies
    /// `is_eligible`. Returns true if any session was transferred.
    async fn transfer_to_peer(
        &self,
        key: &StoredKey,
        session_id: Option<RequestId>,
        is_eligible: impl Fn(Capability) -> bool,
    ) -> store::Result<bool> {
        let peers = self.peers();
        let eligible_peers =
            peers.iter().filter(|peer| is_eligible(peer.state.presence.get_capability(key)));
        let Some(peer) = eligible_peers.choose(&mut rand::rng()) else { return Ok(false) };
        let transfer = SessionTransfer { key_id: key.id, session_id, destination: peer.number };
        let has_transferred = self.store.transfer_sessions(transfer).await?;
        if has_transferred {
            self.enqueue_notification(Notification {
                topic: Topic::SessionsTransferred,
                id: key.id.to_digest(),
            });
        }
        Ok(has_transferred)
    }
}
