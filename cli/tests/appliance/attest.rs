//! `manyseal attest`.

use std::{fs, path::Path, process::Command};

use serde_json::Value;

use crate::{MANYSEAL, load_platform, run_expecting_failure, split_arguments, start_demo};

/// Runs `manyseal attest --json` in `directory` without client settings. Returns whether the
/// command succeeded, and its report.
fn run_attest(directory: &Path, arguments: &str) -> (bool, Value) {
    let output = Command::new(MANYSEAL)
        .args(["attest", "--json"])
        .args(arguments.split_whitespace())
        .current_dir(directory)
        .output();
    let output = output.unwrap();
    let report: Value =
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    assert_eq!(report["valid"], output.status.success());
    (output.status.success(), report)
}

fn list_subjects_with_outcome<'a>(report: &'a Value, outcome: &str) -> Vec<&'a str> {
    let checks =
        report["checks"].as_array().unwrap().iter().filter(|check| check["outcome"] == outcome);
    checks.map(|check| check["subject"].as_str().unwrap()).collect()
}

#[test]
fn attests_a_live_appliance_and_its_saved_quote() {
    let demo = start_demo(2, 2);
    let checklist = demo.run_command_expecting_success(&["attest", "--save", "saved"]);
    assert!(checklist.contains("ACCEPTED") && checklist.contains("SIMULATED"), "{checklist}");
    assert!(checklist.contains(&load_platform(&demo).measurement.to_string()));
    assert!(
        run_expecting_failure(&demo, &["attest", "--expect", &"00".repeat(32)])
            .contains("MRENCLAVE")
    );

    let saved = demo.resolve_path("saved");
    let arguments = fs::read_to_string(demo.resolve_path("saved/arguments.txt")).unwrap();
    let (is_valid, report) = run_attest(&saved, &format!("{arguments} --charter ../charter.json"));
    assert!(is_valid && report["simulated"] == true);
    assert_eq!(list_subjects_with_outcome(&report, "not_checked"), ["mrsigner", "svn"]);

    let mut stale_arguments = split_arguments(&arguments);
    let other_nonce = "00".repeat(32);
    stale_arguments[7] = &other_nonce;
    let (_, report) =
        run_attest(&saved, &format!("{} --charter ../charter.json", stale_arguments.join(" ")));
    assert_eq!(list_subjects_with_outcome(&report, "failed"), ["binding"]);

    // Without a charter that names the test root, only Intel's root is trusted.
    let (_, report) = run_attest(&saved, &arguments);
    assert_eq!(
        (list_subjects_with_outcome(&report, "failed"), &report["simulated"]),
        (vec!["chain"], &true.into())
    );

    let statuses = (0..40).map(|_| {
        demo.send_http_request("GET", &format!("/v1/attestation?nonce={other_nonce}"), &[], b"")
            .status
    });
    assert_eq!(std::collections::BTreeSet::from_iter(statuses), [200, 429].into());
    demo.kill_process(demo.summary.pids.enclave);
    demo.wait_for_online_signers(&[]);
    std::thread::sleep(std::time::Duration::from_secs(1));
    assert!(
        run_expecting_failure(&demo, &split_arguments("attest")).contains("the enclave is offline")
    );
}

#[test]
fn reports_expected_results_for_real_quotes() {
    let directory = tempfile::tempdir().unwrap();
    for (name, source) in [
        ("phala", "phala/sgx_quote"),
        ("phala.json", "phala/sgx_quote_collateral.json"),
        ("debug", "debug/quote_sgx.bin"),
        ("mobilecoin", "mobilecoin/hw_quote.dat"),
        ("mobilecoin.json", "mobilecoin/assembled_collateral.json"),
    ] {
        let Some(bytes) = manyseal_testdata::read_test_data(&format!("quotes/{source}")) else {
            return;
        };
        fs::write(directory.path().join(name), bytes).unwrap();
    }
    let run = |arguments: &str| run_attest(directory.path(), arguments);
    let permissive_options =
        "--collateral phala.json --accept-status ConfigurationAndSWHardeningNeeded";
    let (is_valid, report) = run(&format!("--quote phala {permissive_options} --at 1751328000"));
    assert!(!is_valid && report["simulated"] == false);
    assert!(report["reason"].as_str().unwrap().contains("no measurement is expected"));
    assert_eq!(list_subjects_with_outcome(&report, "failed"), [""; 0]);
    assert_eq!(
        report["enclave"]["advisories"],
        serde_json::json!(["INTEL-SA-00289", "INTEL-SA-00615"])
    );
    let mrenclave = report["enclave"]["mrenclave"].as_str().unwrap();
    assert!(
        run(&format!("--quote phala {permissive_options} --at 1751328000 --expect {mrenclave}")).0
    );

    for (arguments, failed) in [
        ("--quote phala --collateral phala.json --at 1751328000".into(), "tcb_status"),
        (
            format!(
                "--quote phala {permissive_options} --at 1751328000 --expect {}",
                "ab".repeat(32)
            ),
            "mrenclave",
        ),
        (format!("--quote phala {permissive_options} --at 1798898000"), "collateral"),
        (format!("--quote debug {permissive_options} --at 1751328000"), "debug"),
        ("--quote mobilecoin --collateral mobilecoin.json --at 1689811200".into(), "collateral"),
        (format!("--quote phala.json {permissive_options} --at 1751328000"), "format"),
    ] {
        assert_eq!(
            list_subjects_with_outcome(&run(&arguments).1, "failed"),
            [failed],
            "{arguments}"
        );
    }
}
