//! Tests that the files in a snapshot's `requests` directory decode, and encode to the same bytes.

use manyseal_api::SessionState;
use manyseal_identity::RequestId;
use serde::{Serialize, de::DeserializeOwned};

use super::{early_rejections::StoredRejections, *};
use crate::test_support::RestoredSnapshot;

/// Decodes each JSON file with `extension`, and asserts that it encodes to the stored bytes.
fn round_trip_files<T: Serialize + DeserializeOwned>(store: &Store, extension: &str) -> Vec<T> {
    let mut values = Vec::new();
    for id in store.list_file_hashes(REQUESTS_DIRECTORY, extension).unwrap() {
        let json = store.read_file(&format_file_name(id, extension)).unwrap().unwrap();
        let value = serde_json::from_slice(&json).unwrap();
        assert_eq!(serde_json::to_string(&value).unwrap(), str::from_utf8(&json).unwrap());
        values.push(value);
    }
    values
}

#[test]
fn round_trips_format_1_entries() {
    let snapshot = RestoredSnapshot::open();
    let entries: Vec<RequestEntry> = round_trip_files(&snapshot.store, entry::EXTENSION);
    let find_entry = |name| entries.iter().find(|entry| entry.summary.request_id == name).unwrap();

    let waiting = find_entry("waiting");
    assert_eq!(waiting.no_vetoes[0].waited_seconds, 3);
    assert!(waiting.vetoable_since.contains_key("approver-1") && !waiting.predates_restoration);
    let restored = find_entry("restored");
    assert!(restored.predates_restoration && restored.iter_undelivered_votes().count() == 1);
    assert!(find_entry("signed").evidence == OutcomeEvidence::Signature);
    let cancelled = find_entry("cancelled");
    assert_eq!(cancelled.summary.state, SessionState::Cancelled);
    let charter = snapshot.store.load_required_charter().unwrap();
    assert!(cancelled.evidence.count_acknowledgements(&charter).unwrap().is_effective());
}

#[test]
fn round_trips_format_1_request_bodies() {
    let snapshot = RestoredSnapshot::open();
    let store = &snapshot.store;
    let ids: Vec<RequestId> =
        store.list_file_hashes(REQUESTS_DIRECTORY, stored_request::EXTENSION).unwrap();
    assert_eq!(ids.len(), 6);
    for id in ids {
        snapshot.assert_rewrites_file(&format_file_name(id, stored_request::EXTENSION), || {
            let stored_request = StoredRequest::read_file(store, id).unwrap();
            assert_eq!(stored_request.request.hash(), id);
            stored_request.write_file(store).unwrap();
        });
    }
}

#[test]
fn round_trips_format_1_early_rejections() {
    let snapshot = RestoredSnapshot::open();
    let files: Vec<StoredRejections> =
        round_trip_files(&snapshot.store, early_rejections::EXTENSION);
    assert_eq!(files.len(), 1);
    let id = "78b59553c16a6a6eaf5142ab9c80ffd74d56e9fbf77472616a8fa71fa2f687a0".parse().unwrap();
    let early_rejections = EarlyRejections::from_store(snapshot.store.clone()).unwrap();
    assert_eq!(early_rejections.get_rejections(id)[0].reason, "too early");
}
