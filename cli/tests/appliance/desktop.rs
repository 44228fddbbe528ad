//! A daemon and its owner's desktop: notifications, the keyring and the service manager.

use std::{
    fs,
    io::{BufRead, BufReader},
    os::unix::{fs::PermissionsExt, net::UnixListener},
    process::{Command, Stdio},
};

use manyseal_testbed::{Demo, is_running, wait_until};
use tempfile::TempDir;

use crate::{
    MANYSEAL, READY_MESSAGE, amend_charter, create_payload, format_signer_options,
    sign_sample_message, split_arguments, start_demo, start_demo_with_approvals, submit_request,
    wait_for_status,
};

/// Starts a private D-Bus instance that activates no service and allows monitoring of all messages.
/// Returns its directory and its address.
pub fn start_bus(demo: &mut Demo) -> (TempDir, String) {
    let directory = tempfile::tempdir().unwrap();
    let config = demo.resolve_path("bus.conf");
    let bus = format!("unix:path={}/bus", directory.path().display());
    let permissive_policy = r#"<allow send_destination="*" eavesdrop="true"/><allow eavesdrop="true"/><allow own="*"/>"#;
    fs::write(&config, format!(r#"<busconfig><listen>{bus}</listen><policy context="default">{permissive_policy}</policy></busconfig>"#)).unwrap();
    demo.spawn_managed_process(
        Command::new("dbus-daemon").arg("--nofork").arg("--config-file").arg(config),
    );
    wait_until("the bus socket exists", || directory.path().join("bus").exists().then_some(()));
    (directory, bus)
}

/// Makes `approver-1` the owner of `signer-3`, which then notifies its desktop of requests.
fn assign_owner_to_signer_3(demo: &Demo) {
    let draft = fs::read_to_string(demo.resolve_path("charter.toml")).unwrap();
    let draft =
        draft.replace("[approvers.approver-1]", "[approvers.approver-1]\ndaemon = 'signer-3'");
    fs::write(demo.resolve_path("owned.toml"), draft).unwrap();
    amend_charter(demo, &split_arguments("charter amend owned.toml"));
}

#[test]
fn sends_desktop_notification_for_new_request() {
    let mut demo = start_demo_with_approvals(1);
    assign_owner_to_signer_3(&demo);

    let (_directory, bus) = start_bus(&mut demo);
    let (reader, writer) = std::io::pipe().unwrap();
    demo.spawn_managed_process(
        Command::new("timeout").args(["60", "dbus-monitor", "--address", &bus]).stdout(writer),
    );
    let mut monitor_lines = BufReader::new(reader).lines().map(Result::unwrap);
    assert!(monitor_lines.any(|line| line.contains("NameLost")));

    let arguments = demo.kill_process(demo.summary.pids.signers[2]);
    demo.spawn_managed_process(
        Command::new(MANYSEAL)
            .args(arguments)
            .env("DBUS_SESSION_BUS_ADDRESS", &bus)
            .stderr(Stdio::null()),
    );
    submit_request(&demo, &demo.build_request_params(create_payload("<b>for the owner</b>")));
    assert!(
        monitor_lines
            .any(|line| line.contains("interface=org.freedesktop.Notifications; member=Notify"))
    );
    assert!(monitor_lines.any(|line| {
        line.contains("demo asks for a signature by the demo key. Decide at http://localhost:")
    }));
}

#[test]
fn unlocks_daemon_when_keyring_starts_after_daemon() {
    let mut demo = start_demo(2, 2);
    let (home, bus) = start_bus(&mut demo);
    let with_desktop_environment = |mut command: Command| {
        command
            .env_clear()
            .env("DBUS_SESSION_BUS_ADDRESS", &bus)
            .env("HOME", home.path())
            .env("XDG_RUNTIME_DIR", home.path());
        command
    };
    let run = |demo: &Demo, line: &str| {
        with_desktop_environment(demo.build_command(&split_arguments(line))).output().unwrap()
    };
    let start_keyring = |demo: &mut Demo| {
        let mut keyring = with_desktop_environment(Command::new("/usr/bin/gnome-keyring-daemon"));
        keyring
            .args(["--foreground", "--components=secrets", "--unlock"])
            .stdin(fs::File::open(demo.resolve_path("token")).unwrap());
        demo.spawn_managed_process(keyring.stdout(Stdio::null()).stderr(Stdio::null()))
    };
    let stderr = String::from_utf8(run(&demo, "signer init").stderr).unwrap();
    assert!(
        stderr.contains("cannot use the system's keyring; unlock it, or choose --passphrase"),
        "{stderr}"
    );

    let keyring = start_keyring(&mut demo);
    wait_until("the keyring stores a passphrase", || {
        run(&demo, "signer init").status.success().then_some(())
    });
    assert!(home.path().join(".local/share/manyseal/signer/store.json").exists());
    assert!(
        run(&demo, &format!("signer protect {} --keyring", format_signer_options(1)))
            .status
            .success()
    );
    assert!(
        manyseal_signer::Store::open(
            &demo.resolve_path("signers/signer-1"),
            &fs::read_to_string(demo.resolve_path("signers/signer-1.passphrase")).unwrap()
        )
        .is_err()
    );

    for pid in [keyring, demo.summary.pids.signers[0]] {
        demo.kill_process(pid);
    }
    let daemon = demo.build_command(&[
        "signer",
        "run",
        "--dir",
        "signers/signer-1",
        "--host",
        &demo.summary.url,
    ]);
    demo.spawn_managed_process(with_desktop_environment(daemon).stderr(Stdio::null()));
    wait_for_status(&demo, "signers/signer-1", "cannot read the passphrase of account signer-");
    start_keyring(&mut demo);
    assert_eq!(sign_sample_message(&demo).len(), 2);
}

/// `systemd-analyze` parses the unit. A script replaces `systemctl`; the test starts the daemon.
#[test]
fn installs_valid_systemd_unit_for_directory_with_special_characters() {
    let mut demo = start_demo(2, 2);
    let name = r#"my "100%" $HOME\signer"#;
    demo.kill_process(demo.summary.pids.signers[0]);
    fs::rename(demo.resolve_path("signers/signer-1"), demo.resolve_path(name)).unwrap();
    fs::write(demo.resolve_path("systemctl"), "#!/bin/sh\necho \"$2\" >>calls\n").unwrap();
    fs::set_permissions(demo.resolve_path("systemctl"), fs::Permissions::from_mode(0o700)).unwrap();
    let spawn_service_command = |demo: &Demo, arguments: &[&str]| {
        let mut command =
            demo.build_command(&[&["signer", "service"], arguments, &["--dir", name]].concat());
        command
            .env("PATH", demo.resolve_path(""))
            .env("XDG_CONFIG_HOME", demo.resolve_path("config"))
            .stdout(Stdio::null())
            .spawn()
            .unwrap()
    };
    let mut install = spawn_service_command(&demo, &["install", "--host", &demo.summary.url]);
    let calls = demo.resolve_path("calls");
    wait_until("`systemctl` is called to enable and start the unit", || {
        fs::read_to_string(&calls).ok()?.ends_with("enable\nstart\n").then_some(())
    });
    let unit = fs::read_dir(demo.resolve_path("config/systemd/user"))
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path();
    let mut verify = Command::new("systemd-analyze");
    let verified =
        verify.arg("verify").arg(&unit).env("SYSTEMD_LOG_LEVEL", "debug").output().unwrap();
    assert!(verified.status.success(), "{verified:?}");
    let dump = String::from_utf8(verified.stdout).unwrap();
    let line = dump.lines().find_map(|line| line.trim().strip_prefix("Command Line: ")).unwrap();
    let line = shlex::split(line).unwrap();
    assert_eq!(
        [&line[0], line.last().unwrap()],
        [MANYSEAL, demo.resolve_path(name).to_str().unwrap()]
    );

    let daemon_pid = demo.spawn_process(&line[1..]);
    assert!(install.wait().unwrap().success());
    demo.run_command_expecting_success(&[
        "signer",
        "unlock",
        "--dir",
        name,
        "--passphrase-file",
        "signers/signer-1.passphrase",
    ]);
    wait_for_status(&demo, name, READY_MESSAGE);
    assert!(
        spawn_service_command(&demo, &["uninstall"]).wait().unwrap().success() && !unit.exists()
    );
    assert!(fs::read_to_string(calls).unwrap().ends_with("start\nstop\ndisable\n"));
    // Like the Task Scheduler, the script stops no process, so the control socket stops the daemon.
    wait_until("the daemon has exited", || (!is_running(daemon_pid)).then_some(()));
}

#[test]
fn delivers_alarm_and_notification_despite_unresponsive_desktop_bus() {
    let mut demo = start_demo_with_approvals(1);
    assign_owner_to_signer_3(&demo);
    let bus_directory = tempfile::tempdir().unwrap();
    let bus_path = bus_directory.path().join("bus");
    let bus = UnixListener::bind(&bus_path).unwrap();
    bus.set_nonblocking(true).unwrap();
    let arguments = demo.kill_process(demo.summary.pids.signers[2]);
    let mut daemon = Command::new(MANYSEAL);
    daemon.env("DBUS_SESSION_BUS_ADDRESS", format!("unix:path={}", bus_path.display()));
    demo.spawn_managed_process(daemon.args(arguments).stderr(Stdio::null()));
    demo.wait_for_online_signers(&[1, 2, 3]);

    // The first notification blocks, and the second fills the queue.
    submit_request(&demo, &demo.build_request_params(create_payload("first")));
    let _blocked = wait_until("the daemon connects to the bus", || bus.accept().ok());
    submit_request(&demo, &demo.build_request_params(create_payload("second")));
    crate::audit::wait_for_cosignatures(&demo);
    demo.execute_sql("DELETE FROM log WHERE index > 3");
    wait_until("the alarm's notification is sent", || bus.accept().ok());
    wait_until("the host's status reports the alarm", || {
        demo.run_command_expecting_success(&["status"])
            .contains("signer-3 reports that the audit log")
            .then_some(())
    });
}

#[test]
fn rotates_daemon_log_file_at_8_mib() {
    let mut demo = start_demo(2, 2);
    let log_path = demo.resolve_path("signer.log");
    fs::write(&log_path, vec![b'\n'; 8 << 20]).unwrap();
    let mut arguments = demo.kill_process(demo.summary.pids.signers[0]);
    arguments.extend(["--log-file".into(), log_path.to_str().unwrap().into()]);
    demo.spawn_process(&arguments);
    let log = wait_until("the daemon logs its attestation", || {
        fs::read_to_string(&log_path).ok().filter(|log| log.contains("attested the enclave"))
    });
    assert!(log.len() < 4096);
    assert_eq!(demo.resolve_path("signer.log.old").metadata().unwrap().len(), 8 << 20);
}
