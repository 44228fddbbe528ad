//! API tokens, their scopes, and the sessions that each token can access.

use std::time::Duration;

use manyseal_api::SessionState;
use manyseal_charter::{RequestParams, VoteChoice};
use manyseal_client::{Client, Error};
use manyseal_identity::SigningKey;
use manyseal_testbed::Demo;

use crate::{
    LONG_TIMEOUT, create_payload, run_expecting_failure, sign_vote, split_arguments, start_demo,
    start_demo_with_approvals, submit_request,
};

fn create_token(demo: &Demo, arguments: &str) -> String {
    demo.run_command_expecting_success(&split_arguments(&format!("token create {arguments}")))
        .trim()
        .into()
}

fn create_client_with_token(demo: &Demo, arguments: &str) -> Client {
    Client::new(&demo.summary.url, &create_token(demo, arguments)).unwrap()
}

#[track_caller]
fn expect_problem<T>(reply: manyseal_client::Result<T>) -> (u16, String) {
    let Err(Error::Refused(problem)) = reply else { panic!("the host did not refuse the call") };
    (problem.status, problem.kind.replace("urn:manyseal:problem:", ""))
}

#[test]
fn restricts_requester_token_to_own_sessions() {
    let demo = start_demo(2, 2);
    let other_client =
        create_client_with_token(&demo, "other --scope sign --requester demo-ed25519");
    let key = SigningKey::from_pem(&std::fs::read(demo.resolve_path("demo-ed25519.key")).unwrap())
        .unwrap();
    let params = RequestParams {
        requester: "demo-ed25519".parse().unwrap(),
        ..demo.build_request_params(create_payload("its own"))
    };
    let own_session =
        other_client.submit_request(&params.sign_request(&key), LONG_TIMEOUT).unwrap();
    assert_eq!(own_session.state, SessionState::Signed);
    other_client.fetch_receipt(own_session.id, LONG_TIMEOUT).unwrap();
    assert!(
        other_client
            .list_sessions(&[])
            .unwrap()
            .sessions
            .iter()
            .map(|session| session.id)
            .eq([own_session.id])
    );

    let foreign = demo.summary.waiting_session;
    let not_found = (404, "not-found".to_owned());
    assert_eq!(expect_problem(other_client.fetch_session(foreign, Duration::ZERO)), not_found);
    assert_eq!(expect_problem(other_client.fetch_signed_request(foreign)), not_found);
    assert_eq!(expect_problem(other_client.cancel_session(foreign)), not_found);
    assert_eq!(expect_problem(other_client.fetch_receipt(foreign, Duration::ZERO)), not_found);
    let foreign = demo.build_request_params(create_payload("another's"));
    let out_of_scope = (403, "out-of-scope".to_owned());
    assert_eq!(
        expect_problem(
            other_client.submit_request(&foreign.sign_request(&demo.requester), LONG_TIMEOUT)
        ),
        out_of_scope
    );
    assert_eq!(expect_problem(other_client.submit_dry_run(&foreign)), out_of_scope);
    assert_eq!(expect_problem(other_client.list_sessions(&[("requester", "demo")])), out_of_scope);

    let approver = create_client_with_token(&demo, "approver --scope approve");
    assert_eq!(expect_problem(approver.fetch_signed_request(own_session.id)), not_found);
    let waiting_session = approver.fetch_inbox(None).unwrap()[0].id;
    approver
        .submit_vote(waiting_session, &sign_vote(&demo, 1, waiting_session, VoteChoice::Approve))
        .unwrap();
}

#[test]
fn enforces_scopes_documented_in_openapi_for_each_operation() {
    let demo = start_demo(2, 2);
    let api = demo.send_http_request("GET", "/v1/openapi.json", &[], b"").body;
    for scope in ["sign --requester demo", "approve", "audit", "monitor", "admin"] {
        let name = split_arguments(scope)[0];
        let bearer = format!("Bearer {}", create_token(&demo, &format!("{name} --scope {scope}")));
        for (path, methods) in
            api["paths"].as_object().unwrap().iter().filter(|(path, _)| !path.contains("health"))
        {
            for (method, operation) in methods.as_object().unwrap() {
                let required_scopes =
                    operation["description"].as_str().unwrap().rsplit("the scope").next().unwrap();
                let reply = demo.send_http_request(
                    &method.to_uppercase(),
                    &path.replace(['{', '}'], ""),
                    &[("Authorization", &bearer)],
                    b"",
                );
                assert_eq!(
                    reply.status != 403,
                    required_scopes.contains(name),
                    "{method} {path} with {name}"
                );
            }
        }
    }
}

#[test]
fn hashes_rate_limits_expires_and_revokes_tokens() {
    let demo = start_demo(2, 2);
    let secret = create_token(&demo, "slow --scope monitor --rate-limit 3");
    assert!(
        !demo
            .execute_sql("SELECT t::text FROM tokens t UNION SELECT entry FROM log")
            .contains(&secret[6..])
    );
    let bearer = format!("Bearer {secret}");
    let request_status =
        || demo.send_http_request("GET", "/v1/status", &[("Authorization", &bearer)], b"");
    let limited =
        std::iter::repeat_with(request_status).take(500).find(|reply| reply.status != 200).unwrap();
    assert_eq!((limited.status, &limited.body["limit"]), (429, &3.into()));
    demo.client.fetch_status().unwrap();
    demo.run_command_expecting_success(&split_arguments("token revoke slow"));
    assert_eq!(request_status().status, 401);
    assert!(
        demo.run_command_expecting_success(&split_arguments("token list"))
            .contains("slow  monitor  3 a second  REVOKED")
    );
    for (arguments, problem) in [
        ("slow --scope admin", "has been used"),
        ("a --scope sign", "if and only if `scopes` contains `sign`"),
        ("a --scope sign --requester b", "not in the charter"),
    ] {
        assert!(
            run_expecting_failure(&demo, &split_arguments(&format!("token create {arguments}")))
                .contains(problem)
        );
    }

    let expired =
        br#"{"name": "old", "scopes": ["monitor"], "expires_at": "2020-01-01T00:00:00Z"}"#;
    let expired = demo.send_http_request("POST", "/v1/tokens", &[], expired).body;
    assert_eq!(
        expect_problem(
            Client::new(&demo.summary.url, expired["secret"].as_str().unwrap())
                .unwrap()
                .fetch_status()
        )
        .0,
        401
    );
    let large = demo.send_http_request("POST", "/v1/tokens", &[], &[b' '; 17 << 10]);
    assert_eq!((large.status, &large.body["limit"]), (413, &16384.into()));
}

#[test]
fn filters_and_paginates_sessions_and_finds_by_request_id() {
    let demo = start_demo_with_approvals(1);
    let ids = Vec::from_iter((0..7).map(|n| format!("a/b c&d={n}")));
    let sessions = Vec::from_iter(ids.iter().map(|id| {
        submit_request(
            &demo,
            &RequestParams { id: id.clone(), ..demo.build_request_params(create_payload(id)) },
        )
    }));
    demo.client.cancel_session(sessions[3].id).unwrap();
    let key = demo.summary.key.to_string();
    let from = sessions[1].created_at.to_string();
    let mut listed_ids = Vec::new();
    let mut cursor = None::<String>;
    while listed_ids.is_empty() || cursor.is_some() {
        let filters =
            [("state", "pending"), ("key", &key), ("from", &from), ("limit", "2")].into_iter();
        let page = demo
            .client
            .list_sessions(&Vec::from_iter(
                filters.chain(cursor.as_deref().map(|cursor| ("cursor", cursor))),
            ))
            .unwrap();
        listed_ids.extend(page.sessions.into_iter().map(|session| session.request_id));
        cursor = page.next;
    }
    assert_eq!(listed_ids, [6, 5, 4, 2, 1].map(|n| ids[n].clone()));
    assert!(
        demo.run_command_expecting_success(&["sessions", "--id", &ids[3]])
            .starts_with(&format!("{}  2", sessions[3].id))
    );
    assert!(
        demo.client.list_sessions(&[("state", "signed")]).unwrap().sessions[0].signature.is_some()
    );
    for query in
        ["limit=0", "cursor=x", "state=a", "id=1", "key=1", "request_id=%00", "limit=1&limit=2"]
    {
        let reply = demo.send_http_request("GET", &format!("/v1/sessions?{query}"), &[], b"");
        assert_eq!((reply.status, reply.body["field"].as_str()), (400, query.split('=').next()));
    }
}

#[test]
fn reports_dry_run_outcome_without_creating_session() {
    let demo = start_demo(2, 2);
    let params = demo.build_request_params(create_payload("a message"));
    assert_eq!(demo.client.submit_dry_run(&params).unwrap().waiting_for, None);
    let payment = RequestParams { key: demo.summary.second_key, ..params.clone() };
    assert!(
        demo.client
            .submit_dry_run(&payment)
            .unwrap()
            .waiting_for
            .unwrap()
            .rules
            .unwrap()
            .contains("approval")
    );
    let too_long =
        RequestParams { expires_at: params.expires_at + Duration::from_hours(48), ..payment };
    assert_eq!(expect_problem(demo.client.submit_dry_run(&too_long)), (403, "denied".into()));
    assert_eq!(
        demo.send_http_request(
            "POST",
            "/v1/dry-runs",
            &[("Manyseal-Signature", "AA==")],
            &params.to_bytes()
        )
        .status,
        400
    );
    demo.kill_process(demo.summary.pids.signers[0]);
    demo.wait_for_online_signers(&[2]);
    assert_eq!(demo.client.submit_dry_run(&params).unwrap().waiting_for.unwrap().needed_count, 1);
    assert_eq!(
        demo.execute_sql(&format!(
            "SELECT count(*) FROM sessions WHERE request_id = '{}'",
            params.id
        )),
        "0"
    );
}
