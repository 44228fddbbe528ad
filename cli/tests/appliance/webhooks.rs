//! Webhook delivery to a mock receiver.

use std::{
    collections::HashMap,
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    sync::mpsc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use manyseal_api::DeliveryState;
use manyseal_identity::base64;
use manyseal_testbed::{Demo, wait_until};
use openssl::{hash::MessageDigest, pkey::PKey, sign::Signer};
use serde_json::Value;

use crate::{
    LONG_TIMEOUT, reconfigure_host, run_expecting_failure, sign_sample_message, split_arguments,
    start_demo,
};

const SECRET: &[u8] = b"a secret of thirty-two bytes, ok";

/// Starts a mock receiver that sends `responses` in order. Returns its port, and a channel that
/// yields the id and body of each call after the call's signature has been verified.
pub fn start_receiver(responses: &[&str]) -> (u16, mpsc::Receiver<(String, Value)>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (sender, calls) = mpsc::channel();
    let port = listener.local_addr().unwrap().port();
    let responses = Vec::from_iter(responses.iter().map(ToString::to_string));
    std::thread::spawn(move || {
        for (response, stream) in responses.iter().zip(listener.incoming()) {
            let mut stream = BufReader::new(stream.unwrap());
            let lines =
                (&mut stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty());
            let headers: HashMap<_, _> = lines
                .filter_map(|line| line.split_once(": ").map(|(a, b)| (a.to_owned(), b.to_owned())))
                .collect();
            let mut body = vec![0; headers["content-length"].parse().unwrap()];
            stream.read_exact(&mut body).unwrap();
            let signed = [
                format!("{}.{}.", headers["webhook-id"], headers["webhook-timestamp"]).as_bytes(),
                &body,
            ]
            .concat();
            let mac = Signer::new(MessageDigest::sha256(), &PKey::hmac(SECRET).unwrap())
                .unwrap()
                .sign_oneshot_to_vec(&signed)
                .unwrap();
            assert_eq!(headers["webhook-signature"], format!("v1,{}", base64::encode_bytes(&mac)));
            write!(stream.get_mut(), "HTTP/1.1 {response}\r\nConnection: close\r\n\r\n").unwrap();
            sender
                .send((headers["webhook-id"].clone(), serde_json::from_slice(&body).unwrap()))
                .unwrap();
        }
    });
    (port, calls)
}

pub fn format_webhook_settings(port: u16) -> String {
    let sample = crate::extract_code_blocks(include_str!("../../../docs/webhooks.md"), "toml")
        .next()
        .unwrap();
    let sample = sample.replace("https://ledger.example.com", &format!("http://127.0.0.1:{port}"));
    sample.replace("<base64>", &base64::encode_bytes(SECRET)).replace("payments", "demo")
}

fn wait_for_delivery(
    demo: &Demo,
    state: DeliveryState,
    attempt_count: u32,
) -> manyseal_api::Delivery {
    wait_until(&format!("the latest delivery is {state}"), || {
        let newest = demo
            .client
            .list_deliveries(&"ledger".parse().unwrap(), &[])
            .ok()?
            .deliveries
            .into_iter()
            .next();
        newest.filter(|delivery| {
            (delivery.state, delivery.attempt_count) == (state, attempt_count)
                && delivery.last_result.is_some()
        })
    })
}

#[test]
fn signs_retries_fails_and_replays_delivery_across_restart() {
    let mut demo = start_demo(2, 2);
    let (port, calls) = start_receiver(&[
        "302 Found\r\nLocation: /elsewhere",
        "204 No Content",
        "500 No",
        "200 OK",
    ]);
    crate::audit::wait_for_cosignatures(&demo);
    reconfigure_host(&mut demo, &format_webhook_settings(port));
    demo.wait_for_online_signers(&[1, 2]);
    sign_sample_message(&demo);
    let first_call = calls.recv_timeout(LONG_TIMEOUT).unwrap();
    assert_eq!(
        [&first_call.1["type"], &first_call.1["data"]["requester"]],
        ["session.signed", "demo"]
    );
    assert_eq!(
        wait_for_delivery(&demo, DeliveryState::Pending, 1).last_result.unwrap(),
        "302 Found"
    );
    reconfigure_host(&mut demo, "");
    assert_eq!(calls.recv_timeout(LONG_TIMEOUT).unwrap(), first_call);
    let index = wait_for_delivery(&demo, DeliveryState::Delivered, 2).index;

    demo.execute_sql("UPDATE deliveries SET state = 'pending', attempts = 10");
    assert_eq!(calls.recv_timeout(LONG_TIMEOUT).unwrap(), first_call);
    wait_for_delivery(&demo, DeliveryState::Failed, 11);
    assert!(
        demo.run_command_expecting_success(&split_arguments("webhook list"))
            .ends_with(&format!(":{port}  0 pending  1 failed\n"))
    );
    assert!(
        demo.run_command_expecting_success(&split_arguments(
            "webhook deliveries ledger --state failed"
        ))
        .starts_with(&format!("{index}  session.signed"))
    );
    assert_eq!(
        demo.run_command_expecting_success(&split_arguments(
            "webhook replay ledger --from 0 --count 1000 --only-failed"
        )),
        "Queued 1.\n"
    );
    assert_eq!(calls.recv_timeout(LONG_TIMEOUT).unwrap(), first_call);
    // This replays the demo's sample signature, which predates the webhook.
    assert_eq!(
        demo.run_command_expecting_success(&split_arguments(&format!(
            "webhook replay ledger --from 0 --count {index}"
        ))),
        "Queued 1.\n"
    );
}

#[test]
fn refuses_plaintext_url_weak_secret_or_unknown_event() {
    let demo = start_demo(2, 2);
    let host = std::fs::read_to_string(demo.resolve_path("host.toml")).unwrap()
        + &format_webhook_settings(1);
    for (from, to, problem) in [
        ("127.0.0.1:1/", "ledger.example.com/", "needs an https address"),
        ("whsec_", "", "expected whsec_"),
        ("session.signed", "session.singed", "expected one of"),
    ] {
        std::fs::write(demo.resolve_path("bad.toml"), host.replace(from, to)).unwrap();
        assert!(run_expecting_failure(&demo, &split_arguments("host bad.toml")).contains(problem));
    }
}

fn get_webhook(demo: &Demo) -> manyseal_api::Webhook {
    demo.client.list_webhooks().unwrap().remove(0)
}

/// Starts a demo whose webhook receiver sends `responses` in order.
fn start_with_webhook(responses: &[&str]) -> (Demo, mpsc::Receiver<(String, Value)>) {
    let mut demo = start_demo(2, 2);
    let (port, calls) = start_receiver(responses);
    crate::audit::wait_for_cosignatures(&demo);
    reconfigure_host(&mut demo, &format_webhook_settings(port));
    demo.wait_for_online_signers(&[1, 2]);
    (demo, calls)
}

#[test]
fn pauses_all_deliveries_for_retry_after_seconds_or_date() {
    let retry_at = Timestamp::now() + Duration::from_hours(2);
    let date = retry_at.strftime("%a, %d %b %Y %H:%M:%S GMT");
    let until_date = format!("503 Service Unavailable\r\nRetry-After: {date}");
    let (demo, calls) = start_with_webhook(&[
        "429 Too Many Requests\r\nRetry-After: 8",
        "200 OK",
        "200 OK",
        &until_date,
    ]);
    sign_sample_message(&demo);
    calls.recv_timeout(LONG_TIMEOUT).unwrap();
    let refused_at = Instant::now();
    wait_for_delivery(&demo, DeliveryState::Pending, 1);
    assert!(
        demo.run_command_expecting_success(&split_arguments("webhook list"))
            .contains("paused until")
    );
    sign_sample_message(&demo);
    for _ in 0..2 {
        calls.recv_timeout(LONG_TIMEOUT).unwrap();
        assert!(refused_at.elapsed() > Duration::from_millis(7500), "{:?}", refused_at.elapsed());
    }

    sign_sample_message(&demo);
    calls.recv_timeout(LONG_TIMEOUT).unwrap();
    let next_attempt = wait_for_delivery(&demo, DeliveryState::Pending, 1).at;
    for time in [next_attempt, get_webhook(&demo).paused_until.unwrap()] {
        assert!(time.duration_since(retry_at).abs().as_secs() < 5, "{time} is not {retry_at}");
    }
}

#[test]
fn disables_webhook_on_410_and_delivers_backlog_after_resume() {
    let (mut demo, calls) = start_with_webhook(&["410 Gone", "200 OK", "200 OK"]);
    sign_sample_message(&demo);
    let (first_id, _) = calls.recv_timeout(LONG_TIMEOUT).unwrap();
    wait_for_delivery(&demo, DeliveryState::Pending, 1);
    reconfigure_host(&mut demo, "");
    demo.wait_for_online_signers(&[1, 2]);
    sign_sample_message(&demo);
    wait_until("the second event is queued", || {
        (get_webhook(&demo).pending_count == 2).then_some(())
    });
    assert!(calls.recv_timeout(Duration::from_secs(2)).is_err());
    assert!(
        demo.run_command_expecting_success(&split_arguments("webhook list"))
            .contains("2 pending  0 failed  DISABLED")
    );
    assert!(
        demo.run_command_expecting_success(&["status"]).contains("manyseal webhook resume ledger")
    );
    let metrics = demo.send_http_request("GET", "/v1/metrics", &[], b"").body;
    assert!(metrics.as_str().unwrap().contains("webhook_disabled{webhook=\"ledger\"} 1\n"));

    assert!(
        run_expecting_failure(&demo, &split_arguments("webhook resume other")).contains("webhook")
    );
    assert!(
        !demo
            .run_command_expecting_success(&split_arguments("webhook resume ledger"))
            .contains("DISABLED")
    );
    let ids = [(); 2].map(|()| calls.recv_timeout(LONG_TIMEOUT).unwrap().0);
    assert!(ids.contains(&first_id) && ids[0] != ids[1]);
    wait_until("the warning is cleared", || {
        demo.client.fetch_status().unwrap().warnings.is_empty().then_some(())
    });
}
