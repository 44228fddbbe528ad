//! Charter amendments that change approvers and policies.

use manyseal_api::SessionState;
use manyseal_charter::{RequestParams, VoteChoice::Approve, fixture::Authenticator};
use manyseal_identity::{Passkey, SigningKey};
use manyseal_testbed::{Demo, HttpResponse, send_signal, wait_until};
use nix::sys::signal::Signal;
use serde_json::json;

use crate::{
    LONG_TIMEOUT, amend_charter, create_payload, run_expecting_failure, sign_vote, split_arguments,
    start_demo_with_approvals, submit_request, wait_for_signature,
};

fn enrol_passkey(demo: &Demo, link: &str, Passkey { id, key, .. }: &Passkey) -> HttpResponse {
    let body = json!({"id": id, "key": key, "in_browser": false}).to_string();
    let path = link.trim().strip_prefix(&demo.summary.url).unwrap();
    demo.send_http_request("POST", path, &[("Content-Type", "application/json")], body.as_bytes())
}

fn find_pending_amendment(demo: &Demo, search_text: &str) -> String {
    let listed = demo.run_command_expecting_success(&split_arguments("charter pending"));
    let lines = Vec::from_iter(listed.lines().take_while(|line| !line.contains(search_text)));
    lines.iter().rfind(|line| line.contains("endorsed by")).unwrap()[..64].into()
}

#[test]
fn refuses_invited_passkey_until_quorum_endorses_amendment() {
    let demo = start_demo_with_approvals(1);
    demo.run_command_expecting_success(&split_arguments("identity second --unencrypted"));
    let draft = std::fs::read_to_string(demo.resolve_path("charter.toml")).unwrap();
    let draft = draft
        .replace("quorum = 1", "quorum = 2")
        .replace("[administrators]", "[administrators]\nsecond = 'second.pub'");
    std::fs::write(demo.resolve_path("two.toml"), draft).unwrap();
    let hash = demo
        .run_command_expecting_success(&split_arguments("charter amend two.toml --out two.json"));
    let endorse = |hash: &str, key_file: &str| {
        demo.run_command_expecting_success(&[
            "endorse",
            hash.trim(),
            "--identity",
            key_file,
            "--yes",
        ])
    };
    endorse("two.json", "admin.key");
    assert!(
        demo.run_command_expecting_success(&split_arguments("charter submit two.json"))
            .contains("The amendment is pending")
    );
    assert!(
        endorse(&hash, "second.key")
            .contains("Version 2 of the charter is in force. All 3 daemons")
    );

    let links = ["ana", "ben"]
        .map(|name| demo.run_command_expecting_success(&["invite", name, "--groups", "approvers"]));
    let [(ana, ana_key), (_, ben_key)] =
        [(); 2].map(|()| Authenticator::register_passkey(&demo.summary.url, false));
    assert_eq!(enrol_passkey(&demo, &links[0], &ana_key).status, 200);
    assert_eq!(
        enrol_passkey(&demo, &links[0], &ben_key).status,
        404,
        "an invitation link must be single-use"
    );
    assert_eq!(enrol_passkey(&demo, &links[1], &ben_key).status, 200);

    let params = demo.build_request_params(create_payload("for ana"));
    let session = submit_request(&demo, &params);
    let approval = ana.sign_vote("ana", session.id, Approve);
    let ana_amendment = find_pending_amendment(&demo, "ana");
    let output = endorse(&ana_amendment, "admin.key");
    assert!(
        output.contains(&format!("passkey {}", ana_key.key.fingerprint()))
            && output.contains("The amendment is pending"),
        "{output}"
    );
    assert!(
        run_expecting_failure(
            &demo,
            &["endorse", &ana_amendment, "--identity", "demo.key", "--yes"]
        )
        .contains("not the key of an administrator")
    );
    assert!(demo.client.submit_vote(session.id, &approval).is_err());

    assert!(endorse(&ana_amendment, "second.key").contains("version 3"));
    demo.client.submit_vote(session.id, &approval).unwrap();
    wait_for_signature(&demo, &session, &params);
    assert!(
        demo.run_command_expecting_success(&["inspect", &find_pending_amendment(&demo, "ben")])
            .contains("version 4"),
        "the pending amendment must be rebased on the new charter version"
    );
}

#[test]
fn reevaluates_open_requests_after_charter_amendment() {
    let demo = start_demo_with_approvals(2);
    demo.run_command_expecting_success(&split_arguments("identity approver-3 --unencrypted"));
    amend_charter(
        &demo,
        &split_arguments(
            "charter amend --add-approver approver-3=approver-3.pub --groups approvers",
        ),
    );
    let id = submit_request(&demo, &demo.build_request_params(create_payload("half approved"))).id;
    demo.client.submit_vote(id, &sign_vote(&demo, 1, id, Approve)).unwrap();

    assert!(
        amend_charter(&demo, &split_arguments("charter amend --remove-approver approver-1"))
            .contains("- Approver approver-1")
    );
    let session = wait_until("the removed approver's approval is discarded", || {
        Some(demo.client.fetch_session(id, Default::default()).unwrap())
            .filter(|s| s.approvals.as_ref().unwrap().is_empty())
    });
    assert_eq!(
        session.waiting_for.unwrap().to_string(),
        "waiting for approval by all of approver-2, approver-3"
    );

    amend_charter(&demo, &split_arguments("charter amend --remove-approver approver-3"));
    assert_eq!(demo.client.fetch_session(id, LONG_TIMEOUT).unwrap().state, SessionState::Rejected);
    amend_charter(&demo, &split_arguments("policy set payments --no-rules"));
    assert_eq!(
        demo.client.fetch_session(demo.summary.waiting_session, LONG_TIMEOUT).unwrap().state,
        SessionState::Signed
    );
}

#[test]
fn refuses_invalid_rules_before_writing_amendment() {
    let demo = start_demo_with_approvals(0);
    let get_policy_set_error = |flag: &str, value: &str| {
        run_expecting_failure(&demo, &["policy", "set", "demo", flag, value, "--out", "next.json"])
    };
    assert!(
        get_policy_set_error("--approvals", "2 of aprovers")
            .contains("`aprovers` is neither an approver nor")
    );
    std::fs::write(
        demo.resolve_path("bad.cedar"),
        "\u{feff}// rules\r\npermit (principal, action, resource)\r\nwhen { 1 < };",
    )
    .unwrap();
    assert!(get_policy_set_error("--rules", "bad.cedar").contains("bad.cedar: line 3"));
    assert!(get_policy_set_error("--veto", "approvers").contains("a veto needs"));
    assert!(!demo.resolve_path("next.json").exists());
}

#[test]
fn delivers_new_requesters_request_to_daemon_that_missed_amendment() {
    let mut demo = start_demo_with_approvals(1);
    let signer_1_arguments = demo.kill_process(demo.summary.pids.signers[0]);
    demo.run_command_expecting_success(&split_arguments("identity later --unencrypted"));
    let draft = std::fs::read_to_string(demo.resolve_path("charter.toml")).unwrap();
    let draft = draft
        .replace("[requesters]", "[requesters]\nlater = 'later.pub'")
        .replace("requesters = [", "requesters = ['later', ");
    std::fs::write(demo.resolve_path("later.toml"), draft).unwrap();
    amend_charter(&demo, &split_arguments("charter amend later.toml"));
    let params = RequestParams {
        requester: "later".parse().unwrap(),
        ..demo.build_request_params(create_payload("hello"))
    };
    let key =
        SigningKey::from_pem(&std::fs::read(demo.resolve_path("later.key")).unwrap()).unwrap();
    let id = demo.client.submit_request(&params.sign_request(&key), Default::default()).unwrap().id;
    demo.spawn_process(&signer_1_arguments);
    wait_until("signer-1 has stored the request", || {
        demo.resolve_path(&format!("signers/signer-1/requests/{id}.json")).exists().then_some(())
    });
}

#[test]
fn resumes_demo_with_approvals_and_after_policy_change() {
    let mut demo = start_demo_with_approvals(2);
    let restart = |demo: &mut Demo| {
        send_signal(demo.process.id() as i32, Signal::SIGTERM);
        demo.restart();
    };
    let waiting = demo.summary.waiting_session;
    restart(&mut demo);
    assert_eq!(demo.summary.waiting_session, waiting);
    amend_charter(&demo, &split_arguments("policy set demo --wait 1h"));
    restart(&mut demo);
    assert_eq!(demo.client.fetch_status().unwrap().charter_version, 2);
}
