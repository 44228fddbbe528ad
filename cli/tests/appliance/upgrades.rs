//! Amending the charter, as an upgrade of the enclave does.

use std::fs;

use manyseal_identity::Digest;
use manyseal_testbed::{Demo, wait_until};

use crate::{
    amend_charter, create_payload, load_platform, run_expecting_failure, sign_sample_message,
    split_arguments, start_demo, submit_request, wait_for_signature,
};

fn amend_with_options(demo: &Demo, change: &str) -> String {
    amend_charter(demo, &split_arguments(&format!("charter amend {change}")))
}

/// Starts an enclave with `base_arguments` on a platform that reports `measurement`.
fn start_enclave(demo: &mut Demo, base_arguments: &[String], measurement: Digest) -> i32 {
    let mut platform = load_platform(demo);
    let path = demo.resolve_path(&format!("{measurement}.json"));
    platform.measurement = measurement;
    fs::write(&path, serde_json::to_vec(&platform).unwrap()).unwrap();
    demo.spawn_process(
        &[&base_arguments[..base_arguments.len() - 1], &[path.display().to_string()]].concat(),
    )
}

#[test]
fn upgrades_enclave_without_ceremony_or_lost_session() {
    let mut demo = start_demo(2, 3);
    let old_measurement = load_platform(&demo).measurement;
    let new_measurement = Digest::compute(b"the next release");
    let arguments = Demo::read_process_arguments(demo.summary.pids.enclave);
    let signer_3_arguments = demo.kill_process(demo.summary.pids.signers[2]);
    // The new enclave stays on standby without side effects, although the charter does not list it.
    let new_enclave_pid = start_enclave(&mut demo, &arguments, new_measurement);

    let sessions = std::thread::scope(|scope| {
        let steady_traffic = scope.spawn(|| {
            let requests =
                (0..300).map(|n| demo.build_request_params(create_payload(&n.to_string())));
            Vec::from_iter(requests.map(|params| {
                std::thread::sleep(std::time::Duration::from_millis(5));
                (submit_request(&demo, &params), params)
            }))
        });
        let output = amend_with_options(&demo, &format!("--add-measurement {new_measurement}"));
        assert!(
            output.contains(&format!("+ Enclave {new_measurement}"))
                && output.contains("Missing: signer-3."),
            "{output}"
        );
        demo.kill_process(demo.summary.pids.enclave);
        wait_until("the new enclave is active", || {
            (demo.client.fetch_status().unwrap().enclave.mrenclave == Some(new_measurement))
                .then_some(())
        });
        assert!(
            amend_with_options(&demo, &format!("--remove-measurement {old_measurement}"))
                .contains(&format!("- Enclave {old_measurement}"))
        );
        steady_traffic.join().unwrap()
    });
    for (session, params) in sessions.iter() {
        wait_for_signature(&demo, session, params);
    }
    assert!(demo.run_command_expecting_success(&["attest"]).contains("version 3"));
    // A simulated platform can claim any measurement, so `--expect` trusts the test root only with
    // an explicit `--charter`, and not through the settings.
    assert!(
        run_expecting_failure(
            &demo,
            &split_arguments(&format!("attest --expect {new_measurement}"))
        )
        .contains("cannot attest a real enclave")
    );
    demo.run_command_expecting_success(&split_arguments(&format!(
        "attest --expect {new_measurement} --charter charter.json"
    )));
    demo.run_command_expecting_success(&["key", "show"]);

    // A member that was offline adopts both charter versions when it reconnects.
    assert!(
        demo.run_command_expecting_success(&["status"])
            .contains("signer-3: offline, still on charter version 1")
    );
    demo.spawn_process(&signer_3_arguments);
    demo.wait_for_online_signers(&[1, 2, 3]);

    // Signers refuse the old enclave permanently, even if the host has lost the amendments.
    demo.kill_process(new_enclave_pid);
    demo.execute_sql("DELETE FROM charters WHERE version > 1");
    let signer_1_arguments = demo.kill_process(demo.summary.pids.signers[0]);
    crate::reconfigure_host(&mut demo, "");
    demo.spawn_process(&arguments);
    demo.spawn_process(&signer_1_arguments);
    let read_log = || fs::read_to_string(demo.resolve_path("logs/signer-2.log")).unwrap();
    wait_until("signer-2 refuses the old enclave", || {
        read_log().contains(&format!("{old_measurement} is not what was expected")).then_some(())
    });
    wait_until("every signer is connected", || {
        demo.client.fetch_status().ok()?.signers.iter().all(|s| s.connected).then_some(())
    });
    std::thread::sleep(std::time::Duration::from_secs(1));
    assert!(demo.client.fetch_status().unwrap().signers.iter().all(|signer| !signer.online));
}

#[test]
fn requires_endorsement_and_applies_amendment_immediately() {
    let demo = start_demo(2, 2);
    let draft = fs::read_to_string(demo.resolve_path("charter.toml")).unwrap();
    fs::write(
        demo.resolve_path("strict.toml"),
        draft.replace("allow_mu = true", "allow_mu = false"),
    )
    .unwrap();
    demo.run_command_expecting_success(&split_arguments(
        "charter amend --valid-for-days 10 --out rival.json",
    ));
    assert!(
        run_expecting_failure(&demo, &split_arguments("charter submit rival.json"))
            .contains("no present administrator")
    );
    demo.run_command_expecting_success(&split_arguments(
        "endorse rival.json --identity admin.key --yes",
    ));

    assert!(
        amend_with_options(&demo, "strict.toml")
            .contains("Version 2 of the charter is in force. All")
    );
    assert!(
        run_expecting_failure(&demo, &split_arguments("charter submit rival.json"))
            .contains("another charter is `version` 2")
    );
    let stale = run_expecting_failure(
        &demo,
        &split_arguments("endorse proposal.json --identity admin.key --yes"),
    );
    assert!(stale.contains("which version 2 has replaced"));
    assert!(
        run_expecting_failure(&demo, &split_arguments("sign sample.txt --mu"))
            .contains("does not allow `mu`")
    );
    assert_eq!(sign_sample_message(&demo).len(), 2);
    let exported = manyseal_charter::Charter::from_json(
        demo.run_command_expecting_success(&split_arguments("charter export")),
    )
    .unwrap();
    assert_eq!(exported.hash(), demo.client.fetch_status().unwrap().charter);

    amend_with_options(&demo, "--valid-for-days 10");
    assert!(demo.run_command_expecting_success(&["status"]).contains("when the charter expires"));
    demo.run_command_expecting_success(&split_arguments(
        "key propose --threshold 2 --policy demo --out new.json",
    ));
    demo.run_command_expecting_success(&split_arguments(
        "endorse new.json --identity admin.key --yes",
    ));
    demo.run_command_expecting_success(&split_arguments("key create new.json"));
}

#[test]
fn replaces_refused_enclave_with_accepted_enclave() {
    let mut demo = start_demo(2, 2);
    let arguments = demo.kill_process(demo.summary.pids.enclave);
    let unlisted = Digest::compute(b"unlisted");
    start_enclave(&mut demo, &arguments, unlisted);
    wait_until("the unlisted enclave is active", || {
        (demo.client.fetch_status().unwrap().enclave.mrenclave == Some(unlisted)).then_some(())
    });
    demo.spawn_process(&arguments);
    assert_eq!(sign_sample_message(&demo).len(), 2);
}

/// Every later release must open this stored database.
#[test]
fn opens_database_of_format_1_without_data_loss() {
    let mut demo = crate::start_demo(2, 2);
    let host_arguments = demo.kill_process(demo.summary.pids.host);
    demo.execute_sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public");
    let restore =
        r#"gzip -dc tests/appliance/format-1.sql.gz | psql -Xq --set ON_ERROR_STOP=1 "$0""#;
    let restored = std::process::Command::new("sh")
        .args(["-c", restore, &demo.summary.database_url])
        .output()
        .unwrap();
    assert!(restored.status.success(), "{restored:?}");
    std::fs::write(
        demo.resolve_path("charter.json"),
        demo.execute_sql("SELECT document FROM charters"),
    )
    .unwrap();
    demo.spawn_process(&host_arguments);
    manyseal_testbed::wait_until("the host is up", || demo.client.fetch_status().ok());

    let id = "839bb47573c8aed8449aa469473e4a7bf28bfd6b5cbc330ea07168adaac7f314";
    assert!(demo.run_command_expecting_success(&["key", "show", id]).contains("Epoch      2"));
    assert_eq!(demo.run_command_expecting_success(&["key", "list"]).matches("RETIRED").count(), 1);
    assert_eq!(demo.client.list_ceremonies(id.parse().unwrap()).unwrap().len(), 2);
    let session =
        "a1357e106c322b659d2b8824efa61239fecc1f331e0982b69f6c1e398a59abbf".parse().unwrap();
    let signature =
        demo.client.fetch_session(session, crate::LONG_TIMEOUT).unwrap().signature.unwrap();
    std::fs::write(demo.resolve_path("sample.txt.sig"), signature.0).unwrap();
    demo.run_command_expecting_success(&["verify", "sample.txt", "--key", id]);
    demo.client.fetch_signed_request(session).unwrap();
}
