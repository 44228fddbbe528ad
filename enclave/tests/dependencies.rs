use std::process::Command;

/// Returns the names of the crates that `package` links, when it is built with `feature_flags`.
fn list_dependencies(package: &str, feature_flags: &[&str]) -> Vec<String> {
    let mut tree = Command::new(env!("CARGO"));
    tree.args(["tree", "--locked", "--edges", "normal,no-proc-macro", "--prefix", "none"]);
    let output = tree.args(["--package", package]).args(feature_flags).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let lines = String::from_utf8(output.stdout).unwrap();
    lines.lines().map(|line| line.split(' ').next().unwrap().into()).collect()
}

/// Returns the dependencies, with `features` enabled, that must not be in the trusted computing
/// base.
fn list_forbidden_dependencies(features: &str) -> Vec<String> {
    let http = ["actix", "http", "hyper", "reqwest", "tokio", "tungstenite", "ureq"];
    let storage_and_policy = ["sqlx", "postgres", "redb", "manyseal-files", "cedar"];
    let simulator = ["rcgen", "dcap-qvl"];
    let prefixes = [&http[..], &storage_and_policy, &simulator].concat();
    list_dependencies("manyseal-enclave", &["--features", features])
        .into_iter()
        .filter(|name| prefixes.iter().any(|prefix| name.starts_with(prefix)))
        .collect()
}

#[test]
fn excludes_http_sql_policy_and_simulator_crates_from_production_build() {
    assert_eq!(list_forbidden_dependencies(""), [""; 0]);
    assert!(list_forbidden_dependencies("simulate").contains(&"rcgen".into()));
}

#[test]
fn links_sums_only_with_default_sums_feature() {
    let with_sums = list_dependencies("manyseal-enclave", &[]);
    let without_sums = list_dependencies("manyseal-enclave", &["--no-default-features"]);
    for name in ["manyseal-sums", "curve25519-dalek", "rust_decimal"].map(String::from) {
        assert!(with_sums.contains(&name), "{name}");
        assert!(!without_sums.contains(&name), "{name}");
    }
}

#[test]
fn keeps_sums_independent_of_signing_protocols() {
    assert!(!list_dependencies("manyseal-wire", &[]).contains(&"manyseal-sums".into()));
    assert!(!list_dependencies("manyseal-sums", &[]).contains(&"manyseal-threshold".into()));
}
