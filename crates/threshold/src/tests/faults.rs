//! Tests with faulty or unavailable signers, and with altered, replayed, dropped or reordered
//! messages.

use std::time::Duration;

use manyseal_charter::fixture::Fixture;
use manyseal_identity::RequestId;
use manyseal_mldsa::Level::{self, MlDsa65};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde::{Serialize, de::DeserializeOwned};

use super::network::{Network, create_payload};
use crate::{CoordinatorReport, ExclusionReason, message::SetReply, simulator::Message};

fn corrupt_share(network: &mut Network, member: usize) {
    network.daemons[member]
        .key_store_mut()
        .shares
        .values_mut()
        .for_each(|key_share| key_share.share.multiply_by_scalar(2));
}

#[test]
fn identifies_wrong_share_and_completes_request() {
    for (level, faulty_signer) in Level::ALL.into_iter().zip(0..) {
        let (mut network, record) = Network::with_p1_key(level, 3, 5);
        corrupt_share(&mut network, faulty_signer);
        for _ in 0..2 {
            assert!(
                !network
                    .sign_with_p1(&record, create_payload("a message"))
                    .1
                    .contains(&faulty_signer)
            );
        }
        assert_eq!(network.fault_reports, [[faulty_signer]]);
    }
}

#[test]
fn identifies_both_faulty_signers() {
    let (mut network, record) = Network::with_p1_key(MlDsa65, 3, 5);
    corrupt_share(&mut network, 0);
    corrupt_share(&mut network, 2);
    assert_eq!(network.sign_with_p1(&record, create_payload("a message")).1, [1, 3, 4]);
    assert_eq!(network.fault_reports, [[0, 2]]);
}

#[test]
fn stalls_and_reports_irreplaceable_faulty_signer() {
    let (mut network, record) = Network::with_p1_key(MlDsa65, 2, 2);
    corrupt_share(&mut network, 1);
    let job = network.create_job(&record, create_payload("never"));
    let report = network.run_job(job);
    assert_eq!(network.extract_exclusions(report), [(1, ExclusionReason::Faulty)]);
}

#[track_caller]
fn assert_signs_without_member_1(
    expected_fault_reports: &[[usize; 1]],
    change: fn(&mut SetReply) -> bool,
) {
    let (mut network, record) = Network::with_p1_key(MlDsa65, 3, 4);
    network.corrupt_replies(1, change);
    assert_eq!(network.sign_with_p1(&record, create_payload("first")).1, [0, 2, 3]);
    assert_eq!(network.fault_reports, expected_fault_reports);
    let started_at = network.elapsed;
    assert_eq!(network.sign_with_p1(&record, create_payload("second")).1, [0, 2, 3]);
    assert_eq!(network.elapsed, started_at, "the second request also waited for a timeout");
}

fn corrupt_signature_shares(reply: &mut SetReply) {
    if let SetReply::SignatureShares { signature_shares: Ok(signature_shares), .. } = reply {
        signature_shares.iter_mut().for_each(|share| share.multiply_by_scalar(2));
    }
}

#[test]
fn identifies_signer_with_wrong_mask_seed() {
    assert_signs_without_member_1(&[[1]], |reply| {
        if let SetReply::Joined(Ok(seed)) = reply {
            seed.0[0] ^= 1;
        }
        true
    });
}

#[test]
fn identifies_signer_with_too_few_signature_shares() {
    assert_signs_without_member_1(&[[1]], |reply| {
        if let SetReply::SignatureShares { signature_shares: Ok(signature_shares), .. } = reply {
            signature_shares.pop();
        }
        true
    });
}

#[test]
fn identifies_faulty_signer_that_opens_wrong_pair_seeds() {
    assert_signs_without_member_1(&[[1]], |reply| {
        corrupt_signature_shares(reply);
        if let SetReply::PairSeeds(seeds) = reply {
            seeds.pop();
        }
        true
    });
}

#[test]
fn treats_signer_that_withholds_pair_seeds_as_unavailable() {
    assert_signs_without_member_1(&[], |reply| {
        corrupt_signature_shares(reply);
        !matches!(reply, SetReply::PairSeeds(_))
    });
}

#[test]
fn treats_unresponsive_signer_as_unavailable() {
    assert_signs_without_member_1(&[], |_| false);
    assert_signs_without_member_1(&[], |reply| !matches!(reply, SetReply::SignatureShares { .. }));
}

#[test]
fn excludes_signer_with_wrong_pair_hash_without_blaming_others() {
    assert_signs_without_member_1(&[], |reply| {
        if let SetReply::Paired { seed_hash: hash, .. } = reply {
            hash.0[0] ^= 1;
        }
        true
    });
}

#[test]
fn excludes_signer_that_repeatedly_closes_set() {
    assert_signs_without_member_1(&[], |reply| {
        *reply = SetReply::Closed;
        true
    });
}

#[test]
fn excludes_signer_that_withholds_seed_share() {
    let (mut network, record) = Network::with_p1_key(MlDsa65, 3, 4);
    network.set_filter(|packet| packet.from != 1 || !matches!(packet.message, Message::Offer(_)));
    assert_eq!(network.sign_with_p1(&record, create_payload("a message")).1, [0, 2, 3]);
}

#[test]
fn excludes_signer_with_clock_skew() {
    let (mut network, record) = Network::with_p1_key(MlDsa65, 3, 4);
    network.clock_skews[1] = Duration::from_secs(7200);
    assert_eq!(network.sign_with_p1(&record, create_payload("first")).1, [0, 2, 3]);
    network.log.clear();
    network.sign_with_p1(&record, create_payload("second"));
    assert!(!network.log.iter().any(|packet| packet.to == 1));
}

#[test]
fn replaces_disconnected_signer_without_timeout() {
    let (mut network, record) = Network::with_p1_key(MlDsa65, 3, 5);
    network.sign_with_p1(&record, create_payload("opens the set"));
    let job = network.create_job(&record, create_payload("interrupted"));
    network.enqueue_job(job);
    network.deliver_next();
    network.disconnect_member(0);
    assert!(matches!(network.collect_reports(1)[0], CoordinatorReport::Signed { .. }));
    assert_eq!(network.elapsed, Duration::ZERO);
}

fn flip_random_bit<T: Serialize + DeserializeOwned>(message: &mut T, rng: &mut StdRng) {
    let mut bytes = postcard::to_vec(message).unwrap();
    // Half of the flips go to the first bytes, where the tags, lengths and slots are.
    let end = if rng.random() { bytes.len() } else { bytes.len().min(80) };
    bytes[rng.random_range(..end)] ^= 1 << rng.random_range(0..8);
    if let Ok(altered) = postcard::from_bytes(&bytes) {
        *message = altered;
    }
}

enum Fault {
    Drop,
    Duplicate,
    Replay,
    Delay,
    FlipBit,
}

/// Each entry applies to one packet in 60.
const FAULTS: [Fault; 6] =
    [Fault::Drop, Fault::Duplicate, Fault::Replay, Fault::Delay, Fault::FlipBit, Fault::FlipBit];

/// `Network` asserts that no slot is used twice, and that every request terminates.
#[test]
fn preserves_signature_validity_and_slot_uniqueness_under_tampering() {
    let fixture = Fixture::with_fixed_keys(4);
    let mut signed_count = 0;
    let mut stalled_count = 0;
    for seed in 0..150 {
        let mut network = Network::from_seed(fixture.clone(), seed);
        let record = network.generate_p1_key(Level::MlDsa44, 2 + seed as usize % 2);
        let mut rng = StdRng::seed_from_u64(seed);
        let mut delayed = Vec::new();
        let mut seen = Vec::new();
        network.set_interceptor(move |mut packet| {
            if let Message::Job(_) = packet.message {
                return vec![packet];
            }
            seen.push(packet.clone());
            match FAULTS.get(rng.random_range(0..60)) {
                Some(Fault::Drop) => return vec![],
                Some(Fault::Duplicate) => return vec![packet.clone(), packet],
                Some(Fault::Replay) => {
                    return vec![seen[rng.random_range(..seen.len())].clone(), packet];
                }
                Some(Fault::Delay) => {
                    delayed.push(packet);
                    return vec![];
                }
                Some(Fault::FlipBit) => match &mut packet.message {
                    Message::Request(message) => flip_random_bit(message, &mut rng),
                    Message::Reply(message) => flip_random_bit(message, &mut rng),
                    Message::Offer(message) => flip_random_bit(message, &mut rng),
                    other => panic!("{other:?} is not a P1 message"),
                },
                None => {}
            }
            [packet].into_iter().chain(delayed.pop()).collect()
        });

        let jobs =
            ["a", "b", "c"].map(|text| (text, network.create_job(&record, create_payload(text))));
        jobs.iter().for_each(|(_, job)| network.enqueue_job(job.clone()));
        for outcome in network.collect_reports(3) {
            let CoordinatorReport::Signed { request_id, signature, .. } = outcome else {
                assert!(matches!(outcome, CoordinatorReport::Stalled { .. }), "{outcome:?}");
                stalled_count += 1;
                continue;
            };
            let is_reported_job =
                |job: &crate::SigningJob| RequestId::from_body(&job.request.body) == request_id;
            let (text, _) = jobs.iter().find(|(_, job)| is_reported_job(job)).unwrap();
            let key = record.to_public_key();
            assert!(
                key.verify_signature(&create_payload(text).compute_mu(&key).unwrap(), &signature),
                "seed {seed}"
            );
            signed_count += 1;
        }
    }
    assert!(
        signed_count > 100 && stalled_count > 20,
        "{signed_count} signed and {stalled_count} stalled"
    );
}

#[test]
fn selects_honest_signers_despite_disputes_from_two_faulty_members() {
    for faulty_mask in (0..32_u32).filter(|bits| bits.count_ones() == 2) {
        let is_honest = move |member: usize| faulty_mask >> member & 1 == 0;
        let (mut network, record) = Network::with_p1_key(Level::MlDsa44, 3, 5);
        let mut victims = std::collections::BTreeMap::new();
        // In each set, one faulty member disputes with one honest signer, so that both have the
        // same failure count.
        network.set_filter(move |packet| {
            let link = (packet.from, packet.to);
            if let Message::Offer(offer) = &mut packet.message
                && !is_honest(packet.from)
                && is_honest(packet.to)
                && *victims.entry(offer.set).or_insert(link) == link
            {
                offer.seed_share.0[0] ^= 1;
            }
            true
        });
        assert!(
            network.sign_with_p1(&record, create_payload("a message")).1.into_iter().all(is_honest)
        );
    }
}

#[test]
fn keeps_deadline_when_signer_replies_incrementally() {
    let (mut network, record) = Network::with_p1_key(MlDsa65, 3, 3);
    let job = network.create_job(&record, create_payload("slowly"));
    network.coordinator_mut().submit_job(job, Duration::ZERO);
    let (_, open) = network.coordinator_mut().take_output().messages.remove(0);
    let Message::Reply(joined) = network.send_to_member(0, open).remove(0) else { panic!() };
    network.coordinator_mut().handle_message(record.members[0].key, joined, Duration::from_secs(2));
    network.coordinator_mut().advance_timers(Duration::from_secs(3));
    assert!(matches!(
        network.coordinator_mut().take_output().reports[..],
        [CoordinatorReport::Stalled { .. }]
    ));
}
