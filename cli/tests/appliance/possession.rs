//! Proofs of possession. A malicious host and the members of a 2-of-2 key forge the record of the
//! demo's key that clients receive.

use std::fs;

use manyseal_charter::{Document, Proposal};
use manyseal_identity::{SigningKey, Statement};
use manyseal_testbed::{Demo, wait_until};
use manyseal_threshold::KeyRecord;

use crate::{amend_charter, open_store, run_expecting_failure, split_arguments, start_demo};

/// Writes and returns an unendorsed proposal for a key of `signer-1` and `signer-2`.
fn propose_small_key(demo: &Demo) -> Document {
    demo.run_command_expecting_success(&split_arguments(
        "key propose --threshold 2 --members signer-1,signer-2 --policy demo --out small.json",
    ));
    Document::from_json(fs::read(demo.resolve_path("small.json")).unwrap()).unwrap()
}

fn endorse_document(demo: &Demo, mut document: Document) -> Document {
    document.add_endorsement(
        &SigningKey::from_pem(&fs::read(demo.resolve_path("admin.key")).unwrap()).unwrap(),
    );
    document
}

/// Makes the host present `record` as the result of `document`, signed by `signer-1` and `signer-2`.
fn inject_record(demo: &mut Demo, document: &Document, record: &KeyRecord) {
    let statement = Statement::KeyRecord(record.compute_hash());
    let [first, second] = ["signer-1", "signer-2"]
        .map(|name| hex::encode(open_store(demo, name).identity().sign_statement(statement)));
    let hash = document.compute_hash();
    let key = record.compute_key_id();
    let bytes = hex::encode(record.to_bytes());
    let host_arguments = demo.kill_process(demo.summary.pids.host);
    demo.execute_sql(&format!(
        "INSERT INTO ceremonies (id, proposal, subject, epoch, state, key_id, expires_at) \
         VALUES ('\\x{hash}', '{}', '\\x{key}', 1, 'signed', '\\x{key}', now()) ON CONFLICT DO NOTHING; \
         UPDATE ceremonies SET certificate = ARRAY['\\x{first}', '\\x{second}']::bytea[] WHERE id = '\\x{hash}'; \
         UPDATE keys SET record = '\\x{bytes}', endorsed_by = '\\x{hash}' WHERE id = '\\x{key}'",
        document.to_json()
    ));
    demo.summary.pids.host = demo.spawn_process(&host_arguments);
    wait_until("the host is up", || demo.client.fetch_status().ok());
}

/// Returns the demo's key record rewritten as the result of `document`, with its genuine proof.
fn forge_record(demo: &Demo, document: &Document) -> KeyRecord {
    let mut record = demo.client.fetch_key(demo.summary.key).unwrap().record;
    record.proposal = document.proposal_id();
    record.members.truncate(2);
    record.share_hashes.truncate(2);
    record
}

#[test]
fn refuses_record_forged_by_members_of_another_key() {
    let mut demo = start_demo(2, 3);
    let document = endorse_document(&demo, propose_small_key(&demo));
    let forged = forge_record(&demo, &document);
    for (record, expected) in [
        (KeyRecord { proof: None, ..forged.clone() }, "its proposal requires one"),
        (forged, "proof of possession does not verify"),
    ] {
        inject_record(&mut demo, &document, &record);
        for command in ["key show", "key export"] {
            let error = run_expecting_failure(&demo, &split_arguments(command));
            assert!(error.contains(expected), "{error}");
        }
    }
}

#[test]
fn refuses_proposal_without_require_proof() {
    let mut demo = start_demo(2, 3);
    let proposal = Proposal::from_document(&propose_small_key(&demo)).unwrap();
    let document = Proposal { require_proof: false, ..proposal }.to_document().unwrap();
    fs::write(demo.resolve_path("small.json"), document.to_json()).unwrap();
    let error = run_expecting_failure(
        &demo,
        &split_arguments("endorse small.json --identity admin.key --yes"),
    );
    assert!(error.contains("lacks `require_proof`"), "{error}");

    // A new charter accepts no such proposal, even if an administrator has endorsed it.
    let document = endorse_document(&demo, document);
    let forged = KeyRecord { proof: None, ..forge_record(&demo, &document) };
    inject_record(&mut demo, &document, &forged);
    assert!(
        run_expecting_failure(&demo, &split_arguments("key show"))
            .contains("does not pin its proposal to this key")
    );
}

#[test]
fn restricts_pinned_legacy_proposal_to_its_own_key() {
    let mut demo = start_demo(2, 3);
    let original_charter = fs::read(demo.resolve_path("charter.json")).unwrap();
    // Version 2 simulates a charter that predates proofs of possession.
    let charter = manyseal_charter::Charter::from_json(original_charter).unwrap();
    let terms = manyseal_charter::CharterTerms { legacy_keys: None, ..charter.create_next_terms() };
    let amendment = endorse_document(&demo, terms.to_document().unwrap());
    demo.client.amend_charter(&amendment).unwrap();
    let proposal = Proposal::from_document(&propose_small_key(&demo)).unwrap();
    let document = Proposal { require_proof: false, ..proposal }.to_document().unwrap();
    let document = endorse_document(&demo, document);
    fs::write(demo.resolve_path("small.json"), document.to_json()).unwrap();
    let small_key = demo
        .run_command_expecting_success(&split_arguments("key create small.json"))
        .trim()
        .to_owned();
    let record = demo.client.fetch_key(small_key.parse().unwrap()).unwrap().record;
    let legacy_record = KeyRecord { proof: None, ..record };

    // `key pin-legacy` writes no amendment if the host lists a forged proposal and key pair.
    let genuine_row = demo.execute_sql(&format!(
        "SELECT format('record = %L, endorsed_by = %L', record, endorsed_by) FROM keys WHERE id = '\\x{}'",
        demo.summary.key
    ));
    let forged = KeyRecord { proof: None, ..forge_record(&demo, &document) };
    wait_until("signer-1 holds the certificate", || {
        open_store(&demo, "signer-1").load_certificate(document.proposal_id()).unwrap()
    });
    demo.run_command_expecting_success(&split_arguments(&format!(
        "signer records {} --out records.jsonl",
        crate::format_signer_options(1)
    )));
    let pin_command = "key pin-legacy --records records.jsonl";
    inject_record(&mut demo, &document, &forged);
    let error =
        run_expecting_failure(&demo, &split_arguments(&format!("{pin_command} --out forged.json")));
    assert!(error.contains("no file in --records confirms that"), "{error}");
    demo.execute_sql(&format!(
        "UPDATE keys SET {genuine_row} WHERE id = '\\x{}'",
        demo.summary.key
    ));
    inject_record(&mut demo, &document, &legacy_record);

    let output = amend_charter(&demo, &split_arguments(pin_command));
    let expected =
        format!("+ Legacy key {small_key} was generated by proposal {}", document.compute_hash());
    assert!(output.contains(&expected) && output.matches("+ Legacy key").count() == 1, "{output}");
    amend_charter(&demo, &split_arguments("charter amend charter.toml"));
    demo.run_command_expecting_success(&["key", "show", &small_key]);
    assert!(
        run_expecting_failure(&demo, &split_arguments(&format!("{pin_command} --out again.json")))
            .contains("already pins")
    );

    inject_record(&mut demo, &document, &forged);
    assert!(
        run_expecting_failure(&demo, &split_arguments("key show"))
            .contains("does not pin its proposal to this key")
    );
}
