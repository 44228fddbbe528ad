//! Tests of P1 key generation.

use manyseal_charter::{Profile::P1, Refusal};
use manyseal_mldsa::Level::MlDsa65;

use super::network::Network;
use crate::{
    KeyRecord,
    ceremony::CeremonyRun,
    committee::{
        HostCommand, OperationFailure, PeerMessage,
        message::{DkgMessage, EnrolmentMessage},
    },
    simulator::Message,
};

fn generate_and_count_shares(network: &mut Network) -> usize {
    network.propose_key();
    network.deliver_all();
    network.daemons.iter_mut().map(|member| member.key_store_mut().shares.len()).sum()
}

#[test]
fn derives_key_from_every_members_randomness() {
    let generate_key_id = |altered: Option<usize>| {
        let mut network = Network::from_profile(P1, MlDsa65, 2, 3);
        network.set_filter(move |packet| {
            if let Message::Peer(PeerMessage::Enrolment {
                message: EnrolmentMessage::Randomness(seed),
                ..
            }) = &mut packet.message
            {
                seed.0[0] ^= u8::from(altered == Some(packet.from));
            }
            true
        });
        network.generate_key().compute_key_id()
    };
    assert_eq!(generate_key_id(None), generate_key_id(None));
    (0..3).for_each(|member| assert_ne!(generate_key_id(Some(member)), generate_key_id(None)));
}

#[test]
fn refuses_proposal_without_quorum() {
    let mut network = Network::from_profile(P1, MlDsa65, 2, 2);
    let mut document = network.fixture.endorse_proposal(&network.proposal);
    document.endorsements.pop();
    network.start_run(&CeremonyRun::from_document(document));
    network.deliver_all();
    assert_eq!(
        network.list_refusals(),
        [0, 1].map(|n| (n, Refusal::NoQuorum { endorsed: 1, quorum: 2 }))
    );
    assert!(network.log.is_empty());
}

#[test]
fn generates_one_key_for_repeated_proposal() {
    let mut network = Network::from_profile(P1, MlDsa65, 2, 3);
    let record = network.generate_key();
    network.start_run(&CeremonyRun::from_document(
        network.fixture.endorse_proposal(&network.proposal),
    ));
    network.deliver_all();
    assert_eq!(
        (network.get_ceremony_result().unwrap().0.compute_hash(), network.log.len()),
        (record.compute_hash(), 0)
    );
}

#[test]
fn aborts_ceremony_on_wrong_enrolled_share_before_storing() {
    // With 2 of 2, any shares lie on a line, so only the proof of possession detects the error.
    for member_count in [2, 3] {
        let mut network = Network::from_profile(P1, MlDsa65, 2, member_count);
        network.set_filter(|packet| {
            if let (
                1,
                Message::Peer(PeerMessage::Enrolment {
                    message: EnrolmentMessage::Share(share),
                    ..
                }),
            ) = (packet.from, &mut packet.message)
            {
                share.multiply_by_scalar(2);
            }
            true
        });
        assert_eq!(
            (generate_and_count_shares(&mut network), network.list_failures()),
            (0, vec![OperationFailure::Enrolment])
        );
    }
}

#[test]
fn refuses_record_that_mismatches_proposal_or_share() {
    let changes: [fn(&mut KeyRecord); 7] = [
        |record| record.proof = None,
        |record| record.proof.as_mut().unwrap()[100] ^= 1,
        |record| record.threshold = 3,
        |record| record.epoch = 2,
        |record| record.policy = "strict".parse().unwrap(),
        |record| record.members.swap(0, 1),
        |record| record.share_hashes.rotate_left(1),
    ];
    for change in changes {
        let mut network = Network::from_profile(P1, MlDsa65, 2, 3);
        network.set_filter(move |packet| {
            if let Message::Peer(PeerMessage::Ceremony {
                message: DkgMessage::Record { record: bytes, .. },
                ..
            }) = &mut packet.message
            {
                let mut record = KeyRecord::from_bytes(bytes).unwrap();
                change(&mut record);
                *bytes = record.to_bytes().into();
            }
            true
        });
        assert_eq!(generate_and_count_shares(&mut network), 0);
        assert_eq!(network.list_refusals(), [0, 1, 2].map(|n| (n, Refusal::RecordMismatch)));
    }
}

#[test]
fn stores_certificate_and_identifies_missing_or_invalid_signature() {
    let mut network = Network::from_profile(P1, MlDsa65, 2, 3);
    assert_eq!(generate_and_count_shares(&mut network), 3);
    let (record, commit @ HostCommand::Commit { .. }) = network.get_ceremony_result().unwrap()
    else {
        panic!()
    };
    network.send_command(0, commit);
    let mut certificate = network.daemons[0].key_store_mut().certificates[&record.proposal].clone();
    certificate.0.pop();
    assert_eq!(
        certificate.verify_signatures(&record, &network.fixture.charter),
        Err(record.members[2].key)
    );
    certificate.0[1].0[0] ^= 1;
    assert_eq!(
        certificate.verify_signatures(&record, &network.fixture.charter),
        Err(record.members[1].key)
    );
}
