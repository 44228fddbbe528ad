//! Tests of scheduled refreshes, which have no endorsements.

use std::num::NonZeroU16;

use jiff::SignedDuration;
use manyseal_charter::{Ceremony, Profile::P1, Proposal, Refusal, fixture::Fixture};

use super::{
    network::Network,
    reshare::{
        broadcast_command, count_stored_files, create_network_with_key, create_reshare_run,
        execute_run, propose_refresh,
    },
};
use crate::{KeyRecord, ceremony::CeremonyRun, committee::HostCommand};

pub fn create_fixture_due_for_refresh() -> Fixture {
    let mut fixture =
        Fixture::with_fixed_keys(5).with_rules("permit (principal, action, resource);", |terms| {
            terms.policies.get_mut("open").unwrap().refresh_days = NonZeroU16::new(30);
        });
    fixture.now += SignedDuration::from_hours(1);
    fixture
}

fn create_key_due_for_refresh() -> (Network, KeyRecord) {
    create_network_with_key(P1, create_fixture_due_for_refresh())
}

pub fn create_unendorsed_run(network: &Network, old: &KeyRecord, epoch: u32) -> CeremonyRun {
    let proposal = propose_refresh(network, old, epoch);
    CeremonyRun {
        document: proposal.to_document().unwrap(),
        ..create_reshare_run(network, old, &proposal)
    }
}

#[test]
fn refuses_delayed_scheduled_refresh_after_reshare() {
    for is_committed in [false, true] {
        let (mut network, old) = create_key_due_for_refresh();
        let delayed = network.intercept_records();
        let run = create_unendorsed_run(&network, &old, 3);
        assert!(execute_run(&mut network, &run).is_none());
        network.clear_interceptor();
        let run = create_reshare_run(
            &network,
            &old,
            &Proposal { threshold: 3, ..propose_refresh(&network, &old, 2) },
        );
        let (_, commit) = execute_run(&mut network, &run).unwrap();
        if is_committed {
            broadcast_command(&mut network, &commit);
        }
        network.clear_logs();
        delayed.take().into_iter().for_each(|packet| network.deliver_packet(packet));
        assert_eq!(
            network.list_refusals(),
            [0, 1, 2].map(|member| (member, Refusal::NotScheduled))
        );
    }
}

#[test]
fn erases_hidden_scheduled_refresh_on_retirement() {
    let (mut network, old) = create_key_due_for_refresh();
    let run = create_unendorsed_run(&network, &old, 900);
    execute_run(&mut network, &run).unwrap();
    let ceremony = Ceremony::Retire { key: old.compute_key_id(), record: old.compute_hash() };
    let retirement = network
        .fixture
        .endorse_proposal(&Proposal { ceremony, ..propose_refresh(&network, &old, 2) });
    broadcast_command(&mut network, &HostCommand::Retire(retirement));
    assert_eq!(count_stored_files(&mut network), 0);
}

#[test]
fn admits_one_scheduled_proposal_per_key_per_day() {
    let (mut network, old) = create_key_due_for_refresh();
    network.intercept_records();
    for (epoch, refusal_count) in [(2, 0), (2, 0), (3, 3)] {
        let run = create_unendorsed_run(&network, &old, epoch);
        assert!(execute_run(&mut network, &run).is_none());
        assert_eq!(
            network.list_refusals().iter().filter(|(daemon, _)| *daemon < 3).count(),
            refusal_count
        );
    }
}

#[test]
fn refuses_unendorsed_refresh_unless_due_with_same_terms() {
    let (mut network, old) = create_key_due_for_refresh();
    let mut run_refresh = |age_days: i64, change: fn(&mut Proposal)| {
        let stored_at = network.get_time() - SignedDuration::from_hours(24 * age_days);
        network.daemons.iter_mut().for_each(|daemon| daemon.key_store_mut().stored_at = stored_at);
        let mut proposal = propose_refresh(&network, &old, 2);
        change(&mut proposal);
        let run = CeremonyRun {
            document: proposal.to_document().unwrap(),
            ..create_reshare_run(&network, &old, &proposal)
        };
        execute_run(&mut network, &run).map(drop).ok_or_else(|| network.list_refusals()[0].1)
    };
    assert_eq!(run_refresh(20, |_| ()), Err(Refusal::NotScheduled));
    assert_eq!(
        run_refresh(30, |proposal| proposal.members.truncate(2)),
        Err(Refusal::NotScheduled)
    );
    assert_eq!(run_refresh(30, |proposal| proposal.epoch = u32::MAX), Err(Refusal::NotScheduled));
    assert!(matches!(
        run_refresh(30, |proposal| proposal.policy = "strict".parse().unwrap()),
        Err(Refusal::NoQuorum { .. })
    ));
    assert_eq!(run_refresh(30, |_| ()), Ok(()));

    // The host withholds the commit of a reshare, and refreshes the record before it.
    let reshare = Proposal { threshold: 3, ..propose_refresh(&network, &old, 3) };
    let run = create_reshare_run(&network, &old, &reshare);
    assert!(old.threshold == 2 && execute_run(&mut network, &run).is_some());
    (0..3).for_each(|member| network.restart_node(member));
    let run = create_unendorsed_run(&network, &old, 4);
    assert!(execute_run(&mut network, &run).is_none());
    assert_eq!(network.list_refusals()[0].1, Refusal::NotScheduled);
}
