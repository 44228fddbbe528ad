//! Starting, stopping and resuming the demo.

use std::{fs, process::Command, time::Duration};

use manyseal_testbed::{Demo, is_running, send_signal, wait_until};
use nix::sys::signal::Signal::{SIGINT, SIGKILL, SIGTERM};

use crate::{LONG_TIMEOUT, MANYSEAL, create_payload, sign_sample_message, start_demo};

fn list_process_ids(demo: &Demo) -> Vec<i32> {
    let postmaster = fs::read_to_string(demo.resolve_path("postgres/data/postmaster.pid")).unwrap();
    let pids = &demo.summary.pids;
    let postgres = postmaster.lines().next().unwrap().parse().unwrap();
    [&[pids.host, pids.enclave, postgres][..], &pids.signers].concat()
}

#[test]
fn stops_all_processes_on_signal_and_resumes_with_saved_state() {
    let mut demo = start_demo(2, 3);
    let request = demo.build_request_params(create_payload("before")).sign_request(&demo.requester);
    let key = demo.summary.key;
    let earlier_session = demo.client.submit_request(&request, LONG_TIMEOUT).unwrap();
    for stop_signal in [SIGINT, SIGTERM, SIGKILL] {
        let processes = list_process_ids(&demo);
        assert!(processes.iter().all(|&pid| is_running(pid)));
        send_signal(demo.process.id() as i32, stop_signal);
        assert_eq!(demo.process.wait().unwrap().success(), stop_signal != SIGKILL);
        if stop_signal == SIGKILL {
            wait_until("every process has exited", || {
                (!processes.iter().any(|&pid| is_running(pid))).then_some(())
            });
        }
        assert!(!processes.iter().any(|&pid| is_running(pid)));

        demo.restart();
        assert_eq!(demo.summary.key, key);
        assert_eq!(
            demo.client.fetch_session(earlier_session.id, Duration::ZERO).unwrap().signature,
            earlier_session.signature
        );
        assert_eq!(sign_sample_message(&demo).len(), 2);
    }
}

#[test]
fn refuses_locked_mismatched_or_non_demo_directory() {
    let demo = start_demo(2, 2);
    let get_start_error = |directory: &str, arguments: &[&str]| {
        let mut command = Command::new(MANYSEAL);
        let output = command
            .args(["demo", "--port", "0", "--dir"])
            .arg(demo.resolve_path(directory))
            .args(arguments)
            .output();
        String::from_utf8(output.unwrap().stderr).unwrap()
    };
    assert!(get_start_error("", &[]).contains("another process is using this directory"));
    assert!(get_start_error("", &["--level", "87"]).contains("holds a 2-of-2 ML-DSA-65 demo"));
    assert!(demo.resolve_path("demo.json").exists());
    assert!(get_start_error("new", &["--threshold", "1"]).contains("2 ≤ --threshold"));
    assert!(get_start_error("new", &["--signers", "65"]).contains("≤ 64"));

    fs::create_dir(demo.resolve_path("real")).unwrap();
    fs::write(demo.resolve_path("real/host.toml"), "precious").unwrap();
    assert!(get_start_error("real", &[]).contains("host.toml that is not the demo's"));
    assert_eq!(fs::read_to_string(demo.resolve_path("real/host.toml")).unwrap(), "precious");
}
