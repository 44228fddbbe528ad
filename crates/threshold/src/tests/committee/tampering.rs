//! Tests in which each party alters each type of message that it sends.

use std::{cell::Cell, collections::BTreeSet, rc::Rc};

use manyseal_engine::ProtocolStep::{self, *};
use manyseal_identity::{JobId, RequestId};
use manyseal_mldsa::Level::MlDsa44;
use manyseal_secret::SecretBuffer;

use crate::{
    KeyRecord, SigningJob,
    committee::{
        HostCommand, PeerMessage,
        message::{ExecutionLane, Operation, SessionMessage},
    },
    simulator::Message,
    tests::network::{HOST, Network, Packet, create_payload},
};

const TRIPLE_STEPS: [ProtocolStep; 5] = [Product, Barrier, Coin, Sacrifice, Bucket];
/// Exceeds both the abort rate limiter's delay and a session's message timeout.
const RECOVERY_SECONDS: usize = 13;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Phase {
    Ceremony,
    Refill,
    Signing,
}

/// Starts `phase`, and delivers all packets without advancing the time.
fn run_phase(network: &mut Network, record: &KeyRecord, phase: Phase) -> SigningJob {
    let job = network.create_job(record, create_payload("a message"));
    match phase {
        Phase::Ceremony => network.propose_key(),
        Phase::Refill => {
            network.disconnect_node(network.get_party_indices()[0]);
            network.clear_logs();
            network.send_to_enrollers(&HostCommand::PreparePool(job.record.clone()));
        }
        Phase::Signing => network.submit_job(&job, &[0, 1]),
    }
    network.deliver_all();
    job
}

/// Applies `change` to each packet until `change` returns true, and leaves all later packets
/// unchanged.
fn alter_once(
    network: &mut Network,
    mut change: impl FnMut(&mut Packet) -> bool + 'static,
) -> Rc<Cell<bool>> {
    let is_done = Rc::new(Cell::new(false));
    let flag = is_done.clone();
    network.set_filter(move |packet| {
        flag.set(flag.get() || change(packet));
        true
    });
    is_done
}

fn list_sent_steps(
    network: &Network,
    lane: ExecutionLane,
    from: usize,
    to: usize,
) -> Vec<ProtocolStep> {
    let packets = network.log.iter().filter(|packet| (packet.from, packet.to) == (from, to));
    let steps = packets.filter_map(|packet| match &packet.message {
        Message::Peer(PeerMessage::Session {
            message: SessionMessage::Round { lane: message_lane, message },
            ..
        }) if *message_lane == lane => Some(message.step),
        _ => None,
    });
    steps.collect()
}

/// Returns the steps that were altered.
fn alter_each_step(phase: Phase) -> BTreeSet<ProtocolStep> {
    let (mut network, record) = Network::with_p3_key(MlDsa44);
    let lane =
        if phase == Phase::Signing { ExecutionLane::Signing } else { ExecutionLane::Background };
    let parties = network.get_party_indices();
    run_phase(&mut network, &record, phase);
    let mut all_steps =
        BTreeSet::from_iter(list_sent_steps(&network, lane, parties[0], parties[1]));
    // The other steps run the same code as in the other phases.
    all_steps.retain(|step| {
        phase != Phase::Ceremony || [Coin, Candidates, PublicKey, Parity, Z].contains(step)
    });

    let pairs = [(0, 1), (0, 2), (1, 0), (1, 2), (2, 0), (2, 1)];
    for (&step, (faulty_party, victim)) in
        all_steps.iter().flat_map(|step| pairs.map(|pair| (step, pair)))
    {
        let case = format!("{phase:?}, {step:?}, from {faulty_party} to {victim}");
        let faulty_party = parties[faulty_party];
        let victim = parties[victim];
        network.clear_logs();
        let is_altered = alter_once(&mut network, move |packet| {
            let is_target_link = (packet.from, packet.to) == (faulty_party, victim);
            let round = packet.as_round_mut().filter(|(message_lane, message)| {
                is_target_link && (*message_lane, message.step) == (lane, step)
            });
            round
                .map(|(_, message)| match message.bytes.last_mut() {
                    Some(byte) => *byte ^= 1,
                    None => message.bytes = SecretBuffer::zero(1),
                })
                .is_some()
        });
        let job = run_phase(&mut network, &record, phase);
        assert!(is_altered.get(), "{case}");

        // After the altered round, the victim sends nothing that depends on a secret.
        let altered = list_sent_steps(&network, lane, faulty_party, victim)
            .iter()
            .position(|sent| *sent == step)
            .unwrap();
        let later =
            list_sent_steps(&network, lane, victim, faulty_party).into_iter().skip(altered + 1);
        let allowed_steps: &[ProtocolStep] = match step {
            View | Consent => &[View, Consent],
            Product => &TRIPLE_STEPS,
            _ => &[],
        };
        assert_eq!(
            Vec::from_iter(later.filter(|step| !allowed_steps.contains(step))),
            [],
            "{case}"
        );
        if ![View, Consent].contains(&step) {
            assert!(!network.list_alarm_senders().is_empty(), "{case}");
            assert!(
                (0..3).all(|position| network.get_pool(position, &record).is_empty()),
                "{case}"
            );
        }
        // Any reported signature is valid, because `find_signature` verifies it.
        assert!(network.find_signature(&job).is_none() || step == Z, "{case}");
        assert!(network.list_stored_records().is_empty(), "{case}");

        let abandoned = network.fixture.endorse_proposal(&network.proposal).proposal_id();
        for job_id in [JobId::from(abandoned), RequestId::from_body(&job.request.body).into()] {
            network.send_to_enrollers(&HostCommand::RemoveJob(job_id));
        }
        network.advance_time(RECOVERY_SECONDS);
    }
    network.sign_with_committee(&record, create_payload("after all that"));
    all_steps
}

#[test]
fn aborts_on_altered_signing_round() {
    assert_eq!(alter_each_step(Phase::Signing), [View, Consent, W1, Masked, And, Accept, Z].into());
}

#[test]
fn aborts_on_altered_refill_round() {
    let expected = TRIPLE_STEPS.into_iter().chain([View, Consent, And, Conversion]);
    assert_eq!(alter_each_step(Phase::Refill), expected.collect());
}

#[test]
fn aborts_on_altered_ceremony_round() {
    assert_eq!(alter_each_step(Phase::Ceremony), [Coin, Candidates, PublicKey, Parity, Z].into());
}

#[test]
fn generates_no_presignature_after_altered_seed_or_session_nonce() {
    let (mut network, record) = Network::with_p3_key(MlDsa44);
    for faulty_party in network.get_party_indices() {
        for alters_nonce in [false, true] {
            let is_altered = alter_once(&mut network, move |packet| match &mut packet.message {
                _ if packet.from != faulty_party => false,
                Message::Peer(PeerMessage::OpenSession { nonce: id, .. }) if alters_nonce => {
                    std::mem::replace(&mut id.0, [1; 32]) != [1; 32]
                }
                Message::Peer(PeerMessage::Session {
                    message: SessionMessage::SeedShare(seed_share),
                    ..
                }) if !alters_nonce => std::mem::replace(&mut *seed_share.0, [1; 32]) != [1; 32],
                _ => false,
            });
            run_phase(&mut network, &record, Phase::Refill);
            assert_eq!(
                is_altered.get(),
                !alters_nonce || faulty_party == network.get_party_indices()[0]
            );
            assert_eq!(network.has_sent(And), !is_altered.get());
            network.advance_time(RECOVERY_SECONDS);
        }
    }
    network.sign_with_committee(&record, create_payload("after all that"));
}

#[test]
fn declines_inconsistent_operation_without_consuming_presignatures() {
    let (mut network, record) = Network::with_p3_key(MlDsa44);
    let changes: [fn(&mut Vec<usize>, &mut usize); 4] = [
        |signers, _| signers.reverse(),
        |signers, _| signers[1] = signers[0],
        |signers, _| signers[1] = 99,
        |_, attempt_count| *attempt_count -= 1,
    ];
    for change in changes {
        let job = network.create_job(&record, create_payload("a message"));
        let pool = network.get_pool(1, &record);
        network.clear_logs();
        alter_once(&mut network, move |packet| match &mut packet.message {
            Message::Peer(PeerMessage::Session {
                message: SessionMessage::Operation(Operation::Sign { signers, attempt_count, .. }),
                ..
            }) => {
                change(signers, attempt_count);
                true
            }
            _ => false,
        });
        network.submit_job(&job, &[0, 1]);
        assert!(network.has_sent(Consent) && !network.has_sent(W1));
        assert_eq!((network.get_pool(1, &record), network.list_alarm_senders()), (pool, vec![]));
        network.advance_time(1);
        assert!(network.find_signature(&job).is_some());
    }
}

#[test]
fn excludes_one_input_share_on_altered_receipt() {
    let (mut network, record) = Network::with_p3_key(MlDsa44);
    let parties = network.get_party_indices();
    for faulty_party in parties {
        for alters_difference in [false, true] {
            network.set_filter(move |packet| {
                match &mut packet.message {
                    _ if packet.from != faulty_party => {}
                    Message::Peer(PeerMessage::Session {
                        message: SessionMessage::Receipt { member_index: 0, receipt, .. },
                        ..
                    }) if alters_difference => {
                        receipt.mac_difference = Some([1, 2, 3]);
                        receipt.is_matched &= faulty_party != parties[2];
                    }
                    Message::Peer(PeerMessage::Session {
                        message: SessionMessage::Receipt { member_index: 0, receipt, .. },
                        ..
                    }) => receipt.share_hash.0[0] ^= 1,
                    _ => {}
                }
                true
            });
            let job = network.create_job(&record, create_payload("a message"));
            network.submit_job(&job, &[0, 1, 2]);
            network.advance_time(2);
            // A leader that alters its MAC difference keeps proposing an input share that the other
            // MAC key holder refuses.
            let expected = (faulty_party != parties[0] || !alters_difference).then(|| vec![1, 2]);
            assert_eq!(network.find_signature(&job).map(|(_, signers)| signers), expected);
            network.send_to_enrollers(&HostCommand::RemoveJob(
                RequestId::from_body(&job.request.body).into(),
            ));
        }
    }
    assert!(network.list_alarm_senders().is_empty());
}

#[test]
fn limits_repeated_aborts_to_one_per_five_seconds() {
    let (mut network, record) = Network::with_p3_key(MlDsa44);
    let faulty_party = network.get_party_indices()[0];
    let prepare = HostCommand::PreparePool(record.to_bytes().into());
    let mut attempt_count = 0;
    for _ in 0..20 {
        loop {
            network.restart_node(faulty_party);
            network.clear_logs();
            network.send_to_enrollers(&prepare);
            network.deliver_until(|network| network.has_sent(Coin));
            if !network.has_sent(Coin) {
                break;
            }
            attempt_count += 1;
        }
        network.restart_node(faulty_party);
        network.advance_time(1);
    }
    assert_eq!(attempt_count, 3 + 3);
}

#[test]
fn opens_nothing_when_honest_parties_pools_diverge() {
    let (mut network, record) = Network::with_p3_key(MlDsa44);
    let job = network.create_job(&record, create_payload("a message"));
    for party in &network.get_party_indices()[..2] {
        network.daemons[*party]
            .get_mpc_party_mut(HOST)
            .discard_one_presignature(record.compute_hash());
    }
    network.submit_job(&job, &[0, 1]);
    assert!(network.has_sent(Consent) && !network.has_sent(W1));
}
