//! Tests in which the host withholds the commit of a reshare, and then requests a refresh of the
//! older record.

use manyseal_charter::{
    Ceremony, CeremonySummary, Participant,
    Profile::{self, P1, P2, P3},
    Proposal, Refusal,
};

use super::{
    network::Network,
    reshare::{
        broadcast_command, count_stored_files, create_network_with_key, create_reshare_run,
        execute_run, propose_refresh,
    },
    schedule::{create_fixture_due_for_refresh, create_unendorsed_run},
};
use crate::{KeyRecord, committee::HostCommand};

/// The daemon indices of the P3+ committee, which follow the five members.
const PARTY_INDICES: [usize; 2] = [5, 6];

fn create_key(profile: Profile) -> (Network, KeyRecord) {
    create_network_with_key(profile, create_fixture_due_for_refresh())
}

fn propose_reshare(network: &Network, old: &KeyRecord, epoch: u32, members: &[usize]) -> Proposal {
    let keys =
        members.iter().map(|&member_index| network.fixture.members[member_index].fingerprint());
    let members = (1..).zip(keys).map(|(index, key)| Participant { index, key }).collect();
    Proposal { members, ..propose_refresh(network, old, epoch) }
}

fn run_proposal(
    network: &mut Network,
    old: &KeyRecord,
    proposal: &Proposal,
) -> Option<(KeyRecord, HostCommand)> {
    let run = create_reshare_run(network, old, proposal);
    execute_run(network, &run)
}

/// Completes a reshare to `members` as epoch 2, and returns its record and the undelivered commit.
fn withhold_reshare(
    network: &mut Network,
    old: &KeyRecord,
    members: &[usize],
) -> (KeyRecord, HostCommand) {
    let proposal = propose_reshare(network, old, 2, members);
    run_proposal(network, old, &proposal).unwrap()
}

/// Returns the sorted indices of the daemons that refused because of the ceremony of `later`.
fn list_refusing_daemons(network: &Network, later: &KeyRecord) -> Vec<usize> {
    let expected = Refusal::LaterCeremony { epoch: later.epoch, proposal: later.proposal };
    let refusals = network.list_refusals().into_iter().filter(|(_, refusal)| *refusal == expected);
    let mut daemons = Vec::from_iter(refusals.map(|(daemon, _)| daemon));
    daemons.sort_unstable();
    daemons
}

#[test]
fn refuses_refresh_of_older_record_unless_later_record_is_abandoned() {
    for (profile, members, expected_daemons) in
        [(P1, &[1, 2][..], &[1, 2][..]), (P3, &[1, 2], &[1, 2, 5, 6]), (P2, &[2, 1, 0], &[0, 1, 2])]
    {
        let (mut network, old) = create_key(profile);
        let (withheld, _) = withhold_reshare(&mut network, &old, members);
        let misstated = CeremonySummary { members: old.members.clone(), ..withheld.to_summary() };
        for abandoned in [vec![], vec![misstated]] {
            let proposal = Proposal { abandoned, ..propose_refresh(&network, &old, 3) };
            assert!(run_proposal(&mut network, &old, &proposal).is_none());
            assert_eq!(list_refusing_daemons(&network, &withheld), expected_daemons);
            assert!(network.list_stored_records().is_empty());
        }

        let abandoned = vec![withheld.to_summary()];
        let proposal = Proposal { abandoned, ..propose_refresh(&network, &old, 3) };
        let (new, commit) = run_proposal(&mut network, &old, &proposal).unwrap();
        broadcast_command(&mut network, &commit);
        assert_eq!(count_stored_files(&mut network), new.iter_daemons().count());
    }
}

#[test]
fn refuses_to_undo_reshare_to_disjoint_members() {
    let (mut network, old) = create_key(P1);
    let (withheld, _) = withhold_reshare(&mut network, &old, &[3, 4]);
    (0..3).for_each(|member| network.restart_node(member));
    let manual = create_reshare_run(&network, &old, &propose_refresh(&network, &old, 3));
    for run in [manual, create_unendorsed_run(&network, &old, 3)] {
        assert!(execute_run(&mut network, &run).is_none());
        assert!(list_refusing_daemons(&network, &withheld).starts_with(&[1, 2]));
    }

    let proposal =
        Proposal { abandoned: vec![withheld.to_summary()], ..propose_refresh(&network, &old, 3) };
    let (_, commit) = run_proposal(&mut network, &old, &proposal).unwrap();
    broadcast_command(&mut network, &commit);
    assert_eq!(count_stored_files(&mut network), 3);
    assert!(network.daemons[1].key_store_mut().dealings[&old.compute_key_id()].is_empty());
}

#[test]
fn refuses_to_undo_reshare_after_removed_member_erases_share() {
    let (mut network, old) = create_key(P1);
    let (withheld, commit) = withhold_reshare(&mut network, &old, &[3, 4]);
    network.send_command(0, commit);
    assert!(network.daemons[0].key_store_mut().shares.is_empty());
    let proposal = propose_refresh(&network, &old, 3);
    assert!(run_proposal(&mut network, &old, &proposal).is_none());
    assert!(list_refusing_daemons(&network, &withheld).contains(&0));
}

#[test]
fn refuses_later_commit_and_old_retirement_at_removed_member() {
    let (mut network, old) = create_key(P1);
    let (withheld, commit) = withhold_reshare(&mut network, &old, &[3, 4]);
    broadcast_command(&mut network, &commit);
    let proposal = propose_refresh(&network, &withheld, 3);
    let (_, later_commit) = run_proposal(&mut network, &withheld, &proposal).unwrap();
    let ceremony = Ceremony::Retire { key: old.compute_key_id(), record: old.compute_hash() };
    let retirement = network
        .fixture
        .endorse_proposal(&Proposal { ceremony, ..propose_refresh(&network, &old, 4) });
    for command in [later_commit, HostCommand::Retire(retirement)] {
        network.clear_logs();
        network.send_command(0, command);
        assert_eq!(
            (list_refusing_daemons(&network, &withheld), network.events.len()),
            (vec![0], 1)
        );
    }
}

/// Deletes the dealers' lists, as colluding dealers would.
fn clear_dealings(network: &mut Network) {
    network.daemons.iter_mut().for_each(|daemon| daemon.key_store_mut().dealings.clear());
}

#[test]
fn refuses_scheduled_refresh_that_would_erase_later_committee_record() {
    let (mut network, old) = create_key(P3);
    let (withheld, _) = withhold_reshare(&mut network, &old, &[3, 4]);
    clear_dealings(&mut network);
    let run = create_unendorsed_run(&network, &old, 3);
    assert!(execute_run(&mut network, &run).is_none());
    assert_eq!(list_refusing_daemons(&network, &withheld), PARTY_INDICES);
}

#[test]
fn refuses_to_store_refresh_delayed_past_reshare() {
    let (mut network, old) = create_key(P1);
    let held_records = network.intercept_records();
    let proposal = propose_refresh(&network, &old, 3);
    assert!(run_proposal(&mut network, &old, &proposal).is_none());
    network.clear_interceptor();
    let (withheld, _) = withhold_reshare(&mut network, &old, &[1, 2]);
    network.clear_logs();
    held_records.take().into_iter().for_each(|packet| network.deliver_packet(packet));
    assert_eq!(list_refusing_daemons(&network, &withheld), [1, 2]);
}

#[test]
fn refuses_to_abandon_a_record_whose_certificate_the_member_holds() {
    let (mut network, old) = create_key(P1);
    let (withheld, commit) = withhold_reshare(&mut network, &old, &[0, 1]);
    network.send_command(0, commit);
    let proposal =
        Proposal { abandoned: vec![withheld.to_summary()], ..propose_refresh(&network, &old, 3) };
    assert!(run_proposal(&mut network, &old, &proposal).is_none());
    assert_eq!(network.list_refusals(), [(0, Refusal::LaterRecordComplete { epoch: 2 })]);
}

#[test]
fn keeps_later_record_that_committed_proposal_does_not_abandon() {
    let (mut network, old) = create_key(P1);
    let (withheld, _) = withhold_reshare(&mut network, &old, &[0, 3]);
    clear_dealings(&mut network);
    let proposal = propose_reshare(&network, &old, 3, &[1, 2]);
    let (_, commit) = run_proposal(&mut network, &old, &proposal).unwrap();
    network.clear_logs();
    broadcast_command(&mut network, &commit);
    assert_eq!(list_refusing_daemons(&network, &withheld), [0]);
    for member in [0, 3] {
        assert!(network.daemons[member].key_store_mut().shares.contains_key(&withheld.proposal));
    }
}

#[test]
fn erases_withheld_record_only_if_retirement_abandons_it() {
    let (mut network, old) = create_key(P1);
    let (withheld, _) = withhold_reshare(&mut network, &old, &[2, 3]);
    let ceremony = Ceremony::Retire { key: old.compute_key_id(), record: old.compute_hash() };
    let proposal = Proposal { ceremony, ..propose_refresh(&network, &old, 2) };
    let retirement = HostCommand::Retire(network.fixture.endorse_proposal(&proposal));
    network.clear_logs();
    broadcast_command(&mut network, &retirement);
    assert_eq!(list_refusing_daemons(&network, &withheld), [1, 2]);

    let proposal = Proposal { epoch: 3, abandoned: vec![withheld.to_summary()], ..proposal };
    let retirement = HostCommand::Retire(network.fixture.endorse_proposal(&proposal));
    broadcast_command(&mut network, &retirement);
    assert_eq!(count_stored_files(&mut network), 0);
}

#[test]
fn allows_reshare_without_abandoning_interrupted_scheduled_refresh() {
    for profile in [P1, P3] {
        let (mut network, old) = create_key(profile);
        let run = create_unendorsed_run(&network, &old, 2);
        execute_run(&mut network, &run).unwrap();
        let proposal = propose_reshare(&network, &old, 3, &[1, 2]);
        assert!(run_proposal(&mut network, &old, &proposal).is_some());
    }
}
