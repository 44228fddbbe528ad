//! The dependencies of the builds that the Docker images use.

use std::process::Command;

/// The crates of the database driver and of Swagger UI.
const HOST_DEPENDENCIES: [&str; 2] = ["sqlx", "utoipa-swagger-ui"];
/// The quote simulator's certificate generator, and the demo's signal handler.
const SIMULATION_DEPENDENCIES: [&str; 2] = ["rcgen", "signal-hook"];

/// Returns those of the crates `names` that a build with only `feature` links.
fn find_linked_crates<'a>(feature: &str, names: &[&'a str]) -> Vec<&'a str> {
    let output = Command::new(env!("CARGO"))
        .args(["tree", "--locked", "--package", "manyseal", "--edges", "normal,no-proc-macro"])
        .args(["--prefix", "none", "--no-default-features", "--features", feature])
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    let tree = String::from_utf8(output.stdout).unwrap();
    let is_linked = |name: &&str| tree.lines().any(|line| line.split(' ').next() == Some(name));
    names.iter().copied().filter(is_linked).collect()
}

#[test]
fn excludes_sql_swagger_ui_simulator_and_demo_from_signer_build() {
    let forbidden = [HOST_DEPENDENCIES, SIMULATION_DEPENDENCIES].concat();
    assert_eq!(find_linked_crates("signer", &forbidden), [""; 0]);
    assert_eq!(find_linked_crates("demo", &forbidden), forbidden);
}

#[test]
fn excludes_simulator_and_demo_from_host_build() {
    assert_eq!(find_linked_crates("host", &SIMULATION_DEPENDENCIES), [""; 0]);
}
