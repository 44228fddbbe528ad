//! A malicious host that holds the keys of T − 1 members, and selects the co-signatures and
//! charters that a verifier receives.

use std::{fs, time::Duration};

use jiff::Timestamp;
use manyseal_api::{LogHead, Receipt, SessionState};
use manyseal_charter::{CharterVersion, Cosignature, RequestParams, VoteChoice};
use manyseal_identity::{Algorithm, Fingerprint, RequestId, SigningKey, Statement, base64::Base64};
use manyseal_testbed::{Demo, wait_until};
use serde_json::Value;

use crate::{
    LONG_TIMEOUT, amend_charter, audit::wait_for_cosignatures, create_payload, open_store,
    run_expecting_failure, sign_vote, split_arguments, start_demo, start_demo_with_profile,
    submit_request, wait_for_signature,
};

fn sign_request(demo: &Demo, params: &RequestParams) -> RequestId {
    let session =
        demo.client.submit_request(&params.sign_request(&demo.requester), LONG_TIMEOUT).unwrap();
    assert_eq!(session.state, SessionState::Signed);
    session.id
}

/// Submits `params` with an approval from `approver-2`, and returns the id of the signed session.
fn sign_with_approval(demo: &Demo, params: &RequestParams) -> RequestId {
    let session = submit_request(demo, params);
    demo.client
        .submit_vote(session.id, &sign_vote(demo, 2, session.id, VoteChoice::Approve))
        .unwrap();
    wait_for_signature(demo, &session, params);
    session.id
}

/// Submits an endorsed amendment with `change` to the host, without waiting for the daemons.
fn store_amendment(demo: &Demo, change: &str) {
    let file = format!("amendment-{}.json", demo.client.fetch_status().unwrap().charter_version);
    demo.run_command_expecting_success(&split_arguments(&format!(
        "charter amend {change} --out {file}"
    )));
    demo.run_command_expecting_success(&["endorse", &file, "--identity", "admin.key", "--yes"]);
    let document = serde_json::from_slice(&fs::read(demo.resolve_path(&file)).unwrap()).unwrap();
    demo.client.amend_charter(&document).unwrap();
}

fn get_fingerprint(demo: &Demo, daemon: &str) -> Fingerprint {
    open_store(demo, daemon).identity().fingerprint()
}

fn write_receipt(demo: &Demo, receipt: &Receipt) {
    fs::write(demo.resolve_path("receipt.json"), serde_json::to_vec(receipt).unwrap()).unwrap();
}

#[track_caller]
fn assert_receipt_refused(demo: &Demo, receipt: &Receipt, expected: &str) {
    write_receipt(demo, receipt);
    let error = run_expecting_failure(demo, &split_arguments("verify --receipt receipt.json"));
    assert!(error.contains(expected), "{error}");
}

/// Re-signs `cosignature` in format 1, which names no charter. A faulty daemon can do this, and
/// every daemon of a format 1 release did.
fn cosign_in_format_1(demo: &Demo, cosignature: &mut Cosignature) {
    let names = ["signer-1", "signer-2", "signer-3"].into_iter();
    let mut identities = names.map(|name| open_store(demo, name).identity().clone());
    let identity = identities.find(|key| key.fingerprint() == cosignature.daemon).unwrap();
    let Cosignature { size, root, at, .. } = *cosignature;
    let statement = Statement::Checkpoint { size, root, unix_time: at.as_second(), charter: None };
    cosignature.charter = None;
    cosignature.signature = Base64(identity.sign_statement(statement));
}

/// Removes from `receipt` every co-signature that is not from one of `daemons`.
fn retain_witnesses(demo: &Demo, receipt: &mut Receipt, daemons: &[&str]) {
    let daemons = Vec::from_iter(daemons.iter().map(|name| get_fingerprint(demo, name)));
    receipt.witnesses.retain(|witness| daemons.contains(&witness.cosignature.daemon));
}

/// Exports the log to `log.jsonl`, and applies `edit` to its header line.
fn export_log(demo: &Demo, edit: impl FnOnce(&mut Value)) {
    fs::remove_file(demo.resolve_path("log.jsonl")).ok();
    demo.run_command_expecting_success(&split_arguments("audit export --out log.jsonl"));
    let export = fs::read_to_string(demo.resolve_path("log.jsonl")).unwrap();
    let (header, entries) = export.split_once('\n').unwrap();
    let mut header = serde_json::from_str(header).unwrap();
    edit(&mut header);
    fs::write(demo.resolve_path("log.jsonl"), format!("{header}\n{entries}")).unwrap();
}

/// Verifies `log.jsonl` offline with the first charter. Returns standard output on success, and
/// standard error on failure.
fn verify_export_offline(demo: &Demo) -> Result<String, String> {
    let mut command = std::process::Command::new(crate::MANYSEAL);
    command
        .args(split_arguments("audit verify log.jsonl --charter charter.json"))
        .current_dir(demo.resolve_path("."));
    let output = command.output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    if output.status.success() { Ok(stdout) } else { Err(stderr) }
}

#[test]
fn refuses_log_cosigned_by_all_parties_but_not_all_members() {
    let demo = crate::templates::start_from_template("--profile p3 --threshold 3 --signers 3");
    wait_for_cosignatures(&demo);
    demo.run_command_expecting_success(&split_arguments("audit verify"));
    demo.kill_process(demo.summary.pids.signers[2]);
    demo.run_command_expecting_success(&split_arguments("token create a --scope audit"));
    let output = wait_until("the new entry is logged", || {
        Some(demo.run_command_expecting_success(&split_arguments("audit verify")))
            .filter(|output| output.contains("reported only by the host"))
    });
    assert!(output.contains("signer-3."), "{output}");

    let honest = get_fingerprint(&demo, "signer-3");
    demo.execute_sql(&format!("DELETE FROM cosignatures WHERE daemon = '\\x{honest}'"));
    let error = run_expecting_failure(&demo, &split_arguments("audit verify"));
    assert!(error.contains("2 members have co-signed the log, and it takes 3"), "{error}");
    assert!(error.contains("of the charter: signer-3"), "{error}");
    demo.run_command_expecting_success(&split_arguments("audit verify --witnesses 2"));
}

#[test]
fn verifies_both_export_formats_offline_unless_charter_is_withheld() {
    let demo = start_demo(2, 3);
    amend_charter(&demo, &split_arguments("charter amend --valid-for-days 400"));
    wait_until("every daemon co-signs under version 2", || {
        let cosignatures = demo.client.fetch_log_head().unwrap().cosignatures;
        cosignatures.iter().all(|cosignature| cosignature.get_charter_version() == 2).then_some(())
    });
    export_log(&demo, |_| ());
    assert!(verify_export_offline(&demo).unwrap().contains("under charter version 2"));
    export_log(&demo, |header| header["charters"] = Value::Array(Vec::new()));
    assert!(verify_export_offline(&demo).unwrap_err().contains("WITHHELD"));
    export_log(&demo, |header| header["cosignatures"][0]["charter"] = Value::Null);
    assert!(verify_export_offline(&demo).unwrap_err().contains("FORGED"));

    let members = ["signer-1", "signer-2", "signer-3"].map(|name| get_fingerprint(&demo, name));
    let export_in_format_1 = |members: &[Fingerprint]| {
        export_log(&demo, |header| {
            let mut head: LogHead = serde_json::from_value(header.take()).unwrap();
            head.cosignatures.retain(|cosignature| members.contains(&cosignature.daemon));
            for cosignature in head.cosignatures.iter_mut() {
                cosign_in_format_1(&demo, cosignature);
            }
            let text = serde_json::to_string(&head).unwrap().replace(r#""charter":null,"#, "");
            *header = serde_json::from_str(&text).unwrap();
        })
    };
    export_in_format_1(&members);
    assert!(verify_export_offline(&demo).unwrap().contains("naming no charter"));
    export_in_format_1(&members[..2]);
    assert!(verify_export_offline(&demo).unwrap_err().contains("it takes 3"));
}

#[test]
fn requires_every_member_as_witness_regardless_of_record_and_format() {
    let demo = start_demo_with_profile("p3", 0);
    let session = sign_request(&demo, &demo.build_request_params(create_payload("a payment")));
    wait_for_cosignatures(&demo);
    let genuine = demo.client.fetch_receipt(session, LONG_TIMEOUT).unwrap();
    write_receipt(&demo, &genuine);
    demo.run_command_expecting_success(&split_arguments("verify --receipt receipt.json"));

    // The record's threshold is 2 of 3, as in an old record after the threshold is raised to 3.
    let mut forged = genuine.clone();
    retain_witnesses(&demo, &mut forged, &["signer-1", "signer-2", "party-1", "party-2"]);
    assert_receipt_refused(&demo, &forged, "of the charter: signer-3");
    demo.run_command_expecting_success(&split_arguments(
        "verify --receipt receipt.json --witnesses 2",
    ));
    forged.format = 1;
    assert_receipt_refused(&demo, &forged, "DOWNGRADED");
    retain_witnesses(&demo, &mut forged, &["signer-1", "signer-2"]);
    for witness in forged.witnesses.iter_mut() {
        cosign_in_format_1(&demo, &mut witness.cosignature);
    }
    assert_receipt_refused(&demo, &forged, "DOWNGRADED");
}

#[test]
fn waits_for_offline_witness_whose_cosignature_precedes_later_amendments() {
    let mut demo = start_demo_with_profile("p1", 1);
    let arguments = demo.kill_process(demo.summary.pids.signers[2]);
    let session =
        sign_with_approval(&demo, &demo.build_request_params(create_payload("a payment")));
    demo.run_command_expecting_success(&split_arguments(&format!(
        "receipt {session} --out early.json --witnesses 2"
    )));
    let error = demo.client.fetch_receipt(session, Duration::ZERO).unwrap_err().to_string();
    assert!(error.contains("of the charter: signer-3"), "{error}");

    store_amendment(&demo, "--remove-approver approver-2");
    store_amendment(&demo, "--valid-for-days 400");
    demo.spawn_process(&arguments);
    demo.wait_for_online_signers(&[1, 2, 3]);
    demo.run_command_expecting_success(&split_arguments(&format!(
        "receipt {session} --out receipt.json"
    )));
    let output =
        demo.run_command_expecting_success(&split_arguments("verify --receipt receipt.json"));
    assert!(output.contains("saw the signature before they adopted that version"), "{output}");
}

#[test]
fn refuses_receipt_that_violates_charter_in_force() {
    let demo = start_demo_with_profile("p1", 1);
    let dated = sign_with_approval(&demo, &demo.build_request_params(create_payload("a payment")));
    let undated = sign_with_approval(
        &demo,
        &RequestParams {
            issued_at: None,
            ..demo.build_request_params(create_payload("a payment"))
        },
    );
    amend_charter(&demo, &split_arguments("charter amend --remove-approver approver-2"));
    wait_until("every daemon co-signs under version 2", || {
        let cosignatures = demo.client.fetch_log_head().unwrap().cosignatures;
        cosignatures.iter().all(|cosignature| cosignature.get_charter_version() == 2).then_some(())
    });
    let mut old_receipt = demo.client.fetch_receipt(undated, LONG_TIMEOUT).unwrap();

    // Leaves the only evidence that would exist if the host had withheld version 2 from the signing
    // set but not from `signer-3`.
    let honest = get_fingerprint(&demo, "signer-3");
    demo.execute_sql(&format!(
        "DELETE FROM cosignatures WHERE daemon = '\\x{honest}' AND charter_version = 1"
    ));
    let mut receipt = demo.client.fetch_receipt(dated, LONG_TIMEOUT).unwrap();
    assert_eq!(receipt.charter_version, 1);
    assert_receipt_refused(&demo, &receipt, "version 2 of the charter does NOT allow it");
    // A reduced witness count cannot establish the signing time. Only the verifier's own charter
    // can, as is needed after the loss of a member.
    assert_receipt_refused(&demo, &receipt, "give --witnesses and check against version 1");
    let [first_hash, second_hash] = [0, 1].map(|index| receipt.charters[index].compute_hash());
    let verify = "verify --receipt receipt.json --witnesses 2 --charter-hash";
    let error = run_expecting_failure(&demo, &split_arguments(&format!("{verify} {second_hash}")));
    assert!(error.contains("version 2 of the charter does NOT allow it"), "{error}");
    let output =
        demo.run_command_expecting_success(&split_arguments(&format!("{verify} {first_hash}")));
    assert!(output.contains("Only the host reports that the signature precedes"), "{output}");

    receipt.charters.truncate(1);
    assert_receipt_refused(&demo, &receipt, "signer-3 co-signed under version 2");
    for witness in &mut receipt.witnesses {
        witness.cosignature.charter = old_receipt.witnesses[0].cosignature.charter;
    }
    assert_receipt_refused(&demo, &receipt, "signer-3 has not co-signed");

    // The request has no `issued_at`, but no format 1 release could have created this key record.
    old_receipt.format = 1;
    retain_witnesses(&demo, &mut old_receipt, &["signer-1", "signer-2"]);
    for witness in old_receipt.witnesses.iter_mut() {
        cosign_in_format_1(&demo, &mut witness.cosignature);
    }
    assert_receipt_refused(&demo, &old_receipt, "newer than format 1");
}

#[test]
fn uses_later_members_charter_version_despite_earlier_majority() {
    let demo = start_demo_with_profile("p1", 1);
    let session =
        sign_with_approval(&demo, &demo.build_request_params(create_payload("a payment")));
    wait_for_cosignatures(&demo);
    let new_member_key = SigningKey::new_random(Algorithm::MlDsa65);
    fs::write(demo.resolve_path("newcomer.pub"), new_member_key.verifying_key().to_pem()).unwrap();
    store_amendment(&demo, "--add-member newcomer=newcomer.pub");
    store_amendment(&demo, "--remove-approver approver-2");
    let receipt = demo.client.fetch_receipt_with_witnesses(session, 3, LONG_TIMEOUT).unwrap();
    let add_new_member_witness = |version: u32| {
        let (mut receipt, mut witness) = (receipt.clone(), receipt.witnesses[0].clone());
        let charter =
            CharterVersion { version, hash: receipt.charters[version as usize - 1].charter_hash() };
        witness.cosignature = witness.cosignature.to_checkpoint().create_cosignature(
            &new_member_key,
            charter,
            Timestamp::now(),
        );
        receipt.witnesses.push(witness);
        receipt
    };
    write_receipt(&demo, &add_new_member_witness(2));
    demo.run_command_expecting_success(&split_arguments("verify --receipt receipt.json"));
    assert_receipt_refused(
        &demo,
        &add_new_member_witness(3),
        "version 3 of the charter does NOT allow it",
    );
}
