//! The rate limits of one daemon. They persist across the daemon's connections, so that a hostile
//! signer can neither overload the enclave nor congest an honest member's connection.

use std::{collections::HashMap, time::Instant};

use manyseal_channel::Packet;
use manyseal_identity::{Fingerprint, Party};

use crate::rate_limit::RateLimiter;

/// The most unused credit, in bytes, that a daemon can hold towards one peer.
const MAX_UNUSED_CREDIT: u64 = 64 << 10;
/// The cost of a packet in addition to its payload, in bytes.
const PACKET_OVERHEAD: usize = 128;

#[derive(Default)]
pub(super) struct PeerQuota {
    pub logins: RateLimiter<4>,
    pub quotes: RateLimiter<4>,
    pub charter_reports: RateLimiter<8>,
    pub key_inventories: RateLimiter<4>,
    /// Votes and invitations from the daemon's console, each of which costs queries.
    pub console_requests: RateLimiter<10>,
    /// No-veto statements and requests for outcomes.
    pub session_queries: RateLimiter<64>,
    enclave_handshakes: RateLimiter<4>,
    /// The bytes that the host has asked this daemon to send to each peer.
    granted_bytes: HashMap<Fingerprint, usize>,
    /// A quarter of the bytes that the enclave has sent to this daemon, because each signing set
    /// that the enclave opens requires the daemons to exchange seeds.
    total_credit: u64,
    /// The part of `total_credit` that has been used for each peer.
    used_credit: HashMap<Fingerprint, u64>,
    /// The limit on traffic that neither a grant nor credit covers, which is only handshakes.
    baseline_bytes: HashMap<Fingerprint, RateLimiter<{ 64 << 10 }>>,
}

impl PeerQuota {
    /// Allows the daemon to send `len` more bytes to `peer`.
    pub(super) fn grant_bytes(&mut self, peer: Fingerprint, len: usize) {
        let granted = self.granted_bytes.entry(peer).or_default();
        *granted = granted.saturating_add(len);
    }

    /// Credits the daemon for a `packet` that the enclave has sent to it.
    pub(super) fn add_credit(&mut self, packet: &Packet) {
        self.total_credit += packet.as_tls_bytes().len() as u64 / 4;
    }

    /// Charges `packet` to the quota. Returns false if the packet must be dropped.
    pub(super) fn admit_packet(&mut self, recipient: Party, packet: &Packet, now: Instant) -> bool {
        match (recipient, packet) {
            (Party::Enclave, Packet::Hello { .. }) => self.enclave_handshakes.try_acquire(1, now),
            (Party::Enclave, _) => true,
            (Party::Daemon(peer), _) => {
                let cost = packet.as_tls_bytes().len() + PACKET_OVERHEAD;
                self.try_use_grant(peer, cost)
                    || self.try_use_credit(peer, cost)
                    || self.baseline_bytes.entry(peer).or_default().try_acquire(cost, now)
            }
        }
    }

    fn try_use_grant(&mut self, peer: Fingerprint, cost: usize) -> bool {
        let granted = self.granted_bytes.entry(peer).or_default();
        let Some(remaining) = granted.checked_sub(cost) else { return false };
        *granted = remaining;
        true
    }

    fn try_use_credit(&mut self, peer: Fingerprint, cost: usize) -> bool {
        let used = self.used_credit.entry(peer).or_default();
        let new_used = self.total_credit.saturating_sub(MAX_UNUSED_CREDIT).max(*used) + cost as u64;
        if new_used > self.total_credit {
            return false;
        }
        *used = new_used;
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_data_packet(len: usize) -> Packet {
        Packet::Data { link: 1, tls: vec![0; len].into() }
    }

    /// Returns how many of 100 copies of `packet` are admitted at the same instant.
    fn count_admitted_packets(quota: &mut PeerQuota, recipient: Party, packet: &Packet) -> usize {
        let now = Instant::now();
        (0..100).filter(|_| quota.admit_packet(recipient, packet, now)).count()
    }

    #[test]
    fn limits_a_flood_separately_for_each_recipient() {
        let mut quota = PeerQuota::default();
        let hello = Packet::Hello { link: 1, tls: vec![0; 4000].into() };
        let data = build_data_packet(4000);
        let ungranted_peer = Fingerprint::from([1; 32]);
        let granted_peer = Fingerprint::from([2; 32]);
        quota.grant_bytes(granted_peer, 10 * (4000 + PACKET_OVERHEAD));
        assert_eq!(count_admitted_packets(&mut quota, Party::Daemon(ungranted_peer), &data), 15);
        assert_eq!(count_admitted_packets(&mut quota, Party::Daemon(granted_peer), &data), 25);
        assert_eq!(count_admitted_packets(&mut quota, Party::Enclave, &hello), 4);
        assert_eq!(count_admitted_packets(&mut quota, Party::Enclave, &data), 100);
    }

    #[test]
    fn admits_seeds_at_the_enclave_rate_and_caps_unused_credit() {
        let mut quota = PeerQuota::default();
        let peer = Party::Daemon(Fingerprint::from([1; 32]));
        let now = Instant::now();
        for _ in 0..5000 {
            quota.add_credit(&build_data_packet(4000));
            assert!(quota.admit_packet(peer, &build_data_packet(100), now));
        }
        assert_eq!(count_admitted_packets(&mut quota, peer, &build_data_packet(4000)), 30);
    }
}
