//! Importing keys, and backups.

use std::{fs, path::Path, process::Command};

use manyseal_api::KeyPublication;
use manyseal_identity::{Statement, base64::Base64};
use manyseal_testbed::Demo;

use crate::{
    MANYSEAL, READY_MESSAGE, amend_charter, format_signer_options, run_expecting_failure,
    sign_sample_message, split_arguments, start_demo, start_demo_with_profile, wait_for_status,
};

#[test]
fn imports_each_private_key_format_and_signs_under_same_public_key() {
    let demo = start_demo_with_profile("p3", 0);
    for (level, form, profile) in
        [("44", "seed", "p1"), ("65", "expanded", "p3"), ("87", "both", "p2")]
    {
        let read = |name: &str| {
            manyseal_testdata::read_test_data(&format!("vectors/rfc9881/ML-DSA-{level}{name}"))
        };
        let Some((private, public)) = read(&format!("-{form}.priv")).zip(read(".pub")) else {
            return;
        };
        fs::write(demo.resolve_path("private.pem"), private).unwrap();
        fs::write(demo.resolve_path("public.pem"), public).unwrap();
        let proposal = format!("{level}.json");
        demo.run_command_expecting_success(&split_arguments(&format!("key propose --import private.pem --threshold 2 --policy demo --profile {profile} --out {proposal}")));
        assert!(
            demo.run_command_expecting_success(&[
                "endorse",
                &proposal,
                "--identity",
                "admin.key",
                "--yes"
            ])
            .contains("Import the key")
        );
        assert!(
            run_expecting_failure(&demo, &["key", "create", &proposal])
                .contains("give the same --import")
        );
        assert!(
            run_expecting_failure(&demo, &["key", "create", &proposal, "--import", "admin.key"])
                .contains("for another key")
        );
        let key = demo.run_command_expecting_success(&[
            "key",
            "create",
            &proposal,
            "--import",
            "private.pem",
        ]);
        demo.run_command_expecting_success(&["sign", "sample.txt", "--key", key.trim()]);
        demo.run_command_expecting_success(&split_arguments(
            "verify sample.txt --public-key public.pem",
        ));
    }
}

/// Runs the commands under `heading` in `docs/keys.md`, in `directory`, and returns their output.
/// Callers use `replacements` to add passphrase files and to suppress prompts.
fn run_documented_commands(
    heading: &str,
    directory: &Path,
    replacements: &[(&str, &str)],
) -> String {
    let manual = include_str!("../../../docs/keys.md");
    let block =
        manual.split_once(heading).unwrap().1.split("```").nth(1).unwrap().replace("\\\n", "");
    let outputs = block.lines().skip(1).map(|line| {
        let line =
            replacements.iter().fold(line.to_owned(), |line, (from, to)| line.replace(from, to));
        let mut command = Command::new(MANYSEAL);
        command
            .args(line.split('#').next().unwrap().split_whitespace().skip(1))
            .current_dir(directory);
        let output = command.env("MANYSEAL_CONFIG", "client.toml").output().unwrap();
        assert!(output.status.success(), "{line}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    });
    outputs.collect()
}

#[test]
fn recovers_key_on_new_appliance_from_threshold_of_backups() {
    let old_demo = start_demo(3, 5);
    let backup_directory = tempfile::tempdir().unwrap();
    let key = old_demo.summary.key.to_string();
    let pem = old_demo.run_command_expecting_success(&["key", "export"]);
    run_documented_commands(
        "### To a recipient",
        &old_demo.resolve_path(""),
        &[
            ("signer backup", &format!("signer backup {}", format_signer_options(2))),
            ("a.age", "stale.age"),
        ],
    );
    old_demo.run_command_expecting_success(&["key", "refresh", &key, "--yes"]);
    for (signer, file) in [(1, "a.age"), (3, "b.age"), (5, "c.age")] {
        old_demo.run_command_expecting_success(&split_arguments(&format!(
            "signer backup {} --recipients vault.pub --out {file}",
            format_signer_options(signer)
        )));
    }
    let backup_files = ["a.age", "b.age", "c.age", "stale.age", "vault.key"];
    for file in backup_files.iter() {
        fs::copy(old_demo.resolve_path(file), backup_directory.path().join(file)).unwrap();
    }
    drop(old_demo);

    let new_demo = start_demo_with_profile("p3", 0);
    for file in backup_files.iter() {
        fs::copy(backup_directory.path().join(file), new_demo.resolve_path(file)).unwrap();
    }
    let mixed_epoch_command = format!(
        "key propose --recover {key} --backup a.age --backup b.age --backup stale.age --age-identity vault.key --threshold 2 --policy demo --out x"
    );
    assert!(
        run_expecting_failure(&new_demo, &split_arguments(&mixed_epoch_command))
            .contains("1 of the 3 that epoch 1 needs, and 2 of the 3 that epoch 2 needs")
    );
    let replacements =
        [("KEY", &key[..]), ("admin-a.key", "admin.key --yes"), ("payments", "demo --profile p3")];
    run_documented_commands("## Recovery", &new_demo.resolve_path(""), &replacements);
    fs::write(new_demo.resolve_path("old.pem"), pem).unwrap();
    new_demo.run_command_expecting_success(&["sign", "sample.txt", "--key", &key]);
    new_demo
        .run_command_expecting_success(&split_arguments("verify sample.txt --public-key old.pem"));
}

#[test]
fn restores_directory_and_refuses_corrupt_backup_or_wrong_passphrase() {
    let mut demo: Demo = start_demo(2, 2);
    fs::write(demo.resolve_path("phrase"), "caf\u{e9} au lait, merci\n").unwrap();
    fs::write(demo.resolve_path("typed"), "\u{feff}cafe\u{301} au lait, merci \r\n").unwrap();
    let backup = format!(
        "signer backup {} --backup-passphrase-file phrase --out one.age",
        format_signer_options(1)
    );
    demo.run_command_expecting_success(&split_arguments(&backup));
    assert!(run_expecting_failure(&demo, &split_arguments(&backup)).contains("one.age"));
    let backup_bytes = fs::read(demo.resolve_path("one.age")).unwrap();
    let mut altered = backup_bytes.clone();
    altered[5000] ^= 1;
    let charter = demo.client.fetch_status().unwrap().charter;
    let restore = |file: &str, passphrase_file: &str| {
        format!(
            "signer restore {file} --expect {charter} {} --backup-passphrase-file {passphrase_file}",
            format_signer_options(1)
        )
    };
    assert!(
        run_expecting_failure(&demo, &split_arguments(&restore("one.age", "phrase")))
            .contains("holds a signer already")
    );

    let arguments = demo.kill_process(demo.summary.pids.signers[0]);
    fs::remove_dir_all(demo.resolve_path("signers/signer-1")).unwrap();
    for (bytes, passphrase_file, problem) in [
        (&backup_bytes[..], "token", "the passphrase does not decrypt the backup"),
        (&backup_bytes[..backup_bytes.len() - 1], "phrase", "truncated or altered"),
        (&altered, "phrase", "truncated or altered"),
        (&[], "phrase", "not an age file"),
    ] {
        fs::write(demo.resolve_path("bad.age"), bytes).unwrap();
        assert!(
            run_expecting_failure(&demo, &split_arguments(&restore("bad.age", passphrase_file)))
                .contains(problem),
            "{problem}"
        );
        assert!(!demo.resolve_path("signers/signer-1").exists());
    }
    assert_eq!(
        demo.run_command_expecting_success(&split_arguments(&restore("one.age", "typed")))
            .matches("share verified")
            .count(),
        2
    );
    demo.spawn_process(&arguments);
    assert_eq!(sign_sample_message(&demo), ["signer-1", "signer-2"]);
}

#[test]
fn reports_and_repairs_daemon_with_stale_epoch_shares() {
    let mut demo = start_demo(2, 3);
    let key = demo.summary.key.to_string();
    assert!(
        Command::new("cp")
            .args(["-a", "signers/signer-1", "old"])
            .current_dir(demo.resolve_path(""))
            .status()
            .unwrap()
            .success()
    );
    demo.run_command_expecting_success(&["key", "refresh", &key, "--yes"]);
    let arguments = demo.kill_process(demo.summary.pids.signers[0]);
    fs::remove_dir_all(demo.resolve_path("signers/signer-1")).unwrap();
    fs::rename(demo.resolve_path("old"), demo.resolve_path("signers/signer-1")).unwrap();
    demo.spawn_process(&arguments);
    let status = wait_for_status(
        &demo,
        "signers/signer-1",
        &format!("the daemon's share of key {key} is missing, damaged or from an old epoch"),
    );
    assert!(status.contains("manyseal key repair"));
    assert_eq!(sign_sample_message(&demo), ["signer-2", "signer-3"]);
    demo.run_command_expecting_success(&["key", "repair", &key, "--yes"]);
    wait_for_status(&demo, "signers/signer-1", READY_MESSAGE);
}

#[test]
fn republishes_keys_from_one_member_to_stale_or_empty_database() {
    for profile in ["p1", "p3"] {
        let mut demo = start_demo_with_profile(profile, 0);
        let key = demo.summary.key.to_string();
        let database = demo.summary.database_url.clone();
        let pem = demo.run_command_expecting_success(&["key", "export"]);
        let dump = Command::new("pg_dump").arg(&database).output().unwrap().stdout;
        fs::write(demo.resolve_path("dump.sql"), dump).unwrap();
        amend_charter(&demo, &split_arguments("charter amend --valid-for-days 400"));
        demo.run_command_expecting_success(&["key", "reshare", &key, "--threshold", "3", "--yes"]);

        crate::audit::wait_for_cosignatures(&demo);
        let mut host = demo.summary.pids.host;
        for is_restored in [true, false] {
            let arguments = demo.kill_process(host);
            demo.execute_sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public");
            if is_restored {
                let mut restore = Command::new("psql");
                assert!(
                    restore
                        .args(["-Xq", &database, "-f"])
                        .arg(demo.resolve_path("dump.sql"))
                        .output()
                        .unwrap()
                        .status
                        .success()
                );
            }
            host = demo.spawn_process(&arguments);
            wait_for_status(&demo, "signers/signer-2", "`manyseal signer records`");
            fs::remove_file(demo.resolve_path("records.jsonl")).ok();
            run_documented_commands(
                "## A database from a backup",
                &demo.resolve_path(""),
                &[("signer records", &format!("signer records {}", format_signer_options(2)))],
            );
            assert_eq!(
                (
                    sign_sample_message(&demo).len(),
                    &demo.run_command_expecting_success(&["key", "export"])
                ),
                (3, &pem)
            );
            wait_for_status(&demo, "signers/signer-2", "the audit log has been");
            demo.run_command_expecting_success(&split_arguments(
                "signer accept-log --dir signers/signer-2",
            ));
            wait_for_status(&demo, "signers/signer-2", "the daemon has co-signed");
            wait_for_status(&demo, "signers/signer-2", READY_MESSAGE);
        }

        let records = fs::read_to_string(demo.resolve_path("records.jsonl")).unwrap();
        let mut forged: serde_json::Value =
            serde_json::from_str(records.lines().last().unwrap()).unwrap();
        forged["key"]["certificate"][0] = forged["key"]["certificate"][1].clone();
        fs::write(demo.resolve_path("forged.jsonl"), forged.to_string()).unwrap();
        assert!(
            run_expecting_failure(&demo, &split_arguments("key republish forged.jsonl"))
                .contains("signer-1 has not signed the key")
        );
        demo.run_command_expecting_success(&["key", "refresh", &key, "--yes"]);
        assert!(
            demo.run_command_expecting_success(&split_arguments("key republish records.jsonl"))
                .contains(&format!("{key}  epoch 3"))
        );
    }
}

#[test]
fn refuses_republished_record_signed_by_members_of_another_key() {
    let demo = start_demo(2, 3);
    demo.run_command_expecting_success(&split_arguments(
        "key propose --threshold 2 --members signer-1,signer-2 --policy demo --out unused.json",
    ));
    demo.run_command_expecting_success(&split_arguments(
        "endorse unused.json --identity admin.key --yes",
    ));
    let unused =
        manyseal_charter::Document::from_json(fs::read(demo.resolve_path("unused.json")).unwrap())
            .unwrap();
    let mut record = demo.client.fetch_key(demo.summary.key).unwrap().record;
    record.members.truncate(2);
    record.share_hashes.truncate(2);
    let refresh = record
        .build_refresh_proposal(unused.charter_hash(), u32::MAX, jiff::Timestamp::now())
        .to_document()
        .unwrap();
    record.proposal = refresh.proposal_id();
    record.epoch = u32::MAX;
    let statement = Statement::KeyRecord(record.compute_hash());
    let certificate = ["signer-1", "signer-2"]
        .map(|name| Base64(crate::open_store(&demo, name).identity().sign_statement(statement)))
        .into();
    let publication = KeyPublication {
        proposal: unused,
        refresh: Some(refresh),
        record: Base64(record.to_bytes()),
        certificate,
    };
    assert!(
        demo.client
            .republish_record(&publication)
            .unwrap_err()
            .to_string()
            .contains("proof of possession")
    );
}
