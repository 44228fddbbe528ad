//! Tests with honest signers, and a host that sends unauthorized requests.

use std::{collections::BTreeSet, time::Duration};

use manyseal_charter::{Payload, Refusal};

use manyseal_mldsa::Level::{self, MlDsa65};

use super::network::{HOST, Network, create_payload};
use crate::{
    CoordinatorReport, ExclusionReason, KeyRecord, MAX_JOBS, SigningJob, SigningSetId, ToEnclave,
    ToMember,
    message::{SetReply, SetRequest},
    simulator::Message,
};

#[test]
fn signs_at_every_level_and_at_the_extremes_of_t_and_n() {
    for (level, threshold, member_count) in
        [(Level::MlDsa44, 2, 2), (MlDsa65, 2, 64), (MlDsa65, 32, 45), (Level::MlDsa87, 64, 64)]
    {
        let (mut network, record) = Network::with_p1_key(level, threshold, member_count);
        assert_eq!(network.sign_with_p1(&record, create_payload("")).1.len(), threshold);
        assert_eq!(network.sign_with_p1(&record, Payload::Mu([3; 64])).1.len(), threshold);
    }
}

#[test]
fn signs_with_any_t_members() {
    let (mut network, record) = Network::with_p1_key(MlDsa65, 3, 5);
    for online in (0..32_u32).filter(|online| online.count_ones() == 3) {
        let online = Vec::from_iter((0..5).filter(|n| online >> n & 1 == 1));
        (0..5).for_each(|member| network.disconnect_member(member));
        online.iter().for_each(|&member| network.connect_member(member));
        assert_eq!(network.sign_with_p1(&record, create_payload("any")).1, online);
    }
}

#[test]
fn signs_max_jobs_in_one_set_and_stalls_excess() {
    let (mut network, record) = Network::with_p1_key(MlDsa65, 3, 5);
    for n in 0..=MAX_JOBS {
        let job = network.create_job(&record, create_payload(&n.to_string()));
        network.enqueue_job(job.clone());
        network.enqueue_job(job);
    }
    let outcomes = network.collect_reports(MAX_JOBS + 2);
    assert_eq!(
        outcomes
            .iter()
            .filter(|outcome| matches!(outcome, CoordinatorReport::Signed { .. }))
            .count(),
        MAX_JOBS
    );
    assert_eq!(list_opened_sets(&network).len(), 1);
}

fn list_opened_sets(network: &Network) -> BTreeSet<SigningSetId> {
    let opened = network.log.iter().filter_map(|packet| match &packet.message {
        Message::Request(ToMember::Open(set)) => Some(set.compute_id()),
        _ => None,
    });
    opened.collect()
}

#[test]
fn signs_with_precomputed_slots() {
    let (mut network, record) = Network::with_p1_key(MlDsa65, 3, 5);
    network.sign_with_p1(&record, create_payload("opens the set"));
    for _ in 0..5 {
        assert!(
            network.coordinator_mut().precompute_presignature()
                && network.daemons[0].precompute_nonce_share(HOST,)
        );
        while network.coordinator_mut().precompute_presignature()
            || network.daemons[0].precompute_nonce_share(HOST)
        {}
        network.sign_with_p1(&record, create_payload("from the pools"));
    }
}

#[test]
fn erases_idle_set_at_enclave_and_signer() {
    let (mut network, record) = Network::with_p1_key(MlDsa65, 2, 2);
    network.sign_with_p1(&record, create_payload("opens the set"));
    network.coordinator_mut().advance_timers(Duration::from_secs(61));
    assert!(!network.coordinator_mut().precompute_presignature());
    assert!(network.daemons[0].precompute_nonce_share(HOST,));
    network.daemons[0].advance_timers(HOST, network.fixture.now + Duration::from_secs(91));
    assert!(!network.daemons[0].precompute_nonce_share(HOST,));
}

#[test]
fn stalls_with_fewer_than_t_signers() {
    let (mut network, record) = Network::with_p1_key(MlDsa65, 3, 5);
    (2..5).for_each(|member| network.disconnect_member(member));
    let job = network.create_job(&record, create_payload("two of three"));
    let report = network.run_job(job);
    assert_eq!(
        network.extract_exclusions(report),
        [2, 3, 4].map(|member| (member, ExclusionReason::Unavailable))
    );
    assert_eq!(network.monitor.count_used_slots(), 0);

    // Two signers also cannot sign if they and the host lower the record's threshold to 2.
    let lowered = KeyRecord { threshold: 2, ..record };
    for member in &mut network.daemons[..2] {
        member
            .key_store_mut()
            .shares
            .values_mut()
            .for_each(|key_share| key_share.record = lowered.clone());
    }
    let job = network.create_job(&lowered, create_payload("two of three"));
    assert!(matches!(network.run_job(job), CoordinatorReport::Stalled { .. }));
    assert!(network.monitor.count_used_slots() > 0);
}

#[track_caller]
fn assert_signers_refuse(
    refusal: Refusal,
    change: impl FnOnce(&mut SigningJob, &mut Network, &KeyRecord),
) {
    let (mut network, record) = Network::with_p1_key(MlDsa65, 3, 5);
    let mut job = network.create_job(&record, create_payload("pay 1"));
    change(&mut job, &mut network, &record);
    let report = network.run_job(job);
    assert_eq!(
        network.extract_exclusions(report),
        [0, 1, 2].map(|n| (n, ExclusionReason::Refused(refusal)))
    );
    assert_eq!(network.monitor.count_used_slots(), 0);
}

#[test]
fn refuses_request_altered_by_host() {
    assert_signers_refuse(Refusal::BadSignature, |job, network, record| {
        job.request.body = network.create_job(record, create_payload("pay 1000")).request.body;
    });
}

#[test]
fn refuses_request_for_another_key() {
    assert_signers_refuse(Refusal::UnknownKey, |job, network, _| {
        job.record = network.generate_p1_key(MlDsa65, 3).to_bytes().into();
    });
}

#[test]
fn refuses_record_with_altered_t() {
    assert_signers_refuse(Refusal::RecordMismatch, |job, _, record| {
        let mut record = record.clone();
        record.t.multiply_by_scalar(2);
        job.record = record.to_bytes().into();
    });
}

#[test]
fn refuses_mismatched_charter() {
    assert_signers_refuse(Refusal::CharterMismatch, |job, _, _| job.charter.0[0] ^= 1);
}

#[test]
fn refuses_request_replayed_after_expiry() {
    let (mut network, record) = Network::with_p1_key(MlDsa65, 2, 2);
    let job = network.create_job(&record, create_payload("once"));
    assert!(matches!(network.run_job(job.clone()), CoordinatorReport::Signed { .. }));
    network.advance_clock(Duration::from_secs(3600));
    network.run_until_idle();
    let report = network.run_job(job);
    let exclusions = network.extract_exclusions(report);
    assert!(matches!(exclusions[..], [(0, ExclusionReason::Refused(Refusal::Expired { .. })), _]));
}

/// Returns the first signing set and the first round that member 0 received.
fn find_first_set_and_round(
    network: &Network,
) -> (crate::p1::SigningSet, crate::message::SigningRound) {
    let mut requests = network.log.iter().filter_map(|packet| match &packet.message {
        Message::Request(request) if packet.to == 0 => Some(request.clone()),
        _ => None,
    });
    match (requests.next(), requests.next()) {
        (
            Some(ToMember::Open(set)),
            Some(ToMember::Set { request: SetRequest::Sign(round), .. }),
        ) => (set, round),
        other => panic!("{other:?}"),
    }
}

fn extract_single_reply(outgoing: Vec<Message>) -> SetReply {
    match &outgoing[..] {
        [Message::Reply(ToEnclave::Set { reply, .. })] => reply.clone(),
        other => panic!("{other:?}"),
    }
}

#[test]
fn refuses_set_that_is_not_t_record_members() {
    let (mut network, record) = Network::with_p1_key(MlDsa65, 3, 5);
    network.sign_with_p1(&record, create_payload("opens the set"));
    let [a, b, c, d, _] = record.members[..] else { panic!() };
    let non_member = manyseal_charter::Participant { index: 9, ..c };
    for signers in [
        vec![a],
        vec![a, b],
        vec![a, b, c, d],
        vec![a, b, b],
        vec![b, c, d],
        vec![a, b, non_member],
    ] {
        let set = crate::p1::SigningSet { signers, ..find_first_set_and_round(&network).0 };
        let reply = extract_single_reply(network.send_to_member(0, ToMember::Open(set)));
        assert!(matches!(reply, SetReply::Joined(Err(Refusal::RecordMismatch))));
    }
}

#[test]
fn closes_set_on_slot_reuse() {
    let (mut network, record) = Network::with_p1_key(MlDsa65, 2, 2);
    network.sign_with_p1(&record, create_payload("opens the set"));
    let (set, mut round) = find_first_set_and_round(&network);
    round.challenges[0].1.0[0] ^= 1;
    let reply = extract_single_reply(network.send_to_member(
        0,
        ToMember::Set { set_id: set.compute_id(), request: SetRequest::Sign(round) },
    ));
    assert!(matches!(reply, SetReply::Closed));
    assert!(!network.daemons[0].precompute_nonce_share(HOST,));
}

#[test]
fn refuses_challenge_for_unverified_request() {
    let (mut network, record) = Network::with_p1_key(MlDsa65, 2, 2);
    network.sign_with_p1(&record, create_payload("opens the set"));
    let (set, mut round) = find_first_set_and_round(&network);
    round.challenges.iter_mut().for_each(|(slot, _)| *slot += 1000);
    round.request.0[0] ^= 1;
    let reply = extract_single_reply(network.send_to_member(
        0,
        ToMember::Set { set_id: set.compute_id(), request: SetRequest::Sign(round.clone()) },
    ));
    assert!(matches!(
        reply,
        SetReply::SignatureShares { signature_shares: Err(Refusal::Malformed), .. }
    ));
    round.signed_request = None;
    let reply = extract_single_reply(network.send_to_member(
        0,
        ToMember::Set { set_id: set.compute_id(), request: SetRequest::Sign(round) },
    ));
    assert!(matches!(reply, SetReply::Closed));
}

#[test]
fn checks_expiry_in_each_round() {
    let (mut network, record) = Network::with_p1_key(MlDsa65, 2, 2);
    network.clock_skews.fill(Duration::from_secs(3599));
    network.sign_with_p1(&record, create_payload("in the last second"));
    network.clock_skews.fill(Duration::from_secs(3600));
    let (set, mut round) = find_first_set_and_round(&network);
    round.challenges.iter_mut().for_each(|(slot, _)| *slot += 1000);
    round.signed_request = None;
    let reply = extract_single_reply(network.send_to_member(
        0,
        ToMember::Set { set_id: set.compute_id(), request: SetRequest::Sign(round) },
    ));
    assert!(matches!(
        reply,
        SetReply::SignatureShares { signature_shares: Err(Refusal::Expired { .. }), .. }
    ));
}

#[test]
fn sizes_rounds_by_latency_not_signer_count() {
    let (mut network, record) = Network::with_p1_key(MlDsa65, 16, 16);
    let slot_counts = [1400, 1400, 1000, 1000].map(|micros| {
        network.reply_latency = Duration::from_micros(micros);
        network.sign_with_p1(&record, create_payload("timed"));
        network.log.iter().rev().find_map(|packet| match &packet.message {
            Message::Request(ToMember::Set { request: SetRequest::Sign(round), .. }) => {
                Some(round.challenges.len())
            }
            _ => None,
        })
    });
    assert_eq!((slot_counts[1], slot_counts[3]), (Some(32), Some(8)));
}

#[test]
fn stalls_large_requests_at_load_limit() {
    let (mut network, record) = Network::with_p1_key(MlDsa65, 8, 8);
    for _ in 0..3 {
        let job = network.create_job(&record, create_payload(&"x".repeat(1 << 20)));
        network.enqueue_job(job);
    }
    assert!(matches!(
        network.collect_reports(3)[..],
        [
            CoordinatorReport::Stalled { .. },
            CoordinatorReport::Signed { .. },
            CoordinatorReport::Signed { .. }
        ]
    ));
}

#[test]
fn refuses_old_charter_and_removed_members_after_amendment() {
    let (mut network, record) = Network::with_p1_key(MlDsa65, 2, 3);
    network.sign_with_p1(&record, create_payload("opens a set"));
    let amendment = network
        .fixture
        .build_amendment(&network.fixture.charter, |terms| drop(terms.members.remove("member-3")));
    network.daemons.iter_mut().for_each(|member| member.apply_amendment(&amendment).unwrap());
    assert!(network.daemons[0].apply_amendment(&network.fixture.document).is_err());
    assert_eq!(network.daemons[0].key_store_mut().amendments.len(), 1);
    let previous_slot_count = network.monitor.count_used_slots();
    let mut job = network.create_job(&record, create_payload("stale"));
    assert!(matches!(network.run_job(job.clone()), CoordinatorReport::Stalled { .. }));

    job.charter = amendment.charter_hash();
    network.disconnect_member(1);
    let report = network.run_job(job.clone());
    assert_eq!(
        network.extract_exclusions(report)[0],
        (0, ExclusionReason::Refused(Refusal::UnknownMember))
    );
    assert_eq!(network.monitor.count_used_slots(), previous_slot_count);
    network.disconnect_member(2);
    network.connect_member(1);
    assert!(matches!(network.run_job(job), CoordinatorReport::Signed { .. }));
}
