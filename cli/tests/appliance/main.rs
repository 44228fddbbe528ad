//! End-to-end tests that run the demo's real processes and use their external interfaces.

mod access;
mod acknowledgements;
mod approvals;
mod attest;
mod audit;
mod audit_snapshots;
mod batches;
mod collateral;
mod commands;
mod committee;
mod crashes;
mod daemon;
mod daemon_console;
mod database;
mod der_builder;
mod desktop;
mod environment;
mod external_verifiers;
mod faults;
mod governance;
mod gramine;
mod hostile;
mod hostile_approvals;
mod hostile_audit;
mod hostile_committee;
mod hosts;
mod installation;
mod issue_time;
mod key_encryption;
mod key_formats;
mod lifecycle;
mod operations;
mod pairing;
mod pki;
mod pki_inputs;
mod possession;
mod private_ca;
mod receipts;
mod recovery;
mod released_signatures;
mod reshare;
mod rest;
mod restoration;
mod secrets;
mod sums;
mod sums_trust;
mod templates;
mod upgrades;
mod vetoes;
mod webhooks;
mod withheld_reshare;

use std::time::Duration;

use manyseal_api::{Session, SessionState};
use manyseal_attestation::simulated::SimulatedPlatform;
use manyseal_charter::{Approval, Payload, RequestParams, VoteChoice};
use manyseal_identity::{RequestId, SigningKey};
use manyseal_signer::Store;
use manyseal_testbed::{Demo, wait_until};
use manyseal_threshold::KeyStore;

const MANYSEAL: &str = env!("CARGO_BIN_EXE_manyseal");
const READY_MESSAGE: &str = "This daemon is ready to sign.";
const LONG_TIMEOUT: Duration = Duration::from_secs(60);

fn start_demo(threshold: usize, signer_count: usize) -> Demo {
    templates::start_from_template(&format!("--threshold {threshold} --signers {signer_count}"))
}

fn create_payload(text: &str) -> Payload {
    Payload::Message { message: text.into(), context: vec![] }
}

fn submit_request(demo: &Demo, params: &RequestParams) -> Session {
    demo.client.submit_request(&params.sign_request(&demo.requester), Duration::ZERO).unwrap()
}

/// Waits for the signature of `session`, verifies it, and returns the signers' names.
#[track_caller]
fn wait_for_signature(demo: &Demo, session: &Session, params: &RequestParams) -> Vec<String> {
    let session = demo.client.fetch_session(session.id, LONG_TIMEOUT).unwrap();
    assert_eq!(session.state, SessionState::Signed, "{session:?}");
    let key = demo.client.fetch_key(params.key).unwrap().public_key;
    assert!(key.verify_signature(
        &params.payloads[0].compute_mu(&key).unwrap(),
        &session.signature.unwrap().0
    ));
    session.signers
}

#[track_caller]
fn sign_sample_message(demo: &Demo) -> Vec<String> {
    let params = demo.build_request_params(create_payload("a message"));
    wait_for_signature(demo, &submit_request(demo, &params), &params)
}

/// Runs `manyseal` with `arguments`, asserts exit code 1, and returns its standard error.
#[track_caller]
fn run_expecting_failure(demo: &Demo, arguments: &[&str]) -> String {
    let output = demo.run_command(arguments);
    assert_eq!(output.status.code(), Some(1), "{arguments:?}: {output:?}");
    String::from_utf8(output.stderr).unwrap()
}

fn split_arguments(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

fn load_platform(demo: &Demo) -> SimulatedPlatform {
    serde_json::from_slice(&std::fs::read(demo.resolve_path("platform.json")).unwrap()).unwrap()
}

/// Restarts the host with the TOML settings in `lines` added or replaced.
fn reconfigure_host(demo: &mut Demo, lines: &str) {
    let arguments = demo.kill_process(demo.summary.pids.host);
    let settings = std::fs::read_to_string(demo.resolve_path("host.toml")).unwrap();
    let mut settings: toml::Table = settings.parse().unwrap();
    settings.extend(lines.parse::<toml::Table>().unwrap());
    std::fs::write(demo.resolve_path("host.toml"), settings.to_string()).unwrap();
    demo.summary.pids.host = demo.spawn_process(&arguments);
}

/// Starts a 2-of-3 P1 demo whose key needs `approval_count` approvals from `approver-1` and
/// `approver-2`.
fn start_demo_with_approvals(approval_count: usize) -> Demo {
    start_demo_with_profile("p1", approval_count)
}

fn start_demo_with_profile(profile: &str, approval_count: usize) -> Demo {
    let arguments =
        format!("--profile {profile} --threshold 2 --signers 3 --approvals {approval_count}");
    templates::start_from_template(&arguments)
}

fn sign_vote(demo: &Demo, approver: usize, session: RequestId, vote: VoteChoice) -> Approval {
    let approver = format!("approver-{approver}");
    let key = SigningKey::from_pem(
        &std::fs::read(demo.resolve_path(&format!("{approver}.key"))).unwrap(),
    )
    .unwrap();
    Approval::from_key_file(approver.parse().unwrap(), &key, session, vote, "a reason".into())
}

/// Runs the command in `arguments`, which writes an amendment, then endorses and submits the
/// amendment. Returns the output of `endorse` and `charter submit`.
#[track_caller]
fn amend_charter(demo: &Demo, arguments: &[&str]) -> String {
    let file = format!("amendment-{}.json", rand::random::<u32>());
    demo.run_command_expecting_success(&[arguments, &["--out", &file]].concat());
    let endorse_output =
        demo.run_command_expecting_success(&["endorse", &file, "--identity", "admin.key", "--yes"]);
    endorse_output + &demo.run_command_expecting_success(&["charter", "submit", &file])
}

fn get_session_state(demo: &Demo, session: RequestId) -> SessionState {
    demo.client.fetch_session(session, Duration::ZERO).unwrap().state
}

fn open_store(demo: &Demo, name: &str) -> Store {
    let passphrase =
        std::fs::read_to_string(demo.resolve_path(&format!("signers/{name}.passphrase"))).unwrap();
    Store::open(&demo.resolve_path(&format!("signers/{name}")), &passphrase).unwrap()
}

/// Restarts the signer with the 1-based index `signer`, after corrupting each of its key shares.
fn corrupt_shares(demo: &mut Demo, signer: usize) {
    let name = format!("signer-{signer}");
    let arguments = demo.kill_process(demo.summary.pids.signers[signer - 1]);
    let mut store = open_store(demo, &name);
    for proposal in store.list_share_proposals().unwrap() {
        let mut key_share = store.load_share(proposal).unwrap().unwrap();
        key_share.share.multiply_by_scalar(2);
        std::fs::remove_file(demo.resolve_path(&format!("signers/{name}/shares/{proposal}.share")))
            .unwrap();
        store.create_share(&key_share).unwrap();
    }
    demo.spawn_process(&arguments);
}

/// Returns the options that open the directory of the signer with the 1-based index `signer`.
fn format_signer_options(signer: usize) -> String {
    format!("--dir signers/signer-{signer} --passphrase-file signers/signer-{signer}.passphrase")
}

fn get_host_port(demo: &Demo) -> u16 {
    demo.summary.url.rsplit(':').next().unwrap().parse().unwrap()
}

/// Waits until the output of `signer status` contains `expected`, and returns that output.
#[track_caller]
fn wait_for_status(demo: &Demo, directory: &str, expected: &str) -> String {
    wait_until(&format!("the status contains {expected:?}"), || {
        let output = demo.run_command(&["signer", "status", "--dir", directory]);
        let text = String::from_utf8(output.stdout).unwrap();
        assert_eq!(output.status.success(), text.contains(READY_MESSAGE), "{text}");
        text.contains(expected).then_some(text)
    })
}

/// Returns the fenced code blocks in `language` on the Markdown `page`.
fn extract_code_blocks<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    page.split("```")
        .skip(1)
        .step_by(2)
        .filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

/// Waits until the inbox of `approver-1` lists `request_id`, and returns the session id.
#[track_caller]
fn wait_for_inbox_entry(demo: &Demo, request_id: &str) -> String {
    wait_until("the inbox lists the request", || {
        let inbox = demo
            .run_command_expecting_success(&split_arguments("approve --identity approver-1.key"));
        Some(
            inbox.lines().find(|line| line.ends_with(&format!("demo: {request_id}")))?[..64]
                .to_owned(),
        )
    })
}
