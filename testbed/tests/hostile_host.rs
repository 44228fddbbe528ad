//! Tests the enclave and the daemons, with attestation and encryption, against a malicious host.

use manyseal_attestation::simulated::{Fault, SimulatedPlatform};
use manyseal_channel::Packet;
use manyseal_charter::Payload;
use manyseal_identity::{Algorithm, Digest, SigningKey};
use manyseal_mldsa::Level;
use manyseal_testbed::{
    HostFrame, InProcessAppliance, connect_daemons, create_appliance, create_disconnected_appliance,
};
use manyseal_threshold::CoordinatorReport;
use manyseal_wire::{Attestation, HostToDaemon};
use rand::{RngExt, SeedableRng, rngs::StdRng};

enum PacketFault {
    Drop,
    Duplicate,
    Delay,
    FlipBit,
}

/// Each entry applies to one packet in 30.
const PACKET_FAULTS: [PacketFault; 4] =
    [PacketFault::Drop, PacketFault::Duplicate, PacketFault::Delay, PacketFault::FlipBit];

/// Returns the number of packets that the host relays in 60 simulated seconds.
fn count_sent_packets(
    modify_platform: fn(&mut SimulatedPlatform),
    mut modify_attestation: impl FnMut(&mut Attestation) + 'static,
) -> usize {
    let mut appliance = create_disconnected_appliance(2, 0);
    modify_platform(&mut appliance.enclaves[0].platform);
    appliance.set_filter(move |packet| {
        if let HostFrame::ToDaemon(HostToDaemon::Evidence(attestation)) = &mut packet.message {
            modify_attestation(attestation);
        }
        true
    });
    connect_daemons(&mut appliance);
    (0..60).for_each(|_| appliance.run_one_second());
    appliance.monitor.packet_count
}

#[test]
fn sends_no_packets_to_enclave_that_fails_attestation() {
    assert!(count_sent_packets(|_| (), |_| ()) > 0);
    assert_eq!(count_sent_packets(|platform| platform.measurement.0[0] ^= 1, |_| ()), 0);
    assert_eq!(
        count_sent_packets(|platform| platform.fault = Some(Fault::DebugEnclave), |_| ()),
        0
    );
    assert_eq!(
        count_sent_packets(|platform| *platform = SimulatedPlatform::new_random().unwrap(), |_| ()),
        0
    );
}

#[test]
fn refuses_channel_key_substituted_by_host() {
    let host_key = SigningKey::new_random(Algorithm::MlDsa65).fingerprint();
    assert_eq!(
        count_sent_packets(|_| (), move |attestation| attestation.channel_key = host_key),
        0
    );
}

#[test]
fn refuses_quote_for_different_nonce() {
    let mut previous_evidence = None;
    let replay = move |attestation: &mut Attestation| match previous_evidence
        .replace(attestation.evidence.clone())
    {
        Some(earlier) => attestation.evidence = earlier,
        None => attestation.nonce = Digest([0; 32]),
    };
    assert_eq!(count_sent_packets(|_| (), replay), 0);
}

#[test]
fn resumes_signing_without_fault_reports_after_packet_tampering() {
    let mut appliance = create_appliance(4, 0);
    let record = appliance.create_key(appliance.fixture.build_proposal(Level::MlDsa44, 3));
    let key = record.to_public_key();
    let mut stall_count = 0;
    for seed in 0..60 {
        let mut rng = StdRng::seed_from_u64(seed);
        let mut delayed_frame = None;
        appliance.set_interceptor(move |mut frame| {
            match (PACKET_FAULTS.get(rng.random_range(0..30)), frame.message.as_packet_mut()) {
                (Some(PacketFault::Drop), Some(_)) => return vec![],
                (Some(PacketFault::Duplicate), Some(_)) => return vec![frame.clone(), frame],
                (Some(PacketFault::Delay), Some(_)) => {
                    return Vec::from_iter(delayed_frame.replace(frame));
                }
                (
                    Some(PacketFault::FlipBit),
                    Some(Packet::Hello { tls, .. } | Packet::Data { tls, .. }),
                ) => {
                    let mut bytes = tls.to_vec();
                    bytes[rng.random_range(..tls.len())] ^= 1 << rng.random_range(0..8);
                    *tls = bytes.into();
                }
                _ => {}
            }
            [frame].into_iter().chain(delayed_frame.take()).collect()
        });
        let mu = [seed as u8; 64];
        let job = appliance.create_job(&record, Payload::Mu(mu));
        // The host resubmits a request that the enclave reports as stalled.
        let signature = (0..20).find_map(|_| {
            appliance.enqueue_job(job.clone());
            match appliance.collect_reports(1).remove(0) {
                CoordinatorReport::Signed { signature, .. } => return Some(signature),
                CoordinatorReport::Stalled { .. } => stall_count += 1,
                other => panic!("seed {seed}: {other:?}"),
            }
            appliance.clear_interceptor();
            (0..5).for_each(|_| appliance.run_one_second());
            None
        });
        assert!(key.verify_signature(&mu, &signature.expect("signing resumes")), "seed {seed}");
        assert!(appliance.fault_reports.is_empty(), "seed {seed}");
    }
    assert!(
        stall_count > 5,
        "tampering stalled only {stall_count} requests, too few to exercise recovery"
    );
}

#[test]
fn reattests_and_disconnects_when_collateral_expires_without_new_quote() {
    let twenty_days = std::time::Duration::from_secs(20 * 24 * 3600);
    let mut appliance = create_appliance(2, 0);
    let advance_and_check_online = |appliance: &mut InProcessAppliance| {
        appliance.elapsed += twenty_days;
        appliance.run_one_second();
        appliance.enclaves[0].online_daemons.len() == 2
    };
    assert!(advance_and_check_online(&mut appliance) && advance_and_check_online(&mut appliance));
    appliance.set_filter(|packet| {
        !matches!(packet.message, HostFrame::ToDaemon(HostToDaemon::Evidence(_)))
    });
    assert!(advance_and_check_online(&mut appliance));
    assert!(!advance_and_check_online(&mut appliance));
}
