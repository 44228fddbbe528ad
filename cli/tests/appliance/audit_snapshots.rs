//! Stored exports and receipts, all from one appliance, which every later release must verify.

use std::{fs, process::Command};

use manyseal_api::Receipt;
use manyseal_audit::check_receipt;

use crate::{MANYSEAL, split_arguments};

fn read_snapshot(name: &str) -> Vec<u8> {
    Command::new("gzip")
        .arg("-dc")
        .arg(format!("tests/appliance/{name}.gz"))
        .output()
        .unwrap()
        .stdout
}

fn read_receipt() -> Receipt {
    serde_json::from_slice(&read_snapshot("format-2.receipt")).unwrap()
}

#[test]
fn verifies_receipt_of_format_2() {
    let receipt = read_receipt();
    let verified = check_receipt(&receipt, receipt.charters[0].charter_hash(), None).unwrap();
    assert_eq!((receipt.charters.len(), verified.witnessed_charter_version), (2, Some(1)));
}

#[test]
fn verifies_export_of_each_format_from_first_charter() {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("charter.json"), read_receipt().charters[0].to_json()).unwrap();
    for (name, entry_count, charter) in [
        ("format-1.export", 12, "naming no charter"),
        ("format-2.export", 20, "under charter version 2"),
    ] {
        fs::write(directory.path().join("log.jsonl"), read_snapshot(name)).unwrap();
        let mut command = Command::new(MANYSEAL);
        command
            .args(split_arguments("audit verify log.jsonl --charter charter.json"))
            .current_dir(&directory);
        let output = String::from_utf8(command.output().unwrap().stdout).unwrap();
        let expected =
            format!("The log's first {entry_count} entries are as 3 members co-signed them.");
        assert!(output.starts_with(&expected) && output.contains(charter), "{name}: {output}");
    }
}
