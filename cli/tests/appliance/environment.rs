//! A daemon's environment: proxies, network changes, clock skew and full disks.

use std::{
    fs,
    net::{TcpListener, TcpStream},
    process::{Command, Stdio},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use manyseal_api::SessionState;
use manyseal_charter::VoteChoice;
use manyseal_testbed::{Demo, start_filter_proxy, wait_until};

use crate::{
    LONG_TIMEOUT, MANYSEAL, READY_MESSAGE, create_payload, daemon::read_journal,
    format_signer_options, get_host_port, open_store, run_expecting_failure, sign_sample_message,
    sign_vote, split_arguments, start_demo, start_demo_with_approvals, submit_request,
    wait_for_status,
};

const SIGNER_1_DIRECTORY: &str = "signers/signer-1";

/// Kills process `pid`, writes `settings` to the directory of `signer-1`, and returns a command
/// that runs that signer.
fn prepare_signer_restart(demo: &Demo, pid: i32, settings: &str) -> Command {
    demo.kill_process(pid);
    fs::write(demo.resolve_path("signers/signer-1/signer.toml"), settings).unwrap();
    let mut command =
        demo.build_command(&split_arguments(&format!("signer run {}", format_signer_options(1))));
    command.stderr(Stdio::null());
    command
}

#[test]
fn signs_through_proxy_with_basic_authentication() {
    let mut demo = start_demo(2, 2);
    let proxy = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let config = format!(
        "Port {}\nListen 127.0.0.1\nConnectPort {}\nBasicAuth carol secret\n",
        proxy.port(),
        get_host_port(&demo)
    );
    fs::write(demo.resolve_path("proxy.conf"), config).unwrap();
    demo.spawn_managed_process(
        Command::new("tinyproxy")
            .args(["-d", "-c"])
            .arg(demo.resolve_path("proxy.conf"))
            .stdout(Stdio::null()),
    );
    wait_until("the proxy accepts connections", || TcpStream::connect(proxy).ok());

    let mut pid = demo.summary.pids.signers[0];
    let host = format!("127.0.0.1:{}", get_host_port(&demo));
    for (password, expected) in [("secrets", "through the proxy"), ("secret", READY_MESSAGE)] {
        let settings = format!("host = 'http://{host}'\nproxy = 'http://carol:{password}@{proxy}'");
        pid = demo.spawn_managed_process(&mut prepare_signer_restart(&demo, pid, &settings));
        assert!(!wait_for_status(&demo, SIGNER_1_DIRECTORY, expected).contains("secret"));
    }
    assert_eq!(sign_sample_message(&demo).len(), 2);

    // Linux routes 0.0.0.0 to this machine, but the daemon does not treat it as loopback, so
    // `HTTP_PROXY` applies.
    let mut daemon = prepare_signer_restart(
        &demo,
        pid,
        &format!("host = 'http://0.0.0.0:{}'", get_host_port(&demo)),
    );
    demo.spawn_managed_process(daemon.env_clear().env("HTTP_PROXY", format!("http://{proxy}")));
    wait_for_status(&demo, SIGNER_1_DIRECTORY, "proxy authorization required");
}

#[test]
fn reconnects_after_connection_silently_drops_traffic() {
    let mut demo = start_demo(2, 2);
    let [latest_index, first_forwarded_index] = [0, 0].map(AtomicUsize::new).map(Arc::new);
    let shared_latest_index = latest_index.clone();
    let shared_first_forwarded_index = first_forwarded_index.clone();
    let port = start_filter_proxy(get_host_port(&demo), move |connection, _| {
        shared_latest_index.fetch_max(connection, Relaxed);
        connection >= shared_first_forwarded_index.load(Relaxed)
    });
    demo.spawn_managed_process(&mut prepare_signer_restart(
        &demo,
        demo.summary.pids.signers[0],
        &format!("host = 'http://127.0.0.1:{port}'"),
    ));
    wait_for_status(&demo, SIGNER_1_DIRECTORY, READY_MESSAGE);
    sign_sample_message(&demo);
    let dropped_index = latest_index.load(Relaxed);
    first_forwarded_index.store(dropped_index + 1, Relaxed);
    assert_eq!(
        (sign_sample_message(&demo).len(), latest_index.load(Relaxed)),
        (2, dropped_index + 1)
    );
}

#[test]
fn reports_clock_skew_with_both_times_and_retains_veto() {
    let mut demo = start_demo_with_approvals(1);
    let set_clock = |demo: &Demo, offset: &str| {
        fs::write(demo.resolve_path("offset.new"), offset).unwrap();
        fs::rename(demo.resolve_path("offset.new"), demo.resolve_path("offset")).unwrap();
    };
    set_clock(&demo, "+0");
    let mut daemon = prepare_signer_restart(
        &demo,
        demo.summary.pids.signers[0],
        &format!("host = '{}'", demo.summary.url),
    );
    daemon
        .env("LD_PRELOAD", "/usr/$LIB/faketime/libfaketimeMT.so.1")
        .env("FAKETIME_TIMESTAMP_FILE", demo.resolve_path("offset"));
    demo.spawn_managed_process(
        daemon
            .env("FAKETIME_NO_CACHE", "1")
            .env("FAKETIME_DONT_FAKE_MONOTONIC", "1")
            .env("NO_FAKE_STAT", "1"),
    );
    wait_for_status(&demo, SIGNER_1_DIRECTORY, READY_MESSAGE);
    let vetoed = submit_request(&demo, &demo.build_request_params(create_payload("vetoed"))).id;
    demo.client.submit_vote(vetoed, &sign_vote(&demo, 1, vetoed, VoteChoice::Reject)).unwrap();
    let request_path = demo.resolve_path(&format!("signers/signer-1/requests/{vetoed}.json"));
    wait_until("the daemon has stored the vetoed request", || request_path.exists().then_some(()));
    let sign_with_approval = |demo: &Demo| {
        let mut params = demo.build_request_params(create_payload("approved"));
        params.expires_at = jiff::Timestamp::now() + Duration::from_secs(60);
        let id = submit_request(demo, &params).id;
        demo.client.submit_vote(id, &sign_vote(demo, 1, id, VoteChoice::Approve)).unwrap();
        demo.client.fetch_session(id, LONG_TIMEOUT).unwrap()
    };

    for (offset, hours) in [("-400d", -9600), ("+3h", 3)] {
        set_clock(&demo, offset);
        let skewed_time = jiff::Timestamp::now() + jiff::SignedDuration::from_hours(hours);
        let status = wait_for_status(
            &demo,
            SIGNER_1_DIRECTORY,
            &format!("the daemon's clock reads {}", skewed_time.strftime("%F")),
        );
        assert!(status.contains("and the host's reads"), "{status}");
        assert_eq!(sign_with_approval(&demo).signers, ["signer-2", "signer-3"]);
    }
    std::thread::sleep(manyseal_wire::HEARTBEAT_INTERVAL * 2);
    assert!(request_path.exists());
    set_clock(&demo, "+0");
    wait_for_status(&demo, SIGNER_1_DIRECTORY, READY_MESSAGE);
    demo.kill_process(demo.summary.pids.signers[2]);
    assert_eq!(sign_with_approval(&demo).state, SessionState::Signed);
}

/// A file size limit simulates the full disk.
#[test]
fn reports_full_disk_without_data_loss() {
    let mut demo = start_demo(2, 3);
    let build_size_limited_command = |demo: &Demo, bytes: &str, line: &str| {
        let mut command = Command::new("sh");
        command.args(["-c", r#"trap '' XFSZ; exec prlimit --fsize="$0": "$@""#, bytes, MANYSEAL]);
        command.args(split_arguments(line)).current_dir(demo.resolve_path(""));
        command
    };
    demo.kill_process(demo.summary.pids.signers[0]);
    let journal_len = fs::read_dir(demo.resolve_path("signers/signer-1/journal"))
        .unwrap()
        .map(|file| file.unwrap().metadata().unwrap().len());
    let run = format!("signer run {} --host {}", format_signer_options(1), demo.summary.url);
    let mut daemon =
        build_size_limited_command(&demo, &(journal_len.max().unwrap() + 40).to_string(), &run);
    let pid = demo.spawn_managed_process(daemon.stderr(Stdio::null()));
    wait_for_status(&demo, SIGNER_1_DIRECTORY, "Free some space");
    let signer_3_arguments = demo.kill_process(demo.summary.pids.signers[2]);
    let params = demo.build_request_params(create_payload("unrecorded"));
    let session = submit_request(&demo, &params);
    wait_until("the daemon refuses to sign because it cannot write its journal", || {
        let waiting =
            demo.client.fetch_session(session.id, Duration::ZERO).ok()?.waiting_for?.to_string();
        waiting.contains("store cannot be read or written").then_some(())
    });
    let signer_3_pid = demo.spawn_process(&signer_3_arguments);
    assert_eq!(crate::wait_for_signature(&demo, &session, &params), ["signer-2", "signer-3"]);
    let refresh = ["key", "refresh", &demo.summary.key.to_string(), "--yes"];
    assert!(run_expecting_failure(&demo, &refresh).contains("store cannot be read or written"));
    assert_eq!(
        (
            sign_sample_message(&demo).len(),
            open_store(&demo, "signer-1").list_share_proposals().unwrap().len()
        ),
        (2, 2)
    );

    let backup = format!(
        "signer backup {} --backup-passphrase-file token --out a.age",
        format_signer_options(1)
    );
    let restore = &format!(
        "signer restore a.age --expect {} --dir new --passphrase-file token --backup-passphrase-file token",
        demo.client.fetch_status().unwrap().charter
    );
    let protect =
        format!("signer protect {} --new-passphrase-file token", format_signer_options(1));
    for (bytes, line) in [("9000", &backup[..]), ("16000", restore), ("100", &protect)] {
        let stderr = String::from_utf8(
            build_size_limited_command(&demo, bytes, line).output().unwrap().stderr,
        )
        .unwrap();
        assert!(stderr.contains("File too large"), "{line}: {stderr}");
        demo.run_command_expecting_success(&split_arguments(line));
    }

    assert!(
        Command::new("prlimit")
            .args(["--fsize=unlimited", "--pid", &pid.to_string()])
            .status()
            .unwrap()
            .success()
    );
    wait_for_status(&demo, SIGNER_1_DIRECTORY, READY_MESSAGE);
    demo.run_command_expecting_success(&refresh);
    demo.kill_process(signer_3_pid);
    assert_eq!(sign_sample_message(&demo), ["signer-1", "signer-2"]);
    assert_eq!(read_journal(&demo, "signer-1")[0]["event"], "signed");
    assert!(
        String::from_utf8(
            demo.run_command(&["signer", "journal", "--dir", SIGNER_1_DIRECTORY]).stderr
        )
        .unwrap()
        .contains("a line is incomplete")
    );
}
