//! Refreshing, resharing, importing and retiring keys, in every profile.

use std::time::Duration;

use manyseal_charter::{
    Ceremony, CeremonySummary, Committee, Participant,
    Profile::{self, P1, P2, P3},
    Proposal, Refusal, Scheme,
    fixture::Fixture,
};
use manyseal_identity::{Digest, SigningKey, Statement, base64::Base64};
use manyseal_mldsa::{FullPublicKey, Level::MlDsa44, NttVector};

use super::{
    create_seeded_rng,
    network::{Network, create_payload},
};
use crate::{
    Certificate, KeyRecord, MemoryKeyStore,
    ceremony::{CeremonyRun, ReshareSource, reconstruct_secret},
    committee::{HostCommand, OperationFailure, PeerMessage, message::DkgMessage},
    shamir,
    simulator::Message,
};

/// Creates a network with a 2-of-3 key, held by the first three members of `fixture`.
pub fn create_network_with_key(profile: Profile, fixture: Fixture) -> (Network, KeyRecord) {
    let mut proposal = fixture.build_proposal_with_profile(profile, MlDsa44, 2);
    proposal.members.truncate(3);
    let mut network = Network::from_proposal(fixture, proposal);
    let record = network.generate_key();
    (network, record)
}

fn create_default_network(profile: Profile) -> (Network, KeyRecord) {
    create_network_with_key(profile, Fixture::with_fixed_keys(5))
}

pub fn propose_refresh(network: &Network, old: &KeyRecord, epoch: u32) -> Proposal {
    old.build_refresh_proposal(
        network.fixture.charter.hash(),
        epoch,
        network.get_time() + Duration::from_hours(1),
    )
}

/// Returns a run of `proposal` in which the last T members of `old` deal.
pub fn create_reshare_run(network: &Network, old: &KeyRecord, proposal: &Proposal) -> CeremonyRun {
    let dealers =
        old.members.iter().rev().take(old.threshold).map(|participant| participant.key).collect();
    CeremonyRun {
        previous: Some(ReshareSource { record: old.to_bytes().into(), dealers }),
        ..CeremonyRun::from_document(network.fixture.endorse_proposal(proposal))
    }
}

pub fn execute_run(network: &mut Network, run: &CeremonyRun) -> Option<(KeyRecord, HostCommand)> {
    network.clear_logs();
    network.start_run(run);
    network.deliver_all();
    network.get_ceremony_result()
}

pub fn broadcast_command(network: &mut Network, command: &HostCommand) {
    (0..=network.daemons.len()).for_each(|n| network.send_command(n, command.clone()));
}

/// Returns s1, if every member of `record` has stored a correct share.
fn reconstruct_stored_secret(network: &mut Network, record: &KeyRecord) -> Option<NttVector> {
    let shares = network.daemons.iter_mut().filter_map(|daemon| {
        Some((
            daemon.identity().fingerprint(),
            daemon.key_store_mut().shares.get(&record.proposal)?.share.clone(),
        ))
    });
    let shares = Vec::from_iter(shares);
    reconstruct_secret(record, &shares)
        .filter(|_| shares.len() == record.members.len())
        .map(|(_, s1)| s1)
}

pub fn count_stored_files(network: &mut Network) -> usize {
    network
        .daemons
        .iter_mut()
        .map(|daemon| {
            daemon.key_store_mut().shares.len() + daemon.key_store_mut().committee_states.len()
        })
        .sum()
}

#[test]
fn preserves_key_on_reshare_and_erases_old_epoch_on_commit() {
    for profile in [P1, P3, P2] {
        let (mut network, old) = create_default_network(profile);
        let s1 = reconstruct_stored_secret(&mut network, &old).unwrap();
        let old_share = network.get_share_mut(2, &old).clone();
        let mut proposal = propose_refresh(&network, &old, 2);
        let keys = Vec::from_iter(network.fixture.members.iter().map(SigningKey::fingerprint));
        proposal.members =
            (7..).zip(&keys[2..]).map(|(index, &key)| Participant { index, key }).collect();
        let parties = Vec::from_iter(network.fixture.parties.iter().map(SigningKey::fingerprint));
        (proposal.threshold, proposal.scheme) = match profile {
            P1 => (3, Scheme::P1),
            P3 => (
                3,
                Scheme::P3(Committee {
                    mac_key_holders: [parties[2], parties[1]],
                    third_daemon: None,
                }),
            ),
            P2 => (
                2,
                Scheme::P2(Committee {
                    mac_key_holders: [keys[4], keys[3]],
                    third_daemon: Some(keys[2]),
                }),
            ),
        };
        let run = create_reshare_run(&network, &old, &proposal);
        let (new, commit) = execute_run(&mut network, &run).unwrap();
        assert_eq!((new.compute_key_id(), &new.t, new.epoch), (old.compute_key_id(), &old.t, 2));
        assert_eq!(
            [
                reconstruct_stored_secret(&mut network, &old),
                reconstruct_stored_secret(&mut network, &new)
            ],
            [Some(s1.clone()), Some(s1.clone())]
        );
        // Shares from two epochs do not combine.
        assert_ne!(
            shamir::interpolate_at_point(
                &[3, 8, 9],
                &[
                    old_share,
                    network.get_share_mut(3, &new).clone(),
                    network.get_share_mut(4, &new).clone()
                ],
                0
            ),
            s1
        );

        broadcast_command(&mut network, &commit);
        assert_eq!(reconstruct_stored_secret(&mut network, &new), Some(s1));
        assert_eq!(
            count_stored_files(&mut network),
            3 + new.scheme.committee().map_or(0, |committee| committee.iter_daemons().count())
        );
        if profile != P1 {
            let job = network.create_job(&new, create_payload("a message"));
            network.submit_job(&job, &[2, 3, 4]);
            assert!(network.find_signature(&job).is_some());
        }
    }
}

/// The host uses the new record if it has all signatures, and otherwise the old record.
#[test]
fn keeps_complete_epoch_after_crash_at_any_step() {
    for profile in [P1, P3, P2] {
        let (mut network, mut current) = create_default_network(profile);
        let s1 = reconstruct_stored_secret(&mut network, &current).unwrap();
        let mut epoch = 1;
        let steps: [fn(&Message) -> bool; 4] = [
            |message| {
                matches!(
                    message,
                    Message::Peer(PeerMessage::Ceremony { message: DkgMessage::Share { .. }, .. })
                )
            },
            |message| {
                matches!(
                    message,
                    Message::Peer(PeerMessage::Enrolment { .. })
                        | Message::Peer(PeerMessage::InputShare(_))
                )
            },
            |message| {
                matches!(
                    message,
                    Message::Peer(PeerMessage::Ceremony { message: DkgMessage::Record { .. }, .. })
                )
            },
            |_| false,
        ];
        let mut abandoned = Vec::new();
        let victims =
            std::collections::BTreeSet::from_iter((0..3).chain(network.list_enroller_indices()));
        for (victim, step) in
            victims.into_iter().flat_map(|victim| steps.map(|step| (victim, step)))
        {
            epoch += 1;
            let proposal = Proposal {
                abandoned: abandoned.clone(),
                ..propose_refresh(&network, &current, epoch)
            };
            let run = create_reshare_run(&network, &current, &proposal);
            abandoned.push(CeremonySummary::new(&proposal, run.document.proposal_id()));
            network.clear_logs();
            network.start_run(&run);
            network.deliver_until(|network| {
                network.log.last().is_some_and(|packet| step(&packet.message))
            });
            network.restart_node(victim);
            if let Some((new, commit)) = network.get_ceremony_result() {
                // The commit reaches only some members.
                (0..victim.min(3)).for_each(|n| network.send_command(n, commit.clone()));
                current = new;
                abandoned.clear();
            }
            assert_eq!(
                reconstruct_stored_secret(&mut network, &current).as_ref(),
                Some(&s1),
                "{profile} {victim}"
            );
            network.send_to_enrollers(&HostCommand::RemoveJob(run.document.proposal_id().into()));
            network.advance_time(6);
        }
        let proposal = Proposal { abandoned, ..propose_refresh(&network, &current, epoch + 1) };
        let run = create_reshare_run(&network, &current, &proposal);
        let (last, commit) = execute_run(&mut network, &run).unwrap();
        broadcast_command(&mut network, &commit);
        assert_eq!(
            (
                reconstruct_stored_secret(&mut network, &last),
                network.daemons[0].key_store_mut().shares.len()
            ),
            (Some(s1), 1)
        );
    }
}

#[test]
fn refuses_second_record_for_same_or_earlier_epoch() {
    let (mut network, old) = create_default_network(P1);
    let run = create_reshare_run(&network, &old, &propose_refresh(&network, &old, 3));
    execute_run(&mut network, &run).unwrap();
    for epoch in [3, 2] {
        let run = create_reshare_run(
            &network,
            &old,
            &Proposal { id: Digest([1; 32]), ..propose_refresh(&network, &old, epoch) },
        );
        assert!(execute_run(&mut network, &run).is_none());
        assert_eq!(network.list_refusals(), [0, 1, 2].map(|n| (n, Refusal::EpochAlreadyUsed)));
    }
}

#[test]
fn refuses_run_with_changed_profile_or_invalid_dealers() {
    let (mut network, old) = create_default_network(P3);
    let proposal = propose_refresh(&network, &old, 2);
    let as_p1 =
        create_reshare_run(&network, &old, &Proposal { scheme: Scheme::P1, ..proposal.clone() });
    let with_dealers = |dealers: &[usize]| {
        let dealers = dealers.iter().map(|&n| network.fixture.members[n].fingerprint()).collect();
        CeremonyRun {
            previous: Some(ReshareSource { record: old.to_bytes().into(), dealers }),
            ..create_reshare_run(&network, &old, &proposal)
        }
    };
    for run in [
        as_p1,
        with_dealers(&[0]),
        with_dealers(&[0, 0]),
        with_dealers(&[0, 4]),
        with_dealers(&[0, 1, 2]),
    ] {
        assert!(execute_run(&mut network, &run).is_none());
        assert!(network.list_refusals().contains(&(0, Refusal::RecordMismatch)));
        assert!(
            !network.log.iter().any(|packet| matches!(
                packet.message,
                Message::Peer(PeerMessage::Ceremony { .. })
            ))
        );
    }
}

#[test]
fn refuses_wrong_dealing_and_repairs_corrupted_share() {
    for profile in [P1, P3] {
        let (mut network, old) = create_default_network(profile);
        let run = create_reshare_run(&network, &old, &propose_refresh(&network, &old, 2));
        let previous_file_count = count_stored_files(&mut network);
        network.set_filter(|packet| {
            if let (
                2,
                0,
                Message::Peer(PeerMessage::Ceremony {
                    message: DkgMessage::Share { share, .. },
                    ..
                }),
            ) = (packet.from, packet.to, &mut packet.message)
            {
                share.multiply_by_scalar(2);
            }
            true
        });
        assert!(execute_run(&mut network, &run).is_none());
        assert_eq!(
            (network.list_failures()[0], count_stored_files(&mut network)),
            (OperationFailure::Enrolment, previous_file_count)
        );

        network.clear_interceptor();
        network.get_share_mut(2, &old).multiply_by_scalar(2);
        assert!(execute_run(&mut network, &run).is_none());
        assert_eq!(network.list_refusals(), [(2, Refusal::RecordMismatch)]);
        let others = old.members[..2].iter().map(|participant| participant.key).collect();
        let (new, _) = execute_run(
            &mut network,
            &CeremonyRun {
                previous: Some(ReshareSource { record: old.to_bytes().into(), dealers: others }),
                ..run
            },
        )
        .unwrap();
        assert!(reconstruct_stored_secret(&mut network, &new).is_some());
    }
}

#[test]
fn refuses_commit_with_missing_signature_or_forged_record() {
    let (mut network, old) = create_default_network(P1);
    let run = create_reshare_run(&network, &old, &propose_refresh(&network, &old, 2));
    let (_, HostCommand::Commit { proposal, record, mut certificate }) =
        execute_run(&mut network, &run).unwrap()
    else {
        panic!()
    };
    certificate.0.pop();
    broadcast_command(&mut network, &HostCommand::Commit { proposal, record, certificate });

    // Two malicious members use a proposal that the administrators endorsed for the members' own
    // key.
    let mut attacker_proposal = network.fixture.build_proposal(MlDsa44, 2);
    attacker_proposal.members.drain(..3);
    let forged = KeyRecord {
        epoch: 9,
        members: attacker_proposal.members.clone(),
        share_hashes: vec![old.compute_hash().to_digest(); 2],
        ..old.clone()
    };
    let signed = network.fixture.members[3..]
        .iter()
        .map(|key| Base64(key.sign_statement(Statement::KeyRecord(forged.compute_hash()))));
    let certificate = Certificate(signed.collect());
    let record = bytes::Bytes::from(forged.to_bytes());
    let unendorsed = Proposal {
        members: attacker_proposal.members.clone(),
        ..propose_refresh(&network, &old, 9)
    }
    .to_document()
    .unwrap();
    for proposal in [network.fixture.endorse_proposal(&attacker_proposal), unendorsed, run.document]
    {
        broadcast_command(
            &mut network,
            &HostCommand::Commit {
                proposal,
                record: record.clone(),
                certificate: certificate.clone(),
            },
        );
    }
    assert_eq!(count_stored_files(&mut network), 6);
}

#[test]
fn imports_key_with_owner_as_only_dealer() {
    for profile in [P1, P3, P2] {
        let mut network = Network::from_profile(profile, MlDsa44, 2, 3);
        let (key, s1) = FullPublicKey::generate(MlDsa44, &[5; 32]);
        let identity = SigningKey::from_seed(&[6; 32]);
        let rho = Digest(*key.rho());
        let t = Base64(key.t().to_bytes().to_vec());
        let owner = identity.verifying_key().clone();
        let proposal =
            Proposal { ceremony: Ceremony::Import { rho, t, owner }, ..network.proposal.clone() };
        let stalled = Proposal { id: Digest([9; 32]), ..proposal.clone() };
        let [stalled, run] = [stalled, proposal]
            .map(|p| CeremonyRun::from_document(network.fixture.endorse_proposal(&p)));
        let member = network
            .create_member(identity, MemoryKeyStore::default(), create_seeded_rng(99))
            .with_imported_secret(run.document.proposal_id(), s1.clone());
        let owner = network.add_daemon(member.identity().fingerprint(), member);
        network.send_command(owner, HostCommand::Ceremony(stalled.clone()));
        assert!(execute_run(&mut network, &stalled).is_none());
        network.send_to_enrollers(&HostCommand::RemoveJob(stalled.document.proposal_id().into()));
        assert!(execute_run(&mut network, &run).is_none());
        network.send_command(owner, HostCommand::Ceremony(run));
        network.deliver_all();
        let (record, _) = network.get_ceremony_result().unwrap();
        assert_eq!(
            (&record.t, reconstruct_stored_secret(&mut network, &record)),
            (key.t(), Some(s1))
        );
    }
}

#[test]
fn retires_key_only_with_quorum_and_before_expiry() {
    let (mut network, record) = create_default_network(P3);
    let other = network.generate_key();
    let proposal = Proposal {
        ceremony: Ceremony::Retire { key: record.compute_key_id(), record: record.compute_hash() },
        ..propose_refresh(&network, &record, 2)
    };
    let expired = Proposal { expires_at: network.get_time(), ..proposal.clone() };
    let ceremony = Ceremony::Retire { key: record.compute_key_id(), record: other.compute_hash() };
    for document in [
        network.fixture.endorse_proposal(&Proposal { ceremony, ..proposal.clone() }),
        proposal.to_document().unwrap(),
        network.fixture.endorse_proposal(&expired),
        network.fixture.endorse_proposal(&propose_refresh(&network, &record, 2)),
    ] {
        broadcast_command(&mut network, &HostCommand::Retire(document));
    }
    assert_eq!(count_stored_files(&mut network), 10);
    let retire = HostCommand::Retire(network.fixture.endorse_proposal(&proposal));
    broadcast_command(&mut network, &retire);
    assert!(
        count_stored_files(&mut network) == 5
            && reconstruct_stored_secret(&mut network, &other).is_some()
    );
}

#[test]
fn ignores_record_from_abandoned_run() {
    for profile in [P1, P3] {
        let (mut network, old) = create_default_network(profile);
        let run = create_reshare_run(&network, &old, &propose_refresh(&network, &old, 2));
        let delayed = network.intercept_records();
        for nonce in [1, 2] {
            assert!(
                execute_run(
                    &mut network,
                    &CeremonyRun { nonce: Digest([nonce; 32]), ..run.clone() }
                )
                .is_none()
            );
        }
        assert_eq!(delayed.borrow().len(), 2 * 3 * network.list_enroller_indices().len());
        delayed.take().into_iter().for_each(|packet| network.deliver_packet(packet));
        assert!(network.list_refusals().is_empty() && network.get_ceremony_result().is_some());
    }
}
