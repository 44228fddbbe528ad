//! The REST contract.

use std::{process::Command, time::Duration};

use jiff::{SignedDuration, Timestamp};
use manyseal_identity::{Digest, KeyId, RequestId, base64};
use manyseal_mldsa::PublicKey;
use manyseal_testbed::{Demo, HttpResponse};
use serde_json::{Value, json};

use crate::start_demo;

/// Returns the body of a valid request, with `fields` added or replaced.
fn build_request(demo: &Demo, fields: Value) -> Vec<u8> {
    let mut request = json!({
        "type": "sign", "id": format!("{:x}", rand::random::<u64>()), "requester": "demo",
        "key": demo.summary.key, "expires_at": Timestamp::now() + Duration::from_secs(300),
    });
    request.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    request.to_string().into_bytes()
}

fn fetch_public_key(demo: &Demo) -> PublicKey {
    let key =
        demo.send_http_request("GET", &format!("/v1/keys/{}", demo.summary.key), &[], b"").body;
    assert_eq!(key["epoch"], 1);
    PublicKey::from_pem(key["public_key_pem"].as_str().unwrap().as_bytes()).unwrap()
}

fn extract_signature(session: &Value) -> Vec<u8> {
    assert_eq!(session["state"], "signed", "{session}");
    base64::decode_text(session["signature"].as_str().unwrap()).unwrap()
}

/// Asserts that `reply` is a problem with `status`, `kind` and `field`, and returns its `detail`.
#[track_caller]
fn assert_problem(reply: HttpResponse, status: u16, kind: &str, field: Option<&str>) -> String {
    let problem = reply.body;
    assert_eq!(
        (reply.status, &*reply.content_type),
        (status, "application/problem+json"),
        "{problem}"
    );
    assert_eq!(problem["type"], format!("urn:manyseal:problem:{kind}"));
    assert_eq!(
        (problem["status"].as_u64(), problem["field"].as_str()),
        (Some(status.into()), field)
    );
    let detail = problem["detail"].as_str().unwrap();
    assert!(detail.contains(field.unwrap_or_default()), "{problem}");
    detail.into()
}

#[test]
fn signs_requests_in_every_accepted_encoding() {
    let demo = start_demo(3, 5);
    let key = fetch_public_key(&demo);
    assert_eq!(KeyId::from_der(&key.to_der()), demo.summary.key);
    let mu = |message: &[u8], context: &[u8]| key.compute_mu(context, message).unwrap();
    let non_alphanumeric_base64_bytes = [0xfb, 0xff, 0xbf, 0xfb];
    let largest = vec![0xff; 1 << 20];
    for (fields, mu) in [
        (json!({"message": ""}), mu(b"", b"")),
        (json!({"message": "aGk=", "context": null}), mu(b"hi", b"")),
        (json!({"message": "aGk=", "context": ""}), mu(b"hi", b"")),
        (
            json!({"message": "aGk=", "context": base64::encode_bytes(&[7; 255])}),
            mu(b"hi", &[7; 255]),
        ),
        (
            json!({"message": "-_-_-w", "context": "+/+/+w"}),
            mu(&non_alphanumeric_base64_bytes, &non_alphanumeric_base64_bytes),
        ),
        (json!({"message": base64::encode_bytes(&largest)}), mu(&largest, b"")),
        (json!({"mu": base64::encode_bytes(&[9; 64])}), [9; 64]),
        (json!({"message": "", "id": "'; DROP TABLE sessions; -- <b>μ"}), mu(b"", b"")),
    ] {
        let body = build_request(&demo, fields);
        let reply = demo.post_request(&body);
        assert_eq!((reply.status, &reply.body["id"]), (200, &json!(RequestId::from_body(&body))));
        assert!(key.verify_signature(&mu, &extract_signature(&reply.body)));
    }
}

#[test]
fn refuses_invalid_requests_naming_field_without_storing_session() {
    let demo = start_demo(2, 2);
    let session_count = demo.execute_sql("SELECT count(*) FROM sessions");
    let assert_refused = |fields, status, kind, field| {
        assert_problem(demo.post_request(&build_request(&demo, fields)), status, kind, Some(field))
    };
    let encode_zeros = |len| base64::encode_bytes(&vec![0; len]);
    for (fields, field) in [
        (json!({"message": "", "context": encode_zeros(256)}), "context"),
        (json!({"mu": encode_zeros(63)}), "mu"),
        (json!({"mu": encode_zeros(64), "message": ""}), "mu"),
        (json!({"mu": encode_zeros(64), "context": "AA=="}), "mu"),
        (json!({"message": "", "memo": "x"}), "memo"),
        (json!({"message": "aG k="}), "message"),
        (json!({}), "message"),
        (json!({"message": "", "id": "a\0b"}), "id"),
        (json!({"message": "", "expires_at": "tomorrow"}), "expires_at"),
    ] {
        assert_refused(fields, 400, "invalid-request", field);
    }
    for len in [(1 << 20) + 1, 5 << 20] {
        let detail =
            assert_refused(json!({"message": encode_zeros(len)}), 413, "too-large", "message");
        assert!(detail.contains("1048576") && detail.contains("`mu`"), "{detail}");
    }
    for hours in [-1, 7 * 24 + 1] {
        let expires_at = Timestamp::now() + SignedDuration::from_hours(hours);
        let detail = assert_refused(
            json!({"message": "", "expires_at": expires_at}),
            400,
            "invalid-window",
            "expires_at",
        );
        assert!(
            detail.contains(&expires_at.to_string()) && detail.matches('Z').count() == 2,
            "{detail}"
        );
    }
    assert_refused(json!({"message": "", "key": Digest::compute(b"")}), 404, "not-found", "key");
    assert_refused(
        json!({"message": "", "requester": "stranger"}),
        403,
        "not-allowed",
        "requester",
    );
    assert_refused(
        json!({"message": "", "requester": "demo-ed25519"}),
        403,
        "bad-signature",
        "Manyseal-Signature",
    );

    let valid_body = build_request(&demo, json!({"message": ""}));
    let duplicate_key_body = [br#"{"message":"","#, &valid_body[1..]].concat();
    assert_problem(demo.post_request(&duplicate_key_body), 400, "invalid-request", Some("message"));
    assert_problem(demo.post_request(b"\xff{"), 400, "invalid-request", None);
    let signed = base64::encode_bytes(&demo.requester.sign_message(&valid_body));
    for (headers, status, kind, field) in [
        (vec![], 400, "invalid-request", "Manyseal-Signature"),
        (vec![("Manyseal-Signature", "?")], 400, "invalid-request", "Manyseal-Signature"),
        (vec![("Manyseal-Signature", &signed[4..])], 403, "bad-signature", "Manyseal-Signature"),
        (
            vec![("Manyseal-Signature", &signed), ("Authorization", "Bearer x")],
            401,
            "unauthenticated",
            "Authorization",
        ),
    ] {
        assert_problem(
            demo.send_http_request("POST", "/v1/sessions", &headers, &valid_body),
            status,
            kind,
            Some(field),
        );
    }
    assert_eq!(demo.execute_sql("SELECT count(*) FROM sessions"), session_count);
}

#[test]
fn deduplicates_identical_requests_and_refuses_reused_request_id() {
    let demo = start_demo(2, 2);
    let expires_at = Timestamp::now() + Duration::from_secs(3);
    let body = build_request(&demo, json!({"id": "once", "message": "", "expires_at": expires_at}));
    let replies = std::thread::scope(|scope| {
        [(); 8].map(|()| scope.spawn(|| demo.post_request(&body).body)).map(|t| t.join().unwrap())
    });
    extract_signature(&replies[0]);
    assert!(replies.iter().all(|reply| *reply == replies[0]));
    let path = format!("/v1/sessions/{}", RequestId::from_body(&body));
    assert_eq!(demo.send_http_request("GET", &path, &[], b"").body, replies[0]);

    let other = build_request(&demo, json!({"id": "once", "message": "AA=="}));
    assert_problem(demo.post_request(&other), 409, "conflict", Some("id"));
    std::thread::sleep(Duration::from_secs(3));
    assert_eq!(
        demo.post_request(&body).body,
        replies[0],
        "a retry after the window must return the same session"
    );
}

#[test]
fn serves_every_documented_path_and_requires_token() {
    let demo = start_demo(2, 2);
    let api = demo.send_http_request("GET", "/v1/openapi.json", &[("Authorization", "")], b"").body;
    assert_eq!(api["paths"].as_object().unwrap().len(), 44);
    for (path, methods) in api["paths"].as_object().unwrap() {
        let path = path.replace(['{', '}'], "");
        for method in methods.as_object().unwrap().keys().filter(|_| !path.contains("health")) {
            let reply = demo.send_http_request(
                &method.to_uppercase(),
                &path,
                &[("Authorization", "")],
                b"",
            );
            assert_problem(reply, 401, "unauthenticated", Some("Authorization"));
        }
        assert_problem(
            demo.send_http_request("PUT", &path, &[], b""),
            405,
            "method-not-allowed",
            None,
        );
    }
    for reference in api.to_string().split(r##""$ref":"#"##).skip(1) {
        let pointer = reference.split('"').next().unwrap();
        assert!(api.pointer(pointer).is_some(), "{pointer}");
    }
    assert_problem(
        demo.send_http_request("GET", "/v1/sessions/nothing", &[], b""),
        404,
        "not-found",
        Some("id"),
    );
    assert_problem(demo.send_http_request("GET", "/v2", &[], b""), 404, "not-found", None);
}

#[test]
fn signs_with_curl_example() {
    let demo = start_demo(2, 2);
    let mut example = Command::new(std::path::absolute("../examples/sign-with-curl.sh").unwrap());
    let output =
        example.arg(demo.resolve_path("")).arg(demo.resolve_path("sample.txt")).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let key = fetch_public_key(&demo);
    let message = std::fs::read(demo.resolve_path("sample.txt")).unwrap();
    let session = serde_json::from_slice(&output.stdout).unwrap();
    assert!(
        key.verify_signature(&key.compute_mu(b"", &message).unwrap(), &extract_signature(&session))
    );
}
