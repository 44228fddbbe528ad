//! The dealer's side of a key import, which runs on the machine of the key's owner.

use std::time::Instant;

use jiff::Timestamp;
use manyseal_charter::Charter;
use manyseal_identity::{Digest, ProposalId, SigningKey};
use manyseal_mldsa::NttVector;
use manyseal_threshold::{HostIndex, Member, MemoryKeyStore, create_system_rng};
use manyseal_wire::HEARTBEAT_INTERVAL;
use zeroize::Zeroizing;

use crate::{
    Daemon, HostRoute,
    socket::{self, HostSocket},
};

/// Derives the owner's identity from `s1`, so that the owner has no second secret to store between
/// proposing and dealing.
pub fn derive_owner_identity(s1: &NttVector) -> SigningKey {
    SigningKey::from_seed(&Zeroizing::new(
        Digest::compute_tagged_digest("owner", &[&s1.to_bytes()]).0,
    ))
}

/// Deals `s1` for `proposal` only, although earlier proposals may name the same owner. Returns when
/// the connection ends.
pub fn deal_imported_key(
    proposal: ProposalId,
    s1: NttVector,
    charter: Charter,
    route: &HostRoute,
) -> anyhow::Result<()> {
    let member = Member::new(
        derive_owner_identity(&s1),
        charter,
        MemoryKeyStore::default(),
        create_system_rng(),
    );
    let mut daemon = Daemon::new(member.with_imported_secret(proposal, s1))?;
    let mut last_tick = Instant::now();
    let mut endpoint = daemon.get_endpoint(HostIndex::FIRST, Timestamp::now());
    socket::build_runtime()?.block_on(async {
        let mut socket = HostSocket::open(route).await?;
        loop {
            endpoint.handle_frame(socket.wait_for_frame().await?, Timestamp::now())?;
            // The host's heartbeats wake this loop often enough, so it needs no timer.
            if last_tick.elapsed() >= HEARTBEAT_INTERVAL / 2 {
                last_tick = Instant::now();
                endpoint.handle_tick(Timestamp::now());
            }
            socket.send_frames(endpoint.take_frames(Timestamp::now())?).await?;
        }
    })
}
