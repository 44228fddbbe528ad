//! Tests that members and parties enforce the rules when the host skips its own checks.

use std::{cell::RefCell, rc::Rc, time::Duration};

use manyseal_charter::{
    Profile, Refusal,
    VoteChoice::{Approve, Reject},
    fixture::{Fixture, parse_name},
};
use manyseal_engine::ProtocolStep;
use manyseal_identity::{CharterHash, RequestId};
use manyseal_mldsa::{Level::MlDsa44, Vector};
use manyseal_policy::LocalRequestState;

use crate::{
    CoordinatorReport, KeyRecord, OutgoingMessage, SigningJob, ToEnclave, ToMember,
    committee::{HostCommand, PeerMessage},
    message::SetReply,
    p1::SigningSet,
    simulator::Message,
    tests::network::{HOST, Network, create_payload},
};

const RULES: &str = r#"
    permit (principal, action, resource) when { context.approvals.everyone >= 3 };
    forbid (principal, action, resource) when { context.rejections.everyone > 0 };"#;

/// Creates a 2-of-3 key and a job, under rules that need all three approvers. The first two
/// approvers own the first two members.
fn create_approval_setup() -> (Network, KeyRecord, SigningJob) {
    create_setup_with_rules(RULES)
}

fn create_setup_with_rules(rules: &str) -> (Network, KeyRecord, SigningJob) {
    let fixture = Fixture::with_fixed_keys(3).with_rules(rules, |terms| {
        for n in [1, 2] {
            let approver = terms.approvers.get_mut(&parse_name(&format!("approver-{n}"))).unwrap();
            approver.daemon = Some(parse_name(&format!("member-{n}")));
        }
    });
    let proposal = fixture.build_proposal_with_profile(Profile::P3, MlDsa44, 2);
    let mut network = Network::from_proposal(fixture, proposal);
    let record = network.generate_key();
    let job = network.create_job(&record, create_payload("pay"));
    (network, record, job)
}

fn add_approvals(network: &Network, job: &SigningJob, approvers: &[usize]) -> SigningJob {
    let mut job = job.clone();
    let hash = RequestId::from_body(&job.request.body);
    job.request.approvals =
        approvers.iter().map(|&n| network.fixture.sign_vote(n, hash, Approve)).collect();
    job
}

#[test]
fn sends_input_share_after_owner_approval_or_full_authorization() {
    let (mut network, _, job) = create_approval_setup();
    for (approvers, expected_senders) in
        [(&[][..], &[][..]), (&[1], &[0]), (&[2, 3], &[1]), (&[1, 2, 3], &[0, 1, 2])]
    {
        network.clear_logs();
        network.send_input_shares(&add_approvals(&network, &job, approvers), &[0, 1, 2]);
        let mut senders = Vec::from_iter(network.log.iter().map(|packet| packet.from));
        senders.dedup();
        assert_eq!(
            (&senders[..], network.list_refusals().len()),
            (expected_senders, 3 - expected_senders.len())
        );
    }
}

#[test]
fn withholds_input_share_until_waiting_time_elapses_locally() {
    let (mut network, _, job) = create_setup_with_rules(
        &RULES
            .replace(">= 3", r#">= 1 && context.waited >= duration("1m")"#)
            .replace("rejections.everyone", r#"rejections["approver-2"]"#),
    );
    let mut job = add_approvals(&network, &job, &[1]);
    let first_seen = Some(network.get_time());
    network.daemons[0].set_request_state_lookup(move |_| {
        Some(LocalRequestState { first_seen, ..LocalRequestState::default() })
    });
    network.send_input_shares(&job, &[0]);
    assert!(
        matches!(network.list_refusals()[..], [(0, Refusal::WaitingTimeNotElapsed { .. })])
            && network.log.is_empty()
    );
    network.elapsed += Duration::from_secs(60);
    network.clear_logs();
    network.send_input_shares(&job, &[0]);
    assert_eq!(network.list_refusals(), [(0, Refusal::NoVetoMissing)]);

    let request = RequestId::from_body(&job.request.body);
    job.request.no_vetoes.push(network.fixture.sign_no_veto(2, request, 60));
    network.send_input_shares(&job, &[0]);
    assert_eq!(network.log.len(), 3);
}

#[test]
fn opens_nothing_until_both_mac_key_holders_authorize() {
    for honest in 0..2 {
        let (mut network, _, job) = create_approval_setup();
        let partly_approved = add_approvals(&network, &job, &[1, 2]);
        let fully_approved = add_approvals(&network, &job, &[1, 2, 3]);
        network.submit_job(&partly_approved, &[0, 1]);
        // The other two parties consent.
        let parties = network.get_party_indices();
        network.send_command(parties[1 - honest], HostCommand::Sign(fully_approved.clone()));
        network.advance_time(3);
        assert!(!network.has_sent(ProtocolStep::W1));
        network.send_command(parties[honest], HostCommand::Sign(fully_approved));
        network.advance_time(1);
        assert_eq!(network.find_signature(&job).unwrap().1, [0, 1]);
    }
}

#[test]
fn refuses_signing_when_one_party_receives_late_veto() {
    let (mut network, _, job) = create_approval_setup();
    let request_state = Rc::new(RefCell::new(LocalRequestState::default()));
    let mac_key_holder = network.get_party_indices()[1];
    let shared_state = request_state.clone();
    network.daemons[mac_key_holder]
        .set_request_state_lookup(move |_| Some(shared_state.borrow().clone()));
    let job = add_approvals(&network, &job, &[1, 2, 3]);
    network.submit_job(&job, &[0]);
    request_state.borrow_mut().rejections.push(network.fixture.sign_vote(
        3,
        RequestId::from_body(&job.request.body),
        Reject,
    ));
    network.send_input_shares(&job, &[1]);
    network.submit_job(&job, &[]);
    assert!(!network.has_sent(ProtocolStep::W1));
    assert_eq!(network.list_refusals(), [(mac_key_holder, Refusal::Denied)]);
}

#[test]
fn opens_no_response_when_host_delays_rounds_past_expiry() {
    for last_step in [ProtocolStep::View, ProtocolStep::W1] {
        let (mut network, record) = Network::with_p3_key(MlDsa44);
        let job = network.create_job(&record, create_payload("a message"));
        network.submit_job(&job, &[0]);
        network.send_command(1, HostCommand::SendInputShare(job.clone()));
        network.deliver_until(|network| network.has_sent(last_step));
        network.elapsed += Duration::from_hours(1);
        network.deliver_all();
        assert!(!network.has_sent(ProtocolStep::Z));
        assert_eq!((network.find_signature(&job), network.list_alarm_senders()), (None, vec![]));
    }
}

#[test]
fn refuses_altered_t_low_bits_and_mismatched_charter() {
    let (mut network, mut record) = Network::with_p3_key(MlDsa44);
    let job = network.create_job(&record, create_payload("a message"));
    let [leader, mac_key_holder, _] = network.get_party_indices();
    network.submit_job(&SigningJob { charter: CharterHash([1; 32]), ..job.clone() }, &[0]);
    let mut error = [[0; 256]; 4];
    error[0][0] = 1;
    record.t += &Vector::from_coefficients(&error).ntt();
    network.submit_job(&SigningJob { record: record.to_bytes().into(), ..job }, &[0]);
    let charter = Refusal::CharterMismatch;
    let unknown = Refusal::UnknownRecord;
    let expected = [
        (mac_key_holder, charter),
        (leader, charter),
        (0, charter),
        (mac_key_holder, unknown),
        (leader, unknown),
    ];
    assert_eq!(network.list_refusals(), [&expected[..], &[(0, Refusal::RecordMismatch)]].concat());
    assert!(network.log.is_empty());
}

#[test]
fn refuses_p1_messages_for_committee_key() {
    let (mut network, record) = Network::with_p3_key(MlDsa44);
    let now = network.get_time();
    let charter = network.fixture.charter.hash();
    let signers = record.members[..2].to_vec();
    let set = SigningSet {
        nonce: [0; 32],
        proposal: record.proposal,
        record: record.compute_hash(),
        charter,
        signers,
    };
    let replies = network.daemons[0].handle_enclave_message(HOST, ToMember::Open(set), now);
    assert!(matches!(
        replies[..],
        [OutgoingMessage::Enclave(ToEnclave::Set {
            reply: SetReply::Joined(Err(Refusal::ProfileMismatch)),
            ..
        })]
    ));

    // A ceremony does not reveal a share to the enclave either.
    network.propose_key();
    network.deliver_all();
    assert!(
        network.get_ceremony_result().is_some()
            && !network.log.iter().any(|packet| matches!(
                packet.message,
                Message::Peer(PeerMessage::Enrolment { .. })
            ))
    );

    let job = network.create_job(&record, create_payload("a message"));
    assert!(matches!(network.run_job(job), CoordinatorReport::Failed { .. }));
}

#[test]
fn refuses_input_share_command_for_p1_key() {
    let (mut network, mut record) = Network::with_p1_key(MlDsa44, 2, 3);
    let honest = network.create_job(&record, create_payload("a message"));
    let now = network.fixture.now;
    record.scheme = network.fixture.build_proposal_with_profile(Profile::P3, MlDsa44, 2).scheme;
    let altered_job = SigningJob { record: record.to_bytes().into(), ..honest.clone() };
    for command in [HostCommand::SendInputShare(honest), HostCommand::SendInputShare(altered_job)] {
        network.daemons[0].handle_command(HOST, command, now);
        let output = network.daemons[0].process_pending_inputs(HOST, now);
        assert!(
            output.messages.is_empty()
                && format!("{:?}", output.events).contains("ProfileMismatch"),
            "{output:?}"
        );
    }
}
