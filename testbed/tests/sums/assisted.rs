use std::collections::BTreeSet;

use jiff::Timestamp;
use manyseal_attestation::{Binding, simulated::SimulatedPlatform};
use manyseal_identity::Fingerprint;
use manyseal_sums::{
    Error, Message, Payloads, ProtocolError, Step,
    assisted::{ContributionCommitment, HelperCommand, MaskSumMetadata},
};
use manyseal_testbed::sums::{
    CohortFixture, CohortSize, HelperNodes, ProofMode, RecordingTransport, create_seeded_rng,
};

use crate::{add_to_total, send_vector, send_vectors, unwrap_protocol_error, verify_result};

const ALL_INDICES: [usize; 5] = [0, 1, 2, 3, 4];

/// Opens round 1 for five contributors with a `minimum` of 3, using the first three of four nodes.
fn set_up_round(length: usize) -> (CohortFixture, HelperNodes, RecordingTransport) {
    let mut nodes = HelperNodes::new(4);
    let fixture = CohortFixture::new(
        nodes.build_protocol(ProofMode::WithProof),
        CohortSize { contributor_count: 5, length },
        |params| params.minimum = 3,
    );
    let transport = nodes.open_round(&fixture, 1, &[0, 1, 2]);
    (fixture, nodes, transport)
}

fn set_up_collected_round() -> (CohortFixture, HelperNodes, RecordingTransport) {
    let (fixture, mut nodes, mut transport) = set_up_round(4);
    send_vectors(&fixture, &ALL_INDICES, 1, &mut transport);
    nodes
        .broadcast_command(&HelperCommand::AddContributions(
            transport.messages.iter().map(|message| message.header.clone()).collect(),
        ))
        .unwrap();
    (fixture, nodes, transport)
}

#[test]
fn computes_exact_total_at_any_width_and_length() {
    let mut nodes = HelperNodes::new(3);
    // The last length is too large for the nodes to precompute masks.
    for (length, bound, proof_mode) in [
        (1, 1, ProofMode::WithProof),
        (6145, 715_827_882, ProofMode::WithProof),
        (7, i64::MAX / 3, ProofMode::WithProof),
        (140_000, 9, ProofMode::WithoutProof),
    ] {
        let fixture = CohortFixture::new(
            nodes.build_protocol(proof_mode),
            CohortSize { contributor_count: 3, length },
            |params| params.bound = bound.into(),
        );
        let mut transport = nodes.open_round(&fixture, 1, &[0, 1, 2]);
        send_vectors(&fixture, &[2, 0, 1], 1, &mut transport);
        let verified =
            verify_result(&fixture, &nodes.finish_round(&fixture, transport).unwrap(), 1).unwrap();
        assert_eq!(
            (verified.total.units, verified.verification.is_proven()),
            (fixture.compute_expected_total(&[0, 1, 2], 1), proof_mode == ProofMode::WithProof)
        );
    }
}

#[test]
fn ignores_early_seeds_without_matching_vector() {
    let (fixture, mut nodes, mut transport) = set_up_round(10);
    let mut contributors = fixture.create_contributors();
    contributors.iter_mut().for_each(|contributor| {
        contributor.send_seeds(1, &mut transport, Timestamp::now()).unwrap()
    });
    for contributor_index in [0, 3] {
        contributors[contributor_index]
            .contribute_vector(
                1,
                fixture.encode_values(&fixture.generate_values(contributor_index, 1)),
                &mut transport,
                &mut BTreeSet::new(),
                &mut create_seeded_rng(1),
                Timestamp::now(),
            )
            .unwrap();
    }
    // Contributor 4 has been restarted, and has lost its seeds.
    send_vectors(&fixture, &[4], 1, &mut transport);
    let verified =
        verify_result(&fixture, &nodes.finish_round(&fixture, transport).unwrap(), 1).unwrap();
    assert_eq!(
        (verified.total.units, verified.contributors.len()),
        (fixture.compute_expected_total(&[0, 3, 4], 1), 3)
    );
}

#[test]
fn refuses_contributor_that_sent_only_seeds() {
    let (fixture, mut nodes, mut transport) = set_up_round(4);
    send_vectors(&fixture, &[0], 1, &mut transport);
    fixture.create_contributors()[1..].iter_mut().for_each(|contributor| {
        contributor.send_seeds(1, &mut transport, Timestamp::now()).unwrap()
    });
    nodes
        .send_command(
            1,
            HelperCommand::AddContributions(
                transport.messages.into_iter().map(|message| message.header).collect(),
            ),
        )
        .unwrap();
    assert_eq!(
        nodes.send_command(1, HelperCommand::Close(ALL_INDICES.into())).unwrap_err(),
        ProtocolError::MissingVector
    );
}

#[test]
fn refuses_second_unmask_request() {
    let (fixture, mut nodes, transport) = set_up_collected_round();
    nodes.broadcast_command(&HelperCommand::Close(ALL_INDICES.into())).unwrap();
    assert_eq!(nodes.broadcast_command(&HelperCommand::Unmask(Vec::new())).unwrap().len(), 3);
    assert_eq!(
        nodes.send_command(0, HelperCommand::Unmask(Vec::new())).unwrap_err(),
        ProtocolError::AlreadyUnmasked
    );
    assert_eq!(
        nodes.send_command(1, HelperCommand::Close(ALL_INDICES[1..].into())).unwrap_err(),
        ProtocolError::AlreadyUnmasked
    );
    nodes.open_round(&fixture, 1, &[2]);
    assert_eq!(
        nodes
            .send_command(
                2,
                HelperCommand::AddContributions(vec![transport.messages[0].header.clone()])
            )
            .unwrap_err(),
        ProtocolError::NodeKeyMismatch
    );
}

#[test]
fn refuses_set_with_too_few_duplicate_or_unknown_contributors() {
    let (_, mut nodes, _) = set_up_collected_round();
    assert_eq!(
        nodes.send_command(0, HelperCommand::Close(vec![0, 1])).unwrap_err(),
        ProtocolError::TooFewContributors { present: 2, minimum: 3 }
    );
    assert_eq!(
        nodes.send_command(1, HelperCommand::Close(vec![0, 0, 0])).unwrap_err(),
        ProtocolError::DuplicateOrUnordered
    );
    assert_eq!(
        nodes.send_command(2, HelperCommand::Close(vec![0, 7, 8])).unwrap_err(),
        ProtocolError::MissingVector
    );
    assert_eq!(
        nodes.send_command(0, HelperCommand::Close(ALL_INDICES.into())).unwrap_err(),
        ProtocolError::AlreadyUnmasked
    );
}

/// No combination of the host's words with coefficients −1, 0 and 1 equals a plaintext value.
#[test]
fn hides_vectors_and_fails_proof_when_nodes_unmask_different_sets() {
    let (fixture, mut nodes, transport) = set_up_collected_round();
    for (node, set) in nodes.selected_indices.clone().into_iter().zip([
        &ALL_INDICES[..],
        &ALL_INDICES[1..],
        &ALL_INDICES[..4],
    ]) {
        nodes.send_command(node, HelperCommand::Close(set.into())).unwrap();
    }
    let messages =
        [transport.messages, nodes.broadcast_command(&HelperCommand::Unmask(Vec::new())).unwrap()]
            .concat();
    let read_third_word = |message: &Message| i32::from_le_bytes(message.payload.as_chunks().0[2]);
    let secrets = Vec::from_iter(
        ALL_INDICES
            .map(|contributor_index| fixture.generate_values(contributor_index, 1)[2] as i32),
    );
    let combine = |sums: Vec<i32>, word: i32| {
        sums.iter()
            .flat_map(|sum| [-1, 0, 1].map(|k: i32| sum.wrapping_add(k.wrapping_mul(word))))
            .collect()
    };
    assert!(
        messages
            .iter()
            .map(read_third_word)
            .fold(vec![0], combine)
            .iter()
            .all(|sum| !secrets.contains(sum))
    );
    let total = fixture
        .compute_expected_total(&ALL_INDICES, 1)
        .into_iter()
        .flat_map(i64::to_le_bytes)
        .collect();
    assert_eq!(
        verify_result(&fixture, &manyseal_sums::RoundResult { total, messages }, 1).unwrap_err(),
        ProtocolError::CommitmentMismatch
    );
}

#[test]
fn refuses_contributors_with_different_node_lists() {
    let (fixture, mut nodes, mut transport) = set_up_round(4);
    let mut other_transport = nodes.open_round(&fixture, 1, &[3]);
    other_transport.node_list.key_headers.extend(transport.node_list.key_headers.iter().cloned());
    other_transport.node_list.key_headers.sort_by_key(|header| Fingerprint::from_der(&header.key));
    send_vectors(&fixture, &[0, 1], 1, &mut transport);
    send_vectors(&fixture, &[2], 1, &mut other_transport);
    nodes
        .send_command(
            1,
            HelperCommand::AddContributions(
                transport
                    .messages
                    .into_iter()
                    .chain(other_transport.messages)
                    .map(|message| message.header)
                    .collect(),
            ),
        )
        .unwrap();
    assert_eq!(
        nodes.send_command(1, HelperCommand::Close(vec![0, 1, 2])).unwrap_err(),
        ProtocolError::NodeKeyMismatch
    );
}

/// If the masks were equal, three copies would unmask to three times the original vector.
#[test]
fn derives_different_masks_from_copied_kem_ciphertext() {
    let (fixture, mut nodes, mut transport) = set_up_round(4);
    send_vectors(&fixture, &[0], 1, &mut transport);
    let victim = transport.messages.remove(0);
    let contribution_commitment: ContributionCommitment =
        manyseal_wire::decode_frame(&victim.header.metadata).unwrap();
    let copy = |contributor_index: usize| {
        Message::new_signed(
            &fixture.keys[contributor_index],
            fixture.get_round_id(1),
            Step::Vector,
            &contribution_commitment,
            Payloads::single(victim.payload.to_vec()),
        )
    };
    transport.messages = vec![copy(1), copy(2), copy(3)];
    let round_result = nodes.finish_round(&fixture, transport).unwrap();
    let actual = round_result.total.as_chunks().0.iter().map(|&word| i64::from_le_bytes(word));
    assert!(actual.zip(fixture.generate_values(0, 1)).all(|(actual, secret)| actual != 3 * secret));
    assert_eq!(verify_result(&fixture, &round_result, 1).unwrap_err(), ProtocolError::WrongTotal);
}

#[test]
fn refuses_contribution_from_other_round_or_unknown_sender() {
    let (fixture, mut nodes, transport) = set_up_collected_round();
    let contribution_commitment: ContributionCommitment =
        manyseal_wire::decode_frame(&transport.messages[0].header.metadata).unwrap();
    let unknown_sender_message = Message::new_signed(
        &nodes.keys[3],
        fixture.get_round_id(1),
        Step::Vector,
        &contribution_commitment,
        Payloads::default(),
    );
    assert_eq!(
        nodes
            .send_command(1, HelperCommand::AddContributions(vec![unknown_sender_message.header]))
            .unwrap_err(),
        ProtocolError::UnknownSender
    );
    nodes.open_round(&fixture, 2, &[0, 1, 2]);
    assert_eq!(
        nodes
            .send_command(
                1,
                HelperCommand::AddContributions(vec![transport.messages[0].header.clone()])
            )
            .unwrap_err(),
        ProtocolError::InvalidSignature
    );
}

#[test]
fn refuses_altered_total() {
    let (fixture, mut nodes, mut transport) = set_up_round(6150);
    send_vectors(&fixture, &ALL_INDICES, 1, &mut transport);
    let round_result = nodes.finish_round(&fixture, transport).unwrap();
    // A total has 19 bits here, so the last two cases leave the packed scalar unchanged.
    for offsets in [
        &[(0, 1)][..],
        &[(6149, -1)],
        &[(5, 1), (6149, -1)],
        &[(2, 1 << 19), (3, -1)],
        &[(2, -1 << 19), (3, 1)],
    ] {
        let mut altered = round_result.clone();
        offsets.iter().for_each(|&(position, offset)| add_to_total(&mut altered, position, offset));
        assert_eq!(
            verify_result(&fixture, &altered, 1).unwrap_err(),
            ProtocolError::WrongTotal,
            "{offsets:?}"
        );
    }
    let mut missing_contribution = round_result.clone();
    missing_contribution.messages.remove(0);
    assert_eq!(
        verify_result(&fixture, &missing_contribution, 1).unwrap_err(),
        ProtocolError::Disagreement
    );
    assert_eq!(
        verify_result(&fixture, &round_result, 2).unwrap_err(),
        ProtocolError::InvalidSignature
    );
    assert!(verify_result(&fixture, &round_result, 1).is_ok());
}

#[test]
fn refuses_blinder_changed_after_commitment() {
    let (fixture, mut nodes, mut transport) = set_up_round(4);
    send_vectors(&fixture, &ALL_INDICES, 1, &mut transport);
    let mut round_result = nodes.finish_round(&fixture, transport).unwrap();
    let mut metadata: MaskSumMetadata =
        manyseal_wire::decode_frame(&round_result.messages[5].header.metadata).unwrap();
    metadata.opening.blinder[0] ^= 1;
    let key = &nodes.keys[nodes.selected_indices[0]];
    metadata.node_commitments[0] =
        metadata.opening.compute_commitment(fixture.get_round_id(1), key.fingerprint(), 0);
    round_result.messages[5] = Message::new_signed(
        key,
        fixture.get_round_id(1),
        Step::Masks,
        &metadata,
        Payloads::default(),
    );
    assert_eq!(
        verify_result(&fixture, &round_result, 1).unwrap_err(),
        ProtocolError::CommitmentMismatch
    );
}

/// With a matching commitment from a colluder, three equal blinders would prove three times the
/// total.
#[test]
fn refuses_commitment_and_blinder_copied_from_other_node() {
    let (fixture, mut nodes, transport) = set_up_collected_round();
    let commitment =
        nodes.send_command(0, HelperCommand::Close(ALL_INDICES.into())).unwrap().unwrap();
    let honest_response = nodes
        .send_command(0, HelperCommand::from_unmask_responses([&commitment; 3]))
        .unwrap()
        .unwrap();
    let metadata: MaskSumMetadata =
        manyseal_wire::decode_frame(&honest_response.header.metadata).unwrap();
    let copy = |&node: &usize| {
        Message::new_signed(
            &nodes.keys[node],
            fixture.get_round_id(1),
            Step::Masks,
            &metadata,
            Payloads::default(),
        )
    };
    let messages =
        transport.messages.into_iter().chain(nodes.selected_indices.iter().map(copy)).collect();
    let round_result = manyseal_sums::RoundResult { total: vec![0; 32].into(), messages };
    assert_eq!(
        verify_result(&fixture, &round_result, 1).unwrap_err(),
        ProtocolError::CommitmentMismatch
    );
}

#[test]
fn returns_signer_summary_only_for_proven_total() {
    let (fixture, mut nodes, mut transport) = set_up_round(4);
    send_vectors(&fixture, &ALL_INDICES, 1, &mut transport);
    let round_result = nodes.finish_round(&fixture, transport).unwrap();
    let headers =
        Vec::from_iter(round_result.messages.iter().map(|message| message.header.clone()));
    for offset in [1, 0] {
        let mut altered = round_result.clone();
        add_to_total(&mut altered, 0, offset);
        nodes
            .send_command(3, HelperCommand::BeginVerification(fixture.cohort.to_json().into()))
            .unwrap();
        nodes.send_command(3, HelperCommand::VerifyContributions(headers[..5].into())).unwrap();
        let command =
            HelperCommand::VerifyPart { total: altered.total, headers: headers[5..].into() };
        let output = nodes.send_request(3, command);
        assert_eq!(output.response.result.is_ok(), offset == 0);
        let summary = verify_result(&fixture, &round_result, 1).unwrap().summary;
        assert_eq!(output.proven_summary, summary.filter(|_| offset == 0));
    }
}

#[test]
fn refuses_node_list_that_host_could_control() {
    let (fixture, mut nodes, honest_transport) = set_up_round(4);
    let try_send_with = |modify_transport: &dyn Fn(&mut RecordingTransport)| {
        let mut transport = RecordingTransport {
            node_list: honest_transport.node_list.clone(),
            messages: Vec::new(),
        };
        modify_transport(&mut transport);
        let result = send_vector(&fixture, 0, 1, &[1; 4], &mut transport);
        assert!(transport.messages.is_empty());
        result
    };
    assert_eq!(
        unwrap_protocol_error(&try_send_with(&|tampered| _ = tampered.node_list.key_headers.pop())),
        ProtocolError::TooFewNodes { present: 2, minimum: 3 }
    );
    assert_eq!(
        unwrap_protocol_error(&try_send_with(&|tampered| tampered.node_list.key_headers[1] =
            tampered.node_list.key_headers[0].clone())),
        ProtocolError::DuplicateOrUnordered
    );
    assert_eq!(
        unwrap_protocol_error(&try_send_with(&|tampered| tampered.node_list.key_headers[1]
            .metadata =
            tampered.node_list.key_headers[0].metadata.clone())),
        ProtocolError::InvalidSignature
    );
    assert_eq!(
        unwrap_protocol_error(&try_send_with(&|tampered| tampered.node_list.evidence = None)),
        ProtocolError::UnknownSender
    );
    let binding = Binding {
        channel_key: nodes.keys[0].fingerprint(),
        nonce: fixture.cohort.hash().to_digest(),
    };
    let wrong_key_binding = Binding { channel_key: nodes.keys[1].fingerprint(), ..binding };
    for (platform, binding) in
        [(&SimulatedPlatform::new_random().unwrap(), binding), (&nodes.platform, wrong_key_binding)]
    {
        let evidence = platform.create_evidence(&binding, Timestamp::now()).ok();
        assert!(matches!(
            try_send_with(&|tampered| tampered.node_list.evidence = evidence.clone()),
            Err(Error::Enclave(_))
        ));
    }
    let other_round_nodes = nodes.open_round(&fixture, 2, &[0, 1, 2]).node_list;
    assert_eq!(
        unwrap_protocol_error(&try_send_with(
            &|tampered| tampered.node_list = other_round_nodes.clone()
        )),
        ProtocolError::InvalidSignature
    );
}

#[test]
fn reports_when_minimum_allows_second_total() {
    let mut nodes = HelperNodes::new(3);
    let fixture = CohortFixture::new(
        nodes.build_protocol(ProofMode::WithProof),
        CohortSize { contributor_count: 5, length: 2 },
        |params| params.minimum = 2,
    );
    for (round_number, contributor_indices, allows_second_total) in
        [(1, &ALL_INDICES[..3], true), (2, &ALL_INDICES[..4], false)]
    {
        let mut transport = nodes.open_round(&fixture, round_number, &[0, 1, 2]);
        send_vectors(&fixture, contributor_indices, round_number, &mut transport);
        let verified = verify_result(
            &fixture,
            &nodes.finish_round(&fixture, transport).unwrap(),
            round_number,
        )
        .unwrap();
        let statement = verified.verification.to_string();
        assert_eq!(statement.contains("a second total"), allows_second_total, "{statement}");
    }
}
