//! Tests of input shares that arrive asynchronously, some of which are invalid.

use manyseal_charter::Profile;
use manyseal_engine::ProtocolStep;
use manyseal_identity::RequestId;
use manyseal_mldsa::{Level::MlDsa44, NttVector};

use crate::{
    KeyRecord,
    committee::{
        HostCommand, OperationFailure, PartyEvent, PeerMessage, Progress,
        message::{Operation, SessionMessage},
    },
    p3::AdditiveShare,
    simulator::Message,
    tests::network::{HOST, Network, Packet, create_payload},
};

fn list_invalid_inputs(network: &Network, record: &KeyRecord) -> Vec<(usize, usize)> {
    let reports = network.iter_progress().filter_map(|(from, progress)| match progress {
        Progress::InvalidInput(key) => {
            Some((from, record.members.iter().position(|participant| participant.key == *key)?))
        }
        _ => None,
    });
    Vec::from_iter(std::collections::BTreeSet::from_iter(reports))
}

fn get_reported_input_count(network: &Network) -> Option<usize> {
    let counts = network.iter_progress().filter_map(|(_, progress)| match progress {
        Progress::InputsReceived(members) => Some(members.len()),
        _ => None,
    });
    counts.last()
}

#[test]
fn signs_with_one_message_from_each_of_any_t_members() {
    let mut network = Network::from_profile(Profile::P3, MlDsa44, 3, 5);
    let record = network.generate_key();
    for members in [[0, 1, 2], [4, 0, 3], [3, 2, 1]] {
        let job = network.create_job(&record, create_payload("a message"));
        network.clear_logs();
        network.submit_job(&job, &[]);
        for (count, member) in members.into_iter().enumerate() {
            assert_eq!(
                (get_reported_input_count(&network).unwrap_or(0), network.find_signature(&job)),
                (count, None)
            );
            network.send_input_shares(&job, &[member]);
            network.restart_node(member);
            network.advance_time(100);
        }
        assert_eq!(network.find_signature(&job).unwrap().1, members);
        assert_eq!(network.log.iter().filter(|packet| packet.from < 5).count(), 9);
        assert!(network.log.iter().all(|packet| packet.to >= 5));
    }
}

#[test]
fn keeps_input_shares_and_discards_pools_on_disconnect() {
    let (mut network, record) = Network::with_p3_key(MlDsa44);
    let job = network.create_job(&record, create_payload("a message"));
    let pool = network.get_pool(2, &record);
    network.submit_job(&job, &[0]);
    network.disconnect_node(network.get_party_indices()[1]);
    assert_eq!(
        (get_reported_input_count(&network), network.get_pool(2, &record)),
        (Some(0), vec![])
    );
    network.advance_time(1);
    assert_eq!(get_reported_input_count(&network), Some(1));
    assert!(network.get_pool(2, &record).iter().all(|presignature| !pool.contains(presignature)));
    network.send_input_shares(&job, &[2]);
    assert_eq!(network.find_signature(&job).unwrap().1, [0, 2]);
}

#[test]
fn refills_pool_and_accepts_resent_inputs_after_party_restart() {
    let (mut network, record) = Network::with_p3_key(MlDsa44);
    for party in network.get_party_indices() {
        let job = network.create_job(&record, create_payload("a message"));
        network.submit_job(&job, &[0]);
        network.restart_node(party);
        network.submit_job(&job, &[1]);
        assert_eq!(
            (get_reported_input_count(&network), network.find_signature(&job)),
            (Some(1), None)
        );
        network.send_input_shares(&job, &[0]);
        assert_eq!(network.find_signature(&job).unwrap().1, [1, 0]);
    }
    assert_eq!(
        (network.list_alarm_senders(), list_invalid_inputs(&network, &record)),
        (vec![], vec![])
    );
}

#[test]
fn excludes_and_reports_wrong_share_without_consuming_presignatures() {
    for profile in [Profile::P3, Profile::P2] {
        let mut network = Network::from_profile(profile, MlDsa44, 2, 3);
        let record = network.generate_key();
        let mut error = [[0; 256]; 4];
        error[3][255] = 1;
        *network.get_share_mut(2, &record) +=
            &manyseal_mldsa::Vector::from_coefficients(&error).ntt();
        let job = network.create_job(&record, create_payload("a message"));
        network.submit_job(&job, &[2, 0]);
        let [first, second, _] = network.get_party_indices();
        assert_eq!(list_invalid_inputs(&network, &record), [(first, 2), (second, 2)]);
        assert!(!network.has_sent(ProtocolStep::W1));
        network.send_input_shares(&job, &[1]);
        assert_eq!(network.find_signature(&job).unwrap().1, [0, 1]);
    }
}

#[test]
fn excludes_inconsistent_replicated_shares_without_blame_or_pool_loss() {
    let (mut network, record) = Network::with_p3_key(MlDsa44);
    for (party, share_index) in network
        .get_party_indices()
        .into_iter()
        .flat_map(|party| [(party, 0), (party, 1), (party, 2)])
    {
        network.set_filter(move |packet| {
            if let (0, true, Message::Peer(PeerMessage::InputShare(input_share))) =
                (packet.from, packet.to == party, &mut packet.message)
            {
                match input_share.replicated_share.0.get_mut(share_index) {
                    Some(AdditiveShare::Seeded(seed)) => seed.0[0] ^= 1,
                    Some(AdditiveShare::Explicit(vector)) => vector.multiply_by_scalar(2),
                    None => {
                        input_share.replicated_share.0 = [1, 2]
                            .map(|poly_count| AdditiveShare::Explicit(NttVector::zero(poly_count)))
                    }
                }
            }
            true
        });
        let job = network.create_job(&record, create_payload("a message"));
        let pool = network.get_pool(0, &record);
        network.submit_job(&job, &[0, 1]);
        assert_eq!((network.find_signature(&job), network.get_pool(0, &record)), (None, pool));
        network.send_input_shares(&job, &[2]);
        assert_eq!(network.find_signature(&job).unwrap().1, [1, 2]);
    }
    assert_eq!(
        (network.list_alarm_senders(), list_invalid_inputs(&network, &record)),
        (vec![], vec![])
    );
}

#[test]
fn keeps_first_input_share_when_second_is_malformed() {
    let (mut network, record) = Network::with_p3_key(MlDsa44);
    let job = network.create_job(&record, create_payload("a message"));
    network.submit_job(&job, &[0]);
    let first = network
        .log
        .iter()
        .find(|packet| packet.from == 0 && packet.to == network.get_party_indices()[1]);
    let mut second = first.unwrap().clone();
    let Message::Peer(PeerMessage::InputShare(input_share)) = &mut second.message else { panic!() };
    input_share.replicated_share.0.reverse();
    network.deliver_packet(second);
    network.send_input_shares(&job, &[1]);
    assert_eq!(network.find_signature(&job).unwrap().1, [0, 1]);
}

#[test]
fn resends_signature_to_host_without_contacting_signers() {
    let (mut network, record) = Network::with_p3_key(MlDsa44);
    let job = network.create_job(&record, create_payload("a message"));
    // Unlike `submit_job`, these steps never remove the signed request from the committee.
    network.send_to_enrollers(&HostCommand::Sign(job.clone()));
    network.run_until_idle();
    for member in [0, 1] {
        network.send_command(member, HostCommand::SendInputShare(job.clone()));
        network.run_until_idle();
    }
    let signature = network.find_signature(&job).unwrap();
    network.clear_logs();
    network.send_to_enrollers(&HostCommand::Sign(job.clone()));
    network.run_until_idle();
    assert_eq!((network.find_signature(&job), network.log.len()), (Some(signature), 0));
}

#[test]
fn retries_without_alarm_when_input_changes_during_operation() {
    let (mut network, record) = Network::with_p3_key(MlDsa44);
    let job = network.create_job(&record, create_payload("a message"));
    network.submit_job(&job, &[0]);
    let first = network
        .log
        .iter()
        .find(|packet| packet.from == 0 && packet.to == network.get_party_indices()[1]);
    let mut second: Packet = first.unwrap().clone();
    let Message::Peer(PeerMessage::InputShare(input_share)) = &mut second.message else { panic!() };
    let AdditiveShare::Explicit(vector) = &mut input_share.replicated_share.0[1] else { panic!() };
    vector.multiply_by_scalar(2);

    (1..3)
        .for_each(|member| network.send_command(member, HostCommand::SendInputShare(job.clone())));
    network.deliver_until(|network| {
        matches!(
            network.log.last().unwrap().message,
            Message::Peer(PeerMessage::Session {
                message: SessionMessage::Operation(Operation::Sign { .. }),
                ..
            })
        )
    });
    network.deliver_packet(second);
    network.deliver_all();
    network.advance_time(1);
    assert!(network.find_signature(&job).is_some());
    assert!(network.list_alarm_senders().is_empty());
}

/// The MAC check only identifies the faulty signer. Secrecy does not depend on that check.
#[test]
fn opens_no_response_when_wrong_share_bypasses_mac_check() {
    let (mut network, record) = Network::with_p3_key(MlDsa44);
    for party in network.get_party_indices().into_iter().take(2) {
        network.daemons[party]
            .key_store_mut()
            .committee_states
            .values_mut()
            .for_each(|committee_state| committee_state.mac_state = None);
        network.restart_node(party);
    }
    // This error is small enough to leave z in range, so only the r0 check detects the error.
    *network.get_share_mut(0, &record) +=
        &manyseal_mldsa::Vector::from_coefficients(&[[1; 256]; 4]).ntt();
    let job = network.create_job(&record, create_payload("a message"));
    network
        .set_filter(|packet| packet.get_step() != Some(ProtocolStep::Z) || panic!("z was opened"));
    network.send_to_enrollers(&HostCommand::Sign(job.clone()));
    (0..2)
        .for_each(|member| network.send_command(member, HostCommand::SendInputShare(job.clone())));
    let has_failed = |network: &Network| {
        network.iter_progress().any(|(_, progress)| {
            matches!(progress, Progress::Failed(OperationFailure::AllRejected))
        })
    };
    while !has_failed(&network) {
        network.log.clear();
        network.deliver_until(|network| network.log.len() == 100 || has_failed(network));
        assert!(!network.log.is_empty(), "the protocol stalled before reporting `AllRejected`");
    }
}

#[test]
fn erases_inputs_of_ended_requests_and_renews_pools_hourly() {
    let (mut network, record) = Network::with_p3_key(MlDsa44);
    let job = network.create_job(&record, create_payload("a message"));
    let pool = network.get_pool(0, &record);
    network.submit_job(&job, &[0]);
    network
        .send_to_enrollers(&HostCommand::RemoveJob(RequestId::from_body(&job.request.body).into()));
    network.submit_job(&job, &[1]);
    assert_eq!((network.find_signature(&job), network.get_pool(0, &record)), (None, pool.clone()));

    // The window closes while the host is disconnected, and setting the clock back restores no
    // input share.
    let now = network.get_time();
    let later = network.get_time() + std::time::Duration::from_hours(1);
    network.daemons.iter_mut().for_each(|daemon| {
        [later, now].into_iter().for_each(|at| daemon.handle_host_disconnect(HOST, at))
    });
    network.submit_job(&job, &[0]);
    assert_eq!(network.find_signature(&job), None);

    let pool = network.get_pool(0, &record);
    network.advance_time(3602);
    let renewed = network.get_pool(0, &record);
    assert!(!renewed.is_empty() && renewed.iter().all(|presignature| !pool.contains(presignature)));
}

#[test]
fn signs_with_more_keys_than_pools_within_total_capacity() {
    let (mut network, first) = Network::with_p3_key(MlDsa44);
    let mut records = vec![first];
    records.extend((0..crate::committee::MAX_KEYS + 2).map(|_| network.generate_key()));
    for record in &records {
        network.sign_with_committee(record, create_payload("a message"));
        let pool_sizes = records.iter().map(|record| network.get_pool(1, record).len());
        assert!(pool_sizes.sum::<usize>() <= 8 * (crate::committee::MAX_KEYS + 1));
    }
    assert!(
        network
            .events
            .iter()
            .any(|(_, event)| matches!(event, PartyEvent::PoolSize { presignature_count: 0, .. }))
    );
}
