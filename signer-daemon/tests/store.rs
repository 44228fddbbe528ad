//! Tests of the daemon's data directory and its backups, against snapshots of format 1.

use std::{fs, os::unix::fs::PermissionsExt, path::Path, process::Command};

use manyseal_charter::{Charter, CharterTerms, fixture::Fixture};
use manyseal_identity::{Digest, ProposalId};
use manyseal_policy::PolicySet;
use manyseal_signer::{
    Backup, LockedStore, PendingRequestStore, Protection, Settings, Store, journal,
    load_request_details,
};
use manyseal_threshold::{Certificate, KeyRecord, KeyStore};
use tempfile::TempDir;

const PASSPHRASE: &str = "caf\u{e9} au lait, merci";

fn create_passphrase_protection(passphrase: &str) -> Protection {
    Protection::Passphrase(passphrase.to_owned().into())
}

/// Opens a copy of a store of format 1, which every later release must be able to open.
fn open_format_1_store() -> (TempDir, Store) {
    open_store_copy("tests/format-1", "format 1 passphrase")
}

fn open_store_copy(directory: &str, passphrase: &str) -> (TempDir, Store) {
    let source = Path::new(directory);
    let copy = TempDir::new().unwrap();
    assert!(
        Command::new("cp")
            .arg("-r")
            .arg(source.join("."))
            .arg(copy.path())
            .status()
            .unwrap()
            .success()
    );
    let store = Store::open(copy.path(), passphrase).unwrap();
    (copy, store)
}

#[test]
fn opens_format_1_store() {
    let (_copy, store) = open_format_1_store();
    let charter = store.load_latest_charter().unwrap().unwrap();
    let proposal = store.list_share_proposals().unwrap()[0];
    let key_share = store.load_share(proposal).unwrap().unwrap();
    assert_eq!(
        store
            .load_certificate(proposal)
            .unwrap()
            .unwrap()
            .verify_signatures(&key_share.record, &charter),
        Ok(())
    );
    assert_eq!(charter.get_daemon_name(store.identity().fingerprint()), "signer-1");
    let digests = [
        charter.hash().to_digest(),
        key_share.record.compute_key_id().to_digest(),
        Digest::compute(&key_share.share.to_bytes()),
    ];
    assert_eq!(
        digests.map(|digest| format!("{digest:.16}")),
        ["ac30bfd5295c4216", "bd4fd5734286e9d3", "c4594d898207874c"]
    );
}

#[test]
fn opens_format_1_store_of_p2_member() {
    let (copy, mut store) = open_store_copy(
        "tests/format-1-committee",
        "8b30bfb0c5f5c82facf788d636bcd869557767a0c2559fd7",
    );
    let charter = store.load_latest_charter().unwrap().unwrap();
    let proposal = store.list_share_proposals().unwrap()[0];
    let record = store.load_share(proposal).unwrap().unwrap().record;
    assert_eq!(
        store.load_certificate(proposal).unwrap().unwrap().verify_signatures(&record, &charter),
        Ok(())
    );
    assert_eq!(
        format!("{:.16} {}", record.compute_key_id(), record.scheme.profile()),
        "3e40dd42a7bae7b7 P2"
    );
    assert_eq!(
        record.scheme.committee().unwrap().mac_key_holders[0],
        store.identity().fingerprint()
    );

    // The MAC key holder's file has the same length when rewritten, so all of it was decoded.
    let path = copy.path().join(format!("offices/{}.office", record.compute_hash()));
    let committee_state = store.load_committee_state(record.compute_hash()).unwrap().unwrap();
    let len = fs::read(&path).unwrap().len();
    fs::remove_file(&path).unwrap();
    store.store_committee_state(&committee_state).unwrap();
    assert!(committee_state.mac_state.is_some() && fs::read(&path).unwrap().len() == len);
}

#[test]
fn reads_format_1_pending_request_with_rejection() {
    let (_copy, store) = open_format_1_store();
    let charter = PolicySet::new(store.load_latest_charter().unwrap().unwrap());
    let now = Fixture::without_enclave(2).now;
    let requests = PendingRequestStore::open(store, charter.into(), now).unwrap();
    let id = "572d912681075fa9a499c2f60228ee6436704a6faaba2fc0d9561912b6f71936".parse().unwrap();
    assert_eq!(requests.get_local_state(id).unwrap().rejections[0].approver.as_str(), "approver-1");
    assert_eq!(load_request_details(&requests, id, now).unwrap().unwrap().request.hash(), id);
}

#[test]
fn reads_format_1_proofs_journal_and_settings() {
    let (copy, store) = open_store_copy("tests/format-1-refreshed", "format 1 passphrase");
    let publication =
        store.load_publication(store.list_share_proposals().unwrap()[0]).unwrap().unwrap();
    let record = KeyRecord::from_bytes(&publication.record.0).unwrap();
    let certificate = Certificate(publication.certificate);
    let charter = store.load_required_charter().unwrap();
    record.check_origin(&publication.proposal, &certificate, &charter, &charter).unwrap();
    assert_eq!(format!("{:.16} {}", record.compute_key_id(), record.epoch), "839bb47573c8aed8 2");

    let lines = journal::read_lines(copy.path())
        .unwrap()
        .map(|line| serde_json::to_string(&line.unwrap()).unwrap());
    let written = fs::read_to_string(copy.path().join("journal/2027-01.jsonl")).unwrap();
    assert_eq!(Vec::from_iter(lines), Vec::from_iter(written.lines().rev()));
    let settings = Settings::default().merge_with_file(copy.path()).unwrap();
    assert_eq!(settings.host.unwrap().as_urls()[0].to_string(), "https://seal.example.com");
    assert!(settings.proxy.is_some() && settings.console_port.is_some());
}

#[test]
fn refuses_damaged_header_and_later_format() {
    let (copy, _) = open_format_1_store();
    let path = copy.path().join("store.json");
    let original = include_str!("format-1/store.json");
    for (text, expected_error) in [
        (&original[..200], "store.json: the store header is damaged"),
        (
            &original.replace(r#""format": 1"#, r#""format": 2, "novelty": 1"#),
            "header has format 2",
        ),
        (&original.replace(r#""identity": "A"#, r#""identity": "B"#), "store.json is damaged"),
    ] {
        fs::write(&path, text).unwrap();
        let error = Store::open(copy.path(), "format 1 passphrase").err().unwrap();
        assert!(error.to_string().contains(expected_error), "{error}");
    }
    fs::write(
        &path,
        original.replace(r#""format": 1"#, r#""format": 1, "keyring": "signer-0123456789abcdef""#),
    )
    .unwrap();
    assert!(LockedStore::from_directory(copy.path()).unwrap().has_keyring_account());
}

#[test]
fn refuses_an_altered_truncated_or_renamed_share() {
    let (copy, store) = open_format_1_store();
    let proposal = store.list_share_proposals().unwrap()[0];
    let other = ProposalId([1; 32]);
    let path = |proposal| copy.path().join(format!("shares/{proposal}.share"));
    let original = fs::read(path(proposal)).unwrap();
    let mut altered = original.clone();
    altered[5000] ^= 1;
    for (proposal, bytes) in [
        (other, &original[..]),
        (proposal, &altered),
        (proposal, &original[..100]),
        (proposal, &[]),
    ] {
        fs::write(path(proposal), bytes).unwrap();
        assert!(store.load_share(proposal).unwrap_err().to_string().contains(".share: damaged"));
    }
}

#[test]
fn refuses_to_overwrite_share_or_store() {
    let (copy, mut store) = open_format_1_store();
    let proposal = store.list_share_proposals().unwrap()[0];
    let original = store.load_share(proposal).unwrap().unwrap();
    let mut other = original.clone();
    other.share.multiply_by_scalar(2);
    assert!(store.create_share(&other).is_err());
    assert!(Store::create(copy.path(), &create_passphrase_protection(PASSPHRASE)).is_err());
    assert_eq!(store.load_share(proposal).unwrap().unwrap().share, original.share);
}

#[test]
fn opens_store_only_with_passphrase_after_unicode_normalization() {
    let directory = TempDir::new().unwrap();
    assert!(Store::create(directory.path(), &create_passphrase_protection("short")).is_err());
    let identity = Store::create(directory.path(), &create_passphrase_protection(PASSPHRASE))
        .unwrap()
        .identity()
        .fingerprint();
    assert_eq!(
        fs::metadata(directory.path().join("store.json")).unwrap().permissions().mode() & 0o777,
        0o600
    );
    let error = Store::open(directory.path(), "cafe au lait, merci").err().unwrap();
    assert!(error.to_string().contains("the passphrase does not unlock"));
    assert_eq!(
        Store::open(directory.path(), "cafe\u{301} au lait, merci ")
            .unwrap()
            .identity()
            .fingerprint(),
        identity
    );
}

#[test]
fn refuses_to_replace_pinned_charter_that_lists_daemon() {
    let directory = TempDir::new().unwrap();
    let fixture = Fixture::without_enclave(2);
    let store = Store::create(directory.path(), &create_passphrase_protection(PASSPHRASE)).unwrap();
    let [first, second] = ["first", "second"].map(|name| {
        let mut terms = CharterTerms::clone(&fixture.charter);
        terms.members.insert(name.parse().unwrap(), store.identity().verifying_key().clone());
        let mut document = terms.to_document().unwrap();
        for administrator in &fixture.administrators {
            document.add_endorsement(administrator);
        }
        Charter::from_document(&document).unwrap()
    });
    for charter in [&fixture.charter, &first, &first] {
        store.pin_charter(charter).unwrap();
    }
    assert!(store.pin_charter(&second).unwrap_err().to_string().contains("has joined charter"));
    assert_eq!(store.load_latest_charter().unwrap().unwrap().hash(), first.hash());
}

#[test]
fn reads_and_restores_format_1_backup() {
    let passphrase = || Ok(String::from("format 1 backup passphrase").into());
    let backup = Backup::read_file(Path::new("tests/format-1.age"), &[], passphrase).unwrap();
    let parent_directory = TempDir::new().unwrap();
    let directory = parent_directory.path().join("signer");
    let store = backup
        .restore_store(&directory, &create_passphrase_protection(PASSPHRASE), backup.charter.hash())
        .unwrap();
    assert_eq!(store.find_awaited_charter().unwrap(), None);
    let record =
        store.load_share(store.list_share_proposals().unwrap()[0]).unwrap().unwrap().record;
    assert_eq!(format!("{:.16}", record.compute_key_id()), "3e40dd42a7bae7b7");
    assert!(store.load_committee_state(record.compute_hash()).unwrap().is_some());
    let entries = store.list_entries(record.compute_key_id()).unwrap();
    assert!(entries.iter().any(|entry| entry.stored_at == jiff::Timestamp::UNIX_EPOCH));
}

#[test]
fn reports_damaged_share_and_backs_up_remaining_shares() {
    let (copy, store) = open_format_1_store();
    let proposals = store.list_share_proposals().unwrap();
    fs::write(copy.path().join(format!("shares/{}.share", Digest([1; 32]))), [0; 99]).unwrap();
    let mut damaged = Vec::new();
    let backup = Backup::from_store(&store, |damage| damaged.push(damage.to_string())).unwrap();
    assert_eq!(backup.shares.len(), proposals.len());
    assert!(damaged.len() == 1 && damaged[0].contains("0101.share"));
}
