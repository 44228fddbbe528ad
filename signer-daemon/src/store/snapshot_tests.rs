//! Tests that the files in a snapshot's `shares` directory decode, and encode to the same bytes.

use manyseal_identity::{KeyId, RecordHash};
use manyseal_threshold::KeyStore;

use crate::test_support::RestoredSnapshot;

#[test]
fn round_trips_format_1_dealings() {
    let snapshot = RestoredSnapshot::open();
    let mut store = snapshot.store.clone();
    let key: KeyId =
        "b434ce9838a88c9cab67d93f1851f6329f98bd6af125280fc32b0a29b0df4d88".parse().unwrap();
    let dealings = store.load_dealings(key).unwrap();
    let [reshare] = &dealings[..] else { panic!("expected one reshare") };
    assert_eq!((reshare.epoch, reshare.threshold, reshare.members.len()), (2, 2, 2));
    snapshot.assert_rewrites_file(&format!("shares/{key}.dealings"), || {
        store.store_dealings(key, &dealings).unwrap();
    });
}

#[test]
fn round_trips_format_1_retirement_marker() {
    let snapshot = RestoredSnapshot::open();
    let mut store = snapshot.store.clone();
    let record: RecordHash =
        "2d07f19010e7043c86bf6107c5b9423aa5b9ad6ab2b35ad98db1ff47b601dc02".parse().unwrap();
    assert!(store.is_retired(record).unwrap());
    snapshot.assert_rewrites_file(&format!("shares/{record}.retired"), || {
        store.mark_retired(record).unwrap();
    });
}

#[test]
fn round_trips_share_with_format_2_record_and_its_proofs() {
    let snapshot = RestoredSnapshot::open();
    let mut store = snapshot.store.clone();
    let proposal = store.list_share_proposals().unwrap()[0];
    let share = store.load_share(proposal).unwrap().unwrap();
    let certificate = store.load_certificate(proposal).unwrap().unwrap();
    let provenance = store.load_provenance(proposal).unwrap().unwrap();
    let share_file = format!("shares/{proposal}.share");
    snapshot.assert_rewrites_file(&share_file, || {
        store.remove_file(&share_file).unwrap();
        store.create_share(&share).unwrap();
    });
    snapshot.assert_rewrites_file(&format!("shares/{proposal}.certificate"), || {
        store.store_certificate(proposal, &certificate).unwrap();
    });
    snapshot.assert_rewrites_file(&format!("shares/{proposal}.proposals"), || {
        store.store_provenance(proposal, &provenance).unwrap();
    });
}
