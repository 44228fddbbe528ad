//! Tests that a committee releases no signature without a journal entry and a report.

use manyseal_charter::{Payloads, Refusal};
use manyseal_engine::ProtocolStep;
use manyseal_identity::RequestId;
use manyseal_mldsa::Level;

use crate::{
    committee::{HostCommand, Progress},
    tests::network::{Network, create_payload},
};

#[test]
fn withholds_accept_bit_shares_when_journal_write_fails() {
    for position in [0, 1] {
        let (mut network, record) = Network::with_p3_key(Level::MlDsa44);
        let party = network.get_party_indices()[position];
        network.daemons[party].key_store_mut().fails_release_writes = true;
        let job = network.create_job(
            &record,
            Payloads::Batch(vec![create_payload("one"), create_payload("two")]),
        );
        network.submit_job(&job, &[0, 1]);
        assert_eq!(network.list_refusals(), [(party, Refusal::Storage)]);
        let has_sent_accept_bits = network
            .log
            .iter()
            .any(|packet| packet.from == party && packet.get_step() == Some(ProtocolStep::Accept));
        assert!(!has_sent_accept_bits && !network.has_sent(ProtocolStep::Z));
    }
}

#[test]
fn reports_signature_completed_after_request_ended() {
    let (mut network, record) = Network::with_p3_key(Level::MlDsa44);
    let job = network.create_job(&record, create_payload("cancelled too late"));
    network.submit_job(&job, &[0]);
    network.send_command(1, HostCommand::SendInputShare(job.clone()));
    network.deliver_until(|network| network.has_sent(ProtocolStep::Masked));
    network
        .send_to_enrollers(&HostCommand::RemoveJob(RequestId::from_body(&job.request.body).into()));
    network.deliver_all();
    assert!(network.find_signature(&job).is_some());
    let reports =
        network.iter_progress().filter(|(_, progress)| matches!(progress, Progress::Signed { .. }));
    assert_eq!(reports.count(), 3);
}
