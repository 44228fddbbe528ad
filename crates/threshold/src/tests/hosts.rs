//! Tests of a member with two hosts, one of which withholds an event that the other has delivered.

use manyseal_charter::{Ceremony, Proposal, fixture::Fixture};
use manyseal_mldsa::Level;

use super::{
    create_seeded_rng,
    network::{Network, create_payload},
};
use crate::{committee::HostCommand, *};

/// Returns true if any member sends a signature share through the first host, where a set is open,
/// after `apply_event` has run through the second host.
fn is_signing_after(apply_event: fn(&mut Member<MemoryKeyStore>, &Fixture, &KeyRecord)) -> bool {
    let mut network = Network::from_fixture(Fixture::with_fixed_keys(2), 2, &create_seeded_rng(1));
    let record = network.generate_p1_key(Level::MlDsa44, 2);
    network.sign_with_p1(&record, create_payload("opens a set"));
    for member in &mut network.daemons[..2] {
        apply_event(member, &network.fixture, &record);
    }
    let previous_slot_count = network.monitor.count_used_slots();
    let job = network.create_job(&record, create_payload("afterwards"));
    network.run_job(job);
    network.monitor.count_used_slots() > previous_slot_count
}

#[test]
fn keeps_sets_of_other_host_after_disconnect() {
    assert!(is_signing_after(
        |member, fixture, _| member.handle_host_disconnect(HostIndex(1), fixture.now)
    ));
}

#[test]
fn closes_sets_of_all_hosts_on_amendment() {
    assert!(!is_signing_after(|member, fixture, _| member
        .apply_amendment(&fixture.build_amendment(&fixture.charter, |_| ()))
        .unwrap()));
}

#[test]
fn closes_sets_of_all_hosts_on_retirement() {
    assert!(!is_signing_after(|member, fixture, record| {
        let ceremony =
            Ceremony::Retire { key: record.compute_key_id(), record: record.compute_hash() };
        let proposal = Proposal { ceremony, epoch: 2, ..fixture.build_proposal(Level::MlDsa44, 2) };
        member.handle_command(
            HostIndex(1),
            HostCommand::Retire(fixture.endorse_proposal(&proposal)),
            fixture.now,
        );
    }));
}
