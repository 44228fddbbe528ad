//! The audit log, with an honest host and with a host that rewrites the log.

use std::fs;

use manyseal_audit::{AuditEntry, PartialMerkleTree};
use manyseal_charter::{Payload, RequestParams, VoteChoice};
use manyseal_testbed::{Demo, wait_until};

use crate::{
    amend_charter, create_payload, run_expecting_failure, sign_sample_message, sign_vote,
    split_arguments, start_demo, submit_request, wait_for_status,
};

/// Waits until every daemon has co-signed a log that includes all events. Returns the log size.
pub fn wait_for_cosignatures(demo: &Demo) -> u64 {
    let daemon_count = demo.summary.pids.signers.len() + demo.summary.pids.parties.len();
    wait_until("the log is co-signed", || {
        let head = (demo.execute_sql("SELECT count(*) FROM events") == "0")
            .then(|| demo.client.fetch_log_head())?
            .ok()?;
        (head.cosignatures.iter().filter(|cosignature| cosignature.size == head.size).count()
            == daemon_count)
            .then_some(head.size)
    })
}

fn export_log(demo: &Demo, file: &str) -> String {
    demo.run_command_expecting_success(&["audit", "export", "--out", file]);
    fs::read_to_string(demo.resolve_path(file)).unwrap()
}

#[test]
fn logs_every_event_kind_and_escapes_formulas_in_csv_export() {
    let demo = start_demo(2, 2);
    let id = "=cmd|'/c calc'!A1,\"x\";@SUM(1)";
    let params = RequestParams {
        id: id.into(),
        key: demo.summary.second_key,
        ..demo.build_request_params(create_payload("a payment"))
    };
    let session = submit_request(&demo, &params).id;
    demo.client.submit_vote(session, &sign_vote(&demo, 1, session, VoteChoice::Reject)).unwrap();
    let mu_params =
        RequestParams { id: "blind".into(), payloads: Payload::Mu([0; 64]).into(), ..params };
    assert_eq!(demo.post_request(&mu_params.to_bytes()).status, 403);
    demo.client.cancel_session(demo.summary.waiting_session).unwrap();
    demo.run_command_expecting_success(&[
        "key",
        "retire",
        &demo.summary.second_key.to_string(),
        "--yes",
    ]);
    amend_charter(&demo, &split_arguments("charter amend --valid-for-days 400"));
    demo.run_command_expecting_success(&split_arguments("token create a --scope audit"));
    demo.run_command_expecting_success(&split_arguments("token revoke a"));
    let size = wait_for_cosignatures(&demo);

    let entries: Vec<AuditEntry> = export_log(&demo, "log.jsonl")
        .lines()
        .skip(1)
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let expected = "charter.adopted enclave.attested ceremony.proposed ceremony.completed session.requested session.signed \
                    session.verdict session.rejected session.refused session.cancelled key.retired charter.adopted token.created token.revoked";
    let mut kinds = entries.iter().map(|entry| &*entry.kind);
    for kind in expected.split_whitespace() {
        assert!(kinds.any(|actual| actual == kind), "{kind}");
    }
    let vote_entry = entries.iter().find(|entry| entry.kind == "session.verdict").unwrap();
    assert_eq!(
        ["request_id", "approver", "verdict"].map(|field| vote_entry.get_string(field).unwrap()),
        [id, "approver-1", "reject"]
    );
    let csv = export_log(&demo, "log.csv");
    assert_eq!(csv.lines().count() as u64, size + 1);
    assert!(csv.contains(r#","'=cmd|'/c calc'!A1,""x"";'@SUM(1)","#), "{csv}");

    let output = demo.run_command_expecting_success(&split_arguments("audit verify"));
    assert!(
        output.starts_with(&format!(
            "The log's first {size} entries are as 2 members co-signed them."
        )),
        "{output}"
    );
    fs::write(
        demo.resolve_path("saved.jsonl"),
        format!(
            "\u{feff}{}",
            fs::read_to_string(demo.resolve_path("log.jsonl")).unwrap().replace('\n', "\r\n")
        ),
    )
    .unwrap();
    let checkpoint = output.trim().rsplit(' ').next().unwrap();
    assert_eq!(
        demo.run_command_expecting_success(&[
            "audit",
            "verify",
            "saved.jsonl",
            "--expect",
            checkpoint
        ]),
        output
    );
    wait_for_status(&demo, "signers/signer-1", checkpoint);
}

#[test]
fn detects_altered_dropped_and_omitted_log_entries() {
    let demo = start_demo(2, 2);
    demo.execute_sql("ALTER TABLE sessions DISABLE TRIGGER USER");
    sign_sample_message(&demo);
    wait_for_cosignatures(&demo);
    let exported_log = export_log(&demo, "log.jsonl");
    let lines = Vec::from_iter(exported_log.lines());
    let mut head: manyseal_api::LogHead = serde_json::from_str(lines[0]).unwrap();
    let replace_head = |head: &manyseal_api::LogHead| {
        exported_log.replace(lines[0], &serde_json::to_string(head).unwrap())
    };
    head.cosignatures[1] = head.cosignatures[0].clone();
    let with_duplicate_cosignature = replace_head(&head);
    head.cosignatures[0].size -= 1;
    for (text, problem) in [
        (exported_log.replace("\"demo\"", "\"demi\""), "REWRITTEN"),
        (
            exported_log.replace(&format!("{}\n", lines[3]), ""),
            "entry 3 is at the position of entry 2",
        ),
        (lines[..lines.len() - 1].join("\n"), "TRUNCATED"),
        (with_duplicate_cosignature, "1 members have co-signed the log, and it takes 2"),
        (replace_head(&head), "FORGED"),
    ] {
        fs::write(demo.resolve_path("bad.jsonl"), text).unwrap();
        assert!(
            run_expecting_failure(&demo, &split_arguments("audit verify bad.jsonl"))
                .contains(problem),
            "{problem}"
        );
    }
    fs::write(
        demo.resolve_path("journal.jsonl"),
        demo.run_command_expecting_success(&split_arguments(
            "signer journal --all --json --dir signers/signer-1",
        )),
    )
    .unwrap();
    assert!(
        run_expecting_failure(&demo, &split_arguments("audit verify --journal journal.jsonl"))
            .contains("OMITS 1 requests")
    );
}

#[test]
fn detects_unlogged_signature_from_daemon_journal() {
    let demo = start_demo(2, 2);
    let verify = "audit verify --journal journal.jsonl";
    let save_journal = || {
        wait_for_cosignatures(&demo);
        let journal = demo.run_command_expecting_success(&split_arguments(
            "signer journal --all --json --dir signers/signer-1",
        ));
        fs::write(demo.resolve_path("journal.jsonl"), journal).unwrap();
    };
    save_journal();
    demo.run_command_expecting_success(&split_arguments(verify));
    demo.execute_sql("ALTER TABLE sessions DISABLE TRIGGER ended");
    let request = demo
        .build_request_params(crate::create_payload("kept quiet"))
        .sign_request(&demo.requester);
    let id = demo.client.submit_request(&request, crate::LONG_TIMEOUT).unwrap().id.to_string();
    save_journal();
    let output = run_expecting_failure(&demo, &split_arguments(verify));
    assert!(output.contains("NO SIGNATURE") && output.contains(&id), "{output}");
    demo.run_command_expecting_success(&split_arguments(&format!("{verify} --excuse {id}")));
}

#[test]
fn raises_persistent_alarm_on_log_fork_or_rollback() {
    let mut demo = start_demo(2, 2);
    let size = wait_for_cosignatures(&demo);
    // Rewrites the log with consistent hashes and one additional entry.
    let mut nodes = PartialMerkleTree::default();
    let mut statement = String::from("BEGIN; DELETE FROM log;");
    let lines =
        demo.execute_sql("SELECT entry FROM log ORDER BY index").replace("\"demo\"", "\"demi\"");
    for (index, line) in (0..).zip(lines.lines().chain(["{}"])) {
        let hashes = hex::encode(nodes.append_entry(index, line.as_bytes()).unwrap());
        statement +=
            &format!("INSERT INTO log VALUES ({index}, '', NULL, NULL, '{line}', '\\x{hashes}');");
    }
    demo.execute_sql(&(statement + "COMMIT"));
    wait_for_status(&demo, "signers/signer-2", "REWRITTEN");
    let arguments = demo.kill_process(demo.summary.pids.signers[1]);
    demo.spawn_process(&arguments);
    wait_for_status(&demo, "signers/signer-2", "REWRITTEN");
    wait_until("the host's status reports both alarms", || {
        (demo
            .run_command_expecting_success(&["status"])
            .matches("forked or been rolled back")
            .count()
            == 2)
            .then_some(())
    });
    assert!(
        crate::daemon::read_journal(&demo, "signer-2").iter().any(|line| line["event"] == "alarm")
    );
    assert!(
        demo.client
            .fetch_log_head()
            .unwrap()
            .cosignatures
            .iter()
            .all(|cosignature| cosignature.size == size)
    );

    for n in 1..=2 {
        demo.run_command_expecting_success(&split_arguments(&format!(
            "signer accept-log --dir signers/signer-{n}"
        )));
    }
    wait_for_cosignatures(&demo);
    assert!(
        run_expecting_failure(&demo, &split_arguments("signer accept-log --dir signers/signer-1"))
            .contains("no alarm")
    );
    demo.execute_sql("DELETE FROM log WHERE index > 3");
    wait_for_status(&demo, "signers/signer-1", "ROLLED BACK");
}
