//! Runs the enclave under Gramine. The tests are skipped if Gramine is not installed.

use std::{
    fs,
    io::Write,
    path::Path,
    process::{Command, Stdio},
};

use manyseal_attestation::Sigstruct;

use crate::{MANYSEAL, run_expecting_failure, sign_sample_message, start_demo};

const ENCLAVE_DIRECTORY: &str = "../enclave";

/// Copies the enclave executable into `directory`. If Gramine or the executable is missing, prints
/// that the test is skipped and returns `None`.
fn install_enclave(directory: &Path) -> Option<()> {
    let program = Path::new(MANYSEAL).with_file_name("manyseal-enclave");
    if Command::new("gramine-direct").arg("--version").output().is_err() || !program.exists() {
        writeln!(
            std::io::stderr(),
            "skipped: this test needs Gramine, and `cargo test --workspace`"
        )
        .ok();
        return None;
    }
    fs::create_dir_all(directory).unwrap();
    fs::copy(program, directory.join("manyseal-enclave")).unwrap();
    Some(())
}

#[track_caller]
fn run_expecting_success(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().trim().into()
}

#[test]
fn signs_and_sums_through_an_enclave_under_gramine_direct() {
    let directory = tempfile::tempdir().unwrap();
    let Some(()) = install_enclave(directory.path()) else { return };
    let mut demo = start_demo(3, 5);
    fs::copy(demo.resolve_path("platform.json"), directory.path().join("platform.json")).unwrap();
    let template =
        fs::canonicalize(format!("{ENCLAVE_DIRECTORY}/manyseal-enclave.manifest.template"))
            .unwrap();
    run_expecting_success(
        Command::new("gramine-manifest")
            .args(["-Dsimulated=true", template.to_str().unwrap(), "manyseal-enclave.manifest"])
            .current_dir(&directory),
    );

    let address = demo
        .kill_process(demo.summary.pids.enclave)
        .into_iter()
        .find(|argument| argument.starts_with("127."));
    demo.wait_for_online_signers(&[]);
    let mut gramine = Command::new("gramine-direct");
    gramine
        .arg("manyseal-enclave")
        .current_dir(&directory)
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .env("MANYSEAL_HOST", address.unwrap());
    demo.spawn_managed_process(gramine.env(
        "MANYSEAL_ENCLAVE_TOKEN",
        fs::read_to_string(demo.resolve_path("enclave.token")).unwrap(),
    ));
    demo.wait_for_online_signers(&[1, 2, 3, 4, 5]);
    assert_eq!(sign_sample_message(&demo).len(), 3);

    fs::write(demo.resolve_path("large"), vec![1; 1 << 20]).unwrap();
    for line in [
        "key propose --threshold 5 --level 87 --policy demo --out new.json",
        "endorse new.json --identity admin.key --yes",
        "sign large",
    ] {
        demo.run_command_expecting_success(&crate::split_arguments(line));
    }
    let key = demo.run_command_expecting_success(&["key", "create", "new.json"]);
    demo.run_command_expecting_success(&["sign", "large", "--key", key.trim()]);
    crate::sums::check_noisy_total(&demo, "central");
}

#[test]
fn builds_hardened_manifest_with_directory_independent_measurement() {
    let directory = tempfile::tempdir().unwrap();
    let [first, second, key] =
        ["first", "somewhere/else", "key.pem"].map(|name| directory.path().join(name));
    let Some(()) = install_enclave(&first).and(install_enclave(&second)) else { return };
    run_expecting_success(Command::new("gramine-sgx-gen-private-key").arg(&key));
    let [mrenclave, second_mrenclave] = [&first, &second].map(|directory| {
        run_expecting_success(
            Command::new(format!("{ENCLAVE_DIRECTORY}/sign")).arg(directory).arg(&key),
        )
    });
    assert_eq!(mrenclave, second_mrenclave);

    let text = fs::read_to_string(first.join("manyseal-enclave.manifest.sgx")).unwrap();
    let manifest: toml::Table = text.parse().unwrap();
    assert!(
        !text.contains("insecure")
            && !text.contains("allowed_files")
            && !text.contains("platform.json")
    );
    assert_eq!(
        (
            manifest["sgx"]["debug"].as_bool(),
            manifest["sgx"]["trusted_files"].as_array().map(Vec::len)
        ),
        (Some(false), Some(5))
    );
    let outside_sgx = Command::new("gramine-direct")
        .arg("manyseal-enclave")
        .current_dir(&first)
        .output()
        .unwrap();
    assert!(
        String::from_utf8_lossy(&outside_sgx.stdout).contains("there is no DCAP attestation here"),
        "{outside_sgx:?}"
    );

    // Gramine parses the same values from the SIGSTRUCT, and `attest --expect` enforces them.
    let path = first.join("manyseal-enclave.sig");
    let sigstruct = Sigstruct::from_bytes(&fs::read(&path).unwrap()).unwrap();
    assert_eq!(sigstruct.measurement.to_string(), mrenclave);
    let viewer_output =
        run_expecting_success(Command::new("gramine-sgx-sigstruct-view").arg(&path));
    assert!(viewer_output.contains(&sigstruct.signer.mrsigner.to_string()), "{viewer_output}");
    let demo = start_demo(2, 2);
    let error = run_expecting_failure(&demo, &["attest", "--expect", path.to_str().unwrap()]);
    assert!(
        error.contains("MRENCLAVE: ") && error.contains("MRSIGNER: ") && !error.contains("SVN"),
        "{error}"
    );
}
