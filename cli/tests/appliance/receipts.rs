//! Issuing and verifying signature receipts.

use std::{fs, process::Command, time::Duration};

use manyseal_api::Receipt;
use manyseal_audit::check_receipt;
use manyseal_charter::VoteChoice;
use manyseal_identity::{CharterHash, Digest};

use crate::{
    LONG_TIMEOUT, MANYSEAL, amend_charter, create_payload, sign_vote, split_arguments, start_demo,
    start_demo_with_profile, submit_request, wait_for_signature,
};

#[test]
fn verifies_receipt_offline_from_first_charter_hash_after_later_changes() {
    for profile in ["p1", "p3", "p2"] {
        let demo = start_demo_with_profile(profile, 1);
        let first_charter_hash = demo.client.fetch_status().unwrap().charter.to_string();
        let key = demo.summary.key.to_string();
        amend_charter(&demo, &split_arguments("charter amend --valid-for-days 400"));
        let params = demo.build_request_params(create_payload("a payment"));
        let session = submit_request(&demo, &params);
        demo.client
            .submit_vote(session.id, &sign_vote(&demo, 2, session.id, VoteChoice::Approve))
            .unwrap();
        let signers = wait_for_signature(&demo, &session, &params).join(", ");
        amend_charter(&demo, &split_arguments("charter amend --remove-approver approver-2"));
        demo.run_command_expecting_success(&["key", "refresh", &key, "--yes"]);
        demo.run_command_expecting_success(&["key", "retire", &key, "--yes"]);
        let directory = tempfile::tempdir().unwrap();
        demo.run_command_expecting_success(&[
            "receipt",
            &session.id.to_string(),
            "--out",
            directory.path().join("r.json").to_str().unwrap(),
        ]);
        drop(demo);

        let verify = |text: &str| {
            fs::write(directory.path().join("file"), text).unwrap();
            let arguments =
                ["verify", "file", "--receipt", "r.json", "--charter-hash", &first_charter_hash];
            Command::new(MANYSEAL).args(arguments).current_dir(&directory).output().unwrap()
        };
        let output = String::from_utf8(verify("a payment").stdout).unwrap();
        for expected in [
            "Approvers  approver-2\n",
            "demo, version 2\n",
            "Version 3 of the charter would NOT allow this. The witnesses saw the signature before",
            &format!("Signers    {signers}, at"),
        ] {
            assert!(output.contains(expected), "{output}");
        }
        assert_eq!(output.contains("Enclave    (none)"), profile == "p2");
        assert!(String::from_utf8(verify("another").stderr).unwrap().contains("NOT for this file"));
    }
}

#[test]
fn refuses_receipt_with_altered_or_missing_field() {
    let demo = start_demo_with_profile("p1", 1);
    let trusted_hash = demo.client.fetch_status().unwrap().charter;
    let [genuine, other] = ["one", "two"].map(|text| {
        let params = demo.build_request_params(create_payload(text));
        let session = submit_request(&demo, &params);
        demo.client
            .submit_vote(session.id, &sign_vote(&demo, 1, session.id, VoteChoice::Approve))
            .unwrap();
        wait_for_signature(&demo, &session, &params);
        demo.client.fetch_receipt(session.id, LONG_TIMEOUT).unwrap()
    });
    check_receipt(&genuine, trusted_hash, None).unwrap();
    assert!(check_receipt(&genuine, CharterHash([0; 32]), None).is_err());
    fs::write(demo.resolve_path("r.json"), serde_json::to_vec(&genuine).unwrap()).unwrap();
    demo.run_command_expecting_success(&split_arguments("verify --receipt r.json --witnesses 2"));
    assert!(
        crate::run_expecting_failure(
            &demo,
            &split_arguments("verify --receipt r.json --witnesses 4")
        )
        .contains("it takes 4")
    );
    type Forgery = fn(&mut Receipt, Receipt);
    let forgeries: [(Forgery, &str); 11] = [
        (|receipt, other| receipt.signatures = other.signatures, "not valid for the key"),
        (|receipt, _| receipt.signatures.clear(), "not valid for the key"),
        (
            |receipt, other| receipt.request_signature = other.request_signature,
            "not the requester's signature",
        ),
        (|receipt, other| receipt.approvals = other.approvals, "not enough"),
        (|receipt, _| receipt.key.certificate.truncate(2), "signer-3 has not signed"),
        (|receipt, _| receipt.charters[0].endorsements.clear(), "the receipt's charters"),
        (|receipt, other| receipt.entry = other.entry, "for another request"),
        (
            |receipt, _| receipt.entry = receipt.entry.replace("signer-2", "signer-9"),
            "has not co-signed",
        ),
        (|receipt, _| receipt.witnesses = vec![receipt.witnesses[0].clone(); 3], "too few daemons"),
        (
            |receipt, _| {
                receipt.enclave.iter_mut().for_each(|quoted| quoted.nonce = Digest([0; 32]))
            },
            "the receipt's quote",
        ),
        (|receipt, _| receipt.enclave = None, "no quote"),
    ];
    for (forge, problem) in forgeries {
        let mut forged = genuine.clone();
        forge(&mut forged, other.clone());
        let error = format!("{:#}", check_receipt(&forged, trusted_hash, None).err().unwrap());
        assert!(error.contains(problem), "{problem}: {error}");
    }
}

#[test]
fn refuses_receipt_until_enough_daemons_cosign() {
    let mut demo = start_demo(2, 2);
    let get_problem_type = |demo: &manyseal_testbed::Demo, id| {
        demo.send_http_request("GET", &format!("/v1/sessions/{id}/receipt"), &[], b"").body["type"]
            .clone()
    };
    assert_eq!(
        get_problem_type(&demo, demo.summary.waiting_session),
        "urn:manyseal:problem:conflict"
    );
    // This lock keeps the signature out of the log until the signer has been killed.
    let mut lock_holder = Command::new("psql");
    lock_holder.args([
        &demo.summary.database_url,
        "-Xqc",
        "BEGIN; LOCK log IN SHARE MODE; SELECT pg_sleep(100)",
    ]);
    demo.spawn_managed_process(lock_holder.stderr(std::process::Stdio::null()));
    let sleeping_backends = "FROM pg_stat_activity WHERE wait_event = 'PgSleep'";
    manyseal_testbed::wait_until("the table lock is held", || {
        (demo.execute_sql(&format!("SELECT count(*) {sleeping_backends}")) == "1").then_some(())
    });
    let id = demo
        .client
        .submit_request(
            &demo.build_request_params(create_payload("a message")).sign_request(&demo.requester),
            LONG_TIMEOUT,
        )
        .unwrap()
        .id;
    let arguments = demo.kill_process(demo.summary.pids.signers[0]);
    demo.execute_sql(&format!("SELECT pg_terminate_backend(pid) {sleeping_backends}"));
    assert!(demo.client.fetch_receipt(id, Duration::from_secs(2)).is_err());
    assert_eq!(get_problem_type(&demo, id), "urn:manyseal:problem:not-yet");
    demo.spawn_process(&arguments);
    demo.client.fetch_receipt(id, LONG_TIMEOUT).unwrap();
}

/// Every later release must verify this stored receipt.
#[test]
fn verifies_receipt_of_format_1() {
    let json = Command::new("gzip")
        .args(["-dc", "tests/appliance/format-1.receipt.gz"])
        .output()
        .unwrap()
        .stdout;
    let trusted_hash =
        "053d44d56f3d0efb7aff12a6b8bc90d514dac1b9a809cfb30df7da4e0a336f6b".parse().unwrap();
    let verified =
        check_receipt(&serde_json::from_slice(&json).unwrap(), trusted_hash, None).unwrap();
    assert_eq!(
        (verified.request.payloads.len(), verified.approvers[0].as_str()),
        (2, "approver-1")
    );
    assert_eq!((verified.witnessed_charter_version, verified.missing_witnesses.len()), (None, 0));
}
