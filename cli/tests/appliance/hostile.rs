//! A malicious database, a faulty signer, and random bytes on the network.

use std::{
    fs,
    io::{Read, Write},
    net::{Shutdown, TcpStream},
};

use manyseal_api::SessionState;
use manyseal_identity::{Algorithm, RequestId, SigningKey};
use manyseal_testbed::{Demo, is_running};
use manyseal_threshold::KeyStore;
use rand::{RngExt, SeedableRng, rngs::StdRng};

use crate::{
    LONG_TIMEOUT, corrupt_shares, create_payload, open_store, sign_sample_message, start_demo,
};

#[test]
fn refuses_forged_request_inserted_into_database() {
    let demo = start_demo(3, 5);
    let forged = demo
        .build_request_params(create_payload("pay the host"))
        .sign_request(&SigningKey::new_random(Algorithm::MlDsa65));
    let id = RequestId::from_body(&forged.body);
    let key = demo.summary.key;
    let body = hex::encode(&forged.body);
    let signature = hex::encode(&forged.signature);
    demo.execute_sql(&format!(
            "INSERT INTO sessions (id, requester, request_id, key_id, request, request_signature, created_at, expires_at) \
             VALUES ('\\x{id}', 'demo', 'forged', '\\x{key}', '\\x{body}', '\\x{signature}', now(), now() + '1 hour')"
        ),
    );
    let session = demo.client.fetch_session(id, LONG_TIMEOUT).unwrap();
    assert_eq!((session.state, session.signature), (SessionState::Rejected, None));
    assert!(
        session.reason.unwrap().contains("signer-3: `Manyseal-Signature` is not the requester's")
    );
}

#[test]
fn refuses_key_record_swapped_in_database() {
    let mut demo = start_demo(2, 2);
    demo.run_command_expecting_success(&[
        "key",
        "propose",
        "--threshold",
        "2",
        "--policy",
        "demo",
        "--out",
        "other.json",
    ]);
    demo.run_command_expecting_success(&[
        "endorse",
        "other.json",
        "--identity",
        "admin.key",
        "--yes",
    ]);
    let other = demo.run_command_expecting_success(&["key", "create", "other.json"]);
    let key = demo.summary.key;
    let other = other.trim();
    let key = key.to_string();
    let swap = format!(
        "UPDATE ceremonies SET certificate = (SELECT certificate FROM ceremonies WHERE key_id = '\\x{key}') WHERE key_id = '\\x{other}';
         UPDATE keys SET record = (SELECT record FROM keys WHERE id = '\\x{other}') WHERE id = '\\x{key}'"
    );
    demo.execute_sql(&swap);
    let host_arguments = demo.kill_process(demo.summary.pids.host);
    demo.spawn_process(&host_arguments);
    demo.wait_for_online_signers(&[1, 2]);
    assert!(
        crate::run_expecting_failure(&demo, &["key", "export", &key])
            .contains("the record is not for key")
    );
    assert!(
        crate::run_expecting_failure(&demo, &["key", "export", other])
            .contains("signer-1 has not signed the key")
    );
    demo.execute_sql(
        "UPDATE ceremonies SET proposal = jsonb_set(proposal::jsonb, '{endorsements}', '[]')::text",
    );
    assert!(
        crate::run_expecting_failure(&demo, &["key", "export", other])
            .contains("the administrators did not ask")
    );
}

#[test]
fn identifies_faulty_signer_and_signs_without_it() {
    let mut demo = start_demo(3, 5);
    corrupt_shares(&mut demo, 2);
    // With only three signers online, the signing set must include the faulty signer.
    let [_, _, _, fourth, fifth] = demo.summary.pids.signers[..] else { panic!() };
    let fourth = demo.kill_process(fourth);
    demo.kill_process(fifth);
    demo.wait_for_online_signers(&[1, 2, 3]);
    let params = demo.build_request_params(create_payload("despite the faulty signer"));
    let session = crate::submit_request(&demo, &params);
    let waiting = manyseal_testbed::wait_until("the faulty signer is identified", || {
        demo.client.fetch_session(session.id, Default::default()).unwrap().waiting_for
    });
    assert!(
        waiting.to_string().contains("signer-2 (the member sent an invalid signature share)"),
        "{waiting}"
    );

    demo.spawn_process(&fourth);
    assert_eq!(
        crate::wait_for_signature(&demo, &session, &params),
        ["signer-1", "signer-3", "signer-4"]
    );
    assert_eq!(demo.run_command_expecting_success(&["key", "show"]).matches("FAULTY").count(), 1);
    assert!(
        demo.run_command_expecting_success(&["key", "show"]).contains("signer-2: online, FAULTY")
    );
}

#[test]
fn runs_daemon_without_listening_ports_core_dumps_or_plaintext_shares() {
    let demo = start_demo(2, 2);
    let tables = ["tcp", "tcp6"]
        .map(|table| fs::read_to_string(format!("/proc/net/{table}")).unwrap_or_default());
    let rows = tables
        .iter()
        .flat_map(|table| table.lines())
        .map(|row| Vec::from_iter(row.split_whitespace()));
    let listening =
        Vec::from_iter(rows.filter(|row| row[3] == "0A").map(|row| format!("socket:[{}]", row[9])));
    let is_listening = |pid: i32| {
        let mut open_files = fs::read_dir(format!("/proc/{pid}/fd"))
            .unwrap()
            .filter_map(|fd| fs::read_link(fd.ok()?.path()).ok());
        open_files.any(|target| listening.contains(&target.display().to_string()))
    };
    let pids = &demo.summary.pids;
    // Only root can list a daemon's file descriptors.
    if nix::unistd::Uid::effective().is_root() {
        assert_eq!(
            [pids.host, pids.enclave, pids.signers[0]].map(is_listening),
            [true, false, false]
        );
    } else {
        assert!(fs::read_dir(format!("/proc/{}/fd", pids.signers[0])).is_err());
    }
    let limits = fs::read_to_string(format!("/proc/{}/limits", pids.signers[0])).unwrap();
    assert!(limits.lines().any(|line| {
        line.split_whitespace().eq(crate::split_arguments("Max core file size 0 0 bytes"))
    }));

    let store = open_store(&demo, "signer-1");
    let proposal = store.list_share_proposals().unwrap()[0];
    let share = store.load_share(proposal).unwrap().unwrap().share.to_bytes();
    let file =
        fs::read(demo.resolve_path(&format!("signers/signer-1/shares/{proposal}.share"))).unwrap();
    assert!(!file.windows(16).any(|window| *window == share[..16]));
}

#[test]
fn tolerates_random_bytes_on_every_port() {
    let demo = start_demo(2, 2);
    let rest_address = demo.summary.url.replace("http://localhost", "127.0.0.1");
    let enclave_address = Demo::read_process_arguments(demo.summary.pids.enclave)
        .into_iter()
        .find(|a| a.starts_with("127."))
        .unwrap();
    let upgrade = "GET /v1/relay HTTP/1.1\r\nHost: x\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\
                   Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n";
    let mut rng = StdRng::seed_from_u64(1);
    for n in 0..90 {
        let random_bytes = Vec::from_iter(
            (0..rng.random_range(0..120_u8))
                .map(|_| rng.random_range(0..4) * rng.random_range(0..64)),
        );
        let len = random_bytes.len() as u8;
        let (address, framing) = match n % 3 {
            0 => (&rest_address, vec![]),
            1 => (&rest_address, [upgrade.as_bytes(), &[0x82, 0x80 | len, 0, 0, 0, 0]].concat()),
            _ => (&enclave_address, vec![0, 0, 0, len]),
        };
        let mut socket = TcpStream::connect(address).unwrap();
        socket.write_all(&[framing, random_bytes].concat()).unwrap();
        socket.shutdown(Shutdown::Write).ok();
        socket.read_to_end(&mut Vec::new()).ok();
    }
    assert_eq!(sign_sample_message(&demo).len(), 2);
    assert!(is_running(demo.summary.pids.host));
    let log = fs::read_to_string(demo.resolve_path("logs/host.log")).unwrap();
    assert!(
        log.contains("refused a daemon's connection")
            && log.contains("refused an enclave's connection"),
        "{log}"
    );
    assert!(!log.contains("panicked") && !log.contains("disconnected"), "{log}");
}
