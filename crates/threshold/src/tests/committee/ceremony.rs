//! Tests of key generation by a committee.

use manyseal_charter::{Committee, Profile, Refusal, Scheme, fixture::Fixture};
use manyseal_engine::ProtocolStep;
use manyseal_mldsa::{
    FullPublicKey,
    Level::{self, MlDsa44},
};

use crate::{
    KeyRecord,
    committee::{HostCommand, OperationFailure, PeerMessage, message::DkgMessage},
    p3::AdditiveShare,
    shamir,
    simulator::Message,
    tests::network::{Network, create_payload},
};

#[test]
fn generates_uniform_secrets_and_shares_of_correct_degree() {
    for (level, threshold, member_count) in
        [(Level::MlDsa44, 2, 2), (Level::MlDsa65, 3, 5), (Level::MlDsa87, 33, 64)]
    {
        let mut network = Network::from_profile(Profile::P3, level, threshold, member_count);
        let record = network.generate_key();
        let shares =
            Vec::from_iter((0..member_count).map(|n| network.get_share_mut(n, &record).clone()));
        let indices = shamir::collect_indices(&record.members);
        assert!(shamir::reconstruct_secret(threshold - 1, &indices, &shares).is_none());
        let s1 = shamir::reconstruct_secret(threshold, &indices, &shares).unwrap();
        let mut s2 = record.t.clone();
        s2 -= &FullPublicKey::new(level, record.rho, record.t.clone()).unwrap().multiply_by_a(&s1);

        for secret in [s1, s2] {
            let mut counts = vec![0.0_f64; 2 * level.eta() as usize + 1];
            secret
                .inverse_ntt()
                .coefficients()
                .iter()
                .for_each(|c| counts[(c + level.eta()) as usize] += 1.0);
            let mean = counts.iter().sum::<f64>() / counts.len() as f64;
            assert!(
                counts.iter().map(|n| (n - mean).powi(2) / mean).sum::<f64>() < 35.0,
                "{counts:?}"
            );
        }
        network.sign_with_committee(&record, create_payload("a message"));
    }
}

#[test]
fn signs_without_enclave_and_stores_mac_state_at_two_parties() {
    let fixture = Fixture::with_fixed_keys(3);
    let mut proposal = fixture.build_proposal_with_profile(Profile::P3, MlDsa44, 2);
    let third = Some(fixture.parties[2].fingerprint());
    proposal.scheme =
        Scheme::P3(Committee { third_daemon: third, ..proposal.scheme.committee().unwrap() });
    let mut network = Network::from_proposal(fixture, proposal);
    let record = network.generate_key();
    network.sign_with_committee(&record, create_payload("a message"));
    let stored = network.get_party_indices().map(|party| {
        let key_store = network.daemons[party].key_store_mut();
        (
            key_store.committee_states[&record.compute_hash()].mac_state.is_some(),
            key_store.shares.len(),
        )
    });
    assert_eq!(stored, [(true, 0), (true, 0), (false, 0)]);
    assert_eq!(
        KeyRecord::from_bytes(&record.to_bytes()).unwrap().scheme.committee(),
        Some(network.get_committee())
    );
}

#[test]
fn refuses_dealing_with_mismatched_copies() {
    let mut network = Network::from_profile(Profile::P3, MlDsa44, 2, 3);
    for (faulty_party, share_index) in
        network.get_party_indices().into_iter().flat_map(|party| [(party, 0), (party, 1)])
    {
        network.set_filter(move |packet| {
            if let (
                true,
                Message::Peer(PeerMessage::Ceremony {
                    message: DkgMessage::Dealing { shares, .. },
                    ..
                }),
            ) = ((packet.from, packet.to) == (faulty_party, 1), &mut packet.message)
            {
                shares[share_index].multiply_by_scalar(2);
            }
            true
        });
        network.clear_logs();
        network.propose_key();
        network.deliver_all();
        assert_eq!(
            (network.list_failures(), network.list_stored_records().len()),
            (vec![OperationFailure::Dealing], 0)
        );
    }
}

#[test]
fn refuses_record_altered_by_one_party() {
    let mut network = Network::from_profile(Profile::P3, MlDsa44, 2, 3);
    for faulty_party in network.get_party_indices() {
        network.set_filter(move |packet| {
            if let (
                true,
                Message::Peer(PeerMessage::Ceremony {
                    message: DkgMessage::Record { record: bytes, .. },
                    ..
                }),
            ) = (packet.from == faulty_party, &mut packet.message)
            {
                let mut record = KeyRecord::from_bytes(bytes).unwrap();
                record.t += &manyseal_mldsa::Vector::from_coefficients(&[[1; 256]; 4]).ntt();
                *bytes = record.to_bytes().into();
            }
            true
        });
        network.propose_key();
        network.deliver_all();
        assert!(network.log.iter().any(|packet| matches!(
            packet.message,
            Message::Peer(PeerMessage::Ceremony { message: DkgMessage::Record { .. }, .. })
        )));
        assert_eq!(network.list_stored_records().len(), 0);
    }
}

#[test]
fn fails_ceremony_on_wrong_enrolled_share_before_proof() {
    let mut network = Network::from_profile(Profile::P3, MlDsa44, 2, 3);
    for faulty_party in 0..3 {
        network.set_filter(move |packet| {
            if let (true, Message::Peer(PeerMessage::InputShare(input_share))) =
                (packet.from == faulty_party, &mut packet.message)
            {
                input_share.replicated_share.0.iter_mut().for_each(|additive_share| {
                    if let AdditiveShare::Explicit(vector) = additive_share {
                        vector.multiply_by_scalar(2)
                    }
                });
            }
            true
        });
        network.clear_logs();
        network.propose_key();
        network.deliver_all();
        assert_eq!(
            (network.list_failures(), network.list_stored_records().len()),
            (vec![OperationFailure::Enrolment; 3], 0)
        );
        assert!(!network.has_sent(ProtocolStep::W1));
    }
}

#[test]
fn generates_one_key_for_repeated_proposal() {
    let (mut network, record) = Network::with_p3_key(MlDsa44);
    let repeated_command = HostCommand::Ceremony(crate::ceremony::CeremonyRun::from_document(
        network.fixture.endorse_proposal(&network.proposal),
    ));
    (0..3).for_each(|member| network.send_command(member, repeated_command.clone()));
    network.send_to_enrollers(&repeated_command);
    network.deliver_all();
    assert_eq!(
        Vec::from_iter(network.list_stored_records().iter().map(KeyRecord::compute_hash)),
        [record.compute_hash(); 3]
    );
    assert!(
        !network
            .log
            .iter()
            .any(|packet| matches!(packet.message, Message::Peer(PeerMessage::InputShare(_))))
    );
    assert_eq!(network.daemons[3].key_store_mut().committee_states.len(), 1);
}

#[test]
fn refuses_proposal_without_quorum_despite_consenting_leader_and_enclave() {
    let mut network = Network::from_profile(Profile::P3, MlDsa44, 2, 3);
    let endorsed = network.fixture.endorse_proposal(&network.proposal);
    let [leader, mac_key_holder, enclave] = network.get_party_indices();
    let mut under_endorsed = endorsed.clone();
    under_endorsed.endorsements.pop();
    network.send_command(
        mac_key_holder,
        HostCommand::Ceremony(crate::ceremony::CeremonyRun::from_document(under_endorsed.clone())),
    );
    network.send_command(
        enclave,
        HostCommand::Ceremony(crate::ceremony::CeremonyRun::from_document(under_endorsed)),
    );
    network.send_command(
        leader,
        HostCommand::Ceremony(crate::ceremony::CeremonyRun::from_document(endorsed)),
    );
    network.advance_time(3);
    assert_eq!(
        network.list_refusals(),
        [(mac_key_holder, Refusal::NoQuorum { endorsed: 1, quorum: 2 })]
    );
    assert!(!network.has_sent(ProtocolStep::Coin));
}
