//! A malicious host that completes a reshare, and continues to serve the previous key record.

use std::{fs, time::SystemTime};

use manyseal_charter::Document;
use manyseal_identity::ProposalId;
use manyseal_testbed::{Demo, wait_until};
use manyseal_threshold::KeyStore;

use crate::{
    amend_charter, format_signer_options, open_store, run_expecting_failure, sign_sample_message,
    split_arguments, start_demo, start_demo_with_profile, templates,
};

/// Runs `key reshare` with `options` while the database discards the new record, so that no daemon
/// receives the commit. The host then lists the ceremony as failed. Returns the proposal's hash.
fn withhold_reshare(demo: &Demo, options: &str) -> ProposalId {
    let key = demo.summary.key;
    demo.run_command_expecting_success(&split_arguments(&format!(
        "key reshare {key} {options} --identity admin.key --yes --out withheld.json"
    )));
    demo.execute_sql(
        "CREATE FUNCTION discard_row() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END'; \
         CREATE TRIGGER withhold BEFORE UPDATE ON keys FOR EACH ROW EXECUTE FUNCTION discard_row()",
    );
    let proposal = fs::read(demo.resolve_path("withheld.json")).unwrap();
    let reply =
        demo.send_http_request("POST", "/v1/ceremonies", &[("Prefer", "wait=60")], &proposal);
    assert_eq!(reply.body["state"], "signed", "{}", reply.body);
    let hash = Document::from_json(proposal).unwrap().proposal_id();
    demo.execute_sql(&format!(
        "DROP TRIGGER withhold ON keys; UPDATE ceremonies SET state = 'failed', key_id = NULL, \
         record = NULL, certificate = NULL WHERE id = '\\x{hash}'"
    ));
    hash
}

/// Waits until each of `daemons` holds exactly the epochs `expected` of the demo's key.
fn wait_for_epochs(demo: &Demo, daemons: &[&str], expected: &[u32]) {
    for daemon in daemons {
        wait_until(&format!("{daemon} holds epochs {expected:?}"), || {
            let entries = open_store(demo, daemon).list_entries(demo.summary.key).ok()?;
            let mut epochs = Vec::from_iter(entries.iter().map(|entry| entry.epoch));
            epochs.sort_unstable();
            (epochs == expected).then_some(())
        });
    }
}

#[test]
fn refuses_refresh_until_withheld_reshare_is_abandoned() {
    for profile in ["p1", "p3"] {
        let demo = start_demo_with_profile(profile, 0);
        let key = demo.summary.key;
        let withheld = withhold_reshare(&demo, "--remove signer-1");
        let error =
            run_expecting_failure(&demo, &split_arguments(&format!("key refresh {key} --yes")));
        assert!(error.contains(&format!("propose again with `--abandon {withheld}`")), "{error}");
        wait_for_epochs(&demo, &["signer-1"], &[1]);

        demo.run_command_expecting_success(&split_arguments(&format!(
            "key refresh {key} --abandon {withheld} --out next.json"
        )));
        let summary = demo.run_command_expecting_success(&split_arguments(
            "endorse next.json --identity admin.key --yes",
        ));
        for expected in [
            &format!("ABANDON epoch 2, ceremony {withheld}"),
            "2 of signer-2, signer-3",
            "this proposal UNDOES it",
            "Only in this proposal: signer-1",
        ] {
            assert!(summary.contains(expected), "{summary}");
        }
        demo.run_command_expecting_success(&split_arguments("key create next.json"));
        wait_for_epochs(&demo, &["signer-1", "signer-2"], &[4]);
        sign_sample_message(&demo);
    }
}

#[test]
fn abandons_interrupted_reshare_implicitly_when_repeated() {
    let demo = start_demo(2, 3);
    let key = demo.summary.key;
    let withheld = withhold_reshare(&demo, "--threshold 3");
    let output =
        demo.run_command(&split_arguments(&format!("key reshare {key} --threshold 3 --yes")));
    let summary = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{summary}");
    assert!(summary.contains(&format!("ABANDON epoch 2, ceremony {withheld}")), "{summary}");
    assert_eq!(sign_sample_message(&demo).len(), 3);
}

#[test]
fn abandons_ceremony_missing_from_host_using_member_records() {
    let demo = start_demo(2, 4);
    let key = demo.summary.key;
    demo.run_command_expecting_success(&split_arguments(&format!(
        "key reshare {key} --members signer-1,signer-2 --yes"
    )));
    // Epoch 3 goes to two other members, so only its dealers can refuse a refresh of epoch 2.
    let withheld = withhold_reshare(&demo, "--members signer-3,signer-4");
    demo.execute_sql(&format!("DELETE FROM ceremonies WHERE id = '\\x{withheld}'"));
    let refresh = format!("key refresh {key} --yes");
    assert!(
        run_expecting_failure(&demo, &split_arguments(&refresh))
            .contains(&format!("--abandon {withheld}"))
    );

    let abandon = format!("{refresh} --abandon {withheld}");
    assert!(
        run_expecting_failure(&demo, &split_arguments(&abandon))
            .contains("give that file as --records")
    );
    demo.run_command_expecting_success(&split_arguments(&format!(
        "signer records {} --out records.jsonl",
        format_signer_options(1)
    )));
    demo.run_command_expecting_success(&split_arguments(&format!(
        "{abandon} --records records.jsonl"
    )));
    wait_for_epochs(&demo, &["signer-3", "signer-4"], &[]);
    assert_eq!(sign_sample_message(&demo), ["signer-1", "signer-2"]);
}

#[test]
fn refuses_scheduled_refresh_that_would_erase_later_record() {
    let mut demo = templates::start_from_template("--profile p3 --threshold 2 --signers 4");
    let key = demo.summary.key;
    amend_charter(&demo, &split_arguments("policy set demo --refresh-days 30"));
    demo.run_command_expecting_success(&split_arguments(&format!(
        "key reshare {key} --members signer-1,signer-2 --yes"
    )));
    withhold_reshare(&demo, "--members signer-3,signer-4");
    for (number, pid) in (1..=2).zip(demo.summary.pids.signers.clone()) {
        let arguments = demo.kill_process(pid);
        for entry in
            fs::read_dir(demo.resolve_path(&format!("signers/signer-{number}/shares"))).unwrap()
        {
            let file = fs::File::open(entry.unwrap().path()).unwrap();
            file.set_modified(SystemTime::UNIX_EPOCH).unwrap();
        }
        demo.spawn_process(&arguments);
    }
    demo.execute_sql(&format!(
        "UPDATE ceremonies SET created_at = now() - '2 days'::interval; \
         UPDATE keys SET dealt_at = now() - '31 days'::interval WHERE id = '\\x{key}'"
    ));
    let outcome = wait_until("the scheduled refresh has ended", || {
        let sql = "SELECT state, reason FROM ceremonies WHERE epoch = 4 AND state <> 'pending'";
        Some(demo.execute_sql(sql)).filter(|row| !row.is_empty())
    });
    assert!(outcome.contains("took part in a ceremony for epoch 3"), "{outcome}");
    wait_for_epochs(&demo, &["party-1", "party-2"], &[2, 3]);
}

#[test]
fn requires_abandoned_ceremony_members_to_acknowledge_retirement() {
    let mut demo = start_demo(2, 4);
    let key = demo.summary.key;
    demo.run_command_expecting_success(&split_arguments(&format!(
        "key reshare {key} --members signer-1,signer-2 --yes"
    )));
    let withheld = withhold_reshare(&demo, "--members signer-3,signer-4");
    let stopped_signers = [2, 3].map(|index| demo.kill_process(demo.summary.pids.signers[index]));
    let error = run_expecting_failure(&demo, &split_arguments(&format!("key retire {key} --yes")));
    assert!(
        error.contains("is not confirmed") && error.contains("Missing: signer-3, signer-4."),
        "{error}"
    );

    for arguments in &stopped_signers {
        demo.spawn_process(arguments);
    }
    demo.run_command_expecting_success(&split_arguments(&format!(
        "key retire {key} --abandon {withheld} --yes"
    )));
    wait_for_epochs(&demo, &["signer-1", "signer-3", "signer-4"], &[]);
}

#[test]
fn abandons_ceremony_at_highest_permitted_epoch() {
    let demo = start_demo(2, 2);
    let key = demo.summary.key;
    let charter = demo.client.fetch_status().unwrap().charter;
    let record = demo.client.fetch_key(key).unwrap().record;
    let document =
        record.build_refresh_proposal(charter, 1001, jiff::Timestamp::now()).to_document().unwrap();
    let hash = document.proposal_id();
    demo.execute_sql(&format!(
        "INSERT INTO ceremonies (id, proposal, subject, epoch, state, expires_at) \
         VALUES ('\\x{hash}', '{}', '\\x{key}', 1001, 'failed', now())",
        document.to_json()
    ));
    let refresh = format!("key refresh {key} --yes");
    assert!(
        run_expecting_failure(&demo, &split_arguments(&refresh)).contains("name it with --abandon")
    );
    demo.run_command_expecting_success(&split_arguments(&format!("{refresh} --abandon {hash}")));
    wait_for_epochs(&demo, &["signer-1"], &[1002]);
}
