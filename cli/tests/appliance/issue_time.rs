//! A malicious host that retains a request that it has refused, and submits the request later.

use std::{fs, time::Duration};

use jiff::{SignedDuration, Timestamp};
use manyseal_api::{Session, SessionState};
use manyseal_charter::{MAX_WINDOW, Request, RequestParams};
use manyseal_client::Error;
use manyseal_identity::RequestId;
use manyseal_testbed::Demo;

use crate::{LONG_TIMEOUT, create_payload, split_arguments, start_demo, start_demo_with_profile};

/// Inserts `params` directly into the database, and returns the session in its terminal state.
fn inject_request(demo: &Demo, params: &RequestParams) -> Session {
    let request = params.sign_request(&demo.requester);
    let id = RequestId::from_body(&request.body);
    let key = params.key;
    let request_id = &params.id;
    let body = hex::encode(&request.body);
    let signature = hex::encode(&request.signature);
    demo.execute_sql(&format!(
        "INSERT INTO sessions (id, requester, request_id, key_id, request, request_signature, created_at, expires_at) \
         VALUES ('\\x{id}', 'demo', '{request_id}', '\\x{key}', '\\x{body}', '\\x{signature}', now(), now() + '1 hour')"
    ));
    demo.client.fetch_session(id, LONG_TIMEOUT).unwrap()
}

#[test]
fn refuses_overlong_window_even_in_its_last_seven_days() {
    for profile in ["p1", "p3"] {
        let demo = start_demo_with_profile(profile, 0);
        let issued_at = Timestamp::now() - SignedDuration::from_hours(30 * 24);
        let expires_at = Timestamp::now() + MAX_WINDOW / 2;
        let retained = RequestParams {
            issued_at: Some(issued_at),
            expires_at,
            ..demo.build_request_params(create_payload("a"))
        };
        let reply = demo.post_request(&retained.to_bytes());
        assert_eq!((reply.status, reply.body["field"].as_str()), (400, Some("expires_at")));

        let session = inject_request(&demo, &retained);
        assert_eq!(session.state, SessionState::Rejected);
        let reason = session.reason.unwrap();
        for time in [issued_at, expires_at] {
            assert!(reason.contains(&time.to_string()), "{reason}");
        }

        let undated = RequestParams {
            issued_at: None,
            expires_at,
            ..demo.build_request_params(create_payload("a"))
        };
        assert_eq!(inject_request(&demo, &undated).state, SessionState::Signed);
    }
}

#[test]
fn refuses_request_before_its_issue_time() {
    let demo = start_demo(2, 2);
    let issued_at = Timestamp::now() + SignedDuration::from_hours(24);
    let expires_at = issued_at + SignedDuration::from_mins(5);
    let params = RequestParams {
        issued_at: Some(issued_at),
        expires_at,
        ..demo.build_request_params(create_payload("a"))
    };
    let reply = demo.post_request(&params.to_bytes());
    assert_eq!(reply.body["type"], "urn:manyseal:problem:invalid-window");
    assert_eq!(reply.body["field"], "issued_at");
    let reason = inject_request(&demo, &params).reason.unwrap();
    assert!(reason.contains(&format!("`issued_at` is {issued_at}, over 5 minutes")), "{reason}");
}

#[test]
fn signs_issue_time_and_preserves_it_in_retries() {
    let demo = start_demo(2, 2);
    fs::write(demo.resolve_path("file"), "a").unwrap();
    let output =
        demo.run_command_expecting_success(&split_arguments("sign file --window 7d --json"));
    let session: Session = serde_json::from_str(&output).unwrap();
    let body = demo.client.fetch_receipt(session.id, LONG_TIMEOUT).unwrap().request.0;
    let request = Request::parse(body.into()).unwrap();
    assert_eq!(request.expires_at.duration_since(request.issued_at.unwrap()), MAX_WINDOW);

    let key = demo.client.fetch_key(demo.summary.key).unwrap().public_key;
    let sign_request = |params: &RequestParams| {
        demo.client.request_signatures(params, &demo.requester, &key, |_, _| ())
    };
    let params = demo.build_request_params(create_payload("a"));
    let first_id = sign_request(&params).unwrap().0.id;
    std::thread::sleep(Duration::from_millis(10));
    assert_eq!(sign_request(&params).unwrap().0.id, first_id);
    assert!(matches!(
        sign_request(&RequestParams { issued_at: None, ..params }),
        Err(Error::Invalid(_))
    ));
}
