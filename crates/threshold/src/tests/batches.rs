//! Tests of requests with several payloads.

use std::{cell::Cell, collections::HashSet};

use manyseal_charter::{Payload, Payloads, Profile::P3, Refusal, fixture::Fixture};
use manyseal_mldsa::Level;

use super::network::{Network, create_payload};
use crate::{
    CoordinatorReport, ExclusionReason, KeyRecord, committee::Progress, message::SetReply,
};

/// Signs `items` as one batch, verifies the signatures, and returns the signers' indices.
fn sign_batch(network: &mut Network, record: &KeyRecord, items: Vec<Payload>) -> Vec<usize> {
    let job = network.create_job(record, Payloads::Batch(items.clone()));
    let CoordinatorReport::Signed { signature, signers, .. } = network.run_job(job) else {
        panic!("not signed")
    };
    let key = record.to_public_key();
    let signatures = signature.chunks(record.level.signature_len());
    assert_eq!(HashSet::<_>::from_iter(signatures.clone()).len(), items.len());
    assert!(
        signatures
            .zip(&items)
            .all(|(signature, item)| key
                .verify_signature(&item.compute_mu(&key).unwrap(), signature))
    );
    signers.into_iter().map(|signer| network.find_daemon_index(signer)).collect()
}

#[test]
fn signs_each_item_in_order_including_duplicates() {
    for (level, len) in Level::ALL.into_iter().zip([1, 3, 130]) {
        let (mut network, record) = Network::with_p1_key(level, 2, 3);
        let items = (0..len).map(|n| create_payload(&(n / 2).to_string())).collect();
        assert_eq!(sign_batch(&mut network, &record, items), [0, 1]);
    }
}

#[test]
fn replaces_signer_that_sends_invalid_share_mid_batch() {
    let (mut network, record) = Network::with_p1_key(Level::MlDsa44, 2, 3);
    let round_count = Cell::new(0);
    network.corrupt_replies(1, move |reply| {
        if let SetReply::SignatureShares { signature_shares: Ok(signature_shares), .. } = reply
            && round_count.replace(round_count.get() + 1) == 2
        {
            signature_shares[40].multiply_by_scalar(2);
        }
        true
    });
    let items = (0..150).map(|n| create_payload(&n.to_string())).collect();
    assert_eq!(sign_batch(&mut network, &record, items), [0, 1, 2]);
    assert_eq!(network.fault_reports, [[1]]);
}

/// The requests reach the daemons without any check by a host.
#[test]
fn refuses_batch_with_one_forbidden_item() {
    let rules = r#"permit (principal, action, resource) when { resource.text == "allowed" };"#;
    let fixture = || Fixture::with_fixed_keys(5).with_rules(rules, |_| ());
    let batch = |last| Payloads::Batch(vec![create_payload("allowed"), create_payload(last)]);

    let mut network = Network::from_seed(fixture(), 1);
    let record = network.generate_p1_key(Level::MlDsa44, 2);
    let job = network.create_job(&record, batch("allowed"));
    assert!(matches!(network.run_job(job), CoordinatorReport::Signed { .. }));
    let job = network.create_job(&record, batch("forbidden"));
    let report = network.run_job(job);
    let exclusions = network.extract_exclusions(report);
    assert!(
        !exclusions.is_empty()
            && exclusions
                .iter()
                .all(|(_, reason)| *reason == ExclusionReason::Refused(Refusal::Denied))
    );

    let (mut committee_network, record) = super::reshare::create_network_with_key(P3, fixture());
    for (last, is_signed) in [("allowed", true), ("forbidden", false)] {
        committee_network.clear_logs();
        let job = committee_network.create_job(&record, batch(last));
        committee_network.submit_job(&job, &[0, 1]);
        committee_network.deliver_all();
        let has_signature = committee_network
            .iter_progress()
            .any(|(_, progress)| matches!(progress, Progress::Signed { .. }));
        assert_eq!(has_signature, is_signed);
    }
}
