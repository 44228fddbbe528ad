//! Batches: many signatures under one request and one approval.

use std::{fs, process::Stdio, time::Duration};

use manyseal_api::SessionState;
use manyseal_charter::{Payloads, RequestParams};
use manyseal_client::Error;
use manyseal_testbed::{Demo, wait_until};

use crate::{
    LONG_TIMEOUT, MANYSEAL, create_payload, get_session_state, run_expecting_failure,
    sign_sample_message, split_arguments, start_demo_with_profile, submit_request,
};

fn build_batch_params(demo: &Demo, item_count: usize) -> RequestParams {
    demo.build_request_params(Payloads::Batch(
        (0..item_count).map(|n| create_payload(&format!("item {n}"))).collect(),
    ))
}

/// Signs `params` and returns its signatures, each of which the client verifies against its item.
fn sign_batch(demo: &Demo, params: &RequestParams) -> Vec<Vec<u8>> {
    let key = demo.client.fetch_key(params.key).unwrap().public_key;
    demo.client.request_signatures(params, &demo.requester, &key, |_, _| ()).unwrap().1
}

#[test]
fn signs_batch_with_one_approval_and_receipt_in_each_profile() {
    for profile in ["p1", "p3", "p2"] {
        let demo = start_demo_with_profile(profile, 1);
        let files = ["first", "second", "third"];
        for file in files.iter() {
            fs::write(demo.resolve_path(file), format!("the {file} text")).unwrap();
        }
        let mut command = demo.build_command(&split_arguments(
            "sign first second third --context release --id files",
        ));
        let sign_process = command.stderr(Stdio::piped()).spawn().unwrap();
        let id = crate::wait_for_inbox_entry(&demo, "files");
        let output = demo.run_command_expecting_success(&split_arguments(&format!(
            "approve {id} --identity approver-1.key --yes"
        )));
        assert!(output.contains("Item 3 of 3") && output.contains("the third text"), "{output}");
        assert!(sign_process.wait_with_output().unwrap().status.success());

        demo.run_command_expecting_success(&["receipt", &id, "--out", "receipt.json"]);
        for file in files {
            demo.run_command_expecting_success(&["verify", file, "--context", "release"]);
            demo.run_command_expecting_success(&[
                "verify",
                file,
                "--context",
                "release",
                "--receipt",
                "receipt.json",
            ]);
        }
        let other = split_arguments("verify sample.txt --context release --receipt receipt.json");
        assert!(run_expecting_failure(&demo, &other).contains("NOT for this file"));
        assert!(
            run_expecting_failure(&demo, &split_arguments("sign first ./first.sig"))
                .contains("would be replaced")
        );
    }
}

#[test]
fn signs_maximum_batch_at_level_87_and_refuses_larger_batch() {
    let demo = Demo::start(MANYSEAL, &split_arguments("--threshold 2 --signers 3 --level 87"));
    let params = build_batch_params(&demo, 1000);
    let first = sign_batch(&demo, &params);
    assert!(first.len() == 1000 && first == sign_batch(&demo, &params));
    let listed = &demo.client.list_sessions(&[("request_id", &params.id)]).unwrap().sessions[0];
    assert_eq!(
        (listed.state, listed.batch_size, listed.signatures.len()),
        (SessionState::Signed, Some(1000), 0)
    );

    let refused = demo.client.submit_request(
        &build_batch_params(&demo, 1001).sign_request(&demo.requester),
        Duration::ZERO,
    );
    let Err(Error::Refused(problem)) = refused else { panic!("{refused:?}") };
    assert_eq!((problem.status, problem.limit), (413, Some(1000)));
}

#[test]
fn interleaves_single_requests_and_resumes_committee_batch_after_host_restart() {
    let mut demo = start_demo_with_profile("p2", 0);
    let params = build_batch_params(&demo, 40);
    let session = submit_request(&demo, &params);
    sign_sample_message(&demo);
    assert!(!get_session_state(&demo, session.id).is_final());
    let arguments = demo.kill_process(demo.summary.pids.host);
    demo.summary.pids.host = demo.spawn_process(&arguments);
    wait_until("the host has restarted", || {
        demo.client.fetch_session(session.id, LONG_TIMEOUT).ok()
    });
    assert_eq!(sign_batch(&demo, &params).len(), 40);
}
